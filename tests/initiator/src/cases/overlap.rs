// SPDX-License-Identifier: GPL-2.0

//! Commands overlap on a backend that blocks, within bounds, and those that wait can be managed.

use crate::{
    blockage::{
        catch_up, expect_no_answers, with_each, write_block, Backlog, Blockage, Mapping, Obstacle,
        Obstacle::*, Writes, ALL_THREADS, DEVICE_THREADS, SMALL_FILES,
    },
    channel::Channel,
    gate,
    request::{function::*, offset, Request, BLOCK},
    response::Outcome,
    target::{field, lun, Initiator, Target, CREDITS},
    wait,
};
use anyhow::{ensure, Context, Result};

cases![
    read_passes_blocked_writes,
    threads_of_a_device,
    threads_of_all_devices,
    ordered_waits_for_a_blocked_write,
    ordered_keeps_its_place_in_a_backlog,
    ordered_outlives_aborts,
    head_of_queue_passes_a_backlog,
    abort_of_waiting_commands,
    reset_of_waiting_commands,
    reset_from_another_initiator,
    reset_during_fetches,
];

fn head_of_queue(request: Request) -> Request {
    request.patch(offset::ATTRIBUTE, &[1])
}

fn ordered(request: Request) -> Request {
    request.patch(offset::ATTRIBUTE, &[2])
}

/// A frozen file system still serves reads.
fn read_passes_blocked_writes(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(BLOCK);
    channel.write(lun::FILE, 0, &data)?;
    let blockage = Blockage::new(target, Frozen)?;
    let tags = blockage.hold_writes(&mut channel, 8)?;
    channel.expect_stored(lun::FILE, 0, &data)?;
    drop(blockage);
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::FILE)
}

/// The bound is the device's, whichever channels its commands come from.
fn threads_of_a_device(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let (mut channel, mut other) =
            (target.channel()?, target.channel_of(Initiator::Neighbour)?);
        let backlog = Backlog::new(target, obstacle, &mut channel, 8)?;
        let tags = other.send_all(&gate::writes(obstacle.lun(), 8))?;
        catch_up(&mut other)?;
        backlog
            .blockage
            .expect_between(DEVICE_THREADS, DEVICE_THREADS + 2)?;
        drop(backlog.blockage);
        other.receive_all(&tags, Outcome::GOOD)?;
        channel.receive_all(&backlog.held, Outcome::GOOD)?;
        channel.receive_all(&backlog.waiting.tags, Outcome::GOOD)?;
        channel.finish(obstacle.lun())
    })
}

fn threads_of_all_devices(target: &Target) -> Result<()> {
    let (_mapping, mut spare) = Mapping::with_channel(target, SMALL_FILES)?;
    let writes: Vec<_> = SMALL_FILES
        .flat_map(|lun| gate::writes(lun, DEVICE_THREADS))
        .collect();
    let blockage = Blockage::new(target, Frozen)?;
    let mut senders = Vec::new();
    for batch in writes.chunks(CREDITS - 1) {
        let mut channel = target.connect(&target.login())?;
        let tags = channel.send_all(batch)?;
        catch_up(&mut channel)?;
        senders.push((channel, tags));
    }
    blockage.expect_between(ALL_THREADS, ALL_THREADS + SMALL_FILES.len() + senders.len())?;

    // Other devices still get on, whether they block or not.
    spare.round_trip(lun::RAM)?;
    let tags = blockage.hold_writes(&mut spare, 1)?;
    senders.push((spare, tags));
    drop(blockage);
    senders.into_iter().try_for_each(|(mut channel, tags)| {
        channel.receive_all(&tags, Outcome::GOOD)?;
        channel.expect_idle()
    })
}

/// What follows an ORDERED command waits with it, but for HEAD OF QUEUE and for other LUNs.
fn ordered_waits_for_a_blocked_write(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let lun = obstacle.lun();
        let mut channel = target.channel()?;
        let (data, memory) = (channel.new_data(BLOCK), target.memory(&[BLOCK])?);
        let blockage = Blockage::new(target, obstacle)?;
        let mut tags = blockage.hold(&mut channel, &[write_block(lun, 0, &data)])?;
        tags.extend(channel.send_all(&[
            ordered(Request::read(lun, 0, BLOCK, &memory.direct())),
            Request::test_unit_ready(lun),
        ])?);
        let passing = [
            head_of_queue(Request::test_unit_ready(lun)),
            ordered(Request::test_unit_ready(lun::RAM)),
        ];
        channel.call_all(&passing, Outcome::GOOD)?;
        expect_no_answers(&mut channel)?;
        drop(blockage);
        channel.receive_all(&tags, Outcome::GOOD)?;
        memory.expect(&data)?;
        channel.finish(lun)
    })
}

/// An ORDERED read sees all the writes before it, and not the one after it.
fn ordered_keeps_its_place_in_a_backlog(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let lun = obstacle.lun();
        let mut channel = target.channel()?;
        let backlog = Backlog::new(target, obstacle, &mut channel, 8)?;
        let memory = target.memory(&[backlog.waiting.span()])?;
        let (lba, later) = (Writes::lba(0), channel.new_data(BLOCK));
        let tags = channel.send_all(&[
            ordered(Request::read(lun, lba, memory.len(), &memory.direct())),
            write_block(lun, lba, &later),
        ])?;
        expect_no_answers(&mut channel)?;
        drop(backlog.blockage);
        for tags in [&backlog.held, &backlog.waiting.tags, &tags] {
            channel.receive_all(tags, Outcome::GOOD)?;
        }
        let all: Vec<_> = (0..8).collect();
        backlog.waiting.expect_in(&memory.data(), &all)?;
        channel.expect_stored(lun, lba, &later)?;
        channel.expect_idle()
    })
}

/// LIO by itself goes on counting a command that was aborted in the backend as running.
fn ordered_outlives_aborts(target: &Target) -> Result<()> {
    let lun = Stuck.lun();
    let mut channel = target.channel()?;
    let write = write_block(lun, 0, &channel.new_data(BLOCK));
    for victim in [write.clone(), ordered(write)] {
        let blockage = Blockage::new(target, Stuck)?;
        let tags = blockage.hold(&mut channel, &[victim])?;
        let abort = channel.send(&Request::task(lun, ABORT_TASK, tags[0]))?;
        gate::wait_for_abort()?;
        drop(blockage);
        channel.receive(abort)?.expect(Outcome::COMPLETE)?;
        channel.call_all(&[ordered(Request::test_unit_ready(lun))], Outcome::GOOD)?;
    }
    channel.finish(lun)
}

/// At the back of the queue, it would get a thread only after more than `WAITING` writes had ended.
fn head_of_queue_passes_a_backlog(target: &Target) -> Result<()> {
    const WAITING: usize = 90;
    with_each(target, &[Frozen], |obstacle| {
        let mut channel = target.channel()?;
        let memory = target.memory(&[BLOCK])?;
        let read = Request::read(obstacle.lun(), 0, BLOCK, &memory.direct());
        // From now on the block is in the page cache.
        channel.call(&read)?.expect_good()?;
        let backlog = Backlog::new(target, obstacle, &mut channel, WAITING)?;
        let tag = channel.send(&head_of_queue(read))?;
        catch_up(&mut channel)?;
        drop(backlog.blockage);
        channel.receive(tag)?.expect_good()?;
        let before = channel.responses_kept();
        ensure!(before < WAITING, "{before} writes ended first");
        channel.receive_all(&backlog.held, Outcome::GOOD)?;
        channel.receive_all(&backlog.waiting.tags, Outcome::GOOD)?;
        channel.expect_idle()
    })
}

/// The aborts need no thaw. Their victims get no response, and their credits come back.
fn abort_of_waiting_commands(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let backlog = Backlog::new(target, obstacle, &mut channel, 4)?;
        let tags = &backlog.waiting.tags;
        let abort = |tag| Request::task(obstacle.lun(), ABORT_TASK, tag);
        channel
            .call_all(&[tags[1], tags[2]].map(abort), Outcome::COMPLETE)
            .context("the aborts")?;
        drop(backlog.blockage);
        channel.receive_all(&backlog.held, Outcome::GOOD)?;
        channel.receive_all(&[tags[0], tags[3]], Outcome::GOOD)?;
        backlog.waiting.expect_stored(&mut channel, &[0, 3])?;
        channel.finish(obstacle.lun())
    })
}

/// Resets a LUN with a backlog, from the `other` channel or else from the backlog's own.
fn reset(target: &Target, obstacle: Obstacle, mut other: Option<Channel>) -> Result<()> {
    let mut channel = target.channel()?;
    let backlog = Backlog::new(target, obstacle, &mut channel, 8)?;
    let sender = other.as_mut().unwrap_or(&mut channel);
    let reset = sender.send(&Request::task(obstacle.lun(), LUN_RESET, 0))?;
    gate::wait_for_abort()?;
    drop(backlog.blockage);
    sender.receive(reset)?.expect(Outcome::COMPLETE)?;
    if other.is_none() {
        let victims = backlog.held.len() + backlog.waiting.tags.len();
        ensure!(
            channel.responses_kept() == victims,
            "the reset overtook its victims"
        );
    }
    channel.receive_all(&backlog.held, Outcome::TASK_ABORTED)?;
    channel
        .receive_all(&backlog.waiting.tags, Outcome::TASK_ABORTED)
        .context("the commands that waited in the driver")?;
    channel.clear_attention(obstacle.lun())?;
    backlog.waiting.expect_stored(&mut channel, &[])?;
    channel.finish(obstacle.lun())
}

fn reset_of_waiting_commands(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        reset(target, obstacle, None)
    })
}

fn reset_from_another_initiator(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let other = target.channel_of(Initiator::Neighbour)?;
        reset(target, obstacle, Some(other))
    })
}

/// LIO does not know a write until its data is there.
fn reset_during_fetches(target: &Target) -> Result<()> {
    const LEN: usize = 256 << 10;
    const COUNT: usize = 32;

    let (mut channel, mut other) = (target.channel()?, target.channel_of(Initiator::Neighbour)?);
    let blockage = Blockage::new(target, Frozen)?;
    let held = blockage.hold_writes(&mut channel, 1)?;
    let memory = target.memory(&[LEN])?;
    let write = Request::write(lun::FILE, 0, LEN, &memory.direct());
    let tags = channel.send_all(&vec![write; COUNT])?;
    let all = (held.len() + COUNT).to_string();
    wait::until("the driver has all the writes", || {
        let has_all = |line: &String| field(line, "inflight").is_ok_and(|count| count == all);
        Ok(target.channels()?.iter().any(has_all))
    })?;
    let reset = other.send(&Request::task(lun::FILE, LUN_RESET, 0))?;
    gate::wait_for_abort()?;
    drop(blockage);
    other.receive(reset)?.expect(Outcome::COMPLETE)?;
    channel.receive_all(&held, Outcome::TASK_ABORTED)?;
    let mut missed = 0;
    for tag in tags {
        missed += usize::from(channel.receive(tag)?.outcome != Outcome::TASK_ABORTED);
    }
    // The worker can be on its way to LIO with one as the reset begins.
    ensure!(missed <= 1, "the reset missed {missed} writes");
    channel.clear_attention(lun::FILE)?;
    channel.finish(lun::FILE)
}
