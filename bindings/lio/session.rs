// SPDX-License-Identifier: GPL-2.0

//! `struct se_session`, through which commands go to LIO and come back.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        global_lock,
        Arc, //
    },
    time::{
        delay::fsleep,
        Delta, //
    }, //
};

use super::{
    backend::LunInfo,
    command::SeCmd,
    disk::{
        Disk,
        MappedLun, //
    },
    dynamic::DynamicSession,
    events::{
        EventList,
        LinkList,
        SessionEvent, //
    },
    executable::ExecutableCmd,
    header::Header,
    quirks,
    task::{
        Admission,
        Route,
        Task, //
    },
    tpg::Tpg, //
};
use crate::bindings::{
    kext::sg::Segments,
    raw,
    scsi::Tmf, //
};

global_lock! {
    // SAFETY: `init` initialises it before there can be a session.
    unsafe(uninit) static SESSIONS: Mutex<KVVec<(usize, Arc<EventList>)>> = KVVec::new();
}

/// # Safety
///
/// This is called only once, before any session is opened.
pub(super) unsafe fn init() {
    // SAFETY: The caller guarantees that `SESSIONS` is initialised only once.
    unsafe { SESSIONS.init() }
}

/// LIO does not keep `session` alive during this call, so it is only an address to look up.
pub(super) extern "C" fn close_session(session: *mut raw::se_session) {
    let sessions = SESSIONS.lock();
    if let Some((_, events)) = sessions.iter().find(|entry| entry.0 == session.addr()) {
        events.report(SessionEvent::Close);
    }
}

/// Removes `session` from [`SESSIONS`], if it is there.
fn unlist(session: *mut raw::se_session) {
    let mut sessions = SESSIONS.lock();
    sessions.retain(|entry| entry.0 != session.addr());
    if sessions.is_empty() {
        // A static is not dropped when the module goes.
        *sessions = KVVec::new();
    }
}

/// What LIO has for the owner of a session.
pub(crate) enum CmdEvent<T, B> {
    Executable(ExecutableCmd<T, B>),
    Released(SeCmd<T, B>),
}

/// An initiator's session under an ACL. Dropping it waits for the commands that LIO has.
///
/// # Invariants
///
/// - `session` is ours, is not stopped, and is listed in [`SESSIONS`].
/// - `dynamic` is of the same TPG, is dropped before `session` is removed, and shares `events`.
/// - The links in `events` and `taken` are those of commands of type `SeCmd<T, B>`.
/// - `outstanding` commands were submitted, and have not been taken as [`CmdEvent::Released`].
///
/// # Examples
///
/// ```
/// use crate::bindings::{lio::{CmdEvent, Session}, rdma::Payload};
///
/// fn poll(session: &mut Session<u32, Payload>) {
///     while !session.arm() {
///         match session.take() {
///             Some(CmdEvent::Executable(cmd)) => _ = cmd.run(),
///             Some(CmdEvent::Released(cmd)) => pr_info!("status {}\n", cmd.status()),
///             None => (),
///         }
///     }
/// }
/// ```
///
/// A session may be leaked while LIO has its commands, so those cannot borrow:
///
/// ```compile_fail,E0521
/// use crate::bindings::{lio::{SeCmd, Session, Task}, rdma::Payload};
///
/// fn submit<'a>(session: &mut Session<&'a u32, Payload>, cmd: SeCmd<&'a u32, Payload>) {
///     let _ = session.submit(cmd, &Task::without_data(1, 0));
/// }
/// ```
pub(crate) struct Session<T, B> {
    session: *mut raw::se_session,
    dynamic: Option<DynamicSession>,
    events: Arc<EventList>,
    taken: LinkList,
    outstanding: usize,
    _tpg: Arc<Tpg>,
    _commands: PhantomData<SeCmd<T, B>>,
}

// SAFETY: An `se_session` is not tied to a thread, and the commands are `Send` if `T` and `B` are.
unsafe impl<T: Send, B: Send> Send for Session<T, B> {}

impl<T: 'static, B: Segments + 'static> Session<T, B> {
    /// Fails with `EACCES` if `tpg` has no ACL of exactly that name. With a `dynamic_acl`, whose
    /// name needs a slash, reservations and unit attentions go by that name instead.
    pub(crate) fn open(
        tpg: &Arc<Tpg>,
        acl: &CStr,
        dynamic_acl: Option<&CStr>,
        report: impl Fn(SessionEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        // A dynamic ACL would not keep the TPG.
        if acl.to_bytes().contains(&b'/') {
            return Err(EACCES);
        }
        let events = Arc::new(EventList::new(report)?, GFP_KERNEL)?;
        let open = |raw_tpg| {
            let mut sessions = SESSIONS.lock();
            sessions.reserve(1, GFP_KERNEL)?;
            let (name, protection) = (acl.as_char_ptr(), raw::TARGET_PROT_NORMAL);
            // SAFETY: `during_login` keeps `raw_tpg` registered. After that, the session's
            // reference to its `se_node_acl` keeps the TPG's directory from being removed.
            let session = from_err_ptr(unsafe {
                raw::target_setup_session(raw_tpg, 0, 0, protection, name, ptr::null_mut(), None)
            });
            if let Ok(session) = session {
                let _ = sessions.push_within_capacity((session.addr(), events.clone()));
            }
            drop(sessions);
            let session = session.inspect_err(|_| unlist(ptr::null_mut()))?;

            // INVARIANT: `session` is new and in `SESSIONS`, and has no commands.
            let this = Self {
                session,
                dynamic: None,
                events,
                taken: LinkList::new(),
                outstanding: 0,
                _tpg: tpg.clone(),
                _commands: PhantomData,
            };
            // SAFETY: `during_login` keeps `raw_tpg` registered.
            match unsafe { quirks::acl_is_going(raw_tpg, acl) } {
                true => Err(EACCES),
                false => Ok(this),
            }
        };
        let mut this = tpg.during_login(false, open).unwrap_or(Err(EACCES))?;
        if let Some(name) = dynamic_acl {
            // SAFETY: `this.session` is under an ACL of `tpg`, and outlives `dynamic`.
            let dynamic = unsafe { DynamicSession::open(tpg, name) }?;
            // INVARIANT: `dynamic` is of `tpg`, and `drop` clears it first.
            this.dynamic.insert(dynamic).collect_garbage();
        }
        Ok(this)
    }

    #[inline(always)]
    fn route(&self, lun: u64, opcode: Option<u8>) -> Route {
        match &self.dynamic {
            None => Route {
                session: self.session,
                lun,
                admission: Admission::ByLio,
            },
            // SAFETY: By the type invariants, `self.session` is live and of the TPG of `dynamic`.
            Some(dynamic) => unsafe { dynamic.route(self.session, lun, opcode) },
        }
    }

    /// Starts a SCSI command, whose buffer holds the data if it is a write. This does not wait for
    /// a backend: a command that needs one comes back as an [`ExecutableCmd`], here or in a later
    /// [`CmdEvent`]. It fails only if LIO does not take the command.
    ///
    /// For an emulated disk, it is the caller that has to keep the order of task attributes.
    #[inline(always)]
    pub(crate) fn submit(
        &mut self,
        command: SeCmd<T, B>,
        task: &Task,
    ) -> Result<Option<ExecutableCmd<T, B>>, SeCmd<T, B>> {
        let route = self.route(task.lun, Some(command.opcode()));
        // SAFETY: By the type invariants, `route.session` is live and `events` is of this type.
        // `drop` waits for the commands, and `&mut self` excludes `take`.
        let link = unsafe { command.submit(route, &self.events, task) }?;
        // INVARIANT: The command is a `SeCmd<T, B>`, and `outstanding` counts it.
        self.outstanding = self.outstanding.wrapping_add(1);
        // SAFETY: `SeCmd::submit` returns `link` only if `defer_execution` left it to us.
        Ok(link.map(|link| unsafe { ExecutableCmd::from_link(link) }))
    }

    /// Starts a task management function. It fails if memory is short.
    pub(crate) fn submit_tmr(
        &mut self,
        command: SeCmd<T, B>,
        tag: u64,
        lun: u64,
        function: Tmf,
    ) -> Result<(), SeCmd<T, B>> {
        let Route {
            session,
            lun,
            admission,
        } = self.route(lun, None);
        if let Admission::OutOfMemory = admission {
            return Err(command);
        }
        // SAFETY: By the type invariants, `session` is live and `events` is of this type. `drop`
        // waits for the commands, and `&mut self` excludes `take`.
        unsafe { command.submit_tmr(session, &self.events, (tag, lun), function) }?;
        // INVARIANT: The command is a `SeCmd<T, B>`, and `outstanding` counts it.
        self.outstanding = self.outstanding.wrapping_add(1);
        Ok(())
    }
}

impl<T, B> Session<T, B> {
    /// What `lun` leads to now, if it is mapped.
    #[inline(always)]
    pub(crate) fn lun_info(&self, lun: u64) -> Option<LunInfo> {
        // SAFETY: By the type invariants, `self.session` is live, and so is its `se_node_acl`.
        unsafe { LunInfo::find((*self.session).se_node_acl, lun) }
    }

    pub(crate) fn is_read_only(&self, lun: u64) -> bool {
        // SAFETY: By the type invariants, `self.session` is live, and so is its `se_node_acl`.
        unsafe { super::mapping::is_read_only((*self.session).se_node_acl, lun) }
    }

    /// The first of the session's LUNs that `select` chooses. `select` must not sleep.
    pub(crate) fn find_disk(&self, select: &dyn Fn(&MappedLun<'_>) -> bool) -> Option<Disk> {
        // SAFETY: By the type invariants, `self.session` is live, and so is its `se_node_acl`.
        unsafe { Disk::find((*self.session).se_node_acl, select) }
    }

    /// Calls `visit` with each of the session's LUNs. It must not sleep.
    pub(crate) fn for_each_disk(&self, visit: impl FnMut(u64, &Disk)) {
        // SAFETY: By the type invariants, `self.session` is live, and so is its `se_node_acl`.
        unsafe { Disk::for_each((*self.session).se_node_acl, visit) }
    }

    /// How many commands were submitted, and have not been taken as [`CmdEvent::Released`].
    #[inline]
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// The oldest event. Until the next [`Session::arm`], none is reported.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<CmdEvent<T, B>> {
        if self.is_idle() {
            return None;
        }
        if self.taken.is_empty() {
            // INVARIANT: The links come from `events`.
            self.taken = self.events.take();
        }
        let link = self.taken.pop()?;
        // SAFETY: By the type invariants, a link in `taken` is in the `Header` of a command.
        let header = unsafe { Header::of_link(link) };
        // SAFETY: `header` is valid, and nothing writes `execution` once `link` is pushed.
        if unsafe { (*header).execution.is_some() } {
            // SAFETY: By the invariants of `Header`, `link` is executable. It is of our type.
            return Some(CmdEvent::Executable(unsafe {
                ExecutableCmd::from_link(link)
            }));
        }
        // INVARIANT: `outstanding` no longer counts the command.
        self.outstanding = self.outstanding.wrapping_sub(1);
        // SAFETY: By the invariants of `Header`, LIO has released `header`. It is of our type.
        Some(CmdEvent::Released(unsafe { SeCmd::from_raw(header) }))
    }

    /// The oldest event, if that is a [`CmdEvent::Released`] that `accept` agrees to. Any other
    /// stays for [`Session::take`]. This does not sleep, unless `accept` does.
    pub(crate) fn take_released_if(
        &mut self,
        accept: impl FnOnce(&mut SeCmd<T, B>) -> bool,
    ) -> Option<SeCmd<T, B>> {
        let link = match self.take()? {
            CmdEvent::Executable(cmd) => cmd.into_link(),
            CmdEvent::Released(mut cmd) => {
                if accept(&mut cmd) {
                    return Some(cmd);
                }
                // INVARIANT: `outstanding` counts the command again.
                self.outstanding = self.outstanding.wrapping_add(1);
                cmd.into_link()
            }
        };
        // SAFETY: `into_link` gives up the command, which stays valid until it is popped.
        // INVARIANT: It is of our type, and has an `execution` only if it is executable.
        unsafe { self.taken.push_front(link) };
        None
    }

    /// Asks for a [`SessionEvent::Cmd`] for the commands that have been submitted so far. False if
    /// there is an event to take already.
    #[inline]
    pub(crate) fn arm(&mut self) -> bool {
        self.is_idle() || self.taken.is_empty() && self.events.arm()
    }
}

impl<T, B> Drop for Session<T, B> {
    fn drop(&mut self) {
        // `target_wait_for_sess_cmds()` would wait for ever for an `ExecutableCmd` in `events`.
        while !self.is_idle() {
            if self.take().is_none() {
                fsleep(Delta::from_millis(10));
            }
        }
        self.dynamic = None;
        // SAFETY: By the type invariants, `self.session` is ours and not stopped. This waits for
        // the last `release_cmd` to return, and for the grace period of
        // `percpu_ref_kill_and_confirm()`, which covers the last `execute_cmd`.
        unsafe {
            raw::target_stop_session(self.session);
            raw::target_wait_for_sess_cmds(self.session);
        }

        unlist(self.session);
        // SAFETY: `self.session` is ours, has no commands, and is not used again.
        unsafe { raw::target_remove_session(self.session) };
    }
}
