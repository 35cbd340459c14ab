// SPDX-License-Identifier: GPL-2.0

//! The stages that move a channel's requests along.
//!
//! ```text
//! receive ─► admit ─► memory ─► fetch table, data ─► LIO ─► ready ─► collect ─► write, respond
//!                     └─────── pending ────────┘
//! ```
//!
//! No stage waits for anything. Entering a backend is left to the caller of [`Queue::step`].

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
        SendWork,
        ShortRsp,
        WrContext, //
    },
    session::ChannelSession,
    wait_list::{
        Flow,
        WaitList, //
    }, //
};
use crate::{
    bindings::{
        kext::{
            once::Once,
            work::OwnedDelayedWork, //
        },
        lio::Task,
        module::{
            log::Log,
            trace, //
        },
        rdma::{
            Device,
            Op,
            Payload,
            QueuePair, //
        },
        scsi::Tmf, //
    },
    srpt::{
        backstore::{
            Busy,
            Waker, //
        },
        cmd::{
            data_in_len,
            CmdKind,
            CmdPool,
            DescFormat,
            ExecutableCmd, //
        },
        nexus::{
            ChannelInfo,
            Check,
            CloseReason,
            Trim, //
        },
        policy::order::Stage,
        proto::{
            block::Operation,
            error::ParseError,
            login::LoginParams,
            request::{
                Data,
                Request,
                TaskManagement, //
            },
            response::ResponseCode,
            state::State,
            wire::Tag, //
        },
        stats::{
            Leg,
            MemCharge, //
        }, //
    }, //
};

/// What [`Queue::step`] has done.
pub(super) enum Step {
    /// This command has to be executed.
    Execute(ExecutableCmd),
    /// Something else.
    Done,
    /// Nothing, and there is nothing to do.
    Idle,
}

pub(crate) struct Queue {
    pub(super) flow: Flow,
    immediate_offset: Option<u16>,
    /// Whether a completion has been asked for in this turn. If it has come, another turn follows.
    is_armed: bool,
    is_stalled: bool,
    /// Wakes the worker, where DMA bounces.
    retry: Option<OwnedDelayedWork>,
    waker: Waker,
}

impl Queue {
    pub(super) fn new(
        info: &Arc<ChannelInfo>,
        device: &Device,
        qp: QueuePair<WrContext>,
        tasks: ChannelSession,
        params: LoginParams,
        credits: u32,
        waker: Waker,
    ) -> Result<KBox<Self>> {
        let flow = Flow {
            qp,
            tasks,
            wait_list: WaitList::new(credits)?,
            send_list: SendList::new(info.id, credits, params.max_ti_iu_len)?,
            cmds: CmdPool::new(info, device)?,
            retry_waiting: false,
            info: info.clone(),
        };
        let again = waker.clone();
        let retry = || OwnedDelayedWork::new(move || (*again)());
        let queue = Self {
            flow,
            immediate_offset: params.immediate_offset,
            is_armed: false,
            is_stalled: false,
            retry: device.bounces().then(retry).transpose()?,
            waker,
        };
        Ok(KBox::new(queue, GFP_KERNEL)?)
    }

    /// Disconnects, and frees all but the requests that LIO has. Returns those, and the count of
    /// their buffers.
    pub(super) fn disconnect(mut self) -> (ChannelSession, MemCharge) {
        // Stopping the queue pair can take a while, and other channels wait for these.
        self.flow.wait_list.clear();
        self.flow.tasks.abandon();
        self.flow.tasks.drain();
        drop(self.flow.qp);
        (self.flow.tasks, self.flow.cmds.buffers.into_charge())
    }

    /// Requests wait until the channel is live. Their arrival proves that the initiator got our
    /// reply, even if its confirmation is lost. Returns whether the worker may sleep.
    #[cold]
    pub(super) fn await_establishment(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        if self.flow.qp.backlog() > 0 || self.flow.info.has_heard_from_peer() {
            self.flow.info.advance(State::Live);
            return Ok(false);
        }
        let may_sleep = !more && self.flow.qp.arm();
        self.flow.qp.flush()?;
        Ok(may_sleep)
    }

    /// What a worker does first after it has been woken.
    #[inline]
    pub(super) fn begin_poll(&mut self) -> Result {
        self.is_armed = false;
        self.flow.retry_waiting = true;
        if let Some(trim) = self.flow.info.take_trim() {
            let freed = self.flow.cmds.buffers.trim(trim);
            if trim == Trim::All {
                self.flow.info.shared.reclaimed.add(freed as u64, Relaxed);
            }
            if !self.flow.cmds.buffers.has_idle_buffers() {
                self.flow.cmds.free_idle_requests();
            }
        }
        match self.flow.info.take_check() {
            Some(Check::Notify) => self.flow.qp.notify_established(),
            Some(Check::Ping) => self.ping(),
            Some(Check::Probe) => return self.flow.qp.probe(),
            None => (),
        }
        Ok(())
    }

    /// A ping that cannot be sent counts as one without an answer.
    #[cold]
    fn ping(&mut self) {
        let (info, waker) = (self.flow.info.clone(), self.waker.clone());
        let _ = self.flow.qp.ping(move || {
            info.ask_for(Check::Probe);
            waker();
        });
    }

    /// What it does last.
    #[inline]
    pub(super) fn end_poll(&mut self) {
        if self.flow.cmds.buffers.has_idle_buffers() {
            self.flow.info.note_idle_buffers();
        }
        let (info, send_list) = (&self.flow.info, &self.flow.send_list);
        info.errors.write_once(send_list.responder.errors);
        info.credits.write_once(send_list.responder.credits.held());
    }

    /// Asks to be woken by the next event. False if one may have come already.
    #[inline]
    pub(super) fn arm(&mut self) -> bool {
        (self.is_armed || self.flow.qp.arm()) && self.flow.tasks.session.arm()
    }

    /// The same while the worker is about to execute a command, and so cannot hear of events. False
    /// also if there is anything else to do.
    #[inline]
    pub(super) fn arm_if_idle(&mut self) -> bool {
        let is_idle = self.flow.qp.backlog() == 0
            && self.flow.wait_list.len() == 0
            && self.flow.send_list.is_idle()
            && !self.flow.tasks.has_executable();
        // Its own end would be reported too, if it does not block.
        let session = &mut self.flow.tasks.session;
        self.is_armed = is_idle
            && (session.outstanding() == 1 || session.arm())
            && self.flow.qp.flush().is_ok()
            && self.flow.qp.arm();
        self.is_armed
    }

    /// Takes in completions, and returns whether there may be more.
    #[inline]
    fn poll(&mut self) -> Result<bool, CloseReason> {
        let before = self.flow.qp.backlog();
        let more = self.flow.qp.poll().map_err(CloseReason::Completion)?;
        let arrived = self.flow.qp.backlog().wrapping_sub(before) as u32;
        let info = &self.flow.info;
        info.completions.write_once(self.flow.qp.completions());
        if arrived > 0 {
            self.flow.cmds.now = info.clock();
        }
        match self.flow.send_list.responder.credits.spend(arrived) {
            true => Ok(more),
            false => Err(CloseReason::CreditOverrun),
        }
    }

    /// Begins a round: takes in what the adapter and LIO have finished. Returns whether there may
    /// be more.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        while let Some((buffer, WrContext::DataIn(charged_lun))) = self.flow.qp.reap(Op::Write) {
            self.flow.cmds.buffers.put(buffer, charged_lun);
            self.flow.retry_waiting = true;
        }
        self.collect()?;
        Ok(more)
    }

    /// Ends a round: posts fetches and responses. Returns whether another is due without a wake-up.
    #[inline(always)]
    pub(super) fn transmit(&mut self) -> Result<bool, CloseReason> {
        self.collect()?;
        let has_room = self.flow.send_list.run(&mut self.flow.qp, |work| {
            if let SendWork::Respond(ioctx) = work {
                self.flow.cmds.recycle(ioctx);
            }
        })?;
        self.flow.qp.flush()?;
        if !has_room {
            self.await_bounce_buffers();
        }

        let is_stalled = !has_room || self.flow.wait_list.has(Stage::NeedsMemory);
        if is_stalled && !self.is_stalled {
            self.flow.info.counters.stalls.add(1);
        }
        self.is_stalled = is_stalled;
        Ok(self.flow.tasks.has_executable()
            || self.flow.retry_waiting && self.flow.wait_list.has_held())
    }

    /// Sees to another round soon, if only bounce buffers are lacking.
    #[cold]
    fn await_bounce_buffers(&self) {
        if let (true, Some(retry)) = (self.flow.qp.is_starved(), &self.retry) {
            Log::Request.print(fmt!(
                "{}: waiting for bounce buffers; boot with a larger swiotlb=",
                *self.flow.info
            ));
            retry.schedule(1);
        }
    }

    /// Moves one request along, the furthest advanced first.
    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<Step, CloseReason> {
        let step = match self.flow.tasks.next_executable() {
            Some(cmd) => Step::Execute(cmd),
            None if self.flow.wait_list.len() > 0
                && (self.flow.resume()? || self.flow.process_wait_list()?) =>
            {
                Step::Done
            }
            None => self.handle_iu()?,
        };
        if let Step::Execute(cmd) = &step {
            self.flow.tasks.track_write(cmd);
        }
        Ok(step)
    }

    /// Takes the oldest request off the receive queue.
    #[inline]
    fn handle_iu(&mut self) -> Result<Step, CloseReason> {
        let Some(iu) = self.flow.qp.message() else {
            return Ok(Step::Idle);
        };
        let (tag, request) = match Request::parse(iu, self.immediate_offset) {
            Request::Command(tag, request) => (tag, request),
            Request::TaskManagement(tag, request) => return self.handle_tsk_mgmt(tag, request),
            Request::BadCommand(tag, error) => {
                return self.reject(tag, error, ShortRsp::BadCommand)
            }
            Request::BadRequest(tag, error) => {
                return self.reject(tag, error, ShortRsp::Code(ResponseCode::InvalidFields))
            }
            Request::Logout => return Err(CloseReason::Logout),
            Request::Runt => return Err(CloseReason::Runt),
        };
        let session = &self.flow.tasks.session;
        let task = Task {
            tag,
            lun: request.lun,
            attribute: request.attribute,
            data: (request.data.direction()).map(|direction| (direction, request.data.len())),
        };
        if task
            .data
            .is_some_and(|(way, _)| session.is_wrong_direction(task.lun, request.cdb, way))
        {
            return self.reject(tag, ParseError::WrongDirection, ShortRsp::BadCommand);
        }
        trace::command(
            self.flow.info.id,
            tag,
            task.lun,
            request.opcode(),
            task.data.map_or(0, |data| data.1),
        );
        self.flow.info.counters.commands.add(1);

        let in_place = match request.data {
            Data::Immediate { offset, .. } if self.flow.qp.can_keep_from(offset) => Some(offset),
            _ => None,
        };
        let Ok(mut command) = self.flow.cmds.command(task, &request, in_place.is_some()) else {
            self.flow.qp.release_message();
            return self
                .flow
                .answer_busy(tag)
                .map(|()| Step::Done)
                .map_err(Into::into);
        };
        match in_place.and_then(|offset| self.flow.qp.keep_message(offset)) {
            Some(data) => command.buffer().set(Payload::Immediate(data)),
            None => self.flow.qp.release_message(),
        }

        // Most commands have nothing to wait for.
        let mut is_clear = self.flow.wait_list.len() == 0
            && !self.flow.tasks.may_hold()
            && !command.needs_fetch()
            && !command.may_be_barrier();
        if is_clear && command.block.operation != Operation::Other {
            self.flow.tasks.accept(&mut command);
            // Other channels wait for a command that has its lock, so it must not lack memory.
            is_clear = command.desc_format == DescFormat::Nothing
                && match self.flow.tasks.lock(&mut command, true) {
                    Ok(is_locked) => is_locked,
                    Err(Busy) => return Ok(self.flow.refuse(command).map(|()| Step::Done)?),
                };
        }
        if is_clear && self.flow.cmds.alloc_data(&mut command, false).is_ok() {
            return Ok(self
                .flow
                .tasks
                .submit(command)?
                .map_or(Step::Done, Step::Execute));
        }
        self.flow.enter(command)?;
        Ok(Step::Done)
    }

    #[cold]
    fn handle_tsk_mgmt(&mut self, tag: Tag, request: TaskManagement) -> Result<Step, CloseReason> {
        self.flow.qp.release_message();
        let (tmf, name) = (
            request.function,
            request.function.map_or("unknown", Tmf::name),
        );
        trace::task_mgmt(self.flow.info.id, tag, request.lun, name);
        match tmf.map(|tmf| self.flow.cmds.task_management(tag, request.lun, tmf)) {
            Some(Ok(ioctx)) => self.flow.enter(ioctx)?,
            Some(Err(_)) => self
                .flow
                .answer(tag, ShortRsp::Code(ResponseCode::Failed))?,
            None => self
                .flow
                .answer(tag, ShortRsp::Code(ResponseCode::NotSupported))?,
        }
        Ok(Step::Done)
    }

    /// Answers the oldest request, which has a `error`.
    #[cold]
    fn reject(&mut self, tag: Tag, error: ParseError, rsp: ShortRsp) -> Result<Step, CloseReason> {
        self.flow.qp.release_message();
        self.flow.report(error);
        self.flow.answer(tag, rsp)?;
        Ok(Step::Done)
    }

    /// Queues the responses of the requests that LIO has finished.
    #[inline(always)]
    fn collect(&mut self) -> Result {
        let mut now = None;
        while let Some(mut ioctx) = self.flow.tasks.next_finished(&mut now) {
            self.flow.retry_waiting = true;
            if data_in_len(&ioctx).is_none() {
                let is_plain = ioctx.is_plain_success();
                if !is_plain {
                    if let CmdKind::Withdrawn(_) = ioctx.kind {
                        self.flow.send_list.responder.credits.defer();
                        self.flow.discard(ioctx);
                        continue;
                    }
                    self.flow.tasks.locks.note_response(&ioctx);
                }
                // A receive buffer has to be back before the credit for it is.
                self.flow.return_buffer(&mut ioctx);
                // Most writes need not queue.
                let (send_list, qp) = (&mut self.flow.send_list, &mut self.flow.qp);
                if is_plain
                    && send_list.is_idle()
                    && send_list.responder.succeed(qp, ioctx.task.tag)?
                {
                    self.flow.cmds.recycle(ioctx);
                    continue;
                }
            }
            ioctx.inflight.reach(Leg::Response);
            self.flow.send_list.queue(SendWork::Respond(ioctx))?;
        }
        Ok(())
    }
}
