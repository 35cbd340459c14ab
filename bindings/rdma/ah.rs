// SPDX-License-Identifier: GPL-2.0

//! Addresses for datagrams, and the GID references that they hold.

use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    ptr::{
        self,
        NonNull, //
    }, //
};

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

use crate::bindings::raw;

/// An entry of a port's GID table. A device cannot be removed while one is held.
///
/// # Invariants
///
/// This value owns one reference to the entry.
struct GidAttr(NonNull<raw::ib_gid_attr>);

impl Drop for GidAttr {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::rdma_put_gid_attr(self.0.as_ptr()) }
    }
}

/// A `struct rdma_ah_attr`. It is not `Copy`, because it can own a GID reference.
///
/// # Invariants
///
/// `grh.sgid_attr` is null, or a reference that this value owns.
pub(super) struct AhAttr(raw::rdma_ah_attr);

impl AhAttr {
    /// The address of whoever sent a datagram.
    ///
    /// # Safety
    ///
    /// `wc` and `grh` are those of a datagram that arrived on `port` of `device`.
    pub(super) unsafe fn from_completion(
        device: *mut raw::ib_device,
        port: u32,
        wc: *const raw::ib_wc,
        grh: *const raw::ib_grh,
    ) -> Result<Self> {
        let mut found: raw::rdma_ah_attr = pin_init::zeroed();
        // SAFETY: By the function's requirements. After an error there is no reference to release.
        to_result(unsafe { raw::ib_init_ah_attr_from_wc(device, port, wc, grh, &mut found) })?;

        // There is a source GID on RoCE, and on InfiniBand if the datagram had a GRH.
        // INVARIANT: Its reference is now ours, and is taken out of `found`.
        let source = mem::replace(&mut found.grh.sgid_attr, ptr::null());
        let source = NonNull::new(source.cast_mut()).map(GidAttr);
        // INVARIANT: `found` has no reference left.
        let mut this = Self(found);
        if let Some(source) = source {
            this.move_grh_sgid_attr(found.grh, source);
        }
        Ok(this)
    }

    /// Routes through a GRH, from `source` to the destination of `route`. The reference moves into
    /// this value, in place of any that it had.
    fn move_grh_sgid_attr(&mut self, mut route: raw::ib_global_route, source: GidAttr) {
        let source = ManuallyDrop::new(source);
        // SAFETY: By the invariants, this releases only what we own.
        unsafe { raw::rdma_destroy_ah_attr(&mut self.0) };

        let (attr, to, from) = (&mut self.0, &mut route.dgid, source.0.as_ptr());
        let (flow, hops, class) = (route.flow_label, route.hop_limit, route.traffic_class);
        // INVARIANT: It takes over the reference that `source` will now not release.
        // SAFETY: The entry is valid, and the destination is copied.
        unsafe { raw::rdma_move_grh_sgid_attr(attr, to, flow, hops, class, from) };
    }

    /// Makes an address handle, which takes a GID reference of its own.
    ///
    /// # Safety
    ///
    /// `pd` is on the device of this address, and outlives the handle.
    pub(super) unsafe fn create_ah(&mut self, pd: *mut raw::ib_pd) -> Result<Ah> {
        // SAFETY: By the function's requirements, and the type invariants.
        unsafe { Ah::new(pd, &mut self.0) }
    }
}

impl Drop for AhAttr {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::rdma_destroy_ah_attr(&mut self.0) }
    }
}

/// An address handle.
///
/// # Invariants
///
/// The handle is ours, and no work request uses it.
pub(super) struct Ah(*mut raw::ib_ah);

impl Ah {
    /// # Safety
    ///
    /// `pd` is on the device of `attr`, and outlives the handle. The GID of `attr` is null or valid.
    pub(super) unsafe fn new(pd: *mut raw::ib_pd, attr: &mut raw::rdma_ah_attr) -> Result<Self> {
        // SAFETY: By the function's requirements.
        let ah = unsafe { raw::rdma_create_ah(pd, attr, raw::RDMA_CREATE_AH_SLEEPABLE) };
        // INVARIANT: The handle is new.
        from_err_ptr(ah).map(Self)
    }

    pub(super) fn into_raw(self) -> *mut raw::ib_ah {
        ManuallyDrop::new(self).0
    }

    /// Frees a MAD together with its handle.
    ///
    /// # Safety
    ///
    /// `buffer` is not posted and not used again, and its `ah` came from [`Ah::into_raw`].
    pub(super) unsafe fn free_with(buffer: *mut raw::ib_mad_send_buf) {
        // SAFETY: By the function's requirements.
        // INVARIANT: No work request uses the handle of a buffer that is not posted.
        unsafe {
            drop(Self((*buffer).ah));
            raw::ib_free_send_mad(buffer);
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::rdma_destroy_ah(self.0) }
    }
}
