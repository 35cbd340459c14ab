// SPDX-License-Identifier: GPL-2.0

//! A port that can take no more channels, where a host can still replace its own. The cases are
//! quick only if the module's parameters make the port small.

use super::limits::{replacing, small_login};
use crate::{
    blockage::{Blockage, Obstacle::Suspended},
    channel::Channel,
    login::{multichannel::OTHERS_ENDED, reason},
    request::{Request, BLOCK},
    target::{self, lun, Initiator, Target, CREDITS},
};
use anyhow::{ensure, Context, Result};

cases![channel_limit, stuck_channels, receive_buffers];

/// Adds channels until one is refused for `reason`, which must be counted under `counter`.
fn fill(target: &Target, reason: u32, counter: &str) -> Result<Vec<Channel>> {
    let mut channels = Vec::new();
    loop {
        let mut channel = target.request(&small_login(target))?;
        if channel.reply()?.is_err() {
            break;
        }
        channel.establish()?;
        channel.clear_attention(lun::RAM)?;
        channels.push(channel);
    }
    target.expect_refusal(&small_login(target), reason, counter)?;
    // Asking to replace gains nothing for an initiator that has no channel.
    let newcomer = replacing(target.login_as(Initiator::Noise));
    target.expect_refusal(&newcomer, reason, counter)?;
    Ok(channels)
}

/// Fills the port, has the host crash and come back, and returns how many channels the port held.
fn crash_and_return(target: &Target, reason: u32, counter: &str) -> Result<usize> {
    let neighbour = target.channel_of(Initiator::Neighbour)?;
    let mut stale = fill(target, reason, counter)?;
    for channel in &mut stale {
        channel.round_trip(lun::RAM)?;
        channel.flush()?;
        channel.connection.vanish()?;
    }

    let first = target.connect(&replacing(target.login()));
    let first = first.context("the host is locked out by its own channels")?;
    ensure!(first.grant.flags & 3 == OTHERS_ENDED, "{:x?}", first.grant);
    target.expect_channels(2)?;
    let others = fill(target, reason, counter)?;
    ensure!(
        1 + others.len() == stale.len(),
        "{} channels after {}",
        1 + others.len(),
        stale.len()
    );
    first.finish(lun::RAM)?;
    neighbour.finish(lun::RAM)?;
    // The neighbour and the witness have one each.
    Ok(stale.len() + 2)
}

fn channel_limit(target: &Target) -> Result<()> {
    target.with("attrib/srp_sq_size", 4, || {
        let held = crash_and_return(target, reason::CHANNEL_LIMIT, "too_many_channels")?;
        let limit = target.parameter("max_channels")?;
        ensure!(held == limit, "{held} channels with a limit of {limit}");
        Ok(())
    })
}

/// A host that keeps timing out on a stuck backend leaves a channel behind with each login. It
/// reads, because a write would keep the next channel's commands from reaching the backend.
fn stuck_channels(target: &Target) -> Result<()> {
    let limit = target.parameter("max_channels")?;
    let login = || replacing(target.login());
    let _mapping = Suspended.channel(target)?.0;
    target.expect_channels(0)?;

    let memory = target.memory(&[BLOCK])?;
    let reads = [Request::read(Suspended.lun(), 0, BLOCK, &memory.direct())];
    let blockage = Blockage::new(target, Suspended)?;
    let mut channels = Vec::new();
    // The witness has the last one.
    for _ in 1..2 * limit {
        let mut channel = target.connect(&login())?;
        blockage.hold(&mut channel, &reads)?;
        channels.push(channel);
    }
    target.expect_refusal(&login(), reason::CHANNEL_LIMIT, "too_many_channels")?;
    target.expect_channels(channels.len())?;

    drop(blockage);
    target.expect_channels(1)?;
    target.connect(&login())?.finish(Suspended.lun())
}

fn receive_buffers(target: &Target) -> Result<()> {
    let meminfo = target::read("/proc/meminfo")?;
    let total = meminfo.split_whitespace().nth(1).context("no MemTotal")?;
    let quarter = total.parse::<usize>()? * 1024 / 4;

    let held = crash_and_return(target, reason::RESOURCES, "no_resources")?;
    // A channel has a few spare buffers, and each is a little longer than a request.
    let least = CREDITS * target.max_request;
    let most = least + least / 8;
    ensure!(
        held * least <= quarter && quarter < (held + 1) * most,
        "{held} channels of about {least} bytes in {quarter}"
    );
    Ok(())
}
