// SPDX-License-Identifier: GPL-2.0

//! The parameter list of EXTENDED COPY (LID1), within the limits that LIO reports for it: two disks
//! that are named by their NAA designators, and one block-to-block segment.

use crate::bindings::scsi::{
    cdb::be,
    Sense,
    COPY_TARGET_NOT_REACHABLE,
    INVALID_FIELD_IN_PARAMETER_LIST,
    PARAMETER_LIST_LENGTH_ERROR, //
};

const HEADER_LEN: usize = 16;
const TARGET_LEN: usize = 32;
const SEGMENT_LEN: usize = 28;
const MAX_DESCRIPTORS_LEN: usize = 1024;
/// Nothing beyond this many bytes of a list is read.
pub(crate) const MAX_LIST_LEN: usize = HEADER_LEN + MAX_DESCRIPTORS_LEN;

const TOO_MANY_TARGETS: Sense = [0x05, 0x26, 0x06];
const UNSUPPORTED_TARGET: Sense = [0x05, 0x26, 0x07];
const TOO_MANY_SEGMENTS: Sense = [0x05, 0x26, 0x08];
const UNSUPPORTED_SEGMENT: Sense = [0x05, 0x26, 0x09];

/// An NAA IEEE Registered Extended designator.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Naa(pub(crate) u128);

impl Naa {
    /// The one that LIO's INQUIRY gives for a backstore: the company, and then the first 25 hex
    /// digits of the serial number.
    pub(crate) fn of(company: u32, serial: &[u8]) -> Self {
        let digits = serial.iter().filter_map(|&it| char::from(it).to_digit(16));
        let padded = digits.chain(core::iter::repeat(0)).take(25);
        let head = u128::from(0x600_0000 | (company & 0xff_ffff));
        Self(padded.fold(head, |naa, digit| (naa << 4) | u128::from(digit)))
    }

    /// Reads an identification descriptor.
    fn parse(target: &[u8]) -> Result<Self, Sense> {
        let naa = (u128::from(be::<8>(target, 8)) << 64) | u128::from(be::<8>(target, 16));
        // Binary, of the logical unit, NAA, 16 bytes.
        let is_naa = be::<4>(target, 4) & 0x0f3f_00ff == 0x0103_0010 && naa >> 124 == 6;
        match (be::<1>(target, 0), is_naa) {
            (0xe4, true) => Ok(Self(naa)),
            (0xe4, false) => Err(INVALID_FIELD_IN_PARAMETER_LIST),
            _ => Err(UNSUPPORTED_TARGET),
        }
    }
}

/// One end of a copy.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Place {
    pub(crate) disk: Naa,
    pub(crate) lba: u64,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct Segment {
    pub(crate) from: Place,
    pub(crate) to: Place,
    pub(crate) blocks: u64,
}

fn require(condition: bool, otherwise: Sense) -> Result<(), Sense> {
    condition.then_some(()).ok_or(otherwise)
}

impl Segment {
    /// Refuses a list with the sense that LIO would give.
    pub(crate) fn parse(list: &[u8]) -> Result<Self, Sense> {
        const BLOCK_TO_BLOCK: u64 = 0x02;
        const MAX_INDEX: usize = 0x7ff;
        let (too_short, invalid) = (PARAMETER_LIST_LENGTH_ERROR, INVALID_FIELD_IN_PARAMETER_LIST);

        let (header, rest) = list.split_at_checked(HEADER_LEN).ok_or(too_short)?;
        let (targets, segments) = (be::<2>(header, 2) as usize, be::<4>(header, 8) as usize);
        let len = targets.saturating_add(segments);
        require(len <= MAX_DESCRIPTORS_LEN, too_short)?;
        require(be::<4>(header, 12) == 0, invalid)?;
        let descriptors = rest.get(..len).and_then(|it| it.split_at_checked(targets));
        let (targets, segment) = descriptors.ok_or(too_short)?;

        require(segment.len() % SEGMENT_LEN == 0, UNSUPPORTED_SEGMENT)?;
        require(segment.len() <= SEGMENT_LEN, TOO_MANY_SEGMENTS)?;
        require(!segment.is_empty(), invalid)?;
        require(be::<1>(segment, 0) == BLOCK_TO_BLOCK, UNSUPPORTED_SEGMENT)?;
        let (from, to) = (be::<2>(segment, 4) as usize, be::<2>(segment, 6) as usize);
        let is_whole = be::<2>(segment, 2) == (SEGMENT_LEN - 4) as u64;
        require(is_whole && from.max(to) <= MAX_INDEX, invalid)?;

        require(targets.len() % TARGET_LEN == 0, UNSUPPORTED_TARGET)?;
        require(targets.len() <= 2 * TARGET_LEN, TOO_MANY_TARGETS)?;
        let disks = || targets.chunks_exact(TARGET_LEN).map(Naa::parse);
        disks().try_for_each(|disk| disk.map(drop))?;
        let place = |index, offset| {
            let disk = disks().nth(index).ok_or(COPY_TARGET_NOT_REACHABLE)??;
            let lba = be::<8>(segment, offset);
            Ok::<_, Sense>(Place { disk, lba })
        };
        Ok(Self {
            from: place(from, 12)?,
            to: place(to, 20)?,
            blocks: be::<2>(segment, 10),
        })
    }
}
