// SPDX-License-Identifier: GPL-2.0

//! An agent for the device management class of management datagrams (MADs).
//!
//! C header: [`include/rdma/ib_mad.h`](srctree/include/rdma/ib_mad.h)

use core::ptr;

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

use super::{
    ah::{
        Ah,
        AhAttr, //
    },
    device::Device, //
};
use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

type Mad = [u8; 256];
type ReplyHook = Hook<dyn Fn(&Mad, &mut Mad) -> bool + Send + Sync>;

const _: () = assert!(size_of::<raw::ib_mad>() == size_of::<Mad>());

/// Answers the Get and Set requests of one port, and announces that in the port's capabilities.
///
/// # Invariants
///
/// `agent` is registered on `port` of `device`, with `_hook` as its context.
pub(crate) struct MadAgent {
    agent: *mut raw::ib_mad_agent,
    _hook: Pin<KBox<ReplyHook>>,
    device: Device,
    port: u32,
}

// SAFETY: Any thread may call `ib_unregister_mad_agent()`, and `_hook` is `Send`.
unsafe impl Send for MadAgent {}

impl MadAgent {
    /// `answer`, which may sleep, gets a request and writes a reply, sent if it returns `true`.
    pub(crate) fn new(
        device: &Device,
        port: u32,
        answer: impl Fn(&Mad, &mut Mad) -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        device.check_port(port)?;
        let hook = ReplyHook::new(KBox::new(answer, GFP_KERNEL)?)?;
        let mut request: raw::ib_mad_reg_req = pin_init::zeroed();
        request.mgmt_class = raw::IB_MGMT_CLASS_DEVICE_MGMT as u8;
        request.mgmt_class_version = raw::IB_MGMT_BASE_VERSION as u8;
        request.method_mask[0] = (1 << raw::IB_MGMT_METHOD_GET) | (1 << raw::IB_MGMT_METHOD_SET);
        let (ib, request, context) = (device.as_ptr(), &mut request, hook.as_ptr().cast());
        let sent: raw::ib_mad_send_handler = Some(Self::sent);
        let received: raw::ib_mad_recv_handler = Some(Self::received);
        // SAFETY: A `Device` is usable, and `request` is copied. `drop` calls
        // `ib_unregister_mad_agent()`, which waits for the handlers, before `hook` is freed.
        let agent = from_err_ptr(unsafe {
            raw::ib_register_gsi_agent(ib, port, request, sent, received, context)
        })?;

        // INVARIANT: `agent` was just registered on `port` of `device`, with `hook`.
        let this = Self {
            agent,
            _hook: hook,
            device: device.clone(),
            port,
        };
        this.announce(true)?;
        Ok(this)
    }

    fn announce(&self, supported: bool) -> Result {
        let bit = raw::IB_PORT_DEVICE_MGMT_SUP;
        let mut change = raw::ib_port_modify {
            set_port_cap_mask: if supported { bit } else { 0 },
            clr_port_cap_mask: if supported { 0 } else { bit },
            init_type: 0,
        };
        // SAFETY: By the type invariants, `self.device` has the port `self.port`.
        to_result(unsafe { raw::ib_modify_port(self.device.as_ptr(), self.port, 0, &mut change) })
    }

    /// # Safety
    ///
    /// The caller must be the receive handler of a [`MadAgent`], with these arguments.
    unsafe fn reply(agent: *mut raw::ib_mad_agent, request: &raw::ib_mad_recv_wc) -> Result {
        let mut reply = [0; size_of::<Mad>()];
        // SAFETY: By the type invariants, `context` is `_hook`, which outlives the handlers.
        let answer = unsafe { ReplyHook::closure((*agent).context) };
        // SAFETY: The caller received `request`, so `recv_buf.mad` points to a whole `ib_mad`.
        let question = unsafe { &*request.recv_buf.__bindgen_anon_1.mad.cast() };
        if !answer(question, &mut reply) {
            return Ok(());
        }

        // SAFETY: `agent` is valid in its handler, and these fields never change.
        let (device, port, pd) = unsafe { ((*agent).device, (*agent).port_num, (*(*agent).qp).pd) };
        let (wc, grh) = (request.wc, request.recv_buf.grh);
        // SAFETY: `wc` and `grh` belong to `request`, which arrived on `port` of `device`.
        let mut address = unsafe { AhAttr::from_completion(device, port.into(), wc, grh) }?;
        // SAFETY: `pd` is the agent's. `ib_unregister_mad_agent()` waits for `MadAgent::sent`,
        // which destroys the AH.
        let ah = unsafe { address.create_ah(pd) }?;
        // SAFETY: `agent` and `wc` are valid in the receive handler.
        let buffer = from_err_ptr(unsafe {
            raw::ib_create_device_mgmt_mad(agent, (*wc).src_qp, (*wc).pkey_index)
        })?;
        // SAFETY: We own `buffer`, and `ib_create_send_mad()` gave its `mad` room for an `ib_mad`.
        unsafe {
            (*buffer).mad.cast::<Mad>().write(reply);
            (*buffer).ah = ah.into_raw();
        }
        // SAFETY: `buffer` has its `mad` and its `ah`. If it is posted, `MadAgent::sent` frees it.
        to_result(unsafe { raw::ib_post_send_mad(buffer, ptr::null_mut()) })
            // SAFETY: `buffer` was not posted, and its `ah` came from `Ah::into_raw`.
            .inspect_err(|_| unsafe { Ah::free_with(buffer) })
    }

    /// # Safety
    ///
    /// Must only be called by the MAD layer, as the receive handler of a [`MadAgent`].
    unsafe extern "C" fn received(
        agent: *mut raw::ib_mad_agent,
        _: *mut raw::ib_mad_send_buf,
        request: *mut raw::ib_mad_recv_wc,
    ) {
        // If no reply can be sent, the peer asks again.
        // SAFETY: This is the receive handler of `agent`, and owns `request`.
        let _ = unsafe { Self::reply(agent, &*request) };
        // SAFETY: The receive handler owns `request`, and does not use it again.
        unsafe { raw::ib_free_recv_mad(request) };
    }

    /// # Safety
    ///
    /// Must only be called by the MAD layer, as the send handler of a [`MadAgent`].
    unsafe extern "C" fn sent(_: *mut raw::ib_mad_agent, wc: *mut raw::ib_mad_send_wc) {
        // SAFETY: `MadAgent::reply` posted `send_buf` with an AH, and this is its only completion.
        unsafe { Ah::free_with((*wc).send_buf) }
    }
}

impl Drop for MadAgent {
    fn drop(&mut self) {
        let _ = self.announce(false);
        // SAFETY: By the type invariants, `self.agent` is registered.
        unsafe { raw::ib_unregister_mad_agent(self.agent) }
    }
}
