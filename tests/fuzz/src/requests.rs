// SPDX-License-Identifier: GPL-2.0

//! What arrives on a channel: requests, and descriptor tables that were fetched.

#![no_main]

use srpt_host::model::{request, transfer};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [a, b, c, d, bytes @ ..] = input else {
        return;
    };
    request::check(bytes, (*a != 0).then_some(u16::from_be_bytes([*b, *c])));
    transfer::check(bytes, u32::from_be_bytes([*a, *b, *c, *d]));
});
