// SPDX-License-Identifier: GPL-2.0

//! Commands that have been received but cannot go to LIO yet, and their retry.
//!
//! A command waits here for its host's rate, for its buffer, for its RDMA READs, for its turn, and
//! then for its host's depth. Nothing waits in the receive queue. So a command that is held up stops
//! no other, and an SRQ gets its buffers back at once.

use core::mem;

use kernel::prelude::*;

use super::{
    queue::Queue,
    send::{
        ShortRsp,
        WrContext, //
    },
    throttle::Hold, //
};
use crate::{
    bindings::{
        rdma::{
            Payload, //
            RdmaOp,
        },
        scsi::{
            self,
            TaskAttribute, //
        }, //
    },
    srpt::{
        cmd::{
            BufferError,
            CmdKind,
            DescFormat,
            Ioctx,
            UNMAPPED, //
        },
        policy::{
            fence::Access,
            order::{
                Class,
                CmdState,
                Place, //
            }, //
        }, //
    }, //
};

pub(super) struct Entry {
    pub(super) place: Place,
    /// [`SrptSendIoctx::index`].
    ///
    /// [`SrptSendIoctx::index`]: crate::srpt::cmd::SrptSendIoctx::index
    index: u32,
    /// `None` in [`CmdState::NeedData`], while the send list or the queue pair has it.
    pub(super) ioctx: Option<Ioctx>,
    /// Only while it has yet to pass its host's limit.
    pub(super) hold: Option<Hold>,
}

impl Entry {
    pub(super) fn set_state(&mut self, state: CmdState) {
        self.place.state = state;
        if let Some(ioctx) = &self.ioctx {
            ioctx.inflight.set_state(state);
        }
    }

    /// Notes that `ioctx` has all that LIO needs.
    fn set_complete(&mut self, ioctx: Ioctx) {
        self.ioctx = Some(ioctx);
        self.set_state(CmdState::NeedTurn);
    }
}

/// Oldest first. Each entry stands for a credit, so there is always room.
pub(super) struct WaitList(KVVec<Entry>);

impl WaitList {
    pub(super) fn new(credits: u32) -> Result<Self> {
        Ok(Self(KVVec::with_capacity(credits as usize, GFP_KERNEL)?))
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    #[inline]
    pub(super) fn lacks_buffers(&self) -> bool {
        self.0
            .iter()
            .any(|entry| entry.place.state == CmdState::NeedBuffer)
    }

    /// Whether any command waits for something other than its own RDMA READs.
    #[inline]
    pub(super) fn has_waiting(&self) -> bool {
        self.0.iter().any(|entry| entry.ioctx.is_some())
    }

    pub(super) fn entries(&mut self) -> &mut [Entry] {
        &mut self.0
    }

    pub(super) fn get(&mut self, position: usize) -> Result<&mut Entry> {
        self.0.get_mut(position).ok_or(EINVAL)
    }

    /// Removes a command that is not in [`CmdState::NeedData`].
    pub(super) fn remove(&mut self, position: usize) -> Result<Ioctx> {
        self.0.remove(position)?.ioctx.ok_or(EINVAL)
    }

    /// Removes the oldest command before `end` that `select` chooses, of those whose RDMA READs are
    /// not under way.
    pub(super) fn withdraw(
        &mut self,
        end: usize,
        select: impl Fn(&Ioctx) -> bool,
    ) -> Option<Ioctx> {
        let mut entries = self.0.iter().take(end);
        let position = entries.position(|entry| entry.ioctx.as_ref().is_some_and(&select))?;
        self.remove(position).ok()
    }

    /// The places of a command and of those before it, nearest first: that one usually decides.
    pub(super) fn places(
        &self,
        position: usize,
    ) -> Option<(Place, impl Iterator<Item = Place> + '_)> {
        let (this, earlier) = self.0.get(..=position)?.split_last()?;
        Some((this.place, earlier.iter().rev().map(|entry| entry.place)))
    }

    /// Whether a write would pass an earlier one of its LUN that has its data too, but has yet to be
    /// queued on its backstore. That one could land on top of it.
    fn passes_a_write(&self, position: usize) -> bool {
        let Some((this, earlier)) = self.0.get(..=position).and_then(<[_]>::split_last) else {
            return false;
        };
        this.place.class == Class::Simple
            && this
                .ioctx
                .as_ref()
                .is_some_and(|it| it.block.extent.blocks() > 0)
            && earlier.iter().any(|other| {
                other.place.lun == this.place.lun
                    && other
                        .ioctx
                        .as_ref()
                        .is_some_and(|it| it.range.is_announced())
            })
    }
}

impl Queue {
    /// Puts a new command or task management request on the list, and takes it as far as it can go.
    #[inline(never)]
    pub(super) fn add_to_wait_list(&mut self, mut ioctx: Ioctx) -> Result {
        self.session.bind_lun(&mut ioctx);
        let backend = ioctx.binding.lun_info().map(|it| it.backend);
        if backend.is_none() {
            ioctx.charged_lun = ioctx.charged_lun.and(Some(UNMAPPED));
        }
        // Later commands of the LUN wait for the end of a barrier. LIO checks reservations when it
        // gets a command, so a passed-through device's change of them is one. That device orders
        // ORDERED commands itself. For an emulated disk, LIO would hold up all initiators.
        ioctx.is_barrier = backend.is_some_and(|backend| match backend.passes_through {
            true => ioctx.access() == Access::Reserve,
            false => ioctx.task.attribute == TaskAttribute::Ordered,
        });
        let in_turn = backend.is_some_and(|backend| {
            // A passed-through device gets its commands in order. But while those that use its data
            // wait for the `Fence`, the others pass them, so that a host can check its path.
            backend.passes_through
                && !(matches!(ioctx.access(), Access::None | Access::Reserve)
                    && self.session.is_fenced(Access::Read, backend))
        });
        let class = match (ioctx.kind, ioctx.task.attribute) {
            (CmdKind::Tmr(_), _) => Class::Management,
            // A limit must not hold up a path check, also not through the commands before it.
            (_, TaskAttribute::Simple)
                if self.throttle.is_on()
                    && ioctx.access() == Access::None
                    && self.wait_list.0.iter().any(|entry| entry.hold.is_some()) =>
            {
                Class::HeadOfQueue
            }
            _ if in_turn => Class::InTurn,
            (_, TaskAttribute::Simple) => Class::Simple,
            (_, TaskAttribute::HeadOfQueue) => Class::HeadOfQueue,
            (_, TaskAttribute::Ordered | TaskAttribute::Aca) => Class::Ordered,
        };
        let hold = self.throttle.hold_for(&ioctx);
        let state = hold.map_or(CmdState::NeedBuffer, |_| CmdState::NeedRate);
        // The timer may have run out while nothing waited, and a pass sets it anew.
        self.retry_waiting |= hold.is_some();
        let (lun, position) = (ioctx.task.lun, self.wait_list.0.len());
        ioctx.inflight.set_state(state);
        self.wait_list.0.push_within_capacity(Entry {
            place: Place { lun, class, state },
            index: ioctx.index,
            ioctx: Some(ioctx),
            hold,
        })?;
        self.advance(position)
    }

    /// Tries all waiting commands again, if `retry_waiting` is set. Returns whether any has left.
    pub(super) fn process_wait_list(&mut self) -> Result<bool> {
        if !mem::take(&mut self.retry_waiting) || !self.wait_list.has_waiting() {
            return Ok(false);
        }
        self.throttle.begin_pass(&self.info);
        let (before, mut position) = (self.wait_list.0.len(), 0);
        while position < self.wait_list.0.len() {
            // Task management also takes out commands before it.
            let later = self.wait_list.0.len() - position - 1;
            self.advance(position)?;
            position = self.wait_list.0.len() - later;
        }
        Ok(self.wait_list.0.len() < before)
    }

    /// Takes one command as far as it can go.
    fn advance(&mut self, position: usize) -> Result {
        if self.wait_list.get(position)?.place.state == CmdState::NeedRate
            && !self.pass_rate(position)?
        {
            return Ok(());
        }
        if self.wait_list.get(position)?.place.state == CmdState::NeedBuffer {
            if let Err(BufferError::Memory) = self.alloc_data(position) {
                let ioctx = self.wait_list.remove(position)?;
                let tag = self.discard(ioctx);
                return self.respond_busy(tag);
            }
        }
        let entry = self.wait_list.get(position)?;
        if !matches!(entry.place.state, CmdState::NeedTurn | CmdState::NeedDepth) {
            return Ok(());
        }

        let is_its_turn = match entry.hold.is_some() {
            false => self.is_its_turn(position)?,
            true if self.pass_depth(position)? => true,
            true => return Ok(()),
        };
        let ioctx = self.wait_list.get(position)?.ioctx.as_mut().ok_or(EINVAL)?;
        let is_locked = match self.session.lock_range(ioctx, is_its_turn) {
            Ok(false) => return Ok(()),
            result => result.is_ok(),
        };
        let ioctx = self.wait_list.remove(position)?;
        if !is_locked {
            return self.fail_range_lock(ioctx);
        }
        ioctx.inflight.set_state(CmdState::Submitted);
        if let CmdKind::Tmr(function) = ioctx.kind {
            return self.execute_tmr(ioctx, function, position);
        }
        if let Some(rsp) = self.check_lun(&ioctx) {
            let tag = self.cancel(ioctx);
            return self.send_list.push_short(tag, rsp);
        }
        self.session.submit_and_keep(ioctx)
    }

    /// Whether a command that has all that LIO needs has no other of its channel to wait for.
    #[inline(always)]
    pub(super) fn is_its_turn(&mut self, position: usize) -> Result<bool> {
        let is_first = (self.wait_list.places(position))
            .is_some_and(|(it, all)| it.may_submit(all))
            && !self.wait_list.passes_a_write(position);
        let ioctx = self.wait_list.get(position)?.ioctx.as_mut().ok_or(EINVAL)?;
        // Once a write is queued in the `RangeTable`, those of other channels wait behind it. So from
        // then on it waits for nothing on this channel.
        Ok(ioctx.range.is_queued() || is_first && !self.session.must_wait(ioctx))
    }

    /// Gives a command its buffer, and queues its RDMA READs if it needs any.
    fn alloc_data(&mut self, position: usize) -> Result<(), BufferError> {
        let is_first =
            (self.wait_list.places(position)).is_some_and(|(it, all)| it.may_take_memory(all));
        let entry = self
            .wait_list
            .get(position)
            .map_err(|_| BufferError::Memory)?;
        let ioctx = entry.ioctx.as_mut().ok_or(BufferError::Memory)?;
        if ioctx.charged_lun.is_some() && !is_first {
            return Err(BufferError::Limit);
        }
        self.buffers.alloc_data(ioctx, true)?;
        let table = (ioctx.desc_format == DescFormat::ExternalTable)
            .then(|| self.buffers.alloc_table(ioctx))
            .transpose()?;

        let ioctx = entry.ioctx.take().ok_or(BufferError::Memory)?;
        if !ioctx.needs_rdma_read() {
            entry.set_complete(ioctx);
            return Ok(());
        }
        ioctx.inflight.set_state(CmdState::NeedData);
        entry.place.state = CmdState::NeedData;
        self.send_list
            .push_read(ioctx, table)
            .map_err(|_| BufferError::Memory)
    }

    /// Goes on with the oldest command whose RDMA READs have completed, and returns whether there was
    /// one.
    pub(super) fn reap_rdma_read(&mut self) -> Result<bool> {
        let (ioctx, result) = match self.qp.reap(RdmaOp::Read) {
            Some((buffer, WrContext::DataOut(mut ioctx))) => {
                *ioctx.buffer() = Payload::Pages(buffer);
                (ioctx, Ok(()))
            }
            Some((mut buffer, WrContext::Table(mut ioctx))) => {
                let result = ioctx.load_table(&mut buffer);
                self.buffers.put(buffer, None);
                if result.is_ok() && ioctx.needs_rdma_read() {
                    return self.send_list.push_read(ioctx, None).map(|()| true);
                }
                (ioctx, result)
            }
            _ => return Ok(false),
        };
        let position = self
            .wait_list
            .0
            .iter()
            .position(|it| it.index == ioctx.index);
        let position = position.ok_or(EINVAL)?;
        if let Err(error) = result {
            self.report(error);
            self.wait_list.0.remove(position)?;
            let tag = self.discard(ioctx);
            return self
                .send_list
                .push_short(tag, ShortRsp::BadCommand)
                .map(|()| true);
        }
        self.wait_list.get(position)?.set_complete(ioctx);
        self.retry_waiting = true;
        self.advance(position).map(|()| true)
    }

    /// Answers a command that could not lock its blocks.
    #[cold]
    pub(super) fn fail_range_lock(&mut self, ioctx: Ioctx) -> Result {
        self.throttle.note_overtaken(&ioctx);
        let rsp = self
            .check_lun(&ioctx)
            .unwrap_or(ShortRsp::Status(scsi::BUSY));
        let tag = self.cancel(ioctx);
        self.send_list.push_short(tag, rsp)
    }

    /// The answer to a command that has waited, if its LUN has been replaced or reset meanwhile. LIO
    /// could not show the command to a reset that came through another channel.
    pub(super) fn check_lun(&self, ioctx: &Ioctx) -> Option<ShortRsp> {
        match (
            ioctx.binding.lun_info(),
            self.session.lun_info(ioctx.task.lun),
        ) {
            (None, None) => None,
            (Some(then), Some(now)) if now.backend == then.backend => {
                (now.resets > then.resets).then_some(ShortRsp::Status(scsi::TASK_ABORTED))
            }
            // A host would repeat the command after TASK ABORTED or BUSY, and so on the new disk.
            _ => Some(ShortRsp::NoSuchLun),
        }
    }
}
