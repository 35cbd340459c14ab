// SPDX-License-Identifier: GPL-2.0

//! ACLs for groups of hosts.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::*;
use crate::proto::{
    acl::{AclKey, AclName, Match, Peer},
    group::GroupMember,
    name::{suits_targetcli, PortId, TargetKind},
};

const EVERYONE: &str = "0xffffffffffff00000000000000000000";

fn name(version: u8, network: u64, len: u32) -> String {
    format!("0xffffffffffff{version:02}{network:016x}{len:02x}")
}

fn parse(text: &str) -> AclName {
    AclName::parse(text.as_bytes()).unwrap()
}

fn how(source: impl Into<IpAddr>, text: &str) -> Option<Match> {
    let (initiator, source) = (PortId::default(), source.into());
    let peer = Peer::RdmaCm { source };
    AclKey { initiator, peer }.matches(text.as_bytes(), TargetKind::Gid)
}

#[test]
fn a_subnet_has_the_addresses_that_share_its_prefix() {
    let inputs = (any::<u32>(), 0..=32u32, 0..32u32);
    for_all(20_000, inputs, |(network, len, bit)| {
        let text = name(4, u64::from(network) << 32, len);
        let source = Ipv4Addr::from_bits(network ^ (1 << (31 - bit)));
        assert_eq!(how(source, &text).is_some(), bit >= len, "{text} {source}");
        assert!(how(source, &name(6, 0, 0)).is_none());
    });
    let inputs = (1..=u64::MAX, 0..=64u32, 0..128u32);
    for_all(20_000, inputs, |(network, len, bit)| {
        let text = name(6, network, len);
        let source = Ipv6Addr::from_bits((u128::from(network) << 64) ^ (1 << (127 - bit)));
        assert_eq!(how(source, &text).is_some(), bit >= len, "{text} {source}");
        assert!(how(source, &name(4, 0, 0)).is_none());
    });
}

#[test]
fn groups_come_last_and_the_smaller_first() {
    let source = Ipv4Addr::new(192, 0, 2, 7);
    let network = u64::from(source.to_bits()) << 32;
    let [host, subnet] = [32, 0].map(|len| name(4, network, len));
    let names = ["192.0.2.7", &host, &subnet, EVERYONE];
    // Each is in an older TPG than the one that should win.
    let ranks = (0..4).map(|index| how(source, names[index]).unwrap().rank(4 - index));
    assert!(ranks.is_sorted_by(|first, second| first < second));
}

#[test]
fn names_that_only_look_like_groups() {
    assert!(matches!(parse(&"f".repeat(32)), AclName::PortId(_)));
    assert!(matches!(parse(&name(0, 1, 0)), AclName::PortId(_)));
    assert!(matches!(parse(&name(4, 0, 33)), AclName::Nobody(_)));
    assert!(matches!(parse(&name(6, 0, 65)), AclName::Nobody(_)));
    assert!(parse(&name(4, 7 << 32, 24)).same_as(parse(&name(4, 0, 24))));
    assert!(suits_targetcli(EVERYONE.as_bytes()));
}

#[test]
fn a_members_name_has_its_port_id_and_admits_nobody() {
    for_all(1_000, any::<([u8; 16], u128)>(), |(id, source)| {
        let (initiator, source) = (PortId::from_bytes(id), Ipv6Addr::from_bits(source));
        let text = GroupMember { initiator, source }.to_string();
        let initiator_in = |text: &str| GroupMember::initiator_in(text.as_bytes());
        assert_eq!(initiator_in(&text), Some(initiator));
        assert_eq!(initiator_in(&initiator.to_string()), None);
        assert!(matches!(parse(&text), AclName::Nobody(_)));
    });
}
