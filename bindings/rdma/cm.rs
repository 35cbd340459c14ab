// SPDX-License-Identifier: GPL-2.0

//! Incoming connections of both connection managers, IB/CM and RDMA/CM, behind one interface.
//!
//! The queue pair is not attached to the ID. This file walks it through its states with the
//! attributes that the connection manager supplies, which is the same work for both.

use core::{
    marker::PhantomData,
    mem,
    net::IpAddr,
    ptr, //
};

use kernel::{
    error::to_result,
    prelude::*, //
};

use super::{
    Device,
    QueuePair, //
};
use crate::bindings::{
    kext::{
        hook::Hook,
        net::Net, //
    },
    raw, //
};

/// Retry for ever when the peer has no receive buffer.
const RNR_RETRY: u8 = 7;

#[derive(Clone, Copy)]
enum Id {
    Ib(*mut raw::ib_cm_id),
    Rdma(*mut raw::rdma_cm_id),
}

/// Where a request comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin {
    IbCm { gid: [u8; 16] },
    RdmaCm { source: IpAddr, destination: IpAddr },
}

/// A connection request, for the length of the listener's callback. Unless it is accepted, the
/// connection manager rejects it if need be, and destroys its ID.
///
/// # Invariants
///
/// We are inside the request's handler, so `id` is valid and gets no other event.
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
    unsafe {
        match u32::from(address.cast::<u16>().read()) {
            raw::AF_INET => {
                let bits = (*address.cast::<raw::sockaddr_in>()).sin_addr.s_addr;
                Some(bits.to_ne_bytes().into())
            }
            raw::AF_INET6 => Some(
                (*address.cast::<raw::sockaddr_in6>())
                    .sin6_addr
                    .in6_u
                    .u6_addr8
                    .into(),
            ),
            _ => None,
        }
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
    /// [`ConnectRequest::verdict`].
    pub(super) unsafe fn from_ib_cm(id: *mut raw::ib_cm_id, event: &'a raw::ib_cm_event) -> Self {
        // SAFETY: That event has these parameters, a primary path, and that much private data.
        unsafe {
            let param = &event.param.req_rcvd;
            Self {
                id: Id::Ib(id),
                device: (*id).device,
                port: param.port.into(),
                origin: Origin::IbCm {
                    gid: (*param.primary_path).dgid.raw,
                },
                data: private_data(
                    event.private_data,
                    raw::IB_CM_REQ_PRIVATE_DATA_SIZE as usize,
                ),
                peer_depths: Some((param.initiator_depth, param.responder_resources)),
                accepted: false,
                _handler: PhantomData,
            }
        }
    }

    /// # Safety
    ///
    /// The caller is the handler of `RDMA_CM_EVENT_CONNECT_REQUEST` for a connected service, with
    /// these arguments, and returns [`ConnectRequest::verdict`] or an error.
    pub(super) unsafe fn from_rdma_cm(
        id: *mut raw::rdma_cm_id,
        event: &'a raw::rdma_cm_event,
    ) -> Option<Self> {
        // SAFETY: That event has these parameters, and its ID is bound to a port and two addresses.
        unsafe {
            let (param, device, port) = (&event.param.conn, (*id).device, (*id).port_num);
            Some(Self {
                id: Id::Rdma(id),
                device,
                port,
                // The ID names its ends from our point of view.
                origin: Origin::RdmaCm {
                    source: ip_address(&raw const (*id).route.addr.dst_addr)?,
                    destination: ip_address(&raw const (*id).route.addr.src_addr)?,
                },
                data: private_data(param.private_data, param.private_data_len.into()),
                // iWARP negotiates these below the connection manager.
                peer_depths: (!raw::rdma_protocol_iwarp(device, port))
                    .then_some((param.initiator_depth, param.responder_resources)),
                accepted: false,
                _handler: PhantomData,
            })
        }
    }

    /// What the handler has to return. Anything but zero makes the core destroy the ID.
    pub(super) fn verdict(&self) -> c_int {
        if self.accepted {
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
    fn start(&self, qp: &mut QueuePair, depths: (u8, u8)) -> Result {
        let iwarp = qp.device.is_iwarp(self.port);
        for state in [raw::IB_QPS_INIT, raw::IB_QPS_RTR, raw::IB_QPS_RTS] {
            // SAFETY: All zeroes is a valid `ib_qp_attr`.
            let mut attr: raw::ib_qp_attr = unsafe { mem::zeroed() };
            let mut mask = 0;
            attr.qp_state = state;
            // SAFETY: By the invariants. This fills in the path, with the P_Key of the request.
            to_result(unsafe {
                match self.id {
                    Id::Ib(id) => raw::ib_cm_init_qp_attr(id, &mut attr, &mut mask),
                    Id::Rdma(id) => raw::rdma_init_qp_attr(id, &mut attr, &mut mask),
                }
            })?;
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

    /// Connects `qp`, which must be new, and tells the peer `data`. `read_depth` is the most RDMA
    /// READs to have outstanding in each direction.
    ///
    /// `report` may sleep. Neither it nor the listener's callback may drop the result, since that
    /// waits for them.
    pub(crate) fn accept(
        &mut self,
        qp: &mut QueuePair,
        read_depth: u8,
        data: &[u8],
        report: impl Fn(CmEvent) + Send + Sync + 'static,
    ) -> Result<CmId> {
        if self.accepted || !self.arrived_on(&qp.device) || qp.port != self.port {
            return Err(EINVAL);
        }
        let len = u8::try_from(data.len())?;
        let hook = ConnectionHook::new(KBox::new(report, GFP_KERNEL)?)?;

        let attributes = qp.device.attributes();
        let (peer_answers, peer_sends) = self.peer_depths.unwrap_or((read_depth, read_depth));
        let fit = |peer: u8, device: u32| u32::from(read_depth.min(peer)).min(device) as u8;
        // Without a READ of our own, no write command could work.
        let sends = fit(peer_answers, attributes.max_qp_init_rd_atom).max(1);
        let answers = fit(peer_sends, attributes.max_qp_rd_atom);
        self.start(qp, (sends, answers))?;

        let (context, shared) = (hook.as_ptr().cast(), qp.receive.is_shared().into());
        // SAFETY: By the invariants, no event can see the handler and the context half changed.
        // All zeroes is valid for both parameter blocks, and the data is copied. After a failure
        // the core destroys the ID without another event, so the hook can go. After success,
        // `CmId` frees it only once the ID is destroyed.
        to_result(unsafe {
            match self.id {
                Id::Ib(id) => {
                    (*id).cm_handler = Some(CmId::ib_event);
                    (*id).context = context;
                    let mut param = raw::ib_cm_rep_param {
                        qp_num: qp.number(),
                        private_data: data.as_ptr().cast(),
                        private_data_len: len,
                        initiator_depth: sends,
                        responder_resources: answers,
                        flow_control: 1,
                        rnr_retry_count: RNR_RETRY,
                        srq: shared,
                        ..mem::zeroed()
                    };
                    raw::ib_send_cm_rep(id, &mut param)
                }
                Id::Rdma(id) => {
                    (*id).event_handler = Some(CmId::rdma_event);
                    (*id).context = context;
                    let mut param = raw::rdma_conn_param {
                        qp_num: qp.number(),
                        private_data: data.as_ptr().cast(),
                        private_data_len: len,
                        initiator_depth: sends,
                        responder_resources: answers,
                        flow_control: 1,
                        rnr_retry_count: RNR_RETRY,
                        srq: shared,
                        ..mem::zeroed()
                    };
                    raw::rdma_accept(id, &mut param)
                }
            }
        })?;

        self.accepted = true;
        Ok(CmId {
            id: self.id,
            _hook: hook,
            _device: qp.device.clone(),
        })
    }
}

/// What happened to an accepted connection.
#[derive(Clone, Copy)]
pub(crate) enum CmEvent {
    Established,
    /// The peer disconnected, the connection has left time-wait, or the device is being removed.
    Disconnected,
    /// The peer rejected our reply, or never answered it.
    Failed,
}

type ConnectionHook = Hook<dyn Fn(CmEvent) + Send + Sync>;

/// The ID of an accepted connection. Dropping it disconnects, and waits for its callback.
///
/// On iWARP the ID holds on to the queue pair, so drop it first.
///
/// # Invariants
///
/// `id` is ours, and its context is `_hook`.
pub(crate) struct CmId {
    id: Id,
    _hook: Pin<KBox<ConnectionHook>>,
    _device: Device,
}

// SAFETY: Both connection managers can be called from any thread.
unsafe impl Send for CmId {}

impl CmId {
    /// Says that a message has arrived, which establishes the connection even if the peer's
    /// confirmation was lost.
    pub(crate) fn notify_established(&self) {
        // SAFETY: By the invariants. Both check the ID's state.
        unsafe {
            match self.id {
                Id::Ib(id) => raw::ib_cm_notify(id, raw::IB_EVENT_COMM_EST),
                Id::Rdma(id) => raw::rdma_notify(id, raw::IB_EVENT_COMM_EST),
            }
        };
    }

    /// # Safety
    ///
    /// `id` is that of a live [`CmId`], and `event` is valid.
    unsafe extern "C" fn ib_event(id: *mut raw::ib_cm_id, event: *const raw::ib_cm_event) -> c_int {
        // SAFETY: By the function's requirements.
        let (report, event) = unsafe { (ConnectionHook::closure((*id).context), (*event).event) };
        match event {
            raw::IB_CM_RTU_RECEIVED | raw::IB_CM_USER_ESTABLISHED => report(CmEvent::Established),
            raw::IB_CM_DREQ_RECEIVED
            | raw::IB_CM_DREP_RECEIVED
            | raw::IB_CM_DREQ_ERROR
            | raw::IB_CM_TIMEWAIT_EXIT => report(CmEvent::Disconnected),
            raw::IB_CM_REJ_RECEIVED | raw::IB_CM_REP_ERROR => report(CmEvent::Failed),
            _ => (),
        }
        0
    }

    /// # Safety
    ///
    /// `id` is that of a live [`CmId`], and `event` is valid.
    unsafe extern "C" fn rdma_event(
        id: *mut raw::rdma_cm_id,
        event: *mut raw::rdma_cm_event,
    ) -> c_int {
        // SAFETY: By the function's requirements.
        let (report, event) = unsafe { (ConnectionHook::closure((*id).context), (*event).event) };
        match event {
            raw::RDMA_CM_EVENT_ESTABLISHED => report(CmEvent::Established),
            raw::RDMA_CM_EVENT_DISCONNECTED
            | raw::RDMA_CM_EVENT_TIMEWAIT_EXIT
            | raw::RDMA_CM_EVENT_DEVICE_REMOVAL => report(CmEvent::Disconnected),
            raw::RDMA_CM_EVENT_REJECTED
            | raw::RDMA_CM_EVENT_UNREACHABLE
            | raw::RDMA_CM_EVENT_CONNECT_ERROR => report(CmEvent::Failed),
            _ => (),
        }
        0
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: By the invariants. Destroying the ID waits for its handler.
        unsafe {
            match self.id {
                // This sends the DREQ, DREP or REJ that is due. A DREQ that we had sent before
                // would be cancelled, perhaps while it is still queued.
                Id::Ib(id) => raw::ib_destroy_cm_id(id),
                Id::Rdma(id) => {
                    // On iWARP, destroying alone would reset the TCP connection.
                    if raw::rdma_protocol_iwarp((*id).device, (*id).port_num) {
                        raw::rdma_disconnect(id);
                    }
                    raw::rdma_destroy_id(id);
                }
            }
        }
    }
}
