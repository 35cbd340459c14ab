// SPDX-License-Identifier: GPL-2.0

//! An RDMA channel, and the path of its requests.

mod copy;
mod execute;
mod flights;
mod flow;
mod handle;
mod ioctx;
mod job;
mod locks;
mod nexus;
mod pending;
mod pool;
mod seat;
mod status;
mod stock;
mod tasks;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod threads;
mod tmr;
mod transmit;
mod worker;
mod write;

pub(super) use self::{
    handle::Channel,
    nexus::Nexus,
    status::{
        CloseReason,
        Identity,
        Status,
        Trim, //
    },
    threads::Threads, //
};
