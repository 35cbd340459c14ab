// SPDX-License-Identifier: GPL-2.0

//! The driver.
//!
//! Imports point down this list: `admin`, `driver`, `login`, `device`, `channel`, `shared`,
//! `proto`.

#![forbid(unsafe_code)]
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod admin;
mod channel;
mod device;
mod display;
mod driver;
mod login;
mod proto;
mod shared;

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
