// SPDX-License-Identifier: GPL-2.0

//! An initiator's memory: its descriptors, and a walk over them in steps of any size.

use zerocopy::FromBytes;

use super::{
    error::ParseError,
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
            .filter_map(|entry| wire::DirectBuf::ref_from_bytes(entry).ok())
            .map(Self::from_wire)
    }
}

/// Checks that `table` describes at least `total` bytes. A command's buffer is the first `total`.
pub(crate) fn check_table(
    table: impl Iterator<Item = Descriptor>,
    total: u32,
) -> Result<(), ParseError> {
    match table.fold(total, |left, entry| left.saturating_sub(entry.len)) {
        0 => Ok(()),
        _ => Err(ParseError::WrongTotal),
    }
}

/// How far a transfer has come.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cursor {
    index: usize,
    /// Bytes done of the first descriptor from `index` on that is not empty.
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

    /// The descriptor that has the next byte, and its index. Empty ones are passed over.
    fn current<'a>(&self, table: &'a [Descriptor]) -> Option<(usize, &'a Descriptor)> {
        let mut index = self.index;
        while table.get(index)?.len == 0 {
            index = index.wrapping_add(1);
        }
        Some((index, table.get(index)?))
    }

    /// The next contiguous range, which is never empty, or `None` at the end.
    pub(crate) fn peek(&self, table: &[Descriptor]) -> Option<Descriptor> {
        if self.left == 0 {
            return None;
        }
        let (_, descriptor) = self.current(table)?;
        Some(Descriptor {
            // Whether the address makes sense is for the initiator's adapter to say.
            address: descriptor.address.wrapping_add(self.offset.into()),
            key: descriptor.key,
            len: descriptor.len.saturating_sub(self.offset).min(self.left),
        })
    }

    /// Moves past `len` bytes of the range that [`Cursor::peek`] gave.
    pub(crate) fn advance(&mut self, table: &[Descriptor], len: u32) {
        self.left = self.left.saturating_sub(len);
        if self.left == 0 {
            return;
        }
        self.offset = self.offset.saturating_add(len);
        if let Some((index, _)) = self.current(table).filter(|(_, d)| self.offset >= d.len) {
            self.index = index.saturating_add(1);
            self.offset = 0;
        }
    }
}
