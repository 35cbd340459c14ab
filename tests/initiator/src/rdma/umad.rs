// SPDX-License-Identifier: GPL-2.0

//! Management datagrams from a RoCE port to itself.

use super::{check, device::PORT, sys, Device};
use anyhow::{ensure, Result};
use std::{
    ffi::{c_int, CString},
    ptr,
    time::Duration,
};

pub const MAD_LEN: usize = 256;
const GSI_QP: u32 = 1;
const GSI_QKEY: u32 = 0x8001_0000;

/// A MAD behind the header that libibumad expects.
#[repr(C)]
struct Packet {
    header: sys::ib_user_mad,
    mad: [u8; MAD_LEN],
}

pub struct MadPort {
    port: c_int,
    agent: c_int,
    address: sys::ib_mad_addr_t,
}

impl MadPort {
    /// Registers a client of version 1 of `class`. The GID must be an IPv6 one.
    pub fn open(device: &Device, class: u8, gid_index: u8) -> Result<Self> {
        let name = CString::new(device.name.as_str())?;
        let mut address = sys::ib_mad_addr_t {
            qpn: GSI_QP.to_be(),
            qkey: GSI_QKEY.to_be(),
            grh_present: 1,
            gid_index,
            hop_limit: 1,
            ..Default::default()
        };
        address.__bindgen_anon_1.gid = device.gid(gid_index)?;
        // SAFETY: The name ends with NUL, and a client passes no method mask.
        unsafe {
            let port = sys::umad_open_port(name.as_ptr(), PORT.into());
            check(port.min(0), "umad_open_port")?;
            let agent = sys::umad_register(port, class.into(), 1, 0, ptr::null_mut());
            let this = Self {
                port,
                agent,
                address,
            };
            check(agent.min(0), "umad_register")?;
            let header_len = size_of::<sys::ib_user_mad>();
            ensure!(sys::umad_size() == header_len, "old umad interface");
            Ok(this)
        }
    }

    /// Sends a request, once, and returns its reply if one comes within `timeout`.
    pub fn call(&self, mad: [u8; MAD_LEN], timeout: Duration) -> Result<Option<[u8; MAD_LEN]>> {
        let header = sys::ib_user_mad {
            addr: self.address,
            ..Default::default()
        };
        let mut packet = Packet { header, mad };
        let raw = (&raw mut packet).cast();
        let mut len = MAD_LEN as c_int;
        let timeout = timeout.as_millis().try_into()?;
        // SAFETY: `packet` has room for the header and `len` bytes. The kernel reports a request
        // that has timed out, so the wait ends.
        unsafe {
            let status = sys::umad_send(self.port, self.agent, raw, len, timeout, 0);
            check(status, "umad_send")?;
            let agent = sys::umad_recv(self.port, raw, &mut len, -1);
            check(agent.min(0), "umad_recv")?;
        }
        Ok((packet.header.status == 0).then_some(packet.mad))
    }
}

impl Drop for MadPort {
    fn drop(&mut self) {
        // SAFETY: The port is open.
        unsafe { sys::umad_close_port(self.port) };
    }
}
