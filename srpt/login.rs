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
    channel::{
        Channel,
        CloseReason,
        Identity,
        Nexus,
        Status, //
    },
    device::{
        Devices,
        PortName,
        PortRef,
        PortState, //
    },
    proto::{
        acl::{
            Claim,
            Match,
            Peer, //
        },
        limits::MAX_LOGINS,
        login::{
            LoginRequest,
            Multichannel,
            Offer,
            Refusal,
            Terms, //
        },
        name::PortId,
        state::State, //
    },
    rules::logins::Census, //
};
use crate::bindings::{
    kext::shrinker::total_pages,
    lio::Tpg,
    module::{
        log::Log,
        param,
        trace, //
    },
    rdma::{
        ConnectRequest,
        Origin, //
    }, //
};

/// About what a channel takes besides its receive buffers.
const CHANNEL_BYTES: usize = 256 << 10;

/// The ACL that a login gets.
struct Acl {
    tpg: Arc<Tpg>,
    name: CString,
    how: Match,
}

/// One login on one port, whose state is locked throughout.
struct Login<'a> {
    devices: &'a Devices,
    port: &'a PortRef,
    state: &'a mut PortState,
    request: LoginRequest,
    peer: Peer,
}

impl From<Error> for Refusal {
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
        Origin::RdmaCm {
            source,
            destination,
        } => {
            let peer = Peer::RdmaCm {
                source,
                destination,
            };
            (peer, LoginRequest::from_rdma_cm(data))
        }
    };

    let state = &mut *port.lock();
    let Some(request) = request else {
        return report(&port, state, Refusal::NotALogin, peer, PortId::default());
    };
    let mut login = Login {
        devices,
        port: &port,
        state,
        request,
        peer,
    };
    if let Err(why) = login
        .admit()
        .and_then(|(terms, acl)| login.open(cm, terms, acl))
    {
        report(&port, state, why, peer, request.initiator);
        cm.reject(request.reject(why).as_bytes());
    }
}

/// Tells the admin of a refusal.
fn report(port: &PortRef, state: &mut PortState, why: Refusal, peer: Peer, initiator: PortId) {
    state.refusals.record(why, peer, initiator);
    trace::refusal(&peer.source().octets(), &initiator.to_bytes(), why.name());

    let port = PortName::of(port);
    match why {
        Refusal::NoAcl => Log::Login.print(fmt!(
            "login from {peer} to {port} refused: {why}; to admit it, create the ACL {initiator}"
        )),
        _ => Log::Login.print(fmt!("login from {peer} to {port} refused: {why}")),
    }
}

impl Login<'_> {
    /// Decides the login. Nothing is allocated for a peer that has no ACL.
    fn admit(&self) -> Result<(Terms, Acl), Refusal> {
        let terms = self.request.negotiate(&Offer {
            enabled: self.state.enabled,
            service_guid: param::srpt_service_guid(),
            max_it_iu_len: self.devices.shared.sizes.max_request_len,
        })?;
        let acl = self.find_acl()?;

        let (census, max) = (self.census(), self.devices.shared.sizes.max_channels);
        if !census.has_room(max as usize) {
            return Err(Refusal::TooManyChannels { max });
        }
        if census.connecting >= MAX_LOGINS {
            return Err(Refusal::TooManyLogins);
        }
        Ok((terms, acl))
    }

    fn own_channels(&self) -> impl Iterator<Item = &Arc<Channel>> {
        let channels = self.state.channels.iter();
        channels.filter(|channel| channel.identity.initiator == self.request.initiator)
    }

    fn census(&self) -> Census {
        let mut census = Census {
            all: self.state.channels.len(),
            ..Census::default()
        };
        for channel in &self.state.channels {
            let (state, is_own) = (
                channel.state(),
                channel.identity.initiator == self.request.initiator,
            );
            if state != State::Closing && !(is_own && self.request.replaces_channels()) {
                census.staying += 1;
                census.connecting += usize::from(state == State::Connecting);
            } else {
                census.leaving_bytes += channel.memory.bytes();
            }
        }
        census
    }

    fn find_acl(&self) -> Result<Acl, Refusal> {
        let claim = Claim {
            initiator: self.request.initiator,
            peer: self.peer,
            match_target_address: param::match_target_address(),
        };
        let mut best: Option<(_, _, _, _)> = None;
        for (index, (kind, tpg)) in self.state.tpgs.iter().enumerate() {
            tpg.for_each_acl(|name| {
                let Some(how) = claim.matches(name.to_bytes(), *kind) else {
                    return;
                };
                if best
                    .as_ref()
                    .is_none_or(|(rank, ..)| how.rank(index) < *rank)
                {
                    best = Some((how.rank(index), how, tpg, CString::try_from(name)));
                }
            });
        }
        let (_, how, tpg, name) = best.ok_or(Refusal::NoAcl)?;
        Ok(Acl {
            tpg: tpg.clone(),
            name: name.map_err(Error::from)?,
            how,
        })
    }

    /// Makes the channel and accepts the connection.
    fn open(&mut self, cm: &mut ConnectRequest<'_>, terms: Terms, acl: Acl) -> Result<(), Refusal> {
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

        let bytes = sizes.receives as usize * terms.max_it_iu_len as usize + CHANNEL_BYTES;
        if !self
            .census()
            .has_memory(bytes, shared.channels.bytes(), total_pages() * PAGE_SIZE)
        {
            return Err(Refusal::NoChannelMemory);
        }

        let identity = Identity {
            initiator: self.request.initiator,
            peer: self.peer,
            tpg: acl.tpg,
            acl: acl.name,
            port: self.port.number,
            vector: device.next_vector(&hca),
            net: cm.net().filter(|net| !net.is_initial()),
        };
        let port = self.port.clone();
        let status = Status::new(shared, identity, sizes.credits, bytes);
        let nexus = self.own_channels().next().map(|other| other.nexus.clone());
        let nexus = nexus.map_or_else(Nexus::new, Ok)?;
        let channel = Channel::new(status, nexus, &self.devices.threads, move |channel| {
            port.lock()
                .channels
                .retain(|other| !ptr::eq(&**other, channel));
        })?;
        let connection = channel
            .prepare(&hca.device, terms, sizes, srq)
            .map_err(|error| self.refusal_for(error))?;

        // Only a channel that is listed gets released, so nothing may fail after the accept.
        self.state
            .channels
            .reserve(1, GFP_KERNEL)
            .map_err(Error::from)?;
        let reply = self
            .request
            .accept(&terms, sizes.credits, self.replace_channels());
        channel.accept(connection, cm, reply.as_bytes())?;
        let _ = self.state.channels.push_within_capacity(channel.clone());
        shared.schedule_housekeeping();

        if acl.how == Match::TargetAddress
            && !core::mem::replace(&mut self.state.warned_of_target_address, true)
        {
            Log::Admin.print(fmt!(
                "ACL {} matched the target's own address, so it admits every initiator; name the ACL after the initiator, and set match_target_address=0",
                &*channel.identity.acl
            ));
        }
        Ok(())
    }

    /// The answer to a login whose channel could not be prepared.
    fn refusal_for(&self, error: Error) -> Refusal {
        // The ACL was removed a moment ago.
        if error == EACCES {
            return Refusal::NoAcl;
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
        for channel in self.own_channels() {
            if channel.as_arc_borrow().close(CloseReason::Replaced) {
                outcome = Multichannel::Terminated;
            }
        }
        outcome
    }
}
