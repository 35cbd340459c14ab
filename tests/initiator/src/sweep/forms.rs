// SPDX-License-Identifier: GPL-2.0

//! Where the commands that LIO or scsi_debug know have their fields.

use std::ops::Range;

/// What a command does with its data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Read,
    Write,
    WriteSame,
    CompareAndWrite,
    Unmap,
    Copy,
    /// Names blocks, but moves none.
    Range,
    /// Reads or writes one record of a tape.
    Record,
    /// Returns as many bytes as the CDB allows, or fewer.
    Report,
    /// Takes as many bytes as the CDB says.
    Parameters,
    /// Has no data.
    Action,
    /// No device here has it, so its CDB is all noise.
    Unknown,
}

impl Kind {
    pub fn writes(self) -> bool {
        use Kind::*;
        matches!(self, Write | WriteSame | CompareAndWrite | Unmap | Copy)
    }

    pub fn touches_medium(self) -> bool {
        self == Self::Read || self.writes()
    }
}

/// The choices for the bytes that follow the opcode.
type Heads = &'static [&'static [u8]];

pub struct Form {
    pub kind: Kind,
    pub lba: Range<usize>,
    /// The number of blocks or bytes.
    pub count: Range<usize>,
    pub heads: Heads,
}

pub const VARIABLE: u8 = 0x7f;
pub const RESERVE_OUT: u8 = 0x5f;
pub const REPORT_LUNS: u8 = 0xa0;

const NOWHERE: Range<usize> = 0..0;
const ZERO: Heads = &[&[0]];
/// Nothing, FUA, or a value of RDPROTECT or WRPROTECT.
const PROTECT: Heads = &[
    &[0],
    &[0],
    &[0],
    &[0x08],
    &[0x20],
    &[0x60],
    &[0x60],
    &[0xe0],
];
/// Nothing, UNMAP, or WRPROTECT.
const SAME: Heads = &[&[0], &[0], &[0x08], &[0x60]];
/// Nothing, or the bit that is IMMED in a flush, BYTCHK in VERIFY and SILI on a tape.
const BIT_1: Heads = &[&[0], &[0x02]];
const INQUIRY: Heads = &[&[0, 0], &[1, 0], &[1, 0x80], &[1, 0x83], &[1, 0xb0]];
const MODE_PAGES: Heads = &[&[0, 0x3f], &[0x08, 0x08], &[0, 0x0a], &[0, 0x7f]];
/// WRITE SAME (32), without and with UNMAP.
const SAME_32: Heads = &[
    &[0, 0, 0, 0, 0, 0, 24, 0, 0x0d, 0],
    &[0, 0, 0, 0, 0, 0, 24, 0, 0x0d, 0x08],
];

/// The length of a CDB, which the group of its opcode gives.
pub fn cdb_len(opcode: u8) -> usize {
    match opcode {
        VARIABLE => 32,
        _ => [6, 10, 10, 12, 16, 12, 10, 10][usize::from(opcode >> 5)],
    }
}

pub fn form(opcode: u8, tape: bool) -> Form {
    use Kind::*;
    let form = |kind, lba, count, heads| Form {
        kind,
        lba,
        count,
        heads,
    };
    let blocks = |kind, heads| match cdb_len(opcode) {
        6 => form(kind, 1..4, 4..5, heads),
        10 => form(kind, 2..6, 7..9, heads),
        12 => form(kind, 2..6, 6..10, heads),
        16 => form(kind, 2..10, 10..14, heads),
        _ => form(kind, 12..20, 28..32, heads),
    };
    let bytes = |kind, count, heads| form(kind, NOWHERE, count, heads);
    let action = |heads| form(Action, NOWHERE, NOWHERE, heads);

    match opcode {
        0x08 | 0x0a if tape => bytes(Record, 2..5, BIT_1),
        // WRITE FILEMARKS, SPACE, LOCATE and READ POSITION.
        0x10 if tape => action(&[&[0], &[0, 0, 0, 1], &[1, 0, 0, 2]]),
        0x11 if tape => action(&[&[0, 0, 0, 1], &[0, 0, 0, 3], &[1, 0, 0, 1], &[3]]),
        0x2b if tape => action(&[&[0], &[0, 0, 0, 0, 0, 3], &[0, 0, 0, 0, 0, 9]]),
        0x34 if tape => bytes(Report, NOWHERE, ZERO),
        // SPACE (16), which scsi_debug lacks.
        0x91 if tape => action(&[&[3], &[2]]),

        0x08 => blocks(Read, ZERO),
        0x0a => blocks(Write, ZERO),
        0x28 | 0x88 | 0xa8 => blocks(Read, PROTECT),
        0x2a | 0x2e | 0x8a | 0x8e | 0x9c | 0xaa => blocks(Write, PROTECT),
        0x41 | 0x93 => blocks(WriteSame, SAME),
        VARIABLE => blocks(WriteSame, SAME_32),
        0x89 => blocks(CompareAndWrite, ZERO),
        0x42 => bytes(Unmap, 7..9, ZERO),
        0x83 => bytes(Copy, 10..14, ZERO),
        // VERIFY, PRE-FETCH and SYNCHRONIZE CACHE.
        0x2f | 0x8f | 0x34 | 0x90 | 0x35 | 0x91 => blocks(Range, BIT_1),

        // REQUEST SENSE, READ BLOCK LIMITS, READ CAPACITY (10) and INQUIRY.
        0x03 => bytes(Report, 4..5, ZERO),
        0x05 | 0x25 => bytes(Report, NOWHERE, ZERO),
        0x12 => bytes(Report, 3..5, INQUIRY),
        // MODE SENSE, LOG SENSE and PERSISTENT RESERVE IN.
        0x1a => bytes(Report, 4..5, MODE_PAGES),
        0x5a => bytes(Report, 7..9, MODE_PAGES),
        0x4d => bytes(Report, 7..9, &[&[0, 0x40], &[0, 0x4d]]),
        0x5e => bytes(Report, 7..9, &[&[0], &[1], &[2], &[3]]),
        // RECEIVE COPY RESULTS, SERVICE ACTION IN, REPORT LUNS and MAINTENANCE IN.
        0x84 => bytes(Report, 10..14, &[&[3]]),
        0x9e => bytes(Report, 10..14, &[&[0x10], &[0x10], &[0x12], &[0x13]]),
        REPORT_LUNS => bytes(Report, 6..10, ZERO),
        0xa3 => bytes(
            Report,
            6..10,
            &[&[0x0a], &[0x2a], &[0x0c], &[0x0c, 1, 0x28], &[5]],
        ),

        // MODE SELECT, SEND DIAGNOSTIC, WRITE BUFFER, and RESERVE and RELEASE (10).
        0x15 => bytes(Parameters, 4..5, &[&[0x10]]),
        0x55 => bytes(Parameters, 7..9, &[&[0x10]]),
        0x1d => bytes(Parameters, 3..5, ZERO),
        0x3b => bytes(Parameters, 6..9, &[&[2], &[5]]),
        0x56 | 0x57 => bytes(Parameters, 7..9, ZERO),
        RESERVE_OUT => bytes(Parameters, 5..9, &[&[0], &[6], &[1, 1], &[7, 1]]),
        // SERVICE ACTION OUT, and SET TARGET PORT GROUPS.
        0x9f => bytes(Parameters, 10..14, &[&[0x12]]),
        0xa4 => bytes(Parameters, 6..10, &[&[0x0a]]),

        // START STOP UNIT.
        0x1b => action(&[&[1, 0, 0, 1], &[0, 0, 0, 1], &[0]]),
        // TEST UNIT READY, REWIND, FORMAT, SEEK, RESERVE and RELEASE (6), ERASE, PREVENT ALLOW.
        0x00 | 0x01 | 0x04 | 0x0b | 0x2b | 0x16 | 0x17 | 0x19 | 0x1e => action(ZERO),
        _ => form(Unknown, NOWHERE, NOWHERE, &[&[]]),
    }
}
