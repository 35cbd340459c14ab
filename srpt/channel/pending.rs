// SPDX-License-Identifier: GPL-2.0

//! The requests of a channel that have left the receive queue, and that LIO has not seen.
//!
//! Nothing waits in the receive queue. So a request that is held up stops no other, and a shared
//! queue gets its buffers back at once.

use core::mem;

use kernel::prelude::*;

use super::{
    flights::Leg,
    ioctx::{
        Ioctx,
        Purpose, //
    }, //
};
use crate::{
    bindings::lio::TaskAttribute,
    srpt::rules::order::{
        Class,
        Place,
        Stage, //
    }, //
};

/// Where a request is.
enum Whereabouts {
    NeedsMemory(Ioctx),
    /// With the transmitter or the queue pair.
    Fetching,
    Complete(Ioctx),
}

pub(super) struct Entry {
    serial: u32,
    lun: u64,
    class: Class,
    whereabouts: Whereabouts,
}

impl Entry {
    fn place(&self) -> Place {
        let stage = match self.whereabouts {
            Whereabouts::NeedsMemory(_) => Stage::NeedsMemory,
            Whereabouts::Fetching => Stage::Fetching,
            Whereabouts::Complete(_) => Stage::Complete,
        };
        Place {
            lun: self.lun,
            class: self.class,
            stage,
        }
    }

    pub(super) fn stage(&self) -> Stage {
        self.place().stage
    }

    pub(super) fn ioctx(&mut self) -> Option<&mut Ioctx> {
        match &mut self.whereabouts {
            Whereabouts::NeedsMemory(ioctx) | Whereabouts::Complete(ioctx) => Some(ioctx),
            Whereabouts::Fetching => None,
        }
    }

    /// Gives the request up, and counts it as being fetched.
    pub(super) fn take(&mut self) -> Option<Ioctx> {
        match mem::replace(&mut self.whereabouts, Whereabouts::Fetching) {
            Whereabouts::NeedsMemory(ioctx) | Whereabouts::Complete(ioctx) => Some(ioctx),
            Whereabouts::Fetching => None,
        }
    }

    pub(super) fn complete(&mut self, ioctx: Ioctx) {
        ioctx.flight.reach(Leg::Order);
        self.whereabouts = Whereabouts::Complete(ioctx);
    }
}

/// Oldest first. Each stands for a credit, so there is always room.
pub(super) struct Pending {
    entries: KVVec<Entry>,
    next_serial: u32,
}

impl Pending {
    pub(super) fn new(credits: u32) -> Result<Self> {
        Ok(Self {
            entries: KVVec::with_capacity(credits as usize, GFP_KERNEL)?,
            next_serial: 0,
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }

    pub(super) fn get(&mut self, index: usize) -> Result<&mut Entry> {
        self.entries.get_mut(index).ok_or(EINVAL)
    }

    /// Adds a request that has no memory yet, and returns its index. `in_turn` says whether it must
    /// not pass any other of its LUN.
    pub(super) fn push(&mut self, mut ioctx: Ioctx, in_turn: bool) -> Result<usize> {
        self.next_serial = self.next_serial.wrapping_add(1);
        ioctx.serial = self.next_serial;
        ioctx.flight.reach(Leg::Memory);
        let class = match (ioctx.purpose, ioctx.task.attribute) {
            (Purpose::Management(_), _) => Class::Management,
            _ if in_turn => Class::InTurn,
            (_, TaskAttribute::Simple) => Class::Simple,
            (_, TaskAttribute::HeadOfQueue) => Class::HeadOfQueue,
            (_, TaskAttribute::Ordered | TaskAttribute::Aca) => Class::Ordered,
        };
        let index = self.len();
        self.entries.push_within_capacity(Entry {
            serial: ioctx.serial,
            lun: ioctx.task.lun,
            class,
            whereabouts: Whereabouts::NeedsMemory(ioctx),
        })?;
        Ok(index)
    }

    /// The index of a request that has come back from a fetch.
    pub(super) fn find(&self, ioctx: &Ioctx) -> Result<usize> {
        self.entries
            .iter()
            .position(|entry| entry.serial == ioctx.serial)
            .ok_or(EINVAL)
    }

    pub(super) fn remove(&mut self, index: usize) -> Result<Entry> {
        Ok(self.entries.remove(index)?)
    }

    /// Removes the oldest request before `end` that is not being fetched and that `select` chooses.
    pub(super) fn withdraw(
        &mut self,
        end: usize,
        select: impl Fn(&Ioctx) -> bool,
    ) -> Option<Ioctx> {
        let mut entries = self.entries.iter_mut().take(end);
        let index = entries.position(|entry| entry.ioctx().is_some_and(|ioctx| select(ioctx)))?;
        self.remove(index).ok()?.take()
    }

    /// The places of a request and of those before it, nearest first: that one usually decides.
    fn places(&self, index: usize) -> Option<(Place, impl Iterator<Item = Place> + '_)> {
        let (this, earlier) = self.entries.get(..=index)?.split_last()?;
        Some((this.place(), earlier.iter().rev().map(Entry::place)))
    }

    pub(super) fn may_take_memory(&self, index: usize) -> bool {
        self.places(index)
            .is_some_and(|(this, earlier)| this.may_take_memory(earlier))
    }

    pub(super) fn may_submit(&self, index: usize) -> bool {
        self.places(index)
            .is_some_and(|(this, earlier)| this.may_submit(earlier))
    }

    /// Whether a write would pass an earlier one of its LUN that has its data too, but has yet to be
    /// queued on its backstore. That one could land on top of it.
    pub(super) fn passes_a_write(&mut self, index: usize) -> bool {
        let Some((this, earlier)) = self
            .entries
            .get_mut(..=index)
            .and_then(<[_]>::split_last_mut)
        else {
            return false;
        };
        let is_write = |ioctx: &mut Ioctx| ioctx.block.extent.blocks() > 0;
        this.class == Class::Simple
            && this.ioctx().is_some_and(is_write)
            && earlier.iter_mut().any(|other| {
                other.lun == this.lun && other.ioctx().is_some_and(|it| it.range.is_held())
            })
    }

    /// Whether any request is at `stage`.
    #[inline]
    pub(super) fn has(&self, stage: Stage) -> bool {
        self.entries.iter().any(|entry| entry.stage() == stage)
    }

    /// Whether any request waits for something other than its own fetch.
    #[inline]
    pub(super) fn has_held(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.stage() != Stage::Fetching)
    }
}
