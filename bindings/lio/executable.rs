// SPDX-License-Identifier: GPL-2.0

//! Commands that have passed LIO's checks, and wait for their backend.
//!
//! A backend may block for any length of time, so the driver chooses the thread that enters it.
//! Meanwhile the command is in LIO's task set, where task management sees it.
//!
//! C header: [`include/target/target_core_backend.h`](srctree/include/target/target_core_backend.h)

use core::{
    marker::PhantomData,
    mem::{
        self,
        ManuallyDrop, //
    },
    ops::{
        Deref,
        DerefMut, //
    },
    ptr::NonNull, //
};

use super::{
    backend::SeDeviceId,
    command::CmdEntry,
    disk::{
        has_write_cache,
        Disk,
        MappedLun, //
    },
    events::{
        Link,
        LinkList, //
    },
    header::{
        Execute,
        Execution,
        Header,
        Kind,
        SENSE_LEN, //
    },
    internal::InternalCmd,
    pr_out,
    reservation,
    task::{
        Failure,
        FailureKind, //
    }, //
};
use crate::bindings::{
    kext::sg::copy_from_list,
    raw,
    scsi::cdb, //
};

/// A command that waits for [`ExecutableCmd::run`]. Dropping it ends it with BUSY, or as aborted if
/// it has been. Either way it comes back through its session, which cannot end before that.
///
/// # Invariants
///
/// LIO has called `defer_execution`, and waits for this value to complete or fail the command.
/// So it keeps its `se_sess`, `se_lun` and `se_dev`, and its `link` and `data` are ours.
///
/// # Examples
///
/// ```
/// use crate::bindings::lio::{ExecutableCmd, Failure};
///
/// fn execute<T, B>(cmd: ExecutableCmd<T, B>) {
///     match cmd.backend().passes_through {
///         true => cmd.complete(Err(Failure::IO)),
///         false => _ = cmd.run(),
///     }
/// }
/// ```
///
/// The session gets `T` back under its original type, so a lifetime in `T` cannot be shortened:
///
/// ```compile_fail
/// // error: lifetime may not live long enough
/// use crate::bindings::lio::ExecutableCmd;
///
/// fn shorten<'a, B>(cmd: ExecutableCmd<&'static u32, B>) -> ExecutableCmd<&'a u32, B> {
///     cmd
/// }
/// ```
pub(crate) struct ExecutableCmd<T, B>(NonNull<CmdEntry<T, B>>, PhantomData<*mut T>);

// SAFETY: `T` and `B` are `Send`, and any thread may call a backend's `execute_cmd`.
unsafe impl<T: Send, B: Send> Send for ExecutableCmd<T, B> {}

impl<T, B> ExecutableCmd<T, B> {
    /// # Safety
    ///
    /// The caller gives up `link`, which is in a `CmdEntry<T, B>` that meets the type invariants.
    #[inline]
    pub(super) unsafe fn from_link(link: NonNull<Link>) -> Self {
        // SAFETY: `link` is in the `header` of a `CmdEntry`, which is its first field and not null.
        let entry = unsafe { NonNull::new_unchecked(Header::of_link(link).cast()) };
        // INVARIANT: The caller guarantees them for `entry`.
        Self(entry, PhantomData)
    }

    #[inline]
    pub(super) fn into_link(self) -> NonNull<Link> {
        let entry = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: By the type invariants, `entry` is valid, so its `link` is not null.
        unsafe { NonNull::new_unchecked(&raw mut (*entry).header.link) }
    }

    #[inline]
    fn cmd(&self) -> *mut raw::se_cmd {
        self.0.as_ptr().cast()
    }

    #[inline]
    pub(crate) fn backend(&self) -> SeDeviceId {
        // SAFETY: By the type invariants `self.0` is valid, and only `SeCmd::prepare` writes this.
        unsafe { (*self.0.as_ptr()).header.backend }
    }

    /// Whether task management is waiting for the command to end.
    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        // SAFETY: By the type invariants `cmd` is valid. LIO too reads this without `t_state_lock`.
        let state = unsafe { (&raw const (*self.cmd()).transport_state).read_volatile() };
        state & raw::CMD_T_ABORTED != 0
    }

    #[inline]
    fn execution(&self) -> Option<Execution> {
        // SAFETY: By the type invariants, `release_cmd`, which clears `execution`, cannot run.
        unsafe { (*self.0.as_ptr()).header.execution }
    }

    /// The CDB, followed by the remains of earlier ones.
    pub(crate) fn cdb(&self) -> &[u8] {
        // SAFETY: By the type invariants `self.0` is valid, and LIO never writes to `header.cdb`.
        unsafe { &(*self.0.as_ptr()).header.cdb }
    }

    /// Whether it is for a passed-through device that is mapped read-only.
    pub(crate) fn is_read_only(&self) -> bool {
        self.execution().is_some_and(|it| it.is_read_only)
    }

    /// Whether hosts are told that the command's device has a write cache.
    #[inline]
    pub(crate) fn has_write_cache(&self) -> bool {
        // SAFETY: By the type invariants, the command keeps `se_dev`, which is configured.
        unsafe { has_write_cache((*self.cmd()).se_dev) }
    }

    pub(crate) fn disk(&self) -> Disk {
        // SAFETY: By the type invariants, the command still has its count of `lun_ref`.
        unsafe { Disk::get((*self.cmd()).se_lun) }
    }

    /// The first LUN of the command's session that `select` chooses. `select` must not sleep.
    pub(crate) fn find_disk(&self, select: &dyn Fn(&MappedLun<'_>) -> bool) -> Option<Disk> {
        // SAFETY: By the type invariants, the command keeps `se_sess`, and so `se_node_acl`.
        unsafe { Disk::find((*(*self.cmd()).se_sess).se_node_acl, select) }
    }

    /// Whether a reservation keeps the command's initiator from reading `disk`, or from writing it.
    pub(crate) fn has_conflict(&self, disk: &Disk, to_write: bool) -> bool {
        // SAFETY: By the type invariants, the command keeps `se_sess`, and so `se_node_acl`.
        unsafe { reservation::has_conflict((*(*self.cmd()).se_sess).se_node_acl, disk, to_write) }
    }

    /// Copies from `offset` in the command's data, and returns how many bytes it could.
    pub(crate) fn read_data(&self, offset: usize, to: &mut [u8]) -> usize {
        let cmd = self.cmd();
        // SAFETY: By the type invariants, the command still has `t_data_sg`. That is its buffer,
        // which `Segments` guarantees to be initialised, or pages that `write_pending` has filled.
        unsafe { copy_from_list((*cmd).t_data_sg, (*cmd).t_data_nents, offset, to) }
    }

    /// Prepares to run internal commands on behalf of this one. Fails if memory is short.
    pub(crate) fn internal(&self) -> Result<InternalCmd<'_>, Failure> {
        // SAFETY: By the type invariants, LIO has parsed the command, so `t_task_cdb` is set.
        let is_self_contained = cdb::is_write_or_flush(unsafe { *(*self.cmd()).t_task_cdb });
        let execute = self.execution().map(|it| it.execute);
        let execute = execute.filter(|_| is_self_contained && !self.backend().passes_through);
        // SAFETY: By the type invariants, the command waits for as long as `self` is borrowed. What
        // `sbc_parse_cdb()` chooses for those opcodes uses neither `se_sess` nor `se_lun`.
        unsafe { InternalCmd::new(self.cmd(), execute) }
    }

    /// Enters the backend, unless the command has been aborted. This may block for ever. Returns
    /// whether the backend has taken the command; for a reservation, that it has succeeded.
    #[inline(always)]
    pub(crate) fn run(self) -> bool {
        let Some(Execution { execute, kind, .. }) = self.execution() else {
            return false;
        };
        if self.is_aborted() {
            return false;
        }
        let cmd = ManuallyDrop::new(self).cmd();
        // SAFETY: By the type invariants, `cmd` is ours to execute, and this is process context.
        // `execute` is the call that `__target_execute_cmd()` would have made. It completes the
        // command, or returns a reason and has kept nothing of it.
        unsafe {
            let reason = match kind {
                Kind::Plain => execute(cmd),
                _ => run_other(cmd, execute, kind),
            };
            if reason != raw::TCM_NO_SENSE {
                raw::transport_generic_request_failure(cmd, reason);
            }
            reason == raw::TCM_NO_SENSE
        }
    }

    /// Ends the command in place of its backend.
    #[inline(never)]
    pub(crate) fn complete(self, result: Result<(), Failure>) {
        let cmd = ManuallyDrop::new(self).cmd();
        // SAFETY: By the type invariants, `cmd` is ours to complete or fail, and keeps `se_dev`.
        // `sense` has the `TRANSPORT_SENSE_BUFFER` bytes that these functions use.
        unsafe {
            match result.map_err(|failure| failure.0) {
                Ok(()) => raw::target_complete_cmd(cmd, raw::SAM_STAT_GOOD as u8),
                Err(FailureKind::Reason(reason)) => {
                    raw::transport_generic_request_failure(cmd, reason)
                }
                Err(FailureKind::Sense([key, code, qualifier], information)) => {
                    // As `target_sense_desc_format()` decides.
                    let blocks = (*(*(*cmd).se_dev).transport)
                        .get_blocks
                        .map(|get| get((*cmd).se_dev));
                    let is_descriptor = blocks > Some(u32::MAX.into());
                    let mut sense = [0; SENSE_LEN];
                    let buffer = sense.as_mut_ptr();
                    raw::scsi_build_sense_buffer(
                        is_descriptor.into(),
                        buffer,
                        key,
                        code,
                        qualifier,
                    );
                    if let Some(information) = information {
                        raw::scsi_set_sense_information(
                            buffer,
                            SENSE_LEN as kernel::ffi::c_int,
                            information.into(),
                        );
                    }
                    raw::transport_copy_sense_to_cmd(cmd, buffer);
                    raw::target_complete_cmd(cmd, raw::SAM_STAT_CHECK_CONDITION as u8);
                }
            }
        }
    }
}

/// Returns as `execute` does.
///
/// # Safety
///
/// `cmd` is the caller's to execute, in process context. `execute` and `kind` are its own.
#[inline(never)]
unsafe fn run_other(cmd: *mut raw::se_cmd, execute: Execute, kind: Kind) -> raw::sense_reason_t {
    // SAFETY: `cmd` is the caller's to execute, has its data, and is of the `kind` that each helper
    // requires. `execute` is the call that `__target_execute_cmd()` would have made.
    unsafe {
        match kind {
            Kind::FullStatus if reservation::complete_full_status(cmd) => raw::TCM_NO_SENSE,
            Kind::Plain | Kind::FullStatus => execute(cmd),
            Kind::Preempt | Kind::ReserveOut => pr_out::execute(cmd, execute, kind),
            Kind::CompareAndWrite => raw::TCM_UNSUPPORTED_SCSI_OPCODE,
            Kind::DeviceRead => {
                (*cmd).se_cmd_flags |= raw::SCF_TREAT_READ_AS_NORMAL;
                execute(cmd)
            }
        }
    }
}

impl<T, B> Drop for ExecutableCmd<T, B> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.cmd()` is ours to fail.
        unsafe { raw::transport_generic_request_failure(self.cmd(), raw::TCM_LUN_BUSY) }
    }
}

impl<T, B> Deref for ExecutableCmd<T, B> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: By the type invariants, `self.0` is valid and its `data` is ours.
        unsafe { &(*self.0.as_ptr()).data }
    }
}

impl<T, B> DerefMut for ExecutableCmd<T, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the type invariants, `self.0` is valid and its `data` is ours.
        unsafe { &mut (*self.0.as_ptr()).data }
    }
}

/// A queue of [`ExecutableCmd`]s that never allocates. Only its destructor may sleep.
///
/// # Invariants
///
/// Each link of the list comes from [`ExecutableCmd::into_link`] of this type.
pub(crate) struct ExecutableList<T, B>(LinkList, PhantomData<ExecutableCmd<T, B>>);

// SAFETY: By the type invariants it owns only `ExecutableCmd<T, B>`s, which are `Send`.
unsafe impl<T: Send, B: Send> Send for ExecutableList<T, B> {}

impl<T, B> ExecutableList<T, B> {
    pub(crate) const fn new() -> Self {
        // INVARIANT: The `LinkList` is empty.
        Self(LinkList::new(), PhantomData)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push_front(&mut self, cmd: ExecutableCmd<T, B>) {
        // SAFETY: `into_link` gives up the command, which LIO keeps until `pop` has returned it.
        // INVARIANT: The link comes from `into_link`.
        unsafe { self.0.push_front(cmd.into_link()) }
    }

    #[inline]
    pub(crate) fn push_back(&mut self, cmd: ExecutableCmd<T, B>) {
        // SAFETY: `into_link` gives up the command, which LIO keeps until `pop` has returned it.
        // INVARIANT: The link comes from `into_link`.
        unsafe { self.0.push_back(cmd.into_link()) }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<ExecutableCmd<T, B>> {
        self.0
            .pop()
            // SAFETY: By the type invariants, `link` comes from `into_link` of this type.
            .map(|link| unsafe { ExecutableCmd::from_link(link) })
    }

    /// Moves the commands that `select` chooses to the back of `to`.
    pub(crate) fn move_to(
        &mut self,
        to: &mut Self,
        mut select: impl FnMut(&mut ExecutableCmd<T, B>) -> bool,
    ) {
        let mut all = mem::replace(self, Self::new());
        while let Some(mut cmd) = all.pop() {
            match select(&mut cmd) {
                true => to.push_back(cmd),
                false => self.push_back(cmd),
            }
        }
    }
}

impl<T, B> Drop for ExecutableList<T, B> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
