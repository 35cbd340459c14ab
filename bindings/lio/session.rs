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
        atomic::{
            Atomic,
            Full,
            Relaxed, //
        },
        global_lock,
        Arc, //
    }, //
};

use super::{
    command::Header,
    Command,
    FullStatus,
    Task,
    Tmf,
    Tpg, //
};
use crate::bindings::{
    kext::sg::Segments,
    raw, //
};

/// Why a session's owner is called.
#[derive(Clone, Copy)]
pub(crate) enum SessionEvent {
    /// A command has finished, as [`Session::park`] asked to be told. This may come in interrupt
    /// context.
    Finished,
    /// The ACL is being removed, which waits until the session is dropped. The callback must not
    /// do that itself.
    Close,
}

/// The commands that LIO has released: a lock-free stack with one consumer.
///
/// # Invariants
///
/// `head` is [`PARKED`], [`AWAKE`], or a released command. `next` links each of those to the one
/// before it, and the oldest to one of the two constants.
pub(super) struct Inbox {
    head: Atomic<*mut Header>,
    report: KBox<dyn Fn(SessionEvent) + Send + Sync>,
}

/// Empty, and the next command has to be reported.
const PARKED: *mut Header = ptr::null_mut();
/// Empty, and the consumer will look again by itself.
const AWAKE: *mut Header = ptr::dangling_mut();

impl Inbox {
    /// # Safety
    ///
    /// The caller gives up `command`, which is of the type that the inbox's session has.
    #[inline]
    pub(super) unsafe fn push(&self, command: *mut Header) {
        // When a backend completes during submission, the consumer has just emptied the stack.
        let mut head = AWAKE;
        loop {
            // SAFETY: The command is ours until the exchange succeeds.
            unsafe { (*command).next = head };
            match self.head.cmpxchg(head, command, Full) {
                Ok(_) => break,
                Err(current) => head = current,
            }
        }
        if head == PARKED {
            (self.report)(SessionEvent::Finished);
        }
    }
}

global_lock! {
    // SAFETY: `init` initialises it before there can be a session.
    unsafe(uninit) static SESSIONS: Mutex<KVec<(usize, Arc<Inbox>)>> = KVec::new();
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
    if let Some((_, inbox)) = sessions.iter().find(|entry| entry.0 == session.addr()) {
        (inbox.report)(SessionEvent::Close);
    }
}

/// Takes `session` off the list, if it is on it.
fn unlist(session: *mut raw::se_session) {
    let mut sessions = SESSIONS.lock();
    sessions.retain(|entry| entry.0 != session.addr());
    if sessions.is_empty() {
        // A static is not dropped when the module goes.
        *sessions = KVec::new();
    }
}

/// An initiator's session under an ACL. Dropping it waits for the commands that LIO has.
///
/// # Invariants
///
/// - `session` is ours, is not stopped, and is listed in [`SESSIONS`].
/// - The commands in `inbox`, and in the list at `finished`, are of type `Command<T, B>`. That list
///   is linked oldest first, and ends in a null pointer.
pub(crate) struct Session<T: FullStatus, B: Segments + Default> {
    session: *mut raw::se_session,
    inbox: Arc<Inbox>,
    finished: *mut Header,
    _tpg: Arc<Tpg>,
    _commands: PhantomData<Command<T, B>>,
}

// SAFETY: LIO can be called from any thread, and the commands can move between threads.
unsafe impl<T: FullStatus + Send, B: Segments + Default + Send> Send for Session<T, B> {}

impl<T: FullStatus, B: Segments + Default> Session<T, B> {
    /// Fails with `EACCES` if `tpg` has no ACL of exactly that name.
    pub(crate) fn open(
        tpg: &Arc<Tpg>,
        acl: &CStr,
        report: impl Fn(SessionEvent) + Send + Sync + 'static,
    ) -> Result<Self> {
        let inbox = Inbox {
            head: Atomic::new(PARKED),
            report: KBox::new(report, GFP_KERNEL)?,
        };
        let inbox = Arc::new(inbox, GFP_KERNEL)?;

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
                let _ = sessions.push_within_capacity((session.addr(), inbox.clone()));
            }
            drop(sessions);
            let session = session.inspect_err(|_| unlist(ptr::null_mut()))?;

            // INVARIANT: The session is new, and has no commands.
            let this = Self {
                session,
                inbox,
                finished: ptr::null_mut(),
                _tpg: tpg.clone(),
                _commands: PhantomData,
            };
            // A removal that began during the set-up did not see the session, and waits for it.
            // SAFETY: The group is registered.
            match unsafe { raw::target_tpg_has_node_acl(raw_tpg, name) } {
                true => Ok(this),
                false => Err(EACCES),
            }
        };
        tpg.while_registered(open).unwrap_or(Err(EACCES))
    }

    /// Executes a SCSI command, whose buffer holds the data if it is a write. This may block in the
    /// backend. It fails only if LIO does not take the command.
    #[inline]
    pub(crate) fn submit(
        &mut self,
        command: Command<T, B>,
        task: &Task,
    ) -> Result<(), Command<T, B>> {
        // SAFETY: By the invariants, and `drop` waits for the commands before the inbox goes.
        unsafe { command.submit(self.session, &self.inbox, task) }
    }

    /// Executes a task management function. It fails if memory is short.
    pub(crate) fn submit_tmf(
        &mut self,
        command: Command<T, B>,
        tag: u64,
        lun: u64,
        function: Tmf,
    ) -> Result<(), Command<T, B>> {
        // SAFETY: By the invariants, and `drop` waits for the commands before the inbox goes.
        unsafe { command.submit_tmf(self.session, &self.inbox, (tag, lun), function) }
    }

    /// The command that LIO released first, of those that have not been taken. Until the next
    /// [`Session::park`], no [`SessionEvent::Finished`] is reported.
    #[inline]
    pub(crate) fn take_finished(&mut self) -> Option<Command<T, B>> {
        if self.finished.is_null() {
            if self.inbox.head.load(Relaxed) == AWAKE {
                return None;
            }
            let mut newest = self.inbox.head.xchg(AWAKE, Full);
            while newest != AWAKE && newest != PARKED {
                let command = newest;
                // SAFETY: By the inbox's invariants, the exchange made these commands ours.
                newest = unsafe { ptr::replace(&raw mut (*command).next, self.finished) };
                self.finished = command;
            }
        }

        let command = ptr::NonNull::new(self.finished)?.as_ptr();
        // SAFETY: By the invariants, and the command leaves the list.
        unsafe {
            self.finished = (*command).next;
            Some(Command::from_raw(command))
        }
    }

    /// Asks for a [`SessionEvent::Finished`]. False if there is a command to take already.
    #[inline]
    pub(crate) fn park(&mut self) -> bool {
        self.finished.is_null()
            && matches!(
                self.inbox.head.cmpxchg(AWAKE, PARKED, Full),
                Ok(_) | Err(PARKED)
            )
    }
}

impl<T: FullStatus, B: Segments + Default> Drop for Session<T, B> {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe {
            raw::target_stop_session(self.session);
            raw::target_wait_for_sess_cmds(self.session);
        }
        while self.take_finished().is_some() {}

        unlist(self.session);
        // SAFETY: It has no commands, and is not used again.
        unsafe { raw::target_remove_session(self.session) };
    }
}
