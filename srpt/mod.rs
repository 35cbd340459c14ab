// SPDX-License-Identifier: GPL-2.0

//! The driver.
//!
//! Imports point down this list: `admin`, `driver`, `login`, `device`, `channel`, `cmd`, `nexus`,
//! `shared`, `host`, `backstore`, `stats`, and the two that need no kernel, `policy` and `proto`.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod admin;
mod backstore;
mod channel;
mod cmd;
mod device;
mod display;
mod driver;
mod host;
mod login;
mod nexus;
mod policy;
mod proto;
mod shared;
mod stats;

pub(crate) use self::{
    admin::{
        attributes,
        Debugfs, //
    },
    driver::{
        Driver,
        Running, //
    }, //
};
