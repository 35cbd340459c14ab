// SPDX-License-Identifier: GPL-2.0

//! The terms of SCSI that a transport and LIO share, and what both read of CDBs and sense data.
//!
//! Like the protocol parsers, this reads a peer's bytes. So it needs only `core`, the host tests and the
//! fuzzers build the same files, and the lints below keep out every construct that can panic.
//!
//! C header: [`include/scsi/scsi_proto.h`](srctree/include/scsi/scsi_proto.h)

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

pub(crate) mod cdb;

/// The way data moves, seen from the initiator as SCSI does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Direction {
    /// To the initiator.
    In,
    /// To the target.
    Out,
}

/// A command's place in the task set. The values are the tag messages of SPI, which LIO uses.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum TaskAttribute {
    Simple = 0x20,
    HeadOfQueue = 0x21,
    Ordered = 0x22,
    Aca = 0x24,
}

/// A task management function.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Tmf {
    AbortTask(u64),
    AbortTaskSet,
    ClearTaskSet,
    ClearAca,
    LunReset,
}

impl Tmf {
    /// Its name in the tracepoint.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::AbortTask(_) => "abort_task",
            Self::AbortTaskSet => "abort_task_set",
            Self::ClearTaskSet => "clear_task_set",
            Self::ClearAca => "clear_aca",
            Self::LunReset => "lun_reset",
        }
    }
}

/// By how many bytes the initiator's buffer differed from what the command needed.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Residual {
    Underflow(u32),
    Overflow(u32),
}

pub(crate) const GOOD: u8 = 0x00;
pub(crate) const CHECK_CONDITION: u8 = 0x02;
pub(crate) const BUSY: u8 = 0x08;
pub(crate) const TASK_ABORTED: u8 = 0x40;

/// A sense key, an additional sense code and its qualifier.
pub(crate) type Sense = [u8; 3];

pub(crate) const COMMUNICATION_FAILURE: Sense = [0x02, 0x08, 0x00];
/// HARDWARE ERROR, WRITE ERROR. Linux would repeat the command after a MEDIUM ERROR, and try another
/// path after NOT READY.
pub(crate) const WRITE_ERROR: Sense = [0x04, 0x0c, 0x00];
pub(crate) const INVALID_FIELD_IN_COMMAND_IU: Sense = [0x05, 0x0e, 0x03];
pub(crate) const PARAMETER_LIST_LENGTH_ERROR: Sense = [0x05, 0x1a, 0x00];
pub(crate) const INVALID_OPCODE: Sense = [0x05, 0x20, 0x00];
pub(crate) const LUN_NOT_SUPPORTED: Sense = [0x05, 0x25, 0x00];
pub(crate) const INVALID_FIELD_IN_PARAMETER_LIST: Sense = [0x05, 0x26, 0x00];
pub(crate) const CAPACITY_DATA_HAS_CHANGED: Sense = [0x06, 0x2a, 0x09];
pub(crate) const WRITE_PROTECTED: Sense = [0x07, 0x27, 0x00];
pub(crate) const COPY_TARGET_NOT_REACHABLE: Sense = [0x0a, 0x0d, 0x02];
pub(crate) const MISCOMPARE: Sense = [0x0e, 0x1d, 0x00];

/// Sense data in the fixed format.
pub(crate) const fn fixed([key, code, qualifier]: Sense) -> [u8; 18] {
    [
        0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, qualifier, 0, 0, 0, 0,
    ]
}

/// Whether a command that ends like this has failed. Those that probe for a feature, and the news
/// and conflicts that initiators expect, have not.
pub(crate) fn is_failure(status: u8, sense: &[u8]) -> bool {
    const CONDITION_MET: u8 = 0x04;
    const RESERVATION_CONFLICT: u8 = 0x18;

    let (key, code) = match (status, sense) {
        (GOOD | CONDITION_MET | RESERVATION_CONFLICT, _) => return false,
        (CHECK_CONDITION, &[0x72 | 0x73, key, code, ..])
        | (CHECK_CONDITION, &[_, _, key, _, _, _, _, _, _, _, _, _, code, ..]) => (key, code),
        _ => return true,
    };
    match key & 0x0f {
        // NO SENSE, RECOVERED ERROR, UNIT ATTENTION, BLANK CHECK and MISCOMPARE.
        0x0 | 0x1 | 0x6 | 0x8 | 0xe => false,
        // NOT READY, unless it is a state of ALUA or the lack of a medium.
        0x2 => !matches!(code, 0x04 | 0x3a),
        // ILLEGAL REQUEST, for a bad information unit or a block beyond the end.
        0x5 => matches!(code, 0x0e | 0x21),
        _ => true,
    }
}

/// Whether an initiator takes some of its buffer for data after a CHECK CONDITION with this `sense`.
/// It does at a filemark, at the end of data, after a recovered error, and up to a bad block.
pub(crate) fn may_have_data(sense: &[u8]) -> bool {
    /// FILEMARK, EOM and ILI.
    const TAPE_NOTICES: u8 = 0xe0;

    let (key, notices) = match *sense {
        [0x72 | 0x73, key, ..] => (key, 0),
        [_, _, key, ..] => (key, key & TAPE_NOTICES),
        _ => return false,
    };
    // NO SENSE, RECOVERED ERROR, MEDIUM ERROR, HARDWARE ERROR and BLANK CHECK.
    notices != 0 || matches!(key & 0x0f, 0x0 | 0x1 | 0x3 | 0x4 | 0x8)
}

/// Turns an eight-byte LUN into Linux's number for it, as `scsilun_to_int()` does.
pub(crate) fn unpack_lun(lun: [u8; 8]) -> u64 {
    const LOW_BYTES: u64 = 0x00ff_00ff_00ff_00ff;

    let levels = u64::from_le_bytes(lun);
    ((levels & LOW_BYTES) << 8) | ((levels >> 8) & LOW_BYTES)
}
