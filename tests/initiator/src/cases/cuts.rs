// SPDX-License-Identifier: GPL-2.0

//! A cut disconnects at once, and what has not reached the backend by then never does.

use crate::{
    blockage::{with_each, write_block, Backlog, Blockage, Obstacle},
    channel::Channel,
    request::BLOCK,
    target::{field, lun, Initiator, Target},
    wait,
};
use anyhow::{anyhow, ensure, Context, Result};
use std::thread;

cases![
    write_after_the_cut,
    admin_disables_the_port,
    admin_removes_the_acl,
    admin_closes_the_channel,
    initiator_logs_in_again,
];

/// Cuts the tester's only channel, and leaves the target as it was. It may wait for the backend.
type Cut = fn(&Target) -> Result<()>;

fn disable(target: &Target) -> Result<()> {
    target.with("enable", 0, || Ok(()))
}

/// Makes the cut while `blockage` lasts, and tries to write to another LUN once it is in effect.
fn cut_off(target: &Target, mut channel: Channel, blockage: Blockage, cut: Cut) -> Result<()> {
    let (lines, tester) = (target.channels()?, Initiator::Tester.name());
    let line = lines.iter().find(|line| line.contains(&tester));
    let id = format!("id={} ", field(line.context("no channel")?, "id")?);
    let is_live = |line: &String| line.starts_with(&id) && line.contains("state=live");
    let late = channel.new_data(BLOCK);

    let closed = thread::scope(|scope| {
        let admin = scope.spawn(|| cut(target));
        let closed = wait::until("the cut is in effect", || {
            Ok(!target.channels()?.iter().any(is_live))
        })
        .and_then(|()| {
            // This fails if the disconnect has arrived already.
            let _ = channel.send(&write_block(lun::RAM, 0, &late));
            channel.expect_closed()
        });
        drop(blockage);
        admin.join().map_err(|_| anyhow!("the cut panicked"))??;
        anyhow::Ok(closed)
    })?;
    target.expect_channels(0)?;
    let stored = target.channel()?.read(lun::RAM, 0, BLOCK)?;
    ensure!(stored != late, "a write that came after the cut is stored");
    let responses = closed.context("the initiator was not disconnected")?;
    ensure!(responses.is_empty(), "unexpected {responses:x?}");
    Ok(())
}

fn write_after_the_cut(target: &Target) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let blockage = Blockage::new(target, obstacle)?;
        blockage.hold_writes(&mut channel, 1)?;
        cut_off(target, channel, blockage, disable)
    })
}

fn cut_a_backlog(target: &Target, cut: Cut) -> Result<()> {
    with_each(target, &Obstacle::SLEEPING, |obstacle| {
        let mut channel = target.channel()?;
        let backlog = Backlog::new(target, obstacle, &mut channel, 8)?;
        cut_off(target, channel, backlog.blockage, cut)?;
        backlog.waiting.expect_stored(&mut target.channel()?, &[])
    })
}

fn admin_disables_the_port(target: &Target) -> Result<()> {
    cut_a_backlog(target, disable)
}

fn admin_removes_the_acl(target: &Target) -> Result<()> {
    cut_a_backlog(target, |target| {
        target.remove_acl(Initiator::Tester)?;
        target.add_acl(Initiator::Tester)
    })
}

fn admin_closes_the_channel(target: &Target) -> Result<()> {
    cut_a_backlog(target, Target::close_channels)
}

fn initiator_logs_in_again(target: &Target) -> Result<()> {
    cut_a_backlog(target, |target| super::relogin::replace(target).map(drop))
}
