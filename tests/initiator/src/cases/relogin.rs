// SPDX-License-Identifier: GPL-2.0

//! No write of an old channel lands on top of what the initiator does after logging in again.

use crate::{
    blockage::{
        catch_up, expect_no_answers, with_each, write_block, Backlog, Blockage, Obstacle,
        Obstacle::*, Writes,
    },
    channel::Channel,
    login::{Login, IMMEDIATE},
    request::{function::ABORT_TASK, Request, BLOCK},
    response::Outcome,
    target::{lun, Initiator, Target},
};
use anyhow::{ensure, Context, Result};

cases![
    abandoned_write_to_another_lun,
    data_waits_after_a_replacing_login,
    data_waits_after_a_disconnect,
    path_check_passes_a_backlog,
    others_do_not_wait,
    waiting_commands_can_be_ended,
];

/// A login that ends the tester's other channels.
pub(super) fn replace(target: &Target) -> Result<Channel> {
    target.connect(&Login {
        flags: IMMEDIATE,
        ..target.login()
    })
}

/// The initiator gives up on a write that it sent behind a blocked one, and writes that block anew.
fn abandoned_write_to_another_lun(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut old = target.channel()?;
        let (older, newer) = (old.new_data(BLOCK), old.new_data(BLOCK));
        let blockage = Blockage::new(target, obstacle)?;
        blockage.hold_writes(&mut old, 1)?;
        old.send(&write_block(lun::RAM, 0, &older))?;
        old.flush()?;

        let mut new = replace(target)?;
        new.write(lun::RAM, 0, &newer)?;
        drop(blockage);
        target.expect_channels(1)?;
        let stored = new.read(lun::RAM, 0, BLOCK)?;
        ensure!(stored != older, "the block holds the abandoned write");
        ensure!(stored == newer, "the block holds neither write");
        Ok(())
    })
}

/// The old channel is writing two blocks. The new one writes the first, and reads the second.
fn data_waits(target: &Target, log_in: fn(&Target, Channel) -> Result<Channel>) -> Result<()> {
    with_each(target, &[Frozen, Full, Stuck], |obstacle| {
        let lun = obstacle.lun();
        let mut old = target.channel()?;
        let (older, newer) = (old.new_data(2 * BLOCK), old.new_data(BLOCK));
        let memory = target.memory(&[BLOCK])?;
        let blockage = Blockage::new(target, obstacle)?;
        blockage.hold(&mut old, &[write_block(lun, 0, &older)])?;

        let mut new = log_in(target, old)?;
        let tags = new.send_all(&[
            Request::read(lun, 1, BLOCK, &memory.direct()),
            write_block(lun, 0, &newer),
        ])?;
        blockage.expect_only(1)?;
        new.call_all(&[Request::test_unit_ready(lun)], Outcome::GOOD)
            .context("the check of the path")?;
        new.round_trip(lun::RAM).context("another LUN")?;
        expect_no_answers(&mut new)?;
        blockage.expect_only(1)?;

        drop(blockage);
        new.receive_all(&tags, Outcome::GOOD)?;
        memory.expect(&older[BLOCK..]).context("the read")?;
        target.expect_channels(1)?;
        new.expect_stored(lun, 0, &[&newer, &older[BLOCK..]].concat())?;
        new.finish(lun)
    })
}

fn data_waits_after_a_replacing_login(target: &Target) -> Result<()> {
    data_waits(target, |target, _old| replace(target))
}

/// The old channel is closing already, and the new login does not ask for its end.
fn data_waits_after_a_disconnect(target: &Target) -> Result<()> {
    data_waits(target, |target, mut old| {
        old.connection.disconnect()?;
        old.expect_closed()?;
        target.connect(&target.login())
    })
}

/// The old channel's writes have all the threads that the device may have.
fn path_check_passes_a_backlog(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut old = target.channel()?;
        let _backlog = Backlog::new(target, obstacle, &mut old, 2)?;
        let ready = Request::test_unit_ready(obstacle.lun());
        replace(target)?.call_all(&[ready], Outcome::GOOD)
    })
}

/// Neither a further channel beside a live one, nor another initiator.
fn others_do_not_wait(target: &Target) -> Result<()> {
    let mut old = target.channel()?;
    let data = old.new_data(BLOCK);
    old.write(lun::FILE, 0, &data)?;
    let blockage = Blockage::new(target, Frozen)?;
    blockage.hold_writes(&mut old, 1)?;
    target
        .channel()?
        .expect_stored(lun::FILE, 0, &data)
        .context("a further channel")?;
    let _new = replace(target)?;
    target
        .channel_of(Initiator::Neighbour)?
        .expect_stored(lun::FILE, 0, &data)
        .context("another initiator")
}

/// By an abort, and by yet another login, whose commands wait for the first channel in their turn.
fn waiting_commands_can_be_ended(target: &Target) -> Result<()> {
    with_each(target, &[Frozen, Stuck], |obstacle| {
        let lun = obstacle.lun();
        let mut first = target.channel()?;
        let blockage = Blockage::new(target, obstacle)?;
        blockage.hold_writes(&mut first, 1)?;

        let mut second = replace(target)?;
        let writes = Writes::send(target, &mut second, lun, 4)?;
        let abort = Request::task(lun, ABORT_TASK, writes.tags[0]);
        second
            .call_all(&[abort], Outcome::COMPLETE)
            .context("the abort")?;

        let mut third = replace(target)?;
        second.expect_closed()?;
        let data = third.new_data(BLOCK);
        let tag = third.send(&write_block(lun, 0, &data))?;
        catch_up(&mut third)?;
        blockage.expect_only(1)?;
        drop(blockage);
        third.receive(tag)?.expect_good()?;
        target.expect_channels(1)?;
        writes.expect_stored(&mut third, &[])?;
        third.finish(lun)
    })
}
