// SPDX-License-Identifier: GPL-2.0

//! `SRP_RSP`.

use zerocopy::{
    FromZeros,
    IntoBytes, //
};

use super::wire::{
    self,
    Tag, //
};
use crate::bindings::scsi::{
    self,
    Direction,
    Residual, //
};

const HEADER_LEN: usize = size_of::<wire::Rsp>();
const MAX_SENSE_LEN: usize = 96;

/// The length of the longest response.
pub(crate) const MAX_LEN: usize = HEADER_LEN + MAX_SENSE_LEN;

const RSPVALID: u8 = 0x01;
const SNSVALID: u8 = 0x02;
const DOOVER: u8 = 0x04;
const DOUNDER: u8 = 0x08;
const DIOVER: u8 = 0x10;
const DIUNDER: u8 = 0x20;

/// The answer to a request, without the credits that go with it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Response<'a> {
    /// To a command.
    Status {
        status: u8,
        sense: &'a [u8],
        residual: Option<(Direction, Residual)>,
    },
    /// To task management, or to a request that makes no sense.
    Code(ResponseCode),
}

/// The `RSP_CODE` field.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum ResponseCode {
    Complete = 0,
    InvalidFields = 2,
    NotSupported = 4,
    Failed = 5,
}

impl Response<'_> {
    /// To a command that was not executed because the request is malformed.
    pub(crate) const BAD_COMMAND: Self = Self::Status {
        status: scsi::CHECK_CONDITION,
        sense: &scsi::fixed(scsi::INVALID_FIELD_IN_COMMAND_IU),
        residual: None,
    };

    /// To a command whose LUN no longer leads to the disk that it was sent to.
    pub(crate) const NO_SUCH_LUN: Self = Self::Status {
        status: scsi::CHECK_CONDITION,
        sense: &scsi::fixed(scsi::LUN_NOT_SUPPORTED),
        residual: None,
    };

    /// To the first command for a LUN that has grown.
    pub(crate) const NEW_CAPACITY: Self = Self::Status {
        status: scsi::CHECK_CONDITION,
        sense: &scsi::fixed(scsi::CAPACITY_DATA_HAS_CHANGED),
        residual: None,
    };

    /// A SCSI status and nothing else.
    pub(crate) const fn bare(status: u8) -> Self {
        Self::Status {
            status,
            sense: &[],
            residual: None,
        }
    }

    /// The SCSI status or the response code. Zero means success for both.
    pub(crate) fn result(&self) -> u8 {
        match *self {
            Self::Status { status, .. } => status,
            Self::Code(code) => code as u8,
        }
    }

    /// Writes the IU to `out` and returns its length. Sense data is cut to fit `max_len`.
    ///
    /// Every byte up to that length is written.
    #[inline(always)]
    pub(crate) fn encode(
        &self,
        tag: Tag,
        credits: u32,
        max_len: u32,
        out: &mut [u8; MAX_LEN],
    ) -> usize {
        let mut rsp = wire::Rsp::new_zeroed();
        rsp.opcode = wire::SRP_RSP;
        rsp.credits.set(credits);
        rsp.tag = tag.to_ne_bytes();

        let response_data;
        let data = match *self {
            Self::Status {
                status,
                sense,
                residual,
            } => {
                let room = (max_len as usize).min(MAX_LEN).saturating_sub(HEADER_LEN);
                let (sense, _) = sense.split_at(sense.len().min(room));
                rsp.status = status;
                if !sense.is_empty() {
                    rsp.flags |= SNSVALID;
                    rsp.sense_len.set(sense.len() as u32);
                }
                if let Some((direction, residual)) = residual {
                    encode_residual(residual, direction, &mut rsp);
                }
                sense
            }
            Self::Code(code) => {
                response_data = [0, 0, 0, code as u8];
                rsp.flags = RSPVALID;
                rsp.response_len.set(response_data.len() as u32);
                &response_data
            }
        };

        let (header, tail) = out.split_at_mut(HEADER_LEN);
        header.copy_from_slice(rsp.as_bytes());
        for (to, from) in tail.iter_mut().zip(data) {
            *to = *from;
        }
        HEADER_LEN.saturating_add(data.len())
    }
}

fn encode_residual(residual: Residual, direction: Direction, rsp: &mut wire::Rsp) {
    let (field, under, over) = match direction {
        Direction::In => (&mut rsp.data_in_residual, DIUNDER, DIOVER),
        Direction::Out => (&mut rsp.data_out_residual, DOUNDER, DOOVER),
    };
    let (flag, count) = match residual {
        Residual::Underflow(count) => (under, count),
        Residual::Overflow(count) => (over, count),
    };
    field.set(count);
    rsp.flags |= flag;
}
