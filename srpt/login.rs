// SPDX-License-Identifier: GPL-2.0

//! Deciding a login, from either connection manager, and opening its channel.

use core::ptr;

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    str::CString,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::{
    channel::Channel,
    device::{
        Devices,
        PortName,
        PortRef,
        PortState, //
    },
    nexus::{
        ChannelInfo,
        CloseReason,
        Identity,
        Nexus, //
    },
    policy::logins::ChannelCounts,
    proto::{
        acl::{
            AclKey,
            Match,
            Peer, //
        },
        group::GroupMember,
        limits::{
            MAX_LOGINS,
            MAX_MEMBERS, //
        },
        login::{
            LoginParams,
            LoginRequest,
            Multichannel,
            PortParams,
            RejectReason, //
        },
        name::PortId,
        state::State, //
    }, //
};
use crate::bindings::{
    kext::shrinker::total_pages,
    lio::Tpg,
    module::{
        log::Log,
        trace, //
    },
    rdma::{
        ConnectRequest,
        Origin, //
    }, //
};

/// About what a channel takes besides its receive buffers.
const CHANNEL_BYTES: usize = 448 << 10;

/// The ACL that a login gets.
pub(super) struct Acl {
    tpg: Arc<Tpg>,
    pub(super) name: CString,
    serial: u32,
    how: Match,
}

impl Acl {
    /// Searches all TPGs of a port.
    pub(super) fn find(state: &PortState, key: AclKey) -> Result<Option<Self>> {
        let mut best: Option<(_, _)> = None;
        for (index, (kind, tpg)) in state.tpgs.iter().enumerate() {
            tpg.for_each_acl(|acl| {
                let how = key.matches(acl.name.to_bytes(), *kind);
                let Some(how) = how.filter(|_| !acl.is_dynamic) else {
                    return;
                };
                if best.as_ref().is_none_or(|best| how.rank(index) < best.0) {
                    let found = CString::try_from(acl.name).map(|name| Self {
                        tpg: tpg.clone(),
                        name,
                        serial: acl.serial,
                        how,
                    });
                    best = Some((how.rank(index), found));
                }
            });
        }
        Ok(best.map(|(_, found)| found).transpose()?)
    }
}

/// One login on one port, whose state is locked throughout.
struct Login<'a> {
    devices: &'a Devices,
    port: &'a PortRef,
    state: &'a mut PortState,
    request: LoginRequest,
    peer: Peer,
    /// Its own name for LIO, once it is known to come under a group's ACL.
    member: Option<CString>,
}

impl From<Error> for RejectReason {
    fn from(error: Error) -> Self {
        if error == ENOBUFS {
            return Self::NoMappings;
        }
        Self::NoResources {
            errno: error.to_errno(),
        }
    }
}

/// Accepts or rejects a connection request.
pub(super) fn handle(devices: &Devices, cm: &mut ConnectRequest<'_>) {
    let Some(port) = devices.find_in_ports(|port| {
        let hca = port.owner().hca().ok()?;
        (cm.arrived_on(&hca.device) && cm.port() == port.number).then_some(port)
    }) else {
        return;
    };

    let data = cm.private_data();
    let (peer, request) = match cm.origin() {
        Origin::IbCm { gid } => {
            let gid = PortId::from_bytes(gid);
            (Peer::IbCm { gid }, LoginRequest::from_ib_cm(data))
        }
        Origin::RdmaCm { source } => (Peer::RdmaCm { source }, LoginRequest::from_rdma_cm(data)),
    };

    let state = &mut *port.lock();
    let Some(request) = request else {
        return report(
            &port,
            state,
            RejectReason::NotALogin,
            peer,
            PortId::default(),
        );
    };
    let mut login = Login {
        devices,
        port: &port,
        state,
        request,
        peer,
        member: None,
    };
    if let Err(why) = login
        .admit()
        .and_then(|(params, acl)| login.open(cm, params, acl))
    {
        report(&port, state, why, peer, request.initiator);
        cm.reject(request.reject(why).as_bytes());
    }
}

/// Tells the admin of a refusal.
fn report(port: &PortRef, state: &mut PortState, why: RejectReason, peer: Peer, initiator: PortId) {
    state.refusals.record(why, peer, initiator);
    trace::refusal(&peer.source().octets(), &initiator.to_bytes(), why.name());

    let port = PortName::of(port);
    match why {
        RejectReason::NoAcl => Log::Login.print(fmt!(
            "login from {peer} to {port} refused: {why}; to admit it, create the ACL {initiator}"
        )),
        _ => Log::Login.print(fmt!("login from {peer} to {port} refused: {why}")),
    }
}

impl Login<'_> {
    /// Decides the login. Nothing is allocated for a peer that has no ACL.
    fn admit(&mut self) -> Result<(LoginParams, Acl), RejectReason> {
        let params = self.request.negotiate(&PortParams {
            enabled: self.state.enabled,
            service_guid: (self.devices.service_guids).offer(self.request.service_guid()),
            max_it_iu_len: self.devices.shared.sizes.max_request_len,
        })?;
        let key = AclKey {
            initiator: self.request.initiator,
            peer: self.peer,
        };
        let acl = Acl::find(self.state, key)?.ok_or(RejectReason::NoAcl)?;
        if let Match::Group(_) = acl.how {
            self.member = Some(self.join_group(&acl.tpg)?);
        }

        let (counts, max) = (self.counts(), self.devices.shared.sizes.max_channels);
        if !counts.has_room(max as usize) {
            return Err(RejectReason::TooManyChannels { max });
        }
        if counts.connecting >= MAX_LOGINS {
            return Err(RejectReason::TooManyLogins);
        }
        Ok((params, acl))
    }

    /// The name under which a host is a member in `tpg`, if it is one already or there is room.
    fn join_group(&self, tpg: &Tpg) -> Result<CString, RejectReason> {
        let member = GroupMember {
            initiator: self.request.initiator,
            source: self.peer.source(),
        };
        let name = CString::try_from_fmt(fmt!("{member}"))?;
        let mut others = 0;
        tpg.for_each_acl(|acl| {
            others += usize::from(acl.is_dynamic && !acl.is_unused && *acl.name != *name)
        });
        match others < MAX_MEMBERS {
            true => Ok(name),
            false => Err(RejectReason::TooManyMembers),
        }
    }

    /// Whether the login takes the place of `channel`.
    fn replaces(&self, channel: &Channel) -> bool {
        let old = &channel.identity;
        let in_a_group = self.member.is_some() || old.member.is_some();
        self.request.replaces_channels()
            && old.initiator == self.request.initiator
            && old.service_guid == self.request.service_guid()
            && !(in_a_group && old.peer.source() != self.peer.source())
    }

    fn counts(&self) -> ChannelCounts {
        let mut counts = ChannelCounts {
            all: self.state.channels.len(),
            ..ChannelCounts::default()
        };
        for channel in &self.state.channels {
            let state = channel.state();
            if state != State::Closing && !self.replaces(channel) {
                counts.staying += 1;
                counts.connecting += usize::from(state == State::Connecting);
            } else {
                counts.leaving_bytes += channel.memory.bytes();
            }
        }
        counts
    }

    /// Makes the channel and accepts the connection.
    fn open(
        &mut self,
        cm: &mut ConnectRequest<'_>,
        params: LoginParams,
        acl: Acl,
    ) -> Result<(), RejectReason> {
        let (device, shared) = (self.port.owner(), &self.devices.shared);
        let hca = device.hca()?;
        if !cm.arrived_on(&hca.device) {
            return Err(ENODEV.into());
        }
        let srq = self
            .port
            .uses_srq()
            .then(|| device.srq(shared))
            .transpose()?;
        let sq_size = self.port.srp_sq_size.load(Relaxed);
        let sizes = hca
            .limits()
            .fit(sq_size, srq.as_ref().map(|srq| srq.size()));
        let sizes = sizes.ok_or(EOPNOTSUPP)?;

        let bytes = sizes.receives as usize * params.max_it_iu_len as usize + CHANNEL_BYTES;
        if !self
            .counts()
            .has_memory(bytes, shared.channels.bytes(), total_pages() * PAGE_SIZE)
        {
            return Err(RejectReason::NoChannelMemory);
        }

        let tpgs = self.state.tpgs.iter().map(|(_, tpg)| tpg);
        let member = self.member.as_deref().map(CString::try_from).transpose();
        let identity = Identity {
            initiator: self.request.initiator,
            peer: self.peer,
            tpg: acl.tpg,
            acl: acl.name,
            member: member.map_err(Error::from)?,
            acl_stats: self.state.acl_stats.open(acl.serial, tpgs)?,
            service_guid: self.request.service_guid(),
            port: self.port.number,
            is_iwarp: hca.device.is_iwarp(self.port.number),
            srq_size: srq.as_ref().map(|srq| srq.size()),
            vector: device.next_vector(&hca),
            net: cm.net().filter(|net| !net.is_initial()),
        };
        let port = self.port.clone();
        let info = ChannelInfo::new(shared, identity, sizes.credits, bytes)?;
        let mut channels = self.state.channels.iter();
        let sibling = channels.find(|other| other.identity.initiator == self.request.initiator);
        let nexus = sibling.map_or_else(Nexus::new, |other| Ok(other.nexus.clone()))?;
        let channel = Channel::new(info, nexus, &self.devices.backend_pool, move |channel| {
            port.lock()
                .channels
                .retain(|other| !ptr::eq(&**other, channel));
        })?;
        let connection = channel
            .prepare(&hca.device, params, sizes, srq)
            .map_err(|error| self.refusal_for(error))?;

        // Only a channel that is listed gets released, so nothing may fail after the accept.
        self.state
            .channels
            .reserve(1, GFP_KERNEL)
            .map_err(Error::from)?;
        let reply = self
            .request
            .accept(&params, sizes.credits, self.replace_channels());
        channel.accept(connection, cm, reply.as_bytes())?;
        let _ = self.state.channels.push_within_capacity(channel.clone());
        shared.schedule_housekeeping();
        Ok(())
    }

    /// The answer to a login whose channel could not be prepared.
    fn refusal_for(&self, error: Error) -> RejectReason {
        // The ACL was removed a moment ago.
        if error == EACCES {
            return RejectReason::NoAcl;
        }
        // The host's old channels may hold the bounce buffers that its next attempt needs.
        if error == ENOBUFS {
            self.replace_channels();
        }
        error.into()
    }

    /// Closes the initiator's other channels on this port, if it asked for that.
    fn replace_channels(&self) -> Multichannel {
        if !self.request.replaces_channels() {
            return Multichannel::Maintained;
        }
        let mut outcome = Multichannel::NoneExisted;
        for channel in &self.state.channels {
            if self.replaces(channel) && channel.as_arc_borrow().close(CloseReason::Replaced) {
                outcome = Multichannel::Terminated;
            }
        }
        outcome
    }
}
