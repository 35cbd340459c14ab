// SPDX-License-Identifier: GPL-2.0

//! The requests of a channel that have left the receive queue, and that LIO has not seen.
//!
//! Nothing waits in the receive queue. So a request that is held up stops no other, and a shared
//! queue gets its buffers back at once.

use core::mem;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    send::{
        SendList,
        SendWork,
        ShortRsp,
        WrContext, //
    },
    session::ChannelSession, //
};
use crate::{
    bindings::{
        module::log::Log,
        rdma::{
            Op,
            Payload,
            QueuePair, //
        },
        scsi::{
            self,
            TaskAttribute,
            Tmf, //
        }, //
    },
    srpt::{
        backstore::Busy,
        cmd::{
            BufferError,
            CmdKind,
            CmdPool,
            DescFormat,
            Ioctx,
            UNMAPPED, //
        },
        nexus::ChannelInfo,
        policy::{
            fence::Access,
            order::{
                Class,
                Place,
                Stage, //
            }, //
        },
        proto::{
            error::ParseError,
            response::ResponseCode,
            wire::Tag, //
        },
        stats::Leg, //
    }, //
};

/// Where a request is.
enum Whereabouts {
    NeedsMemory(Ioctx),
    /// With the transmitter or the queue pair.
    Fetching,
    Complete(Ioctx),
}

pub(super) struct Entry {
    serial: u32,
    lun: u64,
    class: Class,
    whereabouts: Whereabouts,
}

impl Entry {
    fn place(&self) -> Place {
        let stage = match self.whereabouts {
            Whereabouts::NeedsMemory(_) => Stage::NeedsMemory,
            Whereabouts::Fetching => Stage::Fetching,
            Whereabouts::Complete(_) => Stage::Complete,
        };
        Place {
            lun: self.lun,
            class: self.class,
            stage,
        }
    }

    pub(super) fn stage(&self) -> Stage {
        self.place().stage
    }

    pub(super) fn ioctx(&mut self) -> Option<&mut Ioctx> {
        match &mut self.whereabouts {
            Whereabouts::NeedsMemory(ioctx) | Whereabouts::Complete(ioctx) => Some(ioctx),
            Whereabouts::Fetching => None,
        }
    }

    /// Gives the request up, and counts it as being fetched.
    pub(super) fn take(&mut self) -> Option<Ioctx> {
        match mem::replace(&mut self.whereabouts, Whereabouts::Fetching) {
            Whereabouts::NeedsMemory(ioctx) | Whereabouts::Complete(ioctx) => Some(ioctx),
            Whereabouts::Fetching => None,
        }
    }

    pub(super) fn complete(&mut self, ioctx: Ioctx) {
        ioctx.inflight.reach(Leg::Order);
        self.whereabouts = Whereabouts::Complete(ioctx);
    }
}

/// Oldest first. Each stands for a credit, so there is always room.
pub(super) struct WaitList {
    entries: KVVec<Entry>,
    next_serial: u32,
}

impl WaitList {
    pub(super) fn new(credits: u32) -> Result<Self> {
        Ok(Self {
            entries: KVVec::with_capacity(credits as usize, GFP_KERNEL)?,
            next_serial: 0,
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
    }

    pub(super) fn get(&mut self, index: usize) -> Result<&mut Entry> {
        self.entries.get_mut(index).ok_or(EINVAL)
    }

    /// Adds a request that has no memory yet, and returns its index. `in_turn` says whether it must
    /// not pass any other of its LUN.
    pub(super) fn push(&mut self, mut ioctx: Ioctx, in_turn: bool) -> Result<usize> {
        self.next_serial = self.next_serial.wrapping_add(1);
        ioctx.serial = self.next_serial;
        ioctx.inflight.reach(Leg::Memory);
        let class = match (ioctx.kind, ioctx.task.attribute) {
            (CmdKind::Tmr(_), _) => Class::Management,
            _ if in_turn => Class::InTurn,
            (_, TaskAttribute::Simple) => Class::Simple,
            (_, TaskAttribute::HeadOfQueue) => Class::HeadOfQueue,
            (_, TaskAttribute::Ordered | TaskAttribute::Aca) => Class::Ordered,
        };
        let index = self.len();
        self.entries.push_within_capacity(Entry {
            serial: ioctx.serial,
            lun: ioctx.task.lun,
            class,
            whereabouts: Whereabouts::NeedsMemory(ioctx),
        })?;
        Ok(index)
    }

    /// The index of a request that has come back from a fetch.
    pub(super) fn find(&self, ioctx: &Ioctx) -> Result<usize> {
        self.entries
            .iter()
            .position(|entry| entry.serial == ioctx.serial)
            .ok_or(EINVAL)
    }

    pub(super) fn remove(&mut self, index: usize) -> Result<Entry> {
        Ok(self.entries.remove(index)?)
    }

    /// Removes the oldest request before `end` that is not being fetched and that `select` chooses.
    pub(super) fn withdraw(
        &mut self,
        end: usize,
        select: impl Fn(&Ioctx) -> bool,
    ) -> Option<Ioctx> {
        let mut entries = self.entries.iter_mut().take(end);
        let index = entries.position(|entry| entry.ioctx().is_some_and(|ioctx| select(ioctx)))?;
        self.remove(index).ok()?.take()
    }

    /// The places of a request and of those before it, nearest first: that one usually decides.
    fn places(&self, index: usize) -> Option<(Place, impl Iterator<Item = Place> + '_)> {
        let (this, earlier) = self.entries.get(..=index)?.split_last()?;
        Some((this.place(), earlier.iter().rev().map(Entry::place)))
    }

    pub(super) fn may_take_memory(&self, index: usize) -> bool {
        self.places(index)
            .is_some_and(|(this, earlier)| this.may_take_memory(earlier))
    }

    pub(super) fn may_submit(&self, index: usize) -> bool {
        self.places(index)
            .is_some_and(|(this, earlier)| this.may_submit(earlier))
    }

    /// Whether a write would pass an earlier one of its LUN that has its data too, but has yet to be
    /// queued on its backstore. That one could land on top of it.
    pub(super) fn passes_a_write(&mut self, index: usize) -> bool {
        let Some((this, earlier)) = self
            .entries
            .get_mut(..=index)
            .and_then(<[_]>::split_last_mut)
        else {
            return false;
        };
        let is_write = |ioctx: &mut Ioctx| ioctx.block.extent.blocks() > 0;
        this.class == Class::Simple
            && this.ioctx().is_some_and(is_write)
            && earlier.iter_mut().any(|other| {
                other.lun == this.lun && other.ioctx().is_some_and(|it| it.range.is_held())
            })
    }

    /// Whether any request is at `stage`.
    #[inline]
    pub(super) fn has(&self, stage: Stage) -> bool {
        self.entries.iter().any(|entry| entry.stage() == stage)
    }

    /// Whether any request waits for something other than its own fetch.
    #[inline]
    pub(super) fn has_held(&self) -> bool {
        self.entries
            .iter()
            .any(|entry| entry.stage() != Stage::Fetching)
    }
}

/// The places where a channel's requests can be. The fields are dropped in this order: disconnect
/// and stop the adapter, then wait for LIO.
pub(super) struct Flow {
    pub(super) qp: QueuePair<WrContext>,
    pub(super) tasks: ChannelSession,
    pub(super) wait_list: WaitList,
    pub(super) send_list: SendList<SendWork>,
    pub(super) cmds: CmdPool,
    /// Whether something has happened that a held request may have waited for.
    pub(super) retry_waiting: bool,
    pub(super) info: Arc<ChannelInfo>,
}

impl Flow {
    pub(super) fn report(&self, error: ParseError) {
        self.info.counters.failures.add(1);
        Log::Request.print(fmt!("{}: bad request: {error}", *self.info));
    }

    /// Answers a request without LIO.
    #[cold]
    pub(super) fn answer(&mut self, tag: Tag, rsp: ShortRsp) -> Result {
        self.send_list.queue(SendWork::Answer(tag, rsp))
    }

    #[cold]
    pub(super) fn answer_busy(&mut self, tag: Tag) -> Result {
        self.info.counters.failures.add(1);
        Log::Request.print(fmt!("{}: answering BUSY: out of memory", *self.info));
        self.answer(tag, ShortRsp::Status(scsi::BUSY))
    }

    /// Makes a new request pending, and takes it as far as it can go.
    #[inline(never)]
    pub(super) fn enter(&mut self, mut ioctx: Ioctx) -> Result {
        self.tasks.accept(&mut ioctx);
        let lun_info = ioctx.accepted.lun_info();
        if lun_info.is_none() {
            ioctx.charged_lun = ioctx.charged_lun.and(Some(UNMAPPED));
        }
        // LIO checks reservations on arrival, and does not order a passed-through device's commands.
        // Those of an emulated disk it is told not to order.
        ioctx.is_barrier = lun_info.is_some_and(|lun_info| match lun_info.backend.passes_through {
            true => ioctx.access() == Access::Reserve,
            false => matches!(ioctx.task.attribute, TaskAttribute::Ordered),
        });
        let in_turn = lun_info.is_some_and(|lun_info| {
            // The check of a path does not wait behind commands that wait for an old channel.
            lun_info.backend.passes_through
                && !(matches!(ioctx.access(), Access::None | Access::Reserve)
                    && self
                        .tasks
                        .fence
                        .holds(Access::Read, lun_info.backend.id as u64))
        });
        let index = self.wait_list.push(ioctx, in_turn)?;
        self.advance(index)
    }

    /// Tries all held requests again, if there is a reason to. Returns whether any has left.
    pub(super) fn process_wait_list(&mut self) -> Result<bool> {
        if !mem::take(&mut self.retry_waiting) || !self.wait_list.has_held() {
            return Ok(false);
        }
        let (before, mut index) = (self.wait_list.len(), 0);
        while index < self.wait_list.len() {
            // Task management also takes out requests before it.
            let later = self.wait_list.len() - index - 1;
            self.advance(index)?;
            index = self.wait_list.len() - later;
        }
        Ok(self.wait_list.len() < before)
    }

    /// Takes a pending request as far as it can go.
    fn advance(&mut self, index: usize) -> Result {
        if self.wait_list.get(index)?.stage() == Stage::NeedsMemory {
            match self.alloc_data(index) {
                Ok(()) | Err(BufferError::Limit) => (),
                Err(BufferError::Memory) => {
                    let tag = self.drop_pending(index)?;
                    return self.answer_busy(tag);
                }
            }
        }
        if self.wait_list.get(index)?.stage() != Stage::Complete {
            return Ok(());
        }

        let is_first = self.wait_list.may_submit(index) && !self.wait_list.passes_a_write(index);
        let ioctx = self.wait_list.get(index)?.ioctx().ok_or(EINVAL)?;
        // Other channels wait for a command that is queued, so nothing of this one may hold it up.
        let is_its_turn = ioctx.range.is_queued()
            || is_first
                && !(ioctx.accepted.lun_info())
                    .is_some_and(|it| self.tasks.holds(ioctx, it.backend));
        match self.tasks.lock(ioctx, is_its_turn) {
            Ok(true) => self.submit_waiting(index),
            Ok(false) => Ok(()),
            Err(Busy) => {
                let ioctx = self.wait_list.remove(index)?.take().ok_or(EINVAL)?;
                self.refuse(ioctx)
            }
        }
    }

    /// Answers a command that could not lock its blocks.
    #[cold]
    pub(super) fn refuse(&mut self, ioctx: Ioctx) -> Result {
        let rsp = self
            .what_changed(&ioctx)
            .unwrap_or(ShortRsp::Status(scsi::BUSY));
        let tag = self.cancel(ioctx);
        self.answer(tag, rsp)
    }

    /// The answer to a command that has waited, if its LUN has been replaced or reset meanwhile. LIO
    /// could not show the command to a reset that came through another channel.
    fn what_changed(&self, ioctx: &Ioctx) -> Option<ShortRsp> {
        match (
            ioctx.accepted.lun_info(),
            self.tasks.session.lun_info(ioctx.task.lun),
        ) {
            (None, None) => None,
            (Some(then), Some(now)) if now.backend == then.backend => {
                (now.resets > then.resets).then_some(ShortRsp::Status(scsi::TASK_ABORTED))
            }
            // A host would repeat the command after TASK ABORTED or BUSY, and so on the new disk.
            _ => Some(ShortRsp::NoSuchLun),
        }
    }

    /// Gets the memory for a pending request, and starts its fetch if it needs one.
    fn alloc_data(&mut self, index: usize) -> Result<(), BufferError> {
        let is_its_turn = self.wait_list.may_take_memory(index);
        let entry = self.wait_list.get(index).map_err(|_| BufferError::Memory)?;
        let ioctx = entry.ioctx().ok_or(BufferError::Memory)?;
        if ioctx.charged_lun.is_some() && !is_its_turn {
            return Err(BufferError::Limit);
        }
        self.cmds.alloc_data(ioctx, true)?;
        let table = (ioctx.desc_format == DescFormat::Table)
            .then(|| self.cmds.table_buffer(ioctx))
            .transpose()?;

        let ioctx = entry.take().ok_or(BufferError::Memory)?;
        ioctx.inflight.reach(Leg::Fetch);
        let work = match table {
            Some(_) => SendWork::FetchTable(ioctx, table),
            None if ioctx.needs_fetch() => SendWork::FetchData(ioctx),
            None => {
                entry.complete(ioctx);
                return Ok(());
            }
        };
        self.send_list.queue(work).map_err(|_| BufferError::Memory)
    }

    /// Goes on with the oldest command whose fetch has completed, and returns whether there was one.
    pub(super) fn resume(&mut self) -> Result<bool> {
        let ioctx = match self.qp.reap(Op::Read) {
            Some((buffer, WrContext::DataOut(mut ioctx))) => {
                *ioctx.buffer() = Payload::Pages(buffer);
                ioctx
            }
            Some((mut buffer, WrContext::Table(mut ioctx))) => {
                let checked = ioctx.load_table(&mut buffer);
                self.cmds.buffers.put(buffer, None);
                if let Err(error) = checked {
                    self.report(error);
                    self.wait_list.remove(self.wait_list.find(&ioctx)?)?;
                    let tag = self.discard(ioctx);
                    return self.answer(tag, ShortRsp::BadCommand).map(|()| true);
                }
                if ioctx.needs_fetch() {
                    return self
                        .send_list
                        .queue(SendWork::FetchData(ioctx))
                        .map(|()| true);
                }
                ioctx
            }
            _ => return Ok(false),
        };
        let index = self.wait_list.find(&ioctx)?;
        self.wait_list.get(index)?.complete(ioctx);
        self.retry_waiting = true;
        self.advance(index).map(|()| true)
    }

    /// Gives a pending request to LIO.
    fn submit_waiting(&mut self, index: usize) -> Result {
        let mut entry = self.wait_list.remove(index)?;
        let ioctx = entry.take().ok_or(EINVAL)?;
        ioctx.inflight.reach(Leg::Core);
        if let CmdKind::Tmr(tmf) = ioctx.kind {
            return self.submit_tmr(ioctx, tmf, index);
        }
        if let Some(rsp) = self.what_changed(&ioctx) {
            let tag = self.cancel(ioctx);
            return self.answer(tag, rsp);
        }
        self.tasks.submit_and_keep(ioctx)
    }

    /// Carries out task management: on the commands that wait in the driver, and then in LIO.
    /// `earlier` pending requests arrived before it.
    #[cold]
    fn submit_tmr(&mut self, request: Ioctx, tmf: Tmf, mut earlier: usize) -> Result {
        let (tag, lun) = (request.task.tag, request.task.lun);
        match tmf {
            Tmf::AbortTask(victim) => {
                let held = self.wait_list.withdraw(earlier, |ioctx| {
                    (ioctx.task.lun, ioctx.task.tag) == (lun, victim)
                });
                let was_held = held.map(|ioctx| self.cancel(ioctx)).is_some();
                if was_held {
                    self.send_list.responder.credits.defer();
                }
                if was_held || self.tasks.withdraw(lun, victim) {
                    self.cmds.recycle(request);
                    return self.answer(tag, ShortRsp::Code(ResponseCode::Complete));
                }
            }
            Tmf::LunReset => {
                while let Some(ioctx) = self
                    .wait_list
                    .withdraw(earlier, |ioctx| ioctx.task.lun == lun)
                {
                    earlier -= 1;
                    let tag = self.cancel(ioctx);
                    self.answer(tag, ShortRsp::Status(scsi::TASK_ABORTED))?;
                }
                if let Some(ShortRsp::NoSuchLun) = self.what_changed(&request) {
                    self.cmds.recycle(request);
                    return self.answer(tag, ShortRsp::Code(ResponseCode::Failed));
                }
            }
            // LIO supports none of these.
            Tmf::AbortTaskSet | Tmf::ClearTaskSet | Tmf::ClearAca => (),
        }
        self.tasks
            .submit_tmf(request, tmf)
            .or_else(|_| self.answer(tag, ShortRsp::Code(ResponseCode::Failed)))
    }

    /// Ends a pending request that is not being fetched, and returns its tag.
    fn drop_pending(&mut self, index: usize) -> Result<Tag> {
        let ioctx = self.wait_list.remove(index)?.take().ok_or(EINVAL)?;
        Ok(self.discard(ioctx))
    }

    /// Takes back a request that ends before LIO has seen it, and returns its tag.
    fn cancel(&mut self, ioctx: Ioctx) -> Tag {
        self.tasks.count_failure(&ioctx, self.info.clock());
        self.discard(ioctx)
    }

    /// Takes back a request that will not be a job, and returns its tag.
    pub(super) fn discard(&mut self, mut ioctx: Ioctx) -> Tag {
        let tag = ioctx.task.tag;
        ioctx.range.unlock();
        self.return_buffer(&mut ioctx);
        self.cmds.recycle(ioctx);
        self.retry_waiting = true;
        tag
    }

    #[inline(always)]
    pub(super) fn return_buffer(&mut self, ioctx: &mut Ioctx) {
        match mem::take(ioctx.buffer()) {
            Payload::Pages(buffer) => self.cmds.buffers.put(buffer, ioctx.charged_lun),
            Payload::Immediate(data) => self.qp.return_message(data),
            Payload::None => (),
        }
    }
}
