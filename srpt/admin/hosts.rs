// SPDX-License-Identifier: GPL-2.0

//! The configfs files that act on hosts. None is in an `attrib` directory, so rtslib saves only a tag
//! that is set, and `ib_srpt` can restore whatever it has saved.
//!
//! Those of the whole driver are in `discovery_auth`, like `rdma_cm_port`. rtslib takes any other entry
//! of the fabric's directory for a target, and then cannot delete a backstore.

use kernel::{
    fmt::Write,
    prelude::*,
    str::CString,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::fabric::Target;
use crate::{
    bindings::{
        lio::{
            place,
            Attribute,
            Tpg, //
        },
        module::log::Log, //
    },
    srpt::{
        driver::{
            in_range,
            Driver, //
        },
        nexus::{
            Chore,
            CloseReason, //
        },
        proto::{
            host::{
                parse_limit,
                AclTag, //
            },
            limits::MAX_LIMITS,
            number, //
        }, //
    }, //
};

/// Brings a change of a limit or a tag to the channels that it concerns.
fn update_hosts(driver: &Driver) -> Result {
    let mut result = Ok(());
    driver.devices.for_each_port(|port| {
        for channel in &port.lock().channels {
            match channel.update_host() {
                Ok(true) => channel.as_arc_borrow().request(Chore::Limits),
                Ok(false) => (),
                Err(error) => result = Err(error),
            }
        }
    });
    result
}

pub(super) struct SetLimit;

impl Attribute<Driver, place::Discovery> for SetLimit {
    const NAME: &'static CStr = c"set_limit";
    const READABLE: bool = false;
    const WRITABLE: bool = true;

    fn store(driver: &Arc<Driver>, text: &[u8]) -> Result {
        let (name, limit) = parse_limit(text).map_err(|error| {
            Log::Admin.print(fmt!("{error}"));
            EINVAL
        })?;
        let result = driver.shared.hosts.set_limit(name, limit);
        if result == Err(ENOSPC) {
            Log::Admin.print(fmt!("at most {MAX_LIMITS} hosts can have a limit"));
        }
        result.and_then(|()| update_hosts(driver))
    }
}

/// As that of the iSCSI target. ACLs with the same tag are one host.
pub(super) struct Tag;

impl Attribute<Driver, place::Acl> for Tag {
    const NAME: &'static CStr = c"tag";
    const WRITABLE: bool = true;

    fn show((_, tpg, acl): (&Target, &Tpg, &CStr), out: &mut dyn Write) -> Result {
        let tag = tpg.with_acl_tag(acl, AclTag::parse).flatten();
        Ok(writeln!(
            out,
            "{}",
            tag.as_ref().map_or("", AclTag::as_str)
        )?)
    }

    fn store((target, tpg, acl): (&Target, &Tpg, &CStr), text: &[u8]) -> Result {
        let text = text.trim_ascii();
        let tag = AclTag::parse(text);
        if tag.is_none() && !text.is_empty() {
            Log::Admin.print(fmt!(
                "a tag must have at most {} printable ASCII characters, and no space",
                AclTag::MAX_LEN
            ));
            return Err(EINVAL);
        }
        let tag = tag.as_ref().map_or("", AclTag::as_str);
        tpg.set_acl_tag(acl, &CString::try_from_fmt(fmt!("{tag}"))?)?;
        update_hosts(&target.driver)
    }
}

/// Closes the channel whose ID is `text`.
pub(super) fn close_channel(driver: &Driver, text: &[u8]) -> Result {
    let id = in_range("a channel id", number::parse(text).ok(), 0..=u32::MAX)?;
    let channel = driver.devices.find_channel(id).ok_or(ENOENT)?;
    channel.as_arc_borrow().close(CloseReason::Admin);
    Ok(())
}

/// As `close` in debugfs, which lockdown forbids.
pub(super) struct CloseChannel;

impl Attribute<Driver, place::Discovery> for CloseChannel {
    const NAME: &'static CStr = c"close_channel";
    const READABLE: bool = false;
    const WRITABLE: bool = true;

    fn store(driver: &Arc<Driver>, text: &[u8]) -> Result {
        close_channel(driver, text)
    }
}

/// Tells the hosts of each LUN whose capacity has changed.
pub(super) struct RescanCapacity;

impl Attribute<Driver, place::Discovery> for RescanCapacity {
    const NAME: &'static CStr = c"rescan_capacity";
    const READABLE: bool = false;
    const WRITABLE: bool = true;

    fn store(driver: &Arc<Driver>, text: &[u8]) -> Result {
        in_range("rescan_capacity", number::parse(text).ok(), 1..=1)?;
        // A login sees this, or its channel is listed once its port is unlocked.
        driver.shared.has_rescanned.store(true, Relaxed);
        driver.devices.for_each_port(|port| {
            for channel in &port.lock().channels {
                channel.as_arc_borrow().request(Chore::Rescan);
            }
        });
        Ok(())
    }
}
