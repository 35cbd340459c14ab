// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, each with a protection domain (PD), and their ports and events.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::{
    mem::{
        self,
        ManuallyDrop, //
    },
    ops::RangeInclusive, //
};

use kernel::{
    error::from_err_ptr,
    prelude::*,
    str::BStr,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        Completion, //
    }, //
};

use crate::bindings::{
    kext::{
        hook::Hook,
        memory::Node, //
    },
    raw, //
};

struct Inner {
    device: *mut raw::ib_device,
    pd: *mut raw::ib_pd,
    bounces: bool,
    /// Whether an object in `pd` could not be destroyed.
    abandoned: AtomicFlag,
    unused: Arc<Completion>,
}

// SAFETY: Verbs on `device` and `pd`, `ib_dealloc_pd()` too, may be called from any thread.
unsafe impl Send for Inner {}
// SAFETY: Providers do their own locking of `device` and `pd`.
unsafe impl Sync for Inner {}

impl Drop for Inner {
    fn drop(&mut self) {
        if !self.abandoned.load(Relaxed) {
            // SAFETY: We own `pd`. Each object in it held a `Device` until it was destroyed, or
            // else set `abandoned`. If `ib_dealloc_pd()` fails, nothing that is left refers to us.
            unsafe { raw::ib_dealloc_pd(self.pd) };
        }
        self.unused.complete_all();
    }
}

/// A counted reference to an `ib_device` and a PD on it.
///
/// # Invariants
///
/// `device` and `pd` are usable, because dropping their [`DeviceOwner`] waits for this value.
#[derive(Clone)]
pub(crate) struct Device(Arc<Inner>);

/// The first reference to a device. Dropping it waits for all the others to be dropped.
pub(super) struct DeviceOwner(ManuallyDrop<Device>);

impl DeviceOwner {
    /// # Safety
    ///
    /// `device` must stay usable until the result has been dropped.
    pub(super) unsafe fn new(device: *mut raw::ib_device) -> Result<Self> {
        let unused = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: The caller guarantees that `device` is usable.
        let pd = from_err_ptr(unsafe { raw::ib_alloc_pd(device) })?;
        // SAFETY: The caller guarantees that `device` is usable.
        let max_mapping_size = unsafe { raw::ib_dma_max_mapping_size(device) };
        let abandoned = AtomicFlag::new(false);
        let inner = Arc::new(
            Inner {
                device,
                pd,
                // Nothing else limits the size of a mapping.
                bounces: max_mapping_size != usize::MAX,
                abandoned,
                unused,
            },
            GFP_KERNEL,
        )?;
        // INVARIANT: `DeviceOwner::drop` waits for every clone of the `Device`.
        Ok(Self(ManuallyDrop::new(Device(inner))))
    }

    pub(super) fn device(&self) -> &Device {
        &self.0
    }
}

impl Drop for DeviceOwner {
    fn drop(&mut self) {
        let unused = self.device().0.unused.clone();
        // SAFETY: `self.0` is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
        unused.wait_for_completion();
    }
}

/// # Safety
///
/// `device` must be usable.
pub(super) unsafe fn name_of(device: *mut raw::ib_device) -> [u8; 64] {
    // SAFETY: The caller guarantees that `device` is usable. A rename only garbles the copy.
    unsafe { (&raw const (*device).name).read_volatile() }
}

/// Some fields of `struct ib_device_attr`.
#[derive(Clone, Copy)]
pub(crate) struct Attributes {
    pub(crate) vendor_id: u32,
    pub(crate) vendor_part_id: u32,
    pub(crate) hw_ver: u32,
    pub(crate) max_qp_wr: u32,
    pub(crate) max_cqe: u32,
    pub(crate) max_send_sge: u32,
    pub(crate) max_srq_wr: u32,
    pub(super) max_recv_sge: u32,
    pub(super) max_sge_rd: u32,
    pub(super) max_qp_rd_atom: u32,
    pub(super) max_qp_init_rd_atom: u32,
    pub(super) max_fast_reg_page_list_len: u32,
}

impl Device {
    pub(super) fn as_ptr(&self) -> *mut raw::ib_device {
        self.0.device
    }

    pub(super) fn pd(&self) -> *mut raw::ib_pd {
        self.0.pd
    }

    /// Returns the NUMA node of the adapter.
    pub(super) fn node(&self) -> Node {
        // SAFETY: A `Device` is usable. `ibdev_to_node()` gives a possible node or `NUMA_NO_NODE`.
        unsafe { Node::from_raw(raw::ibdev_to_node(self.as_ptr())) }
    }

    /// Returns the key with which SGEs refer to DMA addresses.
    pub(super) fn lkey(&self) -> u32 {
        // SAFETY: By the type invariants, `pd` is usable. `local_dma_lkey` never changes.
        unsafe { (*self.pd()).local_dma_lkey }
    }

    #[inline]
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Records that the device has refused to destroy an object, whose owner leaks the memory that
    /// the object can reach. The PD is then leaked too, and the module stays loaded for the sake of
    /// the object's handlers. The device can still be removed.
    #[cold]
    pub(super) fn abandon(&self, object: &str, error: Error) {
        if self.0.abandoned.xchg(true, Relaxed) {
            return;
        }
        let name = self.name();
        let name = BStr::from_bytes(name.split(|&byte| byte == 0).next().unwrap_or_default());
        pr_warn!("{name}: cannot destroy a {object}: {error:?}; the module has to stay loaded\n");
        // SAFETY: `try_get_this_module()` has no requirements.
        if !unsafe { raw::try_get_this_module() } {
            // The module is being unloaded. Make its exit wait for ever in `DeviceOwner::drop`.
            mem::forget(self.clone());
        }
    }

    /// Returns a copy of the name, padded with zeroes. A device can be renamed at any time.
    pub(crate) fn name(&self) -> [u8; 64] {
        // SAFETY: By the type invariants, `device` is usable.
        unsafe { name_of(self.as_ptr()) }
    }

    pub(crate) fn node_guid(&self) -> u64 {
        // SAFETY: By the type invariants, `device` is usable. `node_guid` is fixed at registration.
        u64::from_be(unsafe { (*self.as_ptr()).node_guid })
    }

    pub(crate) fn attributes(&self) -> Attributes {
        // SAFETY: By the type invariants, `device` is usable. `attrs` is fixed at registration.
        let attrs = unsafe { &(*self.as_ptr()).attrs };
        Attributes {
            vendor_id: attrs.vendor_id,
            vendor_part_id: attrs.vendor_part_id,
            hw_ver: attrs.hw_ver,
            max_qp_wr: attrs.max_qp_wr,
            max_cqe: attrs.max_cqe,
            max_send_sge: attrs.max_send_sge,
            max_srq_wr: attrs.max_srq_wr,
            max_recv_sge: attrs.max_recv_sge,
            max_sge_rd: attrs.max_sge_rd,
            max_qp_rd_atom: attrs.max_qp_rd_atom,
            max_qp_init_rd_atom: attrs.max_qp_init_rd_atom,
            max_fast_reg_page_list_len: attrs.max_fast_reg_page_list_len,
        }
    }

    /// Returns whether DMA may go through bounce buffers.
    pub(crate) fn bounces(&self) -> bool {
        self.0.bounces
    }

    pub(crate) fn completion_vectors(&self) -> u32 {
        // SAFETY: By the type invariants, `device` is usable. `num_comp_vectors` never changes.
        u32::try_from(unsafe { (*self.as_ptr()).num_comp_vectors }).map_or(1, |n| n.max(1))
    }

    /// Returns the port numbers. A switch, whose only port is number 0, has none here.
    pub(crate) fn ports(&self) -> RangeInclusive<u32> {
        let device = self.as_ptr();
        // SAFETY: By the type invariants, `device` is usable. Neither value ever changes.
        let (is_switch, count) =
            unsafe { (raw::rdma_cap_ib_switch(device), (*device).phys_port_cnt) };
        let count = if is_switch { 0 } else { count };
        1..=count
    }

    pub(super) fn check_port(&self, port: u32) -> Result {
        self.ports().contains(&port).then_some(()).ok_or(EINVAL)
    }
}

/// Defines methods that ask C about a port, and are false for one that does not exist.
macro_rules! port_tests {
    ($($vis:vis $name:ident = $test:ident;)*) => {
        impl Device {$(
            $vis fn $name(&self, port: u32) -> bool {
                // SAFETY: By the type invariants the device is usable, and `check_port` has found `port`.
                self.check_port(port).is_ok() && unsafe { raw::$test(self.as_ptr(), port) }
            }
        )*}
    };
}

port_tests! {
    pub(crate) is_infiniband = rdma_protocol_ib;
    pub(super) is_roce = rdma_protocol_roce;
    pub(crate) is_iwarp = rdma_protocol_iwarp;
    pub(crate) has_mads = rdma_cap_ib_mad;
}

/// An asynchronous event of a device, or of the port with that number.
#[derive(Clone, Copy)]
pub(crate) enum DeviceEvent {
    PortDown(u32),
    /// The port came up, or one of its addresses or tables changed.
    PortChanged(u32),
    /// The device has stopped working.
    Fatal,
}

type EventHook = Hook<dyn Fn(DeviceEvent) + Send + Sync, raw::ib_event_handler>;

/// Reports the events of a device. Dropping it waits for a report in progress.
///
/// # Invariants
///
/// The `ib_event_handler` in `hook` is registered with `_device`.
pub(crate) struct EventHandler {
    hook: Pin<KBox<EventHook>>,
    _device: Device,
}

impl EventHandler {
    /// `report` may sleep.
    pub(crate) fn new(
        device: &Device,
        report: impl Fn(DeviceEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        let hook = EventHook::new(KBox::new(report, GFP_KERNEL)?)?;
        // SAFETY: `hook` starts with an `ib_event_handler` that nothing else uses yet.
        unsafe { raw::init_ib_event_handler(hook.as_ptr(), device.as_ptr(), Some(Self::handle)) };
        // SAFETY: `hook` is pinned, and `drop` unregisters it before it is freed.
        unsafe { raw::ib_register_event_handler(hook.as_ptr()) };
        // INVARIANT: `hook` has just been registered with `device`.
        Ok(Self {
            hook,
            _device: device.clone(),
        })
    }

    /// # Safety
    ///
    /// `handler` must point to a live [`EventHook`], and `event` must be valid.
    unsafe extern "C" fn handle(handler: *mut raw::ib_event_handler, event: *mut raw::ib_event) {
        // SAFETY: The caller guarantees that `handler` is a live `EventHook` and `event` is valid.
        let (report, event) = unsafe { (EventHook::closure(handler), &*event) };
        let kind = match event.event {
            raw::IB_EVENT_DEVICE_FATAL => return report(DeviceEvent::Fatal),
            raw::IB_EVENT_PORT_ERR => DeviceEvent::PortDown,
            raw::IB_EVENT_PORT_ACTIVE
            | raw::IB_EVENT_LID_CHANGE
            | raw::IB_EVENT_PKEY_CHANGE
            | raw::IB_EVENT_SM_CHANGE
            | raw::IB_EVENT_CLIENT_REREGISTER
            | raw::IB_EVENT_GID_CHANGE => DeviceEvent::PortChanged,
            _ => return,
        };
        // SAFETY: `port_num` is the active member of `element` for each of those events.
        report(kind(unsafe { event.element.port_num }));
    }
}

impl Drop for EventHandler {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `hook` is registered. This waits for `handle`.
        unsafe { raw::ib_unregister_event_handler(self.hook.as_ptr()) }
    }
}
