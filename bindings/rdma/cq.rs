// SPDX-License-Identifier: GPL-2.0

//! A completion queue (CQ) that its owner polls, and the events of the CQ and its QP.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::mem::ManuallyDrop;

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    fmt,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Full,
            Relaxed, //
        },
        Arc, //
    }, //
};

use super::{
    device::Device,
    dim::Dim,
    wr::WrId, //
};
use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

/// The most completions that one poll returns.
pub(super) const POLL_BATCH: usize = 16;

/// The pseudo event that reports a completion among the asynchronous events.
pub(super) const COMPLETION: raw::ib_event_type = raw::ib_event_type::MAX;

/// The status of a WR that failed. The QP is of no further use.
#[derive(Clone, Copy)]
pub(crate) struct WcStatus(raw::ib_wc_status);

impl WcStatus {
    /// Returns whether the WR was merely flushed, as happens when the peer disconnects.
    pub(crate) fn is_flush(self) -> bool {
        self.0 == raw::IB_WC_WR_FLUSH_ERR
    }
}

impl core::fmt::Display for WcStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: `ib_wc_status_msg()` returns a static C string for any number.
        let text = unsafe { CStr::from_char_ptr(raw::ib_wc_status_msg(self.0)) };
        f.write_str(text.to_str().unwrap_or_default())
    }
}

impl fmt::Display for WcStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(self, f)
    }
}

/// A `struct ib_wc`.
#[derive(Zeroable)]
#[repr(transparent)]
pub(super) struct WorkCompletion {
    wc: raw::ib_wc,
}

impl WorkCompletion {
    #[inline]
    pub(super) fn wr_id(&self) -> WrId {
        // SAFETY: The union started out zeroed, and any bits are a valid `wr_id`.
        WrId::unpack(unsafe { self.wc.__bindgen_anon_1.wr_id })
    }

    #[inline]
    pub(super) fn error(&self) -> Option<WcStatus> {
        (self.wc.status != raw::IB_WC_SUCCESS).then_some(WcStatus(self.wc.status))
    }

    /// Returns how many bytes a receive wrote to its buffer, or `None` if it failed.
    #[inline]
    pub(super) fn received(&self) -> Option<u32> {
        // Other kinds of receive have a length too, but leave the buffer alone.
        self.error().is_none().then_some(match self.wc.opcode {
            raw::IB_WC_RECV => self.wc.byte_len,
            _ => 0,
        })
    }
}

type EventHook = Hook<dyn Fn(raw::ib_event_type) + Send + Sync>;

/// # Invariants
///
/// `cq` is a live `ib_cq` that this value owns. It is on `device`, and has `hook` as its context.
pub(super) struct CompletionQueue {
    cq: *mut raw::ib_cq,
    batch: KBox<[WorkCompletion; POLL_BATCH]>,
    dim: Option<Dim>,
    /// Whether an event has been requested, and has not come yet.
    is_armed: Arc<AtomicFlag>,
    hook: ManuallyDrop<Pin<KBox<EventHook>>>,
    device: Device,
}

impl CompletionQueue {
    /// `report` gets [`COMPLETION`] and the asynchronous events, in any context.
    pub(super) fn new(
        device: &Device,
        size: u32,
        vector: u32,
        report: impl Fn(raw::ib_event_type) + Send + Sync + 'static,
    ) -> Result<Self> {
        let batch = KBox::init(pin_init::init_zeroed(), GFP_KERNEL)?;
        let is_armed = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let flag = is_armed.clone();
        let disarm_and_report = move |event| {
            flag.store(false, Relaxed);
            report(event);
        };
        let hook = EventHook::new(KBox::new(disarm_and_report, GFP_KERNEL)?)?;
        let attr = raw::ib_cq_init_attr {
            cqe: size.max(1),
            comp_vector: vector.min(device.completion_vectors() - 1),
            flags: 0,
        };
        let (ib, context) = (device.as_ptr(), hook.as_ptr().cast());
        let (completion, event) = (Self::completion, Self::event);
        // SAFETY: A `Device` is usable. `context` is `hook`, which `drop` frees only after
        // `ib_destroy_cq()` has succeeded and so ended the handlers.
        let cq = unsafe { raw::ib_create_cq(ib, Some(completion), Some(event), context, &attr) };
        let cq = from_err_ptr(cq)?;
        // INVARIANT: `cq` was just created on `device`, with `hook` as its context.
        let mut this = Self {
            cq,
            batch,
            dim: None,
            is_armed,
            hook: ManuallyDrop::new(hook),
            device: device.clone(),
        };
        // SAFETY: `cq` is on `device`, and `drop` clears `dim` before it destroys `cq`.
        this.dim = unsafe { Dim::new(device, cq) }?;
        Ok(this)
    }

    /// Directs the receives and the events of a QP here, and its sends to `sends`. `ib_destroy_cq()`
    /// then fails until that QP is destroyed, so `hook` outlives both.
    pub(super) fn configure(&self, sends: &Self, attr: &mut raw::ib_qp_init_attr) {
        attr.send_cq = sends.cq;
        attr.recv_cq = self.cq;
        attr.event_handler = Some(Self::event);
        attr.qp_context = self.hook.as_ptr().cast();
    }

    /// Takes up to [`POLL_BATCH`] completions off the queue, and calls `visit` with each. Returns how
    /// many there were, and the first error.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        mut visit: impl FnMut(&WorkCompletion),
    ) -> (usize, Option<WcStatus>) {
        let batch = self.batch.as_mut_ptr().cast();
        // SAFETY: By the type invariants, `self.cq` is live. `batch` has `POLL_BATCH` entries.
        let count = unsafe { raw::ib_poll_cq(self.cq, POLL_BATCH as c_int, batch) };
        let Some(batch) = usize::try_from(count)
            .ok()
            .and_then(|it| self.batch.get(..it))
        else {
            return (0, Some(WcStatus(raw::IB_WC_GENERAL_ERR)));
        };
        let mut error = None;
        for completion in batch {
            // The first arm is compiled for a completion that has succeeded.
            match completion.error() {
                None => visit(completion),
                status => {
                    error = error.or(status);
                    visit(completion);
                }
            }
        }
        if let Some(dim) = &mut self.dim {
            dim.count(batch.len());
        }
        (batch.len(), error)
    }

    /// Requests a [`COMPLETION`] event, unless one is still to come. Returns `false` if one may have
    /// been missed.
    #[inline]
    pub(super) fn arm(&mut self) -> Result<bool> {
        // If the handler is about to clear this, it reports its event afterwards.
        if self.is_armed.load(Relaxed) {
            return Ok(true);
        }
        // The handler must not clear it first. `siw_req_notify_cq()` has no barrier before its store.
        self.is_armed.xchg(true, Full);
        let flags = raw::IB_CQ_NEXT_COMP | raw::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the type invariants, `self.cq` is a live `ib_cq`.
        let result = unsafe { raw::ib_req_notify_cq(self.cq, flags) };
        if result != 0 {
            // bnxt_re does not arm a CQ for which it reports a missed completion.
            self.is_armed.store(false, Relaxed);
            return to_result(result).map(|()| false);
        }
        if let Some(dim) = &mut self.dim {
            dim.end_event();
        }
        Ok(true)
    }

    /// # Safety
    ///
    /// `context` must point to a live [`EventHook`].
    unsafe extern "C" fn completion(_: *mut raw::ib_cq, context: *mut c_void) {
        // SAFETY: The caller guarantees that `context` is a live `EventHook`.
        let report = unsafe { EventHook::closure(context) };
        report(COMPLETION);
    }

    /// # Safety
    ///
    /// `event` must be valid, and `context` must point to a live [`EventHook`].
    unsafe extern "C" fn event(event: *mut raw::ib_event, context: *mut c_void) {
        // SAFETY: The caller guarantees that `event` is valid and `context` a live `EventHook`.
        let (report, event) = unsafe { (EventHook::closure(context), (*event).event) };
        report(event);
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        self.dim = None;
        // SAFETY: By the type invariants, we own `self.cq`. This fails if a QP still uses it.
        match to_result(unsafe { raw::ib_destroy_cq(self.cq) }) {
            // SAFETY: The CQ is destroyed, so no handler runs, and `self.hook` is not used again.
            Ok(()) => unsafe { ManuallyDrop::drop(&mut self.hook) },
            Err(error) => self.device.abandon("completion queue", error),
        }
    }
}
