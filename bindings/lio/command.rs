// SPDX-License-Identifier: GPL-2.0

//! `struct se_cmd`, as a value that is either the driver's or LIO's.
//!
//! Submitting a command moves it into LIO together with its data, and its session hands it back
//! when LIO has released it.

use core::{
    ops::{
        Deref,
        DerefMut, //
    },
    ptr::{
        self,
        NonNull, //
    }, //
};

use kernel::{
    alloc::Flags,
    prelude::*, //
};

use super::{
    events::{
        EventList,
        Link, //
    },
    fixup::{
        lost_residual,
        Fixup, //
    },
    header::{
        execute_cmd,
        this_thread,
        Execution,
        Header,
        SENSE_LEN, //
    },
    quirks::{
        Prepared,
        SenseReason, //
    },
    task::{
        Admission,
        Direction,
        Outcome,
        Residual,
        Route,
        Task,
        Tmf,
        TmfResponse, //
    }, //
};
use crate::bindings::{
    kext::sg::{
        copy_from_list,
        Segments, //
    },
    raw, //
};

#[repr(C)]
pub(super) struct CmdEntry<T, B> {
    pub(super) header: Header,
    buffer: B,
    pub(super) data: T,
}

/// A command that LIO does not have, with a buffer `B` and the driver's `T`. It can be used again
/// and again.
pub(crate) struct SeCmd<T, B>(KBox<CmdEntry<T, B>>);

// SAFETY: The pointers in the header are not followed while the driver has the command.
unsafe impl<T: Send, B: Send> Send for SeCmd<T, B> {}

impl<T, B> Deref for SeCmd<T, B> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.data
    }
}

impl<T, B> DerefMut for SeCmd<T, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.data
    }
}

impl<T, B: Default> SeCmd<T, B> {
    pub(crate) fn new(data: T, flags: Flags) -> Result<Self> {
        let mut slot = KBox::<CmdEntry<T, B>>::new_uninit(flags)?;
        let ptr = slot.as_mut_ptr();
        // SAFETY: The slot is ours.
        // INVARIANT: LIO does not have the command, and it is in no inbox.
        unsafe { Header::init(&raw mut (*ptr).header) };
        // SAFETY: These are the other two fields.
        unsafe {
            (&raw mut (*ptr).buffer).write(B::default());
            (&raw mut (*ptr).data).write(data);
            Ok(Self(slot.assume_init()))
        }
    }
}

impl<T, B> SeCmd<T, B> {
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

    #[inline]
    pub(super) fn opcode(&self) -> u8 {
        self.0.header.cdb[0]
    }

    /// How its last submission ended.
    #[inline]
    pub(crate) fn outcome(&self) -> Outcome {
        self.0.header.outcome
    }

    /// Replaces the outcome of task management.
    pub(crate) fn set_tmf_response(&mut self, response: TmfResponse) {
        self.0.header.outcome = Outcome::TaskManagement(response);
    }

    #[inline]
    pub(crate) fn status(&self) -> u8 {
        self.0.header.cmd.scsi_status
    }

    /// Whether it has ended with GOOD, and neither sense data nor a residual.
    #[inline(always)]
    pub(crate) fn is_plain_success(&self) -> bool {
        let cmd = &self.0.header.cmd;
        let residual = cmd.se_cmd_flags & (raw::SCF_UNDERFLOW_BIT | raw::SCF_OVERFLOW_BIT);
        u32::from(cmd.scsi_status) | u32::from(cmd.scsi_sense_length) | residual == 0
            && matches!(self.outcome(), Outcome::Status | Outcome::DataIn(_))
    }

    #[inline]
    pub(crate) fn sense(&self) -> &[u8] {
        let header = &self.0.header;
        // `target_handle_abort()` replaces the status of a failed command, and leaves its sense.
        if raw::sam_status::from(header.cmd.scsi_status) == raw::SAM_STAT_TASK_ABORTED {
            return &[];
        }
        let len = usize::from(header.cmd.scsi_sense_length);
        header.sense.get(..len).unwrap_or(&header.sense)
    }

    #[inline]
    pub(crate) fn residual(&self) -> Option<Residual> {
        let cmd = &self.0.header.cmd;
        if cmd.scsi_sense_length != 0 && matches!(self.outcome(), Outcome::Status) {
            if let Some(residual) = lost_residual(cmd, self.sense()) {
                return Some(residual);
            }
        }
        if cmd.se_cmd_flags & raw::SCF_UNDERFLOW_BIT != 0 {
            Some(Residual::Underflow(cmd.residual_count))
        } else if cmd.se_cmd_flags & raw::SCF_OVERFLOW_BIT != 0 {
            Some(Residual::Overflow(cmd.residual_count))
        } else {
            None
        }
    }

    /// Readies the command for LIO, and lets go of it.
    #[inline(always)]
    fn into_raw(mut self, events: &EventList, tag: u64) -> *mut CmdEntry<T, B> {
        let header = &mut self.0.header;
        // LIO writes only some bytes of the sense data, and counts on zeroes in the others.
        if header.cmd.scsi_sense_length != 0 {
            header.sense = [0; SENSE_LEN];
        }
        const WORDS: usize = size_of::<raw::se_cmd>() / size_of::<usize>();
        let words = (&raw mut header.cmd).cast::<usize>();
        // SAFETY: A `se_cmd` holds pointers, so it is made of whole words, and may be all zero.
        let clear = |word| unsafe { words.add(word).write_volatile(0) };
        // Volatile, and short enough to be unrolled. A call to `memset()` costs twice as much.
        (0..WORDS / 3).for_each(clear);
        (WORDS / 3..WORDS * 2 / 3).for_each(clear);
        (WORDS * 2 / 3..WORDS).for_each(clear);
        header.cmd.tag = tag;
        header.outcome = Outcome::Aborted;
        header.fixup = Fixup::None;
        header.to_copy = None;
        // INVARIANT: The callers submit to the session of this inbox.
        header.events = events;
        KBox::into_raw(self.0)
    }

    /// # Safety
    ///
    /// `header` comes from [`SeCmd::into_raw`] of this type, and LIO does not have the command.
    #[inline]
    pub(super) unsafe fn from_raw(header: *mut Header) -> Self {
        // SAFETY: By the function's requirements, and the header is the first field.
        Self(unsafe { KBox::from_raw(header.cast()) })
    }

    /// Executes a task management function. Unless this fails, the command turns up in `events`.
    ///
    /// # Safety
    ///
    /// As for [`SeCmd::submit`].
    pub(super) unsafe fn submit_tmf(
        self,
        session: *mut raw::se_session,
        events: &EventList,
        (tag, lun): (u64, u64),
        function: Tmf,
    ) -> Result<(), Self> {
        let (function, victim) = match function {
            Tmf::AbortTask(tag) => (raw::TMR_ABORT_TASK, tag),
            Tmf::AbortTaskSet => (raw::TMR_ABORT_TASK_SET, 0),
            Tmf::ClearTaskSet => (raw::TMR_CLEAR_TASK_SET, 0),
            Tmf::ClearAca => (raw::TMR_CLEAR_ACA, 0),
            Tmf::LunReset => (raw::TMR_LUN_RESET, 0),
        };
        let slot = self.into_raw(events, tag);
        let (cmd, function, none) = (slot.cast(), function as u8, ptr::null_mut());
        // SAFETY: As in `submit`.
        let error = unsafe {
            let sense = (&raw mut (*slot).header.sense).cast();
            raw::target_submit_tmr(cmd, session, sense, lun, none, function, GFP, victim, 0)
        };
        match error {
            0 => Ok(()),
            // SAFETY: After an error LIO has kept nothing of the command.
            _ => Err(unsafe { Self::from_raw(slot.cast()) }),
        }
    }
}

const GFP: raw::gfp_t = kernel::bindings::GFP_KERNEL;

impl<T, B: Segments> SeCmd<T, B> {
    /// Copies from `offset` in the first `len` bytes of the buffer, and returns how many it could.
    pub(crate) fn read_data(&mut self, len: u32, offset: usize, to: &mut [u8]) -> usize {
        let list = self.0.buffer.segments(len);
        // SAFETY: By the contract of `Segments`, the list is valid until the buffer is next used.
        list.map_or(0, |list| unsafe {
            copy_from_list(list.first, list.entries, offset, to)
        })
    }

    /// Starts a SCSI command. Unless this fails, the command turns up in `events`. If LIO clears it
    /// for its backend at once, its link is returned in place of the first delivery.
    ///
    /// # Safety
    ///
    /// The session of `route` is live and not stopped. `events` is its inbox, takes commands of this type, and
    /// outlives the wait for the session's commands. Nothing takes from it during the call.
    #[inline(always)]
    pub(super) unsafe fn submit(
        self,
        route: Route,
        events: &EventList,
        task: &Task,
    ) -> Result<Option<NonNull<Link>>, Self> {
        let (direction, len) = match task.data {
            None => (raw::DMA_NONE, 0),
            Some((Direction::In, len)) => (raw::DMA_FROM_DEVICE, len),
            Some((Direction::Out, len)) => (raw::DMA_TO_DEVICE, len),
        };
        let (attribute, direction) = (task.attribute as c_int, direction as c_int);
        let slot = self.into_raw(events, task.tag);
        let cmd = slot.cast::<raw::se_cmd>();

        // SAFETY: The slot is ours, is zeroed, stays where it is, and has room for sense data.
        // Without `TARGET_SCF_ACK_KREF` the command has one reference, which LIO drops at its end.
        let error = unsafe {
            let sense = (&raw mut (*slot).header.sense).cast();
            let Route { session, lun, .. } = route;
            raw::target_init_cmd(cmd, session, sense, lun, len, attribute, direction, 0)
        };
        if error != 0 {
            // SAFETY: After an error LIO has kept nothing of the command.
            return Err(unsafe { Self::from_raw(slot.cast()) });
        }
        // SAFETY: The command is initialised, and there is room for any CDB.
        let error = unsafe {
            let (cdb, none) = ((&raw mut (*slot).header.cdb).cast(), ptr::null_mut());
            raw::target_submit_prep(cmd, cdb, none, 0, none, 0, none, 0, GFP)
        };
        if error != 0 {
            // LIO has ended the command.
            return Ok(None);
        }
        // SAFETY: The command is prepared.
        if let Err(reason) = unsafe { Self::prepare(slot, len, route.admission) } {
            // SAFETY: It still is.
            unsafe { raw::transport_generic_request_failure(cmd, reason) };
            return Ok(None);
        }

        // SAFETY: Only the session's owner, which is busy here, can free the slot. So these fields
        // stay ours to use, whatever becomes of the command.
        let (submitter, is_ours, link) = unsafe {
            let header = &raw mut (*slot).header;
            (
                &raw mut (*header).submitter,
                &raw mut (*header).is_with_submitter,
                &raw mut (*header).link,
            )
        };
        // SAFETY: The command is prepared and equipped, and only we write to that field.
        unsafe {
            submitter.write_volatile(this_thread());
            raw::target_submit(cmd);
            submitter.write_volatile(ptr::null_mut());
        }
        // SAFETY: No other thread uses this field.
        Ok(NonNull::new(link).filter(|_| unsafe { is_ours.replace(false) }))
    }

    /// Gives LIO the buffer, and has it deliver the command in place of executing it.
    ///
    /// `target_submit_prep()` could take the buffer, but backends go by the list, and only
    /// afterwards is it known how long that has to be.
    ///
    /// # Safety
    ///
    /// `target_submit_prep()` has succeeded for `slot`, and it has not been submitted.
    #[inline(always)]
    unsafe fn prepare(
        slot: *mut CmdEntry<T, B>,
        len: u32,
        admission: Admission,
    ) -> Result<(), SenseReason> {
        // SAFETY: By the function's requirements. The other fields are apart from the `se_cmd`, and
        // the buffer is not touched again until the release.
        let (mut prepared, buffer, to_copy, execution, fixup) = unsafe {
            (
                Prepared::new(slot.cast()),
                &mut (*slot).buffer,
                &mut (*slot).header.to_copy,
                &mut (*slot).header.execution,
                &mut (*slot).header.fixup,
            )
        };
        prepared.drop_stage_callback();
        let is_read_only_member = match admission {
            Admission::ByLio => false,
            Admission::OutOfMemory => return Err(raw::TCM_LUN_BUSY),
            // The LUN has been replaced since.
            Admission::Member { backend, .. } if backend != prepared.backend() => {
                return Err(raw::TCM_NON_EXISTENT_LUN)
            }
            Admission::Member { is_read_only, .. } => is_read_only,
        };
        if is_read_only_member && prepared.raw().data_direction == raw::DMA_TO_DEVICE {
            return Err(raw::TCM_WRITE_PROTECTED);
        }
        prepared.check(len)?;

        let list = buffer
            .segments(prepared.list_len(len))
            .ok_or(raw::TCM_INVALID_CDB_FIELD)?;
        if let Admission::Member { .. } = admission {
            // SAFETY: The list is from the command's buffer.
            unsafe { prepared.check_for_member(list) }?;
        }
        if prepared.can_use(list) {
            // SAFETY: The list is from the command's buffer, for that length.
            unsafe { prepared.zero_unfilled(list) };
            let cmd = prepared.raw();
            (cmd.t_data_sg, cmd.t_data_nents) = (list.first, list.entries);
            cmd.se_cmd_flags |= raw::SCF_PASSTHROUGH_SG_TO_MEM_NOALLOC;
        } else if prepared.raw().data_direction == raw::DMA_TO_DEVICE {
            // Without a list, LIO allocates pages.
            *to_copy = Some(list);
        } else {
            return Err(raw::TCM_INVALID_CDB_FIELD);
        }

        let kind;
        (kind, *fixup) = prepared.classify(is_read_only_member);
        if let (false, Some(backend)) = (
            prepared.is_answered_from_memory(),
            prepared.raw().execute_cmd,
        ) {
            let is_read_only = prepared.backend().passes_through
                && (is_read_only_member || prepared.is_read_only());
            // INVARIANT: If the command gets to the inbox with this, then from `execute_cmd`.
            *execution = Some(Execution {
                backend,
                kind,
                is_read_only,
            });
            prepared.raw().execute_cmd = Some(execute_cmd);
        }
        Ok(())
    }
}
