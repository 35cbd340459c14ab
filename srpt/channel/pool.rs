// SPDX-License-Identifier: GPL-2.0

//! A channel's data buffers.
//!
//! Buffers are zeroed when they enter the pool, and never serve another channel. So a backend that
//! reports success without filling one shows the initiator nothing but that channel's own data.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::status::Trim;
use crate::{
    bindings::{
        kext::shrinker::total_pages,
        rdma::{
            DataBuffer,
            Device,
            Urgency, //
        }, //
    },
    srpt::{
        proto::limits::{
            MAX_CHANNEL_MEMORY,
            MAX_TRANSFER,
            RESERVED_CHANNEL_MEMORY, //
        },
        shared::Shared, //
    }, //
};

/// Capacities are powers of two, from a page up to the longest transfer.
const CLASSES: usize = class(MAX_TRANSFER as usize) + 1;

const fn class(capacity: usize) -> usize {
    (capacity / PAGE_SIZE).trailing_zeros() as usize
}

/// Why a command cannot have its memory now.
#[derive(Clone, Copy)]
pub(super) enum Shortage {
    /// The channel is at its limit, until earlier commands finish.
    Limit,
    /// The system is out of memory, or all channels together are at their limit.
    Memory,
}

#[derive(Default)]
struct Class {
    /// The most recently used is last, and is the next to be used.
    idle: KVec<DataBuffer>,
    /// The fewest that were idle at any time since the last trim.
    unused: usize,
}

pub(super) struct Pool {
    classes: [Class; CLASSES],
    /// How many buffers are idle.
    idle: usize,
    /// The capacity of all buffers, idle or not.
    bytes: usize,
    device: Device,
    shared: Arc<Shared>,
}

impl Pool {
    pub(super) fn new(shared: &Arc<Shared>, device: &Device) -> Self {
        Self {
            classes: Default::default(),
            idle: 0,
            bytes: 0,
            device: device.clone(),
            shared: shared.clone(),
        }
    }

    #[inline]
    pub(super) fn has_idle_buffers(&self) -> bool {
        self.idle > 0
    }

    /// A buffer for `len` bytes, which has to come back through [`Pool::put`].
    #[inline]
    pub(super) fn take(&mut self, len: u32) -> Result<DataBuffer, Shortage> {
        let capacity = (len as usize)
            .max(PAGE_SIZE)
            .checked_next_power_of_two()
            .ok_or(Shortage::Memory)?;
        let class = self
            .classes
            .get_mut(class(capacity))
            .ok_or(Shortage::Memory)?;
        let Some(buffer) = class.idle.pop() else {
            return self.grow(capacity);
        };
        class.unused = class.unused.min(class.idle.len());
        self.idle = self.idle.saturating_sub(1);
        Ok(buffer)
    }

    #[cold]
    fn grow(&mut self, capacity: usize) -> Result<DataBuffer, Shortage> {
        while self.bytes + capacity > MAX_CHANNEL_MEMORY {
            let mut classes = self.classes.iter_mut().rev();
            let largest = classes
                .find_map(|class| class.idle.pop())
                .ok_or(Shortage::Limit)?;
            self.idle -= 1;
            self.forget(largest.capacity());
        }
        let buffer = self.allocate(capacity).or_else(|_| {
            self.trim(Trim::All);
            self.allocate(capacity)
        })?;
        self.bytes += capacity;
        self.shared.pooled.add(capacity, Relaxed);
        Ok(buffer)
    }

    /// All channels together get half of the system's memory. Beyond that, each still gets a little,
    /// so that those which hold the rest cannot starve it.
    fn allocate(&self, capacity: usize) -> Result<DataBuffer, Shortage> {
        let pooled = self.shared.pooled.load(Relaxed);
        let is_scarce = pooled.saturating_add(capacity) / PAGE_SIZE > total_pages() / 2;
        if is_scarce && self.bytes + capacity > RESERVED_CHANNEL_MEMORY {
            return Err(Shortage::Memory);
        }
        DataBuffer::new(&self.device, capacity, Urgency::Normal).map_err(|_| Shortage::Memory)
    }

    #[inline]
    pub(super) fn put(&mut self, buffer: DataBuffer) {
        let capacity = buffer.capacity();
        let class = self.classes.get_mut(class(capacity));
        match class.map(|class| class.idle.push(buffer, GFP_KERNEL)) {
            Some(Ok(())) => self.idle = self.idle.saturating_add(1),
            _ => self.forget(capacity),
        }
    }

    pub(super) fn trim(&mut self, trim: Trim) {
        let mut freed = 0;
        for class in &mut self.classes {
            let keep = match trim {
                Trim::Unused => class.idle.len().saturating_sub(class.unused),
                Trim::All => 0,
            };
            while let Some(buffer) = (class.idle.len() > keep)
                .then(|| class.idle.pop())
                .flatten()
            {
                freed += buffer.capacity();
                self.idle -= 1;
            }
            class.unused = keep;
        }
        self.forget(freed);
        if trim == Trim::All {
            self.shared.reclaimed.add(freed as u64, Relaxed);
        }
    }

    /// Takes buffers that were freed off the books.
    fn forget(&mut self, bytes: usize) {
        self.bytes -= bytes;
        self.shared.pooled.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.forget(self.bytes);
    }
}
