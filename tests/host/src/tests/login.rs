// SPDX-License-Identifier: GPL-2.0

use std::collections::BTreeSet;

use super::*;
use crate::model::login::{check, Carrier, MAX_IT_IU_LEN, SERVICE_GUID};
use crate::model::{get, set};
use crate::proto::login::RejectReason;

const CARRIERS: [Carrier; 2] = [Carrier::IbCm, Carrier::RdmaCm];

/// What `ib_srp` sends by default.
fn request(carrier: Carrier) -> Vec<u8> {
    let at = carrier.layout();
    let mut data = vec![0; at.len];
    set(&mut data, at.it_iu_len, 4, 8260);
    set(&mut data, at.formats, 2, 0x0006);
    data[at.flags] = 0x80;
    set(&mut data, at.immediate_offset, 2, 68);
    set(&mut data, at.target, 8, SERVICE_GUID);
    set(&mut data, at.target + 8, 8, SERVICE_GUID);
    data
}

/// The reject reason, or the 128 credits of a login that is accepted.
fn result(data: &[u8], carrier: Carrier, enabled: bool) -> Option<u64> {
    get(&check(data, carrier, enabled)?, 4, 4)
}

#[test]
fn stock_initiator_is_accepted_and_a_shorter_request_is_not_answered() {
    let mut expected = b"\xc0\0\0\0\0\0\0\x80some tag\0\0\x20\x54\0\0\x20\x44\0\x06\x80".to_vec();
    expected.resize(52, 0);
    for carrier in CARRIERS {
        let mut data = request(carrier);
        data[carrier.layout().tag..][..8].copy_from_slice(b"some tag");
        assert_eq!(check(&data, carrier, true).unwrap(), expected);
        assert!((0..data.len()).all(|len| check(&data[..len], carrier, true).is_none()));
        data.resize(92, 0xff);
        assert_eq!(check(&data, carrier, true).unwrap(), expected);
    }
}

/// The answer to `request(carrier)` with `value` in the `len` bytes at `offset`.
fn answer_with(carrier: Carrier, offset: usize, len: usize, value: u64) -> Vec<u8> {
    let mut data = request(carrier);
    set(&mut data, offset, len, value);
    check(&data, carrier, true).unwrap()
}

#[test]
fn each_field_has_its_bounds() {
    for carrier in CARRIERS {
        let (at, max) = (carrier.layout(), u64::from(MAX_IT_IU_LEN));
        // Any required formats are accepted. iPXE's 0x0200 is among them.
        assert!((0..=0xffff).all(|it| answer_with(carrier, at.formats, 2, it)[7] == 128));

        let results = [0, 63, 64, max, max + 1, 1 << 31]
            .map(|len| get(&answer_with(carrier, at.it_iu_len, 4, len), 4, 4).unwrap());
        assert_eq!(results, [0x1_0002, 0x1_0002, 128, 128, 0x1_0002, 0x1_0002]);

        // Immediate data starts after the command.
        let flags = |offset| answer_with(carrier, at.immediate_offset, 2, offset)[26];
        assert_eq!([0, 47, 48, 0xffff].map(flags), [0, 0, 0x80, 0x80]);
    }
}

/// Each fault that is added hides the ones before it.
#[test]
fn checks_run_in_order() {
    for carrier in CARRIERS {
        let (mut data, at) = (request(carrier), carrier.layout());
        for (byte, enabled, reason) in [
            (at.target + 15, true, 0x1_0003),
            (at.target, false, 0x1_0001),
            (at.it_iu_len, false, 0x1_0002),
            (at.opcode, false, 0x1_0000),
        ] {
            data[byte] ^= 1;
            assert_eq!(result(&data, carrier, enabled), Some(reason));
        }
    }
}

#[test]
fn damaged_requests_agree_with_the_model() {
    let mut results = BTreeSet::new();
    for carrier in CARRIERS {
        let requests = (noise(8), noise(16), any::<u8>()).prop_map(|(tag, initiator, flags)| {
            let (mut data, at) = (request(carrier), carrier.layout());
            data[at.tag..][..8].copy_from_slice(&tag);
            data[at.initiator..][..16].copy_from_slice(&initiator);
            data[at.flags] = flags;
            data
        });
        let inputs = (damaged(requests), prop::bool::weighted(0.875));
        for_all(10_000, inputs, |(data, enabled)| {
            results.insert(result(&data, carrier, enabled));
        });
    }
    // No answer, acceptance, and four reasons.
    assert_eq!(results.len(), 6, "{results:x?}");
}

#[test]
fn refusals_have_a_counter_a_code_and_a_cause() {
    let iu_length = RejectReason::IuLength {
        requested: 63,
        max: 996,
    };
    let wrong_target = RejectReason::WrongTarget { service_guid: 0xab };
    let no_memory = RejectReason::NoResources { errno: -12 };
    let refusals = [
        (RejectReason::NotALogin, 0, "not an SRP login"),
        (iu_length, 2, "63 is outside 64..996"),
        (RejectReason::Disabled, 1, "not enabled"),
        (wrong_target, 3, "00000000000000ab"),
        (RejectReason::NoAcl, 6, "no ACL"),
        (RejectReason::TooManyChannels { max: 77 }, 6, "77 channels"),
        (RejectReason::TooManyLogins, 1, "128 logins"),
        (no_memory, 1, "-12"),
    ];
    assert_eq!(refusals.map(|(why, ..)| why.name()), RejectReason::NAMES);
    let shortages = [
        (RejectReason::NoChannelMemory, 1, "use_srq"),
        (RejectReason::NoMappings, 1, "swiotlb"),
    ];
    assert_eq!(shortages.map(|(why, ..)| why.name()), [no_memory.name(); 2]);
    let group = [(RejectReason::TooManyMembers, 6, "4096 hosts")];
    for (why, code, words) in refusals.into_iter().chain(shortages).chain(group) {
        assert_eq!(why.code(), 0x1_0000 + code);
        assert!(why.to_string().contains(words), "{why}");
    }
}
