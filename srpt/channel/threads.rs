// SPDX-License-Identifier: GPL-2.0

//! The threads that enter backends on behalf of channels, and the commands that wait for them.

use kernel::{
    alloc::flags::__GFP_NOWARN,
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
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
    execute::execute,
    flights::Leg,
    ioctx::{
        Ready,
        ReadyQueue, //
    }, //
};
use crate::{
    bindings::{
        kext::{
            memory::NoIo,
            work::{
                cond_resched,
                OwnedQueue, //
            }, //
        },
        lio::{
            Backend,
            TaskAttribute, //
        }, //
    },
    srpt::rules::threads::{
        Load,
        INLINE_PER_CPU, //
    }, //
};

/// A device that has a thread.
struct Lane {
    backend: Backend,
    /// Never zero once the lock is free, so a command that waits always gets its turn.
    threads: u32,
    waiting: ReadyQueue,
}

struct Lanes {
    list: KVec<Lane>,
    threads: u32,
}

impl Lanes {
    fn find(&self, backend: Backend) -> Option<usize> {
        self.list.iter().position(|lane| lane.backend == backend)
    }

    /// Nothing waits for memory under the lock, which all devices share.
    fn open(&mut self, backend: Backend) -> Option<usize> {
        let lane = Lane {
            backend,
            threads: 0,
            waiting: ReadyQueue::new(),
        };
        self.list.push(lane, GFP_ATOMIC | __GFP_NOWARN).ok()?;
        self.list.len().checked_sub(1)
    }

    fn load(&self, index: usize) -> Option<Load> {
        self.list.get(index).map(|lane| Load {
            device: lane.threads,
            all: self.threads,
            devices: self.list.len() as u32,
            is_serial: lane.backend.passes_through,
        })
    }

    /// The lane with the fewest threads, of those that could use another.
    fn neediest(&self) -> Option<usize> {
        let lanes = self.list.iter().enumerate();
        let needy =
            lanes.filter(|(_, lane)| !lane.waiting.is_empty() && !lane.backend.passes_through);
        needy
            .min_by_key(|(_, lane)| lane.threads)
            .map(|(index, _)| index)
    }

    /// Counts a thread that comes or goes.
    fn count(&mut self, index: usize, change: i32) {
        if let Some(lane) = self.list.get_mut(index) {
            lane.threads = lane.threads.wrapping_add_signed(change);
            self.threads = self.threads.wrapping_add_signed(change);
        }
    }
}

/// How many channel workers of one CPU may be inside a backend.
#[repr(align(64))]
struct Inline(Atomic<u32>);

/// The right of a channel's worker to enter backends itself.
pub(super) struct InlinePermit<'a>(&'a Atomic<u32>);

impl Drop for InlinePermit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[pin_data]
pub(crate) struct Threads {
    queue: OwnedQueue,
    inline: KVVec<Inline>,
    #[pin]
    lanes: Mutex<Lanes>,
}

impl Threads {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let mut inline = KVVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for _ in 0..nr_cpu_ids() {
            inline.push_within_capacity(Inline(Atomic::new(0)))?;
        }
        let init = try_pin_init!(Self {
            queue: OwnedQueue::for_blocking(c"srpt_backend")?,
            inline,
            lanes <- new_mutex!(Lanes { list: KVec::new(), threads: 0 }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Waits for the threads that have been started so far.
    pub(crate) fn flush(&self) {
        self.queue.flush();
    }

    /// For a worker that is bound to its CPU.
    #[inline]
    pub(super) fn inline_permit(&self) -> Option<InlinePermit<'_>> {
        let count = &self.inline.get(CpuId::current().as_u32() as usize)?.0;
        let before = count.fetch_add(1, Relaxed);
        Some(InlinePermit(count)).filter(|_| before < INLINE_PER_CPU)
    }

    /// Makes the caller the one thread of a passed-through device, until [`Threads::leave`]. False
    /// if that has one.
    pub(super) fn claim(&self, backend: Backend) -> bool {
        let mut lanes = self.lanes.lock();
        let index = lanes
            .find(backend)
            .is_none()
            .then(|| lanes.open(backend))
            .flatten();
        index.inspect(|&index| lanes.count(index, 1)).is_some()
    }

    pub(super) fn leave(self: &Arc<Self>, backend: Backend) {
        let mut lanes = self.lanes.lock();
        let stranded = lanes.find(backend).and_then(|index| {
            lanes.count(index, -1);
            self.staff(&mut lanes, index)
        });
        drop(lanes);
        drop(stranded);
    }

    /// Has a thread execute `ready`, at once or when its device has one to spare. If memory is too
    /// short to start the first, the command ends with BUSY.
    pub(super) fn hand_over(self: &Arc<Self>, ready: Ready) {
        let backend = ready.backend();
        ready.flight.reach(Leg::Thread);
        let mut lanes = self.lanes.lock();
        let index = lanes.find(backend).or_else(|| lanes.open(backend));
        let Some((index, lane)) = index.and_then(|index| Some((index, lanes.list.get_mut(index)?)))
        else {
            return;
        };
        match ready.task.attribute {
            TaskAttribute::HeadOfQueue if !backend.passes_through => lane.waiting.push_front(ready),
            _ => lane.waiting.push_back(ready),
        }
        let stranded = self.staff(&mut lanes, index);
        drop(lanes);
        drop(stranded);
    }

    /// Starts a thread for a lane that needs one and may have it. A lane without any is closed, and
    /// returned to be dropped after the lock.
    fn staff(self: &Arc<Self>, lanes: &mut Lanes, index: usize) -> Option<Lane> {
        let lane = lanes.list.get(index)?;
        if !lane.waiting.is_empty() && lanes.load(index)?.may_add() {
            let (this, backend) = (self.clone(), lane.backend);
            let work = move || this.work(backend);
            if self.queue.spawn(GFP_ATOMIC | __GFP_NOWARN, work).is_ok() {
                lanes.count(index, 1);
            }
        }
        (lanes.list.get(index)?.threads == 0).then(|| lanes.list.remove(index).ok())?
    }

    /// A thread of the pool.
    fn work(self: &Arc<Self>, backend: Backend) {
        let _no_io = NoIo::enter();
        while let Some(ready) = self.next(backend) {
            execute(ready);
            cond_resched();
        }
    }

    /// The next command for a thread of `backend`. Without one, the thread no longer counts.
    fn next(self: &Arc<Self>, backend: Backend) -> Option<Ready> {
        let mut lanes = self.lanes.lock();
        let index = lanes.find(backend)?;
        let may_stay = lanes.load(index)?.may_stay();
        let lane = lanes.list.get_mut(index)?;
        let ready = may_stay.then(|| lane.waiting.pop()).flatten();
        if ready.is_none() {
            // The last thread may always stay, so nothing waits in a lane that is removed.
            let is_last = lane.threads == 1;
            lanes.count(index, -1);
            if is_last {
                let _ = lanes.list.remove(index);
            }
            if let Some(neediest) = (!may_stay).then(|| lanes.neediest()).flatten() {
                self.staff(&mut lanes, neediest);
            }
        }
        ready
    }

    /// Takes out the waiting commands that `select` chooses.
    pub(super) fn withdraw(&self, mut select: impl FnMut(&mut Ready) -> bool) -> ReadyQueue {
        let mut withdrawn = ReadyQueue::new();
        for lane in &mut self.lanes.lock().list {
            lane.waiting.move_to(&mut withdrawn, &mut select);
        }
        withdrawn
    }

    /// Ends the waiting commands that have been aborted, in case all threads of their device are
    /// waiting for that, and gives out threads that have become free. Returns whether any command
    /// still waits.
    pub(crate) fn keep_house(self: &Arc<Self>) -> bool {
        drop(self.withdraw(|ready| ready.is_aborted()));
        let mut lanes = self.lanes.lock();
        for index in 0..lanes.list.len() {
            // Every lane has a thread, so none is closed.
            self.staff(&mut lanes, index);
        }
        lanes.list.iter().any(|lane| !lane.waiting.is_empty())
    }
}
