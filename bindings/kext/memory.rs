// SPDX-License-Identifier: GPL-2.0

//! How much memory there is, and what an allocation may wait for.

use kernel::{
    alloc::Flags,
    page::PAGE_SIZE,
    prelude::*,
    types::NotThreadSafe, //
};

use crate::bindings::raw;

/// The NUMA node that an allocation prefers. Unlike `kernel::alloc::NumaNode`, it can be given to C.
///
/// # Invariants
///
/// It is a possible node, or `NUMA_NO_NODE`.
#[derive(Clone, Copy)]
pub(in crate::bindings) struct Node(c_int);

impl Node {
    /// That of the CPU which allocates.
    // INVARIANT: It is `NUMA_NO_NODE`.
    pub(in crate::bindings) const LOCAL: Self = Self(kernel::bindings::NUMA_NO_NODE);

    /// # Safety
    ///
    /// The invariant holds for `node`.
    pub(in crate::bindings) unsafe fn from_raw(node: c_int) -> Self {
        // INVARIANT: By the function's requirements.
        Self(node)
    }

    pub(in crate::bindings) fn as_raw(self) -> c_int {
        self.0
    }
}

/// An estimate of the bytes that could be allocated without swapping.
pub(crate) fn available_bytes() -> usize {
    // SAFETY: It only reads counters.
    let pages = unsafe { raw::si_mem_available() };
    usize::try_from(pages)
        .unwrap_or(0)
        .saturating_mul(PAGE_SIZE)
}

/// For a small allocation that reclaim may be waiting for: it takes from the kernel's reserves
/// before it reclaims.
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
        // SAFETY: It only sets a flag of the task.
        Self(unsafe { raw::memalloc_noio_save() }, NotThreadSafe)
    }
}

impl Drop for NoIo {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: It only clears the flag, if `enter` set it on this task.
        unsafe { raw::memalloc_noio_restore(self.0) }
    }
}
