// SPDX-License-Identifier: GPL-2.0

//! The RDMA/CM listener, of which there is one for all devices.

use kernel::{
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

use crate::{
    bindings::{
        kext::net::Net,
        module::log::Log,
        rdma::Listener, //
    },
    srpt::{
        device::Devices,
        login, //
    }, //
};

struct Listening {
    _listener: Listener,
    net: Net,
}

/// The setting `rdma_cm_port`, and the listener that it stands for.
#[pin_data]
pub(crate) struct RdmaCm {
    /// Held while a listener is dropped, which waits for logins. So they must not take it.
    #[pin]
    listening: Mutex<Option<Listening>>,
    /// Changes under that lock.
    port: Atomic<u32>,
}

impl RdmaCm {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            listening <- new_mutex!(None),
            port: Atomic::new(0),
        })
    }

    /// Zero while nothing listens.
    pub(crate) fn port(&self) -> u32 {
        self.port.load(Relaxed)
    }

    /// Moves the listener to `port` in the caller's network namespace, or stops it for port 0. On
    /// failure the old one stays. Channels are not affected.
    pub(crate) fn listen(&self, devices: &Arc<Devices>, port: u16) -> Result {
        if port == 0 {
            self.stop();
            return Ok(());
        }

        let net = Net::current().ok_or(ESRCH)?;
        let mut listening = self.listening.lock();
        if self.port() == port.into() && listening.as_ref().is_some_and(|old| old.net == net) {
            return Ok(());
        }

        let context = devices.clone();
        let listener =
            Listener::rdma_cm(&net, port, move |request| login::handle(&context, request))
                .inspect_err(|error| {
                    Log::Admin.print(fmt!("cannot listen on RDMA/CM port {port}: {error:?}"))
                })?;
        let watch = !net.is_initial();
        *listening = Some(Listening {
            _listener: listener,
            net,
        });
        self.port.store(port.into(), Relaxed);
        drop(listening);

        if watch {
            devices.shared.schedule_housekeeping();
        }
        Ok(())
    }

    pub(super) fn stop(&self) {
        self.stop_if(|_| true);
    }

    /// A listener keeps its namespace alive, so it has to notice when nobody else wants that.
    /// Returns whether there is still a namespace to watch.
    pub(super) fn watch_namespace(&self) -> bool {
        self.stop_if(Net::is_abandoned);
        let listening = self.listening.lock();
        listening.as_ref().is_some_and(|now| !now.net.is_initial())
    }

    fn stop_if(&self, condition: impl FnOnce(&Net) -> bool) {
        let mut listening = self.listening.lock();
        if listening.take_if(|old| condition(&old.net)).is_some() {
            self.port.store(0, Relaxed);
        }
    }
}
