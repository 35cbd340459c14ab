// SPDX-License-Identifier: GPL-2.0

//! The arrival and the removal of an adapter.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ib_cm::Listening,
    mad,
    running::Driver, //
};
use crate::{
    bindings::{
        kext::work::OwnedDelayedWork,
        module::log::Log,
        rdma::{
            Client,
            Device,
            DeviceEvent,
            EventHandler,
            MadAgent, //
        }, //
    },
    srpt::{
        device::{
            DeviceName,
            DeviceRef,
            Devices,
            Hca,
            PortName,
            PortRef, //
        },
        nexus::CloseReason, //
    }, //
};

/// Keeps a device supplied with its hardware.
struct BoundHca {
    devices: Arc<Devices>,
    device: DeviceRef,
}

impl BoundHca {
    fn new(devices: &Arc<Devices>, hca: Hca) -> Result<Self> {
        let mut addresses = KVec::new();
        for port in hca.device.ports() {
            addresses.push(hca.device.port_address(port)?, GFP_KERNEL)?;
        }

        Ok(Self {
            devices: devices.clone(),
            device: devices.bind_hca(hca, &addresses)?,
        })
    }
}

impl Drop for BoundHca {
    fn drop(&mut self) {
        // A login takes the hardware under its port's lock. So it either fails from here on, or
        // its channel is listed by the time we have that lock.
        let hca = self.device.replace_hca(None);
        for port in self.device.elements() {
            port.lock().close_channels(CloseReason::DeviceRemoved);
        }
        drop(hca);
        self.devices.bind_targets();
    }
}

/// Reads a port's addresses again. If the adapter does not answer, the old ones stay.
fn refresh(port: &PortRef, device: &Device) {
    let Ok(address) = device.port_address(port.number) else {
        return;
    };
    let mut state = port.lock();
    let old = (state.gid, state.lid == 0);
    state.set_address(&address);
    // Until a subnet manager has given a port its LID, the prefix is only the default.
    let has_no_lid = state.lid == 0;
    if (state.gid, has_no_lid) == old || (has_no_lid && device.is_infiniband(port.number)) {
        return;
    }
    for name in state.targets().filter(|name| !name.names(state.gid)) {
        Log::Admin.print(fmt!(
            "the GID of {} has changed; target {name} still serves, but will not after a reboot; remove it, and create {}",
            PortName::of(port),
            name.of(state.gid)
        ));
    }
}

/// All that is registered with one adapter. The fields are dropped in this order when it is
/// removed, and the removal then waits for the channels.
pub(crate) struct Attachment {
    _ib_cm: Option<Listening>,
    _agents: KVec<MadAgent>,
    _events: EventHandler,
    _bound: BoundHca,
}

impl Attachment {
    fn new(driver: &Arc<Driver>, device: &Device) -> Result<Self> {
        let listens_for_ib_cm = device.ports().any(|port| device.is_infiniband(port));
        driver.devices.service_guids.learn(device.node_guid())?;

        let bound = BoundHca::new(&driver.devices, Hca::new(device, listens_for_ib_cm))?;
        let events = Self::watch_ports(&bound, device)?;
        let agents = mad::register_agents(&driver.shared, &bound.device, device)?;

        let ib_cm = listens_for_ib_cm.then(|| driver.ib_cm.listen(device));
        let ib_cm = ib_cm.transpose()?;
        driver.ib_cm.catch_up();
        driver.devices.bind_targets();
        Ok(Self {
            _ib_cm: ib_cm,
            _agents: agents,
            _events: events,
            _bound: bound,
        })
    }

    /// Keeps the cached addresses of each port up to date, from a work item of that port.
    fn watch_ports(bound: &BoundHca, device: &Device) -> Result<EventHandler> {
        let sdev = &bound.device;
        let mut watched = KVec::new();
        for port in sdev.references() {
            let (context, device) = (port.clone(), device.clone());
            let devices = bound.devices.clone();
            let work = OwnedDelayedWork::new(move || {
                refresh(&context, &device);
                devices.bind_targets();
            })?;
            watched.push((port, work), GFP_KERNEL)?;
        }
        let handler = EventHandler::new(device, move |event| {
            for (port, work) in &watched {
                match event {
                    DeviceEvent::PortDown(number) if number == port.number => {
                        port.lock().went_down()
                    }
                    DeviceEvent::PortChanged(number) if number == port.number => work.schedule(0),
                    // Its queue pairs may never report anything again.
                    DeviceEvent::Fatal => port.lock().close_channels(CloseReason::DeviceBroken),
                    _ => (),
                }
            }
        })?;
        // This covers what changed before there was a handler, or while the device was gone.
        sdev.references().for_each(|port| refresh(&port, device));
        Ok(handler)
    }
}

impl Client for Driver {
    type Attachment = Attachment;

    fn add(this: &Arc<Self>, device: &Device) -> Result<Attachment> {
        Attachment::new(this, device)
    }

    fn add_failed(name: [u8; 64], error: Error) {
        Log::Admin.print(fmt!("cannot use {}: {error:?}", DeviceName::Present(name)));
    }
}
