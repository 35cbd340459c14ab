// SPDX-License-Identifier: GPL-2.0

//! Directory names, and which of them `ib_srpt` accepts for an ACL.

use super::check_printable;
use crate::proto::acl::{AclKey, AclName, Peer};
use crate::proto::name::{PortId, TargetKind, TargetName};

fn is_hex(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_hexdigit())
}

fn without_prefix(text: &str) -> &str {
    text.strip_prefix("0x").unwrap_or(text)
}

/// Whether the kernel's `sscanf()` finds four colon-separated hex numbers at the start.
fn scans_as_guid(text: &str) -> bool {
    let groups: Vec<_> = text
        .splitn(4, ':')
        .map(|group| group.trim_start_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']))
        .collect();
    groups.len() == 4
        && groups[..3].iter().all(|g| is_hex(without_prefix(g)))
        && groups
            .iter()
            .all(|g| g.starts_with(|c: char| c.is_ascii_hexdigit()))
}

/// Whether `in4_pton()` takes `text`. It stops at a colon.
fn is_ipv4(text: &str) -> bool {
    let parts: Vec<_> = text.split(':').next().unwrap().split('.').collect();
    parts.len() == 4 && (parts.iter()).all(|p| !p.starts_with('+') && p.parse::<u8>().is_ok())
}

/// Whether `in6_pton()` takes `text`. It lets `::` stand for no group at all.
fn is_ipv6(text: &str) -> bool {
    let mut text = text.to_owned();
    if let Some(dot) = text.find('.') {
        let start = text[..dot].rfind(':').map_or(0, |colon| colon + 1);
        if dot - start > 4 || !is_ipv4(&text[start..]) {
            return false;
        }
        text.replace_range(start.., "0:0");
    }
    let count = |part: &str| match part {
        "" => Some(0),
        _ => part.split(':').try_fold(0, |count, group| {
            (is_hex(group) && (1..=4).contains(&group.len())).then_some(count + 1)
        }),
    };
    match text.split_once("::") {
        Some((head, tail)) => count(head)
            .zip(count(tail))
            .is_some_and(|(head, tail)| head + tail <= 8),
        None => count(&text) == Some(8),
    }
}

/// Whether `ib_srpt` lets an ACL have this name, given an interface for any scope in it.
pub(crate) fn c_accepts(text: &[u8]) -> bool {
    // One character for each byte. To the kernel, 0xa0 is a space.
    let text: String = text
        .iter()
        .map(|&byte| match byte {
            0..0x80 => char::from(byte.to_ascii_lowercase()),
            0xa0 => ' ',
            _ => '?',
        })
        .collect();
    let hex = without_prefix(&text);
    let before = |end| text.split(end).next().unwrap();

    scans_as_guid(&text)
        || (hex.len() % 2 == 0 && is_hex(&hex[..hex.len().min(32)]))
        || (text.len() <= 16 && is_ipv4(before('\n')))
        || (text.len() <= 48 && is_ipv6(before('%')))
}

/// An ACL admits the login that it names, and not that login's neighbour.
fn check_admission(text: &[u8], name: AclName) {
    let id = name.port_id();
    let mut other = id.to_bytes();
    other[15] ^= 1;
    let other = PortId::from_bytes(other);
    let admits = |initiator, gid| {
        let peer = Peer::IbCm { gid };
        let key = AclKey { initiator, peer };
        [TargetKind::Guid, TargetKind::Gid].map(|kind| key.matches(text, kind).is_some())
    };

    let (by_port_id, by_source) = match name {
        AclName::PortId(_) => (true, true),
        AclName::Address(_) | AclName::Guid(_) => (false, true),
        // Whatever a host calls itself, only its address counts.
        AclName::Group(_) => return assert_eq!(admits(id, other), admits(other, other)),
        AclName::Nobody(why) => {
            check_printable(why);
            (false, false)
        }
    };
    assert_eq!(admits(id, other), [by_port_id; 2]);
    assert_eq!(admits(other, id), [by_source; 2]);
    assert_eq!(admits(other, other), [false; 2]);
    assert_eq!(name.same_as(name), by_port_id || by_source);
}

/// Checks `text` as the name of a target and of an ACL, and returns whether an ACL may have it.
pub fn check(text: &[u8]) -> bool {
    let shown = text.escape_ascii();
    let (target, acl) = (TargetName::parse(text), AclName::parse(text));

    for other_case in [text.to_ascii_lowercase(), text.to_ascii_uppercase()] {
        assert_eq!(TargetName::parse(&other_case), target, "\"{shown}\"");
        assert_eq!(AclName::parse(&other_case), acl, "\"{shown}\"");
    }
    if let Some(target) = target {
        let printed = match target {
            TargetName::Guid(guid) => guid.to_string(),
            TargetName::Gid(gid) => gid.to_string(),
        };
        assert_eq!(TargetName::parse(printed.as_bytes()), Some(target));
    }
    match acl {
        Some(name) => check_admission(text, name),
        None => assert!(!c_accepts(text), "ib_srpt accepts \"{shown}\""),
    }
    acl.is_some()
}
