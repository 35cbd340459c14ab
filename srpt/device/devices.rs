// SPDX-License-Identifier: GPL-2.0

//! The list of adapters, and which of their ports each target directory belongs to.

use core::ops::Deref;

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    }, //
};

use super::{
    adapter::{
        set_use_srq,
        DeviceRef,
        Hca,
        PortName,
        PortRef,
        SrptDevice, //
    },
    services::ServiceGuids, //
};
use crate::{
    bindings::{
        module::log::Log,
        rdma::PortAddress, //
    },
    srpt::{
        channel::Channel,
        cmd::BackendPool,
        proto::name::TargetName,
        shared::Shared, //
    }, //
};

/// The port of a target directory. No directory moves to another port while this exists.
pub(crate) struct TargetPort<'a> {
    port: PortRef,
    _list: MutexGuard<'a, KVec<DeviceRef>>,
}

impl Deref for TargetPort<'_> {
    type Target = PortRef;

    fn deref(&self) -> &PortRef {
        &self.port
    }
}

fn find_map<R>(list: &[DeviceRef], visit: &mut dyn FnMut(PortRef) -> Option<R>) -> Option<R> {
    list.iter()
        .find_map(|device| device.references().find_map(&mut *visit))
}

fn find(list: &[DeviceRef], select: impl Fn(&PortRef) -> bool) -> Option<PortRef> {
    find_map(list, &mut |port| select(&port).then_some(port))
}

/// The devices that are present, and those that are gone or placeholders but have a target directory.
#[pin_data]
pub(crate) struct Devices {
    pub(crate) shared: Arc<Shared>,
    pub(crate) backend_pool: Arc<BackendPool>,
    #[pin]
    pub(crate) service_guids: ServiceGuids,
    #[pin]
    list: Mutex<KVec<DeviceRef>>,
}

impl Devices {
    pub(crate) fn new(shared: &Arc<Shared>) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            shared: shared.clone(),
            backend_pool: BackendPool::new()?,
            service_guids <- ServiceGuids::new(),
            list <- new_mutex!(KVec::new()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Gives `hca` to the device that had ports with these addresses, or else to a new one.
    pub(crate) fn bind_hca(&self, hca: Hca, addresses: &[PortAddress]) -> Result<DeviceRef> {
        let mut list = self.list.lock();
        let known = list
            .iter()
            .find(|old| SrptDevice::has_returned(old, addresses));
        let device = match known.cloned() {
            Some(device) => device,
            None => {
                let device = SrptDevice::new(addresses)?;
                list.push(device.clone(), GFP_KERNEL)?;
                device
            }
        };
        device.replace_hca(Some(hca));
        Ok(device)
    }

    /// The port that has the directory `name`.
    pub(crate) fn port_of(&self, name: TargetName) -> Result<TargetPort<'_>> {
        let list = self.list.lock();
        let port = find(&list, |port| port.lock().targets().any(|own| own == name));
        Ok(TargetPort {
            port: port.ok_or(ENODEV)?,
            _list: list,
        })
    }

    /// The port that a new directory `name` belongs to. If there is none, a placeholder is made.
    pub(crate) fn port_for(&self, name: TargetName) -> Result<TargetPort<'_>> {
        let mut list = self.list.lock();
        let is_named = |port: &PortRef| name.names(port.lock().gid);
        let found = find(&list, |port| port.lock().targets().any(|own| own == name))
            .or_else(|| find(&list, |port| port.owner().is_present() && is_named(port)))
            .or_else(|| find(&list, |port| port.owner().is_placeholder && is_named(port)));
        let port = match found {
            Some(port) => port,
            None => {
                let device = SrptDevice::placeholder(name.gid())?;
                list.push(device.clone(), GFP_KERNEL)?;
                device.reference(0).ok_or(EINVAL)?
            }
        };
        Ok(TargetPort { port, _list: list })
    }

    /// Moves waiting targets to the ports that have turned up for them, and forgets the devices
    /// that have neither hardware nor a target.
    pub(crate) fn bind_targets(&self) {
        let mut list = self.list.lock();
        let placeholders = list.iter().filter(|device| device.is_placeholder);
        for waiting in placeholders.filter_map(|device| device.reference(0)) {
            let can_take =
                |port: &PortRef| port.owner().is_present() && port.can_take_targets(&waiting);
            if let Some(to) = find(&list, can_take) {
                self.move_targets(&waiting, &to);
            }
        }
        list.retain(|device| {
            device.is_present() || device.references().any(|port| port.lock().has_targets())
        });
    }

    fn move_targets(&self, waiting: &PortRef, to: &PortRef) {
        let (port, names) = (PortName::of(to), waiting.lock().targets());
        if waiting.uses_srq() {
            if let Err(error) = set_use_srq(to, &self.shared, true) {
                Log::Admin.print(fmt!("cannot set use_srq on {port}: {error:?}"));
            }
        }
        let result = to.take_targets(waiting);
        for name in names {
            match result {
                Ok(()) => Log::Admin.print(fmt!("target {name} has found its port, {port}")),
                Err(error) => Log::Admin.print(fmt!("cannot use {port} for {name}: {error:?}")),
            }
        }
    }

    /// Calls `visit` for every port, until it returns something. It may lock the port.
    pub(crate) fn find_in_ports<R>(
        &self,
        mut visit: impl FnMut(PortRef) -> Option<R>,
    ) -> Option<R> {
        find_map(&self.list.lock(), &mut visit)
    }

    /// Calls `visit` for every device. It may lock its ports.
    pub(crate) fn for_each(&self, visit: impl FnMut(&DeviceRef)) {
        self.list.lock().iter().for_each(visit);
    }

    /// The channel with this ID.
    pub(crate) fn find_channel(&self, id: u32) -> Option<Arc<Channel>> {
        self.find_in_ports(|port| port.lock().channels.iter().find(|it| it.id == id).cloned())
    }

    /// Calls `visit` for every port. It may lock the port.
    pub(crate) fn for_each_port(&self, mut visit: impl FnMut(PortRef)) {
        self.find_in_ports(|port| {
            visit(port);
            None::<()>
        });
    }
}
