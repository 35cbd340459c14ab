// SPDX-License-Identifier: GPL-2.0

//! The driver's protocol code and policy, built for the host.
//!
//! [`model`] says a second time, and in another way, what each parser must do. The tests here and
//! the fuzzers in `tests/fuzz` differ only in where their inputs come from.

pub mod model;

#[path = "../../../bindings"]
mod bindings {
    #[allow(dead_code, clippy::all)]
    pub(crate) mod scsi;
}

// The driver's own build lints these files, and finds what is unused.
#[allow(dead_code, clippy::all)]
#[path = "../../../srpt/proto/mod.rs"]
mod proto;

#[cfg(test)]
#[allow(dead_code, clippy::all)]
#[path = "../../../srpt/policy/mod.rs"]
mod policy;

#[cfg(test)]
mod tests;
