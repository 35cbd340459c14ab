// SPDX-License-Identifier: GPL-2.0

//! Divides a shared receive queue between the hosts that keep it busy.
//!
//! A request has a buffer of the queue until `io_work` gets to it. While the CPUs cannot keep up, that
//! goes for nearly all requests, and one that finds no buffer is sent again half a second later. So the
//! credits of the busy channels have to fit the queue.

use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use crate::srpt::{
    channel::Channel,
    device::DeviceRef,
    nexus::Chore,
    policy::credits::srq_share, //
};

/// A channel is busy if it has used its credits this many times since the last call.
const BUSY_ROUNDS: u64 = 4;
/// With fewer, the commands of one stuck LUN would soon have them all.
const LEAST_CREDITS: u32 = 16;

/// Sets [`ChannelInfo::srq_withheld`] for each channel of `device`.
///
/// [`ChannelInfo::srq_withheld`]: crate::srpt::nexus::ChannelInfo::srq_withheld
pub(super) fn divide(device: &DeviceRef) -> Result {
    let (mut hosts, mut buffers) = (RBTree::<u32, KVVec<Arc<Channel>>>::new(), 0);
    for port in device.references() {
        for channel in &port.lock().channels {
            let Some(size) = channel.identity.srq_size else {
                continue;
            };
            let commands = channel.counters.commands.get();
            let new = commands.wrapping_sub(channel.srq_commands.xchg(commands, Relaxed));
            let credits = channel.login_credits - channel.srq_withheld.load(Relaxed);
            if new < BUSY_ROUNDS * u64::from(credits) {
                withhold(channel, 0);
                continue;
            }
            let host = channel.host_id();
            if hosts.get(&host).is_none() {
                hosts.try_create_and_insert(host, KVVec::new(), GFP_KERNEL)?;
            }
            let busy = hosts.get_mut(&host).ok_or(EINVAL)?;
            busy.push(channel.clone(), GFP_KERNEL)?;
            buffers = size;
        }
    }

    let granted = |busy: &KVVec<Arc<Channel>>| busy.iter().map(|it| it.login_credits).sum();
    let share = srq_share(buffers, || hosts.values().map(granted)).unwrap_or(u32::MAX);
    for busy in hosts.values() {
        let credits = share
            .checked_div(busy.len() as u32)
            .unwrap_or(0)
            .max(LEAST_CREDITS);
        for channel in busy {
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
