// SPDX-License-Identifier: GPL-2.0

//! What a host may observe, and whether it did.
//!
//! [`model`] has the rules. [`generator`] makes histories from seeds, with [`host`]s that send commands
//! and an [`admin`] who gets in their way. [`disks`] makes them through the kernel's initiator.

mod admin;
pub mod disks;
pub mod generator;
mod host;
pub mod media;
mod model;
pub mod record;
