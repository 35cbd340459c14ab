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
pub(super) const STUCK_SECONDS: u64 = 30;

/// What a request is waiting for.
#[derive(Clone, Copy)]
pub(super) enum Leg {
    Memory = 1,
    /// Its data or its descriptors, from the initiator.
    Fetch,
    /// Earlier requests, or writes of other channels.
    Order,
    /// LIO's checks, or its answer.
    Core,
    Thread,
    Backend,
    /// Room in the send queue.
    Response,
}

/// A bit for each slot.
pub(super) type SlotSet = u128;
static_assert!(MAX_CREDITS <= SlotSet::BITS);

/// No device has this ID.
const NO_FOOTPRINT: u64 = u64::MAX;

const LEG_BITS: u32 = 3;
const LEG_NAMES: [&str; 1 << LEG_BITS] = [
    "none", "memory", "fetch", "order", "lio", "thread", "backend", "response",
];

struct Slot {
    is_taken: Atomic<bool>,
    /// The time of arrival above a [`Leg`], or zero. They are read together.
    stamp: Atomic<u64>,
    lun: Atomic<u64>,
    tag: Atomic<u64>,
    /// What it may change, from the moment that it can reach its backend.
    footprint: Atomic<u64>,
    /// The time of arrival of the last request here that was found stuck, plus one.
    stuck: Atomic<u64>,
}

/// A request as a reader has seen it.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub(crate) lun: u64,
    /// On the channel's clock.
    pub(crate) arrival: u64,
    pub(crate) stage: &'static str,
}

/// A slot for each request that a channel can have. The header counts those that have been used.
pub(crate) struct Flights(Flex<Atomic<usize>, Slot>);

impl Flights {
    pub(super) fn new() -> Result<Self> {
        let slot = |_, &()| {
            Ok::<_, Error>(Slot {
                is_taken: Atomic::new(false),
                stamp: Atomic::new(0),
                lun: Atomic::new(0),
                tag: Atomic::new(0),
                footprint: Atomic::new(NO_FOOTPRINT),
                stuck: Atomic::new(0),
            })
        };
        let used = Ok::<_, Error>(Atomic::new(0));
        Flex::new(used, &[(); MAX_CREDITS as usize], slot).map(Self)
    }

    /// For one caller at a time.
    pub(super) fn claim(&self) -> Option<Flight> {
        let slots = self.0.elements();
        let index = slots.iter().position(|slot| !slot.is_taken.load(Acquire))?;
        self.0.write_once(self.0.read_once().max(index + 1));
        let slot = self.0.reference(index)?;
        slot.is_taken.write_once(true);
        Some(Flight {
            slot,
            index: index as u32,
            arrival: 0,
        })
    }

    fn busy(&self) -> impl Iterator<Item = (&Slot, Sighting)> {
        let used = self.0.elements().iter().take(self.0.read_once());
        used.filter_map(|slot| {
            let stamp = Some(slot.stamp.read_once()).filter(|&stamp| stamp != 0)?;
            let sighting = Sighting {
                lun: slot.lun.read_once(),
                arrival: stamp >> LEG_BITS,
                stage: LEG_NAMES.get(stamp as usize % LEG_NAMES.len())?,
            };
            Some((slot, sighting))
        })
    }

    /// For whoever has the channel's `Tasks`, and so sets them.
    pub(super) fn footprints(&self) -> impl Iterator<Item = u64> + Clone + '_ {
        let all = self.0.elements().iter();
        all.map(|slot| slot.footprint.read_once())
            .filter(|&footprint| footprint != NO_FOOTPRINT)
    }

    /// The requests for `lun` that LIO has, or only those with `tag`. For whoever has the channel's
    /// `Tasks`.
    pub(super) fn in_lio(&self, lun: u64, tag: Option<u64>) -> SlotSet {
        let used = self.0.elements().iter().take(self.0.read_once());
        let found = used.enumerate().filter(|(_, slot)| {
            let leg = slot.stamp.read_once() % (1 << LEG_BITS);
            (Leg::Core as u64..=Leg::Backend as u64).contains(&leg)
                && slot.lun.read_once() == lun
                && tag.is_none_or(|tag| slot.tag.read_once() == tag)
        });
        found.fold(0, |set, (index, _)| set | (1 << index))
    }

    /// How many requests there are, and the oldest.
    pub(crate) fn survey(&self) -> (usize, Option<Sighting>) {
        let mut count = 0;
        let all = self.busy().map(|(_, sighting)| sighting);
        let oldest = all
            .inspect(|_| count += 1)
            .min_by_key(|sighting| sighting.arrival);
        (count, oldest)
    }

    /// A request that has become stuck, unless another of its LUN still is. For one caller at a time.
    pub(super) fn newly_stuck(&self, now: u64) -> Option<Sighting> {
        let limit = now.checked_sub(STUCK_SECONDS * 1_000_000)?;
        let stuck = || self.busy().filter(|(_, it)| it.arrival <= limit);
        let is_known = |(slot, it): &(&Slot, Sighting)| slot.stuck.read_once() == it.arrival + 1;
        let (slot, new) = stuck()
            .filter(|(_, it)| !stuck().filter(is_known).any(|(_, old)| old.lun == it.lun))
            .min_by_key(|(_, it)| it.arrival)?;
        slot.stuck.write_once(new.arrival + 1);
        Some(new)
    }
}

/// The right to a slot, which serves one request after another.
pub(super) struct Flight {
    slot: Element<Atomic<usize>, Slot>,
    index: u32,
    arrival: u64,
}

impl Flight {
    pub(super) fn slot(&self) -> SlotSet {
        1 << self.index
    }

    #[inline(always)]
    pub(super) fn start(&mut self, lun: u64, tag: u64, now: u64) {
        self.arrival = now;
        self.slot.lun.write_once(lun);
        self.slot.tag.write_once(tag);
        self.reach(Leg::Core);
    }

    #[inline(always)]
    pub(super) fn arrival(&self) -> u64 {
        self.arrival
    }

    #[inline(always)]
    pub(super) fn reach(&self, leg: Leg) {
        let stamp = (self.arrival << LEG_BITS) | leg as u64;
        self.slot.stamp.write_once(stamp);
    }

    #[inline(always)]
    pub(super) fn set_footprint(&self, footprint: Option<u64>) {
        let footprint = footprint.unwrap_or(NO_FOOTPRINT);
        self.slot.footprint.write_once(footprint);
    }

    #[inline(always)]
    pub(super) fn end(&self) {
        self.slot.stamp.write_once(0);
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.end();
        self.set_footprint(None);
        self.slot.is_taken.store(false, Release);
    }
}
