// SPDX-License-Identifier: GPL-2.0

//! `struct se_cmd`, as a value that is either the driver's or LIO's.
//!
//! Submitting a command moves it into LIO together with its data, and its session hands it back
//! when LIO has released it. The callbacks in between only note the outcome. So none of them runs
//! driver code, all are safe in interrupt context, and nothing that LIO holds ever waits for the
//! network: a write is submitted once its data is here, and a response is sent after the release.

use core::{
    ops::{
        Deref,
        DerefMut, //
    },
    ptr, //
};

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    reservation::{
        self,
        FullStatus, //
    },
    session::Inbox, //
};
use crate::bindings::{
    kext::sg::{
        Segments,
        SgList, //
    },
    raw, //
};

const SENSE_LEN: usize = raw::TRANSPORT_SENSE_BUFFER as usize;
/// LIO reads as much of a CDB as the CDB says, which is at most 8 + 255 bytes.
const CDB_LEN: usize = 272;
/// In the second byte of SYNCHRONIZE CACHE.
const IMMED: u8 = 0x02;

/// The way data moves, seen from the initiator.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// A command's place in the task set.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum TaskAttribute {
    Simple = raw::TCM_SIMPLE_TAG,
    HeadOfQueue = raw::TCM_HEAD_TAG,
    Ordered = raw::TCM_ORDERED_TAG,
    Aca = raw::TCM_ACA_TAG,
}

/// What LIO needs to know of a SCSI command besides its CDB.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub(crate) tag: u64,
    pub(crate) lun: u64,
    pub(crate) attribute: TaskAttribute,
    /// The direction and length of the initiator's buffer.
    pub(crate) data: Option<(Direction, u32)>,
}

/// A task management function.
#[derive(Clone, Copy)]
pub(crate) enum Tmf {
    AbortTask(u64),
    AbortTaskSet,
    ClearTaskSet,
    ClearAca,
    LunReset,
}

/// How a task management function went.
#[derive(Clone, Copy)]
pub(crate) enum TmfResponse {
    Complete,
    Rejected,
    /// No such task or LUN, or a function that LIO lacks.
    Failed,
}

/// How a command ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// Without a status.
    Aborted,
    /// With a status only.
    Status,
    /// With a status, after this many bytes for the initiator.
    DataIn(u32),
    TaskManagement(TmfResponse),
}

/// By how many bytes the initiator's buffer differed from what the command needed.
#[derive(Clone, Copy)]
pub(crate) enum Residual {
    Underflow(u32),
    Overflow(u32),
}

/// The part of a command that the callbacks see.
#[repr(C)]
pub(super) struct Header {
    cmd: raw::se_cmd,
    outcome: Outcome,
    /// Where it goes on its release.
    inbox: *const Inbox,
    /// Its link in there.
    pub(super) next: *mut Header,
    /// LIO's own way to execute it, where [`reservation`] has stepped in.
    pub(super) execute: reservation::Execute,
    sense: [u8; SENSE_LEN],
    cdb: [u8; CDB_LEN],
}

#[repr(C)]
struct Slot<T, B> {
    header: Header,
    buffer: B,
    data: T,
}

/// A command that LIO does not have, with a buffer `B` and the driver's `T`. It can be used again
/// and again.
pub(crate) struct Command<T, B>(KBox<Slot<T, B>>);

// SAFETY: The pointers in the header are not followed while the driver has the command.
unsafe impl<T: Send, B: Send> Send for Command<T, B> {}

impl<T, B> Deref for Command<T, B> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.data
    }
}

impl<T, B> DerefMut for Command<T, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.data
    }
}

impl<T: FullStatus, B: Segments + Default> Command<T, B> {
    pub(crate) fn new(data: T) -> Result<Self> {
        let mut slot = KBox::<Slot<T, B>>::new_uninit(GFP_KERNEL)?;
        let ptr = slot.as_mut_ptr();
        // SAFETY: This initialises every field. All zeroes is valid for each field of the header
        // but `outcome`, which is then written.
        unsafe {
            (&raw mut (*ptr).header).write_bytes(0, 1);
            (&raw mut (*ptr).header.outcome).write(Outcome::Aborted);
            (&raw mut (*ptr).buffer).write(B::default());
            (&raw mut (*ptr).data).write(data);
            Ok(Self(slot.assume_init()))
        }
    }

    #[inline]
    pub(crate) fn buffer(&mut self) -> &mut B {
        &mut self.0.buffer
    }

    /// Sets the CDB for the next submission.
    #[inline]
    pub(crate) fn set_cdb(&mut self, cdb: &[u8]) {
        let to = &mut self.0.header.cdb;
        match <&[u8; 16]>::try_from(cdb) {
            // The usual length, without a call to `memcpy()`.
            Ok(cdb) => to[..16].copy_from_slice(cdb),
            Err(_) => to.iter_mut().zip(cdb).for_each(|(to, from)| *to = *from),
        }
    }

    /// How its last submission ended.
    #[inline]
    pub(crate) fn outcome(&self) -> Outcome {
        self.0.header.outcome
    }

    #[inline]
    pub(crate) fn status(&self) -> u8 {
        self.0.header.cmd.scsi_status
    }

    #[inline]
    pub(crate) fn sense(&self) -> &[u8] {
        let header = &self.0.header;
        let len = usize::from(header.cmd.scsi_sense_length);
        header.sense.get(..len).unwrap_or(&header.sense)
    }

    #[inline]
    pub(crate) fn residual(&self) -> Option<Residual> {
        let cmd = &self.0.header.cmd;
        if cmd.se_cmd_flags & raw::SCF_UNDERFLOW_BIT != 0 {
            Some(Residual::Underflow(cmd.residual_count))
        } else if cmd.se_cmd_flags & raw::SCF_OVERFLOW_BIT != 0 {
            Some(Residual::Overflow(cmd.residual_count))
        } else {
            None
        }
    }

    /// Readies the command for LIO, and lets go of it.
    #[inline]
    fn into_raw(self, inbox: &Inbox, tag: u64) -> *mut Slot<T, B> {
        let slot = KBox::into_raw(self.0);
        // SAFETY: The slot is still ours. LIO wants a zeroed `se_cmd`, which comes first and,
        // as it holds pointers, is made of whole words.
        unsafe {
            let header = &raw mut (*slot).header;
            // LIO writes only some bytes of the sense data, and counts on zeroes in the others.
            if (*header).cmd.scsi_sense_length != 0 {
                (*header).sense = [0; SENSE_LEN];
            }
            // Volatile, so that these stay plain stores. A call to `memset()` costs twice as much.
            for word in 0..size_of::<raw::se_cmd>() / size_of::<usize>() {
                header.cast::<usize>().add(word).write_volatile(0);
            }
            (*header).cmd.tag = tag;
            (*header).outcome = Outcome::Aborted;
            (*header).inbox = inbox;
        }
        slot
    }

    /// # Safety
    ///
    /// `header` comes from [`Command::into_raw`] of this type, and LIO does not have the command.
    #[inline]
    pub(super) unsafe fn from_raw(header: *mut Header) -> Self {
        // SAFETY: By the function's requirements, and the header is the first field.
        Self(unsafe { KBox::from_raw(header.cast()) })
    }

    /// Executes a SCSI command. Unless this fails, the command turns up in `inbox`.
    ///
    /// # Safety
    ///
    /// `session` is live and not stopped. `inbox` takes commands of this type, and outlives the
    /// wait for the session's commands.
    #[inline]
    pub(super) unsafe fn submit(
        self,
        session: *mut raw::se_session,
        inbox: &Inbox,
        task: &Task,
    ) -> Result<(), Self> {
        let (direction, len) = match task.data {
            None => (raw::DMA_NONE, 0),
            Some((Direction::In, len)) => (raw::DMA_FROM_DEVICE, len),
            Some((Direction::Out, len)) => (raw::DMA_TO_DEVICE, len),
        };
        let slot = self.into_raw(inbox, task.tag);
        let cmd = slot.cast::<raw::se_cmd>();

        // SAFETY: The slot is ours until `target_init_cmd()` succeeds, and stays where it is. There
        // is room for any CDB and for sense data. Without `TARGET_SCF_ACK_KREF` the command has
        // one reference, which LIO drops when it is done, also if the preparation fails. A live
        // session keeps its group, whose virtual LUN never changes.
        unsafe {
            let sense = (&raw mut (*slot).header.sense).cast();
            let (attribute, direction) = (task.attribute as c_int, direction as c_int);
            if raw::target_init_cmd(cmd, session, sense, task.lun, len, attribute, direction, 0)
                != 0
            {
                return Err(Self::from_raw(slot.cast()));
            }
            let (cdb, none) = ((&raw mut (*slot).header.cdb).cast(), ptr::null_mut());
            let gfp = kernel::bindings::GFP_KERNEL;
            if raw::target_submit_prep(cmd, cdb, none, 0, none, 0, none, 0, gfp) != 0 {
                return Ok(());
            }
            if (*cmd).se_lun == (*(*session).se_tpg).tpg_virt_lun0 && needs_medium(cmd) {
                raw::transport_generic_request_failure(cmd, raw::TCM_NON_EXISTENT_LUN);
            } else if Self::attach_buffer(slot) {
                raw::target_submit(cmd);
            } else {
                raw::transport_generic_request_failure(cmd, raw::TCM_INVALID_CDB_FIELD);
            }
        }
        Ok(())
    }

    /// Gives LIO the buffer, or returns false if that is too short for the command.
    ///
    /// `target_submit_prep()` could do this, but backends go by the list, and only afterwards is it
    /// known how long that has to be. It also lets a write without a buffer pass for done.
    ///
    /// # Safety
    ///
    /// `target_submit_prep()` has succeeded for `slot`, and it has not been submitted.
    #[inline]
    unsafe fn attach_buffer(slot: *mut Slot<T, B>) -> bool {
        let cmd = slot.cast::<raw::se_cmd>();
        // SAFETY: LIO does not use the command between those two calls. The buffer is not touched
        // again until the release, and the flag keeps LIO from freeing the list. It has a CDB.
        unsafe {
            let (flags, len) = ((*cmd).se_cmd_flags, (*cmd).data_length);
            let list = (*slot).buffer.segments(len);
            let fits = flags & raw::SCF_OVERFLOW_BIT == 0 || is_only_a_range(*(*cmd).t_task_cdb);
            let Some(list) = list.filter(|_| fits) else {
                return false;
            };
            ((*cmd).t_data_sg, (*cmd).t_data_nents) = (list.first, list.entries);
            (*cmd).se_cmd_flags = flags | raw::SCF_PASSTHROUGH_SG_TO_MEM_NOALLOC;
            if flags & raw::SCF_SCSI_DATA_CDB == 0 {
                Self::prepare_control(slot, list);
            }
        }
        true
    }

    /// Does what a command other than a read or a write needs besides.
    ///
    /// # Safety
    ///
    /// As for [`Command::attach_buffer`], which has attached `list`.
    #[cold]
    unsafe fn prepare_control(slot: *mut Slot<T, B>, list: SgList) {
        let cmd = slot.cast::<raw::se_cmd>();
        // SAFETY: By the function's requirements. LIO's copy of the CDB has at least six bytes.
        unsafe {
            // Emulated commands count on zeroes, and LIO clears only the first entry.
            if (*cmd).data_direction == raw::DMA_FROM_DEVICE && list.entries > 1 {
                let rest = (*cmd).data_length as usize - PAGE_SIZE;
                raw::sg_zero_buffer(list.first, list.entries, rest, PAGE_SIZE as raw::off_t);
            }
            // With IMMED, fileio goes on reading the command after it has completed it.
            let [opcode, options] = &mut *(*cmd).t_task_cdb.cast::<[u8; 2]>();
            if is_flush(*opcode) {
                *options &= !IMMED;
            }
            reservation::intercept::<T>(slot.cast());
        }
    }

    /// Executes a task management function. Unless this fails, the command turns up in `inbox`.
    ///
    /// # Safety
    ///
    /// As for [`Command::submit`].
    pub(super) unsafe fn submit_tmf(
        self,
        session: *mut raw::se_session,
        inbox: &Inbox,
        (tag, lun): (u64, u64),
        function: Tmf,
    ) -> Result<(), Self> {
        let (function, task_tag) = match function {
            Tmf::AbortTask(tag) => (raw::TMR_ABORT_TASK, tag),
            Tmf::AbortTaskSet => (raw::TMR_ABORT_TASK_SET, 0),
            Tmf::ClearTaskSet => (raw::TMR_CLEAR_TASK_SET, 0),
            Tmf::ClearAca => (raw::TMR_CLEAR_ACA, 0),
            Tmf::LunReset => (raw::TMR_LUN_RESET, 0),
        };
        let slot = self.into_raw(inbox, tag);
        // SAFETY: As in `submit`. After an error LIO has kept nothing of the command.
        unsafe {
            let error = raw::target_submit_tmr(
                slot.cast(),
                session,
                (&raw mut (*slot).header.sense).cast(),
                lun,
                ptr::null_mut(),
                function as u8,
                kernel::bindings::GFP_KERNEL,
                task_tag,
                0,
            );
            match error {
                0 => Ok(()),
                _ => Err(Self::from_raw(slot.cast())),
            }
        }
    }
}

fn is_flush(opcode: u8) -> bool {
    matches!(
        opcode.into(),
        raw::SYNCHRONIZE_CACHE | raw::SYNCHRONIZE_CACHE_16
    )
}

/// Whether LIO counts the blocks that the command names as its data, but never uses a buffer.
fn is_only_a_range(opcode: u8) -> bool {
    is_flush(opcode) || matches!(opcode.into(), raw::VERIFY | raw::VERIFY_16)
}

/// Whether the command reads or flushes. While LUN 0 is not mapped, LIO has a stand-in for it that
/// reports success for both, so an initiator would take an unfilled buffer for its disk's data.
///
/// # Safety
///
/// `target_submit_prep()` has succeeded for `cmd`, and it has not been submitted.
#[cold]
unsafe fn needs_medium(cmd: *mut raw::se_cmd) -> bool {
    // SAFETY: By the function's requirements, the command has its CDB and is not in use.
    unsafe { (*cmd).se_cmd_flags & raw::SCF_SCSI_DATA_CDB != 0 || is_flush(*(*cmd).t_task_cdb) }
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
/// `cmd` was submitted here, and the caller is one of LIO's callbacks for it, which do not overlap.
#[inline]
unsafe fn conclude(cmd: *mut raw::se_cmd, outcome: Outcome) -> c_int {
    // SAFETY: By the function's requirements, it is the first field of a header.
    unsafe { (*cmd.cast::<Header>()).outcome = outcome };
    0
}

/// # Safety
///
/// Only LIO calls this, for a command that was submitted here.
unsafe extern "C" fn write_pending(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: The data came with the command, and LIO calls this in process context.
    unsafe { raw::target_execute_cmd(cmd) };
    0
}

/// # Safety
///
/// Only LIO calls this, for a command that was submitted here.
unsafe extern "C" fn queue_data_in(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: By the function's requirements.
    unsafe { conclude(cmd, Outcome::DataIn((*cmd).data_length)) }
}

/// # Safety
///
/// Only LIO calls this, for a command that was submitted here.
unsafe extern "C" fn queue_status(cmd: *mut raw::se_cmd) -> c_int {
    // SAFETY: By the function's requirements.
    unsafe { conclude(cmd, Outcome::Status) }
}

/// # Safety
///
/// Only LIO calls this, for task management that was submitted here.
unsafe extern "C" fn queue_tm_rsp(cmd: *mut raw::se_cmd) {
    // SAFETY: By the function's requirements. The request is freed only at the release.
    unsafe {
        let response = match (*(*cmd).se_tmr_req).response.into() {
            raw::TMR_FUNCTION_COMPLETE => TmfResponse::Complete,
            raw::TMR_FUNCTION_REJECTED => TmfResponse::Rejected,
            _ => TmfResponse::Failed,
        };
        conclude(cmd, Outcome::TaskManagement(response));
    }
}

/// A command starts out as [`Outcome::Aborted`].
extern "C" fn aborted_task(_: *mut raw::se_cmd) {}

/// # Safety
///
/// Only LIO calls this, as its last use of a command that was submitted here.
unsafe extern "C" fn release_cmd(cmd: *mut raw::se_cmd) {
    let header = cmd.cast::<Header>();
    // SAFETY: The session counts the command until this returns, so its inbox is alive.
    unsafe { (*(*header).inbox).push(header) }
}
