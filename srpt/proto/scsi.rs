// SPDX-License-Identifier: GPL-2.0

//! The little of SCSI that a transport has to know.

/// The way data moves, seen from the initiator as SCSI does.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Direction {
    /// To the initiator.
    In,
    /// To the target.
    Out,
}

pub(crate) const GOOD: u8 = 0x00;
pub(crate) const CHECK_CONDITION: u8 = 0x02;
pub(crate) const BUSY: u8 = 0x08;
pub(crate) const TASK_ABORTED: u8 = 0x40;

/// Fixed-format sense data: ILLEGAL REQUEST, INVALID FIELD IN COMMAND INFORMATION UNIT.
pub(crate) const INVALID_FIELD_IN_COMMAND_IU: [u8; 18] = [
    0x70, 0, 0x05, 0, 0, 0, 0, 10, 0, 0, 0, 0, 0x0e, 0x03, 0, 0, 0, 0,
];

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

const VARIABLE_LENGTH_CMD: u8 = 0x7f;

/// Turns an eight-byte LUN into Linux's number for it, as `scsilun_to_int()` does.
pub(super) fn unpack_lun(lun: [u8; 8]) -> u64 {
    let [a, b, c, d, e, f, g, h] = lun;
    u64::from_le_bytes([b, a, d, c, f, e, h, g])
}

/// Whether `cdb` is as long as it says it is. SRP always carries 16 bytes, which covers every
/// fixed length.
pub(super) fn is_whole(cdb: &[u8]) -> bool {
    match cdb {
        [VARIABLE_LENGTH_CMD, _, _, _, _, _, _, len, rest @ ..] => usize::from(*len) <= rest.len(),
        _ => true,
    }
}
