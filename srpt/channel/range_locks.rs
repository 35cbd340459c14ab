// SPDX-License-Identifier: GPL-2.0

//! A channel's side of the backstores: which blocks its commands lock, and which losses its host has
//! been told of.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use crate::{
    bindings::{
        kext::memory::reserves_first,
        lio::{
            Outcome, //
            SeDeviceId,
        },
        scsi, //
    },
    srpt::{
        backstore::{
            Backstore,
            BackstoreCache,
            Busy,
            Waker, //
        },
        cmd::{
            copy_segment,
            find_named_disk,
            Ioctx,
            LunBinding,
            Session, //
        },
        nexus::ChannelInfo,
        proto::block::{
            BlockCommand,
            Extent,
            Operation,
            UNMAP_DESCRIPTORS, //
        }, //
    }, //
};

pub(super) struct RangeLocks {
    backstores: BackstoreCache,
    /// The backstores of which it has reported a loss.
    reported: KVec<Arc<Backstore>>,
    waker: Waker,
    info: Arc<ChannelInfo>,
}

impl RangeLocks {
    pub(super) fn new(info: &Arc<ChannelInfo>, waker: Waker) -> Self {
        Self {
            backstores: BackstoreCache::default(),
            reported: KVec::new(),
            waker,
            info: info.clone(),
        }
    }

    /// Gives a command whose data has arrived its place among the writes of its disk. Returns whether
    /// it may go to LIO. If it is its turn on the channel but it may not, the channel will be woken.
    #[inline(always)]
    pub(super) fn lock(
        &mut self,
        session: &Session,
        ioctx: &mut Ioctx,
        is_its_turn: bool,
    ) -> Result<bool, Busy> {
        let BlockCommand {
            operation, extent, ..
        } = ioctx.block;
        if let (true, Operation::Write, LunBinding::To(lun_info)) =
            (is_its_turn, operation, ioctx.binding)
        {
            if ioctx.range.is_unlocked() && ioctx.range.try_queue(lun_info.backend, extent) {
                return Ok(true);
            }
        }
        self.lock_slowly(session, ioctx, is_its_turn)
    }

    #[inline(never)]
    fn lock_slowly(
        &mut self,
        session: &Session,
        ioctx: &mut Ioctx,
        is_its_turn: bool,
    ) -> Result<bool, Busy> {
        let (LunBinding::To(lun_info), false) = (
            ioctx.binding,
            ioctx.block.operation == Operation::ReadOrOther,
        ) else {
            return Ok(is_its_turn);
        };
        if ioctx.range.is_queued() {
            return ioctx.range.poll(&self.waker);
        }
        if ioctx.range.is_unlocked() {
            // A host that cannot write must not get in the way of those that can.
            let is_write = !matches!(ioctx.block.operation, Operation::Flush | Operation::Reserve);
            if is_write && session.is_read_only(ioctx.task.lun) {
                (ioctx.block.operation, ioctx.block.extent) = (Operation::Protected, Extent::NONE);
            }
            let backend = match ioctx.block.operation {
                Operation::Unmap | Operation::Copy | Operation::Format => {
                    find_blocks(session, ioctx, lun_info.backend)
                }
                _ => lun_info.backend,
            };
            let all = &self.info.shared.backstores;
            ioctx
                .range
                .bind(backend, || self.backstores.find(all, backend))?;
        }
        let extent = ioctx.block.extent;
        let task_set = (u64::from(self.info.id) << 32) | (ioctx.task.lun & 0xffff_ffff);
        if is_its_turn {
            return Ok(ioctx.range.queue(extent, task_set)? || ioctx.range.poll(&self.waker)?);
        }
        if ioctx.range.is_unlocked() {
            ioctx.range.announce(extent, task_set)?;
        }
        Ok(false)
    }

    /// Notes that a command is being answered, which may be the report of a loss.
    #[cold]
    pub(super) fn note_response(&mut self, ioctx: &Ioctx) {
        let is_report =
            matches!(ioctx.outcome(), Outcome::Status) && ioctx.status() == scsi::CHECK_CONDITION;
        let (Some(loss), Some(backstore), true) = (ioctx.loss, ioctx.range.backstore(), is_report)
        else {
            return;
        };
        self.reported.retain(|other| !Arc::ptr_eq(other, backstore));
        if self
            .reported
            .push(backstore.clone(), reserves_first())
            .is_ok()
        {
            backstore.writeback.set_told(self.info.path(), loss);
        }
    }

    /// Once the channel is closing, has the reports repeated that may not have arrived.
    pub(super) fn retract_write_error_reports(&mut self) {
        for backstore in self.reported.drain_all() {
            backstore.writeback.set_untold(self.info.path());
        }
    }
}

/// Narrows the extent of a command whose CDB does not have it, and returns the disk that it is on.
#[cold]
fn find_blocks(session: &Session, ioctx: &mut Ioctx, own: SeDeviceId) -> SeDeviceId {
    let len = ioctx.len();
    let (backend, extent) = match ioctx.block.operation {
        Operation::Unmap => {
            let mut descriptors = [0; 256];
            let offsets = UNMAP_DESCRIPTORS.step_by(descriptors.len());
            let extents = offsets.take_while(|&at| at < len as usize).map(|offset| {
                let count = ioctx.read_data(len, offset, &mut descriptors);
                Extent::of_unmap(descriptors.get(..count).unwrap_or_default())
            });
            (own, extents.fold(Extent::NONE, Extent::hull))
        }
        _ if own.passes_through => (own, Extent::ALL),
        Operation::Copy => copy_segment(|list| ioctx.read_data(len, 0, list))
            .ok()
            .and_then(|segment| {
                let disk =
                    find_named_disk(&|it| session.find_disk(it), own, segment.to.disk, true)?;
                Some((disk.backend(), Extent::new(segment.to.lba, segment.blocks)))
            })
            .unwrap_or((own, Extent::NONE)),
        _ => (own, Extent::NONE),
    };
    ioctx.block.extent = extent;
    backend
}
