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

use super::{
    execute::execute,
    ioctx::Ready,
    status::{
        CloseReason,
        Status, //
    },
    threads::Threads,
    worker::{
        Connection,
        Step, //
    }, //
};
use crate::{
    bindings::kext::{
        once::Once,
        plug::Plug,
        work::jiffies, //
    },
    srpt::proto::state::State, //
};

/// Rounds of the loop before other work gets a turn.
const ROUNDS: usize = 64;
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
pub(super) struct Caller<'a> {
    /// Has to lead to [`Seat::stand_by`] on this CPU.
    pub(super) queue_stand_by: &'a dyn Fn(),
    pub(super) plug: &'a Plug,
}

/// Where the worker is.
#[derive(Clone, Copy, PartialEq)]
enum Worker {
    /// Idle, or in the seat.
    Here,
    InBackend,
}

struct Occupancy {
    /// Empty before the login is accepted, and once the channel has been disconnected.
    connection: Option<KBox<Connection>>,
    worker: Worker,
    /// Whether a run of the stand-by is still to come.
    has_stand_by: bool,
}

#[pin_data]
pub(super) struct Seat {
    /// Never held while a backend is entered.
    #[pin]
    occupancy: Mutex<Occupancy>,
    /// Whether the stand-by has to hear of events.
    is_on_call: Atomic<bool>,
    channel: Arc<Status>,
    threads: Arc<Threads>,
}

type Guard<'a> = MutexGuard<'a, Occupancy>;

impl Seat {
    pub(super) fn new(channel: Arc<Status>, threads: Arc<Threads>) -> impl PinInit<Self> {
        pin_init!(Self {
            occupancy <- new_mutex!(Occupancy { connection: None, worker: Worker::Here, has_stand_by: false }),
            is_on_call: Atomic::new(false),
            channel,
            threads,
        })
    }

    /// Puts a connection in or takes it out, and returns the one that was there.
    pub(super) fn replace(&self, connection: Option<KBox<Connection>>) -> Option<KBox<Connection>> {
        core::mem::replace(&mut self.occupancy.lock().connection, connection)
    }

    /// The caller has had a full barrier since the event that it wants to be seen.
    #[inline]
    pub(super) fn is_on_call(&self) -> bool {
        self.is_on_call.read_once()
    }

    /// The worker's turn.
    #[inline]
    pub(super) fn work(&self, caller: &Caller<'_>) -> Result<Next, CloseReason> {
        self.turn(self.occupancy.lock(), Some(caller))
    }

    pub(super) fn stand_by(&self) -> Result<Next, CloseReason> {
        let mut seat = self.occupancy.lock();
        seat.has_stand_by = false;
        if seat.worker == Worker::Here {
            return Ok(Next::Sleep);
        }
        // An event either sees this, or is seen by the turn.
        self.is_on_call.xchg(true, Full);
        self.turn(seat, None)
    }

    /// Does what can be done now. Only the worker is a `caller` of backends.
    fn turn<'a>(
        &'a self,
        mut seat: Guard<'a>,
        caller: Option<&Caller<'_>>,
    ) -> Result<Next, CloseReason> {
        /// The connection, unless the steward has taken it.
        macro_rules! connection {
            () => {
                match &mut seat.connection {
                    Some(connection) => &mut **connection,
                    None => return Ok(Next::Sleep),
                }
            };
        }

        if self.channel.is(State::Connecting) {
            let may_sleep = connection!().await_establishment()?;
            return Ok(if may_sleep { Next::Sleep } else { Next::Again });
        }
        connection!().begin_turn()?;

        let mut permit = None;
        let mut next = Next::Again;
        for _ in 0..ROUNDS {
            if self.channel.is(State::Closing) {
                return Ok(Next::Sleep);
            }
            let mut more = connection!().receive()?;
            // A backend may be slow without sleeping, so the burst also ends with the timer tick.
            let (start, mut burst, mut last) = (jiffies(), 0u32, None);
            loop {
                match connection!().step()? {
                    Step::Idle => break,
                    Step::Done => (),
                    // A disk's driver may sleep while it is unplugged. Nothing of another device
                    // must be in the plug then, or in this thread's hands.
                    Step::Ready(ready)
                        if last != Some(ready.backend().id)
                            && caller.is_some_and(|caller| caller.plug.is_started()) =>
                    {
                        connection!().flow.tasks.put_back(ready);
                        seat = self.unplug(seat, caller);
                    }
                    Step::Ready(ready) => {
                        last = Some(ready.backend().id);
                        burst = burst.saturating_add(ready.len());
                        if permit.is_none() && caller.is_some() {
                            permit = self.threads.inline_permit();
                        }
                        seat = self.dispatch(seat, ready, permit.as_ref().and(caller));
                    }
                }
                if burst >= BURST_BYTES || jiffies() != start {
                    more = true;
                    break;
                }
            }
            seat = self.unplug(seat, caller);
            let connection = connection!();
            more |= connection.transmit()?;
            if !more && connection.park() {
                next = Next::Sleep;
                break;
            }
        }
        connection!().end_turn();
        Ok(next)
    }

    /// Executes `ready` in this thread if that is a `caller`, or else in the pool.
    #[inline]
    fn dispatch<'a>(
        &'a self,
        seat: Guard<'a>,
        ready: Ready,
        caller: Option<&Caller<'_>>,
    ) -> Guard<'a> {
        let backend = ready.backend();
        let is_free = |_: &_| !backend.passes_through || self.threads.claim(backend);
        let Some(caller) = caller.filter(is_free) else {
            self.threads.hand_over(ready);
            self.channel.shared.schedule_housekeeping();
            return seat;
        };

        self.away(seat, caller, |is_busy| {
            if backend.passes_through {
                // No plug: the device's next thread could overtake a command in it.
                execute(ready);
                self.threads.leave(backend);
            } else {
                if is_busy {
                    caller.plug.start();
                }
                execute(ready);
            }
        })
    }

    /// Lets the disk have the requests in the plug.
    #[inline]
    fn unplug<'a>(&'a self, seat: Guard<'a>, caller: Option<&Caller<'_>>) -> Guard<'a> {
        match caller.filter(|caller| caller.plug.is_started()) {
            Some(caller) => self.away(seat, caller, |_| caller.plug.finish()),
            None => seat,
        }
    }

    /// Leaves the seat for a `call` that may block, and tells it whether there is more to do.
    #[inline(always)]
    fn away<'a>(
        &'a self,
        mut seat: Guard<'a>,
        caller: &Caller<'_>,
        call: impl FnOnce(bool),
    ) -> Guard<'a> {
        seat.worker = Worker::InBackend;
        if !seat.has_stand_by {
            // An event either sees this, or is seen by the connection.
            self.is_on_call.xchg(true, Full);
            if !seat
                .connection
                .as_mut()
                .is_some_and(|connection| connection.park_beside_one())
            {
                self.is_on_call.write_once(false);
                seat.has_stand_by = true;
                (caller.queue_stand_by)();
            }
        }
        let is_busy = seat.has_stand_by;
        drop(seat);
        call(is_busy);
        let mut seat = self.occupancy.lock();
        seat.worker = Worker::Here;
        // While a run is still to come, the stand-by is not on call.
        if !seat.has_stand_by {
            self.is_on_call.write_once(false);
        }
        seat
    }
}
