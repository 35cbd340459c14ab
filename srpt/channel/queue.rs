// SPDX-License-Identifier: GPL-2.0

//! A channel's queue pair and all commands on it, as `nvmet_rdma_queue` is for nvmet.
//!
//! [`Poller`] calls [`Queue::receive`], then [`Queue::step`] for each command, and then
//! [`Queue::send`]. None of them waits for a backend or for the initiator. `request.rs`,
//! `wait_list.rs`, `throttle.rs` and `tmr.rs` have the parts of [`Queue`] for new requests, for commands
//! that cannot go to LIO at once, for limits, and for task management.
//!
//! [`Poller`]: super::poll::Poller

use core::mem;

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::{
    send::{
        SendList,
        ShortRsp,
        WrContext, //
    },
    session::ChannelSession,
    throttle::Throttle,
    tmr::TmrList,
    wait_list::WaitList, //
};
use crate::{
    bindings::{
        kext::work::OwnedDelayedWork,
        module::log::Log,
        rdma::{
            Device,
            Payload,
            QueuePair, //
            RdmaOp,
        },
        scsi, //
    },
    srpt::{
        backstore::Waker,
        cmd::{
            data_in_len,
            plain_success,
            BufferPool,
            CmdKind,
            CmdPool,
            ExecutableCmd,
            Ioctx, //
        },
        nexus::{
            ChannelInfo,
            Chore,
            CloseReason, //
        },
        proto::{
            error::ParseError,
            login::LoginParams,
            state::State,
            wire::Tag, //
        },
        stats::MemCharge, //
    }, //
};

/// What [`Queue::step`] has done.
pub(super) enum Step {
    /// LIO has cleared this command for its backend, and the caller has to execute it.
    Execute(ExecutableCmd),
    /// A command has moved on, or has been answered, and there is nothing to execute.
    Progress,
    /// Nothing, and there is nothing to do.
    Idle,
}

/// The state of the data path of one channel.
///
/// [`Queue::disconnect`] takes it apart. After a failed login it is dropped, in the order of its
/// fields: that stops the adapter, and then ends the session.
pub(crate) struct Queue {
    pub(super) qp: QueuePair<WrContext>,
    pub(super) session: ChannelSession,
    pub(super) tmrs: TmrList,
    pub(super) wait_list: WaitList,
    pub(super) send_list: SendList,
    pub(super) cmds: CmdPool,
    pub(super) buffers: BufferPool,
    pub(super) throttle: Throttle,
    /// Whether new commands have to go through [`Queue::screen`].
    pub(super) must_screen: bool,
    /// Whether something has happened that a command in `wait_list` may have waited for.
    pub(super) retry_waiting: bool,
    pub(super) info: Arc<ChannelInfo>,
    pub(super) immediate_offset: Option<u16>,
    /// Room for a request that the adapter has scattered, and that has to be parsed in one piece.
    pub(super) gathered: KVVec<u8>,
    /// When the last requests were received, on [`ChannelInfo::clock`].
    pub(super) now: u64,
    /// Whether the CQ was armed during this poll. If it has fired since, another poll follows.
    is_armed: bool,
    is_stalled: bool,
    /// Queues `io_work` after a delay. Only where DMA goes through bounce buffers.
    retry: Option<OwnedDelayedWork>,
    pub(super) waker: Waker,
}

impl Queue {
    pub(super) fn new(
        info: &Arc<ChannelInfo>,
        device: &Device,
        qp: QueuePair<WrContext>,
        session: ChannelSession,
        params: LoginParams,
        credits: u32,
        waker: Waker,
    ) -> Result<KBox<Self>> {
        let again = waker.clone();
        let retry = || OwnedDelayedWork::new(move || (*again)());
        let host = info.host();
        let gathered_len = if qp.scatters() {
            params.max_it_iu_len
        } else {
            0
        };
        let queue = Self {
            qp,
            session,
            tmrs: TmrList::default(),
            wait_list: WaitList::new(credits)?,
            send_list: SendList::new(info.id, credits, params.max_ti_iu_len)?,
            cmds: CmdPool::new(info, credits)?,
            buffers: BufferPool::new(device, info.shared.data_buffers.charge(0), &host.buffers)?,
            must_screen: host.limit.is_set(),
            throttle: Throttle::new(host, credits, &waker)?,
            retry_waiting: false,
            info: info.clone(),
            immediate_offset: params.immediate_offset,
            gathered: KVVec::with_capacity(gathered_len as usize, GFP_KERNEL)?,
            now: 0,
            is_armed: false,
            is_stalled: false,
            retry: device.bounces().then(retry).transpose()?,
            waker,
        };
        Ok(KBox::new(queue, GFP_KERNEL)?)
    }

    /// Disconnects, and frees all but the commands that LIO has. Returns those, and the charge for
    /// their buffers.
    pub(super) fn disconnect(mut self) -> (ChannelSession, MemCharge) {
        // Stopping the queue pair can take a while. Other channels wait for the range locks of these
        // commands, and for the report to the `Fence`.
        self.wait_list.clear();
        self.session.fail_waiting();
        self.session.reap_after_close();
        drop(self.qp);
        (self.session, self.buffers.into_charge())
    }

    /// Polls a channel that is not established. The arrival of a request proves that the initiator got
    /// our reply, even if its RTU is lost. Returns whether `io_work` may sleep.
    #[cold]
    pub(super) fn poll_connecting(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll_cq()?;
        if self.qp.backlog() > 0 || self.info.heard_from_peer.load(Relaxed) {
            self.info.advance(State::Live);
            return Ok(false);
        }
        let may_sleep = !more && self.qp.arm(true);
        self.qp.post_staged()?;
        Ok(may_sleep)
    }

    #[inline]
    pub(super) fn begin_poll(&mut self) {
        self.is_armed = false;
        self.retry_waiting = true;
    }

    /// Does what [`Channel::tick`], the shrinker and the admin have asked for.
    ///
    /// [`Channel::tick`]: super::Channel::tick
    #[cold]
    fn do_chores(&mut self, chores: u32) -> Result {
        self.begin_poll();
        if Chore::TrimAll.is_in(chores) {
            let freed = self.buffers.trim_all();
            self.info.shared.reclaimed.add(freed as u64, Relaxed);
        } else if Chore::TrimUnused.is_in(chores) {
            self.buffers.trim_unused();
        }
        let has_trimmed = Chore::TrimAll.is_in(chores) || Chore::TrimUnused.is_in(chores);
        if has_trimmed && !self.buffers.has_idle_buffers() {
            self.cmds.trim();
        }
        if Chore::Limits.is_in(chores) {
            self.update_limits();
        }
        if Chore::Rescan.is_in(chores) && self.session.rescan_capacity().is_err() {
            // The next poll tries again.
            self.info.ask_for(Chore::Rescan);
        }
        self.must_screen = self.throttle.is_on() || self.session.has_attentions();
        if Chore::Notify.is_in(chores) {
            self.qp.notify_established();
        }
        if Chore::Ping.is_in(chores) {
            let (info, waker) = (self.info.clone(), self.waker.clone());
            // A ping that cannot be sent counts as one without an answer.
            let _ = self.qp.ping(move || {
                info.ask_for(Chore::Probe);
                waker();
            });
        }
        match Chore::Probe.is_in(chores) {
            true => self.qp.probe(),
            false => Ok(()),
        }
    }

    /// Publishes what the poll has changed in the [`ChannelInfo`].
    #[inline(always)]
    pub(super) fn end_poll(&mut self) {
        if self.has_unused_buffers() {
            self.info.note_idle_buffers();
        }
        self.publish_credits();
    }

    /// Whether [`Channel::tick`] has to cause another poll, if nothing else does.
    ///
    /// [`Channel::tick`]: super::Channel::tick
    #[inline(always)]
    pub(super) fn has_unused_buffers(&self) -> bool {
        self.buffers.has_idle_buffers() || self.qp.has_sends_to_poll()
    }

    #[inline(always)]
    pub(super) fn publish_credits(&mut self) {
        self.info
            .credits
            .store(self.send_list.credits().held(), Relaxed);
    }

    /// Asks the CQ and LIO to queue `io_work` at their next event. False if one may have come already.
    #[inline]
    pub(super) fn arm(&mut self) -> bool {
        // A command that waits may be waiting for room in the send queue, or for a buffer there.
        // Other channels may be waiting for memory that this one has beyond its limit.
        let has_waiting = !self.send_list.is_empty()
            || !self.wait_list.is_empty()
            || self.buffers.is_over_limit();
        (self.is_armed && !has_waiting || self.qp.arm(has_waiting)) && self.session.arm()
    }

    /// Arms the CQ before `io_work` calls into a backend. Returns `false` if the queue has other work;
    /// the caller must then queue `backup_work`.
    #[inline(always)]
    pub(super) fn arm_if_idle(&mut self) -> bool {
        self.is_armed = self.qp.backlog() == 0
            && self.wait_list.is_empty()
            && self.send_list.is_empty()
            && self.session.arm_beside_one()
            && self.qp.post_staged().is_ok()
            && self.qp.arm(false);
        self.is_armed
    }

    /// Polls the CQ once, and charges each new request a credit. Returns whether there may be more.
    #[inline]
    fn poll_cq(&mut self) -> Result<bool, CloseReason> {
        let (backlog, completions) = (self.qp.backlog(), self.qp.completions());
        let more = self.qp.poll().map_err(CloseReason::Completion)?;
        if self.qp.completions() == completions {
            return Ok(more);
        }
        self.info.completions.store(self.qp.completions(), Relaxed);
        let arrived = self.qp.backlog().wrapping_sub(backlog) as u32;
        if arrived > 0 {
            self.now = self.info.clock();
            self.session.forget_lun();
        }
        match self.send_list.credits().spend(arrived) {
            true => Ok(more),
            false => Err(CloseReason::CreditOverrun),
        }
    }

    /// Takes in what the adapter and LIO have finished. Returns whether there may be more.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll_cq()?;
        while let Some((buffer, WrContext::DataIn(lun))) = self.qp.reap(RdmaOp::Write) {
            self.buffers.put(buffer, lun);
            self.retry_waiting = true;
        }
        self.queue_responses()?;
        // After the poll, so that a request meets each limit that was set before it was sent.
        match self.info.take_chores() {
            0 => (),
            chores => self.do_chores(chores)?,
        }
        Ok(more)
    }

    /// Moves one command along, the furthest advanced first.
    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<Step, CloseReason> {
        let step = match self.session.next_executable() {
            Some(cmd) => Step::Execute(cmd),
            None if !self.wait_list.is_empty()
                && (self.reap_rdma_read()? || self.process_wait_list()?) =>
            {
                Step::Progress
            }
            None => self.handle_iu()?,
        };
        if let Step::Execute(cmd) = &step {
            self.session.track_write(cmd);
        }
        Ok(step)
    }

    /// Has the next [`Queue::step`] return `cmd` again.
    pub(super) fn put_back(&mut self, cmd: ExecutableCmd) {
        self.session.put_back(cmd);
    }

    /// Queues the responses of the commands that LIO has released.
    #[inline(always)]
    fn queue_responses(&mut self) -> Result {
        while let Some((mut ioctx, mut success)) = self.session.next_released() {
            self.retry_waiting = true;
            if !self.tmrs.is_empty() {
                match self.tmrs.released(ioctx) {
                    Some(command) => (success, ioctx) = (plain_success(&command), command),
                    None => continue,
                }
            }
            self.queue_response(ioctx, success)?;
        }
        match self.tmrs.is_empty() {
            true => Ok(()),
            false => self.queue_tm_rsps(),
        }
    }

    /// Stages the response of a command that has succeeded, if that can be done in one step, and
    /// leaves any other to the [`SendList`]. `success` is its [`plain_success`].
    #[inline(always)]
    pub(super) fn queue_response(&mut self, mut ioctx: Ioctx, success: Option<u32>) -> Result {
        let Some(data_in) = success else {
            return self.queue_other_response(ioctx);
        };
        let lacks_only_status = match data_in {
            // Immediate data is in a receive buffer, which has to be posted again before a response
            // returns its credit.
            0 => {
                self.free_data(&mut ioctx);
                true
            }
            len => self.send_list.try_send_data(&mut self.qp, &mut ioctx, len),
        };
        if lacks_only_status && self.send_list.try_send_good(&mut self.qp, ioctx.task.tag)? {
            self.cmds.put_empty(ioctx);
            return Ok(());
        }
        self.send_list.push_response(ioctx)
    }

    #[cold]
    fn queue_other_response(&mut self, mut ioctx: Ioctx) -> Result {
        if data_in_len(&ioctx) == 0 {
            if let CmdKind::NoResponse(_) = ioctx.kind {
                self.send_list.credits().defer();
                self.discard(ioctx);
                return Ok(());
            }
            self.session.note_response(&ioctx);
            self.free_data(&mut ioctx);
        }
        self.send_list.push_response(ioctx)
    }

    /// Posts RDMA and responses. Returns whether there is more to do that no event will announce.
    #[inline(always)]
    pub(super) fn send(&mut self) -> Result<bool, CloseReason> {
        self.queue_responses()?;
        let free = |ioctx| self.cmds.put(ioctx, &mut self.buffers);
        let has_room = self.send_list.stage(&mut self.qp, &self.info, free)?;
        self.qp.post_staged()?;
        if !has_room {
            self.retry_if_starved();
        }

        let is_stalled = !has_room || self.wait_list.lacks_buffers();
        if is_stalled && !self.is_stalled {
            self.info.counters.stalls.add(1);
        }
        self.is_stalled = is_stalled;
        Ok(self.session.has_executable() || self.retry_waiting && self.wait_list.has_waiting())
    }

    /// Schedules another poll, if only bounce buffers are lacking.
    #[cold]
    fn retry_if_starved(&self) {
        if let (true, Some(retry)) = (self.qp.is_starved(), &self.retry) {
            Log::Request.print(fmt!(
                "{}: waiting for bounce buffers; boot with a larger swiotlb=",
                *self.info
            ));
            retry.schedule(1);
        }
    }

    pub(super) fn report(&self, error: ParseError) {
        self.info.counters.failures.add(1);
        Log::Request.print(fmt!("{}: bad request: {error}", *self.info));
    }

    #[cold]
    pub(super) fn respond_busy(&mut self, tag: Tag) -> Result {
        self.info.counters.failures.add(1);
        Log::Request.print(fmt!("{}: answering BUSY: out of memory", *self.info));
        self.send_list.push_short(tag, ShortRsp::Status(scsi::BUSY))
    }

    /// Frees a command that fails before LIO has seen it, and returns its tag.
    pub(super) fn cancel(&mut self, ioctx: Ioctx) -> Tag {
        self.session.count_failure(&ioctx);
        self.discard(ioctx)
    }

    /// Frees a command that does not go to the [`SendList`], and returns its tag.
    pub(super) fn discard(&mut self, mut ioctx: Ioctx) -> Tag {
        let tag = ioctx.task.tag;
        ioctx.range.unlock();
        ioctx.release_permit();
        self.free_data(&mut ioctx);
        self.cmds.put(ioctx, &mut self.buffers);
        self.retry_waiting = true;
        tag
    }

    #[inline(always)]
    fn free_data(&mut self, ioctx: &mut Ioctx) {
        match mem::take(ioctx.buffer()) {
            Payload::Pages(buffer) => self.buffers.put(buffer, ioctx.charged_lun),
            Payload::Immediate(data) => self.qp.return_message(data),
            Payload::None => (),
        }
    }
}
