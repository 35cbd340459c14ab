// SPDX-License-Identifier: GPL-2.0

//! The driver's start and end.

use core::ops::{
    Deref,
    RangeInclusive, //
};

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    housekeeping::{
        self,
        Reclaim, //
    },
    ib_cm::IbCm,
    listener::RdmaCm, //
};
use crate::{
    bindings::{
        kext::shrinker::Shrinker,
        module::{
            log::Log,
            param, //
        }, //
    },
    srpt::{
        device::Devices,
        shared::{
            Shared,
            Sizes, //
        }, //
    }, //
};

/// Checks a number that the admin gave, and says what is wanted if it is out of range.
pub(crate) fn in_range(name: &str, value: Option<u64>, range: RangeInclusive<u32>) -> Result<u32> {
    let value = value.and_then(|value| u32::try_from(value).ok());
    value.filter(|value| range.contains(value)).ok_or_else(|| {
        let (min, max) = range.into_inner();
        Log::Admin.print(fmt!("{name} must be a number in {min}..{max}"));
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
        let sizes = Sizes {
            max_request_len: parameter(
                "srp_max_req_size",
                param::srp_max_req_size(),
                996..=1 << 20,
            )?,
            srq_size: parameter("srpt_srq_size", param::srpt_srq_size(), 4..=65535)?,
            max_channels: parameter("max_channels", param::max_channels(), 1..=1 << 20)?,
        };
        let rdma_cm_port = parameter("rdma_cm_port", param::rdma_cm_port(), 0..=65535)?;

        let mut this = Self {
            driver: Driver::new(Shared::new(sizes)?)?,
            shrinker: None,
        };
        housekeeping::start(&this.driver)?;
        this.shrinker = Some(Shrinker::new(c"srpt-data", Reclaim::new(&this.devices)?)?);
        this.rdma_cm
            .listen(&this.devices, rdma_cm_port.try_into()?)?;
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
        self.shared.set_housekeeping(None);
        self.driver.rdma_cm.stop();
        self.devices.backend_pool.flush();
        self.shared.release_queue.flush();
        self.shared.io_queue.flush();
    }
}

/// What the module's callbacks start from.
#[pin_data]
pub(crate) struct Driver {
    pub(crate) shared: Arc<Shared>,
    pub(crate) devices: Arc<Devices>,
    pub(super) ib_cm: Arc<IbCm>,
    #[pin]
    pub(crate) rdma_cm: RdmaCm,
}

impl Driver {
    pub(super) fn new(shared: Arc<Shared>) -> Result<Arc<Self>> {
        let devices = Devices::new(&shared)?;
        let init = try_pin_init!(Self {
            ib_cm: IbCm::new(&devices)?,
            devices,
            shared,
            rdma_cm <- RdmaCm::new(),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }
}
