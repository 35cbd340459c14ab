// SPDX-License-Identifier: GPL-2.0

//! A backstore as the driver knows it, and how a command finds and locks its blocks.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::{
    capacity::Capacity,
    range::{
        Busy,
        RangeTable,
        Slots,
        Waker, //
    },
    writeback::Writeback, //
};
use crate::{
    bindings::{
        kext::memory::{
            reserves_first,
            NoIo, //
        },
        lio::{
            Caching,
            SeDeviceId, //
        }, //
    },
    srpt::proto::block::Extent, //
};

#[pin_data]
pub(crate) struct Backstore {
    pub(crate) backend: SeDeviceId,
    pub(crate) caching: Caching,
    /// Whether it has left [`Backstores`]. If its device is exported again, that gets another.
    is_removed: Atomic<bool>,
    #[pin]
    ranges: RangeTable,
    #[pin]
    pub(crate) writeback: Writeback,
    #[pin]
    pub(crate) capacity: Capacity,
}

impl Backstore {
    #[inline]
    pub(crate) fn is(&self, backend: SeDeviceId) -> bool {
        self.backend.id == backend.id && !self.is_removed.load(Relaxed)
    }
}

struct Entry {
    backstore: Arc<Backstore>,
    luns: KVec<usize>,
}

/// The backstores that have a LUN of this fabric, by their IDs.
#[pin_data]
pub(crate) struct Backstores {
    /// `io_work` takes this lock, so nothing waits for I/O under it.
    #[pin]
    list: Mutex<KVVec<Entry>>,
}

fn search(list: &[Entry], id: usize) -> Result<usize, usize> {
    list.binary_search_by_key(&id, |entry| entry.backstore.backend.id)
}

impl Backstores {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { list <- new_mutex!(KVVec::new()), })
    }

    pub(crate) fn add_lun(
        &self,
        lun: usize,
        backend: SeDeviceId,
        caching: Caching,
        blocks: u64,
    ) -> Result {
        let _no_io = NoIo::enter();
        let mut list = self.list.lock();
        match search(&list, backend.id) {
            Ok(index) => (list.get_mut(index).ok_or(EINVAL)?.luns).push(lun, GFP_KERNEL)?,
            Err(index) => {
                let init = pin_init!(Backstore {
                    backend,
                    caching,
                    is_removed: Atomic::new(false),
                    ranges <- RangeTable::new(),
                    writeback <- Writeback::new(),
                    capacity <- Capacity::new(blocks),
                });
                let entry = Entry {
                    backstore: Arc::pin_init(init, GFP_KERNEL)?,
                    luns: KVec::from_elem(lun, 1, GFP_KERNEL)?,
                };
                list.reserve(1, GFP_KERNEL)?;
                list.insert_within_capacity(index, entry)?;
            }
        }
        Ok(())
    }

    /// A backstore that has lost writes outlasts its last LUN, for the hosts that are still to be told.
    pub(crate) fn remove_lun(&self, lun: usize, id: usize) {
        let mut list = self.list.lock();
        let Ok(index) = search(&list, id) else { return };
        if let Some(Entry { backstore, luns }) = list.get_mut(index) {
            luns.retain(|other| *other != lun);
            if luns.is_empty() && !backstore.writeback.has_lost_writes() {
                backstore.is_removed.store(true, Relaxed);
                let _ = list.remove(index);
            }
        }
    }

    pub(crate) fn find(&self, backend: SeDeviceId) -> Option<Arc<Backstore>> {
        let list = self.list.lock();
        Some(list.get(search(&list, backend.id).ok()?)?.backstore.clone())
    }
}

/// The backstores that one channel has written to, by their IDs. It spares the channel the lock of
/// [`Backstores`].
#[derive(Default)]
pub(crate) struct BackstoreCache(KVVec<Arc<Backstore>>);

impl BackstoreCache {
    #[inline(never)]
    pub(crate) fn find(&mut self, all: &Backstores, backend: SeDeviceId) -> Option<Arc<Backstore>> {
        let search =
            |list: &[Arc<Backstore>]| list.partition_point(|it| it.backend.id < backend.id);
        if let Some(known) = self.0.get(search(&self.0)).filter(|it| it.is(backend)) {
            return Some(known.clone());
        }
        let backstore = all.find(backend)?;
        self.0.retain(|it| !it.is_removed.load(Relaxed));
        if self.0.reserve(1, reserves_first()).is_ok() {
            let index = search(&self.0);
            let _ = self.0.insert_within_capacity(index, backstore.clone());
        }
        Some(backstore)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Unlocked,
    Announced,
    Queued,
}

/// A command's place among the writes of a backstore. It serves one command after another, and keeps
/// its backstore meanwhile, since the next command is likely to be for the same.
pub(crate) struct RangeLock {
    backstore: Option<Arc<Backstore>>,
    phase: Phase,
    slots: Slots,
}

impl RangeLock {
    pub(crate) const fn new() -> Self {
        Self {
            backstore: None,
            phase: Phase::Unlocked,
            slots: Slots::NONE,
        }
    }

    #[inline]
    pub(crate) fn backstore(&self) -> Option<&Arc<Backstore>> {
        self.backstore.as_ref()
    }

    /// Whether the command has passed [`RangeLock::queue`].
    #[inline]
    pub(crate) fn is_queued(&self) -> bool {
        self.phase == Phase::Queued
    }

    /// Whether the command has passed [`RangeLock::announce`] with some blocks, but not [`RangeLock::queue`].
    pub(crate) fn is_announced(&self) -> bool {
        self.phase == Phase::Announced && !self.slots.is_empty()
    }

    /// Whether the command has yet to call [`RangeLock::announce`] or [`RangeLock::queue`].
    #[inline]
    pub(crate) fn is_unlocked(&self) -> bool {
        self.phase == Phase::Unlocked
    }

    /// Chooses the backstore, while the lock [`RangeLock::is_unlocked`]. If the last command had
    /// another, `find` is asked.
    pub(crate) fn bind(
        &mut self,
        backend: SeDeviceId,
        find: impl FnOnce() -> Option<Arc<Backstore>>,
    ) -> Result<(), Busy> {
        if !self.backstore.as_ref().is_some_and(|it| it.is(backend)) {
            self.backstore = Some(find().ok_or(Busy)?);
        }
        Ok(())
    }

    /// Notes that the data is there, while the command waits on its channel.
    pub(crate) fn announce(&mut self, extent: Extent, task_set: u64) -> Result<(), Busy> {
        self.phase = Phase::Announced;
        let ranges = &self.backstore.as_ref().ok_or(Busy)?.ranges;
        ranges.announce(&mut self.slots, extent, task_set)
    }

    /// The usual case of [`RangeLock::queue`], for a lock that [`RangeLock::is_unlocked`]: the last
    /// command had the same backstore, and nothing overlaps. Returns whether that was so.
    #[inline(always)]
    pub(crate) fn try_queue(&mut self, backend: SeDeviceId, extent: Extent) -> bool {
        let Some(backstore) = self.backstore.as_ref().filter(|it| it.is(backend)) else {
            return false;
        };
        let is_queued = backstore.ranges.try_queue(&mut self.slots, extent);
        if is_queued {
            self.phase = Phase::Queued;
        }
        is_queued
    }

    /// Puts the command behind the writes that overlap it. Returns whether there are none.
    pub(crate) fn queue(&mut self, extent: Extent, task_set: u64) -> Result<bool, Busy> {
        self.phase = Phase::Queued;
        let ranges = &self.backstore.as_ref().ok_or(Busy)?.ranges;
        ranges.queue(&mut self.slots, extent, task_set)?;
        Ok(!self.slots.is_blocked())
    }

    /// Whether those writes have ended. If not, `waker` will be called.
    pub(crate) fn poll(&mut self, waker: &Waker) -> Result<bool, Busy> {
        let ranges = &self.backstore.as_ref().ok_or(Busy)?.ranges;
        ranges.poll(&mut self.slots, waker)?;
        Ok(!self.slots.is_blocked())
    }

    /// Does the work of [`RangeLock::unlock`] in any context, if that can be done.
    pub(crate) fn try_unlock(&mut self) -> bool {
        self.slots.is_empty()
            || (self.backstore.as_ref()).is_some_and(|it| it.ranges.try_release(&mut self.slots))
    }

    #[inline(always)]
    pub(crate) fn unlock(&mut self) {
        self.phase = Phase::Unlocked;
        if let (false, Some(backstore)) = (self.slots.is_empty(), &self.backstore) {
            backstore.ranges.release(&mut self.slots);
        }
    }
}

impl Drop for RangeLock {
    fn drop(&mut self) {
        self.unlock();
    }
}
