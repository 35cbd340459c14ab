// SPDX-License-Identifier: GPL-2.0

//! The pool, on a machine whose memory is only counted.

use core::cell::Cell;

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::buffer::{
    BufferError,
    BufferPool,
    ChargedLun,
    Source, //
};
use crate::{
    bindings::rdma::AllocMode,
    srpt::{
        nexus::Trim,
        policy::memory::{
            CHANNEL_BYTES,
            LUN_BYTES, //
        },
        proto::limits::MAX_TRANSFER,
        stats::MemCounter, //
    }, //
};

const MIB: usize = 1 << 20;
const LONGEST: usize = MAX_TRANSFER as usize;
/// A length that counts against its LUN.
const SHORT: usize = 2 * PAGE_SIZE;

struct Machine {
    counter: MemCounter,
    bytes: usize,
    available: Cell<usize>,
    /// The capacity of the buffers that exist.
    used: Cell<usize>,
    /// Allocations fail beyond this, unless they may use the reserves.
    ceiling: Cell<usize>,
    allocations: Cell<u32>,
}

impl Machine {
    fn new(mebibytes: usize) -> Result<Self> {
        Ok(Self {
            counter: MemCounter::new()?,
            bytes: mebibytes * MIB,
            available: Cell::new(mebibytes * MIB),
            used: Cell::new(0),
            ceiling: Cell::new(usize::MAX),
            allocations: Cell::new(0),
        })
    }

    fn channel(&self) -> Result<Channel<'_>> {
        Ok(Channel {
            buffers: BufferPool::new(self, self.counter.charge(0))?,
            held: KVec::new(),
        })
    }

    /// The bytes of all buffers, if the meter has them right.
    fn counted(&self) -> Option<usize> {
        Some(self.used.get()).filter(|&used| used == self.counter.bytes())
    }
}

struct Buffer<'a> {
    machine: &'a Machine,
    capacity: usize,
    mode: AllocMode,
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let used = &self.machine.used;
        used.set(used.get() - self.capacity);
    }
}

impl<'a> Source for &'a Machine {
    type Buffer = Buffer<'a>;

    fn allocate(&self, capacity: usize, mode: AllocMode) -> Option<Buffer<'a>> {
        let used = self.used.get() + capacity;
        if used > self.ceiling.get() && mode != AllocMode::Reserves {
            return None;
        }
        self.used.set(used);
        self.allocations.set(self.allocations.get() + 1);
        Some(Buffer {
            machine: self,
            capacity,
            mode,
        })
    }

    fn capacity(buffer: &Buffer<'a>) -> usize {
        buffer.capacity
    }

    fn machine_bytes(&self) -> usize {
        self.bytes
    }

    fn available_bytes(&self) -> usize {
        self.available.get()
    }
}

/// A pool, and the buffers that are out.
struct Channel<'a> {
    buffers: BufferPool<&'a Machine>,
    held: KVec<(Buffer<'a>, ChargedLun)>,
}

impl Channel<'_> {
    fn request(
        &mut self,
        len: usize,
        charged_lun: ChargedLun,
        lun_is_mapped: bool,
    ) -> Result<(), BufferError> {
        let buffer = self.buffers.take(len as u32, charged_lun, lun_is_mapped)?;
        Ok(self.held.push((buffer, charged_lun), GFP_KERNEL)?)
    }

    fn take(&mut self, len: usize, lun: u64) -> Result<(), BufferError> {
        self.request(len, Some(lun), true)
    }

    /// Takes up to `most` buffers, and returns how many it got.
    fn take_many(&mut self, most: usize, len: usize, lun: u64) -> usize {
        (0..most)
            .take_while(|_| self.take(len, lun).is_ok())
            .count()
    }

    /// Gives LUN 0 all that the channel may hold.
    fn fill(&mut self) -> bool {
        self.take_many(1000, 16 * MIB, 0) == CHANNEL_BYTES / (16 * MIB)
    }

    /// Returns the newest `count` buffers.
    fn put(&mut self, count: usize) {
        for _ in 0..count {
            if let Some((buffer, charged_lun)) = self.held.pop() {
                self.buffers.put(buffer, charged_lun);
            }
        }
    }

    fn newest_is_from_reserves(&self) -> bool {
        let newest = self.held.last();
        newest.is_some_and(|(buffer, _)| buffer.mode == AllocMode::Reserves)
    }
}

#[kunit_tests(srpt_pool)]
mod suite {
    use super::*;

    #[test]
    fn reuses_a_buffer_within_its_class() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        for (lun, len) in (0..).zip([4 * PAGE_SIZE, 2 * PAGE_SIZE + 1, 3 * PAGE_SIZE]) {
            assert_eq!(channel.take(len, lun), Ok(()));
            assert!(!channel.buffers.has_idle_buffers());
            channel.put(1);
            assert!(channel.buffers.has_idle_buffers());
        }
        assert_eq!(machine.allocations.get(), 1);

        assert_eq!(channel.take(2 * PAGE_SIZE, 0), Ok(()));
        assert_eq!(channel.take(4 * PAGE_SIZE + 1, 0), Ok(()));
        assert_eq!(machine.counted(), Some((4 + 2 + 8) * PAGE_SIZE));
        Ok(())
    }

    #[test]
    fn has_a_class_for_the_longest_transfer_and_none_beyond() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert_eq!(channel.take(LONGEST + 1, 0), Err(BufferError::Memory));
        assert_eq!(channel.take(LONGEST, 0), Ok(()));
        channel.put(1);
        assert_eq!(channel.buffers.trim(Trim::All), LONGEST);
        Ok(())
    }

    #[test]
    fn trims_what_was_idle_since_the_last_trim() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert_eq!(channel.take_many(6, SHORT, 0), 6);
        channel.put(5);
        assert_eq!(channel.buffers.trim(Trim::Unused), 0);

        assert_eq!(channel.take_many(2, SHORT, 0), 2);
        channel.put(2);
        assert_eq!(channel.buffers.trim(Trim::Unused), 3 * SHORT);
        assert!(channel.buffers.has_idle_buffers());
        assert_eq!(channel.buffers.trim(Trim::Unused), 2 * SHORT);
        assert!(!channel.buffers.has_idle_buffers());
        assert_eq!(machine.counted(), Some(SHORT));

        channel.put(1);
        assert_eq!(channel.buffers.trim(Trim::All), SHORT);
        assert_eq!(machine.counted(), Some(0));
        Ok(())
    }

    #[test]
    fn makes_a_lun_wait_at_the_limit_until_its_own_buffer_returns() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert!(channel.fill());
        assert_eq!(channel.take(SHORT, 0), Err(BufferError::Limit));
        assert_eq!(machine.counted(), Some(CHANNEL_BYTES));

        // The idle buffer is of another class, and has to make way.
        channel.put(1);
        assert_eq!(channel.take(SHORT, 0), Ok(()));
        assert!(!channel.buffers.has_idle_buffers());
        assert_eq!(machine.counted(), Some(CHANNEL_BYTES - 16 * MIB + SHORT));
        Ok(())
    }

    #[test]
    fn gives_each_lun_its_allowance_beside_a_stuck_one() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert!(channel.fill());
        assert_eq!(channel.take_many(2, LONGEST, 1), 1);
        assert_eq!(channel.take_many(9, LUN_BYTES / 4, 2), 4);
        assert_eq!(channel.take(SHORT, 2), Err(BufferError::Limit));
        channel.put(1);
        assert_eq!(channel.take(LONGEST, 2), Ok(()));
        assert_eq!(channel.request(PAGE_SIZE, None, false), Ok(()));
        Ok(())
    }

    #[test]
    fn keeps_an_allowance_from_the_stuck_lun() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert!(channel.fill());
        assert_eq!(channel.take(16 * MIB, 1), Ok(()));
        channel.put(1);
        assert_eq!(channel.take(16 * MIB, 0), Err(BufferError::Limit));
        assert_eq!(machine.counted(), Some(CHANNEL_BYTES));
        Ok(())
    }

    #[test]
    fn gives_no_allowance_to_a_lun_that_may_be_made_up() -> Result {
        let machine = Machine::new(1024)?;
        let _others = machine.counter.charge(512 * MIB);
        let mut channel = machine.channel()?;
        for lun in 1..10 {
            assert!(channel.request(LONGEST, Some(lun), false).is_err());
        }
        assert_eq!(machine.used.get(), 0);
        assert_eq!(channel.take(LONGEST, 0), Ok(()));
        Ok(())
    }

    #[test]
    fn shares_half_of_the_machine_with_other_channels() -> Result {
        let machine = Machine::new(128)?;
        let (mut first, mut second) = (machine.channel()?, machine.channel()?);
        assert_eq!(first.take_many(48, MIB, 0), 48);
        assert_eq!(second.take_many(48, MIB, 0), 16);
        assert_eq!(machine.counted(), Some(64 * MIB));

        let mut third = machine.channel()?;
        assert_eq!(third.take_many(2, 8 * MIB, 0), 1);
        Ok(())
    }

    #[test]
    fn refuses_an_allowance_that_the_machine_cannot_spare() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert!(channel.fill());
        machine.available.set(LONGEST + machine.bytes / 32 - 1);
        assert_eq!(channel.take(LONGEST, 1), Err(BufferError::Memory));
        machine.available.set(LONGEST + machine.bytes / 32);
        assert_eq!(channel.take(LONGEST, 1), Ok(()));
        Ok(())
    }

    #[test]
    fn frees_idle_buffers_when_an_allocation_fails() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        machine.ceiling.set(8 * MIB);
        assert_eq!(channel.take_many(9, 2 * MIB, 0), 4);
        channel.put(2);
        assert_eq!(channel.take(4 * MIB, 0), Ok(()));
        assert!(!channel.buffers.has_idle_buffers());
        assert_eq!(machine.counted(), Some(8 * MIB));
        Ok(())
    }

    #[test]
    fn uses_the_reserves_only_for_a_small_buffer_that_cannot_wait() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert_eq!(channel.take(LUN_BYTES, 0), Ok(()));
        assert!(!channel.newest_is_from_reserves());

        machine.ceiling.set(0);
        assert_eq!(channel.take(SHORT, 0), Err(BufferError::Limit));
        assert_eq!(channel.take(LUN_BYTES + 1, 1), Err(BufferError::Memory));
        assert_eq!(machine.counted(), Some(LUN_BYTES));
        assert_eq!(channel.take(LUN_BYTES, 1), Ok(()));
        assert!(channel.newest_is_from_reserves());
        assert_eq!(channel.take(SHORT, 1), Err(BufferError::Limit));
        Ok(())
    }

    #[test]
    fn keeps_the_buffer_when_its_books_are_full() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        let refused = (0..1000).find_map(|lun| channel.take(SHORT, lun).err());
        assert_eq!(refused, Some(BufferError::Memory));
        let held = channel.held.len();
        assert_eq!(machine.counted(), Some((held + 1) * SHORT));

        channel.put(held);
        assert_eq!(channel.take(SHORT, 1000), Ok(()));
        assert_eq!(channel.buffers.trim(Trim::All), held * SHORT);
        Ok(())
    }

    #[test]
    fn leaves_the_meter_at_zero() -> Result {
        let machine = Machine::new(1024)?;
        let mut channel = machine.channel()?;
        assert_eq!(channel.take_many(3, MIB, 0), 3);
        channel.put(2);

        let Channel { buffers, held } = channel;
        let mut charge = buffers.into_charge();
        charge.set(MIB);
        assert_eq!(machine.counted(), Some(MIB));
        drop((held, charge));
        assert_eq!(machine.counted(), Some(0));
        Ok(())
    }
}
