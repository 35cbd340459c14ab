// SPDX-License-Identifier: GPL-2.0

//! Adapters: their arrival, their removal, and their return.

use core::fmt;

use kernel::{
    cpu::nr_cpu_ids,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::{
    channel::CloseReason,
    login,
    mad,
    port::SrptPort,
    proto::{
        limits::DeviceLimits,
        name::PortId, //
    },
    Driver, //
};
use crate::bindings::{
    kext::{
        flex::Flex,
        log::Log,
        param,
        work::Task, //
    },
    rdma::{
        Client,
        Device,
        EventHandler,
        Listener,
        MadAgent,
        PortAddress,
        PortEvent,
        Srq, //
    }, //
};

/// A device and its trailing array of ports, in one allocation.
pub(super) type DeviceRef = Flex<SrptDevice, SrptPort>;

/// An adapter as the configuration knows it. This is plain memory, which stays for as long as a
/// target directory refers to it, and serves again if the adapter comes back.
#[pin_data]
pub(super) struct SrptDevice {
    /// `None` while the adapter is gone.
    #[pin]
    hca: Mutex<Option<Hca>>,
    logins: Atomic<u32>,
}

/// The hardware behind a [`SrptDevice`].
#[derive(Clone)]
pub(super) struct Hca {
    /// With the protection domain.
    pub(super) device: Device,
    pub(super) listens_for_ib_cm: bool,
    /// Exists while a port has `use_srq` set. Each channel holds on to the one it began with.
    srq: Option<Arc<Srq>>,
}

impl Hca {
    pub(super) fn limits(&self) -> DeviceLimits {
        let attributes = self.device.attributes();
        DeviceLimits {
            max_qp_wr: attributes.max_qp_wr,
            max_cqe: attributes.max_cqe,
            max_send_sge: attributes.max_send_sge,
        }
    }

    pub(super) fn srq_size(&self, driver: &Driver) -> u32 {
        driver.srq_size.min(self.device.attributes().max_srq_wr)
    }
}

impl SrptDevice {
    /// A device without hardware, whose ports have the given addresses.
    pub(super) fn new(addresses: &[PortAddress]) -> Result<DeviceRef> {
        let header = try_pin_init!(Self {
            hca <- new_mutex!(None),
            logins: Atomic::new(0),
        });
        Flex::new(header, addresses, SrptPort::new)
    }

    /// The hardware, or `ENODEV`. Its removal waits for the result to be dropped.
    pub(super) fn hca(&self) -> Result<Hca> {
        self.hca.lock().clone().ok_or(ENODEV)
    }

    pub(super) fn is_present(&self) -> bool {
        self.hca.lock().is_some()
    }

    pub(super) fn name(&self) -> DeviceName {
        DeviceName(self.hca().ok().map(|hca| hca.device.name()))
    }

    /// The shared receive queue, which is made if there is none.
    pub(super) fn srq(&self, driver: &Driver) -> Result<Arc<Srq>> {
        let mut hca = self.hca.lock();
        let hca = (*hca).as_mut().ok_or(ENODEV)?;
        if let Some(srq) = &hca.srq {
            return Ok(srq.clone());
        }
        let size = Some(hca.srq_size(driver))
            .filter(|&size| size > 0)
            .ok_or(EOPNOTSUPP)?;
        let srq = Srq::new(
            &hca.device,
            &driver.request_cache,
            size,
            driver.max_request_len,
        )?;
        Ok(hca.srq.insert(srq).clone())
    }

    /// Lets go of the shared receive queue, unless a port still wants it.
    pub(super) fn release_srq(this: &DeviceRef) {
        if let Some(hca) = &mut *this.hca.lock() {
            hca.srq
                .take_if(|_| !this.elements().iter().any(SrptPort::uses_srq));
        }
    }

    /// Spreads channels, and so their workers, over the completion vectors.
    pub(super) fn next_vector(&self, hca: &Hca) -> u32 {
        let vectors = hca.device.completion_vectors().min(nr_cpu_ids());
        self.logins
            .fetch_add(1, Relaxed)
            .checked_rem(vectors)
            .unwrap_or(0)
    }

    /// Whether `this` is gone, and an adapter with these addresses is the same one again.
    pub(super) fn has_returned(this: &DeviceRef, addresses: &[PortAddress]) -> bool {
        let ports = this.elements();
        let is_same = |(port, address): (&SrptPort, &PortAddress)| {
            let (old, new) = (port.lock().gid, PortId::from_bytes(address.gid));
            // A port that comes up on InfiniBand does not know its subnet prefix yet. On iWARP
            // the low half of a GID is zero.
            old == new || (old.guid() == new.guid() && new.guid().0 != 0)
        };
        !this.is_present()
            && ports.len() == addresses.len()
            && ports.iter().zip(addresses).any(is_same)
    }
}

/// A device's name at one moment.
#[derive(Clone, Copy)]
pub(super) struct DeviceName(Option<[u8; 64]>);

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self
            .0
            .as_ref()
            .and_then(|name| name.split(|&byte| byte == 0).next());
        name.unwrap_or(b"removed").escape_ascii().fmt(f)
    }
}

impl Driver {
    /// Forgets the devices that are gone and have no target directory.
    pub(super) fn prune_devices(&self) {
        self.devices.lock().retain(|device| {
            device.is_present()
                || device
                    .elements()
                    .iter()
                    .any(|port| port.lock().has_targets())
        });
    }
}

/// Keeps a [`SrptDevice`] supplied with its hardware.
struct Plugged {
    driver: Arc<Driver>,
    device: DeviceRef,
}

impl Plugged {
    fn new(driver: &Arc<Driver>, hca: Hca) -> Result<Self> {
        let mut addresses = KVec::new();
        for port in hca.device.ports() {
            addresses.push(hca.device.port_address(port)?, GFP_KERNEL)?;
        }

        let mut devices = driver.devices.lock();
        let known = devices
            .iter()
            .find(|old| SrptDevice::has_returned(old, &addresses));
        let device = match known.cloned() {
            Some(device) => device,
            None => {
                let device = SrptDevice::new(&addresses)?;
                devices.push(device.clone(), GFP_KERNEL)?;
                device
            }
        };
        *device.hca.lock() = Some(hca);
        Ok(Self {
            driver: driver.clone(),
            device,
        })
    }
}

impl Drop for Plugged {
    fn drop(&mut self) {
        // A login takes the hardware under its port's lock. So it either fails from here on, or
        // its channel is listed by the time we have that lock.
        let hca = self.device.hca.lock().take();
        for port in self.device.elements() {
            port.lock().close_channels(CloseReason::DeviceRemoved);
        }
        drop(hca);
        self.driver.prune_devices();
    }
}

/// All that is registered with one adapter. The fields are dropped in this order when it is
/// removed, and the removal then waits for the channels.
pub(crate) struct Attachment {
    _ib_cm: Option<Listener>,
    _agents: KVec<MadAgent>,
    _events: EventHandler,
    _plugged: Plugged,
}

impl Attachment {
    fn new(driver: &Arc<Driver>, device: &Device) -> Result<Self> {
        let wants_ib_cm =
            |port| device.is_infiniband(port) || (param::ib_cm_on_roce() && device.has_ib_cm(port));
        let listens_for_ib_cm = device.ports().any(wants_ib_cm);
        param::default_service_guid(device.node_guid());

        let hca = Hca {
            device: device.clone(),
            listens_for_ib_cm,
            srq: None,
        };
        let plugged = Plugged::new(driver, hca)?;
        let events = Self::watch_ports(&plugged.device, device)?;
        let agents = mad::register_agents(driver, &plugged.device, device)?;

        let context = driver.clone();
        let ib_cm = listens_for_ib_cm.then(|| {
            Listener::ib_cm(device, param::srpt_service_guid(), move |request| {
                login::handle(&context, request)
            })
        });
        Ok(Self {
            _ib_cm: ib_cm.transpose()?,
            _agents: agents,
            _events: events,
            _plugged: plugged,
        })
    }

    /// Keeps the cached addresses of each port up to date, from a work item of that port.
    fn watch_ports(sdev: &DeviceRef, device: &Device) -> Result<EventHandler> {
        let mut watched = KVec::new();
        for port in sdev.references() {
            let (context, device) = (port.clone(), device.clone());
            let refresh = Task::new(move || context.refresh(&device))?;
            watched.push((port, refresh), GFP_KERNEL)?;
        }
        let handler = EventHandler::new(device, move |number, event| {
            match (
                watched.iter().find(|(port, _)| port.number == number),
                event,
            ) {
                (Some((port, _)), PortEvent::Down) => port.lock().went_down(),
                (Some((_, refresh)), PortEvent::Changed) => refresh.schedule(0),
                (None, _) => (),
            }
        })?;
        // This covers what changed before there was a handler, or while the device was gone.
        sdev.elements().iter().for_each(|port| port.refresh(device));
        Ok(handler)
    }
}

impl Client for Driver {
    type Attachment = Attachment;

    fn add(this: &Arc<Self>, device: &Device) -> Result<Attachment> {
        Attachment::new(this, device).inspect_err(|error| {
            let name = DeviceName(Some(device.name()));
            Log::Admin.print(format_args!("cannot use {name}: {error:?}"));
        })
    }
}
