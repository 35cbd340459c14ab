// SPDX-License-Identifier: GPL-2.0

//! The names of hosts, and their limits as an admin writes them.

use core::{
    fmt,
    ops::RangeInclusive, //
};

use super::{
    acl::AclName,
    name::PortId,
    number, //
};

/// Commands in a second.
pub(crate) const IOPS: RangeInclusive<u64> = 1..=10_000_000;
/// Bytes in a second.
pub(crate) const BANDWIDTH: RangeInclusive<u64> = 4 << 10..=1 << 40;
/// Commands at the backends.
pub(crate) const DEPTH: RangeInclusive<u64> = 1..=65535;

/// The tag of an ACL, padded with zeroes. It is not empty, and has only graphic ASCII characters.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct AclTag([u8; Self::MAX_LEN]);

impl AclTag {
    /// What `se_node_acl::acl_tag` has room for.
    pub(crate) const MAX_LEN: usize = 63;

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let mut tag = [0; Self::MAX_LEN];
        tag.get_mut(..text.len())?.copy_from_slice(text);
        (!text.is_empty() && text.iter().all(u8::is_ascii_graphic)).then_some(Self(tag))
    }

    pub(crate) fn as_str(&self) -> &str {
        let text = core::str::from_utf8(&self.0).unwrap_or_default();
        text.trim_end_matches('\0')
    }
}

/// What a host is known by on all ports. It prints as [`parse_limit`] reads it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum HostName {
    /// [`AclName::port_id`] of its ACL, or the address of a group's member.
    Acl(PortId),
    Tag(AclTag),
}

impl HostName {
    /// `None` for a name that admits nobody.
    pub(crate) fn of_acl(text: &[u8]) -> Option<Self> {
        let name = AclName::parse(text).filter(|name| !matches!(name, AclName::Nobody(_)))?;
        Some(Self::Acl(name.port_id()))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Acl(id) => write!(f, "acl={id}"),
            Self::Tag(tag) => write!(f, "tag={}", tag.as_str()),
        }
    }
}

/// What a host may use. A field that is zero sets no limit.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Limit {
    pub(crate) iops: u64,
    pub(crate) bandwidth: u64,
    pub(crate) depth: u64,
}

impl Limit {
    pub(crate) fn is_set(&self) -> bool {
        *self != Self::default()
    }
}

/// Why some text is not a limit.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum LimitError {
    Host,
    Key,
    Value(&'static str, RangeInclusive<u64>),
}

impl fmt::Display for LimitError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("a limit must begin with acl=NAME or tag=TAG"),
            Self::Key => f.write_str("a limit can have iops=, bandwidth= and depth=, once each"),
            Self::Value(key, range) => {
                let (min, max) = (range.start(), range.end());
                write!(f, "{key} must be a number in {min}..{max}")
            }
        }
    }
}

/// Reads `acl=NAME` or `tag=TAG`, and then any of `iops=N`, `bandwidth=N` and `depth=N`.
pub(crate) fn parse_limit(text: &[u8]) -> Result<(HostName, Limit), LimitError> {
    let mut words = text
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    let name = match words.next().and_then(|word| word.split_at_checked(4)) {
        Some((b"acl=", name)) => HostName::of_acl(name),
        Some((b"tag=", tag)) => AclTag::parse(tag).map(HostName::Tag),
        _ => None,
    };
    let name = name.ok_or(LimitError::Host)?;

    let mut limit = Limit::default();
    for word in words {
        let mut parts = word.splitn(2, |&byte| byte == b'=');
        let (key, field, range) = match parts.next() {
            Some(b"iops") if limit.iops == 0 => ("iops", &mut limit.iops, IOPS),
            Some(b"bandwidth") if limit.bandwidth == 0 => {
                ("bandwidth", &mut limit.bandwidth, BANDWIDTH)
            }
            Some(b"depth") if limit.depth == 0 => ("depth", &mut limit.depth, DEPTH),
            _ => return Err(LimitError::Key),
        };
        let value = parts.next().and_then(|text| number::parse(text).ok());
        *field = value
            .filter(|value| range.contains(value))
            .ok_or(LimitError::Value(key, range))?;
    }
    Ok((name, limit))
}

/// The names that a channel has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct HostNames {
    /// Its address, if its ACL is a group's.
    pub(crate) member: Option<HostName>,
    pub(crate) tag: Option<HostName>,
    pub(crate) acl: HostName,
}

impl HostNames {
    /// Which host the channel belongs to, and its limit. The most specific name with a limit decides,
    /// but each member of a group is a host of its own.
    pub(crate) fn resolve(
        &self,
        limit_of: impl Fn(HostName) -> Option<Limit>,
    ) -> (HostName, Limit) {
        let mut names = [self.member, self.tag, Some(self.acl)]
            .into_iter()
            .flatten();
        let limited = names.find_map(|name| Some((name, limit_of(name)?)));
        let (name, limit) = limited.unwrap_or((self.tag.unwrap_or(self.acl), Limit::default()));
        (self.member.unwrap_or(name), limit)
    }
}
