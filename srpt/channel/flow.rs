// SPDX-License-Identifier: GPL-2.0

//! The slow path: requests that cannot go to LIO on arrival, and task management.

use core::mem;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    flights::Leg,
    ioctx::{
        Described,
        Ioctx,
        Purpose, //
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
    status::Status,
    stock::Stock,
    tasks::Tasks,
    transmit::Transmitter, //
};
use crate::{
    bindings::{
        lio::{
            TaskAttribute,
            Tmf, //
        },
        module::log::Log,
        rdma::{
            Op,
            Payload,
            QueuePair, //
        }, //
    },
    srpt::{
        backstore::Busy,
        proto::{
            flaw::Flaw,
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

/// The places where a channel's requests can be. The fields are dropped in this order: disconnect
/// and stop the adapter, then wait for LIO.
pub(super) struct Flow {
    pub(super) qp: QueuePair<Ticket>,
    pub(super) tasks: Tasks,
    pub(super) pending: Pending,
    pub(super) transmitter: Transmitter<Job>,
    pub(super) stock: Stock,
    /// Whether something has happened that a held request may have waited for.
    pub(super) needs_review: bool,
    pub(super) channel: Arc<Status>,
}

impl Flow {
    pub(super) fn report(&self, flaw: Flaw) {
        self.channel.counters.failures.add(1);
        Log::Request.print(fmt!("{}: bad request: {flaw}", *self.channel));
    }

    /// Answers a request without LIO.
    #[cold]
    pub(super) fn answer(&mut self, tag: Tag, brief: Brief) -> Result {
        self.transmitter.queue(Job::Answer(tag, brief))
    }

    #[cold]
    pub(super) fn answer_busy(&mut self, tag: Tag) -> Result {
        self.channel.counters.failures.add(1);
        Log::Request.print(fmt!("{}: answering BUSY: out of memory", *self.channel));
        self.answer(tag, Brief::Status(scsi::BUSY))
    }

    /// Makes a new request pending, and takes it as far as it can go.
    #[inline(never)]
    pub(super) fn enter(&mut self, mut ioctx: Ioctx) -> Result {
        self.tasks.accept(&mut ioctx);
        let unit = ioctx.accepted.unit();
        if unit.is_none() {
            ioctx.account = ioctx.account.and(Some(UNMAPPED));
        }
        // LIO checks reservations on arrival, and does not order a passed-through device's commands.
        // Those of an emulated disk it is told not to order.
        ioctx.is_barrier = unit.is_some_and(|unit| match unit.backend.passes_through {
            true => ioctx.access() == Access::Reserve,
            false => matches!(ioctx.task.attribute, TaskAttribute::Ordered),
        });
        let in_turn = unit.is_some_and(|unit| {
            // The check of a path does not wait behind commands that wait for an old channel.
            unit.backend.passes_through
                && !(matches!(ioctx.access(), Access::None | Access::Reserve)
                    && self.tasks.fence.holds(Access::Read, unit.backend.id as u64))
        });
        let index = self.pending.push(ioctx, in_turn)?;
        self.advance(index)
    }

    /// Tries all held requests again, if there is a reason to. Returns whether any has left.
    pub(super) fn review(&mut self) -> Result<bool> {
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
                Ok(()) | Err(Shortage::Limit) => (),
                Err(Shortage::Memory) => {
                    let tag = self.drop_pending(index)?;
                    return self.answer_busy(tag);
                }
            }
        }
        if self.pending.get(index)?.stage() != Stage::Complete {
            return Ok(());
        }

        let is_first = self.pending.may_submit(index) && !self.pending.passes_a_write(index);
        let ioctx = self.pending.get(index)?.ioctx().ok_or(EINVAL)?;
        // Other channels wait for a command that is queued, so nothing of this one may hold it up.
        let is_its_turn = ioctx.range.is_queued()
            || is_first
                && !(ioctx.accepted.unit()).is_some_and(|it| self.tasks.holds(ioctx, it.backend));
        match self.tasks.lock(ioctx, is_its_turn) {
            Ok(true) => self.release(index),
            Ok(false) => Ok(()),
            Err(Busy) => {
                let ioctx = self.pending.remove(index)?.take().ok_or(EINVAL)?;
                self.refuse(ioctx)
            }
        }
    }

    /// Answers a command that could not lock its blocks.
    #[cold]
    pub(super) fn refuse(&mut self, ioctx: Ioctx) -> Result {
        let brief = self
            .what_changed(&ioctx)
            .unwrap_or(Brief::Status(scsi::BUSY));
        let tag = self.cancel(ioctx);
        self.answer(tag, brief)
    }

    /// The answer to a command that has waited, if its LUN has been replaced or reset meanwhile. LIO
    /// could not show the command to a reset that came through another channel.
    fn what_changed(&self, ioctx: &Ioctx) -> Option<Brief> {
        match (
            ioctx.accepted.unit(),
            self.tasks.session.unit(ioctx.task.lun),
        ) {
            (None, None) => None,
            (Some(then), Some(now)) if now.backend == then.backend => {
                (now.resets > then.resets).then_some(Brief::Status(scsi::TASK_ABORTED))
            }
            // A host would repeat the command after TASK ABORTED or BUSY, and so on the new disk.
            _ => Some(Brief::NoSuchLun),
        }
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
        ioctx.flight.reach(Leg::Fetch);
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
    pub(super) fn resume(&mut self) -> Result<bool> {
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
        ioctx.flight.reach(Leg::Core);
        if let Purpose::Management(tmf) = ioctx.purpose {
            return self.manage(ioctx, tmf, index);
        }
        if let Some(brief) = self.what_changed(&ioctx) {
            let tag = self.cancel(ioctx);
            return self.answer(tag, brief);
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
                let held = self.pending.withdraw(earlier, |ioctx| {
                    (ioctx.task.lun, ioctx.task.tag) == (lun, victim)
                });
                let was_held = held.map(|ioctx| self.cancel(ioctx)).is_some();
                if was_held {
                    self.transmitter.responder.credits.defer();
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
                    let tag = self.cancel(ioctx);
                    self.answer(tag, Brief::Status(scsi::TASK_ABORTED))?;
                }
                if let Some(Brief::NoSuchLun) = self.what_changed(&request) {
                    self.stock.recycle(request);
                    return self.answer(tag, Brief::Code(ResponseCode::Failed));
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

    /// Takes back a request that ends before LIO has seen it, and returns its tag.
    fn cancel(&mut self, ioctx: Ioctx) -> Tag {
        self.tasks.count_failure(&ioctx, self.channel.clock());
        self.discard(ioctx)
    }

    /// Takes back a request that will not be a job, and returns its tag.
    pub(super) fn discard(&mut self, mut ioctx: Ioctx) -> Tag {
        let tag = ioctx.task.tag;
        ioctx.range.unlock();
        self.return_buffer(&mut ioctx);
        self.stock.recycle(ioctx);
        self.needs_review = true;
        tag
    }

    #[inline(always)]
    pub(super) fn return_buffer(&mut self, ioctx: &mut Ioctx) {
        match mem::take(ioctx.buffer()) {
            Payload::Pages(buffer) => self.stock.pool.put(buffer, ioctx.account),
            Payload::Immediate(data) => self.qp.return_message(data),
            Payload::None => (),
        }
    }
}
