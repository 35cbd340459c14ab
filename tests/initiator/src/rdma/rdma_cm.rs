// SPDX-License-Identifier: GPL-2.0

//! RDMA/CM. librdmacm never sees the QP, and so leaves the RTU to us.

use super::{
    check,
    connection::{Manager, RETRIES},
    sys, CmEvent, Owned, ReadDepths,
};
use anyhow::{bail, ensure, Result};
use std::{
    ffi::{c_int, CString},
    net::SocketAddr,
    os::fd::RawFd,
    ptr, slice,
};

const RESOLVE_TIMEOUT_MS: c_int = 60_000;

pub(super) struct RdmaCm {
    id: Owned<sys::rdma_cm_id>,
    events: Owned<sys::rdma_event_channel>,
}

/// # Safety
///
/// As for `rdma_destroy_event_channel`, which this gives the type of the other destructors.
unsafe extern "C" fn destroy_event_channel(channel: *mut sys::rdma_event_channel) -> c_int {
    // SAFETY: The caller's promise.
    unsafe { sys::rdma_destroy_event_channel(channel) };
    0
}

impl RdmaCm {
    pub fn request(
        peer: SocketAddr,
        qp_num: u32,
        data: &[u8],
        ack_timeout: u8,
        read_depths: ReadDepths,
    ) -> Result<Self> {
        // SAFETY: Each object is paired with its destructor, and the channel outlives the ID.
        let this = unsafe {
            let events = sys::rdma_create_event_channel();
            let events = Owned::new(events, destroy_event_channel, "CM channel")?;
            let mut id = ptr::null_mut();
            sys::rdma_create_id(events.raw, &mut id, ptr::null_mut(), sys::RDMA_PS_TCP);
            let id = Owned::new(id, sys::rdma_destroy_id, "rdma_create_id")?;
            Self { id, events }
        };
        this.set_ack_timeout(ack_timeout)?;
        this.resolve(peer)?;
        let mut parameters = sys::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len().try_into()?,
            responder_resources: read_depths.answers,
            initiator_depth: read_depths.sends,
            flow_control: 1,
            retry_count: RETRIES,
            rnr_retry_count: 7,
            qp_num,
            ..Default::default()
        };
        // SAFETY: The ID is alive, and the private data is copied.
        let status = unsafe { sys::rdma_connect(this.id.raw, &mut parameters) };
        check(status, "rdma_connect")?;
        Ok(this)
    }

    fn set_ack_timeout(&self, mut timeout: u8) -> Result<()> {
        let (level, option) = (sys::RDMA_OPTION_ID, sys::RDMA_OPTION_ID_ACK_TIMEOUT);
        let value = (&raw mut timeout).cast();
        // SAFETY: The ID is alive, and the option is one byte long.
        let status =
            unsafe { sys::rdma_set_option(self.id.raw, level as _, option as _, value, 1) };
        check(status, "rdma_set_option")
    }

    fn resolve(&self, peer: SocketAddr) -> Result<()> {
        let host = CString::new(peer.ip().to_string())?;
        let port = CString::new(peer.port().to_string())?;
        let mut info = ptr::null_mut();
        // SAFETY: The ID is alive, and `info` is used only between a success and its release.
        unsafe {
            let status =
                sys::rdma_getaddrinfo(host.as_ptr(), port.as_ptr(), ptr::null(), &mut info);
            check(status, "rdma_getaddrinfo")?;
            let (from, to) = (ptr::null_mut(), (*info).ai_dst_addr);
            let status = sys::rdma_resolve_addr(self.id.raw, from, to, RESOLVE_TIMEOUT_MS);
            sys::rdma_freeaddrinfo(info);
            check(status, "rdma_resolve_addr")?;
        }
        self.expect(sys::RDMA_CM_EVENT_ADDR_RESOLVED)?;
        // SAFETY: The ID is alive.
        let status = unsafe { sys::rdma_resolve_route(self.id.raw, RESOLVE_TIMEOUT_MS) };
        check(status, "rdma_resolve_route")?;
        self.expect(sys::RDMA_CM_EVENT_ROUTE_RESOLVED)
    }

    fn expect(&self, expected: sys::rdma_cm_event_type) -> Result<()> {
        let (kind, status, _) = self.next()?;
        ensure!(kind == expected, "RDMA/CM event {kind}, status {status}");
        Ok(())
    }

    /// Waits for an event, and returns its type, status and private data.
    fn next(&self) -> Result<(sys::rdma_cm_event_type, c_int, Vec<u8>)> {
        let mut event = ptr::null_mut();
        // SAFETY: The event and its private data are valid until it is acknowledged, and events of
        // a connected ID carry `conn`.
        unsafe {
            let status = sys::rdma_get_cm_event(self.events.raw, &mut event);
            check(status, "rdma_get_cm_event")?;
            let event = Owned::new(event, sys::rdma_ack_cm_event, "CM event")?;
            let conn = event.get().param.conn;
            let data = match conn.private_data_len {
                0 => Vec::new(),
                len => slice::from_raw_parts(conn.private_data.cast(), len.into()).to_vec(),
            };
            Ok((event.get().event, event.get().status, data))
        }
    }
}

impl Manager for RdmaCm {
    fn fd(&self) -> RawFd {
        self.events.get().fd
    }

    fn event(&mut self) -> Result<Option<CmEvent>> {
        let (kind, status, data) = self.next()?;
        Ok(Some(match kind {
            sys::RDMA_CM_EVENT_CONNECT_RESPONSE => CmEvent::Accepted(data),
            sys::RDMA_CM_EVENT_REJECTED => CmEvent::Rejected {
                reason: status as u32,
                data,
            },
            sys::RDMA_CM_EVENT_DISCONNECTED if status == 0 => {
                // Sends the DREP if one is due, and has nothing to do otherwise.
                let _ = self.disconnect();
                CmEvent::Disconnected
            }
            sys::RDMA_CM_EVENT_TIMEWAIT_EXIT => return Ok(None),
            _ => bail!("RDMA/CM event {kind}, status {status}"),
        }))
    }

    fn qp_attributes(&self, qp_state: sys::ibv_qp_state) -> Result<(sys::ibv_qp_attr, u32)> {
        let mut attributes = sys::ibv_qp_attr {
            qp_state,
            ..Default::default()
        };
        let mut mask = 0;
        // SAFETY: The ID is alive.
        let status = unsafe { sys::rdma_init_qp_attr(self.id.raw, &mut attributes, &mut mask) };
        check(status, "rdma_init_qp_attr")?;
        Ok((attributes, mask as u32))
    }

    fn establish(&mut self) -> Result<()> {
        // SAFETY: The ID is alive.
        let status = unsafe { sys::rdma_establish(self.id.raw) };
        check(status, "rdma_establish")
    }

    fn disconnect(&mut self) -> Result<()> {
        // SAFETY: The ID is alive.
        let status = unsafe { sys::rdma_disconnect(self.id.raw) };
        check(status, "rdma_disconnect")
    }
}
