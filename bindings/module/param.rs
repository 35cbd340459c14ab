// SPDX-License-Identifier: GPL-2.0

//! The module parameters that `param.c` declares. Their values are as the admin gave them.

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

use crate::bindings::raw;

/// Defines a function that reads the parameter of its name.
macro_rules! parameters {
    ($($name:ident: $type:ty,)*) => {$(
        pub(crate) fn $name() -> $type {
            // SAFETY: The field is a static scalar, which the kernel changes with single stores
            // of valid values.
            unsafe { (&raw const raw::srpt_rs_parameters.$name).read_volatile() }
        }
    )*};
}

parameters! {
    srp_max_req_size: c_long,
    srpt_srq_size: c_long,
    max_channels: c_long,
    rdma_cm_port: c_long,
    initiator_timeout: c_uint,
    ib_cm_on_roce: bool,
}

fn guid() -> &'static Atomic<u64> {
    // SAFETY: The field is static and aligned. C sets it before the module starts, and from then
    // on only reads it with `READ_ONCE()`.
    unsafe { Atomic::from_ptr(&raw mut raw::srpt_rs_parameters.srpt_service_guid) }
}

pub(crate) fn srpt_service_guid() -> u64 {
    guid().load(Relaxed)
}

/// Sets `srpt_service_guid` unless it has a value.
pub(crate) fn default_service_guid(value: u64) {
    let _ = guid().cmpxchg(0, value, Relaxed);
}
