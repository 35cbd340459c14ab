// SPDX-License-Identifier: GPL-2.0

//! Divides a shared receive queue between the hosts that keep it busy.
//!
//! A request has a buffer of the queue until `io_work` gets to it. While the CPUs cannot keep up, that
//! goes for nearly all requests, and one that finds no buffer is sent again half a second later. So the
//! credits of the busy channels have to fit the queue.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use crate::srpt::{
    channel::Channel,
    device::DeviceRef,
    nexus::Chore,
    policy::credits::{
        srq_share,
        MIN_CREDITS, //
    }, //
};

/// A channel is busy if it has used its credits this many times since the last call.
const BUSY_ROUNDS: u64 = 4;

/// Sets [`ChannelInfo::srq_withheld`] for each channel of `device`.
///
/// [`ChannelInfo::srq_withheld`]: crate::srpt::nexus::ChannelInfo::srq_withheld
pub(super) fn divide(device: &DeviceRef) -> Result {
    let (mut busy, mut buffers) = (KVVec::new(), 0);
    for port in device.references() {
        for channel in &port.lock().channels {
            let Some(size) = channel.identity.srq_size else {
                continue;
            };
            let commands = channel.counters.commands.get();
            let new = commands.wrapping_sub(channel.srq_commands.xchg(commands, Relaxed));
            let credits = channel.login_credits - channel.srq_withheld.load(Relaxed);
            if new >= BUSY_ROUNDS * u64::from(credits) {
                busy.push((channel.host_id(), channel.clone()), GFP_KERNEL)?;
                buffers = size;
            } else {
                withhold(channel, 0);
            }
        }
    }

    busy.sort_unstable_by_key(|entry| entry.0);
    let hosts = || busy.chunk_by(|a, b| a.0 == b.0);
    let granted = |host: &[(u32, Arc<Channel>)]| host.iter().map(|it| it.1.login_credits).sum();
    let share = srq_share(buffers, || hosts().map(granted)).unwrap_or(u32::MAX);
    for host in hosts() {
        let credits = (share / host.len() as u32).max(MIN_CREDITS);
        for (_, channel) in host {
            withhold(channel, channel.login_credits.saturating_sub(credits));
        }
    }
    Ok(())
}

fn withhold(channel: &Arc<Channel>, count: u32) {
    if channel.srq_withheld.xchg(count, Relaxed) != count {
        channel.as_arc_borrow().request(Chore::Limits);
    }
}
