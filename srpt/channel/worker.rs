// SPDX-License-Identifier: GPL-2.0

//! The stages that move a channel's requests along.
//!
//! ```text
//! receive ─► admit ─► memory ─► fetch table, data ─► LIO ─► ready ─► collect ─► write, respond
//!                     └─────── pending ────────┘
//! ```
//!
//! No stage waits for anything. Entering a backend is left to the caller of [`Connection::step`].

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::{
    flights::Leg,
    flow::Flow,
    ioctx::{
        self,
        data_in_len,
        Described,
        Purpose,
        Ready, //
    },
    job::{
        Brief,
        Job,
        Ticket, //
    },
    pending::Pending,
    status::{
        Check,
        CloseReason,
        Status,
        Trim, //
    },
    stock::Stock,
    tasks::Tasks,
    transmit::Transmitter, //
};
use crate::{
    bindings::{
        kext::{
            once::Once,
            work::Deferred, //
        },
        module::{
            log::Log,
            trace, //
        },
        rdma::{
            Device,
            Op,
            Payload,
            QueuePair, //
        }, //
    },
    srpt::{
        backstore::{
            Busy,
            Waker, //
        },
        meter::Share,
        proto::{
            block::Operation,
            flaw::Flaw,
            login::Terms,
            request::{
                Data,
                Request,
                TaskManagement, //
            },
            response::ResponseCode,
            state::State,
            wire::Tag, //
        },
        rules::order::Stage, //
    }, //
};

/// What [`Connection::step`] has done.
pub(super) enum Step {
    /// This command has to be executed.
    Ready(Ready),
    /// Something else.
    Done,
    /// Nothing, and there is nothing to do.
    Idle,
}

pub(crate) struct Connection {
    pub(super) flow: Flow,
    immediate_offset: Option<u16>,
    /// Whether a completion has been asked for in this turn. If it has come, another turn follows.
    is_armed: bool,
    is_stalled: bool,
    /// Wakes the worker, where DMA bounces.
    retry: Option<Deferred>,
    waker: Waker,
}

impl Connection {
    pub(super) fn new(
        channel: &Arc<Status>,
        device: &Device,
        qp: QueuePair<Ticket>,
        tasks: Tasks,
        terms: Terms,
        credits: u32,
        waker: Waker,
    ) -> Result<KBox<Self>> {
        let flow = Flow {
            qp,
            tasks,
            pending: Pending::new(credits)?,
            transmitter: Transmitter::new(channel.id, credits, terms.max_ti_iu_len)?,
            stock: Stock::new(channel, device)?,
            needs_review: false,
            channel: channel.clone(),
        };
        let again = waker.clone();
        let retry = || Deferred::new(move || (*again)());
        let connection = Self {
            flow,
            immediate_offset: terms.immediate_offset,
            is_armed: false,
            is_stalled: false,
            retry: device.bounces().then(retry).transpose()?,
            waker,
        };
        Ok(KBox::new(connection, GFP_KERNEL)?)
    }

    /// Disconnects, and frees all but the requests that LIO has. Returns those, and the count of
    /// their buffers.
    pub(super) fn disconnect(mut self) -> (Tasks, Share) {
        // Stopping the queue pair can take a while, and other channels wait for these.
        self.flow.pending.clear();
        self.flow.tasks.abandon();
        self.flow.tasks.wind_down();
        drop(self.flow.qp);
        (self.flow.tasks, self.flow.stock.pool.into_share())
    }

    /// Requests wait until the channel is live. Their arrival proves that the initiator got our
    /// reply, even if its confirmation is lost. Returns whether the worker may sleep.
    #[cold]
    pub(super) fn await_establishment(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        if self.flow.qp.backlog() > 0 || self.flow.channel.has_heard_from_peer() {
            self.flow.channel.advance(State::Live);
            return Ok(false);
        }
        let may_sleep = !more && self.flow.qp.arm();
        self.flow.qp.flush()?;
        Ok(may_sleep)
    }

    /// What a worker does first after it has been woken.
    #[inline]
    pub(super) fn begin_turn(&mut self) -> Result {
        self.is_armed = false;
        self.flow.needs_review = true;
        if let Some(trim) = self.flow.channel.take_trim() {
            let freed = self.flow.stock.pool.trim(trim);
            if trim == Trim::All {
                self.flow
                    .channel
                    .shared
                    .reclaimed
                    .add(freed as u64, Relaxed);
            }
            if !self.flow.stock.pool.has_idle_buffers() {
                self.flow.stock.free_idle_requests();
            }
        }
        match self.flow.channel.take_check() {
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
        let (channel, waker) = (self.flow.channel.clone(), self.waker.clone());
        let _ = self.flow.qp.ping(move || {
            channel.ask_for(Check::Probe);
            waker();
        });
    }

    /// What it does last.
    #[inline]
    pub(super) fn end_turn(&mut self) {
        if self.flow.stock.pool.has_idle_buffers() {
            self.flow.channel.note_idle_buffers();
        }
        let (channel, transmitter) = (&self.flow.channel, &self.flow.transmitter);
        channel.errors.write_once(transmitter.responder.errors);
        channel
            .credits
            .write_once(transmitter.responder.credits.held());
    }

    /// Asks to be woken by the next event. False if one may have come already.
    #[inline]
    pub(super) fn park(&mut self) -> bool {
        (self.is_armed || self.flow.qp.arm()) && self.flow.tasks.session.park()
    }

    /// The same while the worker is about to execute a command, and so cannot hear of events. False
    /// also if there is anything else to do.
    #[inline]
    pub(super) fn park_beside_one(&mut self) -> bool {
        let is_idle = self.flow.qp.backlog() == 0
            && self.flow.pending.len() == 0
            && self.flow.transmitter.is_idle()
            && !self.flow.tasks.has_ready();
        // Its own end would be reported too, if it does not block.
        let session = &mut self.flow.tasks.session;
        self.is_armed = is_idle
            && (session.outstanding() == 1 || session.park())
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
        let channel = &self.flow.channel;
        channel.completions.write_once(self.flow.qp.completions());
        if arrived > 0 {
            self.flow.stock.now = channel.clock();
        }
        match self.flow.transmitter.responder.credits.spend(arrived) {
            true => Ok(more),
            false => Err(CloseReason::CreditOverrun),
        }
    }

    /// Begins a round: takes in what the adapter and LIO have finished. Returns whether there may
    /// be more.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        while let Some((buffer, Ticket::DataIn(account))) = self.flow.qp.reap(Op::Write) {
            self.flow.stock.pool.put(buffer, account);
            self.flow.needs_review = true;
        }
        self.collect()?;
        Ok(more)
    }

    /// Ends a round: posts fetches and responses. Returns whether another is due without a wake-up.
    #[inline(always)]
    pub(super) fn transmit(&mut self) -> Result<bool, CloseReason> {
        self.collect()?;
        let has_room = self.flow.transmitter.run(&mut self.flow.qp, |job| {
            if let Job::Respond(ioctx) = job {
                self.flow.stock.recycle(ioctx);
            }
        })?;
        self.flow.qp.flush()?;
        if !has_room {
            self.await_bounce_buffers();
        }

        let is_stalled = !has_room || self.flow.pending.has(Stage::NeedsMemory);
        if is_stalled && !self.is_stalled {
            self.flow.channel.counters.stalls.add(1);
        }
        self.is_stalled = is_stalled;
        Ok(self.flow.tasks.has_ready() || self.flow.needs_review && self.flow.pending.has_held())
    }

    /// Sees to another round soon, if only bounce buffers are lacking.
    #[cold]
    fn await_bounce_buffers(&self) {
        if let (true, Some(retry)) = (self.flow.qp.is_starved(), &self.retry) {
            Log::Request.print(fmt!(
                "{}: waiting for bounce buffers; boot with a larger swiotlb=",
                *self.flow.channel
            ));
            retry.schedule(1);
        }
    }

    /// Moves one request along, the furthest advanced first.
    #[inline(always)]
    pub(super) fn step(&mut self) -> Result<Step, CloseReason> {
        let step = match self.flow.tasks.next_ready() {
            Some(ready) => Step::Ready(ready),
            None if self.flow.pending.len() > 0
                && (self.flow.resume()? || self.flow.review()?) =>
            {
                Step::Done
            }
            None => self.admit()?,
        };
        if let Step::Ready(ready) = &step {
            self.flow.tasks.book(ready);
        }
        Ok(step)
    }

    /// Takes the oldest request off the receive queue.
    #[inline]
    fn admit(&mut self) -> Result<Step, CloseReason> {
        let Some(iu) = self.flow.qp.message() else {
            return Ok(Step::Idle);
        };
        let (tag, request) = match Request::parse(iu, self.immediate_offset) {
            Request::Command(tag, request) => (tag, request),
            Request::TaskManagement(tag, request) => return self.admit_management(tag, request),
            Request::BadCommand(tag, flaw) => return self.reject(tag, flaw, Brief::BadCommand),
            Request::BadRequest(tag, flaw) => {
                return self.reject(tag, flaw, Brief::Code(ResponseCode::InvalidFields))
            }
            Request::Logout => return Err(CloseReason::Logout),
            Request::Runt => return Err(CloseReason::Runt),
        };
        let (task, session) = (ioctx::task(tag, &request), &self.flow.tasks.session);
        if task
            .data
            .is_some_and(|(way, _)| session.is_wrong_direction(task.lun, request.cdb, way))
        {
            return self.reject(tag, Flaw::WrongDirection, Brief::BadCommand);
        }
        trace::command(
            self.flow.channel.id,
            tag,
            task.lun,
            request.opcode(),
            task.data.map_or(0, |data| data.1),
        );
        self.flow.channel.counters.commands.add(1);

        let in_place = match request.data {
            Data::Immediate { offset, .. } if self.flow.qp.can_keep_from(offset) => Some(offset),
            _ => None,
        };
        let Ok(mut command) = self.flow.stock.command(task, &request, in_place.is_some()) else {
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
        let mut is_clear = self.flow.pending.len() == 0
            && !self.flow.tasks.may_hold()
            && !command.needs_fetch()
            && !command.may_be_barrier();
        if is_clear && command.block.operation != Operation::Other {
            self.flow.tasks.accept(&mut command);
            // Other channels wait for a command that has its lock, so it must not lack memory.
            is_clear = command.described == Described::Nothing
                && match self.flow.tasks.lock(&mut command, true) {
                    Ok(is_locked) => is_locked,
                    Err(Busy) => return Ok(self.flow.refuse(command).map(|()| Step::Done)?),
                };
        }
        if is_clear && self.flow.stock.equip(&mut command, false).is_ok() {
            return Ok(self
                .flow
                .tasks
                .submit(command)?
                .map_or(Step::Done, Step::Ready));
        }
        self.flow.enter(command)?;
        Ok(Step::Done)
    }

    #[cold]
    fn admit_management(&mut self, tag: Tag, request: TaskManagement) -> Result<Step, CloseReason> {
        self.flow.qp.release_message();
        let (tmf, name) = ioctx::translate(request.function);
        trace::task_mgmt(self.flow.channel.id, tag, request.lun, name);
        match tmf.map(|tmf| self.flow.stock.task_management(tag, request.lun, tmf)) {
            Some(Ok(ioctx)) => self.flow.enter(ioctx)?,
            Some(Err(_)) => self.flow.answer(tag, Brief::Code(ResponseCode::Failed))?,
            None => self
                .flow
                .answer(tag, Brief::Code(ResponseCode::NotSupported))?,
        }
        Ok(Step::Done)
    }

    /// Answers the oldest request, which has a `flaw`.
    #[cold]
    fn reject(&mut self, tag: Tag, flaw: Flaw, brief: Brief) -> Result<Step, CloseReason> {
        self.flow.qp.release_message();
        self.flow.report(flaw);
        self.flow.answer(tag, brief)?;
        Ok(Step::Done)
    }

    /// Queues the responses of the requests that LIO has finished.
    #[inline(always)]
    fn collect(&mut self) -> Result {
        let mut now = None;
        while let Some(mut ioctx) = self.flow.tasks.next_finished(&mut now) {
            self.flow.needs_review = true;
            if data_in_len(&ioctx).is_none() {
                let is_plain = ioctx.is_plain_success();
                if !is_plain {
                    if let Purpose::Withdrawn(_) = ioctx.purpose {
                        self.flow.transmitter.responder.credits.defer();
                        self.flow.discard(ioctx);
                        continue;
                    }
                    self.flow.tasks.locks.note_response(&ioctx);
                }
                // A receive buffer has to be back before the credit for it is.
                self.flow.return_buffer(&mut ioctx);
                // Most writes need not queue.
                let (transmitter, qp) = (&mut self.flow.transmitter, &mut self.flow.qp);
                if is_plain
                    && transmitter.is_idle()
                    && transmitter.responder.succeed(qp, ioctx.task.tag)?
                {
                    self.flow.stock.recycle(ioctx);
                    continue;
                }
            }
            ioctx.flight.reach(Leg::Response);
            self.flow.transmitter.queue(Job::Respond(ioctx))?;
        }
        Ok(())
    }
}
