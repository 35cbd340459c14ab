// SPDX-License-Identifier: GPL-2.0

//! Incoming connections of both connection managers, IB/CM and RDMA/CM, behind one interface.
//!
//! The queue pair is not attached to the ID. This file walks it through its states with the
//! attributes that the connection manager supplies, which is the same work for both.

use core::{
    marker::PhantomData,
    net::IpAddr,
    ptr, //
};

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

use super::{
    cm_id::{
        CmId,
        Handler,
        Id, //
    },
    connection::{
        CmConnection,
        CmState, //
    },
    device::Device,
    qp::QueuePair, //
};
use crate::bindings::{
    kext::{
        net::Net,
        work::WorkHandle, //
    },
    raw, //
};

/// Retry for ever when the peer has no receive buffer.
const RNR_RETRY: u8 = 7;

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    IbCm { gid: [u8; 16] },
    RdmaCm { source: IpAddr },
}

/// A connection request, for the length of the listener's callback. Unless it is accepted, the
/// connection manager rejects it if need be, and destroys its ID.
///
/// # Invariants
///
/// We are inside the request's handler, so `id` is valid and gets no other event. It is that of a
/// [`CmId`] if `accepted` is set.
pub(crate) struct ConnectRequest<'a> {
    id: Id,
    device: *mut raw::ib_device,
    port: u32,
    origin: Origin,
    data: &'a [u8],
    /// How many RDMA READs the peer will answer at once, and how many it wants to send.
    peer_depths: Option<(u8, u8)>,
    accepted: bool,
    _handler: PhantomData<*mut ()>,
}

/// # Safety
///
/// `address` is valid.
unsafe fn ip_address(address: *const raw::__kernel_sockaddr_storage) -> Option<IpAddr> {
    // SAFETY: Every address starts with its family, which says what follows.
    match u32::from(unsafe { address.cast::<u16>().read() }) {
        raw::AF_INET => {
            // SAFETY: The family says so.
            let bits = unsafe { (*address.cast::<raw::sockaddr_in>()).sin_addr.s_addr };
            Some(bits.to_ne_bytes().into())
        }
        raw::AF_INET6 => {
            // SAFETY: The family says so, and every view of the address is plain bytes.
            let bytes = unsafe {
                (*address.cast::<raw::sockaddr_in6>())
                    .sin6_addr
                    .in6_u
                    .u6_addr8
            };
            Some(bytes.into())
        }
        _ => None,
    }
}

/// # Safety
///
/// `data` is null, or `len` bytes that outlive `'a`.
unsafe fn private_data<'a>(data: *const c_void, len: usize) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: By the function's requirements.
    unsafe { core::slice::from_raw_parts(data.cast(), len) }
}

impl<'a> ConnectRequest<'a> {
    /// # Safety
    ///
    /// The caller is the handler of `IB_CM_REQ_RECEIVED`, with these arguments, and returns
    /// [`ConnectRequest::finish`].
    pub(super) unsafe fn from_ib_cm(id: *mut raw::ib_cm_id, event: &'a raw::ib_cm_event) -> Self {
        // SAFETY: That event has these parameters.
        let param = unsafe { &event.param.req_rcvd };
        // SAFETY: A request has a primary path, and both views of a GID are plain bytes.
        let gid = unsafe { (*param.primary_path).dgid.raw };
        let len = raw::IB_CM_REQ_PRIVATE_DATA_SIZE as usize;
        // INVARIANT: By the function's requirements.
        Self {
            id: Id::Ib(id),
            // SAFETY: The ID is valid in its handler.
            device: unsafe { (*id).device },
            port: param.port.into(),
            origin: Origin::IbCm { gid },
            // SAFETY: A request has that much private data, which lasts as long as the event.
            data: unsafe { private_data(event.private_data, len) },
            peer_depths: Some((param.initiator_depth, param.responder_resources)),
            accepted: false,
            _handler: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The caller is the handler of `RDMA_CM_EVENT_CONNECT_REQUEST` for a connected service, with
    /// these arguments, and returns [`ConnectRequest::finish`] or an error.
    pub(super) unsafe fn from_rdma_cm(
        id: *mut raw::rdma_cm_id,
        event: &'a raw::rdma_cm_event,
    ) -> Option<Self> {
        // SAFETY: That event has these parameters.
        let param = unsafe { &event.param.conn };
        // SAFETY: The ID is valid in its handler.
        let (device, port, ends) =
            unsafe { ((*id).device, (*id).port_num, &raw const (*id).route.addr) };
        // The ID names its ends from our point of view.
        // SAFETY: The ID of a request has both addresses.
        let source = unsafe { ip_address(&raw const (*ends).dst_addr) }?;
        // SAFETY: The ID of a request is bound to that port.
        let iwarp = unsafe { raw::rdma_protocol_iwarp(device, port) };
        // INVARIANT: By the function's requirements.
        Some(Self {
            id: Id::Rdma(id),
            device,
            port,
            origin: Origin::RdmaCm { source },
            // SAFETY: The private data lasts as long as the event.
            data: unsafe { private_data(param.private_data, param.private_data_len.into()) },
            // iWARP negotiates these below the connection manager.
            peer_depths: (!iwarp).then_some((param.initiator_depth, param.responder_resources)),
            accepted: false,
            _handler: PhantomData,
        })
    }

    /// Lets the worker have an accepted connection, and gives what the handler has to return.
    /// Anything but zero makes the core destroy the ID.
    pub(super) fn finish(self) -> c_int {
        if self.accepted {
            // SAFETY: By the invariants.
            unsafe { Handler::note(self.id, CmState::Accepted) };
            0
        } else {
            ECONNREFUSED.to_errno()
        }
    }

    pub(crate) fn arrived_on(&self, device: &Device) -> bool {
        self.device == device.as_ptr()
    }

    pub(crate) fn port(&self) -> u32 {
        self.port
    }

    pub(crate) fn origin(&self) -> Origin {
        self.origin
    }

    pub(crate) fn private_data(&self) -> &'a [u8] {
        self.data
    }

    /// The network namespace that the connection would hold on to.
    pub(crate) fn net(&self) -> Option<Net> {
        match self.id {
            // SAFETY: By the invariants, and the ID has a reference to its namespace. If it was
            // accepted, destroying it waits for this handler.
            Id::Rdma(id) => Some(unsafe { Net::get((*id).route.addr.dev_addr.net) }),
            Id::Ib(_) => None,
        }
    }

    /// Refuses the connection, and tells the peer `data`.
    pub(crate) fn reject(&mut self, data: &[u8]) {
        let (Ok(len), false) = (u8::try_from(data.len()), self.accepted) else {
            return;
        };
        let (data, reason) = (data.as_ptr().cast(), raw::IB_CM_REJ_CONSUMER_DEFINED);
        // SAFETY: By the invariants. Both check the ID's state and the length, and copy the data.
        unsafe {
            match self.id {
                Id::Ib(id) => raw::ib_send_cm_rej(id, reason, ptr::null_mut(), 0, data, len),
                Id::Rdma(id) => raw::rdma_reject(id, data, len, reason as u8),
            }
        };
    }

    /// Takes `qp` from reset to the state in which it can be accepted, with its receives posted.
    /// `depths` are the RDMA READs that it may send and has to answer.
    fn start<T>(&self, qp: &mut QueuePair<T>, depths: (u8, u8)) -> Result {
        let iwarp = qp.device().is_iwarp(self.port);
        for state in [raw::IB_QPS_INIT, raw::IB_QPS_RTR, raw::IB_QPS_RTS] {
            // SAFETY: By the invariants. This fills in the path, with the P_Key of the request.
            let (mut attr, mask) = unsafe { self.id.qp_attr(state) }?;
            (attr.max_rd_atomic, attr.max_dest_rd_atomic) = depths;
            if !iwarp {
                // The peer gets no access to our memory. On iWARP, READ responses need it.
                attr.qp_access_flags = raw::IB_ACCESS_LOCAL_WRITE as c_int;
            } else if state == raw::IB_QPS_RTS {
                // There, accepting makes the last transition.
                break;
            }
            // SAFETY: The connection manager set what `mask` selects. The GID in the path is the
            // ID's, which outlives this call.
            unsafe { qp.modify(&mut attr, mask) }?;
        }
        qp.flush()
    }

    /// Connects the queue pair that `qp` finds in `owner`, which must be new, and tells the peer
    /// `data`. `read_depth` is the most RDMA READs to have outstanding in each direction.
    ///
    /// After success, `owner` can be taken from `cm` once the listener's callback has
    /// returned. `work` rings then, and after each later step of [`CmState`]. After a failure,
    /// `owner` has been dropped. Either way, `cm` serves no other request.
    pub(crate) fn accept<O: Send + 'static, T>(
        &mut self,
        mut owner: O,
        qp: fn(&mut O) -> &mut QueuePair<T>,
        cm: &Arc<CmConnection<O>>,
        work: WorkHandle,
        read_depth: u8,
        data: &[u8],
    ) -> Result {
        let qp = qp(&mut owner);
        if self.accepted || !qp.is_new() || !self.arrived_on(qp.device()) || qp.port() != self.port
        {
            return Err(EINVAL);
        }
        let handler = Handler::new(cm, work)?;

        let attributes = qp.device().attributes();
        let (peer_answers, peer_sends) = self.peer_depths.unwrap_or((read_depth, read_depth));
        let fit = |peer: u8, device: u32| u32::from(read_depth.min(peer)).min(device) as u8;
        // Without a READ of our own, no write command could work.
        let sends = fit(peer_answers, attributes.max_qp_init_rd_atom).max(1);
        let answers = fit(peer_sends, attributes.max_qp_rd_atom);
        self.start(qp, (sends, answers))?;

        // SAFETY: By the invariants, we are the handler. After a failure the core destroys the ID
        // without another event. After success, `CmId` keeps `handler` until the ID is destroyed.
        unsafe { handler.install(self.id) };
        self.reply(qp, (sends, answers), data)?;

        // INVARIANT: The ID goes to a `CmId`.
        self.accepted = true;
        // SAFETY: The ID is on that device, and the core leaves it to us now that it is accepted.
        let id = unsafe { CmId::new(self.id, handler, qp.device()) };
        qp.attach(id);
        cm.put(owner);
        Ok(())
    }

    /// Tells the peer that it is connected to `qp`.
    fn reply<T>(&self, qp: &QueuePair<T>, (sends, answers): (u8, u8), data: &[u8]) -> Result {
        // The two managers have a struct each, with the same names for these fields.
        macro_rules! parameters {
            ($name:ident) => {
                raw::$name {
                    qp_num: qp.number(),
                    private_data: data.as_ptr().cast(),
                    private_data_len: data.len().try_into()?,
                    initiator_depth: sends,
                    responder_resources: answers,
                    flow_control: 1,
                    rnr_retry_count: RNR_RETRY,
                    srq: qp.has_srq().into(),
                    ..pin_init::zeroed()
                }
            };
        }
        to_result(match self.id {
            Id::Ib(id) => {
                let mut parameters = parameters!(ib_cm_rep_param);
                // SAFETY: By the invariants, and the data is copied.
                unsafe { raw::ib_send_cm_rep(id, &mut parameters) }
            }
            Id::Rdma(id) => {
                let mut parameters = parameters!(rdma_conn_param);
                // SAFETY: By the invariants, and the data is copied.
                unsafe { raw::rdma_accept(id, &mut parameters) }
            }
        })
    }
}
