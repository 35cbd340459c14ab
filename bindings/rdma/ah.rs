// SPDX-License-Identifier: GPL-2.0

//! Address handles (AHs) for datagrams, and the GID references that they hold.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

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
/// `self.0` owns one reference to the entry.
struct GidAttr(NonNull<raw::ib_gid_attr>);

impl Drop for GidAttr {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.0` owns the reference that this releases.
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
    /// Returns the address of a datagram's sender.
    ///
    /// # Safety
    ///
    /// `wc` and `grh` must be those of a datagram that arrived on `port` of `device`.
    pub(super) unsafe fn from_completion(
        device: *mut raw::ib_device,
        port: u32,
        wc: *const raw::ib_wc,
        grh: *const raw::ib_grh,
    ) -> Result<Self> {
        let mut found: raw::rdma_ah_attr = pin_init::zeroed();
        // SAFETY: The caller guarantees that `wc` and `grh` are valid, and belong to `port` of
        // `device`. After an error, `found` holds no reference.
        to_result(unsafe { raw::ib_init_ah_attr_from_wc(device, port, wc, grh, &mut found) })?;

        // There is a source GID on RoCE, and on InfiniBand if the datagram had a GRH.
        // INVARIANT: The reference that `ib_init_ah_attr_from_wc()` took moves to the `GidAttr`.
        let source = mem::replace(&mut found.grh.sgid_attr, ptr::null());
        let source = NonNull::new(source.cast_mut()).map(GidAttr);
        // INVARIANT: `found.grh.sgid_attr` is now null.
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
        // SAFETY: By the type invariants, `grh.sgid_attr` is null or ours. This sets it to null.
        unsafe { raw::rdma_destroy_ah_attr(&mut self.0) };

        let (attr, to, from) = (&mut self.0, &mut route.dgid, source.0.as_ptr());
        let (flow, hops, class) = (route.flow_label, route.hop_limit, route.traffic_class);
        // INVARIANT: `grh.sgid_attr` takes over the reference of `source`, which is not dropped.
        // SAFETY: `source` keeps `from` valid, and `rdma_move_grh_sgid_attr()` copies `to`.
        unsafe { raw::rdma_move_grh_sgid_attr(attr, to, flow, hops, class, from) };
    }

    /// Creates an AH, which takes a GID reference of its own.
    ///
    /// # Safety
    ///
    /// `pd` must be on the device of this address, and outlive the AH.
    pub(super) unsafe fn create_ah(&mut self, pd: *mut raw::ib_pd) -> Result<Ah> {
        // SAFETY: The caller guarantees that `pd` is on our device and outlives the AH. By the type
        // invariants, `sgid_attr` is null or valid.
        unsafe { Ah::new(pd, &mut self.0) }
    }
}

impl Drop for AhAttr {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `grh.sgid_attr` is null or a reference that we own.
        unsafe { raw::rdma_destroy_ah_attr(&mut self.0) }
    }
}

/// An address handle.
///
/// # Invariants
///
/// `self.0` is a live `ib_ah` that this value owns and no WR uses.
pub(super) struct Ah(*mut raw::ib_ah);

impl Ah {
    /// # Safety
    ///
    /// `pd` must be on the device of `attr` and outlive the AH. `sgid_attr` must be null or valid.
    pub(super) unsafe fn new(pd: *mut raw::ib_pd, attr: &mut raw::rdma_ah_attr) -> Result<Self> {
        // SAFETY: The caller guarantees that `pd` and `attr` are valid, and of one device.
        let ah = unsafe { raw::rdma_create_ah(pd, attr, raw::RDMA_CREATE_AH_SLEEPABLE) };
        // INVARIANT: `rdma_create_ah()` returned a new AH.
        from_err_ptr(ah).map(Self)
    }

    pub(super) fn into_raw(self) -> *mut raw::ib_ah {
        ManuallyDrop::new(self).0
    }

    /// Frees a MAD together with its AH.
    ///
    /// # Safety
    ///
    /// `buffer` must not be posted or used again, and its `ah` must come from [`Ah::into_raw`].
    pub(super) unsafe fn free_with(buffer: *mut raw::ib_mad_send_buf) {
        // SAFETY: The caller gives up `buffer` and its `ah`.
        // INVARIANT: No WR uses `ah`, because `buffer` is not posted.
        unsafe {
            drop(Self((*buffer).ah));
            raw::ib_free_send_mad(buffer);
        }
    }
}

impl Drop for Ah {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.0`, and no WR uses it.
        unsafe { raw::rdma_destroy_ah(self.0) }
    }
}
