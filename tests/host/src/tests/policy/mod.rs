// SPDX-License-Identifier: GPL-2.0

//! Each part of `srpt/policy`, in a simulation of the code that calls it.

use super::*;

mod count_map;
mod credits;
mod fence;
mod keep_alive;
mod logins;
mod memory;
mod order;
mod rate;
mod threads;
mod turns;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// Says which of several things a step applies to, modulo their number.
const CHOICE: std::ops::Range<usize> = 0..1 << 12;
