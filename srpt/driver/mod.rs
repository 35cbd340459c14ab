// SPDX-License-Identifier: GPL-2.0

//! The driver as a whole: its start and end, and what it registers with each adapter.

mod attach;
mod housekeeping;
mod ib_cm;
mod listener;
mod mad;
mod running;
mod srq_shares;

pub(crate) use self::running::{
    in_range,
    Driver,
    Running, //
};
