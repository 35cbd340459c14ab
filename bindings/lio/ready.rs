// SPDX-License-Identifier: GPL-2.0

//! Commands that LIO has cleared for their backend.
//!
//! A backend may block for any length of time, so the driver chooses the thread that enters it.
//! Meanwhile the command is in LIO's task set, where task management and ORDERED commands see it.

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
    backend::Backend,
    command::Slot,
    header::Header,
    inbox::{
        Chain,
        Link, //
    },
    reservation, //
};
use crate::bindings::raw;

/// A command that is waiting for [`Ready::run`]. Dropping it ends it with BUSY, or as aborted if it
/// has been. Either way it comes back through its session, which cannot end before that.
///
/// # Invariants
///
/// LIO has delivered the command for its execution, and waits for this value to complete or fail
/// it. So it holds on to its session and its device, and its link and its `T` are ours.
pub(crate) struct Ready<T, B>(NonNull<Slot<T, B>>);

// SAFETY: A backend can be entered from any thread.
unsafe impl<T: Send, B: Send> Send for Ready<T, B> {}

impl<T, B> Ready<T, B> {
    /// # Safety
    ///
    /// `link` is that of a `Slot<T, B>` for which the invariants hold, and the caller gives it up.
    #[inline]
    pub(super) unsafe fn from_link(link: NonNull<Link>) -> Self {
        // SAFETY: A slot starts with its header, and is not at address zero.
        // INVARIANT: By the function's requirements.
        Self(unsafe { NonNull::new_unchecked(Header::of_link(link).cast()) })
    }

    #[inline]
    fn into_link(self) -> NonNull<Link> {
        let slot = ManuallyDrop::new(self).0.as_ptr();
        // SAFETY: By the invariants, the slot is valid.
        unsafe { NonNull::new_unchecked(&raw mut (*slot).header.link) }
    }

    #[inline]
    fn cmd(&self) -> *mut raw::se_cmd {
        self.0.as_ptr().cast()
    }

    #[inline]
    pub(crate) fn backend(&self) -> Backend {
        // SAFETY: By the invariants.
        unsafe { Backend::of((*self.cmd()).se_dev) }
    }

    /// Whether task management is waiting for the command to end.
    #[inline]
    pub(crate) fn is_aborted(&self) -> bool {
        // SAFETY: By the invariants. LIO too reads this word without its lock.
        let state = unsafe { (&raw const (*self.cmd()).transport_state).read_volatile() };
        state & raw::CMD_T_ABORTED != 0
    }

    /// Enters the backend, unless the command has been aborted. This may block for ever.
    #[inline]
    pub(crate) fn run(self) {
        // SAFETY: By the invariants, nothing else uses the field.
        let execution = unsafe { (*self.0.as_ptr()).header.execution };
        let Some(execution) = execution.filter(|_| !self.is_aborted()) else {
            return;
        };
        let cmd = ManuallyDrop::new(self).cmd();
        // SAFETY: The command is being executed, in process context.
        if execution.is_full_status && unsafe { reservation::complete_full_status(cmd) } {
            return;
        }
        // SAFETY: This is the call that LIO would have made. The backend completes the command, or
        // returns a reason and has kept nothing of it.
        unsafe {
            (*cmd).transport_complete_callback = execution.stage_callback;
            match (execution.backend)(cmd) {
                raw::TCM_NO_SENSE => (),
                reason => raw::transport_generic_request_failure(cmd, reason),
            }
        }
    }
}

impl<T, B> Drop for Ready<T, B> {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { raw::transport_generic_request_failure(self.cmd(), raw::TCM_LUN_BUSY) }
    }
}

impl<T, B> Deref for Ready<T, B> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: By the invariants.
        unsafe { &(*self.0.as_ptr()).data }
    }
}

impl<T, B> DerefMut for Ready<T, B> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: By the invariants.
        unsafe { &mut (*self.0.as_ptr()).data }
    }
}

/// A queue of [`Ready`] commands that never allocates. Only its destructor may sleep.
///
/// # Invariants
///
/// Each link of the chain comes from [`Ready::into_link`] of this type.
pub(crate) struct ReadyQueue<T, B>(Chain, PhantomData<Ready<T, B>>);

// SAFETY: It owns nothing but the commands.
unsafe impl<T: Send, B: Send> Send for ReadyQueue<T, B> {}

impl<T, B> ReadyQueue<T, B> {
    pub(crate) const fn new() -> Self {
        // INVARIANT: It is empty.
        Self(Chain::new(), PhantomData)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn push_front(&mut self, ready: Ready<T, B>) {
        // SAFETY: The command stays until a `Ready` ends it.
        // INVARIANT: The link comes from `into_link`.
        unsafe { self.0.push_front(ready.into_link()) }
    }

    #[inline]
    pub(crate) fn push_back(&mut self, ready: Ready<T, B>) {
        // SAFETY: The command stays until a `Ready` ends it.
        // INVARIANT: The link comes from `into_link`.
        unsafe { self.0.push_back(ready.into_link()) }
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<Ready<T, B>> {
        // SAFETY: By the invariants.
        self.0.pop().map(|link| unsafe { Ready::from_link(link) })
    }

    /// Moves the commands that `select` chooses to the back of `to`.
    pub(crate) fn move_to(
        &mut self,
        to: &mut Self,
        mut select: impl FnMut(&mut Ready<T, B>) -> bool,
    ) {
        let mut all = mem::replace(self, Self::new());
        while let Some(mut ready) = all.pop() {
            match select(&mut ready) {
                true => to.push_back(ready),
                false => self.push_back(ready),
            }
        }
    }
}

impl<T, B> Drop for ReadyQueue<T, B> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
