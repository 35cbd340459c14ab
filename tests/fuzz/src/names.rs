// SPDX-License-Identifier: GPL-2.0

//! What an admin types: target names, ACL names and numbers.

#![no_main]

use srpt_host::model::{name, number};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    name::check(text);
    number::check(text);
});
