// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/ib_srpt_rs`. Each line is a list of `key=value`.

use kernel::{
    debugfs::Scope,
    fmt::{
        self,
        Formatter, //
    },
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    uaccess::UserSliceReader, //
};

use super::hosts::close_channel;
use crate::srpt::{
    channel::Channel,
    device::{
        PortName,
        PortRef,
        PortState, //
    },
    driver::Driver,
    login::Acl,
    proto::{
        acl::AclKey,
        name::TargetName, //
    },
    stats::{
        Count,
        IoStats,
        StatsKey, //
    }, //
};

/// The directory, which has the same name in the drop-in build.
pub(crate) struct Debugfs {
    _scope: Pin<KBox<Scope<Arc<Driver>>>>,
}

impl Debugfs {
    pub(crate) fn new(driver: Arc<Driver>) -> Result<Self> {
        let scope = Scope::dir(Ok::<_, Error>(driver), c"ib_srpt_rs", |driver, dir| {
            dir.read_callback_file(c"ports", driver, &ports);
            dir.read_callback_file(c"channels", driver, &channels);
            dir.read_callback_file(c"luns", driver, &luns);
            dir.read_callback_file(c"members", driver, &members);
            dir.read_callback_file(c"limits", driver, &limits);
            dir.read_callback_file(c"refusals", driver, &refusals);
            dir.read_callback_file(c"next_login", driver, &next_login);
            dir.read_callback_file(c"memory", driver, &memory);
            dir.write_only_callback_file(c"close", driver, &close);
        });
        Ok(Self {
            _scope: KBox::pin_init(scope, GFP_KERNEL)?,
        })
    }
}

/// Calls `write` for each port, until it fails.
fn each_port(
    driver: &Driver,
    mut write: impl FnMut(PortName, &PortState) -> fmt::Result,
) -> fmt::Result {
    let error = driver
        .devices
        .find_in_ports(|port| write(PortName::of(&port), &port.lock()).err());
    error.map_or(Ok(()), Err)
}

fn write_list(
    out: &mut Formatter<'_>,
    items: impl Iterator<Item = impl core::fmt::Display>,
) -> fmt::Result {
    items
        .enumerate()
        .try_for_each(|(index, item)| write!(out, "{}{item}", if index > 0 { "," } else { "" }))
}

fn ports(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        out.write_fmt(fmt!("port={port} "))?;
        write!(
            out,
            "enabled={} gid={} guid={} lid={} sm_lid={} targets=",
            u8::from(state.enabled),
            state.gid,
            state.gid.guid(),
            state.lid,
            state.sm_lid,
        )?;
        write_list(out, state.targets())?;
        match state.refusals.age() {
            Some(seconds) => writeln!(out, " last_refusal_s={seconds}"),
            None => writeln!(out, " last_refusal_s=none"),
        }
    })
}

fn channels(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        let mut channels = state.channels.iter();
        channels.try_for_each(|channel| write_channel(out, &port, channel))
    })
}

fn write_channel(out: &mut Formatter<'_>, port: &PortName, channel: &Channel) -> fmt::Result {
    let (identity, counters) = (&channel.identity, &channel.counters);
    out.write_fmt(fmt!(
        "id={} port={port} state={} transport={} peer={} initiator={} acl={} ",
        channel.id,
        channel.state().name(),
        identity.peer.transport(),
        identity.peer,
        identity.initiator,
        &*identity.acl
    ))?;
    write!(
        out,
        "credits={} vector={} commands={} read_bytes={} written_bytes={} errors={} stalls={} ",
        channel.credits.load(Relaxed),
        identity.vector,
        counters.commands.get(),
        counters.bytes.read.get(),
        counters.bytes.written.get(),
        counters.errors.get(),
        counters.stalls.get(),
    )?;
    let (inflight, oldest) = channel.inflight.count_and_oldest();
    write!(
        out,
        "failures={} service_guid={:#018x} inflight_by_lun=",
        counters.failures.get(),
        identity.service_guid
    )?;
    for (index, (lun, count)) in channel.inflight.count_by_lun().enumerate() {
        write!(out, "{}{lun}:{count}", if index > 0 { "," } else { "" })?;
    }
    write!(out, " inflight={inflight} ")?;
    match oldest {
        Some(oldest) => writeln!(
            out,
            "oldest_ms={} oldest_lun={} oldest_stage={}",
            channel.clock().saturating_sub(oldest.arrival) / 1000,
            oldest.lun,
            oldest.state
        ),
        None => writeln!(out, "oldest_ms=0 oldest_lun=none oldest_stage=none"),
    }
}

fn luns(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    write_sums(driver, out, |key| matches!(key, StatsKey::Lun(_)))
}

fn members(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    write_sums(driver, out, |key| matches!(key, StatsKey::Member(_)))
}

/// Writes a line for each sum of each ACL that `select` chooses.
fn write_sums(
    driver: &Driver,
    out: &mut Formatter<'_>,
    select: fn(StatsKey) -> bool,
) -> fmt::Result {
    each_port(driver, |port, state| {
        let mut result = Ok(());
        for (kind, tpg) in &state.tpgs {
            let Some(target) = state.targets().find(|name| name.kind() == *kind) else {
                continue;
            };
            tpg.for_each_acl(|acl| {
                if let (Ok(()), Some(acl_stats)) = (result, state.acl_stats.get(acl.serial)) {
                    let place = (&port, target, acl.name);
                    result = acl_stats.read(select, |key, stats| write_sum(out, place, key, stats));
                }
            });
        }
        result
    })
}

fn write_sum(
    out: &mut Formatter<'_>,
    (port, target, acl): (&PortName, TargetName, &CStr),
    key: StatsKey,
    stats: &IoStats,
) -> fmt::Result {
    let buckets = || stats.buckets.iter().map(Count::get);
    out.write_fmt(fmt!("port={port} target={target} acl={acl} "))?;
    match key {
        StatsKey::Lun(lun) => write!(out, "lun={lun} ")?,
        StatsKey::Member(address) => write!(out, "peer={} ", address.to_canonical())?,
    }
    write!(
        out,
        "commands={} read_bytes={} written_bytes={} failures={} total_us={} held_us={} histogram=",
        buckets().fold(0, u64::wrapping_add),
        stats.bytes.read.get(),
        stats.bytes.written.get(),
        stats.failures.get(),
        stats.micros.get(),
        stats.held_micros.get(),
    )?;
    write_list(out, buckets())?;
    write!(out, " latency=")?;
    write_list(out, stats.coarse_buckets())?;
    writeln!(out)
}

fn limits(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    driver.shared.hosts.try_for_each_limit(|(name, limit)| {
        writeln!(
            out,
            "{name} iops={} bandwidth={} depth={}",
            limit.iops, limit.bandwidth, limit.depth
        )
    })
}

fn refusals(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        out.write_fmt(fmt!("port={port}"))?;
        state.refusals.write_counts(out)?;
        writeln!(out)
    })
}

fn next_login(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    let mut ports = KVec::new();
    let error = (driver.devices).find_in_ports(|port| ports.push(port, GFP_KERNEL).err());
    if error.is_some() {
        return Err(fmt::Error);
    }
    (ports.iter()).try_for_each(|port| write_next_logins(out, port).map_err(|_| fmt::Error))
}

/// Locks the port for one search of its ACLs at a time, as a login does.
fn write_next_logins(out: &mut Formatter<'_>, port: &PortRef) -> Result {
    let mut hosts = RBTree::new();
    let state = port.lock();
    let logged_in = state.channels.iter().map(|channel| AclKey {
        initiator: channel.identity.initiator,
        peer: channel.identity.peer,
    });
    for host in Iterator::chain(logged_in, state.refusals.hosts()) {
        let key = (host.peer.source(), host.initiator.to_bytes());
        hosts.try_create_and_insert(key, host, GFP_KERNEL)?;
    }
    drop(state);

    for &host in hosts.values() {
        let acl = Acl::find(&port.lock(), host)?;
        out.write_fmt(fmt!(
            "port={} peer={} initiator={} acl={}\n",
            PortName::of(port),
            host.peer,
            host.initiator,
            acl.as_ref().map_or(c"none", |acl| &acl.name)
        ))?;
    }
    Ok(())
}

fn memory(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    writeln!(
        out,
        "buffer_bytes={} reclaimed_bytes={}",
        driver.shared.data_buffers.bytes(),
        driver.shared.reclaimed.load(Relaxed),
    )
}

fn close(driver: &Arc<Driver>, input: &mut UserSliceReader) -> Result {
    let mut text = [0; 32];
    let text = text.get_mut(..input.len()).ok_or(EINVAL)?;
    input.read_slice(text)?;
    close_channel(driver, text)
}
