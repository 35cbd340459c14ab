// SPDX-License-Identifier: GPL-2.0

//! The module parameters that `param.c` declares. Their values are as the admin gave them.
//!
//! C header: [`include/linux/moduleparam.h`](srctree/include/linux/moduleparam.h)

use kernel::{
    prelude::*,
    str::{
        parse_int::ParseInt,
        BStr, //
    },
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

use super::log::Log;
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
}

fn timeout() -> &'static Atomic<u32> {
    // SAFETY: `initiator_timeout` is static and aligned. C only reads it, in `param_get_uint()`,
    // under the lock that `srpt_set_initiator_timeout` is called with.
    unsafe { Atomic::from_ptr(&raw mut raw::srpt_rs_parameters.initiator_timeout) }
}

pub(crate) fn initiator_timeout() -> u32 {
    timeout().load(Relaxed)
}

fn guid() -> &'static Atomic<u64> {
    // SAFETY: `srpt_service_guid` is static and aligned. C only reads it, in `guid_get()`, with
    // `READ_ONCE()`.
    unsafe { Atomic::from_ptr(&raw mut raw::srpt_rs_parameters.srpt_service_guid) }
}

pub(crate) fn srpt_service_guid() -> u64 {
    guid().load(Relaxed)
}

/// Sets `srpt_service_guid` unless it has a value.
pub(crate) fn default_service_guid(value: u64) {
    let _ = guid().cmpxchg(0, value, Relaxed);
}

/// Reads seconds, or a number with the unit `s`, `m`, `min` or `h`.
fn parse_seconds(text: &str) -> Option<u32> {
    let (number, unit) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let mut units = [("", 1), ("s", 1), ("m", 60), ("min", 60), ("h", 3600)].into_iter();
    let parse = |number: &str| u32::from_str(BStr::from_bytes(number.trim().as_bytes())).ok();
    match units.find(|(name, _)| name.eq_ignore_ascii_case(unit)) {
        Some((_, seconds)) => parse(number)?.checked_mul(seconds),
        // The letters may be hex digits.
        None => parse(text),
    }
}

/// Reads up to 16 hex digits with or without `0x`, or four groups of up to four.
fn parse_guid(text: &str) -> Option<u64> {
    if !text.contains(':') {
        let digits = ["0x", "0X"].iter().find_map(|it| text.strip_prefix(it));
        return u64::from_str_radix(digits.unwrap_or(text), 16).ok();
    }
    let mut groups = text.split(':').map(|it| u16::from_str_radix(it, 16).ok());
    let guid = (0..4).try_fold(0, |guid, _| Some(guid << 16 | u64::from(groups.next()??)));
    guid.filter(|_| groups.next().is_none())
}

/// Calls `store` with a parameter's text, and logs `wanted` if that fails.
///
/// # Safety
///
/// `text` must point to a C string.
unsafe fn set(text: *const c_char, wanted: &str, store: fn(&str) -> Option<()>) -> c_int {
    // SAFETY: By the safety requirements, `text` is a C string.
    let text = unsafe { CStr::from_char_ptr(text) }.to_str();
    if text.ok().map(str::trim).and_then(store).is_some() {
        return 0;
    }
    Log::Admin.print(fmt!("{wanted}"));
    EINVAL.to_errno()
}

/// # Safety
///
/// Only for `kernel_param_ops::set`, without `KERNEL_PARAM_OPS_FL_NOARG`.
#[no_mangle]
unsafe extern "C" fn srpt_set_initiator_timeout(
    text: *const c_char,
    _: *const kernel::bindings::kernel_param,
) -> c_int {
    let wanted = "initiator_timeout must be a time such as 60, 60s or 2m";
    let store = |text: &str| parse_seconds(text).map(|it| timeout().store(it, Relaxed));
    // SAFETY: `parse_one()` and `param_attr_store()` pass a C string to such a parameter.
    unsafe { set(text, wanted, store) }
}

/// # Safety
///
/// Only for `kernel_param_ops::set`, without `KERNEL_PARAM_OPS_FL_NOARG`.
#[no_mangle]
unsafe extern "C" fn srpt_set_service_guid(
    text: *const c_char,
    _: *const kernel::bindings::kernel_param,
) -> c_int {
    let wanted = "srpt_service_guid must be up to 16 hex digits, or four groups with colons";
    let store = |text: &str| parse_guid(text).map(|it| guid().store(it, Relaxed));
    // SAFETY: `parse_one()` passes a C string to such a parameter.
    unsafe { set(text, wanted, store) }
}
