// SPDX-License-Identifier: GPL-2.0

//! Safe types for the kernel interfaces that the `kernel` crate lacks.
//!
//! All of the module's `unsafe` code is here. `rdma` and `lio` know neither each other nor the
//! driver's protocol, and both build on `kext`. `scsi` has the terms that `lio` and the driver
//! share. Only `module` is particular to this driver.
//!
//! As in the `kernel` crate, types do not say what may sleep. Unless its documentation says
//! otherwise, every function here may, and so may every destructor. Also as there, a value that has
//! registered a callback must not be leaked past the module's exit, which frees the callback's code.

#![allow(unsafe_code)]

pub(crate) mod kext;
pub(crate) mod lio;
pub(crate) mod module;
mod raw;
pub(crate) mod rdma;
pub(crate) mod scsi;
