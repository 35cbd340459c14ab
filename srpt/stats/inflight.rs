// SPDX-License-Identifier: GPL-2.0

//! The LUN, the age and the state of each of a channel's commands. debugfs and housekeeping read them
//! without a lock, and so also while the channel is stuck.

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

use crate::{
    bindings::kext::flex::{
        Element,
        Flex, //
    },
    srpt::{
        policy::order::CmdState,
        proto::limits::MAX_CREDITS, //
    }, //
};

/// A command that is older than this many seconds is stuck.
pub(crate) const STUCK_SECONDS: u64 = 30;

const STATE_BITS: u32 = CmdState::NAMES.len().next_power_of_two().ilog2();

struct Entry {
    /// The time of arrival above a [`CmdState`], or zero while it is free. They are read together.
    stamp: Atomic<u64>,
    lun: Atomic<u64>,
    /// The time of arrival of the last command here that was found stuck, plus one.
    stuck: Atomic<u64>,
}

/// A command as a reader has seen it.
#[derive(Clone, Copy)]
pub(crate) struct CmdSnapshot {
    pub(crate) lun: u64,
    /// On the channel's clock.
    pub(crate) arrival: u64,
    /// From [`CmdState::NAMES`].
    pub(crate) state: &'static str,
}

/// An entry for each command that a channel can have.
pub(crate) struct InflightTable(Flex<(), Entry>);

impl InflightTable {
    pub(crate) fn new() -> Result<Self> {
        let entry = |_, &()| {
            Ok::<_, Error>(Entry {
                stamp: Atomic::new(0),
                lun: Atomic::new(0),
                stuck: Atomic::new(0),
            })
        };
        Flex::new(Ok::<_, Error>(()), &[(); MAX_CREDITS as usize], entry).map(Self)
    }

    /// For the command with this index.
    pub(crate) fn slot(&self, index: usize) -> Option<InflightSlot> {
        let entry = self.0.reference(index)?;
        Some(InflightSlot {
            entry,
            lun: 0,
            arrival: 0,
        })
    }

    fn busy(&self) -> impl Iterator<Item = (&Entry, CmdSnapshot)> {
        self.0.elements().iter().filter_map(|entry| {
            let stamp = Some(entry.stamp.load(Relaxed)).filter(|&stamp| stamp != 0)?;
            let snapshot = CmdSnapshot {
                lun: entry.lun.load(Relaxed),
                arrival: stamp >> STATE_BITS,
                state: CmdState::NAMES.get(stamp as usize % (1 << STATE_BITS))?,
            };
            Some((entry, snapshot))
        })
    }

    /// How many commands there are, and the oldest.
    pub(crate) fn count_and_oldest(&self) -> (usize, Option<CmdSnapshot>) {
        let mut count = 0;
        let all = self.busy().map(|(_, it)| it).inspect(|_| count += 1);
        let oldest = all.min_by_key(|it| it.arrival);
        (count, oldest)
    }

    /// Each LUN that has commands, and how many.
    pub(crate) fn count_by_lun(&self) -> impl Iterator<Item = (u64, usize)> + '_ {
        let luns = || self.busy().map(|(_, it)| it.lun);
        let next = move |&last: &u64| luns().filter(|&lun| lun > last).min();
        core::iter::successors(luns().min(), next)
            .map(move |lun| (lun, luns().filter(|&other| other == lun).count()))
    }

    /// A command that has become stuck, unless another of its LUN still is. For one caller at a time.
    pub(crate) fn newly_stuck(&self, now: u64) -> Option<CmdSnapshot> {
        let limit = now.checked_sub(STUCK_SECONDS * 1_000_000)?;
        let stuck = || self.busy().filter(|(_, it)| it.arrival <= limit);
        let is_known =
            |(entry, it): &(&Entry, CmdSnapshot)| entry.stuck.load(Relaxed) == it.arrival + 1;
        let (entry, new) = stuck()
            .filter(|(_, it)| !stuck().filter(is_known).any(|(_, old)| old.lun == it.lun))
            .min_by_key(|(_, it)| it.arrival)?;
        entry.stuck.store(new.arrival + 1, Relaxed);
        Some(new)
    }
}

/// The writer of one entry, which serves one command after another.
pub(crate) struct InflightSlot {
    entry: Element<(), Entry>,
    /// What the entry has.
    lun: u64,
    arrival: u64,
}

impl InflightSlot {
    #[inline(always)]
    pub(crate) fn start(&mut self, lun: u64, now: u64) {
        self.arrival = now;
        if self.lun != lun {
            self.lun = lun;
            self.entry.lun.store(lun, Relaxed);
        }
        self.set_state(CmdState::Submitted);
    }

    #[inline(always)]
    pub(crate) fn arrival(&self) -> u64 {
        self.arrival
    }

    #[inline(always)]
    pub(crate) fn set_state(&self, state: CmdState) {
        let stamp = (self.arrival << STATE_BITS) | state as u64;
        self.entry.stamp.store(stamp, Relaxed);
    }

    #[inline(always)]
    pub(crate) fn end(&self) {
        self.entry.stamp.store(0, Relaxed);
    }
}

impl Drop for InflightSlot {
    fn drop(&mut self) {
        self.end();
    }
}
