// SPDX-License-Identifier: GPL-2.0

//! The names of hosts, and their limits.

use super::*;
use crate::proto::host::{parse_limit, AclTag, HostName, HostNames, Limit, LimitError};

fn acl(text: &str) -> HostName {
    HostName::of_acl(text.as_bytes()).unwrap()
}

fn limit(iops: u64, bandwidth: u64, depth: u64) -> Limit {
    Limit {
        iops,
        bandwidth,
        depth,
    }
}

#[test]
fn a_limit_goes_by_any_spelling() {
    for name in [
        "192.0.2.7",
        "::FFFF:c000:207",
        "0x00000000000000000000ffffc0000207",
    ] {
        let parsed = parse_limit(format!(" acl={name}\tdepth=3 iops=0x10 \n").as_bytes());
        assert_eq!(parsed, Ok((acl("192.0.2.7"), limit(16, 0, 3))));
    }
    let (name, none) = parse_limit(b"tag=a=b").unwrap();
    assert_eq!((&*name.to_string(), none.is_set()), ("tag=a=b", false));
}

#[test]
fn bad_limits_name_their_fault() {
    let long = format!("tag={}", "x".repeat(64));
    for text in [
        "",
        "iops=1",
        "acl=",
        "acl=0.0.0.0",
        "acl=web",
        "tag=",
        "tag=é",
        &long,
    ] {
        assert_eq!(
            parse_limit(text.as_bytes()),
            Err(LimitError::Host),
            "{text}"
        );
    }
    for text in ["iosp=1", "iops=1 iops=2", "tag=b"] {
        let parsed = parse_limit(format!("tag=a {text}").as_bytes());
        assert_eq!(parsed, Err(LimitError::Key), "{text}");
    }
    for text in [
        "iops",
        "iops=0",
        "iops=-1",
        "iops=10000001",
        "depth=1k",
        "bandwidth=4095",
    ] {
        let error = parse_limit(format!("tag=a {text}").as_bytes()).unwrap_err();
        assert!(error.to_string().starts_with(&text[..4]), "{text}: {error}");
    }
}

#[test]
fn a_name_that_is_taken_prints_as_itself() {
    let sound = pick(&["tag=web iops=100 depth=4", "acl=2001:db8::7 bandwidth=4096"]);
    for_all(20_000, damaged(sound.prop_map(Vec::from)), |text| {
        if let Ok((name, _)) = parse_limit(&text) {
            let again = parse_limit(name.to_string().as_bytes());
            assert_eq!(again, Ok((name, Limit::default())));
        }
    });
}

#[test]
fn the_most_specific_limit_counts_and_members_stay_apart() {
    let (address, own) = (acl("192.0.2.7"), acl("192.0.2.8"));
    let tag = HostName::Tag(AclTag::parse(b"web").unwrap());
    let resolve = |member, limited: &[HostName]| {
        let names = HostNames {
            member,
            tag: Some(tag),
            acl: own,
        };
        let position = |name| limited.iter().position(|&it| it == name);
        let (name, limit) = names.resolve(|name| Some(limit(position(name)? as u64 + 1, 0, 0)));
        (name, limit.iops)
    };
    assert_eq!(resolve(None, &[address]), (tag, 0));
    assert_eq!(resolve(None, &[own]), (own, 1));
    assert_eq!(resolve(None, &[own, tag]), (tag, 2));
    assert_eq!(resolve(Some(address), &[]), (address, 0));
    assert_eq!(resolve(Some(address), &[own, tag]), (address, 2));
    assert_eq!(resolve(Some(address), &[own, tag, address]), (address, 3));
}
