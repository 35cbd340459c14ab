// SPDX-License-Identifier: GPL-2.0

//! Available memory, NUMA nodes, and allocation scopes.
//!
//! C header: [`include/linux/sched/mm.h`](srctree/include/linux/sched/mm.h)

use kernel::{
    alloc::Flags,
    page::PAGE_SIZE,
    prelude::*,
    types::NotThreadSafe, //
};

use crate::bindings::raw;

/// The NUMA node that an allocation prefers. Unlike `kernel::alloc::NumaNode`, C can be given it.
///
/// # Invariants
///
/// `self.0` is a possible node, or `NUMA_NO_NODE`.
#[derive(Clone, Copy)]
pub(in crate::bindings) struct Node(c_int);

impl Node {
    /// The node of the allocating CPU.
    // INVARIANT: The value is `NUMA_NO_NODE`.
    pub(in crate::bindings) const LOCAL: Self = Self(kernel::bindings::NUMA_NO_NODE);

    /// # Safety
    ///
    /// `node` must be a possible node, or `NUMA_NO_NODE`.
    pub(in crate::bindings) unsafe fn from_raw(node: c_int) -> Self {
        // INVARIANT: The caller guarantees that `node` is possible or `NUMA_NO_NODE`.
        Self(node)
    }

    pub(in crate::bindings) fn as_raw(self) -> c_int {
        self.0
    }
}

/// Returns an estimate of the bytes that could be allocated without swapping.
pub(crate) fn available_bytes() -> usize {
    // SAFETY: `si_mem_available()` only reads counters.
    let pages = unsafe { raw::si_mem_available() };
    usize::try_from(pages)
        .unwrap_or(0)
        .saturating_mul(PAGE_SIZE)
}

/// Returns flags for a small allocation that reclaim may wait for: use reserves, then reclaim.
#[inline]
pub(crate) fn reserves_first() -> Flags {
    // All that `GFP_ATOMIC` adds is `__GFP_HIGH`, which the `kernel` crate does not name.
    GFP_KERNEL | GFP_ATOMIC
}

/// While this exists, no allocation of the task starts I/O or waits for it.
pub(crate) struct NoIo(c_uint, NotThreadSafe);

impl NoIo {
    #[inline]
    pub(crate) fn enter() -> Self {
        // SAFETY: `memalloc_noio_save()` only sets a flag of the current task.
        Self(unsafe { raw::memalloc_noio_save() }, NotThreadSafe)
    }
}

impl Drop for NoIo {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self.0` came from `memalloc_noio_save()` on this task, as `NoIo` is not `Send`.
        unsafe { raw::memalloc_noio_restore(self.0) }
    }
}
