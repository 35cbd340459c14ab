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
        lio::SeDeviceId,
        scsi::TaskAttribute, //
    },
    srpt::policy::{
        order::CmdState,
        threads::{
            Load,
            INLINE_PER_CPU, //
        }, //
    }, //
};

/// The commands that wait for one device. It exists while the device has a thread.
struct DeviceQueue {
    backend: SeDeviceId,
    /// Never zero once `BackendPool::queues` is unlocked, so a command that waits always gets its turn.
    threads: u32,
    waiting: ExecutableList,
}

struct DeviceQueues {
    list: KVec<DeviceQueue>,
    threads: u32,
}

impl DeviceQueues {
    fn find(&self, backend: SeDeviceId) -> Option<usize> {
        self.list.iter().position(|queue| queue.backend == backend)
    }

    /// Nothing waits for memory under the lock, which all devices share.
    fn open(&mut self, backend: SeDeviceId) -> Option<usize> {
        let queue = DeviceQueue {
            backend,
            threads: 0,
            waiting: ExecutableList::new(),
        };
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
            queues.filter(|(_, queue)| !queue.waiting.is_empty() && !queue.backend.passes_through);
        needy
            .min_by_key(|(_, queue)| queue.threads)
            .map(|(index, _)| index)
    }

    /// Counts a thread that comes or goes.
    fn count(&mut self, index: usize, change: i32) {
        if let Some(queue) = self.list.get_mut(index) {
            queue.threads = queue.threads.wrapping_add_signed(change);
            self.threads = self.threads.wrapping_add_signed(change);
        }
    }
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
            queues <- new_mutex!(DeviceQueues { list: KVec::new(), threads: 0 }),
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

    /// Makes the caller the one thread of a passed-through device, until [`BackendPool::leave`]. False
    /// if that has one.
    pub(crate) fn claim(&self, backend: SeDeviceId) -> bool {
        let mut queues = self.queues.lock();
        let index = queues
            .find(backend)
            .is_none()
            .then(|| queues.open(backend))
            .flatten();
        index.inspect(|&index| queues.count(index, 1)).is_some()
    }

    pub(crate) fn leave(self: &Arc<Self>, backend: SeDeviceId) {
        let mut queues = self.queues.lock();
        let stranded = queues.find(backend).and_then(|index| {
            queues.count(index, -1);
            self.spawn_worker(&mut queues, index)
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
        match cmd.task.attribute {
            TaskAttribute::HeadOfQueue if !backend.passes_through => queue.waiting.push_front(cmd),
            _ => queue.waiting.push_back(cmd),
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
        if !queue.waiting.is_empty() && queues.load(index)?.may_add() {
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
        while let Some(cmd) = self.next(backend) {
            execute_cmd(cmd);
            cond_resched();
        }
    }

    /// The next command for a thread of `backend`. Without one, the thread no longer counts.
    fn next(self: &Arc<Self>, backend: SeDeviceId) -> Option<ExecutableCmd> {
        let mut queues = self.queues.lock();
        let index = queues.find(backend)?;
        let may_stay = queues.load(index)?.may_stay();
        let queue = queues.list.get_mut(index)?;
        let cmd = may_stay.then(|| queue.waiting.pop()).flatten();
        if cmd.is_none() {
            // The last thread may always stay, so nothing waits in a queue that is removed.
            let is_last = queue.threads == 1;
            queues.count(index, -1);
            if is_last {
                let _ = queues.list.remove(index);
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
            queue.waiting.move_to(&mut withdrawn, &mut select);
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
        queues.list.iter().any(|queue| !queue.waiting.is_empty())
    }
}
