// SPDX-License-Identifier: GPL-2.0

//! An adapter with a protection domain, its ports, and their events.

use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    net::Ipv6Addr,
    ops::RangeInclusive, //
};

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        Arc,
        Completion, //
    }, //
};

use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

struct Inner {
    device: *mut raw::ib_device,
    pd: *mut raw::ib_pd,
    unused: Arc<Completion>,
}

// SAFETY: Verbs may be called from any thread.
unsafe impl Send for Inner {}
// SAFETY: Providers do their own locking of a device and of a protection domain.
unsafe impl Sync for Inner {}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: The domain is ours, and all that was made in it held a `Device`.
        unsafe { raw::ib_dealloc_pd(self.pd) };
        self.unused.complete_all();
    }
}

/// A counted reference to an adapter and a protection domain on it.
///
/// # Invariants
///
/// Both are usable, because their [`Presence`] cannot be dropped before this is.
#[derive(Clone)]
pub(crate) struct Device(Arc<Inner>);

/// The first reference to a device. Dropping it waits for all the others to be dropped.
pub(super) struct Presence(ManuallyDrop<Device>);

impl Presence {
    /// # Safety
    ///
    /// `device` stays usable until the result has been dropped.
    pub(super) unsafe fn new(device: *mut raw::ib_device) -> Result<Self> {
        let unused = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: By the function's requirements.
        let pd = from_err_ptr(unsafe { raw::ib_alloc_pd(device) })?;
        let inner = Arc::new(Inner { device, pd, unused }, GFP_KERNEL)?;
        Ok(Self(ManuallyDrop::new(Device(inner))))
    }

    pub(super) fn device(&self) -> &Device {
        &self.0
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let unused = self.device().0.unused.clone();
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
        unused.wait_for_completion();
    }
}

/// The fields of `struct ib_device_attr`.
pub(crate) type Attributes = raw::ib_device_attr;

/// What identifies a port on its fabric.
#[derive(Clone, Copy)]
pub(crate) struct PortAddress {
    pub(crate) lid: u32,
    pub(crate) sm_lid: u32,
    pub(crate) gid: [u8; 16],
}

impl Device {
    pub(super) fn as_ptr(&self) -> *mut raw::ib_device {
        self.0.device
    }

    pub(super) fn pd(&self) -> *mut raw::ib_pd {
        self.0.pd
    }

    /// The key through which work requests name DMA addresses.
    pub(super) fn lkey(&self) -> u32 {
        // SAFETY: By the invariants, and the field never changes.
        unsafe { (*self.pd()).local_dma_lkey }
    }

    #[inline]
    pub(super) fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A copy of the name, padded with zeroes. The admin can rename a device at any time.
    pub(crate) fn name(&self) -> [u8; 64] {
        // SAFETY: By the invariants. A rename during the copy only garbles it.
        unsafe { (&raw const (*self.as_ptr()).name).read_volatile() }
    }

    pub(crate) fn node_guid(&self) -> u64 {
        // SAFETY: By the invariants, and the field is set before the device is registered.
        u64::from_be(unsafe { (*self.as_ptr()).node_guid })
    }

    pub(crate) fn attributes(&self) -> &Attributes {
        // SAFETY: By the invariants, and the field is set before the device is registered.
        unsafe { &(*self.as_ptr()).attrs }
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        // SAFETY: By the invariants, and the field is set before the device is registered.
        u32::try_from(unsafe { (*self.as_ptr()).num_comp_vectors }).map_or(1, |n| n.max(1))
    }

    /// The numbers of the ports. A switch, whose only port is number 0, has none here.
    pub(crate) fn ports(&self) -> RangeInclusive<u32> {
        let device = self.as_ptr();
        // SAFETY: By the invariants, and both fields are set before the device is registered.
        let count = unsafe {
            match raw::rdma_cap_ib_switch(device) {
                true => 0,
                false => (*device).phys_port_cnt,
            }
        };
        1..=count
    }

    pub(super) fn check_port(&self, port: u32) -> Result {
        self.ports().contains(&port).then_some(()).ok_or(EINVAL)
    }

    fn port_is(
        &self,
        port: u32,
        test: unsafe extern "C" fn(*mut raw::ib_device, u32) -> bool,
    ) -> bool {
        // SAFETY: Every `test` here reads the capabilities of a port, and this one exists.
        self.check_port(port).is_ok() && unsafe { test(self.as_ptr(), port) }
    }

    pub(crate) fn is_infiniband(&self, port: u32) -> bool {
        self.port_is(port, raw::rdma_protocol_ib)
    }

    pub(super) fn is_iwarp(&self, port: u32) -> bool {
        self.port_is(port, raw::rdma_protocol_iwarp)
    }

    pub(crate) fn has_ib_cm(&self, port: u32) -> bool {
        self.port_is(port, raw::rdma_cap_ib_cm)
    }

    pub(crate) fn has_mads(&self, port: u32) -> bool {
        self.port_is(port, raw::rdma_cap_ib_mad)
    }

    fn port_attributes(&self, port: u32) -> Result<raw::ib_port_attr> {
        // SAFETY: All zeroes is a valid `ib_port_attr`. The core checks the port number.
        unsafe {
            let mut attr = mem::zeroed();
            to_result(raw::ib_query_port(self.as_ptr(), port, &mut attr)).map(|()| attr)
        }
    }

    fn gid(&self, port: u32, index: c_int) -> Result<[u8; 16]> {
        let mut gid = raw::ib_gid { raw: [0; 16] };
        // SAFETY: The core checks the port number and the index. Both views of a GID are bytes.
        unsafe {
            to_result(raw::rdma_query_gid(self.as_ptr(), port, index, &mut gid)).map(|()| gid.raw)
        }
    }

    pub(crate) fn port_address(&self, port: u32) -> Result<PortAddress> {
        let attr = self.port_attributes(port)?;
        Ok(PortAddress {
            lid: attr.lid,
            sm_lid: attr.sm_lid,
            gid: self.gid(port, 0)?,
        })
    }

    /// Calls `visit`, which must not sleep, with the IP addresses of an Ethernet port. IPv4 ones
    /// are in their mapped form. An address may come more than once.
    pub(crate) fn ip_addresses<F: FnMut(Ipv6Addr)>(&self, port: u32, mut visit: F) -> Result {
        /// # Safety
        ///
        /// `visit` is an `F` that nothing else uses, and `address` has 16 bytes.
        unsafe extern "C" fn call<F: FnMut(Ipv6Addr)>(visit: *mut c_void, address: *const u8) {
            // SAFETY: By the function's requirements.
            unsafe { (*visit.cast::<F>())(address.cast::<[u8; 16]>().read().into()) }
        }

        if self.port_is(port, raw::rdma_protocol_roce) {
            // The GID table also has the addresses of VLANs and bonds on top of the interface.
            (0..self.port_attributes(port)?.gid_tbl_len)
                .filter_map(|index| self.gid(port, index).ok())
                .for_each(|gid| visit(gid.into()));
        } else if self.is_iwarp(port) {
            let visit = (&raw mut visit).cast();
            // SAFETY: The helper calls `call` only before it returns.
            unsafe { raw::visit_port_addresses(self.as_ptr(), port, Some(call::<F>), visit) };
        }
        Ok(())
    }
}

/// What happened to a port.
#[derive(Clone, Copy)]
pub(crate) enum PortEvent {
    Down,
    /// It came up, or one of its addresses or tables changed.
    Changed,
}

type EventHook = Hook<dyn Fn(u32, PortEvent) + Send + Sync, raw::ib_event_handler>;

/// Reports the port events of a device. Dropping it waits for a report in progress.
///
/// # Invariants
///
/// The handler is registered with `_device`.
pub(crate) struct EventHandler {
    hook: Pin<KBox<EventHook>>,
    _device: Device,
}

impl EventHandler {
    /// `report` gets the port's number, and may sleep.
    pub(crate) fn new(
        device: &Device,
        report: impl Fn(u32, PortEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        let hook = EventHook::new(KBox::new(report, GFP_KERNEL)?)?;
        // SAFETY: The handler is pinned, and `drop` unregisters it before it is freed.
        unsafe {
            raw::init_ib_event_handler(hook.as_ptr(), device.as_ptr(), Some(Self::handle));
            raw::ib_register_event_handler(hook.as_ptr());
        }
        Ok(Self {
            hook,
            _device: device.clone(),
        })
    }

    /// # Safety
    ///
    /// `handler` is that of a live [`EventHandler`], and `event` is valid.
    unsafe extern "C" fn handle(handler: *mut raw::ib_event_handler, event: *mut raw::ib_event) {
        // SAFETY: By the function's requirements.
        let (report, event) = unsafe { (EventHook::closure(handler), &*event) };
        let kind = match event.event {
            raw::IB_EVENT_PORT_ERR => PortEvent::Down,
            raw::IB_EVENT_PORT_ACTIVE
            | raw::IB_EVENT_LID_CHANGE
            | raw::IB_EVENT_PKEY_CHANGE
            | raw::IB_EVENT_SM_CHANGE
            | raw::IB_EVENT_CLIENT_REREGISTER
            | raw::IB_EVENT_GID_CHANGE => PortEvent::Changed,
            _ => return,
        };
        // SAFETY: The element of each of those events is a port number.
        report(unsafe { event.element.port_num }, kind);
    }
}

impl Drop for EventHandler {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::ib_unregister_event_handler(self.hook.as_ptr()) }
    }
}
