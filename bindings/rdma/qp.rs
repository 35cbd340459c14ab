// SPDX-License-Identifier: GPL-2.0

//! A reliable-connection queue pair with a completion queue of its own.
//!
//! The owner polls, through `&mut`. So nothing here needs a lock, a slow connection holds up no
//! other, and a completion can carry a plain number: after the queue pair is destroyed there is
//! nothing left to follow.

use core::{
    fmt,
    mem::{
        self,
        MaybeUninit, //
    },
    ptr, //
};

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            AtomicFlag,
            Release, //
        },
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

use super::{
    cm_id::CmId,
    receive::ReceiveQueue,
    send::SendQueue,
    Device,
    Receives, //
};
use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

/// Completions in one poll.
const POLL_BATCH: usize = 16;
/// How long a queue pair in the error state gets to flush, in steps of [`DRAIN_STEP`].
const DRAIN_STEPS: u32 = 500;
const DRAIN_STEP: Delta = Delta::from_millis(4);

/// [`to_result`] for the data path, where success should not cost a call.
#[inline]
pub(super) fn check(result: c_int) -> Result {
    match result {
        0 => Ok(()),
        error => to_result(error),
    }
}

/// What a work request carries in `wr_id`.
#[derive(Clone, Copy)]
pub(super) enum Cookie {
    /// The helper requests of `rdma_rw`, which have none.
    None,
    /// The index of the buffer.
    Receive(u32),
    /// The number of the request.
    Send(u64),
    Read(u64),
}

impl Cookie {
    #[inline]
    pub(super) fn pack(self) -> u64 {
        match self {
            Self::None => 0,
            Self::Receive(index) => (u64::from(index) << 2) | 1,
            Self::Send(number) => (number << 2) | 2,
            Self::Read(number) => (number << 2) | 3,
        }
    }

    #[inline]
    fn unpack(id: u64) -> Self {
        match id & 3 {
            1 => Self::Receive((id >> 2) as u32),
            2 => Self::Send(id >> 2),
            3 => Self::Read(id >> 2),
            _ => Self::None,
        }
    }
}

/// Why a queue pair's owner is called. The call may come in interrupt context.
#[derive(Clone, Copy)]
pub(crate) enum QpEvent {
    /// There is something to poll, as [`QueuePair::arm`] asked to be told.
    Completion,
    /// A message arrived before the connection manager saw the connection established.
    CommEst,
    /// The queue pair or its completion queue is broken.
    Fatal,
}

/// The status of a work request that failed. The queue pair is of no further use.
#[derive(Clone, Copy)]
pub(crate) struct Fault(raw::ib_wc_status);

impl Fault {
    /// Whether the request was merely flushed, as happens when the peer disconnects.
    pub(crate) fn is_flush(self) -> bool {
        self.0 == raw::IB_WC_WR_FLUSH_ERR
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: It returns a static C string for any number.
        let text = unsafe { CStr::from_char_ptr(raw::ib_wc_status_msg(self.0)) };
        f.write_str(text.to_str().unwrap_or_default())
    }
}

/// The sizes of a queue pair's send queue and completion queue.
#[derive(Clone, Copy)]
pub(crate) struct QpSizes {
    pub(crate) sends: u32,
    pub(crate) send_sges: u32,
    pub(crate) completions: u32,
}

type EventHook = Hook<dyn Fn(raw::ib_event_type) + Send + Sync>;

/// Stands for a completion among the asynchronous events.
const COMPLETION: raw::ib_event_type = raw::ib_event_type::MAX;

/// # Invariants
///
/// `cq` is ours, and its context is `hook`.
struct CompletionQueue {
    cq: *mut raw::ib_cq,
    hook: Pin<KBox<EventHook>>,
}

impl CompletionQueue {
    fn new(device: &Device, size: u32, vector: u32, hook: Pin<KBox<EventHook>>) -> Result<Self> {
        let attr = raw::ib_cq_init_attr {
            cqe: size.max(1),
            comp_vector: vector.min(device.completion_vectors() - 1),
            flags: 0,
        };
        let context = hook.as_ptr().cast();
        // SAFETY: `drop` destroys the queue, which waits for its handlers, before the hook is
        // freed.
        let cq = from_err_ptr(unsafe {
            raw::ib_create_cq(
                device.as_ptr(),
                Some(Self::completion),
                Some(Self::event),
                context,
                &attr,
            )
        })?;
        Ok(Self { cq, hook })
    }

    /// # Safety
    ///
    /// `context` is a live [`EventHook`].
    unsafe extern "C" fn completion(_: *mut raw::ib_cq, context: *mut c_void) {
        // SAFETY: By the function's requirements.
        unsafe { EventHook::closure(context)(COMPLETION) }
    }

    /// # Safety
    ///
    /// `event` is valid, and `context` is a live [`EventHook`].
    unsafe extern "C" fn event(event: *mut raw::ib_event, context: *mut c_void) {
        // SAFETY: By the function's requirements.
        unsafe { EventHook::closure(context)((*event).event) }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: By the invariants, and its queue pair has been destroyed.
        unsafe { raw::ib_destroy_cq(self.cq) }
    }
}

/// A queue pair with all the memory that it has been given, and the ID of its connection. Each
/// transfer carries a ticket of type `T`, which comes back with its buffer.
///
/// # Invariants
///
/// `qp` is ours, was configured by `send` and `receive`, and is the only user of `cq`. Once
/// `failed` is set, nothing more is posted to it.
pub(crate) struct QueuePair<T> {
    pub(super) cm: Option<CmId>,
    qp: *mut raw::ib_qp,
    cq: CompletionQueue,
    completions: KBox<MaybeUninit<[raw::ib_wc; POLL_BATCH]>>,
    pub(super) send: SendQueue<T>,
    pub(super) receive: ReceiveQueue,
    pub(super) failed: bool,
    /// Whether it has been in a state in which it can receive.
    started: bool,
    last_wqe_reached: Arc<AtomicFlag>,
    pub(super) port: u32,
    pub(super) device: Device,
}

// SAFETY: Verbs and both connection managers may be called from any thread, all the memory belongs
// to this value, and the tickets are `Send`.
unsafe impl<T: Send> Send for QueuePair<T> {}

impl<T> QueuePair<T> {
    /// Creates a queue pair whose interrupts go to completion vector `vector`.
    pub(crate) fn new(
        device: &Device,
        port: u32,
        vector: u32,
        sizes: QpSizes,
        receives: Receives<'_>,
        report: impl Fn(QpEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        device.check_port(port)?;
        let send = SendQueue::new(device, port, sizes.sends, sizes.send_sges)?;
        let receive = ReceiveQueue::new(device, receives)?;
        let completions = KBox::new_uninit(GFP_KERNEL)?;

        let last_wqe_reached = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let flag = last_wqe_reached.clone();
        let translate = move |event| match event {
            COMPLETION => report(QpEvent::Completion),
            raw::IB_EVENT_COMM_EST => report(QpEvent::CommEst),
            raw::IB_EVENT_QP_LAST_WQE_REACHED => flag.store(true, Release),
            raw::IB_EVENT_CQ_ERR
            | raw::IB_EVENT_QP_FATAL
            | raw::IB_EVENT_QP_REQ_ERR
            | raw::IB_EVENT_QP_ACCESS_ERR => report(QpEvent::Fatal),
            _ => (),
        };
        let hook = EventHook::new(KBox::new(translate, GFP_KERNEL)?)?;
        let cq = CompletionQueue::new(device, sizes.completions, vector, hook)?;

        // SAFETY: All zeroes is a valid `ib_qp_init_attr`.
        let mut attr: raw::ib_qp_init_attr = unsafe { mem::zeroed() };
        attr.qp_type = raw::IB_QPT_RC;
        attr.port_num = port;
        attr.send_cq = cq.cq;
        attr.recv_cq = cq.cq;
        attr.event_handler = Some(CompletionQueue::event);
        attr.qp_context = cq.hook.as_ptr().cast();
        send.configure(&mut attr);
        receive.configure(&mut attr);
        // SAFETY: Everything in `attr` is on this device, and is dropped only after `drop` has
        // destroyed the queue pair.
        let qp = from_err_ptr(unsafe { raw::ib_create_qp(device.pd(), &mut attr) })?;

        Ok(Self {
            cm: None,
            qp,
            cq,
            completions,
            send,
            receive,
            failed: false,
            started: false,
            last_wqe_reached,
            port,
            device: device.clone(),
        })
    }

    pub(super) fn as_ptr(&self) -> *mut raw::ib_qp {
        self.qp
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: By the invariants, and the field never changes.
        unsafe { (*self.qp).qp_num }
    }

    /// # Safety
    ///
    /// The fields of `attr` that `mask` selects are valid.
    pub(super) unsafe fn modify(&mut self, attr: &mut raw::ib_qp_attr, mask: c_int) -> Result {
        // SAFETY: By the invariants and the function's requirements.
        to_result(unsafe { raw::ib_modify_qp(self.qp, attr, mask) })?;
        self.started |= attr.qp_state == raw::IB_QPS_RTR;
        Ok(())
    }

    /// Says that a message has arrived, which establishes the connection even if the peer's
    /// confirmation was lost.
    pub(crate) fn notify_established(&self) {
        if let Some(cm) = &self.cm {
            cm.notify_established();
        }
    }

    /// Posts the receive buffers that are due, and then the work requests that are staged.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result {
        if self.failed {
            return Err(EIO);
        }
        // SAFETY: By the invariants, and `drop` destroys the queue pair before the fields go.
        let result = unsafe {
            self.receive
                .flush(self.qp)
                .and_then(|()| self.send.flush(self.qp))
        };
        self.failed = result.is_err();
        result
    }

    /// Takes in a batch of completions, and returns whether there may be more.
    ///
    /// Their effects show in [`QueuePair::message`] and [`QueuePair::reap`].
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool, Fault> {
        let (more, fault) = self.poll_batch();
        fault.map_or(Ok(more), Err)
    }

    fn poll_batch(&mut self) -> (bool, Option<Fault>) {
        let completions = self.completions.as_mut_ptr().cast::<raw::ib_wc>();
        // SAFETY: By the invariants, and there is room for that many completions.
        let count = unsafe { raw::ib_poll_cq(self.cq.cq, POLL_BATCH as c_int, completions) };
        let Ok(count) = usize::try_from(count) else {
            self.failed = true;
            return (false, Some(Fault(raw::IB_WC_GENERAL_ERR)));
        };

        let mut fault = None;
        for index in 0..count.min(POLL_BATCH) {
            // SAFETY: The provider wrote `count` completions, and these two fields of each.
            let (completion, id, status) = unsafe {
                let completion = completions.add(index);
                (
                    completion,
                    (*completion).__bindgen_anon_1.wr_id,
                    (*completion).status,
                )
            };
            let success = status == raw::IB_WC_SUCCESS;
            if !success {
                self.failed = true;
                fault = fault.or(Some(Fault(status)));
            }
            match Cookie::unpack(id) {
                // SAFETY: The cookie is one that our receive queue posted. A successful completion
                // has an opcode and a length, but only a plain receive has written to the buffer.
                Cookie::Receive(buffer) => unsafe {
                    let len = success.then(|| match (*completion).opcode {
                        raw::IB_WC_RECV => (*completion).byte_len,
                        _ => 0,
                    });
                    self.receive.completed(buffer, len);
                },
                Cookie::Read(number) => {
                    // SAFETY: This is the completion of a READ on `qp`.
                    unsafe { self.send.read_ended(self.qp, success) };
                    if success {
                        self.send.completed(number);
                    }
                }
                Cookie::Send(number) if success => self.send.completed(number),
                Cookie::Send(_) | Cookie::None => (),
            }
        }
        (count == POLL_BATCH, fault)
    }

    /// Asks for a [`QpEvent::Completion`]. False if one may have been missed, so that the owner
    /// has to poll again.
    #[inline]
    pub(crate) fn arm(&mut self) -> bool {
        let flags = raw::IB_CQ_NEXT_COMP | raw::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: By the invariants.
        unsafe { raw::ib_req_notify_cq(self.cq.cq, flags) <= 0 }
    }

    /// Gets back what outlives the queue pair: buffers of a shared receive queue, and memory
    /// regions. `ib_drain_qp()` is no use here. It needs a spare slot in each queue, and waits a
    /// minute for an event that some providers never raise.
    fn drain(&mut self) {
        // SAFETY: All zeroes is a valid `ib_qp_attr`.
        let mut attr: raw::ib_qp_attr = unsafe { mem::zeroed() };
        attr.qp_state = raw::IB_QPS_ERR;
        // SAFETY: Only the state is selected. If this fails, the adapter is dead already.
        let _ = unsafe { self.modify(&mut attr, raw::IB_QP_STATE as c_int) };

        let shared = self.started && self.receive.is_shared();
        for _ in 0..DRAIN_STEPS {
            let receiving = shared && !self.last_wqe_reached.load(Acquire);
            while self.poll_batch().0 {}
            if !receiving && !self.send.has_registered_reads() {
                break;
            }
            fsleep(DRAIN_STEP);
        }
    }
}

impl<T> Drop for QueuePair<T> {
    fn drop(&mut self) {
        // On iWARP the ID holds on to the queue pair.
        self.cm = None;
        self.drain();
        // SAFETY: By the invariants. Once the queue pair is destroyed, the device uses none of the
        // memory that the fields then free. It cannot fail, as nothing else refers to it.
        unsafe {
            self.send.end_registrations(self.qp);
            raw::ib_destroy_qp(mem::replace(&mut self.qp, ptr::null_mut()));
        }
    }
}
