// SPDX-License-Identifier: GPL-2.0

//! A channel's data buffers.
//!
//! Buffers are zeroed when they enter the pool, and never serve another channel. So a backend that
//! reports success without filling one shows the initiator nothing but that channel's own data.

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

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
            AllocMode,
            DataBuffer,
            Device, //
        }, //
    },
    srpt::{
        nexus::Trim,
        policy::{
            count_map::{
                CountEntry,
                CountMap, //
            },
            memory::{
                Grant,
                SizeClass,
                Usage,
                LUN_BYTES, //
            }, //
        },
        proto::limits::{
            MAX_CREDITS,
            MAX_TRANSFER, //
        },
        stats::MemCharge, //
    }, //
};

const CLASSES: usize = SizeClass::of(MAX_TRANSFER as usize, PAGE_SIZE).index + 1;
/// A buffer outlives its command while its data is on the wire, and an initiator sends no new
/// command before it has that. Up to 256 KiB of them, of two pages each, are not noticed at once.
const LUNS: usize = 2 * MAX_CREDITS as usize;

/// Where a pool gets its buffers.
pub(crate) trait Source {
    type Buffer;

    fn allocate(&self, capacity: usize, mode: AllocMode) -> Option<Self::Buffer>;
    fn capacity(buffer: &Self::Buffer) -> usize;
    fn machine_bytes(&self) -> usize;
    fn available_bytes(&self) -> usize;
}

impl Source for Device {
    type Buffer = DataBuffer;

    fn allocate(&self, capacity: usize, mode: AllocMode) -> Option<DataBuffer> {
        DataBuffer::new(self, capacity, mode).ok()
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
pub(crate) type ChargedLun = Option<u64>;
/// The account of all LUNs that are not mapped.
pub(crate) const UNMAPPED: u64 = u64::MAX;

/// Why a command cannot have its memory now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum BufferError {
    /// It has to wait for earlier commands of its LUN.
    Limit,
    /// The machine is out of memory.
    Memory,
}

impl From<kernel::alloc::AllocError> for BufferError {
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
struct Inner<B> {
    classes: [Class<B>; CLASSES],
    luns: CountMap<KVec<CountEntry>>,
}

pub(crate) struct BufferPool<S: Source> {
    inner: KBox<Inner<S::Buffer>>,
    /// How many buffers are idle.
    idle: usize,
    /// The capacity of all buffers, idle or not.
    charge: MemCharge,
    source: S,
}

impl<S: Source> BufferPool<S> {
    pub(crate) fn new(source: S, charge: MemCharge) -> Result<Self> {
        let inner = Inner {
            classes: core::array::from_fn(|_| Class {
                idle: KVec::new(),
                unused: 0,
            }),
            luns: CountMap::new(KVec::from_elem(CountEntry::default(), LUNS, GFP_KERNEL)?),
        };
        Ok(Self {
            inner: KBox::new(inner, GFP_KERNEL)?,
            idle: 0,
            charge,
            source,
        })
    }

    /// Frees the idle buffers, and leaves the count of the others to the caller.
    pub(crate) fn into_charge(self) -> MemCharge {
        self.charge
    }

    #[inline]
    pub(crate) fn has_idle_buffers(&self) -> bool {
        self.idle > 0
    }

    /// A buffer for `len` bytes, which has to come back through [`BufferPool::put`].
    ///
    /// An account gets its allowance beyond the limits only if it `lun_is_mapped`: the caller
    /// knows that it is a mapped LUN or [`UNMAPPED`]. Otherwise a peer could make up more.
    #[inline(always)]
    pub(crate) fn take(
        &mut self,
        len: u32,
        charged_lun: ChargedLun,
        lun_is_mapped: bool,
    ) -> Result<S::Buffer, BufferError> {
        let size = SizeClass::of(len as usize, PAGE_SIZE);
        let class = self
            .inner
            .classes
            .get_mut(size.index)
            .ok_or(BufferError::Memory)?;
        let buffer = match class.idle.pop() {
            Some(buffer) => {
                class.unused = class.unused.min(class.idle.len());
                self.idle = self.idle.saturating_sub(1);
                buffer
            }
            None => self.grow(size.capacity, charged_lun, lun_is_mapped)?,
        };
        if charged_lun.is_some_and(|lun| !self.inner.luns.add(lun, size.capacity)) {
            self.put(buffer, None);
            return Err(BufferError::Memory);
        }
        Ok(buffer)
    }

    fn usage(&self, lun: usize) -> Usage {
        Usage {
            lun,
            channel: self.charge.bytes(),
            driver: self.charge.counter().bytes(),
            machine: self.source.machine_bytes(),
        }
    }

    #[cold]
    fn grow(
        &mut self,
        capacity: usize,
        charged_lun: ChargedLun,
        lun_is_mapped: bool,
    ) -> Result<S::Buffer, BufferError> {
        while !self.usage(0).has_room_for(capacity) {
            let mut classes = self.inner.classes.iter_mut().rev();
            let Some(largest) = classes.find_map(|class| class.idle.pop()) else {
                break;
            };
            self.idle -= 1;
            self.forget(S::capacity(&largest));
        }

        let usage = self.usage(match charged_lun {
            Some(lun) if lun_is_mapped => self.inner.luns.get(lun),
            Some(_) => LUN_BYTES,
            None => 0,
        });
        let mut grant = usage.grant(capacity, || self.source.available_bytes());
        if grant == Grant::Allocate {
            grant = usage.without_memory();
            if let Some(buffer) = self.allocate(capacity, grant == Grant::Refuse) {
                self.charge.set(self.charge.bytes() + capacity);
                return Ok(buffer);
            }
        }
        Err(if grant == Grant::Wait {
            BufferError::Limit
        } else {
            BufferError::Memory
        })
    }

    /// The whole channel waits while this reclaims, and reclaim may be waiting for the channel. So
    /// only a command that has no other way to go on does that, and a small one tries the kernel's
    /// reserves first.
    fn allocate(&mut self, capacity: usize, is_urgent: bool) -> Option<S::Buffer> {
        self.source
            .allocate(capacity, AllocMode::Quick)
            .or_else(|| {
                self.trim(Trim::All);
                let mode = match (is_urgent, capacity <= LUN_BYTES) {
                    (false, _) => AllocMode::Quick,
                    (true, false) => AllocMode::Normal,
                    (true, true) => AllocMode::Reserves,
                };
                self.source.allocate(capacity, mode)
            })
    }

    /// `charged_lun` is the one that the buffer was taken for.
    #[inline(always)]
    pub(crate) fn put(&mut self, buffer: S::Buffer, charged_lun: ChargedLun) {
        let capacity = S::capacity(&buffer);
        if let Some(lun) = charged_lun {
            self.inner.luns.subtract(lun, capacity);
            // Or a LUN that is stuck would get, one by one, what others were given beyond the limit.
            if !self.usage(0).has_room_for(0) {
                return self.forget(capacity);
            }
        }
        let class = self
            .inner
            .classes
            .get_mut(SizeClass::of(capacity, PAGE_SIZE).index);
        match class.map(|class| class.idle.quick_push(buffer, reserves_first())) {
            Some(Ok(())) => self.idle = self.idle.saturating_add(1),
            _ => self.forget(capacity),
        }
    }

    /// Returns the bytes that were freed.
    pub(crate) fn trim(&mut self, trim: Trim) -> usize {
        let mut freed = 0;
        for class in &mut self.inner.classes {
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
        self.charge.set(self.charge.bytes() - bytes);
    }
}
