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
            Caching,
            Fabric,
            Registrant,
            SeDeviceId,
            Tpg,
            Wwn, //
        },
        module::log::Log, //
    },
    srpt::{
        device::{
            PortName,
            TargetPort, //
        },
        driver::Driver,
        nexus::CloseReason,
        proto::{
            acl::AclName,
            group::GroupMember,
            name::{
                suits_targetcli,
                PortId,
                TargetName, //
            },
            reservation::FullStatus, //
        }, //
    }, //
};

/// The directory of a port under one of its two names.
pub(crate) struct Target {
    pub(super) driver: Arc<Driver>,
    name: TargetName,
}

impl Fabric for Driver {
    const NAME: &'static CStr = c"srpt";
    const PROTOCOL: u8 = 0x04;
    /// SRP has no portal group tags. Saved reservations have this number.
    const TPG_TAG: u16 = 1;
    type Wwn = Target;

    fn describe(registrant: &Registrant<'_>, out: &mut dyn FnMut(&[u8])) {
        let name = registrant.acl.to_bytes();
        let initiator =
            GroupMember::initiator_in(name).or_else(|| AclName::parse(name).map(AclName::port_id));
        let Registrant {
            key,
            held,
            target_port,
            ..
        } = *registrant;
        out(FullStatus::new(key, held, target_port, initiator.unwrap_or_default()).as_bytes());
    }

    fn add_lun(&self, lun: usize, backend: SeDeviceId, caching: Caching, blocks: u64) -> Result {
        self.shared
            .backstores
            .add_lun(lun, backend, caching, blocks)
    }

    fn report_lun(error: Error) {
        Log::Admin.print(fmt!(
            "cannot set up a new LUN: {error:?}; remove it, and create it again"
        ));
    }

    fn remove_lun(&self, lun: usize, backend: usize) {
        self.shared.backstores.remove_lun(lun, backend);
    }

    fn make_wwn(this: &Arc<Self>, name: &CStr) -> Result<Target> {
        let text = name;
        let Some(name) = TargetName::parse(name.to_bytes()) else {
            Log::Admin.print(fmt!(
                "target name {text} must be a port's GID (32 hex digits, or IPv6 notation) or GUID (16 hex digits, or four groups)"
            ));
            return Err(EINVAL);
        };

        let port = this.devices.port_for(name)?;
        let (added, gid) = {
            let mut state = port.lock();
            (state.add_target(name), state.gid)
        };
        match added {
            Ok(()) if port.owner().is_placeholder => Log::Admin.print(fmt!(
                "target {text} waits for its port; those that are there have their names in /sys/class/infiniband/*/ports/*/gids/0"
            )),
            Ok(()) => (),
            Err(old) if old != name => {
                Log::Admin.print(fmt!(
                    "cannot create target {text}: the GID of {} has changed, and it still has target {old}; remove that first",
                    PortName::of(&port)
                ));
                return Err(EEXIST);
            }
            Err(_) => {
                Log::Admin.print(fmt!("target {text} exists under another spelling"));
                return Err(EEXIST);
            }
        }
        check_spelling("target", text, gid);
        Ok(Target {
            driver: this.clone(),
            name,
        })
    }
}

/// Warns of a directory that targetcli cannot handle, and gives the name to use instead.
fn check_spelling(what: &str, text: &CStr, instead: PortId) {
    if !suits_targetcli(text.to_bytes()) {
        Log::Admin.print(fmt!(
            "{what} {text} breaks targetcli, which can then neither list nor save; remove it, and create ib.{:032x}",
            u128::from_be_bytes(instead.to_bytes())
        ));
    }
}

impl Target {
    /// Its port, or the placeholder for that.
    pub(super) fn port(&self) -> Result<TargetPort<'_>> {
        self.driver.devices.port_of(self.name)
    }

    /// False only if the device is there, and has no IB/CM listener.
    fn may_get_ib_cm_logins(&self) -> bool {
        let hca = self.port().and_then(|port| port.owner().hca());
        hca.map_or(true, |hca| hca.listens_for_ib_cm)
    }
}

impl Wwn for Target {
    /// Under either name this is the GID, as in the reservations that `ib_srpt` saves.
    fn port_name(&self) -> Result<CString> {
        let gid = self.port()?.lock().gid;
        CString::try_from_fmt(fmt!("{gid}"))
    }

    fn add_tpg(&self, tpg: Arc<Tpg>) -> Result {
        let entry = (self.name.kind(), tpg);
        Ok(self.port()?.lock().tpgs.push(entry, GFP_KERNEL)?)
    }

    fn remove_tpg(&self, tpg: &Tpg) {
        let Ok(port) = self.port() else { return };
        let mut state = port.lock();
        state.tpgs.retain(|(_, other)| !ptr::eq(&**other, tpg));
        // LIO does not disable a TPG before it removes it, and the flag belongs to the port.
        state.enabled = false;
    }

    fn enable(&self, enable: bool) {
        let is_deaf = self.driver.rdma_cm.port() == 0 && !self.may_get_ib_cm_logins();
        let Ok(port) = self.port() else { return };
        let mut state = port.lock();
        state.enabled = enable;
        if !enable {
            state.close_channels(CloseReason::Disabled);
        } else if is_deaf {
            Log::Admin.print(fmt!(
                "{} is enabled, but nothing listens on it; set the module parameter rdma_cm_port, or write to discovery_auth/rdma_cm_port",
                PortName::of(&port)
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
            let other = other.name;
            if other != name
                && AclName::parse(other.to_bytes()).is_some_and(|other| other.same_as(acl))
            {
                Log::Admin.print(fmt!("ACL {text} exists under another spelling, {other}"));
                result = Err(EEXIST);
            }
        });
        result?;

        let why = match acl {
            AclName::Nobody(why) => Some(why),
            AclName::Guid(_) if !self.may_get_ib_cm_logins() => {
                Some("only InfiniBand logins have a port GUID; use the 32-digit port ID")
            }
            AclName::Group(group) => {
                Log::Admin.print(fmt!("ACL {text} admits {group}"));
                None
            }
            _ => None,
        };
        if let Some(why) = why {
            Log::Admin.print(fmt!("ACL {text} can never match: {why}"));
        }
        match acl {
            AclName::Nobody(_) => (),
            AclName::Guid(guid) => check_spelling("ACL", text, guid.link_local()),
            _ => check_spelling("ACL", text, acl.port_id()),
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Ok(port) = self.port() {
            port.lock().remove_target(self.name.kind());
        }
        self.driver.devices.bind_targets();
    }
}
