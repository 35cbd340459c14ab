// SPDX-License-Identifier: GPL-2.0

//! The IB/CM listeners: on each InfiniBand adapter, one for each service GUID.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use crate::{
    bindings::{
        module::{
            log::Log,
            param, //
        },
        rdma::{
            Device,
            Listener, //
        }, //
    },
    srpt::{
        device::Devices,
        login, //
    }, //
};

struct Adapter {
    device: Device,
    listeners: KVec<Listener>,
    /// How many of the other service GUIDs have been tried.
    others: usize,
}

impl Adapter {
    fn listen(&mut self, devices: &Arc<Devices>, guid: u64) -> Result {
        let devices = devices.clone();
        let listener = Listener::ib_cm(&self.device, guid, move |request| {
            login::handle(&devices, request)
        })?;
        Ok(self.listeners.push(listener, GFP_KERNEL)?)
    }
}

#[pin_data]
pub(crate) struct IbCm {
    devices: Arc<Devices>,
    /// Held while a listener is dropped, which waits for logins. So they must not take it.
    #[pin]
    adapters: Mutex<KVec<Adapter>>,
}

impl IbCm {
    pub(super) fn new(devices: &Arc<Devices>) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            devices: devices.clone(),
            adapters <- new_mutex!(KVec::new()),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Listens on `device` for `srpt_service_guid`, until the result is dropped.
    pub(super) fn listen(self: &Arc<Self>, device: &Device) -> Result<Listening> {
        let mut adapter = Adapter {
            device: device.clone(),
            listeners: KVec::new(),
            others: 0,
        };
        adapter.listen(&self.devices, param::srpt_service_guid())?;
        self.adapters.lock().push(adapter, GFP_KERNEL)?;
        Ok(Listening(self.clone(), device.clone()))
    }

    /// Has every adapter listen for the other service GUIDs too.
    pub(super) fn catch_up(&self) {
        for adapter in &mut *self.adapters.lock() {
            while let Some(guid) = self.devices.service_guids.other(adapter.others) {
                adapter.others += 1;
                // IB/CM keeps some IDs for itself, so no login has ever used those.
                if let Err(error) = adapter.listen(&self.devices, guid) {
                    Log::Debug.print(fmt!("cannot listen for {guid:016x}: {error:?}"));
                }
            }
        }
    }
}

/// One adapter's place in [`IbCm`].
pub(super) struct Listening(Arc<IbCm>, Device);

impl Drop for Listening {
    fn drop(&mut self) {
        let mut adapters = self.0.adapters.lock();
        adapters.retain(|adapter| !adapter.device.same_as(&self.1));
    }
}
