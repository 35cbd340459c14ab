// SPDX-License-Identifier: GPL-2.0

//! The part of a command that LIO's callbacks see, and those callbacks.
//!
//! Those that end a command only record what has happened and push it to its `EventList`, so they are
//! safe in interrupt context. `write_pending` and [`defer_execution`] run in process context. Nothing
//! that LIO holds ever waits for the network: a write is submitted once its data is here, and a
//! response is sent after the release.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::ptr::NonNull;

use kernel::{
    container_of,
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

use super::{
    backend::SeDeviceId,
    events::{
        EventList,
        Link, //
    },
    fixup::{
        apply_fixup,
        Fixup, //
    },
    task::{
        Outcome,
        TmfResponse, //
    }, //
};
use crate::bindings::{
    kext::sg::SgList,
    raw, //
};

pub(super) const SENSE_LEN: usize = raw::TRANSPORT_SENSE_BUFFER as usize;
/// LIO reads as much of a CDB as the CDB says, which is at most 8 + 255 bytes.
const CDB_LEN: usize = 272;

pub(super) type Execute = unsafe extern "C" fn(*mut raw::se_cmd) -> raw::sense_reason_t;

/// The call that LIO would have made in place of [`defer_execution`].
#[derive(Clone, Copy)]
pub(super) struct Execution {
    pub(super) execute: Execute,
    pub(super) kind: Kind,
    /// Whether the LUN of a passed-through device is mapped read-only.
    pub(super) is_read_only: bool,
}

/// The commands that are not just given to [`Execution::execute`].
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Plain,
    /// READ FULL STATUS, which `reservation` answers.
    FullStatus,
    /// It has lost the `transport_complete_callback` that its backend needs.
    CompareAndWrite,
    /// PREEMPT AND ABORT, which LIO emulates.
    Preempt,
    /// Any other PERSISTENT RESERVE OUT that LIO emulates.
    ReserveOut,
    /// It is for pSCSI, and has data-in.
    DeviceRead,
}

/// # Invariants
///
/// - While LIO has the command, `events` is that of its session, or null for an internal command.
/// - In an [`EventList`], a command with an `execution` is executable. Any other is released.
#[repr(C)]
pub(super) struct Header {
    pub(super) cmd: Opaque<raw::se_cmd>,
    pub(super) link: Link,
    pub(super) events: *const EventList,
    pub(super) outcome: Outcome,
    pub(super) execution: Option<Execution>,
    /// The `se_dev` of a command that has an `execution`.
    pub(super) backend: SeDeviceId,
    pub(super) fixup: Fixup,
    /// The thread that is inside `target_submit()`, if any. [`defer_execution`] leaves the command to
    /// it, and does not use `events`. Other threads may read this, so accesses are volatile.
    pub(super) submitter: *mut c_void,
    /// Set if [`defer_execution`] ran in the `submitter`. No other thread uses it.
    pub(super) is_with_submitter: bool,
    /// Contiguous data-out that the backend cannot use in place.
    pub(super) to_copy: Option<SgList>,
    pub(super) sense: [u8; SENSE_LEN],
    pub(super) cdb: [u8; CDB_LEN],
}

impl Header {
    /// Makes a header of a command that LIO does not have.
    ///
    /// # Safety
    ///
    /// `this` can be written.
    pub(super) unsafe fn init(this: *mut Self) {
        // SAFETY: `this` is writable, and all zeroes is valid for each field that is not set here.
        unsafe {
            this.write_bytes(0, 1);
            (&raw mut (*this).outcome).write(Outcome::Aborted);
            (&raw mut (*this).execution).write(None);
            (&raw mut (*this).fixup).write(Fixup::None);
            (&raw mut (*this).to_copy).write(None);
        }
    }

    /// # Safety
    ///
    /// `link` points to the `link` field of a `Header`.
    #[inline]
    pub(super) unsafe fn of_link(link: NonNull<Link>) -> *mut Self {
        // SAFETY: The caller guarantees that `link` is that field of a `Header`.
        unsafe { container_of!(link.as_ptr(), Self, link) }
    }
}

#[inline]
pub(super) fn this_thread() -> *mut c_void {
    kernel::task::Task::current_raw().cast()
}

/// Sets the operations on commands.
pub(super) fn install(ops: &mut raw::target_core_fabric_ops) {
    ops.write_pending = Some(write_pending);
    ops.queue_data_in = Some(queue_data_in);
    ops.queue_status = Some(queue_status);
    ops.queue_tm_rsp = Some(queue_tm_rsp);
    ops.aborted_task = Some(aborted_task);
    ops.check_stop_free = Some(raw::target_put_sess_cmd);
    ops.release_cmd = Some(release_cmd);

    // LIO's retry path is not safe in interrupt context, but no callback ever asks for a retry.
    ops.set_direct_compl_supp(1);
    ops.default_compl_type = raw::TARGET_DIRECT_COMPL as u8;
    ops.set_direct_submit_supp(1);
    ops.default_submit_type = raw::TARGET_DIRECT_SUBMIT as u8;
}

/// # Safety
///
/// `cmd` is in a [`Header`], and the caller is one of LIO's callbacks for it, which do not overlap.
#[inline]
unsafe fn conclude(cmd: *mut raw::se_cmd, outcome: Outcome) -> c_int {
    // SAFETY: `cmd` is the first field of a `Header`, whose `outcome` only the caller uses.
    unsafe { (*cmd.cast::<Header>()).outcome = outcome };
    0
}

/// Takes the place of the backend, in process context. By now the command is in the task set, and
/// has passed the checks for unit attentions, ALUA and reservations.
///
/// # Safety
///
/// Only LIO calls this, as the `execute_cmd` of a command whose header has an `execution`.
pub(super) unsafe extern "C" fn defer_execution(cmd: *mut raw::se_cmd) -> raw::sense_reason_t {
    let header = cmd.cast::<Header>();
    // SAFETY: LIO has `cmd`, the first field of `header`. `submitter` is one aligned word.
    if unsafe { (&raw const (*header).submitter).read_volatile() } == this_thread() {
        // SAFETY: Only the `submitter`, which is this thread, uses `is_with_submitter`.
        unsafe { (*header).is_with_submitter = true };
    } else {
        // SAFETY: This is the `execute_cmd`, so LIO waits for `header` to be completed or failed.
        unsafe { push_executable(header) };
    }
    raw::TCM_NO_SENSE
}

/// # Safety
///
/// The caller is [`defer_execution`], for the command of `header`.
#[inline(never)]
unsafe fn push_executable(header: *mut Header) {
    let _rcu = rcu::read_lock();
    // SAFETY: By the invariants of `Header`, `events` is the session's, and `link` is ours to give.
    // `_rcu` keeps `events` after the push, since `Session::drop` waits for a grace period.
    unsafe { (*(*header).events).push(&raw mut (*header).link) };
}

/// # Safety
///
/// The caller is [`write_pending`], for `cmd`.
#[inline(never)]
unsafe fn copy_data_out(cmd: *mut raw::se_cmd) {
    // SAFETY: `write_pending` passes the first field of a `Header`, whose `to_copy` is fixed.
    if let Some(from) = unsafe { (*cmd.cast::<Header>()).to_copy } {
        // SAFETY: `SeCmd::prepare` made `from` one entry of `data_length` bytes, and
        // `transport_generic_new_cmd()` has allocated as many for `t_data_sg`.
        unsafe {
            let (bytes, len) = (raw::sg_virt(from.first), (*cmd).data_length as usize);
            raw::sg_copy_from_buffer((*cmd).t_data_sg, (*cmd).t_data_nents, bytes, len);
        }
    }
}

/// # Safety
///
/// Only LIO calls this, for the `cmd` of a [`Header`].
unsafe extern "C" fn write_pending(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: `cmd` is the first field of a `Header`, whose `to_copy` is fixed by now.
    if unsafe { (*cmd.cast::<Header>()).to_copy.is_some() } {
        // SAFETY: This is `write_pending`, for `cmd`.
        unsafe { copy_data_out(cmd) };
    }
    // SAFETY: `t_data_sg` has the data, and `transport_generic_new_cmd()` is in process context.
    unsafe { raw::target_execute_cmd(cmd) };
    0
}

/// # Safety
///
/// Only LIO calls this, for the `cmd` of a [`Header`].
unsafe extern "C" fn queue_data_in(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: This is LIO's `queue_data_in` for the `cmd` of a `Header`. `Prepared::classify` took
    // `room` from the length of the list, which `Prepared::set_list` zeroed.
    unsafe {
        let outcome = match (*cmd.cast::<Header>()).fixup {
            Fixup::None => Outcome::DataIn((*cmd).data_length),
            fixup => apply_fixup(cmd, fixup),
        };
        conclude(cmd, outcome)
    }
}

/// # Safety
///
/// Only LIO calls this, for the `cmd` of a [`Header`].
unsafe extern "C" fn queue_status(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: This is LIO's callback for the `cmd` of a `Header`.
    unsafe { conclude(cmd, Outcome::Status) }
}

/// # Safety
///
/// Only LIO calls this, for the `cmd` of a [`Header`] that went to `target_submit_tmr()`.
unsafe extern "C" fn queue_tm_rsp(cmd: *mut raw::se_cmd) {
    // SAFETY: `target_submit_tmr()` has set `se_tmr_req`, which is freed only at the release.
    let response = match unsafe { (*(*cmd).se_tmr_req).response }.into() {
        raw::TMR_FUNCTION_COMPLETE => TmfResponse::Complete,
        raw::TMR_FUNCTION_REJECTED => TmfResponse::Rejected,
        _ => TmfResponse::Failed,
    };
    // SAFETY: This is LIO's callback for the `cmd` of a `Header`.
    unsafe { conclude(cmd, Outcome::TaskManagement(response)) };
}

/// A command starts out as [`Outcome::Aborted`].
extern "C" fn aborted_task(_: *mut raw::se_cmd) {}

/// # Safety
///
/// Only LIO calls this, as its last use of the `cmd` of a [`Header`].
unsafe extern "C" fn release_cmd(cmd: *mut raw::se_cmd) {
    let header = cmd.cast::<Header>();
    // SAFETY: LIO is done with `header`. By its invariants `events` is null or the session's, which
    // `target_release_cmd_kref()` keeps by putting `cmd_cnt` only after this call.
    unsafe {
        // INVARIANT: A released command has no `execution`, even if it never ran.
        (*header).execution = None;
        if let Some(events) = (*header).events.as_ref() {
            events.push(&raw mut (*header).link);
        }
    }
}
