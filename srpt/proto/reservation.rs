// SPDX-License-Identifier: GPL-2.0

//! The parameter data of PERSISTENT RESERVE IN, READ FULL STATUS (SPC-4).
//!
//! LIO makes an SRP TransportID by reading the ACL's name as hex digits, and ends the list at the
//! first name that is an address or has colons. The name cannot be changed to suit it, because
//! saved reservations refer to it. So this driver writes the list.

use zerocopy::{
    byteorder::big_endian::{
        U16,
        U32,
        U64, //
    },
    FromZeros, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

use super::name::PortId;

const PROTOCOL_SRP: u8 = 4;
const TRANSPORT_ID_LEN: u32 = 24;

const R_HOLDER: u8 = 0x01;
const ALL_TG_PT: u8 = 0x02;

/// The full status descriptor of a registration made over SRP.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct FullStatus {
    key: U64,
    _reserved1: [u8; 4],
    flags: u8,
    scope_and_type: u8,
    _reserved2: [u8; 4],
    target_port: U16,
    transport_id_len: U32,
    protocol: u8,
    _reserved3: [u8; 7],
    initiator: [u8; 16],
}

impl FullStatus {
    /// `held` is the scope and type of the reservation that the registration holds.
    /// `target_port` is its relative target port identifier, unless it covers all ports.
    pub(crate) fn new(
        key: u64,
        held: Option<u8>,
        target_port: Option<u16>,
        initiator: PortId,
    ) -> Self {
        let mut status = Self::new_zeroed();
        status.key.set(key);
        status.flags = held.map_or(0, |_| R_HOLDER) | target_port.map_or(ALL_TG_PT, |_| 0);
        status.scope_and_type = held.unwrap_or(0);
        status.target_port.set(target_port.unwrap_or(0));
        status.transport_id_len.set(TRANSPORT_ID_LEN);
        status.protocol = PROTOCOL_SRP;
        status.initiator = initiator.to_bytes();
        status
    }
}
