// SPDX-License-Identifier: GPL-2.0

//! Each way to end a channel, in each of its states.

use crate::{
    channel::{Channel, Closed},
    gate::{self, Gate},
    login::{Login, IMMEDIATE},
    request::{function, Request, BLOCK},
    target::{field, lun, Initiator, Target, CREDITS},
    transfer::Transfer,
    wait,
};
use anyhow::{anyhow, ensure, Context, Result};
use std::thread;

cases![
    initiator_disconnects,
    initiator_destroys_its_end,
    initiator_withdraws_its_request,
    initiator_logs_out,
    initiator_logs_in_again,
    initiator_vanishes,
    admin_closes_the_channel,
    admin_removes_the_acl,
    both_ends_disconnect,
    abandoned_requests_free_their_buffers,
    unseen_requests_free_their_buffers,
];

#[derive(Clone, Copy, Debug)]
pub enum State {
    /// The target waits for the RTU.
    Granted,
    /// Commands have come in its place.
    EarlyCommands,
    Idle,
    /// Tables and data are on their way, in both directions.
    Transferring,
    /// Responses and transfers wait for the initiator, and more wait for room in the send queue.
    Unread,
    InBackend,
    /// An abort waits for a command in the backend.
    Aborting,
}

use State::*;

pub const STATES: [State; 7] = [
    Granted,
    EarlyCommands,
    Idle,
    Transferring,
    Unread,
    InBackend,
    Aborting,
];
const ESTABLISHED: [State; 5] = [Idle, Transferring, Unread, InBackend, Aborting];

/// A channel in one of the states, and what keeps it there.
pub struct Scene<'a> {
    target: &'a Target,
    state: State,
    /// The start of the channel's line in debugfs.
    id: String,
    channel: Channel,
    gate: Option<Gate>,
    _memory: Transfer,
}

impl<'a> Scene<'a> {
    fn new(target: &'a Target, state: State) -> Result<Self> {
        let memory = target.memory(&[2048; 4])?;
        let mut traffic = gate::writes(lun::NULL, 2);
        for buffer in [memory.indirect(), memory.external(0), memory.external(1)] {
            traffic.extend(
                [Request::read, Request::write]
                    .map(|build| build(lun::NULL, 0, memory.len(), &buffer)),
            );
        }
        let mut channel = target.granted(&target.login())?;
        let mut gate = None;
        match state {
            Granted => {}
            EarlyCommands | Unread => {
                if matches!(state, Unread) {
                    channel.connection.establish()?;
                }
                channel.send_all(&traffic)?;
                channel.send_all(&traffic)?;
                channel.flush()?;
            }
            Idle | Transferring | InBackend | Aborting => {
                channel.establish()?;
                channel.clear_attention(lun::GATED)?;
            }
        }
        match state {
            Transferring => drop(channel.send_all(&traffic)?),
            InBackend | Aborting => {
                let tags = gate.insert(Gate::close()?).hold(target, &mut channel, 4)?;
                if matches!(state, Aborting) {
                    channel.send(&Request::task(lun::GATED, function::ABORT_TASK, tags[0]))?;
                    gate::wait_for_abort()?;
                }
            }
            _ => {}
        }
        Ok(Self {
            target,
            state,
            id: format!("id={} ", field(&target.channels()?.concat(), "id")?),
            channel,
            gate,
            _memory: memory,
        })
    }

    /// Waits until the target has closed the channel.
    fn expect_closed(&mut self) -> Result<()> {
        if !matches!(self.state, EarlyCommands) {
            return self.channel.expect_closed().map(drop);
        }
        // The target sends a DREQ, which a CM that has not sent its RTU ignores.
        wait::until("the channel is gone", || {
            Ok(!self
                .target
                .channels()?
                .iter()
                .any(|line| line.starts_with(&self.id)))
        })
    }

    /// Runs `action`, which may wait for the channel's commands, and expects it to close the
    /// channel while those are still held.
    pub fn closed_by(mut self, action: impl FnOnce() -> Result<()> + Send) -> Result<()> {
        thread::scope(|scope| {
            let thread = scope.spawn(action);
            let closed = self.expect_closed();
            self.gate = None;
            thread
                .join()
                .map_err(|_| anyhow!("the action panicked"))??;
            closed
        })
    }
}

/// Calls `end` with a channel in each state, and expects the target to release that channel.
pub fn in_each(target: &Target, states: &[State], end: impl Fn(Scene) -> Result<()>) -> Result<()> {
    target.with("attrib/srp_sq_size", 16, || {
        states.iter().try_for_each(|&state| {
            let ended = Scene::new(target, state).and_then(&end);
            ended
                .and_then(|()| target.expect_channels(0))
                .with_context(|| format!("{state:?}"))
        })
    })?;
    target.channel()?.finish(lun::GATED)
}

fn initiator_disconnects(target: &Target) -> Result<()> {
    in_each(target, &ESTABLISHED, |mut scene| {
        scene.channel.connection.disconnect()?;
        scene.closed_by(|| Ok(()))
    })
}

/// The CM then sends a REJ or a DREQ, and waits for no answer.
fn initiator_destroys_its_end(target: &Target) -> Result<()> {
    in_each(target, &STATES, |_| Ok(()))
}

/// The REJ races with the target's handling of the REQ.
fn initiator_withdraws_its_request(target: &Target) -> Result<()> {
    for _ in 0..8 {
        target.request(&Login {
            depth: 1,
            ..target.login()
        })?;
    }
    target.channel()?.finish(lun::RAM)
}

fn initiator_logs_out(target: &Target) -> Result<()> {
    in_each(target, &ESTABLISHED, |mut scene| {
        let tag = scene.channel.send(&Request::logout())?;
        let responses = scene.channel.expect_closed()?;
        ensure!(
            responses.iter().all(|response| response.tag != tag),
            "a response to the logout"
        );
        Ok(())
    })
}

/// The new login does not wait for the commands of the old channel.
fn initiator_logs_in_again(target: &Target) -> Result<()> {
    in_each(target, &STATES, |mut scene| {
        let channel = target.connect(&Login {
            flags: IMMEDIATE,
            ..target.login()
        })?;
        scene.expect_closed()?;
        channel.finish(lun::RAM)
    })
}

/// The target finds out when a response gets no acknowledgement.
fn initiator_vanishes(target: &Target) -> Result<()> {
    let mut channel = target.connect(&Login {
        ack_timeout: 16,
        ..target.login()
    })?;
    let gate = Gate::close()?;
    gate.hold(target, &mut channel, 4)?;
    channel.connection.vanish()?;
    drop(gate);
    channel.expect_closed()?;
    target.expect_channels(0)
}

fn admin_closes_the_channel(target: &Target) -> Result<()> {
    in_each(target, &STATES, |scene| {
        scene.closed_by(|| target.close_channels())
    })
}

/// Removing a mapping waits for its commands, so here none is held for long.
fn admin_removes_the_acl(target: &Target) -> Result<()> {
    in_each(
        target,
        &[Granted, EarlyCommands, Idle, Transferring],
        |scene| {
            let closed = scene.closed_by(|| target.remove_acl(Initiator::Tester));
            target.add_acl(Initiator::Tester)?;
            closed
        },
    )
}

fn both_ends_disconnect(target: &Target) -> Result<()> {
    in_each(target, &[Idle, Transferring], |mut scene| {
        scene.channel.send(&Request::logout())?;
        // Fails if the target's DREQ has been answered already.
        let _ = scene.channel.connection.disconnect();
        scene.closed_by(|| Ok(()))
    })
}

/// More requests than a shared receive queue has buffers, none of which is ever executed.
fn abandoned_requests_free_their_buffers(target: &Target) -> Result<()> {
    let ready = Request::test_unit_ready(lun::RAM).resize(BLOCK);
    for _ in 0..=target.parameter("srpt_srq_size")? / CREDITS {
        let mut channel = target.granted(&target.login())?;
        channel.send_all(&vec![ready.clone(); CREDITS])?;
        channel.flush()?;
        drop(channel);
        target.expect_channels(0)?;
    }
    target.channel()?.finish(lun::RAM)
}

/// Requests follow a logout as fast as they can. Those that arrive before the target has closed the
/// channel are never looked at, and only a drain gets their buffers back. How many do is a race,
/// so a leak shows only if the shared queue is short.
fn unseen_requests_free_their_buffers(target: &Target) -> Result<()> {
    for _ in 0..if target.uses_srq()? { 24 } else { 1 } {
        let mut channel = target.connect(&target.login())?;
        channel.clear_attention(lun::RAM)?;
        let mut requests = vec![Request::test_unit_ready(lun::RAM); channel.grant.credits as usize];
        requests[0] = Request::logout();
        match channel.send_all(&requests) {
            Err(error) if !error.is::<Closed>() => return Err(error),
            _ => channel.expect_closed()?,
        };
        target.expect_channels(0)?;
    }
    target.channel()?.finish(lun::RAM)
}
