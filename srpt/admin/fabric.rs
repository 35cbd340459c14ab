// SPDX-License-Identifier: GPL-2.0

//! The directories of the LIO fabric `srpt`: targets, their TPGs, and ACLs.

use core::ptr;

use kernel::{
    prelude::*,
    str::CString,
    sync::Arc, //
};

use crate::{
    bindings::{
        lio::{
            Fabric,
            Registrant,
            Tpg,
            Wwn, //
        },
        module::log::Log, //
    },
    srpt::{
        channel::CloseReason,
        device::{
            PortName,
            PortRef, //
        },
        driver::Driver,
        proto::{
            acl::AclName,
            name::{
                TargetKind,
                TargetName, //
            },
            reservation::FullStatus, //
        }, //
    }, //
};

/// The directory of a port under one of its two names.
pub(crate) struct Target {
    pub(super) driver: Arc<Driver>,
    pub(super) port: PortRef,
    kind: TargetKind,
}

impl Fabric for Driver {
    const NAME: &'static CStr = c"srpt";
    const PROTOCOL: u8 = 0x04;
    /// SRP has no portal group tags. Saved reservations have this number.
    const TPG_TAG: u16 = 1;
    type Wwn = Target;

    fn describe(registrant: &Registrant<'_>, out: &mut dyn FnMut(&[u8])) {
        let initiator = AclName::parse(registrant.acl.to_bytes()).map(AclName::port_id);
        let Registrant {
            key,
            held,
            target_port,
            ..
        } = *registrant;
        out(FullStatus::new(key, held, target_port, initiator.unwrap_or_default()).as_bytes());
    }

    fn make_wwn(this: &Arc<Self>, name: &CStr) -> Result<Target> {
        let text = name;
        let Some(name) = TargetName::parse(name.to_bytes()) else {
            Log::Admin.print(fmt!(
                "target name {text} must be a port's GID (32 hex digits, or IPv6 notation) or GUID (16 hex digits, or four groups)"
            ));
            return Err(EINVAL);
        };

        let claimed = this.devices.find_in_ports(|port| {
            let mut state = port.lock();
            if !name.names(state.gid) || !port.owner().is_present() {
                return None;
            }
            let added = state.add_target(name);
            drop(state);
            Some((port, added))
        });
        match claimed {
            Some((port, Ok(()))) => Ok(Target {
                driver: this.clone(),
                port,
                kind: name.kind(),
            }),
            Some((port, Err(old))) if old != name => {
                Log::Admin.print(fmt!(
                    "cannot create target {text}: the GID of {} has changed, and it still has target {old}; remove that first",
                    PortName::of(&port)
                ));
                Err(EEXIST)
            }
            Some((_, Err(_))) => {
                Log::Admin.print(fmt!("target {text} exists under another spelling"));
                Err(EEXIST)
            }
            None => {
                Log::Admin.print(fmt!(
                    "target name {text} must be that of a local port; see /sys/class/infiniband/*/ports/*/gids/0"
                ));
                Err(EINVAL)
            }
        }
    }
}

impl Target {
    /// False only if the device is there, and has no IB/CM listener.
    fn may_get_ib_cm_logins(&self) -> bool {
        self.port
            .owner()
            .hca()
            .map_or(true, |hca| hca.listens_for_ib_cm)
    }
}

impl Wwn for Target {
    /// Under either name this is the GID, as in the reservations that `ib_srpt` saves.
    fn port_name(&self) -> Result<CString> {
        CString::try_from_fmt(fmt!("{}", self.port.lock().gid))
    }

    fn add_tpg(&self, tpg: Arc<Tpg>) -> Result {
        Ok(self.port.lock().tpgs.push((self.kind, tpg), GFP_KERNEL)?)
    }

    fn remove_tpg(&self, tpg: &Tpg) {
        let mut state = self.port.lock();
        state.tpgs.retain(|(_, other)| !ptr::eq(&**other, tpg));
        // LIO does not disable a TPG before it removes it, and the flag belongs to the port.
        state.enabled = false;
    }

    fn enable(&self, enable: bool) {
        let mut state = self.port.lock();
        state.enabled = enable;
        if !enable {
            state.close_channels(CloseReason::Disabled);
        } else if self.driver.rdma_cm.port() == 0 && !self.may_get_ib_cm_logins() {
            Log::Admin.print(fmt!(
                "{} is enabled, but nothing listens on it; set the module parameter rdma_cm_port, or write to discovery_auth/rdma_cm_port",
                PortName::of(&self.port)
            ));
        }
    }

    fn check_acl(&self, tpg: &Tpg, name: &CStr) -> Result {
        let text = name;
        let Some(acl) = AclName::parse(name.to_bytes()) else {
            Log::Admin.print(fmt!(
                "ACL name {text} must be an initiator's port ID (32 hex digits, or IPv6 notation), port GUID (16 hex digits, or four groups) or IP address"
            ));
            return Err(EINVAL);
        };

        let mut result = Ok(());
        tpg.for_each_acl(|other| {
            if other != name
                && AclName::parse(other.to_bytes()).is_some_and(|other| other.same_as(acl))
            {
                Log::Admin.print(fmt!("ACL {text} exists under another spelling, {other}"));
                result = Err(EEXIST);
            }
        });
        result?;

        let why = match acl {
            AclName::Nobody(why) => why,
            AclName::Guid(_) if !self.may_get_ib_cm_logins() => {
                "only InfiniBand logins have a port GUID; use the 32-digit port ID"
            }
            _ => return Ok(()),
        };
        Log::Admin.print(fmt!("ACL {text} can never match: {why}"));
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        self.port.lock().remove_target(self.kind);
        self.driver.devices.prune();
    }
}
