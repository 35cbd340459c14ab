// SPDX-License-Identifier: GPL-2.0

//! Port identifiers and addresses, and the ways people spell them.

use core::{
    fmt,
    net::{
        Ipv4Addr,
        Ipv6Addr, //
    }, //
};

use super::number::{
    digits,
    strip_hex_prefix, //
};

/// A 128-bit name: an SRP port identifier or a GID. It prints as `0x` and 32 digits.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct PortId(u128);

/// A port's 64-bit GUID. It prints as four groups of four digits.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Guid(pub(crate) u64);

impl PortId {
    pub(crate) fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(u128::from_be_bytes(bytes))
    }

    pub(crate) fn from_halves(high: u64, low: u64) -> Self {
        Self((u128::from(high) << 64) | u128::from(low))
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        self.0.to_be_bytes()
    }

    /// The low half, which in a GID is the port's GUID.
    pub(crate) fn guid(self) -> Guid {
        Guid(self.0 as u64)
    }

    /// The same bits as an IPv6 address, which is what a RoCE GID is.
    pub(crate) fn to_address(self) -> Ipv6Addr {
        Ipv6Addr::from_bits(self.0)
    }

    pub(super) fn from_address(address: Ipv6Addr) -> Self {
        Self(address.to_bits())
    }

    /// Reads exactly 32 digits.
    pub(super) fn from_hex(text: &[u8]) -> Option<Self> {
        let (high, low) = text.split_at_checked(16)?;
        Some(Self::from_halves(
            Guid::from_hex(high)?.0,
            Guid::from_hex(low)?.0,
        ))
    }
}

impl Guid {
    /// The port's GID under the default prefix.
    pub(crate) fn link_local(self) -> PortId {
        PortId::from_halves(0xfe80 << 48, self.0)
    }

    /// Reads exactly 16 digits.
    fn from_hex(text: &[u8]) -> Option<Self> {
        digits(text, 16).ok().filter(|_| text.len() == 16).map(Self)
    }

    /// Reads 16 digits with or without `0x`, or four groups of up to four digits.
    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        Self::from_hex(without_prefix(text)).or_else(|| fields(text, b':', 16, 16).map(Self))
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{self:x}")
    }
}

impl fmt::LowerHex for PortId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", (self.0 >> 64) as u64, self.guid().0)
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = [48, 32, 16, 0].map(|shift| self.0.wrapping_shr(shift) as u16);
        write!(f, "{a:04x}:{b:04x}:{c:04x}:{d:04x}")
    }
}

pub(super) fn without_prefix(text: &[u8]) -> &[u8] {
    strip_hex_prefix(text).unwrap_or(text)
}

/// Whether targetcli can handle a directory of this name. Any other makes all its commands fail.
pub(crate) fn suits_targetcli(text: &[u8]) -> bool {
    text.strip_prefix(b"0x").is_some_and(|digits| {
        PortId::from_hex(digits).is_some() && !digits.iter().any(u8::is_ascii_uppercase)
    })
}

/// Reads exactly four numbers of `bits` bits each, and joins them.
fn fields(text: &[u8], separator: u8, radix: u32, bits: u32) -> Option<u64> {
    let mut parts = text.split(|&byte| byte == separator);
    let value = (0..4).try_fold(0u64, |value, _| {
        let field = digits(parts.next()?, radix).ok()?;
        (field.checked_shr(bits)? == 0).then(|| value.wrapping_shl(bits) | field)
    });
    value.filter(|_| parts.next().is_none())
}

/// Reads a dotted IPv4 address. Like the kernel, and unlike `core`, it takes leading zeros.
pub(super) fn parse_ipv4(text: &[u8]) -> Option<Ipv4Addr> {
    fields(text, b'.', 10, 8).map(|bits| Ipv4Addr::from_bits(bits as u32))
}

/// Reads 128 bits in IPv6 notation, compressed or not.
pub(super) fn parse_ipv6(text: &[u8]) -> Option<Ipv6Addr> {
    core::str::from_utf8(text).ok()?.parse().ok()
}

/// The name of a target directory. Each port has one name of each kind.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TargetName {
    Guid(Guid),
    Gid(PortId),
}

/// Which of its two names a port goes by in a directory.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TargetKind {
    Guid,
    Gid,
}

impl fmt::Display for TargetName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Guid(guid) => guid.fmt(f),
            Self::Gid(gid) => gid.fmt(f),
        }
    }
}

impl TargetName {
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        PortId::from_hex(without_prefix(text))
            .or_else(|| parse_ipv6(text).map(PortId::from_address))
            .map(Self::Gid)
            .or_else(|| Guid::parse(text).map(Self::Guid))
    }

    pub(crate) fn kind(self) -> TargetKind {
        match self {
            Self::Guid(_) => TargetKind::Guid,
            Self::Gid(_) => TargetKind::Gid,
        }
    }

    /// The name of the same kind that the port has whose first GID is `gid`.
    pub(crate) fn of(self, gid: PortId) -> Self {
        match self {
            Self::Guid(_) => Self::Guid(gid.guid()),
            Self::Gid(_) => Self::Gid(gid),
        }
    }

    /// The first GID of its port. For a GUID that is a guess, with the default prefix.
    pub(crate) fn gid(self) -> PortId {
        match self {
            Self::Guid(guid) => guid.link_local(),
            Self::Gid(gid) => gid,
        }
    }

    /// Whether this is a name of the port whose first GID is `gid`.
    pub(crate) fn names(self, gid: PortId) -> bool {
        self == self.of(gid)
    }
}
