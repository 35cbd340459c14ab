// SPDX-License-Identifier: GPL-2.0

//! What an ACL's name means, and which ACL a login gets.

use core::{
    fmt::{
        self,
        Write, //
    },
    net::{
        IpAddr,
        Ipv6Addr, //
    }, //
};

use super::{
    group::Group,
    name::{
        parse_ipv4,
        parse_ipv6,
        without_prefix,
        Guid,
        PortId,
        TargetKind, //
    }, //
};

/// Whom an ACL admits.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum AclName {
    /// The initiator that gives this port ID in its login, or has this GID or IPv6 address. The
    /// three look alike.
    PortId(PortId),
    /// Whoever connects from this address. An IPv4 address is in its mapped form.
    ///
    /// An initiator chooses its port ID freely, so one that equals the address proves nothing.
    Address(Ipv6Addr),
    /// Whoever connects over IB/CM from the port with this GUID.
    Guid(Guid),
    Group(Group),
    /// Nobody, for the reason given. `ib_srpt` accepts the name, so saved configurations have it.
    Nobody(&'static str),
}

/// Where a connection comes from.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Peer {
    IbCm { gid: PortId },
    RdmaCm { source: IpAddr },
}

/// How an ACL matches a login, in order of preference.
///
/// The first three are the lookups of `ib_srpt`, which compares text.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Match {
    /// Under a GUID name: the source port's GUID as `ib_srpt` prints it.
    ExactGuid,
    /// Under a GID name: the port ID as `0x` and 32 lower-case digits.
    ExactPortId,
    /// A port ID without `0x`.
    ExactBarePortId,
    /// The port ID in any spelling, under either name.
    PortId,
    /// The source address, GID or GUID in any spelling, under either name.
    Source,
    /// A link-local GID that ends in the same GUID as the port ID.
    InitiatorGid,
    /// A group that the source belongs to, with its rank.
    Group(u8),
}

/// A login that is looking for its ACL.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AclKey {
    pub(crate) initiator: PortId,
    pub(crate) peer: Peer,
}

impl AclName {
    /// Reads a directory name. `None` is a name that `ib_srpt` refuses too.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        if let Some(id) = PortId::from_hex(without_prefix(text)) {
            let address = id.to_address();
            return Some(match address.to_ipv4_mapped() {
                None if Group::parse(id).is_none() => Self::PortId(id),
                _ => Self::from_address(address),
            });
        }
        parse_ipv4(text)
            .map(|address| address.to_ipv6_mapped())
            .or_else(|| parse_ipv6(text))
            .map(Self::from_address)
            .or_else(|| Guid::parse(text).map(Self::Guid))
            .or_else(|| tolerated(text).map(Self::Nobody))
    }

    fn from_address(address: Ipv6Addr) -> Self {
        if let Some(group) = Group::parse(PortId::from_address(address)) {
            group.map_or_else(Self::Nobody, Self::Group)
        } else if address.to_canonical().is_unspecified() {
            Self::Nobody("no connection comes from the unspecified address; \"srptctl acl everyone\" names the wildcard")
        } else if is_routable(address)
            || address.is_loopback()
            || address.to_ipv4_mapped().is_some()
        {
            Self::Address(address)
        } else {
            Self::PortId(PortId::from_address(address))
        }
    }

    /// The identifier that stands for this ACL in a SCSI TransportID.
    pub(crate) fn port_id(self) -> PortId {
        match self {
            Self::PortId(id) => id,
            Self::Address(address) => PortId::from_address(address),
            Self::Guid(guid) => PortId::from_halves(0, guid.0),
            Self::Group(group) => group.name(),
            Self::Nobody(_) => PortId::default(),
        }
    }

    /// Whether both are spellings of one name.
    pub(crate) fn same_as(self, other: Self) -> bool {
        match (self, other) {
            (Self::Nobody(_), _) | (_, Self::Nobody(_)) => false,
            (Self::Guid(_), _) | (_, Self::Guid(_)) => self == other,
            _ => self.port_id() == other.port_id(),
        }
    }
}

/// Whether it is in `2000::/3` or `fc00::/7`.
fn is_routable(address: Ipv6Addr) -> bool {
    matches!(address.octets(), [0x20..=0x3f | 0xfc | 0xfd, ..])
}

/// Why `text` cannot match, if it is among what `ib_srpt`'s loose checks let through.
fn tolerated(text: &[u8]) -> Option<&'static str> {
    let hex = without_prefix(text);
    if hex.len() % 2 == 0 && hex.iter().take(32).all(u8::is_ascii_hexdigit) {
        return Some("a port ID has exactly 32 hex digits");
    }

    // `sscanf()` skips what the kernel takes for spaces, and reads a bare `0x` as a number.
    let mut groups = text.splitn(4, |&byte| byte == b':').map(|mut group| {
        while let [b'\t'..=b'\r' | b' ' | 0xa0, rest @ ..] = group {
            group = rest;
        }
        group
    });
    let is_hex = |group: &[u8]| group.iter().all(u8::is_ascii_hexdigit);
    let is_number = |group: &[u8]| !group.is_empty() && is_hex(without_prefix(group));
    if groups.by_ref().take(3).all(is_number)
        && groups
            .next()
            .and_then(<[u8]>::first)
            .is_some_and(u8::is_ascii_hexdigit)
    {
        return Some("a GUID has exactly four groups of four hex digits, and a port ID eight");
    }

    let before = |ends: &[u8]| text.split(|byte| ends.contains(byte)).next();
    if parse_ipv4(before(b":\n")?).is_some() || parse_ipv6(before(b"%\n")?).is_some() {
        return Some("an address must stand alone, without a port or an interface");
    }

    // `in6_pton()` takes `::` for no group at all, and is lax about an IPv4 address at the end.
    let head = before(b".%")?;
    let mut groups = head.split(|&byte| byte == b':');
    (head.windows(2).filter(|pair| pair == b"::").count() == 1
        && groups.all(|group| group.len() <= 4 && is_hex(group)))
    .then_some("it is not a well-formed IPv6 address")
}

impl Peer {
    pub(crate) fn transport(&self) -> &'static str {
        match self {
            Self::IbCm { .. } => "ib_cm",
            Self::RdmaCm { .. } => "rdma_cm",
        }
    }

    /// The source GID or address.
    pub(crate) fn source(&self) -> Ipv6Addr {
        match *self {
            Self::IbCm { gid } => gid.to_address(),
            Self::RdmaCm { source } => match source {
                IpAddr::V4(address) => address.to_ipv6_mapped(),
                IpAddr::V6(address) => address,
            },
        }
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source().to_canonical().fmt(f)
    }
}

impl Match {
    /// Orders the matches of one login: the least wins. `tpg` counts in order of creation.
    pub(crate) fn rank(self, tpg: usize) -> (Self, usize, Self) {
        match self {
            // `ib_srpt` tries both spellings in one TPG before it goes on to the next.
            Self::ExactBarePortId => (Self::ExactPortId, tpg, self),
            _ => (self, tpg, self),
        }
    }
}

impl AclKey {
    /// How the ACL called `text`, under a target name of `kind`, matches this login.
    pub(crate) fn matches(&self, text: &[u8], kind: TargetKind) -> Option<Match> {
        let name = AclName::parse(text)?;
        let (by_port_id, by_source) = match name {
            AclName::PortId(id) => (id == self.initiator, id.to_address() == self.peer.source()),
            AclName::Address(address) => (false, address == self.peer.source()),
            AclName::Guid(guid) => (
                false,
                matches!(self.peer, Peer::IbCm { gid } if gid.guid() == guid),
            ),
            AclName::Group(group) => {
                let is_member = group.contains(self.peer.source());
                return is_member.then(|| Match::Group(group.rank()));
            }
            AclName::Nobody(_) => return None,
        };

        let exact = match kind {
            TargetKind::Guid => self.exact_guid(text),
            TargetKind::Gid if by_port_id => self.exact_port_id(text),
            TargetKind::Gid => None,
        };
        exact
            .or(by_port_id.then_some(Match::PortId))
            .or(by_source.then_some(Match::Source))
            .or(self.is_own_gid(name).then_some(Match::InitiatorGid))
    }

    /// A port ID is `initiator_ext` and the low half of the initiator's first GID. On iWARP that
    /// half is 0 for every host.
    fn is_own_gid(&self, name: AclName) -> bool {
        let guid = self.initiator.guid();
        guid != Guid(0) && name == AclName::PortId(guid.link_local())
    }

    /// Over RDMA/CM, `ib_srpt` compares the target's own address here, and so admits everyone.
    fn exact_guid(&self, text: &[u8]) -> Option<Match> {
        let Peer::IbCm { gid } = self.peer else {
            return None;
        };
        spells(text, format_args!("{}", gid.guid())).then_some(Match::ExactGuid)
    }

    fn exact_port_id(&self, text: &[u8]) -> Option<Match> {
        if spells(text, format_args!("{}", self.initiator)) {
            Some(Match::ExactPortId)
        } else {
            spells(text, format_args!("{:x}", self.initiator)).then_some(Match::ExactBarePortId)
        }
    }
}

/// Whether `args` prints as exactly `text`.
fn spells(text: &[u8], args: fmt::Arguments<'_>) -> bool {
    struct Rest<'a>(&'a [u8]);

    impl Write for Rest<'_> {
        fn write_str(&mut self, s: &str) -> fmt::Result {
            self.0 = self.0.strip_prefix(s.as_bytes()).ok_or(fmt::Error)?;
            Ok(())
        }
    }

    let mut rest = Rest(text);
    rest.write_fmt(args).is_ok() && rest.0.is_empty()
}
