// SPDX-License-Identifier: GPL-2.0

//! A channel's data buffers.
//!
//! Buffers are zeroed when they enter the pool, and never serve another channel. So a backend that
//! reports success without filling one shows the initiator nothing but that channel's own data.

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::status::Trim;
use crate::{
    bindings::{
        kext::{
            memory::{
                available_bytes,
                reserves_first, //
            },
            shrinker::total_pages,
            vec::QuickPush, //
        },
        rdma::{
            DataBuffer,
            Device,
            Urgency, //
        }, //
    },
    srpt::{
        meter::Share,
        proto::limits::{
            MAX_CREDITS,
            MAX_TRANSFER, //
        },
        rules::{
            memory::{
                Grant,
                SizeClass,
                Usage,
                LUN_BYTES, //
            },
            tally::{
                Sum,
                Tally, //
            }, //
        }, //
    }, //
};

const CLASSES: usize = SizeClass::of(MAX_TRANSFER as usize, PAGE_SIZE).index + 1;
/// A buffer outlives its command while its data is on the wire, and an initiator sends no new
/// command before it has that. Up to 256 KiB of them, of two pages each, are not noticed at once.
const LUNS: usize = 2 * MAX_CREDITS as usize;

/// Where a pool gets its buffers.
pub(super) trait Source {
    type Buffer;

    fn allocate(&self, capacity: usize, urgency: Urgency) -> Option<Self::Buffer>;
    fn capacity(buffer: &Self::Buffer) -> usize;
    fn machine_bytes(&self) -> usize;
    fn available_bytes(&self) -> usize;
}

impl Source for Device {
    type Buffer = DataBuffer;

    fn allocate(&self, capacity: usize, urgency: Urgency) -> Option<DataBuffer> {
        DataBuffer::new(self, capacity, urgency).ok()
    }

    #[inline]
    fn capacity(buffer: &DataBuffer) -> usize {
        buffer.capacity()
    }

    fn machine_bytes(&self) -> usize {
        total_pages().saturating_mul(PAGE_SIZE)
    }

    fn available_bytes(&self) -> usize {
        available_bytes()
    }
}

/// The LUN that a buffer counts against. Those that count against none never wait: their size and
/// the channel's credits bound them.
pub(super) type Account = Option<u64>;
/// The account of all LUNs that are not mapped.
pub(super) const UNMAPPED: u64 = u64::MAX;

/// Why a command cannot have its memory now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shortage {
    /// It has to wait for earlier commands of its LUN.
    Limit,
    /// The machine is out of memory.
    Memory,
}

impl From<kernel::alloc::AllocError> for Shortage {
    fn from(_: kernel::alloc::AllocError) -> Self {
        Self::Memory
    }
}

struct Class<B> {
    /// The most recently used is last, and is the next to be used.
    idle: KVec<B>,
    /// The fewest that were idle at any time since the last trim.
    unused: usize,
}

/// The parts of a pool that are too large for the stack.
struct Books<B> {
    classes: [Class<B>; CLASSES],
    luns: Tally<KVec<Sum>>,
}

pub(super) struct Pool<S: Source> {
    books: KBox<Books<S::Buffer>>,
    /// How many buffers are idle.
    idle: usize,
    /// The capacity of all buffers, idle or not.
    share: Share,
    source: S,
}

impl<S: Source> Pool<S> {
    pub(super) fn new(source: S, share: Share) -> Result<Self> {
        let books = Books {
            classes: core::array::from_fn(|_| Class {
                idle: KVec::new(),
                unused: 0,
            }),
            luns: Tally::new(KVec::from_elem(Sum::default(), LUNS, GFP_KERNEL)?),
        };
        Ok(Self {
            books: KBox::new(books, GFP_KERNEL)?,
            idle: 0,
            share,
            source,
        })
    }

    /// Frees the idle buffers, and leaves the count of the others to the caller.
    pub(super) fn into_share(self) -> Share {
        self.share
    }

    #[inline]
    pub(super) fn has_idle_buffers(&self) -> bool {
        self.idle > 0
    }

    /// A buffer for `len` bytes, which has to come back through [`Pool::put`].
    ///
    /// An account gets its allowance beyond the limits only if it `is_vouched_for`: the caller
    /// knows that it is a mapped LUN or [`UNMAPPED`]. Otherwise a peer could make up more.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        len: u32,
        account: Account,
        is_vouched_for: bool,
    ) -> Result<S::Buffer, Shortage> {
        let size = SizeClass::of(len as usize, PAGE_SIZE);
        let class = self
            .books
            .classes
            .get_mut(size.index)
            .ok_or(Shortage::Memory)?;
        let buffer = match class.idle.pop() {
            Some(buffer) => {
                class.unused = class.unused.min(class.idle.len());
                self.idle = self.idle.saturating_sub(1);
                buffer
            }
            None => self.grow(size.capacity, account, is_vouched_for)?,
        };
        if account.is_some_and(|lun| !self.books.luns.add(lun, size.capacity)) {
            self.put(buffer, None);
            return Err(Shortage::Memory);
        }
        Ok(buffer)
    }

    fn usage(&self, lun: usize) -> Usage {
        Usage {
            lun,
            channel: self.share.bytes(),
            driver: self.share.meter().bytes(),
            machine: self.source.machine_bytes(),
        }
    }

    #[cold]
    fn grow(
        &mut self,
        capacity: usize,
        account: Account,
        is_vouched_for: bool,
    ) -> Result<S::Buffer, Shortage> {
        while !self.usage(0).has_room_for(capacity) {
            let mut classes = self.books.classes.iter_mut().rev();
            let Some(largest) = classes.find_map(|class| class.idle.pop()) else {
                break;
            };
            self.idle -= 1;
            self.forget(S::capacity(&largest));
        }

        let usage = self.usage(match account {
            Some(lun) if is_vouched_for => self.books.luns.get(lun),
            Some(_) => LUN_BYTES,
            None => 0,
        });
        let mut grant = usage.grant(capacity, || self.source.available_bytes());
        if grant == Grant::Allocate {
            grant = usage.without_memory();
            if let Some(buffer) = self.allocate(capacity, grant == Grant::Refuse) {
                self.share.set(self.share.bytes() + capacity);
                return Ok(buffer);
            }
        }
        Err(if grant == Grant::Wait {
            Shortage::Limit
        } else {
            Shortage::Memory
        })
    }

    /// The whole channel waits while this reclaims, and reclaim may be waiting for the channel. So
    /// only a command that has no other way to go on does that, and a small one tries the kernel's
    /// reserves first.
    fn allocate(&mut self, capacity: usize, is_urgent: bool) -> Option<S::Buffer> {
        self.source.allocate(capacity, Urgency::Quick).or_else(|| {
            self.trim(Trim::All);
            let urgency = match (is_urgent, capacity <= LUN_BYTES) {
                (false, _) => Urgency::Quick,
                (true, false) => Urgency::Normal,
                (true, true) => Urgency::Reserves,
            };
            self.source.allocate(capacity, urgency)
        })
    }

    /// `account` is the one that the buffer was taken for.
    #[inline(always)]
    pub(super) fn put(&mut self, buffer: S::Buffer, account: Account) {
        let capacity = S::capacity(&buffer);
        if let Some(lun) = account {
            self.books.luns.subtract(lun, capacity);
            // Or a LUN that is stuck would get, one by one, what others were given beyond the limit.
            if !self.usage(0).has_room_for(0) {
                return self.forget(capacity);
            }
        }
        let class = self
            .books
            .classes
            .get_mut(SizeClass::of(capacity, PAGE_SIZE).index);
        match class.map(|class| class.idle.quick_push(buffer, reserves_first())) {
            Some(Ok(())) => self.idle = self.idle.saturating_add(1),
            _ => self.forget(capacity),
        }
    }

    /// Returns the bytes that were freed.
    pub(super) fn trim(&mut self, trim: Trim) -> usize {
        let mut freed = 0;
        for class in &mut self.books.classes {
            let keep = match trim {
                Trim::Unused => class.idle.len().saturating_sub(class.unused),
                Trim::All => 0,
            };
            freed += class.idle.iter().skip(keep).map(S::capacity).sum::<usize>();
            self.idle -= class.idle.len() - keep;
            class.idle.truncate(keep);
            class.unused = keep;
        }
        self.forget(freed);
        freed
    }

    /// Takes buffers that were freed off the books.
    fn forget(&mut self, bytes: usize) {
        self.share.set(self.share.bytes() - bytes);
    }
}
