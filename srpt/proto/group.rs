// SPDX-License-Identifier: GPL-2.0

//! ACLs that admit a group of hosts, and the names of their members.
//!
//! targetcli saves only names of 32 digits. `ib_srpt` takes these for one port ID that nobody has.

use core::{
    fmt,
    net::{
        IpAddr,
        Ipv4Addr,
        Ipv6Addr, //
    }, //
};

use super::name::PortId;

/// How a group's name begins. Then come the IP version, 64 bits of an address, and a length.
const MARK: [u8; 6] = [0xff; 6];

/// Everyone, or the hosts of a subnet.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Group {
    /// 4, 6, or 0 for everyone.
    version: u8,
    /// Only its first `len` bits can be set.
    network: u64,
    len: u8,
}

/// The first `len` bits of `bits`.
fn prefix(bits: u64, len: u8) -> u64 {
    bits & !u64::MAX.checked_shr(len.into()).unwrap_or(0)
}

impl Group {
    /// `None` if `name` is not meant as a group, and a reason if it is a faulty one.
    pub(super) fn parse(name: PortId) -> Option<Result<Self, &'static str>> {
        let [m0, m1, m2, m3, m4, m5, version, network @ .., len] = name.to_bytes();
        if [m0, m1, m2, m3, m4, m5] != MARK {
            return None;
        }
        let network = u64::from_be_bytes(network);
        Some(match (version, len) {
            (0, 0) if network == 0 => Ok(()),
            (4, ..=32) | (6, ..=64) => Ok(()),
            (4 | 6, _) => Err("its last two digits are a prefix length in hex: at most 20 for IPv4, and 40 for IPv6"),
            _ => return None,
        }
        .map(|()| Self {
            version,
            network: prefix(network, len),
            len,
        }))
    }

    pub(super) fn name(self) -> PortId {
        let (mut name, [a, b, c, d, e, f, g, h]) = ([0xff; 16], self.network.to_be_bytes());
        let [_, _, _, _, _, _, rest @ ..] = &mut name;
        *rest = [self.version, a, b, c, d, e, f, g, h, self.len];
        PortId::from_bytes(name)
    }

    pub(super) fn contains(self, source: Ipv6Addr) -> bool {
        let (version, bits) = match source.to_canonical() {
            IpAddr::V4(address) => (4, u64::from(address.to_bits()) << 32),
            IpAddr::V6(address) => (6, (address.to_bits() >> 64) as u64),
        };
        self.version == 0 || (version, prefix(bits, self.len)) == (self.version, self.network)
    }

    /// Of two groups that contain a host, the smaller has the lower rank.
    pub(super) fn rank(self) -> u8 {
        match self.version {
            0 => u8::MAX,
            _ => 64u8.saturating_sub(self.len),
        }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let network = match self.version {
            0 => return f.write_str("everyone"),
            4 => IpAddr::from(Ipv4Addr::from_bits((self.network >> 32) as u32)),
            _ => Ipv6Addr::from_bits(u128::from(self.network) << 64).into(),
        };
        write!(f, "the subnet {network}/{}", self.len)
    }
}

/// A host under a group's ACL. It prints as the name that its reservations are kept under.
///
/// The port ID alone would not do: on iWARP, Linux gives every host the same.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupMember {
    pub(crate) initiator: PortId,
    pub(crate) source: Ipv6Addr,
}

impl GroupMember {
    /// The port ID in `name`, if that is a member's.
    pub(crate) fn initiator_in(name: &[u8]) -> Option<PortId> {
        match name.strip_prefix(b"0x")?.split_at_checked(32)? {
            (digits, [b'/', ..]) => PortId::from_hex(digits),
            _ => None,
        }
    }
}

impl fmt::Display for GroupMember {
    /// LIO makes a TransportID of the first 32 digits, if the length is even.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = PortId::from_address(self.source);
        write!(f, "{}//{source:x}", self.initiator)
    }
}
