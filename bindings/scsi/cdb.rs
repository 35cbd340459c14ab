// SPDX-License-Identifier: GPL-2.0

//! The fields of CDBs and parameter lists that the workarounds for LIO depend on.
//!
//! Each function takes any bytes. A field that they are too short for reads as zero.

use super::Direction;

pub(crate) const WRITE_6: u8 = 0x0a;
pub(crate) const REPORT_LUNS: u8 = 0xa0;
const EXTENDED_COPY: u8 = 0x83;
const PERSISTENT_RESERVE_IN: u8 = 0x5e;
const PERSISTENT_RESERVE_OUT: u8 = 0x5f;
const VARIABLE_LENGTH_CMD: u8 = 0x7f;

/// In byte 1 of SYNCHRONIZE CACHE.
pub(crate) const IMMED: u8 = 0x02;
/// The service action of PERSISTENT RESERVE OUT.
pub(crate) const PREEMPT_AND_ABORT: u8 = 0x05;
/// The length of the basic parameter list of PERSISTENT RESERVE OUT.
pub(crate) const PR_LIST_LEN: usize = 24;

/// The big-endian number of `N` bytes at `offset`, or zero if `bytes` ends before it does.
#[inline(always)]
pub(crate) fn be<const N: usize>(bytes: &[u8], offset: usize) -> u64 {
    let mut word = [0; 8];
    let field = bytes.get(offset..).and_then(<[u8]>::first_chunk::<N>);
    if let (Some(to), Some(from)) = (word.last_chunk_mut::<N>(), field) {
        *to = *from;
    }
    u64::from_be_bytes(word)
}

/// Whether `cdb` is as long as it says it is, given that it has the 16 bytes of any fixed length.
pub(crate) fn is_whole(cdb: &[u8]) -> bool {
    match cdb {
        [VARIABLE_LENGTH_CMD, _, _, _, _, _, _, len, rest @ ..] => usize::from(*len) <= rest.len(),
        _ => true,
    }
}

/// Whether a command that moves the blocks of a disk is one of the READs.
#[inline]
pub(crate) fn is_read(opcode: u8) -> bool {
    opcode & 0x1f == 0x08
}

/// SYNCHRONIZE CACHE.
#[inline]
pub(crate) fn is_flush(opcode: u8) -> bool {
    matches!(opcode, 0x35 | 0x91)
}

/// SYNCHRONIZE CACHE and VERIFY, which name blocks but need no buffer.
pub(crate) fn names_only_a_range(opcode: u8) -> bool {
    is_flush(opcode) || matches!(opcode, 0x2f | 0x8f)
}

/// The WRITEs, WRITE SAME, UNMAP and SYNCHRONIZE CACHE. Of the commands of variable length, LIO knows
/// only WRITE SAME (32).
pub(crate) fn is_write_or_flush(opcode: u8) -> bool {
    is_write(opcode) || is_flush(opcode) || opcode == VARIABLE_LENGTH_CMD
}

#[inline]
fn is_write(opcode: u8) -> bool {
    // WRITE, WRITE ATOMIC, WRITE AND VERIFY, WRITE SAME and UNMAP.
    matches!(
        opcode,
        0x0a | 0x2a | 0xaa | 0x8a | 0x9c | 0x2e | 0x8e | 0x41 | 0x93 | 0x42
    )
}

/// TEST UNIT READY, REQUEST SENSE, INQUIRY, MODE SENSE, READ CAPACITY, SERVICE ACTION IN (16) and
/// MAINTENANCE IN.
#[inline]
pub(crate) fn is_query(opcode: u8) -> bool {
    matches!(
        opcode,
        0x00 | 0x03 | 0x12 | 0x1a | 0x5a | 0x25 | 0x9e | 0xa3
    )
}

/// RESERVE and PERSISTENT RESERVE OUT.
pub(crate) fn may_reserve(opcode: u8) -> bool {
    matches!(opcode, 0x16 | 0x56 | PERSISTENT_RESERVE_OUT)
}

/// For MODE SENSE, the offset in its answer of the byte that has the WP bit.
pub(crate) fn write_protect_offset(opcode: u8) -> Option<u8> {
    match opcode {
        0x1a => Some(2),
        0x5a => Some(3),
        _ => None,
    }
}

/// Whether it is an INQUIRY for the Block Limits page.
pub(crate) fn asks_for_block_limits(cdb: &[u8]) -> bool {
    matches!(cdb, &[0x12, flags, 0xb0, ..] if flags & 0x01 != 0)
}

/// Whether it is a PERSISTENT RESERVE IN for READ FULL STATUS.
pub(crate) fn asks_for_full_status(cdb: &[u8]) -> bool {
    matches!(cdb, &[PERSISTENT_RESERVE_IN, action, ..] if action & 0x1f == 0x03)
}

/// The number of blocks that a read or a write of 12 or 16 bytes names, or else zero.
#[inline]
pub(crate) fn long_count(cdb: &[u8]) -> u32 {
    match cdb.first() {
        Some(0xa8 | 0xaa) => be::<4>(cdb, 6) as u32,
        Some(0x88 | 0x8a | 0x8e | 0x9c) => be::<4>(cdb, 10) as u32,
        _ => 0,
    }
}

/// Whether a buffer in `direction` would make `cdb` do harm to a disk that LIO emulates.
///
/// `sbc_execute_rw()` and `transport_lookup_cmd_lun()` take the fabric's word for the direction. So
/// a READ with a data-out buffer writes, and a WRITE SAME with a data-in buffer gets past the write
/// protection of a LUN.
#[inline]
pub(crate) fn contradicts_a_disk(cdb: &[u8], direction: Direction) -> bool {
    match (be::<1>(cdb, 0) as u8, direction) {
        (VARIABLE_LENGTH_CMD, Direction::Out) => be::<2>(cdb, 8) == 0x09,
        (VARIABLE_LENGTH_CMD, Direction::In) => matches!(be::<2>(cdb, 8), 0x0b | 0x0d),
        (opcode, Direction::Out) => matches!(opcode, 0x08 | 0x28 | 0xa8 | 0x88),
        // With COMPARE AND WRITE.
        (opcode, Direction::In) => is_write(opcode) || matches!(opcode, 0x89 | EXTENDED_COPY),
    }
}

/// The service action, if it is a PERSISTENT RESERVE OUT.
pub(crate) fn pr_out_action(cdb: &[u8]) -> Option<u8> {
    match *cdb {
        [PERSISTENT_RESERVE_OUT, action, ..] => Some(action & 0x1f),
        _ => None,
    }
}

/// Whether a command that succeeds has decided anew who holds the persistent reservation, and if so,
/// whether also who has a key.
pub(crate) fn outdates_saved(cdb: &[u8]) -> Option<bool> {
    match pr_out_action(cdb)? {
        // RESERVE, and REGISTER AND MOVE.
        0x01 | 0x07 => Some(false),
        // CLEAR, PREEMPT, and PREEMPT AND ABORT.
        0x03..=PREEMPT_AND_ABORT => Some(true),
        _ => None,
    }
}

/// The key, if the command is a PREEMPT whose parameter `list` names its sender's own key.
pub(crate) fn self_preempted_key(cdb: &[u8], list: &[u8]) -> Option<u64> {
    let is_preempt = matches!(pr_out_action(cdb)?, 0x04 | PREEMPT_AND_ABORT);
    Some(be::<8>(list, 0)).filter(|&key| is_preempt && key == be::<8>(list, 8))
}

/// Where a command names more than its own I_T nexus.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum BeyondNexus {
    /// EXTENDED COPY.
    Opcode,
    /// REGISTER AND MOVE.
    Cdb,
    /// A registration with SPEC_I_PT, ALL_TG_PT or APTPL.
    ParameterList,
}

impl BeyondNexus {
    /// `list` gets the start of the parameter list, if that is needed.
    pub(crate) fn of(cdb: &[u8], list: impl Fn() -> [u8; PR_LIST_LEN]) -> Option<Self> {
        match pr_out_action(cdb) {
            Some(0x07) => Some(Self::Cdb),
            // REGISTER, and REGISTER AND IGNORE EXISTING KEY.
            Some(0x00 | 0x06) if be::<1>(&list(), 20) & 0x0d != 0 => Some(Self::ParameterList),
            _ => (cdb.first() == Some(&EXTENDED_COPY)).then_some(Self::Opcode),
        }
    }
}

/// Whether a unit attention ends a command with this opcode: all but INQUIRY, REPORT LUNS and REQUEST
/// SENSE.
pub(crate) fn reports_unit_attention(opcode: u8) -> bool {
    !matches!(opcode, 0x12 | REPORT_LUNS | 0x03)
}

/// Whether it is a READ (10) or (16) that begins with block 0.
pub(crate) fn reads_first_block(cdb: &[u8]) -> bool {
    match cdb.first() {
        Some(0x28) => be::<4>(cdb, 2) == 0,
        Some(0x88) => be::<8>(cdb, 2) == 0,
        _ => false,
    }
}
