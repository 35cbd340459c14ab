// SPDX-License-Identifier: GPL-2.0

//! What a command of SBC does to a disk, and to which blocks.

use crate::bindings::scsi::cdb::be;

/// The blocks from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Extent {
    pub(crate) const ALL: Self = Self::new(0, Self::RESERVATIONS.start);
    /// A block that no disk has, and that stands for its persistent reservations.
    const RESERVATIONS: Self = Self::new(u64::MAX - 1, 1);
    pub(crate) const NONE: Self = Self::new(0, 0);

    #[inline]
    pub(crate) const fn new(start: u64, blocks: u64) -> Self {
        let end = start.saturating_add(blocks);
        Self { start, end }
    }

    #[inline]
    pub(crate) fn blocks(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    /// Neither may be empty.
    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    /// From the first to the last block of the two.
    pub(crate) fn hull(self, other: Self) -> Self {
        match (self.blocks(), other.blocks()) {
            (_, 0) => self,
            (0, _) => other,
            _ => Self {
                start: self.start.min(other.start),
                end: self.end.max(other.end),
            },
        }
    }

    /// The hull of some block descriptors of an UNMAP.
    pub(crate) fn of_unmap(descriptors: &[u8]) -> Self {
        descriptors
            .chunks_exact(16)
            .map(|it| Self::new(be::<8>(it, 0), be::<4>(it, 8)))
            .fold(Self::NONE, Self::hull)
    }
}

/// Where the parameter list of an UNMAP can have block descriptors.
pub(crate) const UNMAP_DESCRIPTORS: core::ops::Range<usize> = 8..8 + (1 << 16);

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Operation {
    /// It neither changes nor flushes blocks.
    #[default]
    ReadOrOther,
    Flush,
    Write,
    /// It has to reach the medium, but has no FUA bit.
    WriteAndVerify,
    WriteSame,
    /// WRITE SAME with the UNMAP bit.
    Discard,
    /// The blocks are in its parameter list; see [`Extent::of_unmap`].
    Unmap,
    CompareAndWrite,
    /// EXTENDED COPY. The disk and the blocks are in its parameter list.
    Copy,
    /// It may change any block, and LIO does not emulate it.
    Format,
    /// PERSISTENT RESERVE OUT. In LIO, two that remove each other's keys spin for ever.
    Reserve,
    /// Any write, once the driver has found its LUN read-only.
    Protected,
}

/// A CDB, read as one for a disk.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct BlockCommand {
    pub(crate) operation: Operation,
    /// Whether its data has to be on the medium at its end, whatever cache there is.
    pub(crate) fua: bool,
    /// What it may change.
    pub(crate) extent: Extent,
}

impl BlockCommand {
    #[inline(always)]
    pub(crate) fn parse(cdb: &[u8]) -> Self {
        use Operation::*;
        /// FUA for a write, and UNMAP for WRITE SAME.
        const FLAG: u64 = 0x08;

        let ten = || (be::<4>(cdb, 2), be::<2>(cdb, 7), be::<1>(cdb, 1));
        let twelve = || (be::<4>(cdb, 2), be::<4>(cdb, 6), be::<1>(cdb, 1));
        let sixteen = || (be::<8>(cdb, 2), be::<4>(cdb, 10), be::<1>(cdb, 1));
        let thirty_two = || (be::<8>(cdb, 12), be::<4>(cdb, 28), be::<1>(cdb, 10));
        let (none, all) = ((0, 0, 0), (0, Extent::ALL.end, 0));

        let (operation, (lba, blocks, flags)) = match be::<1>(cdb, 0) {
            0x0a => match (be::<3>(cdb, 1) & 0x1f_ffff, be::<1>(cdb, 4)) {
                (lba, 0) => (Write, (lba, 256, 0)),
                (lba, blocks) => (Write, (lba, blocks, 0)),
            },
            0x2a => (Write, ten()),
            0xaa => (Write, twelve()),
            // WRITE, ORWRITE, WRITE STREAM and WRITE ATOMIC. The last two have a length of two bytes,
            // but LIO reads all four.
            0x8a | 0x8b | 0x9a | 0x9c => (Write, sixteen()),
            0x2e => (WriteAndVerify, ten()),
            0xae => (WriteAndVerify, twelve()),
            0x8e => (WriteAndVerify, sixteen()),
            0x41 => (WriteSame, ten()),
            0x93 => (WriteSame, sixteen()),
            0x89 => (
                CompareAndWrite,
                (be::<8>(cdb, 2), be::<1>(cdb, 13), be::<1>(cdb, 1)),
            ),
            0x35 | 0x91 => (Flush, none),
            0x42 => (Unmap, all),
            0x83 => (Copy, all),
            0x5f => (Reserve, (Extent::RESERVATIONS.start, 1, 0)),
            // FORMAT UNIT, REASSIGN BLOCKS, WRITE LONG, SANITIZE and SERVICE ACTION OUT (16).
            0x04 | 0x07 | 0x3f | 0x48 | 0x9f => (Format, all),
            0x7f => match be::<2>(cdb, 8) {
                // WRITE, ORWRITE, WRITE ATOMIC and WRITE STREAM.
                0x0b | 0x0e | 0x0f | 0x10 => (Write, thirty_two()),
                0x0c => (WriteAndVerify, thirty_two()),
                0x0d => (WriteSame, thirty_two()),
                // WRITE SCATTERED.
                0x11 => (Format, all),
                _ => return Self::default(),
            },
            _ => return Self::default(),
        };
        let has_flag = flags & FLAG != 0;
        let (operation, fua, blocks) = match operation {
            WriteAndVerify => (operation, true, blocks),
            // A length of zero means the rest of the disk.
            WriteSame => (
                if has_flag { Discard } else { WriteSame },
                false,
                if blocks == 0 {
                    Extent::ALL.end.saturating_sub(lba)
                } else {
                    blocks
                },
            ),
            _ => (operation, has_flag, blocks),
        };
        Self {
            operation,
            fua,
            extent: Extent::new(lba, blocks),
        }
    }
}
