// SPDX-License-Identifier: GPL-2.0

//! The driver.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod attribute;
mod channel;
mod command;
mod connection;
mod debugfs;
mod device;
mod driver;
mod fabric;
mod housekeeping;
mod info;
mod listener;
mod login;
mod mad;
mod pool;
mod port;
mod proto;
mod refusals;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod transmit;

pub(crate) use self::{
    attribute::attributes,
    debugfs::Debugfs,
    driver::{
        Driver,
        Running, //
    }, //
};
