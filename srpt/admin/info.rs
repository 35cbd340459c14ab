// SPDX-License-Identifier: GPL-2.0

//! The read-only configfs files that tell the admin how to log in, and who did or could not.

use core::{
    net::{
        Ipv6Addr,
        SocketAddr, //
    },
    ptr, //
};

use kernel::{
    fmt::Write,
    prelude::*, //
};

use super::fabric::Target;
use crate::{
    bindings::{
        lio::{
            place,
            Attribute,
            Tpg, //
        },
        module::param, //
    },
    srpt::{
        driver::Driver,
        proto::{
            partition::Partitions,
            state::State, //
        }, //
    }, //
};

/// More login strings or channels than these would not fit a configfs file.
const MAX_STRINGS: usize = 32;
const MAX_CONNECTIONS: usize = 24;

/// Strings for `ib_srp`'s `add_target`, one to a line.
pub(super) struct LoginInfo;

impl Attribute<Driver, place::Tpg> for LoginInfo {
    const NAME: &'static CStr = c"login_info";

    fn show(target: &Target, out: &mut dyn Write) -> Result {
        let port = target.port()?.clone();
        let Ok(hca) = port.owner().hca() else {
            return Ok(());
        };
        let guid = param::srpt_service_guid();
        let mut strings = 0;
        if hca.device.is_infiniband(port.number) {
            let gid = port.lock().gid;
            for pkey in Partitions::new(|| hca.device.pkeys(port.number)).pkeys() {
                writeln!(
                    out,
                    "id_ext={guid:016x},ioc_guid={guid:016x},dgid={gid:x},pkey={pkey:04x},service_id={guid:016x}"
                )?;
                strings += 1;
            }
        }

        let cm_port = u16::try_from(target.driver.rdma_cm.port())?;
        if cm_port == 0 {
            return Ok(());
        }
        let mut addresses = KVec::<Ipv6Addr>::with_capacity(MAX_STRINGS, GFP_KERNEL)?;
        hca.device.ip_addresses(port.number, |address| {
            // A link-local address is of no use without the name of the initiator's interface.
            let usable = !address.is_unicast_link_local() && !address.is_unspecified();
            if usable && !addresses.contains(&address) {
                let _ = addresses.push_within_capacity(address);
            }
        })?;
        for address in addresses.iter().take(MAX_STRINGS.saturating_sub(strings)) {
            let dest = SocketAddr::new(address.to_canonical(), cm_port);
            writeln!(out, "id_ext={guid:016x},ioc_guid={guid:016x},dest={dest}")?;
        }
        Ok(())
    }
}

pub(super) struct LastRefusals;

impl Attribute<Driver, place::Tpg> for LastRefusals {
    const NAME: &'static CStr = c"last_refusals";

    fn show(target: &Target, out: &mut dyn Write) -> Result {
        Ok(target.port()?.lock().refusals.write_last(out)?)
    }
}

/// An ACL's channels, in the words of the iSCSI target, which are the only ones that rtslib reads.
/// It knows one session to an ACL, so each channel shows as a connection of the oldest.
pub(super) struct AclInfo;

impl Attribute<Driver, place::Acl> for AclInfo {
    const NAME: &'static CStr = c"info";

    fn show((target, tpg, acl): (&Target, &Tpg, &CStr), out: &mut dyn Write) -> Result {
        let port = target.port()?;
        let state = port.lock();
        let channels = state.channels.iter().filter(|channel| {
            let identity = &channel.identity;
            ptr::eq(&*identity.tpg, tpg) && *identity.acl == *acl && channel.state() == State::Live
        });
        let left_out = channels.clone().count().saturating_sub(MAX_CONNECTIONS);
        let mut channels = channels.take(MAX_CONNECTIONS).peekable();

        let name = acl.to_bytes().escape_ascii();
        let Some(first) = channels.peek() else {
            return Ok(writeln!(out, "No active SRP session for initiator {name}")?);
        };
        writeln!(out, "InitiatorName: {name}")?;
        write!(out, "InitiatorAlias: {}", first.identity.initiator)?;
        // The alias is the only free text that targetcli shows.
        if left_out > 0 {
            write!(out, " (and {left_out} channels that are not listed)")?;
        }
        writeln!(out)?;
        writeln!(out, "LIO Session ID: {}   SessionType: Normal", first.id)?;
        writeln!(out, "Session State: TARG_SESS_STATE_LOGGED_IN")?;
        for channel in channels {
            let peer = channel.identity.peer;
            writeln!(
                out,
                "CID: {}  Connection State: TARG_CONN_STATE_LOGGED_IN",
                channel.id
            )?;
            writeln!(out, "   Address {peer} {}", peer.transport())?;
        }
        Ok(())
    }
}

/// SRP has no authentication, but `targetcli sessions detail` fails without this file.
pub(super) struct AuthenticateTarget;

impl Attribute<Driver, place::AclAuth> for AuthenticateTarget {
    const NAME: &'static CStr = c"authenticate_target";

    fn show(_: &Target, out: &mut dyn Write) -> Result {
        Ok(writeln!(out, "0")?)
    }
}
