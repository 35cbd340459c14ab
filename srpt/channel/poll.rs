// SPDX-License-Identifier: GPL-2.0

//! Who works on a channel's connection, and who enters the backends.
//!
//! The worker executes a command itself, since most backends do not block. For that it leaves the
//! seat, with a stand-by queued behind it on the same CPU. A per-CPU work queue starts its next
//! item only when the running one sleeps or ends. So the stand-by usually finds the worker back,
//! and does nothing. If the backend blocks, the stand-by serves the channel in the meantime, and
//! hands each command to a thread of the pool. When there is nothing else to do, the stand-by is
//! only on call: the next event queues it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Full, //
        },
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    }, //
};

use super::queue::{
    Queue,
    Step, //
};
use crate::{
    bindings::kext::{
        once::Once,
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

/// Rounds of the loop before other work gets a turn.
const POLL_BUDGET: usize = 64;
/// Responses go out together, but not later than this many bytes of commands after them, so that a
/// synchronous backend and the wire work at the same time.
const BURST_BYTES: u32 = 256 << 10;

/// What a work item should do after its turn.
pub(super) enum Next {
    /// Nothing. It will be woken.
    Sleep,
    Again,
}

/// What the worker has, and the stand-by has not.
pub(super) struct InlineCtx<'a> {
    /// Has to lead to [`Poller::backup_work`] on this CPU.
    pub(super) queue_backup: &'a dyn Fn(),
    pub(super) plug: &'a Plug,
}

/// Where the worker is.
#[derive(Clone, Copy, PartialEq)]
enum Worker {
    /// Idle, or in the seat.
    Here,
    InBackend,
}

struct PollState {
    /// Empty before the login is accepted, and once the channel has been disconnected.
    queue: Option<KBox<Queue>>,
    worker: Worker,
    /// Whether a run of the stand-by is still to come.
    backup_queued: bool,
}

#[pin_data]
pub(super) struct Poller {
    /// Never held while a backend is entered.
    #[pin]
    state: Mutex<PollState>,
    /// Whether the stand-by has to hear of events.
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
            state <- new_mutex!(PollState { queue: None, worker: Worker::Here, backup_queued: false }),
            backup_armed: Atomic::new(false),
            info,
            backend_pool,
        })
    }

    /// Puts a connection in or takes it out, and returns the one that was there.
    pub(super) fn replace(&self, queue: Option<KBox<Queue>>) -> Option<KBox<Queue>> {
        core::mem::replace(&mut self.state.lock().queue, queue)
    }

    /// The caller has had a full barrier since the event that it wants to be seen.
    #[inline]
    pub(super) fn backup_armed(&self) -> bool {
        self.backup_armed.read_once()
    }

    /// The worker's turn.
    #[inline]
    pub(super) fn work(&self, inline: &InlineCtx<'_>) -> Result<Next, CloseReason> {
        self.poll(self.state.lock(), Some(inline))
    }

    pub(super) fn backup_work(&self) -> Result<Next, CloseReason> {
        let mut state = self.state.lock();
        state.backup_queued = false;
        if state.worker == Worker::Here {
            return Ok(Next::Sleep);
        }
        // An event either sees this, or is seen by the turn.
        self.backup_armed.xchg(true, Full);
        self.poll(state, None)
    }

    /// Does what can be done now. Only the worker is a `inline` of backends.
    fn poll<'a>(
        &'a self,
        mut state: Guard<'a>,
        inline: Option<&InlineCtx<'_>>,
    ) -> Result<Next, CloseReason> {
        /// The connection, unless the steward has taken it.
        macro_rules! queue {
            () => {
                match &mut state.queue {
                    Some(queue) => &mut **queue,
                    None => return Ok(Next::Sleep),
                }
            };
        }

        if self.info.is(State::Connecting) {
            let may_sleep = queue!().await_establishment()?;
            return Ok(if may_sleep { Next::Sleep } else { Next::Again });
        }
        queue!().begin_poll()?;

        let mut permit = None;
        let mut next = Next::Again;
        for _ in 0..POLL_BUDGET {
            if self.info.is(State::Closing) {
                return Ok(Next::Sleep);
            }
            let mut more = queue!().receive()?;
            // A backend may be slow without sleeping, so the burst also ends with the timer tick.
            let (start, mut burst, mut last) = (jiffies(), 0u32, None);
            loop {
                match queue!().step()? {
                    Step::Idle => break,
                    Step::Done => (),
                    // A disk's driver may sleep while it is unplugged. Nothing of another device
                    // must be in the plug then, or in this thread's hands.
                    Step::Execute(cmd)
                        if last != Some(cmd.backend().id)
                            && inline.is_some_and(|inline| inline.plug.is_started()) =>
                    {
                        queue!().flow.tasks.put_back(cmd);
                        state = self.unplug(state, inline);
                    }
                    Step::Execute(cmd) => {
                        last = Some(cmd.backend().id);
                        burst = burst.saturating_add(cmd.len());
                        if permit.is_none() && inline.is_some() {
                            permit = self.backend_pool.inline_permit();
                        }
                        state = self.dispatch(state, cmd, permit.as_ref().and(inline));
                    }
                }
                if burst >= BURST_BYTES || jiffies() != start {
                    more = true;
                    break;
                }
            }
            state = self.unplug(state, inline);
            let queue = queue!();
            more |= queue.transmit()?;
            if !more && queue.arm() {
                next = Next::Sleep;
                break;
            }
        }
        queue!().end_poll();
        Ok(next)
    }

    /// Executes `cmd` in this thread if that is a `inline`, or else in the pool.
    #[inline]
    fn dispatch<'a>(
        &'a self,
        state: Guard<'a>,
        cmd: ExecutableCmd,
        inline: Option<&InlineCtx<'_>>,
    ) -> Guard<'a> {
        let backend = cmd.backend();
        let is_free = |_: &_| !backend.passes_through || self.backend_pool.claim(backend);
        let Some(inline) = inline.filter(is_free) else {
            self.backend_pool.hand_over(cmd);
            self.info.shared.schedule_housekeeping();
            return state;
        };

        self.unlocked(state, inline, |is_busy| {
            if backend.passes_through {
                // No plug: the device's next thread could overtake a command in it.
                execute_cmd(cmd);
                self.backend_pool.leave(backend);
            } else {
                if is_busy {
                    inline.plug.start();
                }
                execute_cmd(cmd);
            }
        })
    }

    /// Lets the disk have the requests in the plug.
    #[inline]
    fn unplug<'a>(&'a self, state: Guard<'a>, inline: Option<&InlineCtx<'_>>) -> Guard<'a> {
        match inline.filter(|inline| inline.plug.is_started()) {
            Some(inline) => self.unlocked(state, inline, |_| inline.plug.finish()),
            None => state,
        }
    }

    /// Leaves the seat for a `call` that may block, and tells it whether there is more to do.
    #[inline(always)]
    fn unlocked<'a>(
        &'a self,
        mut state: Guard<'a>,
        inline: &InlineCtx<'_>,
        call: impl FnOnce(bool),
    ) -> Guard<'a> {
        state.worker = Worker::InBackend;
        if !state.backup_queued {
            // An event either sees this, or is seen by the connection.
            self.backup_armed.xchg(true, Full);
            if !state
                .queue
                .as_mut()
                .is_some_and(|queue| queue.arm_if_idle())
            {
                self.backup_armed.write_once(false);
                state.backup_queued = true;
                (inline.queue_backup)();
            }
        }
        let is_busy = state.backup_queued;
        drop(state);
        call(is_busy);
        let mut state = self.state.lock();
        state.worker = Worker::Here;
        // While a run is still to come, the stand-by is not on call.
        if !state.backup_queued {
            self.backup_armed.write_once(false);
        }
        state
    }
}
