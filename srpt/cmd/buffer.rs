// SPDX-License-Identifier: GPL-2.0

//! A channel's data buffers.
//!
//! Buffers are zeroed when they enter the pool, and never serve another channel. So a backend that
//! reports success without filling one shows the initiator nothing but that channel's own data.

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::ioctx::{
    DescFormat,
    Ioctx, //
};
use crate::{
    bindings::{
        kext::{
            memory::{
                available_bytes,
                reserves_first, //
            },
            shrinker::total_pages, //
        },
        rdma::{
            AllocMode,
            DataBuffer,
            Device,
            Payload, //
        }, //
    },
    srpt::{
        policy::{
            count_map::{
                CountEntry,
                CountMap, //
            },
            memory::{
                Grant,
                SizeClass,
                UnusedCount,
                Usage,
                LUN_BYTES, //
            }, //
        },
        proto::{
            limits::{
                MAX_CREDITS,
                MAX_TRANSFER, //
            },
            transfer::DESCRIPTOR_LEN, //
        },
        stats::{
            MemCharge,
            MemCounter, //
        }, //
    }, //
};

const CLASSES: usize = SizeClass::of(MAX_TRANSFER as usize, PAGE_SIZE).index + 1;
/// The room in [`BufferPool::luns`]: a LUN for each credit, and more for the buffers whose RDMA
/// WRITEs are done but not yet reaped. Those are at most 256 KiB, of at least two pages each.
const LUNS: usize = 2 * MAX_CREDITS as usize;

/// The LUN that a buffer is charged to. Commands that charge none never wait: their size and
/// the channel's credits bound them.
pub(crate) type ChargedLun = Option<u64>;
/// Stands for all LUNs that are not mapped.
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

struct Class {
    /// The most recently used is last, and is the next to be used.
    idle: KVec<DataBuffer>,
    unused: UnusedCount,
}

pub(crate) struct BufferPool {
    /// Boxed, since a [`BufferPool`] passes through the stack.
    classes: KBox<[Class; CLASSES]>,
    /// The capacity of the buffers that are charged to each LUN.
    luns: CountMap<KVec<CountEntry>>,
    /// How many buffers are idle.
    idle: usize,
    /// The capacity of all buffers, idle or not.
    charge: MemCharge,
    /// The same, as a part of what the channel's host holds.
    host_charge: MemCharge,
    device: Device,
}

impl BufferPool {
    pub(crate) fn new(device: &Device, charge: MemCharge, host: &MemCounter) -> Result<Self> {
        let class = |_| Class {
            idle: KVec::new(),
            unused: UnusedCount::NONE,
        };
        Ok(Self {
            classes: KBox::new(core::array::from_fn(class), GFP_KERNEL)?,
            luns: CountMap::new(KVec::from_elem((0, 0), LUNS, GFP_KERNEL)?),
            idle: 0,
            charge,
            host_charge: host.charge(0),
            device: device.clone(),
        })
    }

    pub(crate) fn set_host(&mut self, host: &MemCounter) {
        self.host_charge = host.charge(self.charge.bytes());
    }

    /// Frees the idle buffers, and leaves the charge for the others to the caller.
    pub(crate) fn into_charge(self) -> MemCharge {
        self.charge
    }

    #[inline]
    pub(crate) fn has_idle_buffers(&self) -> bool {
        self.idle > 0
    }

    /// Gives a command the buffer for data that is in the initiator's memory, if it has such data.
    ///
    /// `lun_is_mapped` is for [`Usage::lun_bytes`]. It is true if the caller knows that the LUN is
    /// mapped, or has charged the command to [`UNMAPPED`].
    #[inline(always)]
    pub(crate) fn alloc_data(
        &mut self,
        ioctx: &mut Ioctx,
        lun_is_mapped: bool,
    ) -> Result<(), BufferError> {
        if ioctx.desc_format != DescFormat::None {
            let buffer = self.take(ioctx.buffer_len(), ioctx.charged_lun, lun_is_mapped)?;
            ioctx.buffer().set(Payload::Pages(buffer));
        }
        Ok(())
    }

    /// A buffer for the external table of a command, which gets room for the descriptors in that.
    pub(crate) fn alloc_table(&mut self, ioctx: &mut Ioctx) -> Result<DataBuffer, BufferError> {
        let count = ioctx.table_len() as usize / DESCRIPTOR_LEN;
        ioctx.descriptors.reserve(count, reserves_first())?;
        self.take(ioctx.table_len(), None, true)
    }

    /// A buffer with a copy of immediate data.
    pub(super) fn copy_of(&mut self, mut bytes: &[u8]) -> Result<DataBuffer, BufferError> {
        let mut buffer = self.take(bytes.len() as u32, None, true)?;
        for to in buffer.slices(bytes.len()) {
            let (from, rest) = bytes.split_at(to.len());
            to.copy_from_slice(from);
            bytes = rest;
        }
        Ok(buffer)
    }

    /// A buffer for `len` bytes, which has to come back through [`BufferPool::put`].
    #[inline(always)]
    fn take(
        &mut self,
        len: u32,
        lun: ChargedLun,
        lun_is_mapped: bool,
    ) -> Result<DataBuffer, BufferError> {
        let size = SizeClass::of(len as usize, PAGE_SIZE);
        let class = self
            .classes
            .get_mut(size.index)
            .ok_or(BufferError::Memory)?;
        let buffer = match class.idle.pop() {
            Some(buffer) => {
                class.unused.limit_to(class.idle.len());
                self.idle = self.idle.wrapping_sub(1);
                buffer
            }
            None => self.grow(size.capacity, lun, lun_is_mapped)?,
        };
        if lun.is_some_and(|lun| !self.luns.add(lun, size.capacity)) {
            self.put(buffer, None);
            return Err(BufferError::Memory);
        }
        Ok(buffer)
    }

    fn usage(&self, lun: usize) -> Usage {
        Usage {
            lun,
            channel: self.charge.bytes(),
            host: self.host_charge.counter().bytes(),
            driver: self.charge.counter().bytes(),
            machine: total_pages().saturating_mul(PAGE_SIZE),
        }
    }

    #[cold]
    fn grow(
        &mut self,
        capacity: usize,
        lun: ChargedLun,
        lun_is_mapped: bool,
    ) -> Result<DataBuffer, BufferError> {
        while !self.usage(0).has_room_for(capacity) {
            let mut classes = self.classes.iter_mut().rev();
            let Some(largest) = classes.find_map(|class| class.idle.pop()) else {
                break;
            };
            self.idle -= 1;
            self.uncharge(largest.capacity());
        }

        let charged = lun.map(|lun| self.luns.get(lun));
        let usage = self.usage(Usage::lun_bytes(charged, lun_is_mapped));
        let mut grant = usage.grant(capacity, available_bytes);
        if grant == Grant::Allocate {
            grant = usage.without_memory();
            if let Ok(buffer) = self.allocate(capacity, &usage) {
                self.set_charge(self.charge.bytes() + capacity);
                return Ok(buffer);
            }
        }
        Err(match grant {
            Grant::Wait => BufferError::Limit,
            Grant::Allocate | Grant::Refuse => BufferError::Memory,
        })
    }

    /// The whole channel waits while this reclaims, and reclaim may be waiting for the channel. So
    /// only a command that has no other way to go on does that, and a small one tries the kernel's
    /// reserves first.
    fn allocate(&mut self, capacity: usize, usage: &Usage) -> Result<DataBuffer> {
        DataBuffer::new(&self.device, capacity, AllocMode::Quick).or_else(|_| {
            self.trim_all();
            let mode = match usage.without_memory() {
                Grant::Wait => AllocMode::Quick,
                _ if usage.may_use_reserves(capacity) => AllocMode::Reserves,
                _ => AllocMode::Normal,
            };
            DataBuffer::new(&self.device, capacity, mode)
        })
    }

    /// Whether it has so much that [`BufferPool::put`] frees what comes back.
    #[inline]
    pub(crate) fn is_over_limit(&self) -> bool {
        self.charge.bytes() > LUN_BYTES && !self.usage(0).has_room_for(0)
    }

    /// Whether [`BufferPool::put`] would neither free `buffer` nor allocate room for it.
    pub(crate) fn has_room_for(&self, buffer: &DataBuffer) -> bool {
        let class = self
            .classes
            .get(SizeClass::of(buffer.capacity(), PAGE_SIZE).index);
        self.charge.bytes() <= LUN_BYTES
            && class.is_some_and(|it| it.idle.len() < it.idle.capacity())
    }

    /// `lun` is the one that the buffer was charged to.
    #[inline(always)]
    pub(crate) fn put(&mut self, buffer: DataBuffer, lun: ChargedLun) {
        let capacity = buffer.capacity();
        if let Some(lun) = lun {
            self.luns.subtract(lun, capacity);
            // Beyond the limit the buffer is freed. If it became idle, a stuck LUN could take it,
            // and so collect the allowances of the other LUNs one by one.
            if self.is_over_limit() {
                return self.uncharge(capacity);
            }
        }
        let index = SizeClass::of(capacity, PAGE_SIZE).index;
        let Some(Class { idle, .. }) = self.classes.get_mut(index) else {
            return self.uncharge(capacity);
        };
        if let Err(full) = idle.push_within_capacity(buffer) {
            if idle.push(full.0, reserves_first()).is_err() {
                return self.uncharge(capacity);
            }
        }
        self.idle = self.idle.wrapping_add(1);
    }

    /// Frees the buffers that have been idle ever since the last trim. Returns their bytes.
    pub(crate) fn trim_unused(&mut self) -> usize {
        let mut freed = 0;
        for class in self.classes.iter_mut() {
            let keep = class.unused.trim(class.idle.len());
            freed += class
                .idle
                .iter()
                .skip(keep)
                .map(DataBuffer::capacity)
                .sum::<usize>();
            self.idle -= class.idle.len() - keep;
            class.idle.truncate(keep);
        }
        self.uncharge(freed);
        freed
    }

    /// Frees all idle buffers. Returns their bytes.
    pub(crate) fn trim_all(&mut self) -> usize {
        self.classes
            .iter_mut()
            .for_each(|class| class.unused = UnusedCount::ALL);
        self.trim_unused()
    }

    fn uncharge(&mut self, bytes: usize) {
        self.set_charge(self.charge.bytes() - bytes);
    }

    fn set_charge(&mut self, bytes: usize) {
        self.charge.set(bytes);
        self.host_charge.set(bytes);
    }
}
