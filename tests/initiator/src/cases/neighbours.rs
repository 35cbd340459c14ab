// SPDX-License-Identifier: GPL-2.0

//! A LUN that blocks stops nothing else on its channel, or on a shared receive queue.

use crate::{
    blockage::{with_each, Backlog, Blockage, Obstacle, Obstacle::*},
    gate,
    request::{function::*, Request, BLOCK},
    response::Outcome,
    target::{lun, Initiator, Target},
};
use anyhow::{ensure, Context, Result};

cases![
    other_lun_is_served,
    other_lun_is_reset,
    other_lun_is_served_beside_a_backlog,
    finished_command_is_answered,
    abort_reaches_the_blocked_command,
    hung_handler_stops_nothing,
    burst_passes_a_stalled_disk,
    shared_queue_is_not_drained,
];

fn other_lun_is_served(target: &Target) -> Result<()> {
    with_each(target, &[Frozen, Full, Suspended], |obstacle| {
        let (_mapping, mut channel) = obstacle.channel(target)?;
        let blockage = Blockage::new(target, obstacle)?;
        let tags = blockage.hold_writes(&mut channel, 1)?;
        channel.round_trip(lun::RAM).context("the other LUN")?;
        ensure!(channel.responses_kept() == 0, "the write was not held");
        drop(blockage);
        channel.receive_all(&tags, Outcome::GOOD)?;
        channel.finish(obstacle.lun())
    })
}

fn other_lun_is_reset(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let blockage = Blockage::new(target, obstacle)?;
        let tags = blockage.hold_writes(&mut channel, 1)?;
        let reset = Request::task(lun::RAM, LUN_RESET, 0);
        channel.call_all(&[reset], Outcome::COMPLETE)?;
        drop(blockage);
        channel.receive_all(&tags, Outcome::GOOD)?;
        channel.finish(obstacle.lun())
    })
}

fn other_lun_is_served_beside_a_backlog(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let backlog = Backlog::new(target, obstacle, &mut channel, 64)?;
        channel.round_trip(lun::RAM)?;
        let reset = Request::task(lun::RAM, LUN_RESET, 0);
        channel.call_all(&[reset], Outcome::COMPLETE)?;
        drop(backlog.blockage);
        channel.receive_all(&backlog.held, Outcome::GOOD)?;
        channel.receive_all(&backlog.waiting.tags, Outcome::GOOD)?;
        let all: Vec<_> = (0..64).collect();
        backlog.waiting.expect_stored(&mut channel, &all)?;
        channel.expect_idle()
    })
}

/// A slow read is under way when another LUN blocks, and ends while that one still does.
fn finished_command_is_answered(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let (_mapping, mut channel) = Suspended.channel(target)?;
        let (data, memory) = (channel.new_data(BLOCK), target.memory(&[BLOCK])?);
        channel.write(Suspended.lun(), 0, &data)?;

        let slowness = Blockage::new(target, Suspended)?;
        let read = Request::read(Suspended.lun(), 0, BLOCK, &memory.direct());
        let read = slowness.hold(&mut channel, &[read])?;
        let blockage = Blockage::new(target, obstacle)?;
        let write = blockage.hold_writes(&mut channel, 1)?;
        drop(slowness);
        channel
            .receive_all(&read, Outcome::GOOD)
            .context("the finished read")?;
        memory.expect(&data)?;
        drop(blockage);
        channel.receive_all(&write, Outcome::GOOD)?;
        channel.expect_idle()
    })
}

fn abort_reaches_the_blocked_command(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let blockage = Blockage::new(target, obstacle)?;
        let tags = blockage.hold_writes(&mut channel, 1)?;
        let abort = channel.send(&Request::task(obstacle.lun(), ABORT_TASK, tags[0]))?;
        gate::wait_for_abort()?;
        drop(blockage);
        channel.receive(abort)?.expect(Outcome::COMPLETE)?;
        channel.finish(obstacle.lun())
    })
}

/// Not the other LUNs, nor task management, nor the end of the channel.
fn hung_handler_stops_nothing(target: &Target) -> Result<()> {
    let (_mapping, mut channel) = Hung.channel(target)?;
    let blockage = Blockage::new(target, Hung)?;
    let tags = blockage.hold_writes(&mut channel, 64)?;
    channel.round_trip(lun::RAM)?;
    let reset = Request::task(lun::RAM, LUN_RESET, 0);
    channel.call_all(&[reset], Outcome::COMPLETE)?;
    channel.send(&Request::task(Hung.lun(), ABORT_TASK, tags[0]))?;
    gate::wait_for_abort()?;
    target.close_channels()?;
    let responses = channel.expect_closed()?;
    ensure!(responses.is_empty(), "unexpected {responses:x?}");
    drop(blockage);
    target.expect_channels(0)?;
    target.channel()?.finish(Hung.lun())
}

/// The long read keeps the worker busy until the others have arrived, so that they are one burst.
fn burst_passes_a_stalled_disk(target: &Target) -> Result<()> {
    const LONG: usize = 4 << 20;
    let (_mapping, mut channel) = Stalled.channel(target)?;
    let (long, short) = (target.memory(&[LONG])?, target.memory(&[BLOCK])?);
    let read = |lun| Request::read(lun, 0, BLOCK, &short.direct());
    for _ in 0..8 {
        let blockage = Blockage::new(target, Stalled)?;
        let tags = channel.send_all(&[
            Request::read(lun::RAM, 0, LONG, &long.direct()),
            read(Stalled.lun()),
            read(lun::NULL),
            read(Stalled.lun()),
        ])?;
        channel
            .receive_all(&[tags[0], tags[2]], Outcome::GOOD)
            .context("the other LUNs")?;
        ensure!(channel.responses_kept() == 0, "the disk did not stall");
        drop(blockage);
        channel.receive_all(&[tags[1], tags[3]], Outcome::GOOD)?;
    }
    channel.expect_idle()
}

/// With a shared queue, the blocked channels have sent more requests than it has buffers, even
/// without those that the backend holds.
fn shared_queue_is_not_drained(target: &Target) -> Result<()> {
    const REQUESTS: usize = 90;
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let count = target.parameter("srpt_srq_size")? / REQUESTS + 1;
        let mut channels: Vec<_> = (0..count)
            .map(|_| target.channel())
            .collect::<Result<_>>()?;
        let third = target.channel_of(Initiator::Neighbour)?;
        let blockage = Blockage::new(target, obstacle)?;
        let mut tags = Vec::new();
        for channel in &mut channels {
            tags.push(channel.send_all(&gate::writes(obstacle.lun(), REQUESTS))?);
            channel.flush().context("the target takes no requests")?;
        }
        blockage.wait_for(1)?;
        third.finish(lun::RAM).context("the third channel")?;
        drop(blockage);
        for (channel, tags) in channels.iter_mut().zip(tags) {
            channel.receive_all(&tags, Outcome::GOOD)?;
            channel.expect_idle()?;
        }
        Ok(())
    })
}
