// SPDX-License-Identifier: GPL-2.0

//! The shared receive queue (SRQ).
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::Arc, //
};

use super::{
    bounce::check_headroom,
    device::Device,
    receive_layout::ReceiveCaches,
    ring::Ring, //
};
use crate::bindings::raw;

/// An SRQ with its buffers.
///
/// # Invariants
///
/// `srq` is a live `ib_srq` that this value owns. It is on the device of `ring`.
pub(crate) struct Srq {
    srq: *mut raw::ib_srq,
    ring: Arc<Ring>,
}

// SAFETY: Any thread may call `ib_destroy_srq()`, and `Ring` is `Send` and `Sync`.
unsafe impl Send for Srq {}
// SAFETY: Providers serialise concurrent calls to `ib_post_srq_recv()`.
unsafe impl Sync for Srq {}

impl Srq {
    /// Creates an SRQ and posts `count` buffers.
    pub(crate) fn new(
        device: &Device,
        caches: &Arc<ReceiveCaches>,
        count: u32,
    ) -> Result<Arc<Self>> {
        let ring = Ring::new(device, caches, count, None)?;
        check_headroom(device)?;
        let mut attr: raw::ib_srq_init_attr = pin_init::zeroed();
        attr.srq_type = raw::IB_SRQT_BASIC;
        attr.attr.max_wr = count;
        attr.attr.max_sge = 1;
        // SAFETY: The `pd` of a `Device` is usable. Providers check for a null `event_handler`.
        let srq = from_err_ptr(unsafe { raw::ib_create_srq(device.pd(), &mut attr) })?;

        // INVARIANT: `srq` was just created on `device`, as was `ring`.
        let this = Self { srq, ring };
        for index in 0..count {
            // SAFETY: `ring` is new, so we own each `index`, and post it once.
            unsafe { this.post(&[index]) }?;
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Returns the number of buffers.
    pub(crate) fn size(&self) -> u32 {
        self.ring.count()
    }

    pub(super) fn as_ptr(&self) -> *mut raw::ib_srq {
        self.srq
    }

    pub(super) fn ring(&self) -> &Arc<Ring> {
        &self.ring
    }

    pub(super) fn device(&self) -> &Device {
        self.ring.device()
    }

    /// # Safety
    ///
    /// The caller must give up each of `indices`, which must be of this SRQ's ring.
    pub(super) unsafe fn post(&self, indices: &[u32]) -> Result {
        let post = |chain| {
            // SAFETY: By the type invariants, `self.srq` is live. `Ring::post` passes valid WRs.
            unsafe { raw::ib_post_srq_recv(self.srq, chain) }
        };
        // SAFETY: The caller gives up `indices`, and `drop` destroys the SRQ or leaks `ring`.
        unsafe { self.ring.post(indices, post) }
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.srq`. This fails if a QP still uses it.
        if let Err(error) = to_result(unsafe { raw::ib_destroy_srq(self.srq) }) {
            self.device().abandon("shared receive queue", error);
            self.ring.leak();
        }
    }
}
