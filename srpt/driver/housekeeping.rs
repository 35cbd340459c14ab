// SPDX-License-Identifier: GPL-2.0

//! What has to happen without a request: time-outs, and giving memory back.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
    time::msecs_to_jiffies, //
};

use super::{
    running::Driver,
    srq_shares, //
};
use crate::{
    bindings::kext::{
        shrinker::Cache,
        work::OwnedDelayedWork, //
    },
    srpt::{
        device::Devices,
        nexus::Chore,
        shared::Shared, //
    }, //
};

/// Sets up [`tick`], which runs every two seconds while there is a channel or other work for it.
pub(super) fn start(driver: &Arc<Driver>) -> Result {
    let context = driver.clone();
    driver
        .shared
        .set_housekeeping(Some(OwnedDelayedWork::new(move || tick(&context))?));
    Ok(())
}

fn tick(driver: &Driver) {
    let mut again = driver.rdma_cm.watch_namespace();
    again |= driver.devices.backend_pool.tick();
    driver.devices.for_each_port(|port| {
        for channel in &port.lock().channels {
            channel.as_arc_borrow().tick();
            again = true;
        }
    });
    // If memory is short, the shares stay as they are.
    driver
        .devices
        .for_each(|device| _ = srq_shares::divide(device));
    if again {
        driver.shared.schedule_housekeeping();
    }
}

/// Makes the channels free their idle buffers when memory runs short. Only a channel's own `io_work`
/// may touch those, so reclaim cannot do it itself.
pub(super) struct Reclaim {
    shared: Arc<Shared>,
    trim: OwnedDelayedWork,
}

impl Reclaim {
    pub(super) fn new(devices: &Arc<Devices>) -> Result<Self> {
        let context = devices.clone();
        let trim = OwnedDelayedWork::new(move || {
            context.for_each_port(|port| {
                for channel in &port.lock().channels {
                    channel.as_arc_borrow().trim(Chore::TrimAll);
                }
            })
        })?;
        Ok(Self {
            shared: devices.shared.clone(),
            trim,
        })
    }
}

impl Cache for Reclaim {
    fn pages(&self) -> usize {
        self.shared.data_buffers.bytes() / PAGE_SIZE
    }

    fn shrink(&self) {
        // Steady reclaim of the page cache must not make busy channels allocate for each command.
        self.trim.schedule(msecs_to_jiffies(100));
    }
}
