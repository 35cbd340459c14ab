// SPDX-License-Identifier: GPL-2.0

//! The commands of a sweep: an opcode, a buffer, and fields that derive from a seed.

use super::forms::{self, Kind};
use crate::{request::BLOCK, response::be};
use fastrand::Rng;
use std::{fmt, ops::Range};

/// Commands address the last so many blocks of a disk, or none of its blocks.
pub const WINDOW_BLOCKS: usize = 64;
pub const WINDOW: usize = WINDOW_BLOCKS * BLOCK;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    None,
    In,
    Out,
    Immediate,
}

/// How long the buffer is for what the CDB says.
#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    /// The CDB has a length of zero.
    Zero,
    Short,
    Exact,
    Long,
}

pub type Shape = (Way, Fit);

pub fn shapes() -> impl Iterator<Item = Shape> {
    let fits = |way| [Fit::Zero, Fit::Short, Fit::Exact, Fit::Long].map(|fit| (way, fit));
    let buffers = [Way::In, Way::Out, Way::Immediate]
        .into_iter()
        .flat_map(fits);
    buffers.chain([(Way::None, Fit::Zero), (Way::None, Fit::Short)])
}

/// Bytes that are neither zero, nor the guard, nor the marker. As parameters they are no valid
/// mode page or port group, so they change no device's settings.
fn filler(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    rng.fill(&mut data);
    data.iter_mut().for_each(|byte| *byte = *byte & 0x7f | 0x10);
    data
}

fn put(bytes: &mut [u8], value: u64) {
    let len = bytes.len();
    bytes.copy_from_slice(&value.to_be_bytes()[8 - len..]);
}

/// What a command may know of its LUN.
pub struct Medium {
    pub tape: bool,
    /// The first block of the window.
    pub start: u64,
    /// What the window holds before each command.
    pub contents: Vec<u8>,
}

impl Medium {
    pub fn new(lun: u8, blocks: u64) -> Self {
        Self {
            tape: false,
            start: blocks.saturating_sub(WINDOW_BLOCKS as u64),
            contents: filler(&mut Rng::with_seed(lun.into()), WINDOW),
        }
    }
}

pub struct Command {
    pub kind: Kind,
    pub cdb: Vec<u8>,
    pub way: Way,
    /// The length of the buffer.
    pub len: usize,
    /// What a data-out buffer holds.
    pub data: Vec<u8>,
    /// The number of bytes that the CDB speaks of.
    pub nominal: usize,
    /// The bytes of the window that it names, which may end beyond the window.
    pub extent: Range<usize>,
}

impl Command {
    /// A command that the sweep needs for its own ends.
    pub fn plain(cdb: &[u8], way: Way, len: usize) -> Self {
        Self {
            kind: Kind::Action,
            cdb: cdb.to_vec(),
            way,
            len,
            data: Vec::new(),
            nominal: len,
            extent: 0..0,
        }
    }

    pub fn bare(cdb: &[u8]) -> Self {
        Self::plain(cdb, Way::None, 0)
    }

    pub fn read_capacity() -> Self {
        Self::plain(&[0x25, 0, 0, 0, 0, 0, 0, 0, 0, 0], Way::In, 8)
    }

    pub fn sending(cdb: &[u8], data: &[u8]) -> Self {
        Self {
            data: data.to_vec(),
            ..Self::plain(cdb, Way::Out, data.len())
        }
    }

    pub fn seeded(rng: &mut Rng, opcode: u8, (way, fit): Shape, medium: &Medium) -> Self {
        let form = forms::form(opcode, medium.tape);
        let mut cdb = vec![0; forms::cdb_len(opcode)];
        if form.kind == Kind::Unknown {
            rng.fill(&mut cdb);
        }
        let head = pick(rng, form.heads);
        cdb[0] = opcode;
        cdb[1..][..head.len()].copy_from_slice(head);

        // The longest are for RDMA alone: immediate data ends at 8 KiB.
        let choices = if way == Way::Immediate { 5 } else { 7 };
        let blocks = pick(rng, &[1, 2, 8, 9, 15, 17, 32][..choices]);
        let count = match form.kind {
            _ if fit == Fit::Zero => 0,
            Kind::CompareAndWrite => pick(rng, &[1, 1, 1, 2]),
            Kind::Record => blocks * BLOCK,
            Kind::Unmap => 24,
            _ if opcode == forms::RESERVE_OUT => 24,
            _ if !form.lba.is_empty() => blocks,
            _ if form.count.is_empty() => 8,
            _ if form.count.len() == 1 => pick(rng, &[4, 24, 255]),
            _ => pick(rng, &[4, 24, 255, 1024, 5000]),
        };
        let nominal = match form.kind {
            Kind::WriteSame => BLOCK,
            Kind::CompareAndWrite => 2 * count * BLOCK,
            _ if !form.lba.is_empty() => count * BLOCK,
            _ => count,
        };
        let len = match fit {
            _ if way == Way::None => 0,
            Fit::Zero => pick(rng, &[24, BLOCK]),
            Fit::Short if nominal > BLOCK => nominal - pick(rng, &[1, BLOCK]),
            Fit::Short => pick(rng, &[1, nominal - 1]),
            Fit::Exact => nominal,
            Fit::Long => nominal + pick(rng, &[1, BLOCK]),
        };

        let blocks = if form.lba.is_empty() { blocks } else { count };
        let last = WINDOW_BLOCKS - blocks;
        let first = match rng.u8(..12) {
            0 => last,
            1 => last + 1,
            _ => rng.usize(..last),
        };
        let lba = medium.start + first as u64;
        put(&mut cdb[form.lba], lba);
        put(&mut cdb[form.count], count as u64);

        let mut command = Self {
            kind: form.kind,
            cdb,
            way,
            len,
            data: Vec::new(),
            nominal,
            extent: first * BLOCK..(first + blocks) * BLOCK,
        };
        if command.sends() {
            command.data = filler(rng, len);
            let start = command.parameters(rng, medium);
            let both = command.data.iter_mut().zip(start);
            both.for_each(|(to, from)| *to = from);
        }
        command
    }

    /// How its data must begin for the command to have an effect.
    fn parameters(&self, rng: &mut Rng, medium: &Medium) -> Vec<u8> {
        let mut list = vec![0; 24];
        match self.kind {
            Kind::CompareAndWrite if rng.u8(..4) > 0 => {
                let stored = medium.contents.get(self.extent.clone());
                return stored.unwrap_or_default().to_vec();
            }
            Kind::Unmap => {
                put(&mut list[..4], 0x0016_0010);
                let lba = medium.start + (self.extent.start / BLOCK) as u64;
                put(&mut list[8..16], lba);
                put(&mut list[16..20], (self.extent.len() / BLOCK) as u64);
            }
            _ if self.opcode() == forms::RESERVE_OUT => put(&mut list[8..16], 0x1234),
            _ => list.clear(),
        }
        list
    }

    /// Flips a bit outside the fields that say which command it is and where its data goes.
    pub fn disturb(&mut self, rng: &mut Rng) {
        let form = forms::form(self.opcode(), false);
        let index = rng.usize(1..self.cdb.len());
        let identifies = self.opcode() == forms::VARIABLE && (7..10).contains(&index);
        if !form.lba.contains(&index) && !form.count.contains(&index) && !identifies {
            self.cdb[index] ^= 1 << rng.u8(..8);
        }
    }

    pub fn opcode(&self) -> u8 {
        self.cdb[0]
    }

    pub fn sends(&self) -> bool {
        matches!(self.way, Way::Out | Way::Immediate)
    }

    pub fn has_wrong_direction(&self) -> bool {
        self.kind == Kind::Read && self.sends() || self.kind.writes() && self.way == Way::In
    }

    /// The byte with UNMAP, IMMED and the like.
    pub fn flags(&self) -> u8 {
        self.cdb[if self.opcode() == forms::VARIABLE {
            10
        } else {
            1
        }]
    }

    /// Whether the CDB's length field is zero.
    pub fn is_empty(&self) -> bool {
        be(&self.cdb[forms::form(self.opcode(), false).count]) == 0
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} with {:?} {}", hex(&self.cdb), self.way, self.len)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digits: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    digits.join(" ")
}
