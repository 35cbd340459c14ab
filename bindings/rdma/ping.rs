// SPDX-License-Identifier: GPL-2.0

//! Tests whether a connection's peer can be reached, without using the connection.
//!
//! A WR that gets no answer breaks its QP for good, so this sends a MAD. Any answer will do: Linux
//! answers a Get of every class, if only to say that it lacks that class.
//!
//! C header: [`include/rdma/ib_mad.h`](srctree/include/rdma/ib_mad.h)

use core::ptr;

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::atomic::{
        Acquire,
        Atomic,
        Release, //
    }, //
};

use super::{
    ah::Ah,
    cm_id::CmId,
    device::Device, //
};
use crate::bindings::raw;

const ANSWER_MS: c_int = 1500;

struct Context {
    /// Whether a MAD is being sent, or waits for its answer.
    is_busy: Atomic<bool>,
    on_answer: KBox<dyn Fn() + Send + Sync>,
}

/// # Invariants
///
/// `agent` is registered on a port of `device`, with `context` as its context.
pub(crate) struct Ping {
    agent: *mut raw::ib_mad_agent,
    context: KBox<Context>,
    device: Device,
    sequence: u32,
}

// SAFETY: Any thread may use and unregister `agent`, and `context` is `Send`.
unsafe impl Send for Ping {}

impl Ping {
    pub(super) fn new(
        device: &Device,
        port: u32,
        on_answer: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        device.check_port(port)?;
        let context = Context {
            is_busy: Atomic::new(false),
            on_answer: KBox::new(on_answer, GFP_KERNEL)?,
        };
        let context = KBox::new(context, GFP_KERNEL)?;
        let (ib, pointer) = (device.as_ptr(), ptr::from_ref(&*context).cast_mut().cast());
        let sent: raw::ib_mad_send_handler = Some(Self::sent);
        let received: raw::ib_mad_recv_handler = Some(Self::received);
        // SAFETY: A `Device` is usable, and the registration request may be null. `drop` calls
        // `ib_unregister_mad_agent()`, which waits for the handlers, before `context` is freed.
        let agent = from_err_ptr(unsafe {
            raw::ib_register_gsi_agent(ib, port, ptr::null_mut(), sent, received, pointer)
        })?;
        // INVARIANT: `agent` was just registered on `device`, with `context`.
        Ok(Self {
            agent,
            context,
            device: device.clone(),
            sequence: 0,
        })
    }

    /// Sends a Get of ClassPortInfo along the path of `id`, unless one is outstanding.
    pub(super) fn send(&mut self, id: &CmId) -> Result {
        const GSI: u32 = 1;
        const CLASS_PORT_INFO: u16 = 1;

        if !id.device().same_as(&self.device) {
            return Err(EINVAL);
        }
        if self.context.is_busy.load(Acquire) {
            return Ok(());
        }
        // SAFETY: By the type invariants, the agent's `pd` is on `self.device`, as `id` is.
        // `ib_unregister_mad_agent()` waits for `Ping::sent`, which destroys the AH.
        let (ah, pkey_index) = unsafe { id.create_ah((*(*self.agent).qp).pd) }?;
        // SAFETY: By the type invariants, `self.agent` is registered.
        let buffer = unsafe { raw::ib_create_device_mgmt_mad(self.agent, GSI, pkey_index) };
        let buffer = from_err_ptr(buffer)?;

        self.sequence = self.sequence.wrapping_add(1);
        // SAFETY: We own `buffer`, whose `mad` is zeroed, and `self.agent` is registered.
        unsafe {
            let header = &mut *(*buffer).mad.cast::<raw::ib_mad_hdr>();
            header.base_version = raw::IB_MGMT_BASE_VERSION as u8;
            header.mgmt_class = raw::IB_MGMT_CLASS_DEVICE_MGMT as u8;
            header.class_version = raw::IB_MGMT_BASE_VERSION as u8;
            header.method = raw::IB_MGMT_METHOD_GET as u8;
            header.attr_id = CLASS_PORT_INFO.to_be();
            header.tid =
                ((u64::from((*self.agent).hi_tid) << 32) | u64::from(self.sequence)).to_be();
            ((*buffer).ah, (*buffer).timeout_ms) = (ah.into_raw(), ANSWER_MS);
        }
        self.context.is_busy.store(true, Release);
        // SAFETY: `buffer` has its header and its `ah`. If it is posted, `Ping::sent` frees it.
        to_result(unsafe { raw::ib_post_send_mad(buffer, ptr::null_mut()) }).inspect_err(|_| {
            // SAFETY: `buffer` was not posted, and its `ah` came from `Ah::into_raw`.
            unsafe { Ah::free_with(buffer) };
            self.context.is_busy.store(false, Release);
        })
    }

    /// # Safety
    ///
    /// Must only be called by the MAD layer, as the receive handler of a [`Ping`].
    unsafe extern "C" fn received(
        _: *mut raw::ib_mad_agent,
        _: *mut raw::ib_mad_send_buf,
        answer: *mut raw::ib_mad_recv_wc,
    ) {
        // SAFETY: The receive handler owns `answer`, and does not use it again.
        unsafe { raw::ib_free_recv_mad(answer) };
    }

    /// Called after the answer, or after a failure or timeout.
    ///
    /// # Safety
    ///
    /// Must only be called by the MAD layer, as the send handler of a [`Ping`].
    unsafe extern "C" fn sent(agent: *mut raw::ib_mad_agent, wc: *mut raw::ib_mad_send_wc) {
        // SAFETY: `Ping::send` posted `send_buf`, and this is its only completion. By the type
        // invariants, the `context` of `agent` is a `Context`.
        let (status, context) = unsafe {
            Ah::free_with((*wc).send_buf);
            ((*wc).status, &*(*agent).context.cast::<Context>())
        };
        context.is_busy.store(false, Release);
        if status == raw::IB_WC_SUCCESS {
            (context.on_answer)();
        }
    }
}

impl Drop for Ping {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.agent` is registered.
        unsafe { raw::ib_unregister_mad_agent(self.agent) }
    }
}
