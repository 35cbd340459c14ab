// SPDX-License-Identifier: GPL-2.0

//! Connection requests of both connection managers (CMs), IB/CM and RDMA/CM.
//!
//! The QP is not attached to the CM ID. [`ConnectRequest::accept`] moves it through its states with
//! the attributes that the CM supplies, which is the same work for both.
//!
//! C headers: [`include/rdma/ib_cm.h`](srctree/include/rdma/ib_cm.h),
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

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

/// A connection request. Unless it is accepted, the CM rejects it if need be, and destroys its ID.
///
/// # Invariants
///
/// The value exists only inside the request's handler, so `id` is valid and gets no other event.
/// If `accepted` is set, a [`CmId`] owns `id`.
///
/// # Examples
///
/// A request cannot escape the listener's callback:
///
/// ```compile_fail,E0521
/// use crate::bindings::rdma::{ConnectRequest, Device, Listener};
///
/// fn listen(device: &Device, keep: fn(&'static mut ConnectRequest<'static>)) -> Result<Listener> {
///     Listener::ib_cm(device, 1, move |request| keep(request))
/// }
/// ```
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
/// `address` must point to an initialised socket address.
unsafe fn ip_address(address: *const raw::__kernel_sockaddr_storage) -> Option<IpAddr> {
    // SAFETY: The caller guarantees that `address` is valid, and it starts with `ss_family`.
    match u32::from(unsafe { address.cast::<u16>().read() }) {
        raw::AF_INET => {
            // SAFETY: An `AF_INET` address is a `sockaddr_in`.
            let bits = unsafe { (*address.cast::<raw::sockaddr_in>()).sin_addr.s_addr };
            Some(bits.to_ne_bytes().into())
        }
        raw::AF_INET6 => {
            // SAFETY: An `AF_INET6` address is a `sockaddr_in6`. Any bits are valid for `u6_addr8`.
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
/// `data` must be null, or point to `len` bytes that stay valid and unchanged for `'a`.
unsafe fn private_data<'a>(data: *const c_void, len: usize) -> &'a [u8] {
    if data.is_null() {
        return &[];
    }
    // SAFETY: `data` is not null, so the caller guarantees `len` bytes there for `'a`.
    unsafe { core::slice::from_raw_parts(data.cast(), len) }
}

impl<'a> ConnectRequest<'a> {
    /// # Safety
    ///
    /// The caller must be the handler of `IB_CM_REQ_RECEIVED`, with these arguments, and must
    /// return the result of [`ConnectRequest::finish`].
    pub(super) unsafe fn from_ib_cm(id: *mut raw::ib_cm_id, event: &'a raw::ib_cm_event) -> Self {
        // SAFETY: `req_rcvd` is the active member for `IB_CM_REQ_RECEIVED`.
        let param = unsafe { &event.param.req_rcvd };
        // SAFETY: `cm_format_req_event()` sets `primary_path`. Any bits are valid for `dgid.raw`.
        let gid = unsafe { (*param.primary_path).dgid.raw };
        let len = raw::IB_CM_REQ_PRIVATE_DATA_SIZE as usize;
        // INVARIANT: The caller is the handler of `id`, and `accepted` is false.
        Self {
            id: Id::Ib(id),
            // SAFETY: The caller is the handler of `id`, so `id` is valid.
            device: unsafe { (*id).device },
            port: param.port.into(),
            origin: Origin::IbCm { gid },
            // SAFETY: `private_data` points to `len` bytes of the REQ, which outlives `event`.
            data: unsafe { private_data(event.private_data, len) },
            peer_depths: Some((param.initiator_depth, param.responder_resources)),
            accepted: false,
            _handler: PhantomData,
        }
    }

    /// # Safety
    ///
    /// The caller must be the handler of `RDMA_CM_EVENT_CONNECT_REQUEST` for an RC service, with
    /// these arguments, and must return the result of [`ConnectRequest::finish`] or an error.
    pub(super) unsafe fn from_rdma_cm(
        id: *mut raw::rdma_cm_id,
        event: &'a raw::rdma_cm_event,
    ) -> Option<Self> {
        // SAFETY: `conn` is the active member for a request to an RC service.
        let param = unsafe { &event.param.conn };
        // SAFETY: The caller is the handler of `id`, so `id` is valid.
        let (device, port, ends) =
            unsafe { ((*id).device, (*id).port_num, &raw const (*id).route.addr) };
        // `dst_addr` is the peer, also on the passive side.
        // SAFETY: RDMA/CM fills in `route.addr` before it reports a request.
        let source = unsafe { ip_address(&raw const (*ends).dst_addr) }?;
        // SAFETY: RDMA/CM binds `id` to `port` of `device` before it reports a request.
        let iwarp = unsafe { raw::rdma_protocol_iwarp(device, port) };
        // INVARIANT: The caller is the handler of `id`, and `accepted` is false.
        Some(Self {
            id: Id::Rdma(id),
            device,
            port,
            origin: Origin::RdmaCm { source },
            // SAFETY: `private_data` is null, or `private_data_len` bytes that outlive `event`.
            data: unsafe { private_data(param.private_data, param.private_data_len.into()) },
            // iWARP negotiates these below the connection manager.
            peer_depths: (!iwarp).then_some((param.initiator_depth, param.responder_resources)),
            accepted: false,
            _handler: PhantomData,
        })
    }

    /// Makes the owner of an accepted connection available to [`CmConnection::take`]. Returns the
    /// handler's result: anything but zero makes the CM destroy the ID.
    pub(super) fn finish(self) -> c_int {
        if self.accepted {
            // SAFETY: By the type invariants, this is the handler of `id`, which a `CmId` owns.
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

    /// Returns the network namespace that the connection would hold a reference to.
    pub(crate) fn net(&self) -> Option<Net> {
        match self.id {
            // SAFETY: By the type invariants, `id` is valid, and it holds a reference to `net` that
            // `rdma_destroy_id()` releases only after this handler has returned.
            Id::Rdma(id) => Some(unsafe { Net::get((*id).route.addr.dev_addr.net) }),
            Id::Ib(_) => None,
        }
    }

    /// Rejects the request, with `data` as the private data.
    pub(crate) fn reject(&mut self, data: &[u8]) {
        let (Ok(len), false) = (u8::try_from(data.len()), self.accepted) else {
            return;
        };
        let (data, reason) = (data.as_ptr().cast(), raw::IB_CM_REJ_CONSUMER_DEFINED);
        // SAFETY: By the type invariants, `id` is valid. Both check its state, and copy `data`.
        unsafe {
            match self.id {
                Id::Ib(id) => raw::ib_send_cm_rej(id, reason, ptr::null_mut(), 0, data, len),
                Id::Rdma(id) => raw::rdma_reject(id, data, len, reason as u8),
            }
        };
    }

    /// Takes `qp` from RESET to the state in which it can be accepted, and posts its receives.
    /// `depths` are the numbers of RDMA READs that it may send and has to answer.
    fn start<T>(&self, qp: &mut QueuePair<T>, depths: (u8, u8)) -> Result {
        let iwarp = qp.device().is_iwarp(self.port);
        for state in [raw::IB_QPS_INIT, raw::IB_QPS_RTR, raw::IB_QPS_RTS] {
            // SAFETY: By the type invariants, `self.id` is valid.
            let (mut attr, mask) = unsafe { self.id.qp_attr(state) }?;
            (attr.max_rd_atomic, attr.max_dest_rd_atomic) = depths;
            if !iwarp {
                // The peer gets no access to our memory. On iWARP, READ responses need it.
                attr.qp_access_flags = raw::IB_ACCESS_LOCAL_WRITE as c_int;
            } else if state == raw::IB_QPS_RTS {
                // On iWARP, `rdma_accept()` makes the last transition.
                break;
            }
            // SAFETY: `Id::qp_attr` set the fields that `mask` selects. `self.id` holds a reference
            // to their `sgid_attr`, subject to the race that `Id::qp_attr` describes.
            unsafe { qp.modify(&mut attr, mask) }?;
        }
        qp.post_staged()
    }

    /// Connects the QP that `qp` finds in `owner`, which must be new, with `data` as the private
    /// data. `read_depth` is the most RDMA READs to have outstanding in each direction.
    ///
    /// After success, `owner` can be taken from `cm` once the listener's callback has returned.
    /// `work` is enqueued then, and after each later change of [`CmState`]. After a failure,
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

        // SAFETY: By the type invariants, this is the handler of `self.id`. After a failure the CM
        // destroys the ID without another event. After success, the `CmId` keeps `handler`.
        unsafe { handler.install(self.id) };
        self.reply(qp, (sends, answers), data)?;

        // INVARIANT: `self.id` goes to the `CmId` below.
        self.accepted = true;
        // SAFETY: `arrived_on` checked the device, and `handler` is installed. With `accepted` set,
        // `finish` returns zero, so the CM leaves `self.id` to us.
        let id = unsafe { CmId::new(self.id, handler, qp.device()) };
        qp.attach(id);
        cm.put(owner);
        Ok(())
    }

    /// Sends the reply that connects the peer to `qp`.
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
                // SAFETY: By the type invariants, `id` is valid. `ib_send_cm_rep()` copies `data`.
                unsafe { raw::ib_send_cm_rep(id, &mut parameters) }
            }
            Id::Rdma(id) => {
                let mut parameters = parameters!(rdma_conn_param);
                // SAFETY: By the type invariants, `id` is valid and we are in its handler, as
                // `rdma_accept()` requires. It copies `data`.
                unsafe { raw::rdma_accept(id, &mut parameters) }
            }
        })
    }
}
