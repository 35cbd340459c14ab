// SPDX-License-Identifier: GPL-2.0

//! What has to happen without a request: time-outs, and giving memory back.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
    time::msecs_to_jiffies, //
};

use super::{
    pool::Trim,
    Driver, //
};
use crate::bindings::kext::{
    shrinker::Cache,
    work::Task, //
};

const PERIOD_MS: u32 = 2000;

/// A periodic round of all channels, which runs only while there is something to watch.
#[pin_data]
pub(super) struct Housekeeping {
    #[pin]
    task: Mutex<Option<Task>>,
    /// The bytes of data buffers that all channels have together.
    pub(super) pooled: Atomic<usize>,
    /// The bytes of them that were freed because memory was short.
    pub(super) reclaimed: Atomic<u64>,
}

impl Housekeeping {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            task <- new_mutex!(None),
            pooled: Atomic::new(0),
            reclaimed: Atomic::new(0),
        })
    }

    pub(super) fn start(driver: &Arc<Driver>) -> Result {
        let context = driver.clone();
        let task = Task::new(move || Self::round(&context))?;
        *driver.housekeeping.task.lock() = Some(task);
        Ok(())
    }

    pub(super) fn stop(&self) {
        // Dropping it waits for a round, which takes the lock.
        let task = self.task.lock().take();
        drop(task);
    }

    /// Makes sure that a round follows within the period.
    pub(super) fn schedule(&self) {
        if let Some(task) = &*self.task.lock() {
            task.schedule(msecs_to_jiffies(PERIOD_MS));
        }
    }

    fn round(driver: &Driver) {
        let mut again = driver.rdma_cm.watch_namespace();
        driver.for_each_port(|port| {
            for channel in &port.lock().channels {
                again |= channel.as_arc_borrow().keep_house();
            }
        });
        if again {
            driver.housekeeping.schedule();
        }
    }
}

/// Makes the channels free their idle buffers when memory runs short. Only a channel's own worker
/// may touch those, so reclaim cannot do it itself.
pub(super) struct Reclaim {
    driver: Arc<Driver>,
    task: Task,
}

impl Reclaim {
    pub(super) fn new(driver: &Arc<Driver>) -> Result<Self> {
        let context = driver.clone();
        let task = Task::new(move || {
            context.for_each_port(|port| {
                for channel in &port.lock().channels {
                    channel.as_arc_borrow().trim(Trim::All);
                }
            })
        })?;
        Ok(Self {
            driver: driver.clone(),
            task,
        })
    }
}

impl Cache for Reclaim {
    fn pages(&self) -> usize {
        self.driver.housekeeping.pooled.load(Relaxed) / PAGE_SIZE
    }

    fn shrink(&self) {
        // Steady reclaim of the page cache must not make busy channels allocate for each command.
        self.task.schedule(msecs_to_jiffies(100));
    }
}
