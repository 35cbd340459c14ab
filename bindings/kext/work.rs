// SPDX-License-Identifier: GPL-2.0

//! Owned work queues, and delayed work that is cancelled on drop.
//!
//! C header: [`include/linux/workqueue.h`](srctree/include/linux/workqueue.h)

use core::ptr::NonNull;

use kernel::{
    alloc::Flags,
    cpu::CpuId,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::Jiffies,
    workqueue::{
        HasWork,
        Queue,
        RawWorkItem,
        WorkItem, //
    }, //
};

use super::hook::Hook;
use crate::bindings::raw;

/// The CPU on which to queue a work item.
///
/// # Invariants
///
/// `self.0` is a CPU that has been online at some time.
pub(crate) struct WorkCpu(Atomic<u32>);

impl WorkCpu {
    pub(crate) fn here() -> Self {
        // INVARIANT: `CpuId::current()` is online.
        Self(Atomic::new(CpuId::current().as_u32()))
    }

    /// Changes to the current CPU. May be called in any context.
    #[inline]
    pub(crate) fn move_here(&self) {
        let cpu = CpuId::current().as_u32();
        // Other CPUs read this, and it seldom changes.
        if self.0.load(Relaxed) != cpu {
            // INVARIANT: `cpu` came from `CpuId::current()`, so it has been online.
            self.0.store(cpu, Relaxed);
        }
    }
}

/// A work queue. Dropping it waits for its work, so its own work must not drop it.
///
/// # Invariants
///
/// `self.0` is a live `workqueue_struct` that this value owns.
pub(crate) struct OwnedQueue(NonNull<raw::workqueue_struct>);

// SAFETY: Any thread may call `destroy_workqueue()`.
unsafe impl Send for OwnedQueue {}
// SAFETY: `queue_work_on()` and `flush_workqueue()` do their own locking.
unsafe impl Sync for OwnedQueue {}

impl OwnedQueue {
    /// For I/O: work runs on the CPU that queued it, at high priority and under memory pressure.
    pub(crate) fn for_io(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which `alloc_workqueue()` copies.
        let queue = unsafe { raw::alloc_io_workqueue(name.as_char_ptr()) };
        // INVARIANT: `queue` is new.
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// For I/O that may block: work runs on the CPU that queued it, and under memory pressure.
    pub(crate) fn for_blocking(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which `alloc_workqueue()` copies.
        let queue = unsafe { raw::alloc_blocking_workqueue(name.as_char_ptr()) };
        // INVARIANT: `queue` is new.
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// For work that may block for a long time.
    pub(crate) fn unbound(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which `alloc_workqueue()` copies.
        let queue = unsafe { raw::alloc_unbound_workqueue(name.as_char_ptr()) };
        // INVARIANT: `queue` is new.
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    #[inline]
    fn queue(&self) -> &Queue {
        // SAFETY: By the type invariants, `self.0` is live for as long as `self` is borrowed.
        unsafe { Queue::from_raw(self.0.as_ptr().cast()) }
    }

    /// Queues a closure, in memory that is allocated with `flags`.
    pub(crate) fn spawn(&self, flags: Flags, work: impl FnOnce() + Send + 'static) -> Result {
        Ok(self.queue().try_spawn(flags, work)?)
    }

    /// Queues `work`, unless it is queued already. May be called in any context.
    #[inline]
    pub(crate) fn enqueue<W: RawWorkItem<ID> + Send + 'static, const ID: u64>(&self, work: W) {
        self.queue().enqueue(work);
    }

    /// Queues `work` on `cpu`, unless it is queued already. If `cpu` is offline, any other runs it.
    #[inline]
    pub(crate) fn enqueue_at<W, const ID: u64>(&self, cpu: &WorkCpu, work: W)
    where
        W: RawWorkItem<ID> + Send + 'static,
    {
        let (cpu, queue) = (cpu.0.load(Relaxed) as c_int, self.0.as_ptr().cast());
        // SAFETY: By their type invariants, `queue` is live and `cpu` has been online. `__enqueue`
        // keeps `item` valid for as long as it is queued.
        let queue_on = |item| unsafe { kernel::bindings::queue_work_on(cpu, queue, item) };
        // SAFETY: `queue_on` returns `false` only if `item` is queued, and `W` is `Send + 'static`.
        unsafe { work.__enqueue(queue_on) };
    }

    /// Waits for the work that has been queued so far.
    pub(crate) fn flush(&self) {
        // SAFETY: By the type invariants, `self.0` is a live work queue.
        unsafe { raw::flush_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.0`. `destroy_workqueue()` drains it first.
        unsafe { raw::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// A handle that can queue one work item, and do nothing else.
#[derive(Clone)]
pub(crate) struct WorkHandle(Arc<dyn Fn() + Send + Sync>);

impl WorkHandle {
    pub(crate) fn new<W, const ID: u64>(queue: &Arc<OwnedQueue>, item: Arc<W>) -> Result<Self>
    where
        W: WorkItem<ID, Pointer = Arc<W>> + HasWork<W, ID> + Send + Sync + 'static,
    {
        let queue = queue.clone();
        let enqueue = move || queue.enqueue::<Arc<W>, ID>(item.clone());
        Ok(Self(Arc::new(enqueue, GFP_KERNEL)?))
    }

    /// Queues the item, unless it is queued already. May be called in any context.
    #[inline]
    pub(crate) fn enqueue(&self) {
        (self.0)()
    }
}

type DelayedWorkHook = Hook<dyn Fn() + Send + Sync, raw::delayed_work>;

/// A closure that runs on the system's work queue when asked to. Dropping it cancels the request
/// and waits for a run that has begun.
///
/// # Invariants
///
/// The `delayed_work` in `self.0` is initialised, with [`OwnedDelayedWork::run`] as its function.
pub(crate) struct OwnedDelayedWork(Pin<KBox<DelayedWorkHook>>);

impl OwnedDelayedWork {
    pub(crate) fn new(closure: impl Fn() + Send + Sync + 'static) -> Result<Self> {
        let hook = DelayedWorkHook::new(KBox::new(closure, GFP_KERNEL)?)?;
        // SAFETY: `hook` is pinned, and starts with a `delayed_work` that is not yet in use.
        unsafe { raw::init_delayed_work(hook.as_ptr(), Some(Self::run)) };
        // INVARIANT: `init_delayed_work()` has just set `run` as the function.
        Ok(Self(hook))
    }

    /// Queues the work after `delay`, unless it is pending already. May be called in any context.
    pub(crate) fn schedule(&self, delay: Jiffies) {
        // SAFETY: By the type invariants, `self.0` is initialised. `drop` cancels the work.
        unsafe { raw::queue_delayed_work(self.0.as_ptr(), delay) }
    }

    /// Queues the work after `delay`, in place of a request that is pending.
    pub(crate) fn reschedule(&self, delay: Jiffies) {
        // SAFETY: By the type invariants, `self.0` is initialised. `drop` cancels the work.
        unsafe { raw::mod_delayed_work(self.0.as_ptr(), delay) }
    }

    /// # Safety
    ///
    /// `work` must be that of a live [`OwnedDelayedWork`].
    unsafe extern "C" fn run(work: *mut raw::work_struct) {
        const_assert!(core::mem::offset_of!(raw::delayed_work, work) == 0);
        // SAFETY: `work` is at the start of a `DelayedWorkHook`, and `drop` waits for this call.
        unsafe { DelayedWorkHook::closure(work)() }
    }
}

impl Drop for OwnedDelayedWork {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.0` holds an initialised `delayed_work`.
        unsafe { raw::disable_delayed_work_sync(self.0.as_ptr()) };
    }
}

/// Lets other tasks run, if any wait.
pub(crate) fn cond_resched() {
    // SAFETY: `cond_resched()` only requires a context that may sleep.
    unsafe { raw::cond_resched() }
}

/// Returns the number of timer ticks so far. May be called in any context.
#[inline]
pub(crate) fn jiffies() -> Jiffies {
    // SAFETY: `jiffies` is a static word, which C declares volatile.
    unsafe { (&raw const raw::jiffies).read_volatile() }
}
