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

use super::{
    login,
    Driver, //
};
use crate::bindings::{
    kext::{
        log::Log,
        net::Net, //
    },
    rdma::Listener, //
};

struct Listening {
    _listener: Listener,
    net: Net,
}

/// The setting `rdma_cm_port`, and the listener that it stands for.
#[pin_data]
pub(super) struct RdmaCm {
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
    pub(super) fn port(&self) -> u32 {
        self.port.load(Relaxed)
    }

    /// Moves the listener to `port` in the caller's network namespace, or stops it for port 0. On
    /// failure the old one stays. Channels are not affected.
    pub(super) fn listen(driver: &Arc<Driver>, port: u16) -> Result {
        let this = &driver.rdma_cm;
        if port == 0 {
            this.stop();
            return Ok(());
        }

        let net = Net::current();
        let mut listening = this.listening.lock();
        if this.port() == port.into() && listening.as_ref().is_some_and(|old| old.net == net) {
            return Ok(());
        }

        let context = driver.clone();
        let listener =
            Listener::rdma_cm(&net, port, move |request| login::handle(&context, request))
                .inspect_err(|error| {
                    Log::Admin.print(format_args!(
                        "cannot listen on RDMA/CM port {port}: {error:?}"
                    ))
                })?;
        let watch = !net.is_initial();
        *listening = Some(Listening {
            _listener: listener,
            net,
        });
        this.port.store(port.into(), Relaxed);
        drop(listening);

        if watch {
            driver.housekeeping.schedule();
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
