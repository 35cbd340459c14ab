// SPDX-License-Identifier: GPL-2.0

//! The files in `/sys/kernel/debug/ib_srpt_rs`. Each line is a list of `key=value`.

use kernel::{
    debugfs::Scope,
    fmt::{
        self,
        Formatter, //
    },
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    uaccess::UserSliceReader, //
};

use crate::srpt::{
    channel::CloseReason,
    device::{
        PortName,
        PortState, //
    },
    driver::{
        in_range,
        Driver, //
    },
    proto::number, //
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
            dir.read_callback_file(c"refusals", driver, &refusals);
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

fn ports(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        out.write_fmt(fmt!("port={port} "))?;
        writeln!(
            out,
            "enabled={} gid={} guid={} lid={} sm_lid={}",
            u8::from(state.enabled),
            state.gid,
            state.gid.guid(),
            state.lid,
            state.sm_lid,
        )
    })
}

fn channels(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        state.channels.iter().try_for_each(|channel| {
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
            writeln!(
                out,
                "credits={} vector={} commands={} read_bytes={} written_bytes={} errors={} stalls={}",
                channel.credits.load(Relaxed),
                identity.vector,
                counters.commands.load(Relaxed),
                counters.read_bytes.load(Relaxed),
                counters.written_bytes.load(Relaxed),
                counters.errors.load(Relaxed),
                counters.stalls.load(Relaxed),
            )
        })
    })
}

fn refusals(driver: &Arc<Driver>, out: &mut Formatter<'_>) -> fmt::Result {
    each_port(driver, |port, state| {
        out.write_fmt(fmt!("port={port}"))?;
        state.refusals.write_counts(out)?;
        writeln!(out)
    })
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
    let id = in_range("a channel id", number::parse(text).ok(), 0..=u32::MAX)?;

    let channel = driver.devices.find_in_ports(|port| {
        let state = port.lock();
        state
            .channels
            .iter()
            .find(|channel| channel.id == id)
            .cloned()
    });
    channel
        .ok_or(ENOENT)?
        .as_arc_borrow()
        .close(CloseReason::Admin);
    Ok(())
}
