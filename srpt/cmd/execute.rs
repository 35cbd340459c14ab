// SPDX-License-Identifier: GPL-2.0

//! Takes a command through its backend.
//!
//! Most commands go there as they are. Those that have to reach the medium, where the backend does not
//! see to that or may lose the error, are carried out with internal commands.

use super::{
    copy::copy,
    ioctx::ExecutableCmd,
    write::{
        compare_and_write,
        flush,
        WritePlan, //
    }, //
};
use crate::{
    bindings::{
        lio::{
            Caching,
            Disk,
            Failure,
            InternalCmd, //
        },
        scsi::{
            self,
            cdb, //
        }, //
    },
    srpt::{
        policy::{
            fence::Access,
            order::CmdState, //
        },
        proto::{
            block::Operation,
            read_only::is_harmless,
            state::State, //
        }, //
    }, //
};

/// Calls the backend, unless the command's channel is closing: dropping `cmd` then fails it. This may
/// block for ever.
#[inline(always)]
pub(crate) fn execute_cmd(cmd: ExecutableCmd) {
    if cmd.info.is(State::Closing) {
        return;
    }
    cmd.inflight.set_state(CmdState::Executing);
    let backend = cmd.backend();
    let is_plain = match cmd.block.operation {
        _ if backend.passes_through => false,
        Operation::ReadOrOther => cmd.access() != Access::Reserve && cmd.binding.allows(backend),
        Operation::Write if cmd.range.is_queued() => match cmd.range.backstore() {
            Some(it) if it.is(backend) => {
                WritePlan::is_plain_write(it, cmd.block.fua, || cmd.has_write_cache())
            }
            _ => false,
        },
        _ => false,
    };
    match is_plain {
        true => _ = cmd.run(),
        false => execute_slowly(cmd),
    }
}

#[inline(never)]
fn execute_slowly(mut cmd: ExecutableCmd) {
    let disk = cmd.disk();
    let (backend, operation) = (disk.backend(), cmd.block.operation);
    // LIO has looked the LUN up for itself, and an admin may have replaced it before that.
    if !cmd.binding.allows(backend) {
        return cmd.complete(Err(Failure::sense(scsi::LUN_NOT_SUPPORTED)));
    }
    if operation == Operation::Protected && !backend.passes_through {
        return cmd.complete(Err(Failure::sense(scsi::WRITE_PROTECTED)));
    }
    if backend.passes_through && (cmd.is_read_only() || operation == Operation::Protected) {
        let device_type = disk.device_type();
        if !device_type.is_some_and(|it| is_harmless(it, cmd.cdb())) {
            return cmd.complete(Err(Failure::sense(scsi::WRITE_PROTECTED)));
        }
    }
    if cmd.access() == Access::Reserve {
        return reserve(cmd, &disk);
    }
    if backend.passes_through || cmd.is_aborted() {
        cmd.run();
        return;
    }

    let backstore = cmd.range.backstore().filter(|it| it.is(backend));
    // `None` leaves the command to its backend.
    let result = match (operation, backstore) {
        (Operation::Copy, _) => Some(copy(&cmd, &disk)),
        (_, None) => Some(Err(Failure::sense(scsi::LUN_NOT_SUPPORTED))),
        (Operation::CompareAndWrite, Some(backstore)) => {
            Some(compare_and_write(&cmd, backstore, &disk))
        }
        (Operation::Flush, Some(backstore)) => match backstore.caching {
            Caching::None => None,
            Caching::Block { .. } if !disk.has_write_cache() => None,
            _ => Some(flush(&cmd, backstore).and_then(|loss| {
                cmd.loss = loss;
                loss.map_or(Ok(()), |_| Err(Failure::sense(scsi::WRITE_ERROR)))
            })),
        },
        (_, Some(backstore)) => {
            let plan = WritePlan::new(backstore, cmd.block, || disk.has_write_cache());
            (!plan.is_plain())
                .then(|| plan.carry_out(&mut cmd.internal()?, &disk, InternalCmd::execute_parent))
        }
    };
    match result {
        Some(result) => cmd.complete(result),
        None => _ = cmd.run(),
    }
}

/// RESERVE, RELEASE and PERSISTENT RESERVE OUT. What they decide outdates the registrations that are
/// still to be restored.
fn reserve(cmd: ExecutableCmd, disk: &Disk) {
    let outdated = cdb::outdates_saved(cmd.cdb());
    if let (true, Some(keys)) = (cmd.run(), outdated) {
        disk.forget_saved_reservation(keys);
    }
}
