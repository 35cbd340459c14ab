// SPDX-License-Identifier: GPL-2.0

//! EXTENDED COPY for an emulated disk.
//!
//! LIO's `target_do_xcopy()` writes to LUNs that are mapped read-only, and a LUN RESET goes on using
//! its internal commands after they have left the stack. So the driver copies.

use super::{
    ioctx::ExecutableCmd,
    write::WritePlan, //
};
use crate::{
    bindings::{
        lio::{
            Blocks,
            Disk,
            Failure,
            MappedLun, //
            SeDeviceId,
        },
        scsi::{
            self,
            Sense, //
        }, //
    },
    srpt::proto::{
        block::{
            BlockCommand,
            Extent, //
        },
        copy::{
            Naa,
            Segment,
            MAX_LIST_LEN, //
        }, //
    }, //
};

/// The most bytes that are copied at a time.
const CHUNK_LEN: u32 = 1 << 20;

/// Searches the LUNs of a session.
type Search<'a> = &'a dyn Fn(&dyn Fn(&MappedLun<'_>) -> bool) -> Option<Disk>;

/// Parses the parameter list, which `read` copies out and returns the length of.
#[inline(never)]
pub(crate) fn copy_segment(read: impl FnOnce(&mut [u8]) -> usize) -> Result<Segment, Sense> {
    let mut list = [0; MAX_LIST_LEN];
    let len = read(&mut list);
    Segment::parse(list.get(..len).unwrap_or_default())
}

/// The disk of this name, for a command that was sent to `own`.
pub(crate) fn find_named_disk(
    search: Search<'_>,
    own: SeDeviceId,
    name: Naa,
    to_write: bool,
) -> Option<Disk> {
    let is_named = |lun: &MappedLun<'_>| Naa::of(lun.company_id, lun.serial) == name;
    // The command could not have been sent to a read-only LUN.
    search(&|lun| lun.backend == own && is_named(lun)).or_else(|| {
        search(&|lun| lun.allows_copies && !(to_write && lun.is_read_only) && is_named(lun))
    })
}

/// Carries out `cmd`, which was sent to `local`.
pub(super) fn copy(cmd: &ExecutableCmd, local: &Disk) -> Result<(), Failure> {
    let is_lid1 = cmd.cdb().get(1).is_some_and(|action| action & 0x1f == 0);
    if !local.allows_copies() || !is_lid1 {
        return Err(Failure::sense(scsi::INVALID_OPCODE));
    }
    if cmd.len() == 0 {
        return Ok(());
    }
    let Segment { from, to, blocks } =
        copy_segment(|list| cmd.read_data(0, list)).map_err(Failure::sense)?;

    let (own, unreachable) = (
        local.backend(),
        Failure::sense(scsi::COPY_TARGET_NOT_REACHABLE),
    );
    let find = |name, to_write| find_named_disk(&|it| cmd.find_disk(it), own, name, to_write);
    let source = find(from.disk, false).ok_or(unreachable)?;
    let destination = find(to.disk, true).ok_or_else(|| match find(to.disk, false) {
        Some(_) => Failure::sense(scsi::WRITE_PROTECTED),
        None => unreachable,
    })?;
    // LIO has checked the reservations of the command's own disk.
    let has_conflict =
        |disk: &Disk, to_write| disk.backend() != own && cmd.has_conflict(disk, to_write);
    // The blocks were locked on the disk that had this name when the command arrived.
    let backstore = cmd.range.backstore().filter(|backstore| {
        backstore.is(destination.backend()) && cmd.block.extent == Extent::new(to.lba, blocks)
    });
    let is_local = source.backend() == own || destination.backend() == own;
    let backstore = backstore.filter(|_| is_local).ok_or(unreachable)?;
    let block_size = source.block_size();
    if destination.block_size() != block_size {
        return Err(Failure::sense(scsi::COMMUNICATION_FAILURE));
    }

    let len = CHUNK_LEN
        .min(source.max_transfer())
        .min(destination.max_transfer());
    let step = u64::from(len.checked_div(block_size).unwrap_or(0).max(1));
    let is_backwards = source.backend() == destination.backend() && to.lba > from.lba;
    let mut internal = cmd.internal()?;
    let mut left = blocks;
    while left > 0 && !cmd.is_aborted() {
        if has_conflict(&source, false) || has_conflict(&destination, true) {
            return Err(unreachable);
        }
        let count = step.min(left);
        let offset = if is_backwards {
            left - count
        } else {
            blocks - left
        };
        let extent = Extent::new(to.lba.saturating_add(offset), count);
        let write = BlockCommand {
            extent,
            ..cmd.block
        };
        let plan = WritePlan::new(backstore, write, || destination.has_write_cache());
        let copied = Blocks::new(count as u32 * block_size).and_then(|mut data| {
            internal.read(&source, from.lba.saturating_add(offset), &mut data)?;
            plan.carry_out(&mut internal, &destination, |internal| {
                internal.write(&destination, extent.start, &mut data)
            })
        });
        copied.map_err(|_| unreachable)?;
        left -= count;
    }
    Ok(())
}
