// SPDX-License-Identifier: GPL-2.0

//! Names and numbers, as people type them.

use std::net::Ipv6Addr;

use super::*;
use crate::model::{self, name::c_accepts};
use crate::proto::acl::AclName;
use crate::proto::name::{Guid, PortId, TargetKind, TargetName};
use crate::proto::number::{self, NumberError};

fn acl(text: &str) -> Option<AclName> {
    model::name::check(text.as_bytes());
    AclName::parse(text.as_bytes())
}

/// The ways to write 128 bits. The first two are those that `ib_srpt` matches.
pub(super) fn spellings(bits: u128) -> [String; 7] {
    let address = Ipv6Addr::from_bits(bits);
    let groups = address.segments().map(|group| format!("{group:04x}"));
    [
        format!("0x{bits:032x}"),
        format!("{bits:032x}"),
        format!("0X{bits:032X}"),
        groups.join(":"),
        groups.join(":").to_uppercase(),
        address.to_string(),
        address.to_string().to_uppercase(),
    ]
}

/// The ways to write a GUID. The first is the one that `ib_srpt` matches.
pub(super) fn guid_spellings(guid: u64) -> [String; 5] {
    let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (guid >> shift) & 0xffff);
    [
        format!("{a:04x}:{b:04x}:{c:04x}:{d:04x}"),
        format!("{a:X}:{b:X}:{c:X}:{d:X}"),
        format!("{guid:016x}"),
        format!("0x{guid:016x}"),
        format!("0X{guid:016X}"),
    ]
}

/// 128 bits, with runs of zeros to compress.
fn sparse_bits() -> impl Strategy<Value = u128> {
    let group = prop_oneof![2 => Just(0), 1 => 0..=0xfu16, 1 => any::<u16>()];
    prop::array::uniform8(group).prop_map(|groups| Ipv6Addr::from(groups).to_bits())
}

#[test]
fn every_spelling_names_the_port() {
    for_all(2_000, (sparse_bits(), 0..64u8), |(bits, bit)| {
        let gid = PortId::from_bytes(bits.to_be_bytes());
        let neighbour = PortId::from_bytes((bits ^ (1 << bit)).to_be_bytes());
        let (gids, guids) = (spellings(bits), guid_spellings(bits as u64));
        assert_eq!(gid.to_string(), gids[0]);
        assert_eq!(gid.guid().to_string(), guids[0]);

        for (texts, kind) in [(&gids[..], TargetKind::Gid), (&guids, TargetKind::Guid)] {
            for text in texts {
                let name = TargetName::parse(text.as_bytes()).expect(text);
                assert_eq!(name.kind(), kind, "{text}");
                assert!(name.names(gid) && !name.names(neighbour), "{text}");
            }
        }
    });
}

#[test]
fn what_is_no_target_name() {
    for text in [
        "",
        "0x",
        "ib.fe800000000000000002c90300a1b2c3",
        "0xfe800000000000000002c90300a1b2c3 ",
        "0xfe800000000000000002c90300a1b2c",
        "0xfe800000000000000002c90300a1b2c30",
        "0x+e800000000000000002c90300a1b2c3",
        "0002:c903:00a1",
        "0002:c903:00a1:b2c3:",
        "0002:c903:00a1:1b2c3",
        "192.0.2.1",
    ] {
        assert_eq!(TargetName::parse(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn second_spellings_of_an_acl_are_recognized() {
    for_all(500, sparse_bits().prop_map(|bits| bits | 2), |bits| {
        let forms = |bits| {
            let (ids, guids) = (spellings(bits), guid_spellings(bits as u64));
            [&ids[..], &guids].map(|texts| Vec::from_iter(texts.iter().map(|t| acl(t).unwrap())))
        };
        let ([ids, guids], others) = (forms(bits), forms(bits ^ 1).concat());
        for (same, different) in [(&ids, &guids), (&guids, &ids)] {
            for name in same {
                assert!(same.iter().all(|&other| name.same_as(other)), "{name:?}");
                assert!(!(different.iter().chain(&others)).any(|&other| name.same_as(other)));
            }
        }
    });
}

#[test]
fn what_acl_names_mean() {
    let id = PortId::from_halves(0, 0x0002_c903_00a1_b2c3);
    let address = |text: &str| AclName::Address(text.parse().unwrap());
    let ipv4 = address("::ffff:c000:207");
    for (text, expected) in [
        ("0x00000000000000000002c90300a1b2c3", AclName::PortId(id)),
        ("00000000000000000002C90300A1B2C3", AclName::PortId(id)),
        ("::2:c903:a1:b2c3", AclName::PortId(id)),
        ("0002:c903:00a1:b2c3", AclName::Guid(id.guid())),
        ("0x00000000000000ab", AclName::Guid(Guid(0xab))),
        ("192.0.2.7", ipv4),
        ("192.000.002.007", ipv4),
        ("::FFFF:192.0.2.7", ipv4),
        ("00000000000000000000ffffc0000207", ipv4),
        ("2001:DB8::7", address("2001:db8::7")),
        ("fd00:0:0:0:0:0:0:7", address("fd00::7")),
        ("::1", address("::1")),
    ] {
        assert_eq!(acl(text), Some(expected), "{text}");
    }
}

#[test]
fn acls_that_cannot_match_say_why() {
    for (text, words) in [
        ("0.0.0.0", "wildcard"),
        ("::", "wildcard"),
        ("0x", "32 hex digits"),
        ("abcd", "32 hex digits"),
        ("0x00000000000000000002c90300a1b2c3,x", "32 hex digits"),
        ("1:2:3:4junk", "four groups"),
        ("0x1: 2:3:4", "four groups"),
        ("0002:c903:00a1:b2c3:0", "four groups"),
        ("192.0.2.1:5555", "without a port"),
        ("fe80::1%lo", "an interface"),
    ] {
        assert!(c_accepts(text.as_bytes()), "{text}");
        let name = acl(text);
        let says_why = matches!(name, Some(AclName::Nobody(why)) if why.contains(words));
        assert!(says_why, "{text}: {name:?}");
    }
}

#[test]
fn what_is_no_acl_name() {
    for text in [
        "ib.00000000000000000002c90300a1b2c3",
        "0x0000000000000000002c90300a1b2c3",
        "0x00000000000000000002c90300a1b2c3 ",
        "0x0000000000000000000gc90300a1b2c3",
        "[2001:db8::7]",
        "192.0.2.256",
        "192.0.2",
        "1:2:3",
        "*",
        "storage.example",
    ] {
        assert!(!c_accepts(text.as_bytes()), "{text}");
        assert_eq!(acl(text), None, "{text}");
    }
}

/// Quirks of `sscanf()` and `in6_pton()`, which a saved configuration may rely on.
#[test]
fn odd_names_that_ib_srpt_accepts_are_accepted() {
    for text in [
        &b"0x:0x:0x:0x"[..],
        b"1:2:3:0xg",
        b"1:\x0b2:\xa03:4",
        b"::ffff:192.0.2.007",
        b"::ffff:192.0.2.1:5555",
        b"::1:2:3:4:5:6:7:8",
        b"1:2::3:4:5:6:7:8",
        b"192.0.2.1\n",
    ] {
        assert!(c_accepts(text), "{}", text.escape_ascii());
        assert!(model::name::check(text));
    }
}

/// Runs `check` on `good` values with a few `slips` in them, and expects both outcomes often.
fn mistype(good: &[&'static str], slips: &[&'static str], check: fn(&[u8]) -> bool) {
    let edits = vec((0..1000usize, 0..3usize, pick(slips)), 1..=3);
    let mut accepted = 0;
    for_all(30_000, (pick(good), edits), |(text, edits)| {
        let mut text = text.as_bytes().to_vec();
        for (start, len, slip) in edits {
            let start = start % (text.len() + 1);
            text.splice(start..text.len().min(start + len), slip.bytes());
        }
        accepted += usize::from(check(&text));
    });
    assert!((1_500..28_500).contains(&accepted), "{accepted}");
}

#[test]
fn mistyped_names_agree_with_the_model() {
    let good = [
        "0x00000000000000000002c90300a1b2c3",
        "0002:c903:00a1:b2c3",
        "1:2:3:4",
        "2001:db8:0:0:0:0:0:7",
        "fe80::1:2:3:4:5",
        "::ffff:192.0.2.7",
        "192.0.2.7",
    ];
    let slips = [
        "", "0", "00", "7", "F", "g", "0x", ":", "::", ":1", ".", "%", " ", "\n", "+", "\u{a0}",
    ];
    mistype(&good, &slips, model::name::check);
}

#[test]
fn numbers() {
    for text in ["5555", "+5555", "0x15b3", "0X15B3", "012663", " 5555\t\r\n"] {
        assert_eq!(number::parse(text.as_bytes()), Ok(5555), "{text:?}");
    }
    assert_eq!(number::parse(b"0\n"), Ok(0));
    assert_eq!(number::parse(b"18446744073709551615"), Ok(u64::MAX));
    for text in ["18446744073709551616", "0x10000000000000000"] {
        assert_eq!(number::parse(text.as_bytes()), Err(NumberError::Overflow));
    }
    for text in [
        "", "\n", "+", "++1", "-1", "0x", "0x+1", "08", "1k", "on", "1 2", "1,000", "1.0", "1e3",
        "1_0", "1\0", "\u{ff11}",
    ] {
        let result = number::parse(text.as_bytes());
        assert_eq!(result, Err(NumberError::Syntax), "{text:?}");
    }
}

#[test]
fn mistyped_numbers_agree_with_the_model() {
    let good = ["0", "4096", "0xffff", "0777", "18446744073709551615"];
    let slips = ["", "0", "7", "9", "A", "0X", "+", "-", " ", "\r\n", "\0"];
    mistype(&good, &slips, model::number::check);
}
