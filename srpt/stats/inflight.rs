// SPDX-License-Identifier: GPL-2.0

//! Where a channel's requests are, since when, and what they may change, for readers that do not
//! have them.

use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Release, //
    }, //
};

use crate::{
    bindings::kext::{
        flex::{
            Element,
            Flex, //
        },
        once::Once, //
    },
    srpt::proto::limits::MAX_CREDITS, //
};

/// A request that is older than this many seconds is stuck.
pub(crate) const STUCK_SECONDS: u64 = 30;

/// What a request is waiting for.
#[derive(Clone, Copy)]
pub(crate) enum Leg {
    Memory = 1,
    /// Its data or its descriptors, from the initiator.
    Fetch,
    /// Earlier requests, or writes of other channels.
    Order,
    /// LIO's checks, or its answer.
    Core,
    Thread,
    InBackend,
    /// Room in the send queue.
    Response,
}

/// A bit for each slot.
pub(crate) type SlotSet = u128;
static_assert!(MAX_CREDITS <= SlotSet::BITS);

/// No device has this ID.
const NO_DEVICE: u64 = u64::MAX;

const LEG_BITS: u32 = 3;
const LEG_NAMES: [&str; 1 << LEG_BITS] = [
    "none", "memory", "fetch", "order", "lio", "thread", "backend", "response",
];

struct Entry {
    is_taken: Atomic<bool>,
    /// The time of arrival above a [`Leg`], or zero. They are read together.
    stamp: Atomic<u64>,
    lun: Atomic<u64>,
    tag: Atomic<u64>,
    /// What it may change, from the moment that it can reach its backend.
    dirty_device: Atomic<u64>,
    /// The time of arrival of the last request here that was found stuck, plus one.
    stuck: Atomic<u64>,
}

/// A request as a reader has seen it.
#[derive(Clone, Copy)]
pub(crate) struct CmdSnapshot {
    pub(crate) lun: u64,
    /// On the channel's clock.
    pub(crate) arrival: u64,
    pub(crate) stage: &'static str,
}

/// A slot for each request that a channel can have. The header counts those that have been used.
pub(crate) struct InflightTable(Flex<Atomic<usize>, Entry>);

impl InflightTable {
    pub(crate) fn new() -> Result<Self> {
        let slot = |_, &()| {
            Ok::<_, Error>(Entry {
                is_taken: Atomic::new(false),
                stamp: Atomic::new(0),
                lun: Atomic::new(0),
                tag: Atomic::new(0),
                dirty_device: Atomic::new(NO_DEVICE),
                stuck: Atomic::new(0),
            })
        };
        let used = Ok::<_, Error>(Atomic::new(0));
        Flex::new(used, &[(); MAX_CREDITS as usize], slot).map(Self)
    }

    /// For one caller at a time.
    pub(crate) fn claim(&self) -> Option<InflightSlot> {
        let slots = self.0.elements();
        let index = slots.iter().position(|slot| !slot.is_taken.load(Acquire))?;
        self.0.write_once(self.0.read_once().max(index + 1));
        let slot = self.0.reference(index)?;
        slot.is_taken.write_once(true);
        Some(InflightSlot {
            slot,
            index: index as u32,
            arrival: 0,
        })
    }

    fn busy(&self) -> impl Iterator<Item = (&Entry, CmdSnapshot)> {
        let used = self.0.elements().iter().take(self.0.read_once());
        used.filter_map(|slot| {
            let stamp = Some(slot.stamp.read_once()).filter(|&stamp| stamp != 0)?;
            let snapshot = CmdSnapshot {
                lun: slot.lun.read_once(),
                arrival: stamp >> LEG_BITS,
                stage: LEG_NAMES.get(stamp as usize % LEG_NAMES.len())?,
            };
            Some((slot, snapshot))
        })
    }

    /// For whoever has the channel's `ChannelSession`, and so sets them.
    pub(crate) fn dirty_devices(&self) -> impl Iterator<Item = u64> + Clone + '_ {
        let all = self.0.elements().iter();
        all.map(|slot| slot.dirty_device.read_once())
            .filter(|&dirty_device| dirty_device != NO_DEVICE)
    }

    /// The requests for `lun` that LIO has, or only those with `tag`. For whoever has the channel's
    /// `ChannelSession`.
    pub(crate) fn in_lio(&self, lun: u64, tag: Option<u64>) -> SlotSet {
        let used = self.0.elements().iter().take(self.0.read_once());
        let found = used.enumerate().filter(|(_, slot)| {
            let leg = slot.stamp.read_once() % (1 << LEG_BITS);
            (Leg::Core as u64..=Leg::InBackend as u64).contains(&leg)
                && slot.lun.read_once() == lun
                && tag.is_none_or(|tag| slot.tag.read_once() == tag)
        });
        found.fold(0, |set, (index, _)| set | (1 << index))
    }

    /// How many requests there are, and the oldest.
    pub(crate) fn survey(&self) -> (usize, Option<CmdSnapshot>) {
        let mut count = 0;
        let all = self.busy().map(|(_, snapshot)| snapshot);
        let oldest = all
            .inspect(|_| count += 1)
            .min_by_key(|snapshot| snapshot.arrival);
        (count, oldest)
    }

    /// A request that has become stuck, unless another of its LUN still is. For one caller at a time.
    pub(crate) fn newly_stuck(&self, now: u64) -> Option<CmdSnapshot> {
        let limit = now.checked_sub(STUCK_SECONDS * 1_000_000)?;
        let stuck = || self.busy().filter(|(_, it)| it.arrival <= limit);
        let is_known =
            |(slot, it): &(&Entry, CmdSnapshot)| slot.stuck.read_once() == it.arrival + 1;
        let (slot, new) = stuck()
            .filter(|(_, it)| !stuck().filter(is_known).any(|(_, old)| old.lun == it.lun))
            .min_by_key(|(_, it)| it.arrival)?;
        slot.stuck.write_once(new.arrival + 1);
        Some(new)
    }
}

/// The right to a slot, which serves one request after another.
pub(crate) struct InflightSlot {
    slot: Element<Atomic<usize>, Entry>,
    index: u32,
    arrival: u64,
}

impl InflightSlot {
    pub(crate) fn slot(&self) -> SlotSet {
        1 << self.index
    }

    #[inline(always)]
    pub(crate) fn start(&mut self, lun: u64, tag: u64, now: u64) {
        self.arrival = now;
        self.slot.lun.write_once(lun);
        self.slot.tag.write_once(tag);
        self.reach(Leg::Core);
    }

    #[inline(always)]
    pub(crate) fn arrival(&self) -> u64 {
        self.arrival
    }

    #[inline(always)]
    pub(crate) fn reach(&self, leg: Leg) {
        let stamp = (self.arrival << LEG_BITS) | leg as u64;
        self.slot.stamp.write_once(stamp);
    }

    #[inline(always)]
    pub(crate) fn set_dirty_device(&self, dirty_device: Option<u64>) {
        let dirty_device = dirty_device.unwrap_or(NO_DEVICE);
        self.slot.dirty_device.write_once(dirty_device);
    }

    #[inline(always)]
    pub(crate) fn end(&self) {
        self.slot.stamp.write_once(0);
    }
}

impl Drop for InflightSlot {
    fn drop(&mut self) {
        self.end();
        self.set_dirty_device(None);
        self.slot.is_taken.store(false, Release);
    }
}
