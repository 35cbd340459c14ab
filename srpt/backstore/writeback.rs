// SPDX-License-Identifier: GPL-2.0

//! Brings each write error of a backstore to the commands that it concerns.
//!
//! Linux reports a failed writeback once to each `struct file`, to whichever `fsync()` or `O_DSYNC`
//! write looks first, and all commands of a fileio backstore share one. So the result of a command
//! means nothing until those that ran beside it have ended too. A disk's own cache, likewise, reports
//! a loss to one flush.

use core::net::Ipv6Addr;

use kernel::{
    prelude::*,
    sync::{
        new_condvar,
        new_mutex,
        CondVar,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

use crate::{
    bindings::{
        kext::memory::reserves_first,
        lio::Failure, //
    },
    srpt::proto::name::PortId, //
};

/// Channels that are remembered as told of a loss. Further ones are told at each flush.
const MAX_TOLD: usize = 4096;
/// A response has arrived if its channel is still open this long afterwards.
const DELIVERY: Delta = Delta::from_secs(60);

/// One path of a host. The target cannot know which paths belong together.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct HostPath {
    pub(crate) initiator: PortId,
    pub(crate) source: Ipv6Addr,
    /// Tells the target's portal groups apart.
    pub(crate) tpg: usize,
}

/// A flush that has been answered with the error of a loss.
struct Report {
    host: HostPath,
    channel: u32,
    sent: Instant<Monotonic>,
}

/// Stands for all the cached writes that a backstore had lost at some moment.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Loss(u64);

/// One attempt at a command.
struct Run {
    ticket: u64,
    is_alone: bool,
}

#[derive(Default)]
struct State {
    /// Those that are running or wait to, oldest first.
    runs: KVec<Run>,
    next_ticket: u64,
    /// How many runs have failed that were not alone.
    failures: u64,
    /// How many flushes have failed.
    losses: u64,
    /// Who has had an error from a flush since the last of those.
    told: KVec<Report>,
}

impl State {
    /// A channel may be dead without our knowing, so its report counts for others only once it must
    /// have arrived.
    fn is_told(&self, host: HostPath, channel: u32) -> bool {
        let mut reports = self.told.iter().filter(|it| it.host == host);
        reports.any(|it| it.channel == channel || it.sent.elapsed() > DELIVERY)
    }

    fn may_start(&self, ticket: u64, is_alone: bool) -> bool {
        let mut earlier = self.runs.iter().take_while(|run| run.ticket < ticket);
        !earlier.any(|run| is_alone || run.is_alone)
    }
}

#[pin_data]
pub(crate) struct Writeback {
    #[pin]
    state: Mutex<State>,
    #[pin]
    run_ended: CondVar,
}

impl Writeback {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State::default()),
            run_ended <- new_condvar!(),
        })
    }

    /// Calls `work`, and waits for all that ran beside it. Returns its result, unless any of them
    /// has met an I/O error, which may be another's.
    fn run(
        &self,
        is_alone: bool,
        work: &mut dyn FnMut() -> Result<(), Failure>,
    ) -> Option<Result<(), Failure>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        let run = Run { ticket, is_alone };
        if state.runs.push(run, reserves_first()).is_err() {
            return Some(Err(Failure::IO));
        }
        state.next_ticket += 1;
        while !state.may_start(ticket, is_alone) {
            self.run_ended.wait(&mut state);
        }
        let failures = state.failures;
        drop(state);

        let result = work();

        let mut state = self.state.lock();
        state.failures += u64::from(!is_alone && result == Err(Failure::IO));
        let was_first = state.runs.first().is_some_and(|run| run.ticket == ticket);
        state.runs.retain(|run| run.ticket != ticket);
        // Every wait here is for all runs before some ticket.
        if was_first {
            self.run_ended.notify_all();
        }
        if is_alone {
            return Some(result);
        }
        let not_started = state.runs.iter().find(|run| run.is_alone);
        let end = not_started.map_or(state.next_ticket, |run| run.ticket);
        while state.runs.first().is_some_and(|run| run.ticket < end) {
            self.run_ended.wait(&mut state);
        }
        (state.failures == failures).then_some(result)
    }

    /// Calls `work`, which syncs the backstore and can be repeated, until its result is its own: once
    /// beside others, and if any of them fails, once more alone.
    pub(crate) fn sync(
        &self,
        mut work: impl FnMut() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.run(false, &mut work)
            .or_else(|| self.run(true, &mut work))
            .unwrap_or(Err(Failure::IO))
    }

    /// Calls `flush` on behalf of `host`, and returns the loss that it has to be told of. `flush`
    /// calls [`Writeback::note_loss`] if it fails.
    pub(crate) fn flush(
        &self,
        (host, channel): (HostPath, u32),
        mut flush: impl FnMut() -> Result<(), Failure>,
    ) -> Result<Option<Loss>, Failure> {
        // Another flush of the host may report this meanwhile, which does not make this one good.
        let (before, was_told) = {
            let state = self.state.lock();
            (state.losses, state.is_told(host, channel))
        };
        let result = self.sync(&mut flush);
        let losses = self.state.lock().losses;
        if losses != before || losses > 0 && !was_told {
            return Ok(Some(Loss(losses)));
        }
        result.map(|()| None)
    }

    /// Notes that a flush has failed: cached writes of any host may be lost.
    pub(crate) fn note_loss(&self) {
        let mut state = self.state.lock();
        state.losses += 1;
        state.told.clear();
    }

    pub(super) fn has_lost_writes(&self) -> bool {
        self.state.lock().losses > 0
    }

    /// Lets the flushes of `host` succeed again, unless there has been another loss.
    pub(crate) fn set_told(&self, (host, channel): (HostPath, u32), loss: Loss) {
        let mut state = self.state.lock();
        if loss.0 == state.losses && state.told.len() < MAX_TOLD && !state.is_told(host, channel) {
            let sent = Instant::now();
            let _ = state.told.push(
                Report {
                    host,
                    channel,
                    sent,
                },
                reserves_first(),
            );
        }
    }

    /// Takes that back when `channel` closes, unless its report must have arrived.
    pub(crate) fn set_untold(&self, (host, channel): (HostPath, u32)) {
        let mut state = self.state.lock();
        let is_in_doubt = |it: &Report| it.channel == channel && it.sent.elapsed() <= DELIVERY;
        if state.told.iter().any(is_in_doubt) {
            state.told.retain(|report| report.host != host);
        }
    }
}
