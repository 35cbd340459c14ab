// SPDX-License-Identifier: GPL-2.0

//! Which ACL a login gets.

use super::name::{guid_spellings, spellings};
use super::*;
use crate::proto::{
    acl::{AclKey, Match, Peer},
    name::{PortId, TargetKind},
};

const INITIATOR: u128 = 0x0000_0000_0000_00ab_0002_c903_00a1_b2c3;
const SOURCE_GID: u128 = 0xfe80_0000_0000_0000_0002_c903_00a1_b2c4;
const KINDS: [TargetKind; 2] = [TargetKind::Guid, TargetKind::Gid];

/// A port's TPGs in order of creation, each with its target's kind of name and its ACLs.
type Tpgs<'a> = [(TargetKind, Vec<&'a str>)];

fn port_id(bits: u128) -> PortId {
    PortId::from_bytes(bits.to_be_bytes())
}

fn key(peer: Peer) -> AclKey {
    let initiator = port_id(INITIATOR);
    AclKey { initiator, peer }
}

fn over_ip(source: &str) -> AclKey {
    let source = source.parse().unwrap();
    key(Peer::RdmaCm { source })
}

fn over_ib() -> AclKey {
    let gid = port_id(SOURCE_GID);
    key(Peer::IbCm { gid })
}

/// How `text` matches under a GUID name and under a GID name.
fn matches(key: &AclKey, text: &str) -> [Option<Match>; 2] {
    KINDS.map(|kind| key.matches(text.as_bytes(), kind))
}

fn look_up<'a>(key: &AclKey, tpgs: &Tpgs<'a>) -> Option<(usize, &'a str)> {
    let mut found = Vec::new();
    for (index, (kind, acls)) in tpgs.iter().enumerate() {
        for &text in acls {
            let how = key.matches(text.as_bytes(), *kind);
            found.extend(how.map(|how| (how.rank(index), (index, text))));
        }
    }
    found.into_iter().min().map(|(_, acl)| acl)
}

/// The lookup of `ib_srpt`, which compares text.
fn look_up_in_c<'a>(key: &AclKey, tpgs: &Tpgs<'a>) -> Option<(usize, &'a str)> {
    // Over RDMA/CM, it also takes the target's own address. This driver does not.
    let channel = match key.peer {
        Peer::IbCm { .. } => &guid_spellings(SOURCE_GID as u64)[..1],
        Peer::RdmaCm { .. } => &[],
    };
    let names = [channel, &spellings(INITIATOR)[..2]];
    for (pass, names) in KINDS.into_iter().zip(names) {
        for (index, (_, acls)) in tpgs.iter().enumerate().filter(|(_, tpg)| tpg.0 == pass) {
            for name in names {
                if let Some(text) = acls.iter().find(|&text| text == name) {
                    return Some((index, text));
                }
            }
        }
    }
    None
}

#[test]
fn a_login_that_ib_srpt_admits_gets_the_same_acl() {
    let names = [
        &spellings(INITIATOR)[..],
        &spellings(SOURCE_GID)[2..4],
        &guid_spellings(SOURCE_GID as u64)[..3],
        &spellings((0x2001_0db8 << 96) | 1)[3..6],
        &["192.0.2.1", "192.0.2.7", "2001:db8::7"].map(String::from),
    ]
    .concat();
    let claims = ["192.0.2.7", "192.0.2.1", "2001:db8::7"].map(over_ip);
    let claims = pick(&[&[over_ib()], &claims[..]].concat());
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let acls = vec(0..names.len(), 0..8).prop_map(|it| it.iter().map(|&at| names[at]).collect());
    let (tpgs, mut admitted) = (vec((pick(&KINDS), acls), 1..=4), 0);
    for_all(5_000, (claims, tpgs), |(key, tpgs)| {
        if let Some(acl) = look_up_in_c(&key, &tpgs) {
            assert_eq!(look_up(&key, &tpgs), Some(acl));
            admitted += 1;
        }
    });
    assert!(admitted > 1_000);
}

#[test]
fn port_ids_match_in_any_spelling_under_either_name() {
    for key in [over_ib(), over_ip("192.0.2.7")] {
        for text in spellings(INITIATOR) {
            assert!(matches(&key, &text).iter().all(Option::is_some), "{text}");
        }
        for bit in 0..128 {
            for text in spellings(INITIATOR ^ (1 << bit)) {
                assert_eq!(matches(&key, &text), [None; 2], "{text}");
            }
        }
    }
}

#[test]
fn addresses_match_the_source_and_never_a_chosen_port_id() {
    for (source, text) in [
        ("192.0.2.7", "192.0.2.7"),
        ("192.0.2.7", "::ffff:192.0.2.7"),
        ("192.0.2.7", "0x00000000000000000000ffffc0000207"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("2001:db8::7", "2001:DB8:0::7"),
        ("fd00::7", "fd00::7"),
    ] {
        let honest = over_ip(source);
        assert_eq!(matches(&honest, text), [Some(Match::Source); 2], "{text}");

        let impostor = AclKey {
            initiator: port_id(honest.peer.source().to_bits()),
            ..over_ip("198.51.100.9")
        };
        assert_eq!(matches(&impostor, text), [None; 2], "{text}");
    }
}

#[test]
fn an_address_works_as_32_digits() {
    for source in ["2001:db8::7", "fd00::7", "fe80::7"] {
        let key = over_ip(source);
        let text = port_id(key.peer.source().to_bits()).to_string();
        assert_eq!(matches(&key, &text), [Some(Match::Source); 2]);
    }
}

#[test]
fn a_gid_admits_its_port_whatever_the_initiator_ext() {
    let own_gid = (0xfe80 << 112) | u128::from(INITIATOR as u64);
    for text in spellings(own_gid) {
        let how = matches(&over_ip("192.0.2.7"), &text);
        assert_eq!(how, [Some(Match::InitiatorGid); 2], "{text}");
    }
    for gid in [SOURCE_GID, SOURCE_GID ^ (0x40 << 112)].map(port_id) {
        let how = matches(&key(Peer::IbCm { gid }), &gid.to_string());
        assert_eq!(how, [Some(Match::Source); 2], "{gid}");
    }

    let over_iwarp = AclKey {
        initiator: port_id(0),
        ..over_ip("192.0.2.7")
    };
    assert_eq!(matches(&over_iwarp, "fe80::"), [None; 2]);
}

#[test]
fn guids_match_only_over_ib_cm() {
    let over_roce = over_ip("fe80::2:c903:a1:b2c4");
    for text in guid_spellings(SOURCE_GID as u64) {
        assert!(matches(&over_ib(), &text).iter().all(Option::is_some));
        assert_eq!(matches(&over_roce, &text), [None; 2], "{text}");
    }
}

#[test]
fn a_port_id_goes_before_a_source_address_in_an_older_tpg() {
    let port_id = &spellings(INITIATOR)[2];
    let tpgs = ["192.0.2.7", port_id].map(|acl| (TargetKind::Gid, vec![acl]));
    let key = over_ip("192.0.2.7");
    assert_eq!(look_up(&key, &tpgs), Some((1, port_id.as_str())));
    assert_eq!(look_up(&key, &tpgs[..1]), Some((0, "192.0.2.7")));
}

#[test]
fn peers_print_as_their_true_address() {
    for (key, transport, address) in [
        (over_ib(), "ib_cm", "fe80::2:c903:a1:b2c4"),
        (over_ip("192.0.2.7"), "rdma_cm", "192.0.2.7"),
        (over_ip("::ffff:192.0.2.7"), "rdma_cm", "192.0.2.7"),
        (over_ip("2001:db8::7"), "rdma_cm", "2001:db8::7"),
    ] {
        assert_eq!(key.peer.transport(), transport);
        assert_eq!(key.peer.to_string(), address);
    }
}
