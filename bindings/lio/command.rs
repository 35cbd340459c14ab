// SPDX-License-Identifier: GPL-2.0

//! `struct se_cmd`, as a value that is either the driver's or LIO's.
//!
//! Submitting a command moves it into LIO together with its data, and its session hands it back
//! when LIO has released it.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::{
    mem::ManuallyDrop,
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
    prelude::*,
    sync::Arc,
    types::Opaque, //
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
        Outcome,
        Route,
        Task,
        TmfResponse, //
    }, //
};
use crate::bindings::{
    kext::sg::{
        copy_from_list,
        Segments, //
    },
    raw,
    scsi::{
        self,
        Direction,
        Residual,
        Tmf, //
    }, //
};

/// The memory of a session's commands, as `se_session::sess_cmd_map` is for a fabric in C.
type CmdTable<T, B> = KVVec<Opaque<CmdEntry<T, B>>>;

/// One command in its [`CmdTable`].
#[repr(C)]
pub(super) struct CmdEntry<T, B> {
    pub(super) header: Header,
    buffer: B,
    pub(super) data: T,
    table: Arc<CmdTable<T, B>>,
}

/// A reusable command that LIO does not have, with a buffer `B` and the driver's `T`.
///
/// # Invariants
///
/// The pointer is to an initialised entry of that entry's own `table`, and nothing else uses it.
///
/// # Examples
///
/// ```
/// use crate::bindings::{lio::SeCmd, rdma::Payload};
///
/// let mut cmds = SeCmd::<usize, Payload>::table(128, |index| Ok(index))?;
/// let mut cmd = cmds.pop().ok_or(ENOMEM)?;
/// cmd.set_cdb(&[0; 16]);
/// assert_eq!(*cmd, 127);
/// ```
///
/// A command cannot be used between its submission and its `CmdEvent::Released`:
///
/// ```compile_fail,E0382
/// use crate::bindings::{lio::{SeCmd, Session, Task}, rdma::Payload};
///
/// fn submit(session: &mut Session<u32, Payload>, cmd: SeCmd<u32, Payload>) -> u32 {
///     let _ = session.submit(cmd, &Task::without_data(1, 0));
///     *cmd
/// }
/// ```
pub(crate) struct SeCmd<T, B>(NonNull<CmdEntry<T, B>>);

// SAFETY: By the type invariants, this value owns its `T` and its `B`. The pointers in `header` are
// not followed while LIO does not have the command, and `table` gives no access to other entries.
unsafe impl<T: Send, B: Send> Send for SeCmd<T, B> {}

impl<T, B> Deref for SeCmd<T, B> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.entry().data
    }
}

impl<T, B> DerefMut for SeCmd<T, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.entry_mut().data
    }
}

impl<T, B> Drop for SeCmd<T, B> {
    fn drop(&mut self) {
        let _table = self.entry().table.clone();
        // SAFETY: By the type invariants, `self.0` is initialised and ours. `_table` keeps its
        // memory until this has returned.
        unsafe { self.0.drop_in_place() };
    }
}

impl<T, B: Default> SeCmd<T, B> {
    /// Makes `count` commands in one allocation, which is freed with the last of them. `data` gets
    /// the index of each.
    pub(crate) fn table(count: usize, data: impl Fn(usize) -> Result<T>) -> Result<KVVec<Self>> {
        let mut table = CmdTable::<T, B>::with_capacity(count, GFP_KERNEL)?;
        // SAFETY: `table` has capacity for `count` entries, and an `Opaque` may be uninitialised.
        unsafe { table.inc_len(count) };
        let table = Arc::new(table, GFP_KERNEL)?;
        let mut cmds = KVVec::with_capacity(count, GFP_KERNEL)?;
        for (index, place) in table.iter().enumerate() {
            let (data, buffer, entry) = (data(index)?, B::default(), place.get());
            // SAFETY: Nothing else uses `entry`, which is an element of `table`.
            // INVARIANT: These are all the fields of `entry`, and `table` is its own.
            let cmd = unsafe {
                Header::init(&raw mut (*entry).header);
                (&raw mut (*entry).buffer).write(buffer);
                (&raw mut (*entry).data).write(data);
                (&raw mut (*entry).table).write(table.clone());
                Self(NonNull::new_unchecked(entry))
            };
            cmds.push_within_capacity(cmd)?;
        }
        Ok(cmds)
    }
}

/// Reads one field of the `se_cmd` of a [`SeCmd`].
macro_rules! se_cmd {
    ($this:ident . $field:ident) => {
        // SAFETY: By the invariants of `SeCmd`, `header.cmd` is initialised and not LIO's.
        unsafe { (*$this.entry().header.cmd.get()).$field }
    };
}

impl<T, B> SeCmd<T, B> {
    #[inline(always)]
    fn entry(&self) -> &CmdEntry<T, B> {
        // SAFETY: By the type invariants, `self.0` is initialised and only `self` uses it.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn entry_mut(&mut self) -> &mut CmdEntry<T, B> {
        // SAFETY: By the type invariants, `self.0` is initialised and only `self` uses it. What LIO
        // left in `header.cmd` is not used again, so it need not stay pinned.
        unsafe { self.0.as_mut() }
    }

    #[inline]
    pub(crate) fn buffer(&mut self) -> &mut B {
        &mut self.entry_mut().buffer
    }

    /// Sets the CDB for the next submission.
    #[inline]
    pub(crate) fn set_cdb(&mut self, cdb: &[u8]) {
        let to = &mut self.entry_mut().header.cdb;
        match <&[u8; 16]>::try_from(cdb) {
            // The usual length, without a call to `memcpy()`.
            Ok(cdb) => to[..16].copy_from_slice(cdb),
            Err(_) => to.iter_mut().zip(cdb).for_each(|(to, from)| *to = *from),
        }
    }

    /// The CDB, followed by the remains of earlier ones.
    pub(crate) fn cdb(&self) -> &[u8] {
        &self.entry().header.cdb
    }

    #[inline]
    pub(crate) fn opcode(&self) -> u8 {
        self.entry().header.cdb[0]
    }

    /// How its last submission ended.
    #[inline]
    pub(crate) fn outcome(&self) -> Outcome {
        self.entry().header.outcome
    }

    /// Replaces the outcome of task management.
    pub(crate) fn set_tmf_response(&mut self, response: TmfResponse) {
        self.entry_mut().header.outcome = Outcome::TaskManagement(response);
    }

    #[inline]
    pub(crate) fn status(&self) -> u8 {
        se_cmd!(self.scsi_status)
    }

    /// Whether it has ended with GOOD, and neither sense data nor a residual.
    #[inline(always)]
    pub(crate) fn is_plain_success(&self) -> bool {
        let residual =
            se_cmd!(self.se_cmd_flags) & (raw::SCF_UNDERFLOW_BIT | raw::SCF_OVERFLOW_BIT);
        u32::from(self.status()) | u32::from(se_cmd!(self.scsi_sense_length)) | residual == 0
            && matches!(self.outcome(), Outcome::Status | Outcome::DataIn(_))
    }

    #[inline]
    pub(crate) fn sense(&self) -> &[u8] {
        // `target_handle_abort()` replaces the status of a failed command, and leaves its sense.
        if self.status() == scsi::TASK_ABORTED {
            return &[];
        }
        let (sense, len) = (&self.entry().header.sense, se_cmd!(self.scsi_sense_length));
        sense.get(..len.into()).unwrap_or(sense)
    }

    #[inline]
    pub(crate) fn residual(&self) -> Option<Residual> {
        if se_cmd!(self.scsi_sense_length) != 0 && matches!(self.outcome(), Outcome::Status) {
            // SAFETY: By the type invariants, `header.cmd` is valid and LIO does not have it.
            let lost = unsafe { lost_residual(self.entry().header.cmd.get(), self.sense()) };
            if lost.is_some() {
                return lost;
            }
        }
        let (flags, count) = (se_cmd!(self.se_cmd_flags), se_cmd!(self.residual_count));
        if flags & raw::SCF_UNDERFLOW_BIT != 0 {
            Some(Residual::Underflow(count))
        } else {
            (flags & raw::SCF_OVERFLOW_BIT != 0).then_some(Residual::Overflow(count))
        }
    }

    /// Clears what the last submission left, and gives the command up for the next.
    #[inline(always)]
    fn into_raw(mut self, events: &EventList, tag: u64) -> *mut CmdEntry<T, B> {
        let has_sense = se_cmd!(self.scsi_sense_length) != 0;
        let header = &mut self.entry_mut().header;
        // LIO writes only some bytes of the sense data, and counts on zeroes in the others.
        if has_sense {
            header.sense = [0; SENSE_LEN];
        }
        // SAFETY: By the type invariants `header.cmd` is ours, and all zeroes is a valid `se_cmd`.
        unsafe {
            header.cmd.get().write_bytes(0, 1);
            (*header.cmd.get()).tag = tag;
        }
        header.outcome = Outcome::Aborted;
        header.fixup = Fixup::None;
        header.to_copy = None;
        // INVARIANT: `submit` and `submit_tmr` give the command to the session of `events`.
        header.events = events;
        ManuallyDrop::new(self).0.as_ptr()
    }

    /// Gives the command up as it is, with no `execution`.
    pub(super) fn into_link(self) -> NonNull<Link> {
        let entry = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: By the type invariants, `entry` is valid, so its `link` is not null.
        unsafe { NonNull::new_unchecked(&raw mut (*entry).header.link) }
    }

    /// # Safety
    ///
    /// `header` comes from [`SeCmd::into_raw`] or [`SeCmd::into_link`] of this type, and LIO does not have the command.
    #[inline]
    pub(super) unsafe fn from_raw(header: *mut Header) -> Self {
        // SAFETY: `header` is the first field of the non-null `CmdEntry` that `into_raw` returned.
        // INVARIANT: The caller guarantees that LIO is done with that `CmdEntry`.
        Self(unsafe { NonNull::new_unchecked(header.cast()) })
    }

    /// Starts a task management function. Unless this fails, the command is pushed to `events`.
    ///
    /// # Safety
    ///
    /// `session` and `events` meet the requirements of [`SeCmd::submit`].
    pub(super) unsafe fn submit_tmr(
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
        let entry = self.into_raw(events, tag);
        let (cmd, function, none) = (entry.cast(), function as u8, ptr::null_mut());
        // SAFETY: The caller keeps `session`. `into_raw` has zeroed `cmd`, which does not move
        // until its release, and `header.sense` has `TRANSPORT_SENSE_BUFFER` bytes.
        let error = unsafe {
            let sense = (&raw mut (*entry).header.sense).cast();
            raw::target_submit_tmr(cmd, session, sense, lun, none, function, GFP, victim, 0)
        };
        match error {
            0 => Ok(()),
            // SAFETY: When `target_submit_tmr()` fails, LIO keeps no pointer to `entry`.
            _ => Err(unsafe { Self::from_raw(entry.cast()) }),
        }
    }
}

const GFP: raw::gfp_t = kernel::bindings::GFP_KERNEL;

impl<T, B: Segments> SeCmd<T, B> {
    /// Copies from `offset` in the first `len` bytes of the buffer, and returns how many it could.
    pub(crate) fn read_data(&mut self, len: u32, offset: usize, to: &mut [u8]) -> usize {
        let list = self.buffer().segments(len, false);
        // SAFETY: By the contract of `Segments`, the list is valid until the buffer is next used.
        list.map_or(0, |list| unsafe {
            copy_from_list(list.first, list.entries, offset, to)
        })
    }

    /// Starts a SCSI command. Unless this fails, the command is pushed to `events`. If LIO calls
    /// `defer_execution` during this call, the link is returned in place of the first push.
    ///
    /// # Safety
    ///
    /// `route.session` is live and not stopped. `events` holds commands of this type, and outlives
    /// `target_wait_for_sess_cmds()` on that session. Nothing takes from it during the call.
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
        let entry = self.into_raw(events, task.tag);
        let cmd = entry.cast::<raw::se_cmd>();

        // SAFETY: The caller keeps `route.session`. `into_raw` has zeroed `cmd`, which does not
        // move, and `header.sense` has `TRANSPORT_SENSE_BUFFER` bytes. Without
        // `TARGET_SCF_ACK_KREF` the command has one reference, which `check_stop_free` drops.
        let error = unsafe {
            let sense = (&raw mut (*entry).header.sense).cast();
            let Route { session, lun, .. } = route;
            raw::target_init_cmd(cmd, session, sense, lun, len, attribute, direction, 0)
        };
        if error != 0 {
            // SAFETY: When `target_init_cmd()` fails, LIO keeps no pointer to `entry`.
            return Err(unsafe { Self::from_raw(entry.cast()) });
        }
        // SAFETY: `target_init_cmd()` has succeeded, and `header.cdb` has room for any CDB.
        let error = unsafe {
            let (cdb, none) = ((&raw mut (*entry).header.cdb).cast(), ptr::null_mut());
            raw::target_submit_prep(cmd, cdb, none, 0, none, 0, none, 0, GFP)
        };
        if error != 0 {
            // LIO has ended the command.
            return Ok(None);
        }
        // SAFETY: `target_submit_prep()` has succeeded for `entry`, which is not submitted yet.
        if let Err(reason) = unsafe { Self::prepare(entry, len, route.admission) } {
            // SAFETY: `cmd` has passed `target_submit_prep()`, and is not submitted.
            unsafe { raw::transport_generic_request_failure(cmd, reason) };
            return Ok(None);
        }

        // SAFETY: `entry` is valid. It stays so until we return, even if LIO releases it, since the
        // caller guarantees that nothing takes from `events`.
        let (submitter, is_ours, link) = unsafe {
            let header = &raw mut (*entry).header;
            (
                &raw mut (*header).submitter,
                &raw mut (*header).is_with_submitter,
                &raw mut (*header).link,
            )
        };
        // SAFETY: `prepare` has succeeded for `cmd`, and only this thread writes to `submitter`.
        unsafe {
            submitter.write_volatile(this_thread());
            raw::target_submit(cmd);
            submitter.write_volatile(ptr::null_mut());
        }
        // SAFETY: `entry` is still valid, and only this thread uses `is_with_submitter`.
        Ok(NonNull::new(link).filter(|_| unsafe { is_ours.replace(false) }))
    }

    /// Gives LIO the buffer, and installs `defer_execution` in place of the backend.
    ///
    /// `target_submit_prep()` could take the buffer, but backends go by the list, and only
    /// afterwards is it known how long that has to be.
    ///
    /// # Safety
    ///
    /// `target_submit_prep()` has succeeded for `entry`, and it has not been submitted.
    #[inline(always)]
    unsafe fn prepare(
        entry: *mut CmdEntry<T, B>,
        len: u32,
        admission: Admission,
    ) -> Result<(), SenseReason> {
        // SAFETY: The caller's guarantees are the invariants of `Prepared`, and what both functions
        // require.
        unsafe {
            match (Prepared::new(entry.cast()).if_plain_io(), admission) {
                (Ok(plain), Admission::ByLio) => Self::complete_prep(entry, plain, len, admission),
                (Ok(other) | Err(other), _) => {
                    Self::complete_other_prep(entry, other, len, admission)
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for [`SeCmd::complete_prep`].
    #[inline(never)]
    unsafe fn complete_other_prep(
        entry: *mut CmdEntry<T, B>,
        prepared: Prepared,
        len: u32,
        admission: Admission,
    ) -> Result<(), SenseReason> {
        // SAFETY: The requirements are the same.
        unsafe { Self::complete_prep(entry, prepared, len, admission) }
    }

    /// # Safety
    ///
    /// `prepared` is the `se_cmd` of `entry`.
    #[inline(always)]
    unsafe fn complete_prep(
        entry: *mut CmdEntry<T, B>,
        mut prepared: Prepared,
        len: u32,
        admission: Admission,
    ) -> Result<(), SenseReason> {
        // SAFETY: The references are to distinct fields outside the `se_cmd`. By the invariants of
        // `prepared`, nothing else uses them before `target_submit()`.
        let (buffer, to_copy, execution, backend, fixup) = unsafe {
            (
                &mut (*entry).buffer,
                &mut (*entry).header.to_copy,
                &mut (*entry).header.execution,
                &mut (*entry).header.backend,
                &mut (*entry).header.fixup,
            )
        };
        prepared.drop_stage_callback();
        let is_shared_ro = match admission {
            Admission::ByLio => false,
            Admission::OutOfMemory => return Err(raw::TCM_LUN_BUSY),
            // The LUN has been replaced since `DynamicSession::route`.
            Admission::Dynamic { backend, .. } if backend != prepared.backend() => {
                return Err(raw::TCM_NON_EXISTENT_LUN)
            }
            Admission::Dynamic { is_read_only, .. } => is_read_only,
        };
        if is_shared_ro && prepared.is_data_out() {
            return Err(raw::TCM_WRITE_PROTECTED);
        }
        prepared.check(len)?;

        let list = buffer
            .segments(prepared.list_len(len), prepared.gains_from_chunks())
            .ok_or(raw::TCM_INVALID_CDB_FIELD)?;
        if let Admission::Dynamic { .. } = admission {
            // SAFETY: `list` comes from the command's `buffer`.
            unsafe { prepared.check_for_dynamic_acl(list) }?;
        }
        // SAFETY: `list` has just come from `Segments::segments`.
        if unsafe { prepared.can_use(list) } {
            // SAFETY: By the contract of `Segments`, `list` has `list_len` bytes, and stays valid
            // since `buffer` is not used until the release. `can_use` holds for it.
            unsafe { prepared.set_list(list) };
        } else if prepared.is_data_out() {
            // Without a list, LIO allocates pages.
            *to_copy = Some(list);
        } else {
            return Err(raw::TCM_INVALID_CDB_FIELD);
        }

        let kind;
        (kind, *fixup) = prepared.classify(is_shared_ro);
        // SAFETY: The result goes into `execution` below.
        if let Some(execute) = unsafe { prepared.intercept() } {
            let is_read_only =
                prepared.backend().passes_through && (is_shared_ro || prepared.is_read_only());
            *backend = prepared.backend();
            // INVARIANT: Only `defer_execution` pushes the command while this is set.
            *execution = Some(Execution {
                execute,
                kind,
                is_read_only,
            });
        }
        Ok(())
    }
}
