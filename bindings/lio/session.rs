// SPDX-License-Identifier: GPL-2.0

//! `struct se_session`, through which commands go to LIO and come back.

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
/// No session exists or is being opened.
pub(super) unsafe fn init() {
    // SAFETY: Only sessions use the lock.
    unsafe { SESSIONS.init() }
}

/// LIO holds nothing that keeps `session` alive during this call, so it is only an address to look
/// up.
pub(super) extern "C" fn close_session(session: *mut raw::se_session) {
    let sessions = SESSIONS.lock();
    if let Some((_, events)) = sessions.iter().find(|entry| entry.0 == session.addr()) {
        events.report(SessionEvent::Close);
    }
}

/// Takes `session` off the list, if it is on it.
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
/// - `member` is of the same group, and is dropped before `session` is removed. Its commands come
///   back through `events` too.
/// - The links in `events` and `taken` are those of commands of type `SeCmd<T, B>`.
/// - `outstanding` commands were submitted, and have not been handed back as finished.
pub(crate) struct Session<T, B> {
    session: *mut raw::se_session,
    member: Option<DynamicSession>,
    events: Arc<EventList>,
    taken: LinkList,
    outstanding: usize,
    _tpg: Arc<Tpg>,
    _commands: PhantomData<SeCmd<T, B>>,
}

// SAFETY: LIO can be called from any thread, and the commands can move between threads.
unsafe impl<T: Send, B: Send> Send for Session<T, B> {}

// A session may be leaked while LIO has its commands, so those cannot borrow.
impl<T: 'static, B: Segments + 'static> Session<T, B> {
    /// Fails with `EACCES` if `tpg` has no ACL of exactly that name. With a `member`, whose name
    /// needs a slash, reservations and unit attentions go by that name instead.
    pub(crate) fn open(
        tpg: &Arc<Tpg>,
        acl: &CStr,
        member: Option<&CStr>,
        report: impl Fn(SessionEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        // A dynamic ACL would not keep the group.
        if acl.to_bytes().contains(&b'/') {
            return Err(EACCES);
        }
        let events = Arc::new(EventList::new(report)?, GFP_KERNEL)?;
        let open = |raw_tpg| {
            let mut sessions = SESSIONS.lock();
            sessions.reserve(1, GFP_KERNEL)?;
            let (name, protection) = (acl.as_char_ptr(), raw::TARGET_PROT_NORMAL);
            // SAFETY: The group is registered. The session holds on to its ACL, and that keeps the
            // group's directory from being removed.
            let session = from_err_ptr(unsafe {
                raw::target_setup_session(raw_tpg, 0, 0, protection, name, ptr::null_mut(), None)
            });
            if let Ok(session) = session {
                let _ = sessions.push_within_capacity((session.addr(), events.clone()));
            }
            drop(sessions);
            let session = session.inspect_err(|_| unlist(ptr::null_mut()))?;

            // INVARIANT: The session is new and listed, and has no commands.
            let this = Self {
                session,
                member: None,
                events,
                taken: LinkList::new(),
                outstanding: 0,
                _tpg: tpg.clone(),
                _commands: PhantomData,
            };
            // SAFETY: The group is registered.
            match unsafe { quirks::acl_is_going(raw_tpg, acl) } {
                true => Err(EACCES),
                false => Ok(this),
            }
        };
        let mut this = tpg.during_login(false, open).unwrap_or(Err(EACCES))?;
        if let Some(name) = member {
            // SAFETY: By the invariants.
            let member = unsafe { DynamicSession::open(tpg, name) }?;
            // INVARIANT: `drop` sees to the order.
            this.member.insert(member).collect_garbage();
        }
        Ok(this)
    }

    #[inline(always)]
    fn route(&self, lun: u64, opcode: Option<u8>) -> Route {
        match &self.member {
            None => Route {
                session: self.session,
                lun,
                admission: Admission::ByLio,
            },
            // SAFETY: By the invariants.
            Some(member) => unsafe { member.route(self.session, lun, opcode) },
        }
    }

    /// Starts a SCSI command, whose buffer holds the data if it is a write. This does not wait for a
    /// backend: a command that needs one comes back as [`ExecutableCmd`], here or in a later delivery. It
    /// fails only if LIO does not take the command.
    ///
    /// For an emulated disk, it is the caller that has to keep the order of task attributes.
    #[inline(always)]
    pub(crate) fn submit(
        &mut self,
        command: SeCmd<T, B>,
        task: &Task,
    ) -> Result<Option<ExecutableCmd<T, B>>, SeCmd<T, B>> {
        let route = self.route(task.lun, Some(command.opcode()));
        // SAFETY: By the invariants, and `drop` waits for the commands before the inbox goes.
        let link = unsafe { command.submit(route, &self.events, task) }?;
        // INVARIANT: It is of our type, and is counted.
        self.outstanding = self.outstanding.wrapping_add(1);
        // SAFETY: LIO has delivered that command for its execution, to us alone.
        Ok(link.map(|link| unsafe { ExecutableCmd::from_link(link) }))
    }

    /// Starts a task management function. It fails if memory is short.
    pub(crate) fn submit_tmf(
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
        // SAFETY: By the invariants, and `drop` waits for the commands before the inbox goes.
        unsafe { command.submit_tmf(session, &self.events, (tag, lun), function) }?;
        // INVARIANT: It is of our type, and is counted.
        self.outstanding = self.outstanding.wrapping_add(1);
        Ok(())
    }
}

impl<T, B> Session<T, B> {
    /// What `lun` leads to now, if it is mapped.
    #[inline(always)]
    pub(crate) fn lun_info(&self, lun: u64) -> Option<LunInfo> {
        // SAFETY: By the invariants, and a session holds on to its ACL.
        unsafe { LunInfo::find((*self.session).se_node_acl, lun) }
    }

    pub(crate) fn is_read_only(&self, lun: u64) -> bool {
        // SAFETY: By the type invariants, and a session holds on to its ACL.
        unsafe { super::mapping::is_read_only((*self.session).se_node_acl, lun) }
    }

    /// The first of the session's LUNs that `select` chooses. `select` must not sleep.
    pub(crate) fn find_disk(&self, select: &dyn Fn(&MappedLun<'_>) -> bool) -> Option<Disk> {
        // SAFETY: By the type invariants, and a session holds on to its ACL.
        unsafe { Disk::find((*self.session).se_node_acl, select) }
    }

    /// How many commands were submitted, and have not been handed back as finished.
    #[inline]
    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.outstanding == 0
    }

    /// The oldest delivery. Until the next [`Session::arm`], none is reported.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Option<CmdEvent<T, B>> {
        if self.is_idle() {
            return None;
        }
        if self.taken.is_empty() {
            // INVARIANT: The links come from the inbox.
            self.taken = self.events.take();
        }
        let link = self.taken.pop()?;
        // SAFETY: By the invariants, it is the link of a command of our type, which is now ours.
        let header = unsafe { Header::of_link(link) };
        // SAFETY: The same.
        if unsafe { (*header).execution.is_some() } {
            // SAFETY: By the header's invariants, the command is waiting for its execution.
            return Some(CmdEvent::Executable(unsafe {
                ExecutableCmd::from_link(link)
            }));
        }
        // INVARIANT: It is handed back.
        self.outstanding = self.outstanding.wrapping_sub(1);
        // SAFETY: By the header's invariants, the command is released.
        Some(CmdEvent::Released(unsafe { SeCmd::from_raw(header) }))
    }

    /// Asks for a [`SessionEvent::Cmd`] for the commands that have been submitted so far. False if there
    /// is one to take already.
    #[inline]
    pub(crate) fn arm(&mut self) -> bool {
        self.is_idle() || self.taken.is_empty() && self.events.arm()
    }
}

impl<T, B> Drop for Session<T, B> {
    fn drop(&mut self) {
        // A command that LIO still delivers has to be ended here, or the wait would never be over.
        while !self.is_idle() {
            if self.take().is_none() {
                fsleep(Delta::from_millis(10));
            }
        }
        self.member = None;
        // SAFETY: By the invariants. This waits for the last `release_cmd` to return, and for the
        // grace period of `percpu_ref_kill_and_confirm()`, which covers the last `execute_cmd`.
        unsafe {
            raw::target_stop_session(self.session);
            raw::target_wait_for_sess_cmds(self.session);
        }

        unlist(self.session);
        // SAFETY: It has no commands, and is not used again.
        unsafe { raw::target_remove_session(self.session) };
    }
}
