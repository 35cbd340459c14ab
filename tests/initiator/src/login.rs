// SPDX-License-Identifier: GPL-2.0

//! SRP_LOGIN_REQ and its two replies.

use crate::{
    rdma::{ReadDepths, Route},
    response::{be, ensure_zero},
};
use anyhow::{ensure, Result};

pub const MULTICHANNEL: u8 = 0x01;
pub const IMMEDIATE: u8 = 0x80;
/// The direct and the indirect buffer format.
pub const BOTH_FORMATS: u16 = 0x0006;
/// Where ib_srp puts immediate data.
pub const IMMEDIATE_OFFSET: u16 = 68;

/// The reasons in an SRP_LOGIN_REJ.
pub mod reason {
    pub const UNSPECIFIED: u32 = 0x0001_0000;
    pub const RESOURCES: u32 = 0x0001_0001;
    pub const IU_LENGTH: u32 = 0x0001_0002;
    pub const WRONG_TARGET: u32 = 0x0001_0003;
    pub const CHANNEL_LIMIT: u32 = 0x0001_0006;
}

/// The multichannel results in an SRP_LOGIN_RSP.
pub mod multichannel {
    pub const NONE_ENDED: u8 = 0;
    pub const OTHERS_ENDED: u8 = 1;
    pub const OTHERS_KEPT: u8 = 2;
}

#[derive(Clone, Copy, Debug)]
pub struct Login {
    pub opcode: u8,
    pub tag: u64,
    pub iu_len: u32,
    pub formats: u16,
    pub flags: u8,
    pub immediate_offset: u16,
    pub initiator: u128,
    pub target: u128,
    /// The fill of the reserved bytes, which a target must ignore.
    pub reserved: u8,
    /// Entries in each of the initiator's queues.
    pub depth: usize,
    /// Both ends resend a packet after 4.096 µs << this.
    pub ack_timeout: u8,
    pub read_depths: ReadDepths,
}

impl Login {
    pub fn encode_for(&self, route: Route) -> Vec<u8> {
        match route {
            Route::IbCm { .. } => self.encode(),
            Route::RdmaCm(_) => self.encode_compact(),
        }
    }

    /// The form that IB/CM carries.
    fn encode(&self) -> Vec<u8> {
        [
            &[self.opcode][..],
            &[self.reserved; 7],
            &self.tag.to_be_bytes(),
            &self.iu_len.to_be_bytes(),
            &[self.reserved; 4],
            &self.formats.to_be_bytes(),
            &[self.flags, self.reserved],
            &self.immediate_offset.to_be_bytes(),
            &[self.reserved; 2],
            &self.initiator.to_be_bytes(),
            &self.target.to_be_bytes(),
        ]
        .concat()
    }

    /// The form that fits into the 56 bytes of RDMA/CM.
    fn encode_compact(&self) -> Vec<u8> {
        [
            &self.tag.to_be_bytes()[..],
            &self.formats.to_be_bytes(),
            &[self.flags, self.opcode],
            &self.iu_len.to_be_bytes(),
            &self.initiator.to_be_bytes(),
            &self.target.to_be_bytes(),
            &self.immediate_offset.to_be_bytes(),
            &[self.reserved; 6],
        ]
        .concat()
    }
}

/// An SRP_LOGIN_RSP.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grant {
    pub credits: u32,
    pub max_request: u32,
    pub max_response: u32,
    pub formats: u16,
    pub flags: u8,
}

impl Grant {
    pub fn decode(data: &[u8], tag: u64) -> Result<Self> {
        check_reply(data, 0xc0, 52, tag)?;
        ensure_zero(data, 27..data.len())?;
        Ok(Self {
            credits: be(&data[4..8]) as u32,
            max_request: be(&data[16..20]) as u32,
            max_response: be(&data[20..24]) as u32,
            formats: be(&data[24..26]) as u16,
            flags: data[26],
        })
    }
}

/// Returns the reason of an SRP_LOGIN_REJ.
pub fn decode_refusal(data: &[u8], tag: u64) -> Result<u32> {
    check_reply(data, 0xc2, 32, tag)?;
    ensure_zero(data, 16..24)?;
    ensure_zero(data, 26..data.len())?;
    ensure!(
        be(&data[24..26]) == BOTH_FORMATS.into(),
        "wrong formats: {data:02x?}"
    );
    Ok(be(&data[4..8]) as u32)
}

fn check_reply(data: &[u8], kind: u8, len: usize, tag: u64) -> Result<()> {
    ensure!(
        data.len() >= len && data[0] == kind,
        "not a reply of type {kind:#x}: {data:02x?}"
    );
    ensure!(
        be(&data[8..16]) == tag,
        "the reply has another tag: {data:02x?}"
    );
    ensure_zero(data, 1..4)
}
