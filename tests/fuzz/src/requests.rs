// SPDX-License-Identifier: GPL-2.0

//! What arrives on a channel: requests, their CDBs and parameter lists, and descriptor tables.

#![no_main]

use srpt_host::model::{block, request, transfer};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [a, b, c, d, bytes @ ..] = input else {
        return;
    };
    request::check(bytes, (*a != 0).then_some(u16::from_be_bytes([*b, *c])));
    block::check(bytes);
    transfer::check(bytes, u32::from_be_bytes([*a, *b, *c, *d]));
});
