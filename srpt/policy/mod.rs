// SPDX-License-Identifier: GPL-2.0

//! Who may go on, and who has to wait.
//!
//! Like `proto`, this needs only `core` and never allocates, so the host tests build the same
//! files. The driver keeps the state, and asks here for each decision.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub(crate) mod count_map;
pub(crate) mod credits;
pub(crate) mod depth;
pub(crate) mod fence;
pub(crate) mod keep_alive;
pub(crate) mod logins;
pub(crate) mod memory;
pub(crate) mod order;
pub(crate) mod rate;
pub(crate) mod threads;
pub(crate) mod turns;
