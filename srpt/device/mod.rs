// SPDX-License-Identifier: GPL-2.0

//! Adapters and their ports, as the configuration knows them.

mod adapter;
mod books;
mod devices;
mod port;
mod refusals;
mod services;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub(super) use self::{
    adapter::{
        set_use_srq,
        DeviceName,
        DeviceRef,
        Hca,
        PortName,
        PortRef,
        SrptDevice, //
    },
    devices::{
        Devices,
        TargetPort, //
    },
    port::PortState, //
};
