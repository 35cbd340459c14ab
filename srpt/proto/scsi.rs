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

/// The direction that `cdb` implies, for the commands with which a wrong one changes the medium.
///
/// LIO takes the transport's word for the direction. It writes when a READ comes with a data-out
/// buffer, and skips the write protection of a LUN when a WRITE SAME comes with a data-in buffer.
pub(super) fn direction(cdb: &[u8]) -> Option<Direction> {
    match cdb {
        // READ (6), (10), (12), (16) and (32).
        [0x08 | 0x28 | 0xa8 | 0x88, ..]
        | [VARIABLE_LENGTH_CMD, _, _, _, _, _, _, _, 0x00, 0x09, ..] => Some(Direction::In),
        // WRITE (6), (10), (12), (16) and WRITE ATOMIC.
        [0x0a | 0x2a | 0xaa | 0x8a | 0x9c, ..]
        // WRITE AND VERIFY (10) and (16), and COMPARE AND WRITE.
        | [0x2e | 0x8e | 0x89, ..]
        // WRITE SAME (10) and (16), UNMAP and EXTENDED COPY.
        | [0x41 | 0x93 | 0x42 | 0x83, ..]
        // WRITE (32) and WRITE SAME (32).
        | [VARIABLE_LENGTH_CMD, _, _, _, _, _, _, _, 0x00, 0x0b | 0x0d, ..] => Some(Direction::Out),
        _ => None,
    }
}
