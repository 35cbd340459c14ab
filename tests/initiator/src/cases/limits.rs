// SPDX-License-Identifier: GPL-2.0

//! The driver's stated limits, each reached and then passed. These cases are slow.

use crate::{
    channel::Channel,
    login::{reason, Login, MULTICHANNEL},
    request::{Buffer, Descriptor, Request},
    response::Outcome,
    target::{lun, Initiator, Target},
    wait,
};
use anyhow::{ensure, Result};
use std::{
    thread,
    time::{Duration, Instant},
};

cases![longest_transfer, data_in_flight, logins_in_progress];

pub const MAX_TRANSFER: usize = 64 << 20;
pub const MAX_DESCRIPTORS: usize = 4096;
const MAX_IN_FLIGHT: usize = 128 << 20;
const MAX_LOGINS: usize = 128;
const LOGIN_TIME: Duration = Duration::from_secs(30);

fn longest_transfer(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(MAX_TRANSFER);
    let memory = target.memory(&[MAX_TRANSFER / MAX_DESCRIPTORS; MAX_DESCRIPTORS])?;
    memory.fill(&data);
    channel
        .call(&Request::write(
            lun::RAM,
            0,
            MAX_TRANSFER,
            &memory.external(0),
        ))?
        .expect_good()?;
    channel.expect_stored(lun::RAM, 0, &data)?;

    let len = MAX_TRANSFER + 512;
    let longer = Buffer::Direct(Descriptor {
        len: len as u32,
        ..memory.pieces[0]
    });
    channel.call_all(
        &[Request::read(lun::RAM, 0, len, &longer)],
        Outcome::INVALID_IU,
    )?;
    let memory = target.memory(&[1; MAX_DESCRIPTORS + 512])?;
    channel.call_all(
        &[Request::read(
            lun::RAM,
            0,
            memory.len(),
            &memory.external(0),
        )],
        Outcome::INVALID_IU,
    )?;
    channel.finish(lun::RAM)
}

/// No data can leave behind a response that the initiator does not take, so what the backend has
/// read is what the target holds.
fn data_in_flight(target: &Target) -> Result<()> {
    const LEN: usize = 8 << 20;
    let read_so_far = || anyhow::Ok(target.disk_counters(lun::NULL, "stat")?[2] * 512);
    let memory = target.memory(&[LEN])?;
    let mut other = target.channel()?;
    let before = read_so_far()?;

    let mut channel = target.granted(&target.login())?;
    channel.connection.establish()?;
    let mut tags = vec![channel.send(&Request::test_unit_ready(lun::NULL))?];
    let reads = vec![Request::read(lun::NULL, 0, LEN, &memory.direct()); MAX_IN_FLIGHT / LEN + 2];
    channel.flush()?;
    other.round_trip(lun::RAM)?;
    tags.extend(channel.send_all(&reads)?);
    channel.flush()?;
    wait::until("the backend has read the limit", || {
        Ok(read_so_far()? - before >= MAX_IN_FLIGHT)
    })?;
    other.round_trip(lun::RAM)?;
    // Time for the target to get it wrong. A busy machine can hide a fault here, but not fake one.
    thread::sleep(Duration::from_secs(1));
    let held = read_so_far()? - before;
    ensure!(held == MAX_IN_FLIGHT, "{held} bytes in flight");

    channel.connection.post_receives()?;
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::RAM)
}

pub fn small_login(target: &Target) -> Login {
    Login {
        depth: 1,
        ..target.login()
    }
}

/// Makes `login` end the initiator's other channels.
pub fn replacing(login: Login) -> Login {
    Login {
        flags: login.flags & !MULTICHANNEL,
        ..login
    }
}

/// Logins that never complete are limited in number, and end after their time or when their
/// initiator replaces them.
fn logins_in_progress(target: &Target) -> Result<()> {
    target.with("attrib/srp_sq_size", 4, || {
        let start = Instant::now();
        let mut abandoned = target.granted(&target.login_as(Initiator::Neighbour))?;
        let request = |_| target.request(&small_login(target));
        let mut pending: Vec<Channel> = (1..MAX_LOGINS).map(request).collect::<Result<_>>()?;
        for channel in &mut pending {
            ensure!(
                channel.reply()?.is_ok(),
                "a login within the limit was refused"
            );
        }
        for one_more in [target.login(), replacing(target.login_as(Initiator::Noise))] {
            target.expect_refusal(&one_more, reason::RESOURCES, "too_many_logins")?;
        }
        let replacement = target.connect(&replacing(target.login()))?;
        pending
            .iter_mut()
            .try_for_each(|channel| channel.expect_closed().map(drop))?;

        abandoned.expect_closed()?;
        ensure!(
            start.elapsed() >= LOGIN_TIME,
            "a login ended after {:?}",
            start.elapsed()
        );
        target.expect_channels(1)?;
        replacement.finish(lun::RAM)
    })
}
