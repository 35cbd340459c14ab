// SPDX-License-Identifier: GPL-2.0

//! A channel's resources, and the loop that moves its requests along.
//!
//! ```text
//! receive ─► admit ─► fetch table ─► fetch data ─► LIO ─► collect ─► write data, respond
//! ```

use core::mem;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ioctx::{
        self,
        Command,
        SrptSendIoctx,
        Stock, //
    },
    pool::{
        Pool,
        Shortage, //
    },
    status::{
        CloseReason,
        Counters,
        Status, //
    },
    transmit::{
        data_in_len,
        Brief,
        Fetching,
        Job,
        Transmitter, //
    }, //
};
use crate::{
    bindings::{
        kext::work::{
            jiffies,
            Bell, //
        },
        lio::{
            Outcome,
            Session,
            SessionEvent,
            Tmf, //
        },
        module::{
            log::Log,
            trace, //
        },
        rdma::{
            ConnectRequest,
            Device,
            Handover,
            Op,
            Payload,
            QpEvent,
            QpSizes,
            QueuePair,
            Receives,
            Srq, //
        }, //
    },
    srpt::proto::{
        flaw::Flaw,
        limits::{
            QueueSizes,
            READ_DEPTH, //
        },
        login::Terms,
        request::{
            Data,
            Request,
            Table,
            TaskManagement, //
        },
        response::ResponseCode,
        state::State,
        wire::Tag, //
    }, //
};

/// Rounds of the loop before other work gets a turn.
const ROUNDS: usize = 64;
/// Responses go out together, but not later than this many bytes of commands after them, so that a
/// synchronous backend and the wire work at the same time.
const BURST_BYTES: u32 = 256 << 10;

/// What the worker should do after [`Connection::serve`].
pub(super) enum Next {
    /// Nothing. It will be woken.
    Sleep,
    Again,
}

/// How admitting a request went.
enum Step {
    /// It was taken, and this many bytes were submitted for it.
    Done(u32),
    /// It waits for memory that earlier commands hold.
    Stalled,
    /// There is none, or it waits for its turn.
    Idle,
}

/// The fields are dropped in this order: disconnect, stop the adapter, wait for LIO.
pub(crate) struct Connection {
    qp: QueuePair<()>,
    session: Session<SrptSendIoctx, Payload>,
    transmitter: Transmitter,
    stock: Stock,
    immediate_offset: Option<u16>,
    /// Commands that were admitted, but that LIO has not seen because they need a fetch.
    unsubmitted: u32,
    /// Whether one of them must not be overtaken.
    fenced: bool,
    /// The tags that ABORT TASK is at work on.
    aborting: KVec<Tag>,
    stalled: bool,
    counters: Counters<u64>,
}

impl Connection {
    /// Sets up all but the connection itself. Fails with `EACCES` if the channel's ACL is gone.
    pub(super) fn new(
        channel: &Status,
        device: &Device,
        terms: Terms,
        sizes: QueueSizes,
        srq: Option<Arc<Srq>>,
        on_qp: impl Fn(QpEvent) + Send + Sync + 'static,
        on_session: impl Fn(SessionEvent) + Send + Sync + 'static,
    ) -> Result<KBox<Self>> {
        let own = Receives::Own {
            cache: &channel.shared.request_cache,
            count: sizes.receives,
            len: terms.max_it_iu_len,
            tail: terms.immediate_offset.map(u32::from),
            spare: sizes.receives.saturating_sub(sizes.credits),
        };
        let qp_sizes = QpSizes {
            sends: sizes.sends,
            send_sges: sizes.send_sges,
            completions: sizes.completions,
        };
        let (port, vector) = (channel.identity.port, channel.identity.vector);
        let receives = srq.map_or(own, Receives::Shared);

        let qp = QueuePair::new(device, port, vector, qp_sizes, receives, on_qp)?;
        let session = Session::open(&channel.identity.tpg, &channel.identity.acl, on_session)?;

        let connection = Self {
            qp,
            session,
            transmitter: Transmitter::new(channel.id, sizes.credits, terms.max_ti_iu_len)?,
            stock: Stock::new(Pool::new(&channel.shared, device)),
            immediate_offset: terms.immediate_offset,
            unsubmitted: 0,
            fenced: false,
            aborting: KVec::new(),
            stalled: false,
            counters: Counters::default(),
        };
        Ok(KBox::new(connection, GFP_KERNEL)?)
    }

    /// Accepts `request` with `reply`, and puts `this` into `handover`.
    pub(super) fn accept(
        this: KBox<Self>,
        request: &mut ConnectRequest<'_>,
        reply: &[u8],
        handover: &Arc<Handover<KBox<Self>>>,
        bell: Bell,
    ) -> Result {
        request.accept(this, |this| &mut this.qp, handover, bell, READ_DEPTH, reply)
    }

    /// Does what can be done now. `state` is the channel's, and any change of it wakes the worker.
    pub(super) fn serve(&mut self, channel: &Status, state: State) -> Result<Next, CloseReason> {
        if state == State::Connecting {
            return self.await_establishment(channel);
        }
        if let Some(trim) = channel.take_trim() {
            self.stock.pool.trim(trim);
            if !self.stock.pool.has_idle_buffers() {
                self.stock.free_idle_commands();
            }
        }

        let mut next = Next::Again;
        for _ in 0..ROUNDS {
            if !self.round(channel)? && self.qp.arm() && self.session.park() {
                next = Next::Sleep;
                break;
            }
        }
        if self.stock.pool.has_idle_buffers() {
            channel.note_idle_buffers();
        }
        channel.publish(&self.counters, self.transmitter.credits.held());
        Ok(next)
    }

    /// Requests wait until the channel is live. Their arrival proves that the initiator got our
    /// reply, even if its confirmation is lost.
    #[cold]
    fn await_establishment(&mut self, channel: &Status) -> Result<Next, CloseReason> {
        let more = self.poll()?;
        if self.qp.backlog() > 0 || channel.has_heard_from_peer() {
            self.qp.notify_established();
        }
        Ok(if !more && self.qp.arm() {
            Next::Sleep
        } else {
            Next::Again
        })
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

    /// Runs each stage once, and returns whether another round is due without a wake-up.
    #[inline]
    fn round(&mut self, channel: &Status) -> Result<bool, CloseReason> {
        let mut more = self.poll()?;
        while let Some((buffer, ())) = self.qp.reap(Op::Write) {
            self.stock.pool.put(buffer);
        }
        self.collect()?;

        // A backend may block for each command, so the burst also ends with the timer tick.
        let (start, mut burst) = (jiffies(), 0u32);
        let mut stalled = false;
        loop {
            let step = match self.resume(channel)? {
                Step::Idle => self.admit(channel)?,
                step => step,
            };
            match step {
                Step::Done(bytes) => burst = burst.saturating_add(bytes),
                Step::Stalled | Step::Idle => {
                    stalled = matches!(step, Step::Stalled);
                    break;
                }
            }
            if burst >= BURST_BYTES || jiffies() != start {
                more = true;
                break;
            }
        }
        // What finished just now may have freed the memory that a request waits for.
        more |= self.collect()? && stalled;

        stalled |= !self
            .transmitter
            .run(&mut self.qp, &mut self.stock, &mut self.counters)?;
        self.qp.flush()?;

        if stalled && !self.stalled {
            self.counters.stalls = self.counters.stalls.wrapping_add(1);
        }
        self.stalled = stalled;
        Ok(more)
    }

    /// Takes the oldest request off the receive queue, if it can start now.
    #[inline]
    fn admit(&mut self, channel: &Status) -> Result<Step, CloseReason> {
        let Some(iu) = self.qp.message() else {
            return Ok(Step::Idle);
        };
        // Anything whose order matters waits until LIO has seen all that came before it.
        let must_wait = |ordered| self.unsubmitted > 0 && (ordered || self.fenced);

        let (tag, request) = match Request::parse(iu, self.immediate_offset) {
            Request::Command(_, request) if must_wait(ioctx::is_ordered(request.attribute)) => {
                return Ok(Step::Idle)
            }
            Request::Command(tag, request) => (tag, request),
            Request::TaskManagement(..) if must_wait(true) => return Ok(Step::Idle),
            Request::TaskManagement(tag, request) => return self.manage(channel, tag, request),
            Request::BadCommand(tag, flaw) => {
                report(channel, flaw);
                return self.answer(tag, Brief::BadCommand);
            }
            Request::BadRequest(tag, flaw) => {
                report(channel, flaw);
                return self.answer(tag, Brief::Code(ResponseCode::InvalidFields));
            }
            Request::Logout => return Err(CloseReason::Logout),
            Request::Runt => return Err(CloseReason::Runt),
        };

        let in_place =
            matches!(request.data, Data::Immediate { offset, .. } if self.qp.can_keep_from(offset));
        let (mut command, table) = match self.stock.scsi_command(tag, &request, in_place) {
            Ok(equipped) => equipped,
            Err(Shortage::Limit) => return Ok(Step::Stalled),
            Err(Shortage::Memory) => {
                Log::Request.print(fmt!(
                    "{channel}: answering BUSY: out of memory, or data buffers take half of it"
                ));
                return self.answer(tag, Brief::Busy);
            }
        };
        let opcode = request.cdb.first().copied().unwrap_or(0);
        trace::command(channel.id, tag, request.lun, opcode, command.len());
        self.counters.commands = self.counters.commands.wrapping_add(1);

        let job = match request.data {
            Data::Immediate { offset, .. } if in_place => {
                let data = self.qp.keep_message(offset);
                *command.buffer() = data.map_or(Payload::None, Payload::Immediate);
                return self.submit(command);
            }
            Data::Remote {
                table: Table::External(_),
                ..
            } => {
                self.fenced = command.is_ordered();
                Job::FetchTable(command, table)
            }
            Data::Remote { .. } if command.is_write() => {
                self.fenced = command.is_ordered();
                Job::FetchData(command)
            }
            _ => {
                self.qp.release_message();
                return self.submit(command);
            }
        };
        self.qp.release_message();
        self.unsubmitted = self.unsubmitted.saturating_add(1);
        self.transmitter.queue(job)?;
        Ok(Step::Done(0))
    }

    /// Answers the oldest request without LIO.
    #[cold]
    fn answer(&mut self, tag: Tag, brief: Brief) -> Result<Step, CloseReason> {
        self.qp.release_message();
        self.transmitter.queue(Job::Answer(tag, brief))?;
        Ok(Step::Done(0))
    }

    /// Starts the task management function that is the oldest request.
    #[cold]
    fn manage(
        &mut self,
        channel: &Status,
        tag: Tag,
        request: TaskManagement,
    ) -> Result<Step, CloseReason> {
        let (tmf, name) = ioctx::translate(request.function);
        trace::task_mgmt(channel.id, tag, request.lun, name);
        let Some(tmf) = tmf else {
            return self.answer(tag, Brief::Code(ResponseCode::NotSupported));
        };

        let command = self.aborting.reserve(1, GFP_KERNEL).map_err(Shortage::from);
        let command = command.and_then(|()| self.stock.task_management(tag, request.lun, tmf));
        match command.map(|command| self.session.submit_tmf(command, tag, request.lun, tmf)) {
            Ok(Ok(())) => {
                if let Tmf::AbortTask(victim) = tmf {
                    let _ = self.aborting.push_within_capacity(victim);
                }
                self.qp.release_message();
                Ok(Step::Done(0))
            }
            _ => self.answer(tag, Brief::Code(ResponseCode::Failed)),
        }
    }

    /// Goes on with the oldest command whose fetch has completed.
    #[inline]
    fn resume(&mut self, channel: &Status) -> Result<Step, CloseReason> {
        let fetched = (self.unsubmitted > 0).then(|| self.qp.reap(Op::Read));
        let Some(Some((mut buffer, ()))) = fetched else {
            return Ok(Step::Idle);
        };
        let command = match self.transmitter.fetching.pop().ok_or(EINVAL)? {
            Fetching::Data(mut command) => {
                *command.buffer() = Payload::Pages(buffer);
                command
            }
            Fetching::Table(mut command) => {
                let checked = command.load_table(&mut buffer);
                self.stock.pool.put(buffer);
                if let Err(flaw) = checked {
                    report(channel, flaw);
                    self.unsubmitted = self.unsubmitted.saturating_sub(1);
                    self.transmitter
                        .queue(Job::Answer(command.task.tag, Brief::BadCommand))?;
                    self.stock.recycle(command);
                    return Ok(Step::Done(0));
                }
                if command.is_write() {
                    self.transmitter.queue(Job::FetchData(command))?;
                    return Ok(Step::Done(0));
                }
                command
            }
        };
        self.unsubmitted = self.unsubmitted.saturating_sub(1);
        self.submit(command)
    }

    #[inline]
    fn submit(&mut self, command: Command) -> Result<Step, CloseReason> {
        let (task, len) = (command.task, command.len());
        self.session.submit(command, &task).map_err(|_| EINVAL)?;
        Ok(Step::Done(len))
    }

    /// Queues the responses of the commands that LIO has finished. Returns whether there were any.
    #[inline]
    fn collect(&mut self) -> Result<bool> {
        let mut any = false;
        while let Some(mut command) = self.session.take_finished() {
            any = true;
            if let Some(len) = data_in_len(&command) {
                self.counters.read_bytes = self.counters.read_bytes.wrapping_add(len.into());
            } else {
                // A receive buffer has to be back before the credit for it is.
                match mem::take(command.buffer()) {
                    Payload::Pages(buffer) => self.stock.pool.put(buffer),
                    Payload::Immediate(data) => self.qp.return_message(data),
                    Payload::None => (),
                }
                if !self.conclude(&command) {
                    self.transmitter.credits.defer();
                    self.stock.recycle(command);
                    continue;
                }
            }
            self.transmitter.queue(Job::Respond(command))?;
        }
        Ok(any)
    }

    /// Does the books for a finished command without data-in, and returns whether to respond.
    #[inline]
    fn conclude(&mut self, command: &Command) -> bool {
        match (command.tmf, command.outcome()) {
            (Some(Tmf::AbortTask(victim)), _) => {
                if let Some(index) = self.aborting.iter().position(|&tag| tag == victim) {
                    let _ = self.aborting.remove(index);
                }
            }
            // An initiator that aborts a command expects no response to it. One that resets a LUN
            // may not know which commands that ended, and would wait for them until they time out.
            (None, Outcome::Aborted) => return !self.aborting.contains(&command.task.tag),
            (None, _) if command.is_write() && command.status() == 0 => {
                let written = &mut self.counters.written_bytes;
                *written = written.wrapping_add(command.len().into());
            }
            _ => (),
        }
        true
    }
}

#[cold]
fn report(channel: &Status, flaw: Flaw) {
    Log::Request.print(fmt!("{channel}: bad request: {flaw}"));
}
