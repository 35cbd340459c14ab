// SPDX-License-Identifier: GPL-2.0

//! Dynamic interrupt moderation (DIM) of a CQ, as `ib_alloc_cq()` has it for the CQs that the core
//! polls.
//!
//! C header: [`include/linux/dim.h`](srctree/include/linux/dim.h)

use kernel::{
    container_of,
    prelude::*,
    types::Opaque, //
};

use super::device::Device;
use crate::bindings::raw;

/// For each of `rdma_dim()`'s profiles, the completions and the microseconds for which the adapter may
/// hold an interrupt back. They are those of the core.
const PROFILES: [(u16, u16); raw::RDMA_DIM_PARAMS_NUM_PROFILES as usize] = [
    (1, 1),
    (4, 1),
    (4, 2),
    (8, 2),
    (8, 4),
    (8, 16),
    (16, 16),
    (16, 32),
    (32, 32),
];

/// # Invariants
///
/// `dim` is initialised, with [`Dim::apply`] as its work. Its `priv` is a CQ that outlives it.
pub(super) struct Dim {
    dim: Pin<KBox<Opaque<raw::dim>>>,
    /// Those since the last [`Dim::end_event`].
    completions: u64,
}

impl Dim {
    /// `None` if the device has no moderation, or the admin has turned `adaptive-moderation` off.
    ///
    /// # Safety
    ///
    /// `cq` must be a CQ of `device` that outlives the result.
    pub(super) unsafe fn new(device: &Device, cq: *mut raw::ib_cq) -> Result<Option<Self>> {
        // SAFETY: A `Device` is usable.
        if !unsafe { raw::ib_device_use_cq_dim(device.as_ptr()) } {
            return Ok(None);
        }
        let boxed = KBox::pin(Opaque::<raw::dim>::zeroed(), GFP_KERNEL)?;
        let dim = boxed.get();
        // SAFETY: `dim` is pinned, zeroed, and not in use yet.
        unsafe {
            (*dim).state = raw::DIM_START_MEASURE as u8;
            (*dim).tune_state = raw::DIM_GOING_RIGHT as u8;
            (*dim).profile_ix = raw::RDMA_DIM_START_PROFILE as u8;
            (*dim).priv_ = cq.cast();
            raw::init_work(&raw mut (*dim).work, Some(Self::apply));
        }
        // INVARIANT: `dim` has just been initialised, and the caller keeps `cq`.
        Ok(Some(Self {
            dim: boxed,
            completions: 0,
        }))
    }

    #[inline]
    pub(super) fn count(&mut self, completions: usize) {
        self.completions = self.completions.wrapping_add(completions as u64);
    }

    /// Reports the completions that one interrupt has led to, if there were any.
    #[inline]
    pub(super) fn end_event(&mut self) {
        if self.completions > 0 {
            // SAFETY: By the type invariants `dim` is initialised, and `&mut self` keeps other
            // callers out.
            unsafe { raw::rdma_dim(self.dim.get(), core::mem::take(&mut self.completions)) };
        }
    }

    /// # Safety
    ///
    /// `work` must be that of a live [`Dim`].
    unsafe extern "C" fn apply(work: *mut raw::work_struct) {
        // SAFETY: `work` is in a `dim` whose `drop` waits for this call. `rdma_dim()` leaves
        // `profile_ix` and `state` alone until it reads `DIM_START_MEASURE`, and by the type
        // invariants `priv` is a live CQ.
        unsafe {
            let dim = container_of!(work, raw::dim, work);
            if let Some(&(count, micros)) = PROFILES.get(usize::from((*dim).profile_ix)) {
                raw::rdma_set_cq_moderation((*dim).priv_.cast(), count, micros);
            }
            (&raw mut (*dim).state).write_volatile(raw::DIM_START_MEASURE as u8);
        }
    }
}

impl Drop for Dim {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `work` is initialised.
        unsafe { raw::cancel_work_sync(&raw mut (*self.dim.get()).work) };
    }
}
