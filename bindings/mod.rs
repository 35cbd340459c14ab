// SPDX-License-Identifier: GPL-2.0

//! Safe types for the kernel interfaces that the `kernel` crate lacks.
//!
//! All of the module's `unsafe` code is here, and none of its knowledge of SRP. `rdma` and
//! `target` do not know each other; both build on `kext`.
//!
//! As in the `kernel` crate, types do not say what may sleep. Unless its documentation says
//! otherwise, every function here may, and so may every destructor.

#![allow(unsafe_code)]

pub(crate) mod kext;
mod raw;
pub(crate) mod rdma;
pub(crate) mod target;
pub(crate) mod trace;
