// SPDX-License-Identifier: GPL-2.0

//! bindgen's output for the kernel at hand, from `helpers.c` and `bindgen_parameters`.

#![allow(
    clippy::all,
    clippy::as_underscore,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unknown_lints,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use kernel::bindings::static_key_false;

include!(env!("SRPT_BINDINGS"));
