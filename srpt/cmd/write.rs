// SPDX-License-Identifier: GPL-2.0

//! Writes and flushes of emulated disks, where the backend alone would answer GOOD too early.

use kernel::prelude::*;

use super::ioctx::ExecutableCmd;
use crate::{
    bindings::{
        lio::{
            Blocks,
            Caching,
            Disk,
            Failure,
            InternalCmd, //
        },
        module::log::Log,
        scsi, //
    },
    srpt::{
        backstore::{
            Backstore,
            Loss, //
        },
        proto::block::{
            BlockCommand,
            Extent,
            Operation, //
        }, //
    }, //
};

/// What a write needs besides the call of its backend.
pub(super) struct WritePlan<'a> {
    backstore: &'a Backstore,
    extent: Extent,
    /// It may pass the page cache, whose writes to its blocks would then land later.
    needs_preflush: bool,
    /// It has to reach the medium, and the backend does not see to that.
    needs_flush: bool,
    /// The call may take another command's error, or lose its own to another.
    shares_errors: bool,
}

impl<'a> WritePlan<'a> {
    /// The usual cases in which the plan of a WRITE [`WritePlan::is_plain`].
    #[inline(always)]
    pub(super) fn is_plain_write(
        backstore: &Backstore,
        fua: bool,
        has_write_cache: impl FnOnce() -> bool,
    ) -> bool {
        match backstore.caching {
            Caching::None => true,
            Caching::Block { has_fua } => !fua || has_fua,
            Caching::File { is_dsync, .. } => !is_dsync && !fua && has_write_cache(),
        }
    }

    pub(super) fn new(
        backstore: &'a Backstore,
        command: BlockCommand,
        has_write_cache: impl FnOnce() -> bool,
    ) -> Self {
        let punches = matches!(command.operation, Operation::Unmap | Operation::Discard);
        let (needs_flush, shares_errors) = match backstore.caching {
            Caching::None => (false, false),
            Caching::Block { has_fua } => {
                let is_passed_on = has_fua && command.operation == Operation::Write;
                (command.fua && !is_passed_on && has_write_cache(), false)
            }
            Caching::File { is_dsync, is_async } => {
                let is_synced = is_dsync && !is_async && !punches;
                (
                    !is_synced && (command.fua || is_dsync || !has_write_cache()),
                    is_dsync,
                )
            }
        };
        Self {
            backstore,
            extent: command.extent,
            needs_preflush: punches
                && matches!(
                    backstore.caching,
                    Caching::File {
                        is_dsync: false,
                        ..
                    }
                ),
            needs_flush,
            shares_errors,
        }
    }

    pub(super) fn is_plain(&self) -> bool {
        !self.needs_preflush && !self.needs_flush && !self.shares_errors
    }

    /// `write` may be called twice.
    pub(super) fn carry_out<'b>(
        &self,
        internal: &mut InternalCmd<'b>,
        disk: &Disk,
        mut write: impl FnMut(&mut InternalCmd<'b>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.is_plain() {
            return write(internal);
        }
        let flush_if = |is_needed: bool, internal: &mut InternalCmd<'b>| match is_needed
            && self.extent.blocks() > 0
        {
            true => internal
                .flush(disk, self.extent.start, self.extent.blocks())
                .inspect_err(|failure| note_failed_flush(self.backstore, *failure)),
            false => Ok(()),
        };
        self.backstore.writeback.sync(|| {
            flush_if(self.needs_preflush, internal)?;
            write(internal)?;
            flush_if(self.needs_flush, internal)
        })
    }
}

/// The error may be that of any write in the cache, which its host takes for done.
fn note_failed_flush(backstore: &Backstore, failure: Failure) {
    let is_write_through = backstore.caching
        == Caching::File {
            is_dsync: true,
            is_async: false,
        };
    if failure == Failure::IO && !is_write_through {
        backstore.writeback.note_loss();
        Log::Channel.print(fmt!(
            "a backstore has failed a flush, and may have lost cached writes; the next flush of each path will fail"
        ));
    }
}

/// SYNCHRONIZE CACHE. Returns the loss that its host has to be told of.
pub(super) fn flush(cmd: &ExecutableCmd, backstore: &Backstore) -> Result<Option<Loss>, Failure> {
    let mut internal = cmd.internal()?;
    backstore.writeback.flush(cmd.info.path(), || {
        let result = internal.execute_parent();
        result.inspect_err(|failure| note_failed_flush(backstore, *failure))
    })
}

/// LIO's `sbc_compare_and_write()` leaves the old protection information in place, and warns if its
/// read fails. Its write could not be repeated either.
pub(super) fn compare_and_write(
    cmd: &ExecutableCmd,
    backstore: &Backstore,
    disk: &Disk,
) -> Result<(), Failure> {
    let lba = cmd.block.extent.start;
    // LIO refuses more than one block.
    if cmd.block.extent.blocks() == 0 {
        return Ok(());
    }
    let (mut internal, len) = (cmd.internal()?, disk.block_size());
    let (mut stored, mut sent) = (Blocks::new(len)?, Blocks::new(len)?);
    let fill = |blocks: &mut Blocks, offset| {
        let pages = blocks.pages();
        pages.fold(offset, |offset, page| offset + cmd.read_data(offset, page))
    };

    disk.with_caw_semaphore(|| {
        internal.read(disk, lba, &mut stored)?;
        let half = fill(&mut sent, 0);
        let mut pairs = stored.pages().flatten().zip(sent.pages().flatten());
        if let Some(offset) = pairs.position(|(stored, sent)| stored != sent) {
            return Err(Failure::with_information(scsi::MISCOMPARE, offset as u32));
        }
        drop(pairs);
        fill(&mut sent, half);
        WritePlan::new(backstore, cmd.block, || disk.has_write_cache()).carry_out(
            &mut internal,
            disk,
            |internal| internal.write(disk, lba, &mut sent),
        )
    })
}
