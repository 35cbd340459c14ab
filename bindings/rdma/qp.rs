// SPDX-License-Identifier: GPL-2.0

//! A reliable-connection queue pair (QP) with CQs of its own.
//!
//! Sends have a CQ apart, which raises an event only while something waits for one of them. A
//! completion that merely returns a buffer is polled with the next receive.
//!
//! The owner polls, through `&mut`. So nothing here needs a lock, a slow connection holds up no
//! other, and a [`WrId`] can be a plain number, which cannot dangle once the QP is destroyed.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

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
    bounce::check_headroom,
    buffer::DataBuffer,
    cm_id::CmId,
    cq::{
        CompletionQueue,
        WcStatus,
        COMPLETION,
        POLL_BATCH, //
    },
    device::Device,
    ping::Ping,
    receive::{
        ReceiveQueue,
        Receives, //
    },
    ring::{
        Immediate,
        Message, //
    },
    send::SendQueue,
    wr::{
        RdmaOp,
        WrId, //
    }, //
};
use crate::bindings::raw;

/// How long a QP in the error state gets to flush, in steps of [`DRAIN_STEP`].
const DRAIN_STEPS: u32 = 500;
const DRAIN_STEP: Delta = Delta::from_millis(4);

/// An event of a QP or its CQ. It may be reported in interrupt context.
#[derive(Clone, Copy)]
pub(crate) enum QpEvent {
    /// A CQ has a completion, after [`QueuePair::arm`].
    Completion,
    /// A message arrived before the connection manager saw the connection established.
    CommEst,
    /// The QP or its CQ is broken.
    Fatal,
}

/// The sizes of a QP's send queue, and of both its CQs together.
#[derive(Clone, Copy)]
pub(crate) struct QpSizes {
    pub(crate) sends: u32,
    pub(crate) send_sges: u32,
    pub(crate) completions: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The QP has not reached RTR, so it cannot have received anything.
    New,
    Started,
    /// A verb or a completion has failed, and nothing more is posted.
    Failed,
}

/// A QP with all the memory that it has been given, and the CM ID of its connection. Each transfer
/// carries a context of type `T`, which comes back with its buffer.
///
/// Dropping it disconnects. If the device then refuses to destroy it, the memory and the callback
/// are leaked, but the contexts are still dropped.
///
/// # Invariants
///
/// `qp` is a live `ib_qp` that this value owns. It is on `port` of `device`, was configured by
/// `receive_cq`, `send` and `receive`, and is the only user of `receive_cq` and `send_cq`.
///
/// # Examples
///
/// ```
/// use crate::bindings::rdma::QueuePair;
///
/// fn serve(qp: &mut QueuePair<()>, handle: fn(&[u8])) -> Result {
///     qp.poll().map_err(|_| EIO)?;
///     while let Some(message) = qp.message() {
///         handle(message.whole().ok_or(EINVAL)?);
///         qp.release_message();
///     }
///     qp.post_staged()
/// }
/// ```
///
/// A message cannot be used once it is released:
///
/// ```compile_fail,E0502
/// fn first_byte(qp: &mut crate::bindings::rdma::QueuePair<()>) -> Option<u8> {
///     let message = qp.message()?.whole()?;
///     qp.release_message();
///     message.first().copied()
/// }
/// ```
pub(crate) struct QueuePair<T> {
    qp: *mut raw::ib_qp,
    cm: Option<CmId>,
    ping: Option<Ping>,
    receive_cq: CompletionQueue,
    send_cq: CompletionQueue,
    /// Whether something waits for `send_cq`, as of the last [`QueuePair::arm`] or probe.
    awaits_sends: bool,
    send: SendQueue<T>,
    receive: ReceiveQueue,
    state: State,
    completions: usize,
    last_wqe_reached: Arc<AtomicFlag>,
    port: u32,
    device: Device,
}

// SAFETY: Any thread may call verbs on `qp` and the CQs, and the CM on `cm`. `send` and `receive` own
// all the memory that their pointers refer to, and `T` is `Send`.
unsafe impl<T: Send> Send for QueuePair<T> {}

/// Setting up.
impl<T> QueuePair<T> {
    /// Creates a QP whose interrupts go to completion vector `vector`. Fails with `ENOBUFS` if its
    /// queues cannot be mapped, or would leave too few bounce buffers.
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
        check_headroom(device)?;

        let last_wqe_reached = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let flag = last_wqe_reached.clone();
        let translate = move |event| match event {
            COMPLETION => report(QpEvent::Completion),
            raw::IB_EVENT_COMM_EST => report(QpEvent::CommEst),
            raw::IB_EVENT_QP_LAST_WQE_REACHED => flag.store(true, Release),
            // bnxt_re reports a QP that its SRQ has broken as `IB_EVENT_SRQ_ERR`.
            raw::IB_EVENT_CQ_ERR
            | raw::IB_EVENT_SRQ_ERR
            | raw::IB_EVENT_QP_FATAL
            | raw::IB_EVENT_QP_REQ_ERR
            | raw::IB_EVENT_QP_ACCESS_ERR => report(QpEvent::Fatal),
            _ => (),
        };
        let translate = Arc::new(translate, GFP_KERNEL)?;
        let cq = |size| {
            let translate = translate.clone();
            CompletionQueue::new(device, size, vector, move |event| (*translate)(event))
        };
        let receive_cq = cq(sizes.completions.saturating_sub(sizes.sends))?;
        let send_cq = cq(sizes.sends)?;

        let mut attr = raw::ib_qp_init_attr {
            qp_type: raw::IB_QPT_RC,
            port_num: port,
            ..pin_init::zeroed()
        };
        receive_cq.configure(&send_cq, &mut attr);
        send.configure(&mut attr);
        receive.configure(&mut attr);
        // SAFETY: The CQs and any SRQ in `attr` are on `device`, and are destroyed only after `drop`
        // has called `ib_destroy_qp()`.
        let qp = from_err_ptr(unsafe { raw::ib_create_qp(device.pd(), &mut attr) })?;

        // INVARIANT: `qp` was just created from `attr`, and the CQs are new.
        Ok(Self {
            qp,
            cm: None,
            ping: None,
            receive_cq,
            send_cq,
            awaits_sends: false,
            send,
            receive,
            state: State::New,
            completions: 0,
            last_wqe_reached,
            port,
            device: device.clone(),
        })
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn port(&self) -> u32 {
        self.port
    }

    pub(super) fn number(&self) -> u32 {
        // SAFETY: By the type invariants, `self.qp` is live. `qp_num` never changes.
        unsafe { (*self.qp).qp_num }
    }

    pub(super) fn has_srq(&self) -> bool {
        self.receive.is_shared()
    }

    pub(super) fn is_new(&self) -> bool {
        self.state == State::New && self.cm.is_none()
    }

    /// # Safety
    ///
    /// The fields of `attr` that `mask` selects must be valid.
    pub(super) unsafe fn modify(&mut self, attr: &mut raw::ib_qp_attr, mask: c_int) -> Result {
        // SAFETY: By the type invariants, `self.qp` is live. The caller guarantees that the fields
        // of `attr` that `mask` selects are valid.
        to_result(unsafe { raw::ib_modify_qp(self.qp, attr, mask) })?;
        if self.state == State::New && attr.qp_state == raw::IB_QPS_RTR {
            self.state = State::Started;
        }
        Ok(())
    }

    /// Takes ownership of the connection's CM ID.
    pub(super) fn attach(&mut self, cm: CmId) {
        self.cm = Some(cm);
    }

    /// Asks whether the peer can be reached, in a way that cannot break the connection. Each answer
    /// goes to the `on_answer` of the first call, in process context. Fails on iWARP.
    pub(crate) fn ping(&mut self, on_answer: impl Fn() + Send + Sync + 'static) -> Result {
        let ping = match &mut self.ping {
            Some(ping) => ping,
            none => none.insert(Ping::new(&self.device, self.port, on_answer)?),
        };
        ping.send(self.cm.as_ref().ok_or(EINVAL)?)
    }

    /// Tells the CM that a message has arrived. That establishes a connection whose RTU was lost.
    pub(crate) fn notify_established(&self) {
        if let Some(cm) = &self.cm {
            cm.notify_established();
        }
    }
}

/// Posting and polling.
impl<T> QueuePair<T> {
    /// Posts the receive buffers that are due, and then the staged WRs.
    #[inline(always)]
    pub(crate) fn post_staged(&mut self) -> Result {
        match self.state {
            State::Failed => Err(EIO),
            _ if self.receive.is_posted() && self.send.is_posted() => Ok(()),
            _ => self.post(),
        }
    }

    fn post(&mut self) -> Result {
        // SAFETY: By the type invariants, `receive` and `send` configured `self.qp`. `drop`
        // destroys it, or calls `leak` on both.
        let result = unsafe {
            self.receive
                .post_staged(self.qp)
                .and_then(|()| self.send.post_staged(self.qp))
        };
        result.inspect_err(|_| self.state = State::Failed)
    }

    /// Processes a batch of completions, and returns whether there may be more.
    ///
    /// Their effects show in [`QueuePair::message`] and [`QueuePair::reap`].
    #[inline]
    pub(crate) fn poll(&mut self) -> Result<bool, WcStatus> {
        let (mut more, mut error) = self.poll_receives();
        // A send that fails completes even if it was not signalled, and flushes the receives.
        if self.awaits_sends || self.send.has_completions_due() || error.is_some() {
            let (more_sends, send_error) = self.poll_sends();
            more |= more_sends;
            error = send_error
                .filter(|it| !it.is_flush())
                .or(error)
                .or(send_error);
        }
        error.map_or(Ok(more), Err)
    }

    #[inline(never)]
    fn poll_receives(&mut self) -> (bool, Option<WcStatus>) {
        let (count, error) = self.receive_cq.poll(|completion| {
            if let WrId::Receive(index) = completion.wr_id() {
                // SAFETY: By the type invariants only `qp` uses this CQ, so `receive` posted the WR.
                unsafe { self.receive.completed(index, completion.received()) }
            }
        });
        self.end_batch(count, true, error)
    }

    #[inline(never)]
    fn poll_sends(&mut self) -> (bool, Option<WcStatus>) {
        let (count, error) = self.send_cq.poll(|completion| {
            // SAFETY: By the type invariants only `qp` uses this CQ, so `send` posted the WR.
            unsafe { (self.send).completed(completion.wr_id(), completion.error().is_none()) }
        });
        self.end_batch(count, self.awaits_sends, error)
    }

    #[inline(always)]
    fn end_batch(
        &mut self,
        count: usize,
        is_new: bool,
        error: Option<WcStatus>,
    ) -> (bool, Option<WcStatus>) {
        if error.is_some() {
            self.state = State::Failed;
        }
        if is_new {
            self.completions = self.completions.wrapping_add(count);
        }
        (count == POLL_BATCH, error)
    }

    /// Returns how many completions have been polled as they came, as a number that wraps. It leaves
    /// out those of sends that nothing has waited for, which may be old.
    #[inline]
    pub(crate) fn completions(&self) -> usize {
        self.completions
    }

    /// Returns whether a later [`QueuePair::poll`] will bring completions of sends.
    #[inline]
    pub(crate) fn has_sends_to_poll(&self) -> bool {
        self.send.has_completions_due()
    }

    /// Requests a [`QpEvent::Completion`] for the next receive, READ or probe, and with
    /// `for_all_sends` for any send too. Returns `false` if one may have been missed, so that the
    /// owner has to poll again. If the device refuses, the next [`QueuePair::post_staged`] fails.
    #[inline]
    pub(crate) fn arm(&mut self, for_all_sends: bool) -> bool {
        // With an SRQ, no flushed receive tells of a send that has failed.
        self.awaits_sends = for_all_sends || self.send.is_awaited() || self.has_srq();
        let mut armed = self.receive_cq.arm();
        if self.awaits_sends && armed == Ok(true) {
            armed = self.send_cq.arm();
        }
        armed
            .inspect_err(|_| self.state = State::Failed)
            .unwrap_or(false)
    }
}

/// Receiving.
impl<T> QueuePair<T> {
    /// Returns how many messages have arrived and not been released.
    #[inline]
    pub(crate) fn backlog(&self) -> usize {
        self.receive.backlog()
    }

    /// Returns whether a message can arrive in several pieces.
    pub(crate) fn scatters(&self) -> bool {
        self.receive.scatters()
    }

    /// Returns the oldest message that has not been released.
    #[inline(always)]
    pub(crate) fn message(&self) -> Option<Message<'_>> {
        self.receive.message()
    }

    /// Releases the oldest message, so that its buffer can be posted again.
    #[inline(always)]
    pub(crate) fn release_message(&mut self) {
        self.receive.release_message();
    }

    /// Returns whether [`QueuePair::keep_message`] works for `len` bytes at `offset`. It never does
    /// with an SRQ, so that a slow connection cannot starve the others.
    #[inline]
    pub(crate) fn can_keep(&self, offset: usize, len: usize) -> bool {
        self.receive.can_keep(offset, len)
    }

    /// Releases the oldest message, but keeps its buffer for the `len` bytes at `offset`.
    #[inline(always)]
    pub(crate) fn keep_message(&mut self, offset: usize, len: usize) -> Option<Immediate> {
        self.receive.keep_message(offset, len)
    }

    /// Takes back the buffer of a message that was kept, to be posted again.
    #[inline]
    pub(crate) fn return_message(&mut self, data: Immediate) {
        self.receive.return_message(data);
    }
}

/// Sending. When the send queue is full, a completion follows the next [`QueuePair::post_staged`], unless
/// [`QueuePair::is_starved`].
impl<T> QueuePair<T> {
    /// Returns whether the open transfer waits for others' bounce buffers. No event ends that wait.
    pub(crate) fn is_starved(&self) -> bool {
        self.send.is_starved()
    }

    /// Makes room in the chain for one more WR. Fails if the QP has failed.
    #[inline]
    fn prepare(&mut self) -> Result {
        match self.state {
            State::Failed => Err(EIO),
            _ if self.send.is_chain_full() => self.post(),
            _ => Ok(()),
        }
    }

    /// Returns whether [`QueuePair::begin`] would succeed.
    #[inline]
    pub(crate) fn can_begin(&self) -> bool {
        self.send.can_begin()
    }

    /// Begins a transfer of the first `len` bytes of `buffer`, which [`QueuePair::transfer`] then
    /// carries out and [`QueuePair::end`] ends. [`QueuePair::reap`] returns the buffer.
    #[inline]
    pub(crate) fn begin(&mut self, op: RdmaOp, buffer: DataBuffer, len: u32) -> Result {
        self.send.begin(op, buffer, len)
    }

    /// Returns whether there is room for [`QueuePair::write_whole`], and then for
    /// [`QueuePair::send`] to succeed without posting.
    #[inline(always)]
    pub(crate) fn has_room_for_two(&self) -> bool {
        self.state != State::Failed && self.send.has_room_for_two()
    }

    /// Stages a whole WRITE of the first `len` bytes of `buffer`, to `address` under `key`. Returns the
    /// buffer unless those are contiguous and [`QueuePair::has_room_for_two`].
    #[inline(always)]
    pub(crate) fn write_whole(
        &mut self,
        buffer: DataBuffer,
        len: u32,
        (address, key): (u64, u32),
        context: T,
    ) -> Result<(), DataBuffer> {
        match self.state {
            State::Failed => Err(buffer),
            _ => self.send.write_whole(buffer, len, (address, key), context),
        }
    }

    /// Moves up to `len` further bytes of the open transfer, to or from `address` under `key`.
    /// Returns how many, which is zero if the send queue is full.
    #[inline]
    pub(crate) fn transfer(&mut self, address: u64, key: u32, len: u32) -> Result<u32> {
        if len == 0 {
            return Ok(0);
        }
        if self.send.needs_region() {
            return self.read_registered((address, key), len);
        }
        self.prepare()?;
        self.send.transfer((address, key), len)
    }

    #[inline(never)]
    fn read_registered(&mut self, remote: (u64, u32), len: u32) -> Result<u32> {
        self.post_staged()?;
        // SAFETY: By the type invariants, `send` configured `self.qp`. `drop` destroys the QP, or
        // else calls `SendQueue::leak`.
        let result = unsafe { self.send.read_registered(self.qp, remote, len) };
        result.inspect_err(|_| self.state = State::Failed)
    }

    /// Ends the open transfer. Unless all its bytes are staged, this fails and leaves it open.
    #[inline]
    pub(crate) fn end(&mut self, context: T) -> Result {
        self.send.end(context)
    }

    /// Returns the buffer and the context of the oldest transfer for `op`, if it has completed.
    #[inline(always)]
    pub(crate) fn reap(&mut self, op: RdmaOp) -> Option<(DataBuffer, T)> {
        self.send.reap(op)
    }

    /// Sends a message, which `compose` writes and returns the length of. If the send queue is
    /// full, returns `false` without calling `compose`.
    #[inline(always)]
    pub(crate) fn send<const N: usize>(
        &mut self,
        compose: impl FnOnce(&mut [u8; N]) -> usize,
    ) -> Result<bool> {
        self.prepare()?;
        self.send.send(compose)
    }

    /// Makes sure that a completion follows the next post, if the peer's adapter is there. Its
    /// software sees nothing of this.
    #[cold]
    pub(crate) fn probe(&mut self) -> Result {
        // An old completion must not pass for the answer.
        while self.poll_sends().0 {}
        self.prepare()?;
        self.awaits_sends = true;
        self.send.probe()
    }
}

/// Teardown.
impl<T> QueuePair<T> {
    /// Moves the QP to the error state, and gets back the buffers that it took from an SRQ.
    /// `ib_drain_qp()` is no use here: it needs a spare slot in each queue, and waits a minute for
    /// an event that some providers never raise.
    fn drain(&mut self) {
        let shared = self.state != State::New && self.receive.is_shared();
        let mut attr = raw::ib_qp_attr {
            qp_state: raw::IB_QPS_ERR,
            ..pin_init::zeroed()
        };
        // SAFETY: The mask selects only `qp_state`, which is set.
        let _ = unsafe { self.modify(&mut attr, raw::IB_QP_STATE as c_int) };

        for _ in 0..DRAIN_STEPS {
            let receiving = shared && !self.last_wqe_reached.load(Acquire);
            while self.poll_receives().0 | self.poll_sends().0 {}
            if !receiving {
                break;
            }
            fsleep(DRAIN_STEP);
        }
    }
}

impl<T> Drop for QueuePair<T> {
    fn drop(&mut self) {
        // On iWARP the CM ID holds a reference to the QP.
        self.cm = None;
        self.drain();
        // SAFETY: By the type invariants, we own `self.qp`. Once it is destroyed, the device uses
        // none of the memory that `send` and `receive` free.
        if let Err(error) = to_result(unsafe { raw::ib_destroy_qp(self.qp) }) {
            // The CQs and any SRQ are leaked too: they cannot be destroyed while the QP exists.
            self.device.abandon("queue pair", error);
            self.send.leak();
            self.receive.leak();
        }
    }
}
