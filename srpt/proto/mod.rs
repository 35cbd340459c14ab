// SPDX-License-Identifier: GPL-2.0

//! The SCSI RDMA Protocol, without a kernel.
//!
//! Everything that reads a peer's bytes or an admin's text is here or in `bindings/scsi`. It needs
//! only `core` and `zerocopy` and never allocates, so the host tests and fuzzers build the same
//! files. The lints below keep out every construct that can panic.

#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used
)]

pub(crate) mod acl;
pub(crate) mod block;
pub(crate) mod copy;
pub(crate) mod dm;
pub(crate) mod error;
pub(crate) mod group;
pub(crate) mod host;
pub(crate) mod limits;
pub(crate) mod login;
pub(crate) mod name;
pub(crate) mod number;
pub(crate) mod partition;
pub(crate) mod read_only;
pub(crate) mod request;
pub(crate) mod reservation;
pub(crate) mod response;
pub(crate) mod state;
pub(crate) mod transfer;
pub(crate) mod wire;
