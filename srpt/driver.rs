// SPDX-License-Identifier: GPL-2.0

//! What all devices share, and its start and end.

use core::ops::{
    Deref,
    RangeInclusive, //
};

use kernel::{
    prelude::*,
    sync::{
        atomic::Atomic,
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::{
    device::DeviceRef,
    housekeeping::{
        Housekeeping,
        Reclaim, //
    },
    listener::RdmaCm,
    port::PortRef, //
};
use crate::bindings::kext::{
    log::Log,
    param,
    shrinker::Shrinker,
    slab::SlabCache,
    work::OwnedQueue, //
};

/// The driver's global state.
#[pin_data]
pub(crate) struct Driver {
    /// `srp_max_req_size`.
    pub(super) max_request_len: u32,
    /// `srpt_srq_size`.
    pub(super) srq_size: u32,
    /// Every receive buffer comes from here.
    pub(super) request_cache: Arc<SlabCache>,
    /// Runs the channels.
    pub(super) io_queue: OwnedQueue,
    /// Takes them apart.
    pub(super) release_queue: OwnedQueue,
    pub(super) next_channel_id: Atomic<u32>,
    /// The devices that are present, and those that are gone but still have a target directory.
    #[pin]
    pub(super) devices: Mutex<KVec<DeviceRef>>,
    #[pin]
    pub(super) rdma_cm: RdmaCm,
    #[pin]
    pub(super) housekeeping: Housekeeping,
}

impl Driver {
    /// Calls `visit` for every port, until it returns something. It may lock the port.
    pub(super) fn find_in_ports<R>(
        &self,
        mut visit: impl FnMut(PortRef) -> Option<R>,
    ) -> Option<R> {
        let devices = self.devices.lock();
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
    pub(super) fn for_each_port(&self, mut visit: impl FnMut(PortRef)) {
        self.find_in_ports(|port| {
            visit(port);
            None::<()>
        });
    }
}

/// Checks a number that the admin gave, and says what is wanted if it is out of range.
pub(super) fn in_range(name: &str, value: Option<u64>, range: RangeInclusive<u32>) -> Result<u32> {
    let value = value.and_then(|value| u32::try_from(value).ok());
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        Log::Admin.print(format_args!("{name} must be a number in {min}..{max}"));
        EINVAL
    })
}

/// Owns the [`Driver`]. Once the devices are gone, dropping this ends all its work.
pub(crate) struct Running {
    driver: Arc<Driver>,
    shrinker: Option<Shrinker>,
}

impl Running {
    pub(crate) fn start() -> Result<Self> {
        let parameter = |name, value: c_long, range| in_range(name, value.try_into().ok(), range);
        let max_request_len =
            parameter("srp_max_req_size", param::srp_max_req_size(), 996..=1 << 20)?;
        let srq_size = parameter("srpt_srq_size", param::srpt_srq_size(), 4..=65535)?;
        let rdma_cm_port = parameter("rdma_cm_port", param::rdma_cm_port(), 0..=65535)?;

        // A buffer has room to shift a request until its immediate data starts on a sector.
        let buffer_len = max_request_len + SlabCache::ALIGN - 1;
        let init = try_pin_init!(Driver {
            max_request_len,
            srq_size,
            request_cache: Arc::new(SlabCache::new(c"srpt_rs_request", buffer_len)?, GFP_KERNEL)?,
            io_queue: OwnedQueue::for_io(c"srpt_io")?,
            release_queue: OwnedQueue::unbound(c"srpt_release")?,
            next_channel_id: Atomic::new(1),
            devices <- new_mutex!(KVec::new()),
            rdma_cm <- RdmaCm::new(),
            housekeeping <- Housekeeping::new(),
        });
        let mut this = Self {
            driver: Arc::pin_init(init, GFP_KERNEL)?,
            shrinker: None,
        };
        Housekeeping::start(&this.driver)?;
        this.shrinker = Some(Shrinker::new(c"srpt-data", Reclaim::new(&this.driver)?)?);
        RdmaCm::listen(&this.driver, rdma_cm_port.try_into()?)?;
        Ok(this)
    }
}

impl Deref for Running {
    type Target = Arc<Driver>;

    fn deref(&self) -> &Arc<Driver> {
        &self.driver
    }
}

impl Drop for Running {
    /// Each of these holds a reference to the driver. Ours has to be the last, or a work queue
    /// would be destroyed by its own work.
    fn drop(&mut self) {
        self.shrinker = None;
        self.driver.housekeeping.stop();
        self.driver.rdma_cm.stop();
        self.driver.release_queue.flush();
        self.driver.io_queue.flush();
    }
}
