// SPDX-License-Identifier: GPL-2.0

//! A stuck channel delays no other, and goes on when it can.

use crate::{
    channel::Channel,
    gate::{self, Gate},
    request::{Request, BLOCK},
    response::Outcome,
    target::{lun, Initiator, Target, CREDITS},
};
use anyhow::Result;
use std::thread;

cases![
    peer_takes_no_responses,
    peers_hold_their_request_buffers,
    backend_completes_nothing,
    backend_sleeps_in_submission,
];

/// Uses more new channels than there are CPUs, so that one shares whatever is kept per CPU.
fn others_are_served(target: &Target) -> Result<()> {
    let count = thread::available_parallelism()?.get() + 1;
    let login = || target.connect(&target.login_as(Initiator::Neighbour));
    let channels: Vec<_> = (0..count).map(|_| login()).collect::<Result<_>>()?;
    channels.into_iter().try_for_each(|mut channel| {
        channel.clear_attention(lun::RAM)?;
        channel.finish(lun::RAM)
    })
}

/// A channel without receive buffers, which has sent `requests`, and their tags.
fn deaf_channel(target: &Target, requests: &[Request]) -> Result<(Channel, Vec<u64>)> {
    let mut channel = target.granted(&target.login())?;
    channel.connection.establish()?;
    let tags = channel.send_all(requests)?;
    channel.flush()?;
    Ok((channel, tags))
}

fn resume((mut channel, tags): (Channel, Vec<u64>)) -> Result<()> {
    channel.connection.post_receives()?;
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::RAM)
}

fn peer_takes_no_responses(target: &Target) -> Result<()> {
    let memory = target.memory(&[BLOCK; 2])?;
    let build = |index: usize| {
        [Request::read, Request::write][index % 2](lun::NULL, 0, 2 * BLOCK, &memory.indirect())
    };
    let requests: Vec<_> = (0..CREDITS).map(build).collect();
    target.with("attrib/srp_sq_size", 16, || {
        let stuck = deaf_channel(target, &requests)?;
        others_are_served(target)?;
        resume(stuck)
    })
}

/// Together, these channels have sent more immediate data than a shared queue has buffers.
fn peers_hold_their_request_buffers(target: &Target) -> Result<()> {
    let count = target.parameter("srpt_srq_size")? / CREDITS + 1;
    let writes = gate::writes(lun::NULL, CREDITS);
    let stuck: Vec<_> = (0..count)
        .map(|_| deaf_channel(target, &writes))
        .collect::<Result<_>>()?;
    others_are_served(target)?;
    stuck.into_iter().try_for_each(resume)
}

fn backend_completes_nothing(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let gate = Gate::close()?;
    let tags = gate.hold(target, &mut channel, CREDITS / 2)?;
    others_are_served(target)?;
    channel.round_trip(lun::RAM)?;
    drop(gate);
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::GATED)
}

fn backend_sleeps_in_submission(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let gate = Gate::close()?;
    let tags = channel.send_all(&gate::writes(lun::FILE, 4))?;
    gate::wait_for_sleeper("percpu_rwsem_wait")?;
    others_are_served(target)?;
    drop(gate);
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::FILE)
}
