// SPDX-License-Identifier: GPL-2.0

//! The module parameters that `param.c` declares. Their values are as the admin gave them.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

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
            // SAFETY: `$name` is a static scalar, which `param_set_*()` changes with single stores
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
}

fn guid() -> &'static Atomic<u64> {
    // SAFETY: `srpt_service_guid` is static and aligned. `guid_set()` writes it only before the
    // module starts, and `guid_get()` reads it with `READ_ONCE()`.
    unsafe { Atomic::from_ptr(&raw mut raw::srpt_rs_parameters.srpt_service_guid) }
}

pub(crate) fn srpt_service_guid() -> u64 {
    guid().load(Relaxed)
}

/// Sets `srpt_service_guid` unless it has a value.
pub(crate) fn default_service_guid(value: u64) {
    let _ = guid().cmpxchg(0, value, Relaxed);
}
