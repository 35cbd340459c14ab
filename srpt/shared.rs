// SPDX-License-Identifier: GPL-2.0

//! What all channels share: parameters, work queues, memory and a timer.

use kernel::{
    prelude::*,
    sync::{
        atomic::Atomic,
        new_mutex,
        Arc,
        Mutex, //
    },
    time::msecs_to_jiffies, //
};

use super::{
    backstore::Backstores,
    host::Hosts,
    stats::MemCounter, //
};
use crate::bindings::{
    kext::work::{
        OwnedDelayedWork,
        OwnedQueue, //
    },
    rdma::ReceiveCaches, //
};

const HOUSEKEEPING_MS: u32 = 2000;

/// The module parameters that size things, once they have been checked.
pub(crate) struct Sizes {
    /// `srp_max_req_size`.
    pub(super) max_request_len: u32,
    /// `srpt_srq_size`.
    pub(super) srq_size: u32,
    /// On each port.
    pub(super) max_channels: u32,
}

#[pin_data]
pub(crate) struct Shared {
    pub(super) sizes: Sizes,
    /// Every receive buffer comes from here.
    pub(super) request_caches: Arc<ReceiveCaches>,
    /// Runs `io_work` and `backup_work`.
    pub(super) io_queue: OwnedQueue,
    /// Runs `release_work`.
    pub(super) release_queue: Arc<OwnedQueue>,
    pub(super) next_channel_id: Atomic<u32>,
    /// What the queues and receive buffers of all channels take.
    pub(super) channels: MemCounter,
    /// What their data buffers take.
    pub(super) data_buffers: MemCounter,
    /// The bytes of them that were freed because memory was short.
    pub(super) reclaimed: Atomic<u64>,
    pub(super) hosts: Arc<Hosts>,
    /// Whether the admin has ever asked to look for LUNs that have grown.
    pub(super) has_rescanned: Atomic<bool>,
    #[pin]
    pub(super) backstores: Backstores,
    #[pin]
    housekeeping: Mutex<Option<OwnedDelayedWork>>,
}

impl Shared {
    pub(super) fn new(sizes: Sizes) -> Result<Arc<Self>> {
        let names = [
            c"srpt_rs_request",
            c"srpt_rs_request_head",
            c"srpt_rs_request_tail",
        ];
        let request_caches = ReceiveCaches::new(sizes.max_request_len, names)?;
        let init = try_pin_init!(Self {
            sizes,
            request_caches,
            io_queue: OwnedQueue::for_io(c"srpt_io")?,
            release_queue: Arc::new(OwnedQueue::unbound(c"srpt_release")?, GFP_KERNEL)?,
            next_channel_id: Atomic::new(1),
            channels: MemCounter::new()?,
            data_buffers: MemCounter::new()?,
            reclaimed: Atomic::new(0),
            hosts: Hosts::new()?,
            has_rescanned: Atomic::new(false),
            backstores <- Backstores::new(),
            housekeeping <- new_mutex!(None),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Sets the housekeeping work, and waits for the one that it replaces.
    pub(super) fn set_housekeeping(&self, work: Option<OwnedDelayedWork>) {
        // The work takes the lock, so the old one is dropped after the unlock.
        let old = core::mem::replace(&mut *self.housekeeping.lock(), work);
        drop(old);
    }

    /// Makes sure that the housekeeping work runs within its period.
    pub(super) fn schedule_housekeeping(&self) {
        if let Some(work) = &*self.housekeeping.lock() {
            work.schedule(msecs_to_jiffies(HOUSEKEEPING_MS));
        }
    }
}
