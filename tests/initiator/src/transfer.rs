// SPDX-License-Identifier: GPL-2.0

//! The initiator's memory for one command, with guard bytes around each piece.

use crate::{
    rdma::{Access, Device, Region},
    request::{Buffer, Descriptor},
};
use anyhow::{bail, Result};

/// Fills the memory that the target has no reason to write.
pub const GUARD: u8 = 0xa5;
/// Odd, so that pieces have every alignment.
const GAP: usize = 13;
const MARK: [u8; 4] = *b"DATA";

/// Data that differs with `seed` and the position, and that [`holds_pattern`] knows anywhere.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut data = vec![0; len.next_multiple_of(16)];
    for chunk in data.chunks_exact_mut(16) {
        let noise = u128::from(rng.u64(..)) * 0x1_0000_0001;
        chunk.copy_from_slice(&noise.to_le_bytes());
        chunk[12..].copy_from_slice(&MARK);
    }
    data.truncate(len);
    data
}

pub fn holds_pattern(data: &[u8]) -> bool {
    data.windows(MARK.len()).any(|window| window == MARK)
}

pub fn ensure_same(actual: &[u8], expected: &[u8]) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    let same = actual
        .iter()
        .zip(expected)
        .take_while(|(a, b)| a == b)
        .count();
    let excerpt = |data: &[u8]| data[same..].iter().take(16).copied().collect::<Vec<_>>();
    let (got, wanted) = (excerpt(actual), excerpt(expected));
    bail!(
        "from byte {same} of {}: {got:02x?}, not {wanted:02x?}",
        expected.len()
    )
}

pub struct Transfer {
    region: Region,
    table: Region,
    /// In the order of the data, which is the reverse of their order in memory.
    pub pieces: Vec<Descriptor>,
}

impl Transfer {
    pub fn new(device: &'static Device, lengths: &[usize]) -> Result<Self> {
        Self::with_access(device, lengths, Access::ReadWrite)
    }

    pub fn with_access(device: &'static Device, lengths: &[usize], access: Access) -> Result<Self> {
        let size = lengths.iter().map(|len| len + GAP).sum::<usize>() + GAP;
        let region = Region::new(device, vec![GUARD; size], access)?;
        let (mut address, key) = (region.address() + size as u64, region.remote_key());
        let place = |&len: &usize| {
            address -= (len + GAP) as u64;
            Descriptor {
                address,
                key,
                len: len as u32,
            }
        };
        let pieces: Vec<_> = lengths.iter().map(place).collect();
        let table = Region::new(device, Descriptor::encode_all(&pieces), Access::Read)?;
        Ok(Self {
            region,
            table,
            pieces,
        })
    }

    pub fn len(&self) -> usize {
        self.pieces.iter().map(|piece| piece.len as usize).sum()
    }

    /// Describes the first piece.
    pub fn direct(&self) -> Buffer {
        Buffer::Direct(self.pieces[0])
    }

    /// Describes all pieces in the request. As with ib_srp, there is no table to fetch.
    pub fn indirect(&self) -> Buffer {
        Buffer::list(self.pieces.clone(), self.len() as u32)
    }

    /// Describes all pieces in a table, of which the request holds the first `cached`.
    pub fn external(&self, cached: usize) -> Buffer {
        let cached = self.pieces[..cached].to_vec();
        Buffer::Indirect {
            table: self.table(),
            total: self.len() as u32,
            cached,
        }
    }

    pub fn table(&self) -> Descriptor {
        Descriptor {
            address: self.table.address(),
            key: self.table.remote_key(),
            len: self.table.size() as u32,
        }
    }

    /// Changes a piece, also in the table.
    pub fn set_piece(&mut self, index: usize, piece: Descriptor) {
        self.pieces[index] = piece;
        self.table.write(index * Descriptor::LEN, &piece.encode());
    }

    fn offset(&self, piece: &Descriptor) -> usize {
        (piece.address - self.region.address()) as usize
    }

    /// The memory as it is with `data` in the pieces, and guard bytes everywhere else.
    fn image(&self, mut data: &[u8]) -> Vec<u8> {
        let mut image = vec![GUARD; self.region.size()];
        for piece in &self.pieces {
            let part;
            (part, data) = data.split_at(data.len().min(piece.len as usize));
            if !part.is_empty() {
                image[self.offset(piece)..][..part.len()].copy_from_slice(part);
            }
        }
        image
    }

    pub fn fill(&self, data: &[u8]) {
        self.region.write(0, &self.image(data));
    }

    pub fn data(&self) -> Vec<u8> {
        let read = |piece| self.region.read(self.offset(piece), piece.len as usize);
        self.pieces.iter().map(read).collect::<Vec<_>>().concat()
    }

    /// Checks that the pieces begin with `data`, and that no other byte has changed.
    pub fn expect(&self, data: &[u8]) -> Result<()> {
        ensure_same(&self.region.contents(), &self.image(data))
    }
}
