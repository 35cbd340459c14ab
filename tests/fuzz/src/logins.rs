// SPDX-License-Identifier: GPL-2.0

//! What arrives from peers that no ACL has admitted: login requests and management datagrams.

#![no_main]

use srpt_host::model::{login, mad};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for carrier in [login::Carrier::IbCm, login::Carrier::RdmaCm] {
        login::check(bytes, carrier, true);
        login::check(bytes, carrier, false);
    }
    mad::check(&std::array::from_fn(|i| {
        bytes.get(i).copied().unwrap_or(0xa5)
    }));
});
