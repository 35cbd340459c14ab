// SPDX-License-Identifier: GPL-2.0

//! The list of adapters.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::{
    DeviceRef,
    Hca,
    PortRef,
    SrptDevice, //
};
use crate::{
    bindings::rdma::PortAddress,
    srpt::{
        channel::Threads,
        shared::Shared, //
    }, //
};

/// The devices that are present, and those that are gone but still have a target directory.
#[pin_data]
pub(crate) struct Devices {
    pub(crate) shared: Arc<Shared>,
    pub(crate) threads: Arc<Threads>,
    #[pin]
    list: Mutex<KVec<DeviceRef>>,
}

impl Devices {
    pub(crate) fn new(shared: &Arc<Shared>) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self { shared: shared.clone(),
            threads: Threads::new()?, list <- new_mutex!(KVec::new()), });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Gives `hca` to the device that had ports with these addresses, or else to a new one.
    pub(crate) fn plug(&self, hca: Hca, addresses: &[PortAddress]) -> Result<DeviceRef> {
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

    /// Forgets the devices that are gone and have no target directory.
    pub(crate) fn prune(&self) {
        self.list.lock().retain(|device| {
            device.is_present()
                || device
                    .elements()
                    .iter()
                    .any(|port| port.lock().has_targets())
        });
    }

    /// Calls `visit` for every port, until it returns something. It may lock the port.
    pub(crate) fn find_in_ports<R>(
        &self,
        mut visit: impl FnMut(PortRef) -> Option<R>,
    ) -> Option<R> {
        let devices = self.list.lock();
        for device in &*devices {
            for port in device.references() {
                if let Some(found) = visit(port) {
                    return Some(found);
                }
            }
        }
        None
    }

    /// Calls `visit` for every port. It may lock the port.
    pub(crate) fn for_each_port(&self, mut visit: impl FnMut(PortRef)) {
        self.find_in_ports(|port| {
            visit(port);
            None::<()>
        });
    }
}
