// SPDX-License-Identifier: GPL-2.0

//! A channel's resources, and the stages that move its requests along.
//!
//! ```text
//! receive ─► admit ─► memory ─► fetch table, data ─► LIO ─► ready ─► collect ─► write, respond
//!                     └─────── pending ────────┘
//! ```
//!
//! No stage waits for anything. Entering a backend is left to the caller of [`Connection::step`].

use core::mem;

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    }, //
};

use super::{
    ioctx::{
        self,
        data_in_len,
        Described,
        Ioctx,
        Purpose,
        Ready, //
    },
    job::{
        Brief,
        Job,
        Ticket, //
    },
    pending::Pending,
    pool::{
        Shortage,
        UNMAPPED, //
    },
    status::{
        CloseReason,
        Counters,
        Status,
        Trim, //
    },
    stock::Stock,
    tasks::Tasks,
    transmit::Transmitter, //
};
use crate::{
    bindings::{
        lio::{
            Outcome,
            Tmf, //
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
        meter::Share,
        proto::{
            flaw::Flaw,
            login::Terms,
            request::{
                self,
                Data,
                Request,
                TaskManagement, //
            },
            response::ResponseCode,
            scsi,
            wire::Tag, //
        },
        rules::{
            fence::Access,
            order::Stage, //
        }, //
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

/// The fields are dropped in this order: disconnect and stop the adapter, then wait for LIO.
pub(crate) struct Connection {
    pub(super) qp: QueuePair<Ticket>,
    tasks: Tasks,
    pending: Pending,
    transmitter: Transmitter<Job>,
    stock: Stock,
    immediate_offset: Option<u16>,
    /// Whether something has happened that a held request may have waited for.
    needs_review: bool,
    /// Whether a completion has been asked for in this turn. If it has come, another turn follows.
    is_armed: bool,
    is_stalled: bool,
    counters: Counters<u64>,
    channel: Arc<Status>,
}

impl Connection {
    pub(super) fn new(
        channel: &Arc<Status>,
        device: &Device,
        qp: QueuePair<Ticket>,
        tasks: Tasks,
        terms: Terms,
        credits: u32,
    ) -> Result<KBox<Self>> {
        let connection = Self {
            qp,
            tasks,
            pending: Pending::new(credits)?,
            transmitter: Transmitter::new(channel.id, credits, terms.max_ti_iu_len)?,
            stock: Stock::new(channel, device)?,
            immediate_offset: terms.immediate_offset,
            needs_review: false,
            is_armed: false,
            is_stalled: false,
            counters: Counters::default(),
            channel: channel.clone(),
        };
        Ok(KBox::new(connection, GFP_KERNEL)?)
    }

    /// Disconnects, and frees all but the requests that LIO has. Returns those, and the count of
    /// their buffers.
    pub(super) fn disconnect(mut self) -> (Tasks, Share) {
        // Stopping the queue pair can take a while, and a new login waits for this.
        self.tasks.abandon();
        self.tasks.wind_down();
        drop(self.qp);
        (self.tasks, self.stock.pool.into_share())
    }

    /// Requests wait until the channel is live. Their arrival proves that the initiator got our
    /// reply, even if its confirmation is lost. Returns whether the worker may sleep.
    #[cold]
    pub(super) fn await_establishment(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        if self.qp.backlog() > 0 || self.channel.has_heard_from_peer() {
            self.qp.notify_established();
        }
        Ok(!more && self.qp.arm())
    }

    /// What a worker does first after it has been woken.
    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.is_armed = false;
        self.needs_review = true;
        if let Some(trim) = self.channel.take_trim() {
            let freed = self.stock.pool.trim(trim);
            if trim == Trim::All {
                self.channel.shared.reclaimed.add(freed as u64, Relaxed);
            }
            if !self.stock.pool.has_idle_buffers() {
                self.stock.free_idle_requests();
            }
        }
    }

    /// What it does last.
    #[inline]
    pub(super) fn end_turn(&mut self) {
        if self.stock.pool.has_idle_buffers() {
            self.channel.note_idle_buffers();
        }
        self.counters.errors = self.transmitter.errors;
        self.channel
            .publish(&self.counters, self.transmitter.credits.held());
    }

    /// Asks to be woken by the next event. False if one may have come already.
    #[inline]
    pub(super) fn park(&mut self) -> bool {
        (self.is_armed || self.qp.arm()) && self.tasks.session.park()
    }

    /// The same while the worker is about to execute a command, and so cannot hear of events. False
    /// also if there is anything else to do.
    #[inline]
    pub(super) fn park_beside_one(&mut self) -> bool {
        let is_idle = self.qp.backlog() == 0
            && self.pending.len() == 0
            && self.transmitter.is_idle()
            && !self.tasks.has_ready();
        // Its own end would be reported too, if it does not block.
        let session = &mut self.tasks.session;
        self.is_armed = is_idle
            && (session.outstanding() == 1 || session.park())
            && self.qp.flush().is_ok()
            && self.qp.arm();
        self.is_armed
    }

    /// Takes in completions, and returns whether there may be more.
    #[inline]
    fn poll(&mut self) -> Result<bool, CloseReason> {
        let before = self.qp.backlog();
        let more = self.qp.poll().map_err(CloseReason::Completion)?;
        let arrived = self.qp.backlog().wrapping_sub(before) as u32;
        match self.transmitter.credits.spend(arrived) {
            true => Ok(more),
            false => Err(CloseReason::CreditOverrun),
        }
    }

    /// Begins a round: takes in what the adapter and LIO have finished. Returns whether there may
    /// be more.
    #[inline]
    pub(super) fn receive(&mut self) -> Result<bool, CloseReason> {
        let more = self.poll()?;
        while let Some((buffer, Ticket::DataIn(account))) = self.qp.reap(Op::Write) {
            self.stock.pool.put(buffer, account);
            self.needs_review = true;
        }
        self.collect()?;
        Ok(more)
    }

    /// Ends a round: posts fetches and responses. Returns whether another is due without a wake-up.
    #[inline]
    pub(super) fn transmit(&mut self) -> Result<bool, CloseReason> {
        self.collect()?;
        let has_room = self.transmitter.run(&mut self.qp, |job| {
            if let Job::Respond(ioctx) = job {
                self.stock.recycle(ioctx);
            }
        })?;
        self.qp.flush()?;

        let is_stalled = !has_room || self.pending.has(Stage::NeedsMemory);
        if is_stalled && !self.is_stalled {
            self.counters.stalls = self.counters.stalls.wrapping_add(1);
        }
        self.is_stalled = is_stalled;
        Ok(self.tasks.has_ready() || self.needs_review && self.pending.has_held())
    }

    /// Moves one request along, the furthest advanced first.
    #[inline]
    pub(super) fn step(&mut self) -> Result<Step, CloseReason> {
        let mut step = match self.tasks.next_ready() {
            Some(ready) => Step::Ready(ready),
            None if self.pending.len() > 0 && (self.resume()? || self.review()?) => Step::Done,
            None => self.admit()?,
        };
        if let Step::Ready(ready) = &mut step {
            self.tasks.book(ready);
        }
        Ok(step)
    }

    /// Takes the oldest request off the receive queue.
    #[inline]
    fn admit(&mut self) -> Result<Step, CloseReason> {
        let Some(iu) = self.qp.message() else {
            return Ok(Step::Idle);
        };
        let (tag, request) = match Request::parse(iu, self.immediate_offset) {
            Request::Command(tag, request) if self.is_wrong_direction(&request) => {
                return self.reject(tag, Flaw::WrongDirection, Brief::BadCommand)
            }
            Request::Command(tag, request) => (tag, request),
            Request::TaskManagement(tag, request) => return self.admit_management(tag, request),
            Request::BadCommand(tag, flaw) => return self.reject(tag, flaw, Brief::BadCommand),
            Request::BadRequest(tag, flaw) => {
                return self.reject(tag, flaw, Brief::Code(ResponseCode::InvalidFields))
            }
            Request::Logout => return Err(CloseReason::Logout),
            Request::Runt => return Err(CloseReason::Runt),
        };
        trace::command(
            self.channel.id,
            tag,
            request.lun,
            request.opcode(),
            request.data.len(),
        );
        self.counters.commands = self.counters.commands.wrapping_add(1);

        let in_place = match request.data {
            Data::Immediate { offset, .. } if self.qp.can_keep_from(offset) => Some(offset),
            _ => None,
        };
        let Ok(mut command) = self.stock.command(tag, &request, in_place.is_some()) else {
            self.qp.release_message();
            return self
                .answer_busy(tag)
                .map(|()| Step::Done)
                .map_err(Into::into);
        };
        match in_place.and_then(|offset| self.qp.keep_message(offset)) {
            Some(data) => *command.buffer() = Payload::Immediate(data),
            None => self.qp.release_message(),
        }

        // Most commands have nothing to wait for.
        let is_clear = self.pending.len() == 0 && !self.tasks.may_hold() && !command.needs_fetch();
        if is_clear && self.stock.equip(&mut command, false).is_ok() {
            return Ok(self.tasks.submit(command)?.map_or(Step::Done, Step::Ready));
        }
        self.enter(command)?;
        Ok(Step::Done)
    }

    #[inline]
    fn is_wrong_direction(&self, request: &request::Command<'_>) -> bool {
        let session = &self.tasks.session;
        let direction = request.data.direction().map(ioctx::direction);
        direction.is_some_and(|direction| {
            session.is_wrong_direction(request.lun, request.cdb, direction)
        })
    }

    #[cold]
    fn admit_management(&mut self, tag: Tag, request: TaskManagement) -> Result<Step, CloseReason> {
        self.qp.release_message();
        let (tmf, name) = ioctx::translate(request.function);
        trace::task_mgmt(self.channel.id, tag, request.lun, name);
        match tmf.map(|tmf| self.stock.task_management(tag, request.lun, tmf)) {
            Some(Ok(ioctx)) => self.enter(ioctx)?,
            Some(Err(_)) => self.answer(tag, Brief::Code(ResponseCode::Failed))?,
            None => self.answer(tag, Brief::Code(ResponseCode::NotSupported))?,
        }
        Ok(Step::Done)
    }

    /// Answers the oldest request, which has a `flaw`.
    #[cold]
    fn reject(&mut self, tag: Tag, flaw: Flaw, brief: Brief) -> Result<Step, CloseReason> {
        self.qp.release_message();
        self.report(flaw);
        self.answer(tag, brief)?;
        Ok(Step::Done)
    }

    fn report(&self, flaw: Flaw) {
        Log::Request.print(fmt!("{}: bad request: {flaw}", *self.channel));
    }

    /// Answers a request without LIO.
    #[cold]
    fn answer(&mut self, tag: Tag, brief: Brief) -> Result {
        self.transmitter.queue(Job::Answer(tag, brief))
    }

    #[cold]
    fn answer_busy(&mut self, tag: Tag) -> Result {
        Log::Request.print(fmt!("{}: answering BUSY: out of memory", *self.channel));
        self.answer(tag, Brief::Status(scsi::BUSY))
    }

    /// Makes a new request pending, and takes it as far as it can go.
    #[inline(never)]
    fn enter(&mut self, mut ioctx: Ioctx) -> Result {
        let unit = self.tasks.session.unit(ioctx.task.lun);
        if unit.is_none() {
            ioctx.account = ioctx.account.and(Some(UNMAPPED));
        }
        let in_turn = unit.is_some_and(|unit| {
            // The check of a path does not wait behind commands that wait for an old channel.
            let is_fenced = self.tasks.fence.holds(Access::Read, unit.backend.id as u64);
            unit.backend.passes_through
                && !(is_fenced && matches!(ioctx.access(), Access::None | Access::Reserve))
        });
        let index = self.pending.push(ioctx, unit, in_turn)?;
        self.advance(index)
    }

    /// Tries all held requests again, if there is a reason to. Returns whether any has left.
    fn review(&mut self) -> Result<bool> {
        if !mem::take(&mut self.needs_review) || !self.pending.has_held() {
            return Ok(false);
        }
        let (before, mut index) = (self.pending.len(), 0);
        while index < self.pending.len() {
            // Task management also takes out requests before it.
            let later = self.pending.len() - index - 1;
            self.advance(index)?;
            index = self.pending.len() - later;
        }
        Ok(self.pending.len() < before)
    }

    /// Takes a pending request as far as it can go.
    fn advance(&mut self, index: usize) -> Result {
        if self.pending.get(index)?.stage() == Stage::NeedsMemory {
            match self.equip(index) {
                Ok(()) => (),
                Err(Shortage::Limit) => self.pending.get(index)?.was_held = true,
                Err(Shortage::Memory) => {
                    let tag = self.drop_pending(index)?;
                    return self.answer_busy(tag);
                }
            }
        }
        if self.pending.get(index)?.stage() != Stage::Complete {
            return Ok(());
        }

        let is_its_turn = self.pending.may_submit(index);
        let entry = self.pending.get(index)?;
        let (lun, access) = entry
            .ioctx()
            .map(|ioctx| (ioctx.task.lun, ioctx.access()))
            .ok_or(EINVAL)?;
        let unit = entry.unit.or_else(|| self.tasks.session.unit(lun));
        if !is_its_turn || unit.is_some_and(|unit| self.tasks.holds(access, lun, unit.backend)) {
            entry.was_held = true;
            return Ok(());
        }
        self.release(index)
    }

    /// Gets the memory for a pending request, and starts its fetch if it needs one.
    fn equip(&mut self, index: usize) -> Result<(), Shortage> {
        let is_its_turn = self.pending.may_take_memory(index);
        let entry = self.pending.get(index).map_err(|_| Shortage::Memory)?;
        let ioctx = entry.ioctx().ok_or(Shortage::Memory)?;
        if ioctx.account.is_some() && !is_its_turn {
            return Err(Shortage::Limit);
        }
        self.stock.equip(ioctx, true)?;
        let table = (ioctx.described == Described::Table)
            .then(|| self.stock.table_buffer(ioctx))
            .transpose()?;

        let ioctx = entry.take().ok_or(Shortage::Memory)?;
        let job = match table {
            Some(_) => Job::FetchTable(ioctx, table),
            None if ioctx.needs_fetch() => Job::FetchData(ioctx),
            None => {
                entry.complete(ioctx);
                return Ok(());
            }
        };
        self.transmitter.queue(job).map_err(|_| Shortage::Memory)
    }

    /// Goes on with the oldest command whose fetch has completed, and returns whether there was one.
    fn resume(&mut self) -> Result<bool> {
        let ioctx = match self.qp.reap(Op::Read) {
            Some((buffer, Ticket::DataOut(mut ioctx))) => {
                *ioctx.buffer() = Payload::Pages(buffer);
                ioctx
            }
            Some((mut buffer, Ticket::Table(mut ioctx))) => {
                let checked = ioctx.load_table(&mut buffer);
                self.stock.pool.put(buffer, None);
                if let Err(flaw) = checked {
                    self.report(flaw);
                    self.pending.remove(self.pending.find(&ioctx)?)?;
                    let tag = self.discard(ioctx);
                    return self.answer(tag, Brief::BadCommand).map(|()| true);
                }
                if ioctx.needs_fetch() {
                    return self.transmitter.queue(Job::FetchData(ioctx)).map(|()| true);
                }
                ioctx
            }
            _ => return Ok(false),
        };
        let index = self.pending.find(&ioctx)?;
        self.pending.get(index)?.complete(ioctx);
        self.needs_review = true;
        self.advance(index).map(|()| true)
    }

    /// Gives a pending request to LIO.
    fn release(&mut self, index: usize) -> Result {
        let mut entry = self.pending.remove(index)?;
        let ioctx = entry.take().ok_or(EINVAL)?;
        if let Purpose::Management(tmf) = ioctx.purpose {
            return self.manage(ioctx, tmf, index);
        }
        // LIO could not show a command to a reset that came through another channel while it waited.
        let was_reset = entry.was_held
            && entry.unit.is_some_and(|then| {
                let now = self.tasks.session.unit(ioctx.task.lun);
                now.is_some_and(|now| now.backend == then.backend && now.resets > then.resets)
            });
        if was_reset {
            let tag = self.discard(ioctx);
            return self.answer(tag, Brief::Status(scsi::TASK_ABORTED));
        }
        self.tasks.submit_and_keep(ioctx)
    }

    /// Carries out task management: on the commands that wait in the driver, and then in LIO.
    /// `earlier` pending requests arrived before it.
    #[cold]
    fn manage(&mut self, request: Ioctx, tmf: Tmf, mut earlier: usize) -> Result {
        let (tag, lun) = (request.task.tag, request.task.lun);
        match tmf {
            Tmf::AbortTask(victim) => {
                self.collect()?;
                let held = self.pending.withdraw(earlier, |ioctx| {
                    (ioctx.task.lun, ioctx.task.tag) == (lun, victim)
                });
                let was_held = held.map(|ioctx| self.discard(ioctx)).is_some();
                if was_held {
                    self.transmitter.credits.defer();
                }
                if was_held || self.tasks.withdraw(lun, victim) {
                    self.stock.recycle(request);
                    return self.answer(tag, Brief::Code(ResponseCode::Complete));
                }
            }
            Tmf::LunReset => {
                while let Some(ioctx) = self
                    .pending
                    .withdraw(earlier, |ioctx| ioctx.task.lun == lun)
                {
                    earlier -= 1;
                    let tag = self.discard(ioctx);
                    self.answer(tag, Brief::Status(scsi::TASK_ABORTED))?;
                }
            }
            // LIO supports none of these.
            Tmf::AbortTaskSet | Tmf::ClearTaskSet | Tmf::ClearAca => (),
        }
        self.tasks
            .submit_tmf(request, tmf)
            .or_else(|_| self.answer(tag, Brief::Code(ResponseCode::Failed)))
    }

    /// Ends a pending request that is not being fetched, and returns its tag.
    fn drop_pending(&mut self, index: usize) -> Result<Tag> {
        let ioctx = self.pending.remove(index)?.take().ok_or(EINVAL)?;
        Ok(self.discard(ioctx))
    }

    /// Takes back a request that will not be a job, and returns its tag.
    fn discard(&mut self, mut ioctx: Ioctx) -> Tag {
        let tag = ioctx.task.tag;
        self.return_buffer(&mut ioctx);
        self.stock.recycle(ioctx);
        self.needs_review = true;
        tag
    }

    #[inline(always)]
    fn return_buffer(&mut self, ioctx: &mut Ioctx) {
        match mem::take(ioctx.buffer()) {
            Payload::Pages(buffer) => self.stock.pool.put(buffer, ioctx.account),
            Payload::Immediate(data) => self.qp.return_message(data),
            Payload::None => (),
        }
    }

    /// Queues the responses of the requests that LIO has finished.
    #[inline(always)]
    fn collect(&mut self) -> Result {
        while let Some(mut ioctx) = self.tasks.next_finished() {
            self.needs_review = true;
            if let Some(len) = data_in_len(&ioctx) {
                self.counters.read_bytes = self.counters.read_bytes.wrapping_add(len.into());
            } else if self.tasks.is_to_be_answered(&ioctx) {
                if ioctx.is_write()
                    && matches!(ioctx.outcome(), Outcome::Status)
                    && ioctx.status() == scsi::GOOD
                {
                    let written = &mut self.counters.written_bytes;
                    *written = written.wrapping_add(ioctx.len().into());
                }
                // A receive buffer has to be back before the credit for it is.
                self.return_buffer(&mut ioctx);
            } else {
                self.transmitter.credits.defer();
                self.discard(ioctx);
                continue;
            }
            self.transmitter.queue(Job::Respond(ioctx))?;
        }
        Ok(())
    }
}
