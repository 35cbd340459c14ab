// SPDX-License-Identifier: GPL-2.0

//! The loop that polls a channel, and calls backends from it.
//!
//! `io_work` calls the backend directly, since most backends do not block. It first drops the queue
//! lock and queues `backup_work` on the same CPU. A per-CPU work queue starts its next item only when
//! the running one sleeps or ends, so `backup_work` usually finds `io_work` back and does nothing. If
//! the backend sleeps, `backup_work` polls the channel until `io_work` returns, and gives each command
//! to the [`BackendPool`]. When the channel has nothing else to do, `backup_work` is only armed: the
//! next event queues it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    }, //
};

use super::{
    direct::LentQueue,
    queue::{
        Queue,
        Step, //
    }, //
};
use crate::{
    bindings::kext::{
        plug::Plug,
        work::jiffies, //
    },
    srpt::{
        cmd::{
            execute_cmd,
            BackendPool,
            ExecutableCmd, //
        },
        nexus::{
            ChannelInfo,
            CloseReason, //
        },
        proto::state::State, //
    }, //
};

/// Passes through the loop of [`Poller::poll`] before other work items get the CPU.
const POLL_BUDGET: usize = 64;
/// Responses go out together, but not later than this many bytes of commands after them, so that a
/// synchronous backend and the wire work at the same time.
const BURST_BYTES: u32 = 256 << 10;

/// What a work item should do after [`Poller::poll`].
pub(super) enum Next {
    /// Return. The next event queues it.
    Idle,
    /// Queue itself again.
    Again,
}

/// What `io_work` needs to call a backend. `backup_work` has none.
pub(super) struct InlineCtx<'a> {
    /// Queues `backup_work` on this CPU.
    pub(super) queue_backup: &'a dyn Fn(),
    pub(super) plug: &'a Plug,
}

struct PollState {
    /// `None` before the login is accepted, while it is lent out, and once `release_work` has taken it.
    queue: Option<KBox<Queue>>,
    /// Whether `io_work` is within [`Poller::unlocked`].
    in_backend: bool,
    /// Whether a run of `backup_work` is still to come.
    backup_queued: bool,
}

/// The lock around a channel's [`Queue`].
#[pin_data]
pub(super) struct Poller {
    /// Never held during a call to a backend.
    #[pin]
    state: Mutex<PollState>,
    #[pin]
    pub(super) lent: LentQueue,
    /// Whether an event has to queue `backup_work` as well as `io_work`.
    backup_armed: Atomic<bool>,
    info: Arc<ChannelInfo>,
    backend_pool: Arc<BackendPool>,
}

type Guard<'a> = MutexGuard<'a, PollState>;

impl Poller {
    pub(super) fn new(
        info: Arc<ChannelInfo>,
        backend_pool: Arc<BackendPool>,
    ) -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(PollState { queue: None, in_backend: false, backup_queued: false }),
            lent <- LentQueue::new(),
            backup_armed: Atomic::new(false),
            info,
            backend_pool,
        })
    }

    /// Puts a queue in or takes it out, and returns the one that was there.
    pub(super) fn replace(&self, queue: Option<KBox<Queue>>) -> Option<KBox<Queue>> {
        let mut state = self.state.lock();
        self.lent.take_back(&mut state.queue);
        core::mem::replace(&mut state.queue, queue)
    }

    /// The caller needs a full barrier between its event and this call.
    #[inline]
    pub(super) fn backup_armed(&self) -> bool {
        self.backup_armed.load(Relaxed)
    }

    #[inline]
    pub(super) fn io_work(&self, inline: &InlineCtx<'_>) -> Result<Next, CloseReason> {
        let mut state = self.state.lock();
        self.lent.take_back(&mut state.queue);
        self.poll(state, Some(inline))
    }

    pub(super) fn backup_work(&self) -> Result<Next, CloseReason> {
        let mut state = self.state.lock();
        state.backup_queued = false;
        if !state.in_backend {
            return Ok(Next::Idle);
        }
        // An event either sees this, or is seen by `poll`.
        self.backup_armed.xchg(true, Full);
        self.poll(state, None)
    }

    /// Receives, executes and responds until there is nothing to do, or the budget is spent.
    fn poll<'a>(
        &'a self,
        mut state: Guard<'a>,
        inline: Option<&InlineCtx<'_>>,
    ) -> Result<Next, CloseReason> {
        /// The queue. `release_work` can take it whenever the lock is dropped.
        macro_rules! queue {
            () => {
                match &mut state.queue {
                    Some(queue) => &mut **queue,
                    None => return Ok(Next::Idle),
                }
            };
        }

        if !self.info.is(State::Live) {
            let again = !self.info.is(State::Closing) && !queue!().poll_connecting()?;
            return Ok(if again { Next::Again } else { Next::Idle });
        }
        queue!().begin_poll();

        let mut permit = None;
        let mut next = Next::Again;
        for _ in 0..POLL_BUDGET {
            let mut more = queue!().receive()?;
            // A backend may be slow without sleeping, so the burst also ends with the timer tick.
            let (start, mut burst, mut last) = (jiffies(), 0u32, None);
            loop {
                match queue!().step()? {
                    Step::Idle => break,
                    Step::Progress => (),
                    // A disk's driver may sleep while it is unplugged. Nothing of another device
                    // must be in the plug then, or held by this thread.
                    Step::Execute(cmd)
                        if last != Some(cmd.backend().id)
                            && inline.is_some_and(|inline| inline.plug.is_started()) =>
                    {
                        queue!().put_back(cmd);
                        state = self.unplug(state, inline);
                    }
                    Step::Execute(cmd) => {
                        last = Some(cmd.backend().id);
                        burst = burst.saturating_add(cmd.len());
                        if permit.is_none() && inline.is_some() {
                            permit = self.backend_pool.inline_permit();
                        }
                        state = self.execute(state, cmd, permit.as_ref().and(inline));
                    }
                }
                if burst >= BURST_BYTES || jiffies() != start {
                    more = true;
                    break;
                }
            }
            state = self.unplug(state, inline);
            let queue = queue!();
            more |= queue.send()?;
            if !more && queue.arm() {
                next = Next::Idle;
                break;
            }
            if self.info.is(State::Closing) {
                return Ok(Next::Idle);
            }
        }
        queue!().end_poll();
        if let (Next::Idle, Some(_)) = (&next, inline) {
            self.lent.lend(&mut state.queue);
        }
        Ok(next)
    }

    /// Executes `cmd` in this thread if there is an `inline`, or else in the [`BackendPool`].
    #[inline]
    fn execute<'a>(
        &'a self,
        state: Guard<'a>,
        cmd: ExecutableCmd,
        inline: Option<&InlineCtx<'_>>,
    ) -> Guard<'a> {
        let backend = cmd.backend();
        match inline {
            Some(inline) if !self.backend_pool.is_contended(backend) => {
                let requests = match (inline.plug.is_started(), &state.queue) {
                    (false, Some(queue)) => queue.qp.backlog().wrapping_add(1),
                    _ => 1,
                };
                self.unlocked(state, inline, |is_busy| {
                    if is_busy {
                        inline.plug.start(requests);
                    }
                    execute_cmd(cmd);
                })
            }
            _ => self.execute_in_turn(state, cmd, inline),
        }
    }

    /// [`Poller::execute`] where other commands may have to go first.
    #[inline(never)]
    fn execute_in_turn<'a>(
        &'a self,
        state: Guard<'a>,
        cmd: ExecutableCmd,
        inline: Option<&InlineCtx<'_>>,
    ) -> Guard<'a> {
        let turn = inline.and_then(|_| self.backend_pool.enter(&cmd));
        let Some((inline, turn)) = inline.zip(turn) else {
            self.backend_pool.queue_cmd(cmd);
            self.info.shared.schedule_housekeeping();
            return state;
        };
        self.unlocked(state, inline, |is_busy| {
            // The next thread of a passed-through device could overtake a command in the plug.
            if is_busy && !cmd.backend().passes_through {
                inline.plug.start(1);
            }
            execute_cmd(cmd);
            self.backend_pool.leave(turn);
        })
    }

    /// Submits the block requests in the plug.
    #[inline]
    fn unplug<'a>(&'a self, state: Guard<'a>, inline: Option<&InlineCtx<'_>>) -> Guard<'a> {
        match inline.filter(|inline| inline.plug.is_started()) {
            Some(inline) => self.unlocked(state, inline, |_| inline.plug.finish()),
            None => state,
        }
    }

    /// Drops the lock around a `call` that may block, with `backup_work` queued or armed. `call` is
    /// told whether the channel has more to do.
    #[inline(always)]
    fn unlocked<'a>(
        &'a self,
        mut state: Guard<'a>,
        inline: &InlineCtx<'_>,
        call: impl FnOnce(bool),
    ) -> Guard<'a> {
        state.in_backend = true;
        if !state.backup_queued {
            // An event either sees this, or is seen by `arm_if_idle`.
            self.backup_armed.xchg(true, Full);
            if !state
                .queue
                .as_mut()
                .is_some_and(|queue| queue.arm_if_idle())
            {
                self.backup_armed.store(false, Relaxed);
                state.backup_queued = true;
                (inline.queue_backup)();
            }
        }
        let is_busy = state.backup_queued;
        drop(state);
        call(is_busy);
        let mut state = self.state.lock();
        state.in_backend = false;
        // While `backup_queued` is set, `backup_armed` is not.
        if !state.backup_queued {
            self.backup_armed.store(false, Relaxed);
        }
        state
    }
}
