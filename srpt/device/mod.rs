// SPDX-License-Identifier: GPL-2.0

//! Adapters and their ports, as the configuration knows them.

mod adapter;
mod devices;
mod port;
mod reject_log;
mod services;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;

pub(crate) use self::{
    adapter::{
        set_use_srq,
        DeviceName,
        DeviceRef,
        Hca,
        PortName,
        PortRef, //
    },
    devices::{
        Devices,
        TargetPort, //
    },
    port::PortState, //
};
