// SPDX-License-Identifier: GPL-2.0

//! Core kernel facilities that could as well be in the `kernel` crate.

pub(crate) mod fifo;
pub(crate) mod flex;
pub(super) mod hook;
pub(crate) mod memory;
pub(crate) mod net;
pub(crate) mod plug;
pub(crate) mod sg;
pub(crate) mod shrinker;
pub(crate) mod slab;
pub(crate) mod work;
