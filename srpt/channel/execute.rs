// SPDX-License-Identifier: GPL-2.0

//! Takes a command through its backend.
//!
//! Most commands go there as they are. Those that have to reach the medium, where the backend does not
//! see to that or may lose the error, are carried out with internal commands.

use super::{
    copy::copy,
    flights::Leg,
    ioctx::Ready,
    write::{
        compare_and_write,
        flush,
        Plan, //
    }, //
};
use crate::{
    bindings::lio::{
        Caching,
        Disk,
        Failure,
        Internal, //
    },
    srpt::{
        proto::{
            block::Operation,
            read_only::is_harmless,
            scsi,
            state::State, //
        },
        rules::fence::Access, //
    }, //
};

/// Enters the backend, unless the command's channel has been cut. This may block for ever.
#[inline(always)]
pub(super) fn execute(ready: Ready) {
    if ready.channel.is(State::Closing) {
        return;
    }
    ready.flight.reach(Leg::Backend);
    let backend = ready.backend();
    let is_plain = match ready.block.operation {
        _ if backend.passes_through => false,
        Operation::Other => ready.access() != Access::Reserve && ready.accepted.allows(backend),
        Operation::Write if ready.range.is_queued() => ready.range.backstore().is_some_and(|it| {
            it.is(backend) && Plan::is_plain_write(it, ready.block.fua, || ready.has_write_cache())
        }),
        _ => false,
    };
    match is_plain {
        true => _ = ready.run(),
        false => execute_slowly(ready),
    }
}

#[inline(never)]
fn execute_slowly(mut ready: Ready) {
    let disk = ready.disk();
    let (backend, operation) = (disk.backend(), ready.block.operation);
    // LIO has looked the LUN up for itself, and an admin may have replaced it before that.
    if !ready.accepted.allows(backend) {
        return ready.complete(Err(Failure::sense(scsi::LUN_NOT_SUPPORTED)));
    }
    if operation == Operation::Protected && !backend.passes_through {
        return ready.complete(Err(Failure::sense(scsi::WRITE_PROTECTED)));
    }
    if backend.passes_through && (ready.is_read_only() || operation == Operation::Protected) {
        let device_type = disk.device_type();
        if !device_type.is_some_and(|it| is_harmless(it, ready.cdb())) {
            return ready.complete(Err(Failure::sense(scsi::WRITE_PROTECTED)));
        }
    }
    if ready.access() == Access::Reserve {
        return reserve(ready, &disk);
    }
    if backend.passes_through || ready.is_aborted() {
        ready.run();
        return;
    }

    let backstore = ready.range.backstore().filter(|it| it.is(backend));
    // `None` leaves the command to its backend.
    let result = match (operation, backstore) {
        (Operation::Copy, _) => Some(copy(&ready, &disk)),
        (_, None) => Some(Err(Failure::sense(scsi::LUN_NOT_SUPPORTED))),
        (Operation::CompareAndWrite, Some(backstore)) => {
            Some(compare_and_write(&ready, backstore, &disk))
        }
        (Operation::Flush, Some(backstore)) => match backstore.caching {
            Caching::None => None,
            Caching::Block { .. } if !disk.has_write_cache() => None,
            _ => Some(flush(&ready, backstore).and_then(|loss| {
                ready.loss = loss;
                loss.map_or(Ok(()), |_| Err(Failure::sense(scsi::WRITE_ERROR)))
            })),
        },
        (_, Some(backstore)) => {
            let plan = Plan::new(backstore, ready.block, || disk.has_write_cache());
            (!plan.is_plain())
                .then(|| plan.carry_out(&mut ready.internal()?, &disk, Internal::execute_parent))
        }
    };
    match result {
        Some(result) => ready.complete(result),
        None => _ = ready.run(),
    }
}

/// RESERVE, RELEASE and PERSISTENT RESERVE OUT. What they decide outdates the registrations that are
/// still to be restored.
fn reserve(ready: Ready, disk: &Disk) {
    let outdated = scsi::outdates_saved(ready.cdb());
    if let (true, Some(keys)) = (ready.run(), outdated) {
        disk.forget_saved_reservation(keys);
    }
}
