// SPDX-License-Identifier: GPL-2.0

//! The writes that a backstore has, by their blocks, so that those that overlap land in the order of
//! their arrival.
//!
//! The blocks are divided into regions, and each region belongs to a [`Stripe`] with a lock of its
//! own. A write has a [`Slot`] in each stripe that it touches, and waits for the earlier slots there
//! that overlap it.

use core::mem;

use kernel::{
    alloc::AllocError,
    prelude::*,
    sync::{
        new_mutex,
        new_spinlock,
        Arc,
        Mutex,
        SpinLock, //
    }, //
};

use crate::srpt::proto::block::Extent;

const STRIPES: usize = u64::BITS as usize;
/// A region is 1 MiB, in blocks of 512 bytes.
const REGION_SHIFT: u32 = 11;

/// How many slots an idle stripe keeps: enough for one channel's sequential writes.
const KEPT_SLOTS: usize = 32;
/// How many slots a full stripe adds at once.
const NEW_SLOTS: u32 = 4;

/// Makes a channel look at its waiting commands again.
pub(crate) type Waker = Arc<dyn Fn() + Send + Sync>;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Free,
    /// The write waits on its channel, and so perhaps for its peer. Others do not wait for it.
    Announced,
    /// Announced, but a later write of another task set has gone ahead. This one must not land.
    Overtaken,
    /// The write waits for nothing but earlier ones, and the disk.
    Queued,
}

#[derive(Default)]
struct Slot {
    extent: Extent,
    /// Tells earlier slots of the stripe from later ones.
    serial: u64,
    /// Stands for the channel and the LUN of a write that is announced.
    task_set: u64,
    state: State,
    /// While it is free, the next one that is.
    next: u32,
}

/// The index and the serial number of a slot.
type SlotId = (u32, u64);

#[derive(Default)]
struct Stripe {
    slots: KVec<Slot>,
    /// The first free slot, or the length of `slots` if there is none.
    free: u32,
    in_use: u32,
    serial: u64,
    /// No slot reaches beyond this block, so sequential writes need not search.
    end: u64,
    waiters: KVec<Waiter>,
}

/// The write in `slot` waits for that in `blocker`.
struct Waiter {
    slot: u32,
    blocker: u32,
    waker: Waker,
}

impl Stripe {
    /// Takes a free slot, if there is one.
    #[inline(always)]
    fn insert(&mut self, extent: Extent, state: State) -> Option<u32> {
        let index = self.free;
        let slot = self.slots.get_mut(index as usize)?;
        self.serial = self.serial.wrapping_add(1);
        (slot.extent, slot.serial, slot.state) = (extent, self.serial, state);
        self.free = slot.next;
        self.in_use = self.in_use.wrapping_add(1);
        self.end = self.end.max(extent.end);
        Some(index)
    }

    /// Takes a slot for a write that is announced, and makes some if need be.
    fn announce(&mut self, extent: Extent, task_set: u64) -> Result<u32, Busy> {
        if self.free as usize == self.slots.len() {
            self.slots.reserve(NEW_SLOTS as usize, GFP_ATOMIC)?;
            for step in 1..=NEW_SLOTS {
                let next = self.free.checked_add(step).ok_or(Busy)?;
                self.slots.push(
                    Slot {
                        next,
                        ..Slot::default()
                    },
                    GFP_ATOMIC,
                )?;
            }
        }
        let index = self.insert(extent, State::Announced).ok_or(Busy)?;
        self.slots.get_mut(index as usize).ok_or(Busy)?.task_set = task_set;
        Ok(index)
    }

    #[inline(always)]
    fn is_clear(&self, extent: Extent) -> bool {
        extent.start >= self.end || !self.slots.iter().any(|it| it.extent.overlaps(extent))
    }

    #[inline(always)]
    fn remove(&mut self, index: u32) {
        if let Some(slot) = self.slots.get_mut(index as usize) {
            // An extent that ends at zero overlaps nothing.
            (slot.extent.end, slot.state, slot.next) = (0, State::Free, self.free);
            self.free = index;
        }
        self.in_use = self.in_use.wrapping_sub(1);
        if self.in_use == 0 {
            self.end = 0;
            if self.slots.len() > KEPT_SLOTS {
                self.shorten();
            }
        }
        if !self.waiters.is_empty() {
            self.wake(index);
        }
    }

    /// Spares later searches the slots of a burst. None is in use.
    #[inline(never)]
    fn shorten(&mut self) {
        self.slots.truncate(KEPT_SLOTS);
        (1..)
            .zip(&mut self.slots)
            .for_each(|(next, slot)| slot.next = next);
        self.free = 0;
    }

    #[cold]
    fn wake(&mut self, index: u32) {
        self.waiters.retain(|waiter| {
            if waiter.blocker == index {
                (waiter.waker)();
            }
            waiter.blocker != index && waiter.slot != index
        });
    }

    /// Queues the write in slot `index` behind all that are queued, unless it has been overtaken.
    /// Returns whether any of those overlaps it.
    #[inline(never)]
    fn queue(&mut self, index: u32) -> Result<bool, Busy> {
        self.serial = self.serial.wrapping_add(1);
        let own = self.slots.get_mut(index as usize);
        let own = own
            .filter(|own| own.state == State::Announced)
            .ok_or(Busy)?;
        let (extent, task_set) = (own.extent, own.task_set);
        let arrival = mem::replace(&mut own.serial, self.serial);
        own.state = State::Queued;

        let mut is_blocked = false;
        for slot in self
            .slots
            .iter_mut()
            .filter(|it| it.extent.overlaps(extent))
        {
            match slot.state {
                State::Queued => is_blocked |= slot.serial != self.serial,
                // Within a task set, it is the task attributes that give the order.
                State::Announced if slot.serial < arrival && slot.task_set != task_set => {
                    slot.state = State::Overtaken
                }
                _ => (),
            }
        }
        Ok(is_blocked)
    }

    fn has(&self, (index, serial): SlotId) -> bool {
        let slot = self.slots.get(index as usize);
        slot.is_some_and(|slot| slot.serial == serial && slot.state == State::Queued)
    }

    /// The last slot that the queued write in slot `index` has to wait for.
    fn blocker(&self, index: u32) -> Option<SlotId> {
        let own = self.slots.get(index as usize)?;
        let earlier = (0..=u32::MAX).zip(&self.slots).filter(|(_, slot)| {
            slot.state == State::Queued
                && slot.serial < own.serial
                && slot.extent.overlaps(own.extent)
        });
        earlier
            .map(|(index, slot)| (index, slot.serial))
            .max_by_key(|id| id.1)
    }
}

/// The write has been overtaken, or memory is short. The host has to send it again.
pub(crate) struct Busy;

impl From<AllocError> for Busy {
    fn from(_: AllocError) -> Self {
        Self
    }
}

/// Where one write is in a [`RangeTable`]. Both sets have a bit for each stripe.
pub(super) struct Slots {
    stripes: u64,
    /// Those in which the write may still have to wait.
    blocked: u64,
    /// What it waits for in the first of those.
    blocker: Option<SlotId>,
    indices: [u32; STRIPES],
}

impl Slots {
    pub(super) const NONE: Self = Self {
        stripes: 0,
        blocked: 0,
        blocker: None,
        indices: [0; STRIPES],
    };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.stripes == 0
    }

    #[inline]
    pub(super) fn is_blocked(&self) -> bool {
        self.blocked != 0
    }
}

/// Hosts often write at the same distances from powers of two, so the regions are hashed.
#[inline(always)]
fn stripe_of(region: u64) -> usize {
    (region.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58) as usize
}

/// The first and the last region of `extent`, unless that is empty.
#[inline(always)]
fn regions_of(extent: Extent) -> Option<(u64, u64)> {
    (extent.start < extent.end).then(|| {
        (
            extent.start >> REGION_SHIFT,
            (extent.end - 1) >> REGION_SHIFT,
        )
    })
}

/// The stripes of `extent`, as a set.
fn stripes_of(extent: Extent) -> u64 {
    match regions_of(extent) {
        None => 0,
        Some((first, last)) if last - first >= STRIPES as u64 => u64::MAX,
        Some((first, last)) => (first..=last).fold(0, |set, it| set | (1 << stripe_of(it))),
    }
}

#[pin_data]
pub(super) struct RangeTable {
    #[pin]
    stripes: [SpinLock<Stripe>; STRIPES],
    /// Held while a write is queued in several stripes. Two such writes so have the same order in
    /// all, and cannot wait for each other.
    #[pin]
    crossing: Mutex<()>,
}

impl RangeTable {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            stripes <- pin_init::pin_init_array_from_fn(|_| new_spinlock!(Stripe::default())),
            crossing <- new_mutex!(()),
        })
    }

    /// Calls `visit` with each stripe of `set` locked, with its bit and its entry of `indices`.
    fn for_each(
        &self,
        mut set: u64,
        indices: &mut [u32; STRIPES],
        mut visit: impl FnMut(&mut Stripe, u64, &mut u32) -> Result<(), Busy>,
    ) -> Result<(), Busy> {
        while let (Some(stripe), Some(index)) = (
            self.stripes.get(set.trailing_zeros() as usize),
            indices.get_mut(set.trailing_zeros() as usize),
        ) {
            let bit = set & set.wrapping_neg();
            visit(&mut stripe.lock(), bit, index)?;
            set ^= bit;
        }
        Ok(())
    }

    /// Notes the arrival of a write that cannot be queued yet. `slots` is empty.
    pub(super) fn announce(
        &self,
        slots: &mut Slots,
        extent: Extent,
        task_set: u64,
    ) -> Result<(), Busy> {
        self.for_each(stripes_of(extent), &mut slots.indices, |it, bit, index| {
            *index = it.announce(extent, task_set)?;
            slots.stripes |= bit;
            Ok(())
        })
    }

    /// Queues a write that has just arrived, if it lies in one region, overlaps no other and finds a
    /// free slot. Returns whether it did. `slots` is empty.
    #[inline(always)]
    pub(super) fn try_queue(&self, slots: &mut Slots, extent: Extent) -> bool {
        let Some((region, _)) = regions_of(extent).filter(|(first, last)| first == last) else {
            return false;
        };
        let number = stripe_of(region);
        let (Some(stripe), Some(index)) = (self.stripes.get(number), slots.indices.get_mut(number))
        else {
            return false;
        };
        let mut stripe = stripe.lock();
        if !stripe.is_clear(extent) {
            return false;
        }
        let Some(new) = stripe.insert(extent, State::Queued) else {
            return false;
        };
        (*index, slots.stripes) = (new, 1 << number);
        true
    }

    /// Queues any write, announced or not.
    #[inline(never)]
    pub(super) fn queue(
        &self,
        slots: &mut Slots,
        extent: Extent,
        task_set: u64,
    ) -> Result<(), Busy> {
        let set = stripes_of(extent);
        let _crossing = (set & set.wrapping_sub(1) != 0).then(|| self.crossing.lock());
        self.for_each(set, &mut slots.indices, |stripe, bit, index| {
            if slots.stripes & bit == 0 {
                *index = stripe.announce(extent, task_set)?;
                slots.stripes |= bit;
            }
            if stripe.queue(*index)? {
                slots.blocked |= bit;
            }
            Ok(())
        })
    }

    /// Looks whether a queued write is still blocked. If so, `waker` will be called.
    pub(super) fn poll(&self, slots: &mut Slots, waker: &Waker) -> Result<(), Busy> {
        while slots.is_blocked() {
            let first = slots.blocked.trailing_zeros() as usize;
            let mut stripe = self.stripes.get(first).ok_or(Busy)?.lock();
            if slots.blocker.is_some_and(|blocker| stripe.has(blocker)) {
                break;
            }
            let slot = *slots.indices.get(first).ok_or(Busy)?;
            slots.blocker = stripe.blocker(slot);
            if let Some((blocker, _)) = slots.blocker {
                let waiter = Waiter {
                    slot,
                    blocker,
                    waker: waker.clone(),
                };
                return Ok(stripe.waiters.push(waiter, GFP_ATOMIC)?);
            }
            slots.blocked &= slots.blocked - 1;
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn release(&self, slots: &mut Slots) {
        let number = slots.stripes.trailing_zeros() as usize;
        if let (Some(stripe), Some(&index)) = (self.stripes.get(number), slots.indices.get(number))
        {
            stripe.lock().remove(index);
            slots.stripes &= slots.stripes - 1;
        }
        if slots.stripes | slots.blocked != 0 {
            self.release_others(slots);
        }
    }

    /// [`RangeTable::release`] for any context. It fails if the write has several stripes, or if its
    /// one is locked or has waiters. Others lock a stripe with interrupts on, so this cannot wait.
    /// An interrupt may call it only on a kernel with SMP.
    pub(super) fn try_release(&self, slots: &mut Slots) -> bool {
        let number = slots.stripes.trailing_zeros() as usize;
        let is_alone = slots.stripes.is_power_of_two() && !slots.is_blocked();
        let stripe = self.stripes.get(number).filter(|_| is_alone);
        let stripe = stripe.and_then(SpinLock::try_lock);
        let stripe = stripe.filter(|stripe| stripe.waiters.is_empty());
        let (Some(mut stripe), Some(&index)) = (stripe, slots.indices.get(number)) else {
            return false;
        };
        stripe.remove(index);
        slots.stripes = 0;
        true
    }

    #[inline(never)]
    fn release_others(&self, slots: &mut Slots) {
        (slots.blocked, slots.blocker) = (0, None);
        let _ = self.for_each(
            mem::take(&mut slots.stripes),
            &mut slots.indices,
            |stripe, _, index| {
                stripe.remove(*index);
                Ok(())
            },
        );
    }
}
