// SPDX-License-Identifier: GPL-2.0

//! Turns, limits and new capacities. A slow machine can hide a fault here, but not fake one.

use crate::{
    blockage::{catch_up, leave_time_for_a_fault, DEVICE_THREADS},
    channel::Channel,
    export::{Export, EVERYONE},
    history::{media::Kind, record},
    login::Login,
    request::{cdb16, function::*, Request, BLOCK, READ_16},
    response::Outcome,
    target::{self, lun, Initiator, Initiator::*, Target},
    transfer::Transfer,
};
use anyhow::{ensure, Context, Result};
use std::{
    fs,
    time::{Duration, Instant},
};

cases![
    quiet_host_gets_the_next_thread,
    rate_covers_all_channels_and_ports,
    tag_makes_one_host,
    members_have_a_limit_each,
    checks_and_others_are_not_held,
    held_write_is_aborted_or_cut,
    held_write_is_no_ghost,
    overtaken_write_is_held_only_once,
    held_write_stays_with_its_disk,
    deep_queue_stays_on_the_host,
    depth_covers_all_channels_but_stalls_no_other_lun,
    each_host_hears_of_a_new_capacity_once,
];

/// A limit, until this is dropped.
struct Limit<'a> {
    target: &'a Target,
    acl: u128,
    since: Instant,
}

impl<'a> Limit<'a> {
    fn new(target: &'a Target, acl: u128, limit: &str) -> Result<Self> {
        let since = Instant::now();
        target.set_limit(acl, limit)?;
        Ok(Self { target, acl, since })
    }

    /// Has the next commands of the host of `channel` held for nine seconds.
    fn holding(target: &'a Target, acl: u128, channel: &mut Channel) -> Result<Self> {
        let this = Self::new(target, acl, "bandwidth=4096")?;
        channel.read(lun::RAM, 0, 9 * 4096)?;
        Ok(this)
    }

    /// Whether so much time has passed that it may have let go of a command.
    fn is_late(&self) -> bool {
        self.since.elapsed() > Duration::from_millis(8500)
    }

    fn expect_held(&self, channel: &mut Channel) -> Result<()> {
        leave_time_for_a_fault();
        catch_up(channel)?;
        let is_held = channel.responses_kept() == 0;
        ensure!(is_held || self.is_late(), "a command was not held");
        Ok(())
    }
}

impl Drop for Limit<'_> {
    fn drop(&mut self) {
        let cleared = self.target.set_limit(self.acl, "");
        cleared.expect("the limit can be cleared");
    }
}

fn read(disk: &Export, block: u64, memory: &Transfer) -> Request {
    Request::command(disk.lun, &cdb16(READ_16, block, BLOCK)).data_in(&memory.direct())
}

/// The busy host's reads have all threads. Any that its writes get, the disk keeps.
fn quiet_host_gets_the_next_thread(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::WriteThroughFile)?;
    let (mut busy, mut quiet) = (
        disk.channel(target, Tester)?,
        disk.channel(target, Neighbour)?,
    );
    let memory = target.memory(&[record::BLOCK])?;
    disk.media.set("frozen", 1)?;
    disk.media.set("hold", 1000)?;
    let mut tags = busy.send_all(&vec![read(&disk, 900, &memory); DEVICE_THREADS + 1])?;
    tags.extend(busy.send_all(&(0..64).map(|it| disk.write(it, 1)).collect::<Vec<_>>())?);
    catch_up(&mut busy)?;
    let reads = quiet.send_all(&vec![read(&disk, 900, &memory); 4])?;
    catch_up(&mut quiet)?;
    disk.media.set("frozen", 0)?;
    quiet
        .receive_all(&reads, Outcome::GOOD)
        .context("the quiet host")?;
    disk.media.mend()?;
    busy.receive_all(&tags, Outcome::GOOD)
}

/// Sends ten writes on each of the `channels`, and checks that it takes as long as `iops` demands.
fn expect_rate(disk: &Export, channels: &mut [Channel], iops: f64) -> Result<()> {
    let (start, mut all) = (Instant::now(), Vec::new());
    for (index, channel) in (0..).zip(channels.iter_mut()) {
        let writes = (10 * index..10 * index + 10).map(|block| disk.write(block, 1));
        all.push(channel.send_all(&writes.collect::<Vec<_>>())?);
    }
    for (channel, tags) in channels.iter_mut().zip(&all) {
        channel.receive_all(tags, Outcome::GOOD)?;
        channel.expect_idle()?;
    }
    let (taken, least) = (start.elapsed(), (10 * all.len() - 1) as f64 / iops - 0.11);
    ensure!(taken.as_secs_f64() >= least, "{taken:?}, not {least} s");
    Ok(())
}

fn rate_covers_all_channels_and_ports(target: &Target) -> Result<()> {
    let [_, second_port] = Target::both_ports()?;
    let mut disk = Export::new(target, 0, Kind::Block)?;
    disk.add_port(&second_port)?;
    let mut far = second_port.connect(&second_port.login())?;
    far.clear_attention(disk.lun)?;
    let mut channels = [
        disk.channel(target, Tester)?,
        disk.channel(target, Tester)?,
        far,
    ];
    for limit in ["iops=20", "bandwidth=81920"] {
        let _limit = Limit::new(target, Tester.port_id(), limit)?;
        expect_rate(&disk, &mut channels, 20.0).context(limit)?;
    }
    Ok(())
}

fn tag_makes_one_host(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut channels = [
        disk.channel(target, Tester)?,
        disk.channel(target, Neighbour)?,
    ];
    let tag = |text| {
        let set = |it: &Initiator| target::write(target.acl(it.port_id()).join("tag"), text);
        [Tester, Neighbour].iter().try_for_each(set)
    };
    target.control("set_limit", "tag=pair iops=20")?;
    tag("pair")?;
    let result = expect_rate(&disk, &mut channels, 20.0);
    tag("NULL")?;
    target.control("set_limit", "tag=pair").and(result)
}

/// A login to the second port comes from another address.
fn members_have_a_limit_each(target: &Target) -> Result<()> {
    let [_, second_port] = Target::both_ports()?;
    let mut disk = Export::new(target, 0, Kind::Block)?;
    disk.add_port(&second_port)?;
    let mut join = |port: &Target, initiator| {
        if initiator != 2 {
            disk.map(port, EVERYONE, disk.lun)?;
        }
        let mut channel = port.connect(&Login {
            initiator,
            ..port.login()
        })?;
        channel.clear_attention(disk.lun).map(|()| channel)
    };
    let mut near = [join(target, 1)?, join(target, 2)?];
    let mut far = join(&second_port, 3)?;
    let limit = Limit::new(target, EVERYONE, "iops=20")?;
    expect_rate(&disk, &mut near, 20.0).context("two port IDs of one address")?;

    drop(limit);
    let _limit = Limit::new(target, EVERYONE, "iops=1")?;
    near[0].send_all(&(0..20).map(|it| disk.write(it, 1)).collect::<Vec<_>>())?;
    while near[0]
        .poll(crate::wait::deadline())?
        .context("no BUSY")?
        .outcome
        != Outcome::BUSY
    {}
    far.call_all(&[disk.write(30, 1), disk.write(31, 1)], Outcome::GOOD)
}

fn checks_and_others_are_not_held(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let (mut channel, mut other) = (
        disk.channel(target, Tester)?,
        disk.channel(target, Neighbour)?,
    );
    let memory = target.memory(&[record::BLOCK])?;
    let limit = Limit::holding(target, Tester.port_id(), &mut channel)?;
    let tag = channel.send(&read(&disk, 1, &memory))?;
    channel.call_all(
        &[Request::test_unit_ready(disk.lun), read(&disk, 0, &memory)],
        Outcome::GOOD,
    )?;
    channel.call_all(&[Request::task(lun::RAM, LUN_RESET, 0)], Outcome::COMPLETE)?;
    other.call(&disk.write(2, 1))?.expect_good()?;
    channel.clear_attention(lun::RAM)?;
    limit.expect_held(&mut channel)?;
    drop(limit);
    channel.receive(tag)?.expect_good()?;
    channel.finish(lun::RAM)
}

fn held_write_is_aborted_or_cut(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    for way in 0..3 {
        let mut channel = disk.channel(target, Tester)?;
        let limit = Limit::holding(target, Tester.port_id(), &mut channel)?;
        let tag = channel.send(&disk.write(way, 1))?;
        limit.expect_held(&mut channel)?;
        match way {
            0 => _ = channel.call(&Request::task(disk.lun, ABORT_TASK, tag))?,
            1 => _ = channel.call(&Request::task(disk.lun, LUN_RESET, 0))?,
            _ => target.close_channels()?,
        }
        if !limit.is_late() {
            drop(limit);
            leave_time_for_a_fault();
            disk.expect_on_medium(way, 0)?;
        }
        drop(channel);
        target.expect_channels(0)?;
    }
    Ok(())
}

/// Has a write of 1 to block 5 held on `slow`, while another host writes 2 there. Returns its tag,
/// and the other host's channel.
fn overtake_held_write<'a>(
    target: &'a Target,
    disk: &Export,
    slow: &mut Channel,
) -> Result<(Limit<'a>, u64, Channel)> {
    let mut other = disk.channel(target, Neighbour)?;
    let limit = Limit::holding(target, Tester.port_id(), slow)?;
    let tag = slow.send(&disk.write(5, 1))?;
    catch_up(slow)?;
    other.call(&disk.write(5, 2))?.expect_good()?;
    Ok((limit, tag, other))
}

fn held_write_is_no_ghost(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut slow = disk.channel(target, Tester)?;
    let (limit, tag, _other) = overtake_held_write(target, &disk, &mut slow)?;
    limit.expect_held(&mut slow)?;
    drop(limit);
    slow.receive(tag)?;
    disk.expect_on_medium(5, 2)
}

/// The read behind it costs the host nine more seconds, which the retry must not wait for.
fn overtaken_write_is_held_only_once(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut slow = disk.channel(target, Tester)?;
    let (limit, tag, _other) = overtake_held_write(target, &disk, &mut slow)?;
    let is_late = limit.is_late();
    let outcome = slow.receive(tag)?.outcome;
    ensure!(outcome == Outcome::BUSY || is_late, "{outcome:?}");

    slow.read(lun::RAM, 0, 9 * 4096)?;
    let start = Instant::now();
    slow.call(&disk.write(5, 1))?.expect_good()?;
    let waited = start.elapsed();
    ensure!(
        waited.as_secs() < 8 || is_late,
        "the retry waited {waited:?}"
    );
    disk.expect_on_medium(5, 1)
}

fn held_write_stays_with_its_disk(target: &Target) -> Result<()> {
    let old = Export::new(target, 0, Kind::Block)?;
    let mut new = Export::new(target, 1, Kind::Block)?;
    let (mut channel, acl) = (old.channel(target, Tester)?, Tester.port_id());
    let limit = Limit::holding(target, acl, &mut channel)?;
    let tag = channel.send(&old.write(2, 2))?;
    catch_up(&mut channel)?;
    fs::remove_file(target.acl(acl).join(format!("lun_{}/link", old.lun)))?;
    new.map(target, acl, old.lun)?;
    channel.clear_attention(old.lun)?;
    drop(limit);
    let is_good = channel.receive(tag)?.outcome == Outcome::GOOD;
    new.expect_on_medium(2, 0)?;
    old.expect_on_medium(2, if is_good { 2 } else { 0 })
}

/// What would wait too long gets BUSY without its credit, until the limit is gone.
fn deep_queue_stays_on_the_host(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut channel = disk.channel(target, Tester)?;
    let limit = Limit::new(target, Tester.port_id(), "iops=1")?;
    let tags = channel.send_all(&(0..100).map(|it| disk.write(it, 1)).collect::<Vec<_>>())?;
    catch_up(&mut channel)?;
    let most = 12 + limit.since.elapsed().as_secs();
    drop(limit);
    let (mut good, mut returned) = (0, 0);
    for (block, tag) in (0..).zip(tags) {
        let response = channel.receive(tag)?;
        let is_good = response.outcome == Outcome::GOOD;
        ensure!(is_good || response.outcome == Outcome::BUSY, "{response:?}");
        returned += if is_good { 0 } else { response.credits as u64 };
        disk.expect_on_medium(block, is_good.into())?;
        good += u64::from(is_good);
    }
    ensure!((10..=most).contains(&good), "{good} were taken");
    // A command that starts soon wins a credit back, which the next response carries.
    ensure!(returned <= good, "BUSY has returned {returned} credits");
    channel.finish(lun::RAM)
}

fn depth_covers_all_channels_but_stalls_no_other_lun(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut channels = [disk.channel(target, Tester)?, disk.channel(target, Tester)?];
    let limit = Limit::new(target, Tester.port_id(), "depth=3")?;
    disk.media.set("hold", 100)?;
    let mut all = Vec::new();
    for (index, channel) in (0..).zip(&mut channels) {
        let writes = (0..8).map(|block| disk.write(16 * index + 2 * block, 1));
        all.push(channel.send_all(&writes.collect::<Vec<_>>())?);
    }
    channels[0].round_trip(lun::RAM).context("another LUN")?;
    catch_up(&mut channels[1])?;
    leave_time_for_a_fault();
    let held = disk.media.held()?;
    ensure!(held == 3 || limit.is_late(), "the disk has {held} writes");
    disk.media.mend()?;
    for (channel, tags) in channels.iter_mut().zip(all) {
        for tag in tags {
            let outcome = channel.receive(tag)?.outcome;
            ensure!(outcome == Outcome::GOOD || limit.is_late(), "{outcome:?}");
        }
    }
    Ok(())
}

fn each_host_hears_of_a_new_capacity_once(target: &Target) -> Result<()> {
    let resize = |mib: u64| {
        let control = format!("lun/lun_{}/backstore/control", lun::FILE);
        target::write(
            target.tpg.join(control),
            &format!("fd_dev_size={}", mib << 20),
        )?;
        target.control("rescan_capacity", "1")
    };
    let ready = || [Request::test_unit_ready(lun::FILE)];
    drop(target.channel_of(Neighbour)?);
    let (mut first, mut second) = (target.channel()?, target.channel()?);
    resize(5)?;
    catch_up(&mut first)?;
    first.call_all(&[Request::command(lun::FILE, &[0x12])], Outcome::GOOD)?;
    first.call_all(&ready(), Outcome::NEW_CAPACITY)?;
    resize(5)?;
    for channel in [&mut first, &mut second] {
        channel.call_all(&ready(), Outcome::GOOD)?;
    }

    // It was away, and then its channel ends before it can be sure to have the report.
    for _ in 0..2 {
        let mut late = target.connect(&target.login_as(Neighbour))?;
        late.call_all(&ready(), Outcome::NEW_CAPACITY)?;
        late.call_all(&ready(), Outcome::GOOD)?;
        drop(late);
        target.expect_channels(2)?;
    }
    resize(4)?;
    second.call_all(&ready(), Outcome::NEW_CAPACITY)
}
