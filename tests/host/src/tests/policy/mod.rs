// SPDX-License-Identifier: GPL-2.0

//! The scheduling rules, each at work in a simulation of the part of the driver that asks them.

mod count_map;
mod fence;
mod keep_alive;
mod logins;
mod memory;
mod order;
mod threads;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;
