// SPDX-License-Identifier: GPL-2.0

//! The driver's global state.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ib_cm::IbCm,
    listener::RdmaCm, //
};
use crate::srpt::{
    device::Devices,
    shared::Shared, //
};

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
