// SPDX-License-Identifier: GPL-2.0

//! Where in a receive buffer the bytes of a message go.
//!
//! A message may end in data for a disk, its *tail*. The block layer takes that more cheaply if it
//! starts on a page, and a disk with blocks of 4 KiB takes no other. So the adapter scatters the
//! message if it can, as it does for nvmet-rdma: the tail into pages of its own, and the bytes before
//! and after those into a small head. Otherwise the message is in one piece, with its tail on a sector.

use core::ops::Range;

use kernel::{
    prelude::*,
    sizes::SZ_4K,
    sync::Arc, //
};

use crate::bindings::kext::slab::SlabCache;

/// The most scatter entries that a message has.
pub(super) const MAX_PIECES: usize = 3;
const SECTOR: u32 = 512;
/// Also its alignment, so that two heads share no cache line where DMA is not coherent.
const HEAD_LEN: u32 = 128;
const TAIL_ALIGN: u32 = SZ_4K as u32;

/// The memory for the receive buffers of all queues.
pub(crate) struct ReceiveCaches {
    /// The length of the longest message.
    len: u32,
    whole: SlabCache,
    heads: SlabCache,
    /// `None` if `len` is less than [`TAIL_ALIGN`].
    tails: Option<SlabCache>,
}

impl ReceiveCaches {
    /// For messages of up to `len` bytes. The names are those of the slab caches.
    pub(crate) fn new(len: u32, [whole, heads, tails]: [&'static CStr; 3]) -> Result<Arc<Self>> {
        let with_shift = len.checked_add(SECTOR - 1).ok_or(EINVAL)?;
        let tail_len = len - len % TAIL_ALIGN;
        let tails = || SlabCache::new(tails, tail_len, TAIL_ALIGN);
        let this = Self {
            len,
            whole: SlabCache::new(whole, with_shift, SECTOR)?,
            heads: SlabCache::new(heads, HEAD_LEN, HEAD_LEN)?,
            tails: (tail_len > 0).then(tails).transpose()?,
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }
}

/// One of the allocations of a buffer.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// It has the start of the message.
    Head,
    /// It has the tail of a message that is scattered.
    Pages,
}

/// # Invariants
///
/// Each of [`ReceiveLayout::pieces`] lies within an object of the [`ReceiveLayout::cache`] of its
/// part, and none overlaps another. `room` bytes from [`ReceiveLayout::tail_start`] are the bytes of
/// the message from `tail` on, within one piece.
pub(super) struct ReceiveLayout {
    caches: Arc<ReceiveCaches>,
    is_scattered: bool,
    /// Where in its head a message starts.
    shift: u32,
    /// The length of the first piece.
    first: u32,
    len: u32,
    tail: u32,
    /// Zero if messages have no tail.
    room: u32,
}

impl ReceiveLayout {
    /// `tail` is the offset from which a message can be kept. `max_sges` is the adapter's limit.
    pub(super) fn new(caches: &Arc<ReceiveCaches>, tail: Option<u32>, max_sges: u32) -> Self {
        let len = caches.len;
        let (tail, room) = match tail.filter(|&tail| tail < len) {
            Some(tail) => (tail, len - tail),
            None => (0, 0),
        };
        // INVARIANT: `whole` has room for `len` bytes at any `shift`.
        let whole = Self {
            caches: caches.clone(),
            is_scattered: false,
            shift: tail.wrapping_neg() % SECTOR,
            first: len,
            len,
            tail,
            room,
        };
        let in_pages = room.min(caches.tails.as_ref().map_or(0, SlabCache::size));
        if tail == 0 || in_pages == 0 || len - in_pages > HEAD_LEN || max_sges < MAX_PIECES as u32 {
            return whole;
        }
        // INVARIANT: `tails` has room for `in_pages` bytes, and `heads` for the others.
        Self {
            is_scattered: true,
            shift: 0,
            first: tail,
            room: in_pages,
            ..whole
        }
    }

    /// `None` for a part that a buffer does not have.
    pub(super) fn cache(&self, part: Part) -> Option<&SlabCache> {
        match (self.is_scattered, part) {
            (false, Part::Head) => Some(&self.caches.whole),
            (false, Part::Pages) => None,
            (true, Part::Head) => Some(&self.caches.heads),
            (true, Part::Pages) => self.caches.tails.as_ref(),
        }
    }

    /// Keeps the caches for ever, for objects that are never freed.
    pub(super) fn leak(&self) {
        core::mem::forget(self.caches.clone());
    }

    /// The length of the longest message.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// Where the first `len` bytes of a message are, in their order. No range is empty.
    #[inline]
    pub(super) fn pieces(&self, mut len: u32) -> impl Iterator<Item = (Part, Range<usize>)> {
        let in_pages = if self.is_scattered { self.room } else { 0 };
        let all: [_; MAX_PIECES] = [
            (Part::Head, self.shift, self.first),
            (Part::Pages, 0, in_pages),
            (Part::Head, self.first, self.len - self.first - in_pages),
        ];
        all.into_iter().filter_map(move |(part, start, room)| {
            let used = room.min(len);
            len -= used;
            (used > 0).then(|| (part, start as usize..(start + used) as usize))
        })
    }

    /// The offset in its head and the length of the first piece of a message of `len` bytes.
    #[inline(always)]
    pub(super) fn first_piece(&self, len: u32) -> (usize, usize) {
        (self.shift as usize, len.min(self.first) as usize)
    }

    /// Where the tail is, if messages have one.
    pub(super) fn tail_start(&self) -> Option<(Part, usize)> {
        (self.room > 0).then(|| match self.is_scattered {
            true => (Part::Pages, 0),
            false => (Part::Head, (self.shift + self.tail) as usize),
        })
    }

    /// Whether `len` bytes from `offset` in a message are the start of its tail, in one piece.
    #[inline(always)]
    pub(super) fn is_tail(&self, offset: usize, len: usize) -> bool {
        offset == self.tail as usize && len > 0 && len <= self.room as usize
    }

    /// How many bytes a message of `len` has in its second piece, if that is its last.
    #[inline(always)]
    pub(super) fn only_in_pages(&self, len: u32) -> Option<usize> {
        let rest = len.wrapping_sub(self.first);
        (len > self.first && rest <= self.room).then_some(rest as usize)
    }
}
