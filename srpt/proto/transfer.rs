// SPDX-License-Identifier: GPL-2.0

//! An initiator's memory: its descriptors, and a walk over them in steps of any size.

use zerocopy::FromBytes;

use super::{
    request::Flaw,
    wire, //
};

/// The bytes of one descriptor in a table.
pub(crate) const DESCRIPTOR_LEN: usize = size_of::<wire::DirectBuf>();

/// A contiguous range of the initiator's memory.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Descriptor {
    pub(crate) address: u64,
    pub(crate) key: u32,
    pub(crate) len: u32,
}

impl Descriptor {
    pub(super) fn from_wire(buf: &wire::DirectBuf) -> Self {
        Self {
            address: buf.address.get(),
            key: buf.key.get(),
            len: buf.len.get(),
        }
    }

    /// The descriptors in `table`.
    pub(crate) fn list(table: &[u8]) -> impl Iterator<Item = Self> + '_ {
        table
            .chunks_exact(DESCRIPTOR_LEN)
            .filter_map(|entry| wire::DirectBuf::read_from_bytes(entry).ok())
            .map(|buf| Self::from_wire(&buf))
    }
}

/// Checks that `table` has no empty entry and describes exactly `total` bytes.
pub(crate) fn check_table(
    mut table: impl Iterator<Item = Descriptor>,
    total: u32,
) -> Result<(), Flaw> {
    let left = table.try_fold(total, |left, descriptor| match descriptor.len {
        0 => Err(Flaw::EmptyBuffer),
        len => left.checked_sub(len).ok_or(Flaw::WrongTotal),
    })?;
    if left == 0 {
        Ok(())
    } else {
        Err(Flaw::WrongTotal)
    }
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    index: usize,
    /// Bytes done of the descriptor at `index`.
    offset: u32,
    left: u32,
}

impl Cursor {
    /// Starts on the first `len` bytes that a table describes.
    pub(crate) fn new(len: u32) -> Self {
        Self {
            index: 0,
            offset: 0,
            left: len,
        }
    }

    /// The next contiguous range, or `None` at the end.
    pub(crate) fn peek(&self, table: &[Descriptor]) -> Option<Descriptor> {
        let descriptor = table.get(self.index).filter(|_| self.left > 0)?;
        let len = descriptor.len.saturating_sub(self.offset).min(self.left);
        (len > 0).then(|| Descriptor {
            // Whether the address makes sense is for the initiator's adapter to say.
            address: descriptor.address.wrapping_add(self.offset.into()),
            key: descriptor.key,
            len,
        })
    }

    /// Moves past `len` bytes of the range that [`Cursor::peek`] gave.
    pub(crate) fn advance(&mut self, table: &[Descriptor], len: u32) {
        self.left = self.left.saturating_sub(len);
        self.offset = self.offset.saturating_add(len);
        if table.get(self.index).is_some_and(|d| self.offset >= d.len) {
            self.index = self.index.saturating_add(1);
            self.offset = 0;
        }
    }
}
