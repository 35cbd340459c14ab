// SPDX-License-Identifier: GPL-2.0

//! The threads that call backends when `io_work` cannot, and the commands that wait for them.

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
    device_queue::DeviceQueue,
    execute::execute_cmd,
    ioctx::{
        ExecutableCmd,
        ExecutableList, //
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
        lio::SeDeviceId, //
    },
    srpt::policy::{
        order::CmdState,
        threads::{
            Load,
            INLINE_PER_CPU, //
        }, //
    }, //
};

struct DeviceQueues {
    list: KVec<DeviceQueue>,
    threads: u32,
    /// How many there have been.
    opened: u64,
}

impl DeviceQueues {
    fn find(&self, backend: SeDeviceId) -> Option<usize> {
        self.list.iter().position(|queue| queue.backend == backend)
    }

    /// Nothing waits for memory under the lock, which all devices share.
    fn open(&mut self, backend: SeDeviceId) -> Option<usize> {
        self.opened += 1;
        let queue = DeviceQueue::new(backend, self.opened)?;
        self.list.push(queue, GFP_ATOMIC | __GFP_NOWARN).ok()?;
        self.list.len().checked_sub(1)
    }

    fn load(&self, index: usize) -> Option<Load> {
        self.list.get(index).map(|queue| Load {
            device: queue.threads,
            all: self.threads,
            devices: self.list.len() as u32,
            is_serial: queue.backend.passes_through,
        })
    }

    /// The queue with the fewest threads, of those that could use another.
    fn least_served(&self) -> Option<usize> {
        let queues = self.list.iter().enumerate();
        let needy =
            queues.filter(|(_, queue)| queue.has_waiting() && !queue.backend.passes_through);
        needy
            .min_by_key(|(_, queue)| queue.threads)
            .map(|(index, _)| index)
    }

    /// The [`backlog_bit`] of each device that has a waiting command.
    fn backlogs(&self) -> u64 {
        let queues = self.list.iter().filter(|queue| queue.has_waiting());
        queues.fold(0, |set, queue| set | backlog_bit(queue.backend))
    }

    /// Counts a thread that comes or goes.
    fn count(&mut self, index: usize, change: i32) {
        if let Some(queue) = self.list.get_mut(index) {
            queue.threads = queue.threads.wrapping_add_signed(change);
            self.threads = self.threads.wrapping_add_signed(change);
        }
    }
}

#[inline(always)]
fn backlog_bit(backend: SeDeviceId) -> u64 {
    1 << (backend.id % u64::BITS as usize)
}

/// How a run of `io_work` counts at a device that has waiting commands.
#[derive(Clone, Copy)]
pub(crate) struct InlineTurn {
    backend: SeDeviceId,
    /// [`DeviceQueue::serial`], and the host there.
    place: Option<(u64, u32)>,
}

/// How many runs of `io_work` on one CPU have an [`InlinePermit`].
#[repr(align(64))]
struct Inline(Atomic<u32>);

/// Allows one run of `io_work` to call backends directly.
pub(crate) struct InlinePermit<'a>(&'a Atomic<u32>);

impl Drop for InlinePermit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

#[pin_data]
pub(crate) struct BackendPool {
    workqueue: OwnedQueue,
    inline: KVVec<Inline>,
    /// At least [`DeviceQueues::backlogs`]. Changes under `queues`.
    backlogs: Atomic<u64>,
    #[pin]
    queues: Mutex<DeviceQueues>,
}

impl BackendPool {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let mut inline = KVVec::with_capacity(nr_cpu_ids() as usize, GFP_KERNEL)?;
        for _ in 0..nr_cpu_ids() {
            inline.push_within_capacity(Inline(Atomic::new(0)))?;
        }
        let init = try_pin_init!(Self {
            workqueue: OwnedQueue::for_blocking(c"srpt_backend")?,
            inline,
            backlogs: Atomic::new(0),
            queues <- new_mutex!(DeviceQueues { list: KVec::new(), threads: 0, opened: 0 }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Waits for the threads that have been started so far.
    pub(crate) fn flush(&self) {
        self.workqueue.flush();
    }

    /// Fails if [`INLINE_PER_CPU`] are out on this CPU.
    #[inline]
    pub(crate) fn inline_permit(&self) -> Option<InlinePermit<'_>> {
        let count = &self.inline.get(CpuId::current().as_u32() as usize)?.0;
        let before = count.fetch_add(1, Relaxed);
        Some(InlinePermit(count)).filter(|_| before < INLINE_PER_CPU)
    }

    /// Whether `io_work` has to ask [`BackendPool::enter`] before it calls `backend`.
    #[inline(always)]
    pub(crate) fn is_contended(&self, backend: SeDeviceId) -> bool {
        backend.passes_through || self.backlogs.load(Relaxed) & backlog_bit(backend) != 0
    }

    /// Lets the caller execute `cmd` itself, until [`BackendPool::leave`]. Fails if a passed-through
    /// device has its one thread, or if other hosts have to go first.
    #[inline(never)]
    pub(crate) fn enter(&self, cmd: &ExecutableCmd) -> Option<InlineTurn> {
        let (backend, mut queues) = (cmd.backend(), self.queues.lock());
        let place = match (queues.find(backend), backend.passes_through) {
            (Some(_), true) => return None,
            (None, true) => {
                let index = queues.open(backend)?;
                queues.count(index, 1);
                None
            }
            (Some(index), false) => {
                let queue = queues.list.get_mut(index)?;
                Some((queue.serial, queue.enter_inline(cmd)?))
            }
            (None, false) => None,
        };
        Some(InlineTurn { backend, place })
    }

    #[inline(never)]
    pub(crate) fn leave(self: &Arc<Self>, InlineTurn { backend, place }: InlineTurn) {
        let mut queues = self.queues.lock();
        let stranded = queues.find(backend).and_then(|index| {
            if backend.passes_through {
                queues.count(index, -1);
                return self.spawn_worker(&mut queues, index);
            }
            let queue = queues.list.get_mut(index)?;
            let (_, host) = place.filter(|place| place.0 == queue.serial)?;
            queue.leave_inline(host);
            None
        });
        drop(queues);
        drop(stranded);
    }

    /// Has a thread execute `cmd`, at once or when its device has one to spare. If memory is too
    /// short to start the first, the command ends with BUSY.
    pub(crate) fn queue_cmd(self: &Arc<Self>, cmd: ExecutableCmd) {
        let backend = cmd.backend();
        cmd.inflight.set_state(CmdState::NeedThread);
        let mut queues = self.queues.lock();
        let index = queues.find(backend).or_else(|| queues.open(backend));
        let Some((index, queue)) =
            index.and_then(|index| Some((index, queues.list.get_mut(index)?)))
        else {
            return;
        };
        queue.push(cmd);
        let backlogs = self.backlogs.load(Relaxed);
        if backlogs & backlog_bit(backend) == 0 {
            self.backlogs
                .store(backlogs | backlog_bit(backend), Relaxed);
        }
        let stranded = self.spawn_worker(&mut queues, index);
        drop(queues);
        drop(stranded);
    }

    /// Starts a thread for a queue that needs one and may have it. A queue without any is removed,
    /// and returned to be dropped after the unlock.
    fn spawn_worker(
        self: &Arc<Self>,
        queues: &mut DeviceQueues,
        index: usize,
    ) -> Option<DeviceQueue> {
        let queue = queues.list.get(index)?;
        if queue.has_waiting() && queues.load(index)?.may_add() {
            let (this, backend) = (self.clone(), queue.backend);
            let work = move || this.work(backend);
            if self
                .workqueue
                .spawn(GFP_ATOMIC | __GFP_NOWARN, work)
                .is_ok()
            {
                queues.count(index, 1);
            }
        }
        (queues.list.get(index)?.threads == 0).then(|| queues.list.remove(index).ok())?
    }

    /// A thread of the pool.
    fn work(self: &Arc<Self>, backend: SeDeviceId) {
        let _no_io = NoIo::enter();
        let mut last = None;
        while let Some((host, cmd)) = self.next(backend, last) {
            execute_cmd(cmd);
            last = Some(host);
            cond_resched();
        }
    }

    /// The next command for a thread of `backend`, whose `last` was of that host. Without one, the
    /// thread no longer counts.
    fn next(
        self: &Arc<Self>,
        backend: SeDeviceId,
        last: Option<u32>,
    ) -> Option<(u32, ExecutableCmd)> {
        let mut queues = self.queues.lock();
        let index = queues.find(backend)?;
        let may_stay = queues.load(index)?.may_stay();
        let queue = queues.list.get_mut(index)?;
        if let Some(host) = last {
            queue.leave_pooled(host);
        }
        let cmd = may_stay.then(|| queue.pop()).flatten();
        if cmd.is_none() {
            // The last thread may always stay, so nothing waits in a queue that is removed.
            let is_last = queue.threads == 1;
            queues.count(index, -1);
            if is_last {
                let _ = queues.list.remove(index);
                self.backlogs.store(queues.backlogs(), Relaxed);
            }
            if let Some(least_served) = (!may_stay).then(|| queues.least_served()).flatten() {
                self.spawn_worker(&mut queues, least_served);
            }
        }
        cmd
    }

    /// Takes out the waiting commands that `select` chooses.
    pub(crate) fn withdraw(
        &self,
        mut select: impl FnMut(&mut ExecutableCmd) -> bool,
    ) -> ExecutableList {
        let mut withdrawn = ExecutableList::new();
        for queue in &mut self.queues.lock().list {
            queue.move_to(&mut withdrawn, &mut select);
        }
        withdrawn
    }

    /// Ends the waiting commands that have been aborted, in case all threads of their device are
    /// waiting for that, and gives out threads that have become free. Returns whether any command
    /// still waits.
    pub(crate) fn tick(self: &Arc<Self>) -> bool {
        // Dropping an `ExecutableCmd` ends it.
        drop(self.withdraw(|cmd| cmd.is_aborted()));
        let mut queues = self.queues.lock();
        for index in 0..queues.list.len() {
            // Every queue has a thread, so none is removed.
            self.spawn_worker(&mut queues, index);
        }
        self.backlogs.store(queues.backlogs(), Relaxed);
        queues.list.iter().any(DeviceQueue::has_waiting)
    }
}
