// SPDX-License-Identifier: GPL-2.0

//! How commands get from LIO's callbacks, in any context, to the owner of their session.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::ptr::{
    self,
    NonNull, //
};

use kernel::{
    prelude::*,
    sync::atomic::{
        Atomic,
        Full,
        Relaxed, //
    }, //
};

/// Why a session's owner is called.
#[derive(Clone, Copy)]
pub(crate) enum SessionEvent {
    /// `Session::take` has a `CmdEvent`, after `Session::arm`. This may come in interrupt context.
    Cmd,
    /// The ACL is being removed, which waits until the session is dropped. The callback must not
    /// do that itself.
    Close,
}

/// A command's place in an [`EventList`] or a [`LinkList`]. Whoever has the command has its link.
pub(super) struct Link(*mut Link);

/// Links, first in and first out.
///
/// # Invariants
///
/// The list owns the links from `first` on. If there are any, `last` ends them with null.
pub(super) struct LinkList {
    first: *mut Link,
    last: *mut Link,
}

impl LinkList {
    pub(super) const fn new() -> Self {
        // INVARIANT: `first` is null, so there are no links.
        Self {
            first: ptr::null_mut(),
            last: ptr::null_mut(),
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_null()
    }

    /// # Safety
    ///
    /// The caller gives up `link`, which stays valid until it is popped.
    #[inline]
    pub(super) unsafe fn push_front(&mut self, link: NonNull<Link>) {
        if self.is_empty() {
            self.last = link.as_ptr();
        }
        // SAFETY: The caller gives up `link`, which is valid.
        unsafe { link.write(Link(self.first)) };
        // INVARIANT: `link` leads to the old links, or is `last`.
        self.first = link.as_ptr();
    }

    /// # Safety
    ///
    /// The caller gives up `link`, which stays valid until it is popped.
    #[inline]
    pub(super) unsafe fn push_back(&mut self, link: NonNull<Link>) {
        // SAFETY: The caller gives up `link`, which is valid.
        unsafe { link.write(Link(ptr::null_mut())) };
        if self.is_empty() {
            self.first = link.as_ptr();
        } else {
            // SAFETY: The list is not empty, so by the type invariants it owns `self.last`.
            unsafe { self.last.write(Link(link.as_ptr())) };
        }
        // INVARIANT: `link` is the final one, and holds a null pointer.
        self.last = link.as_ptr();
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<NonNull<Link>> {
        let link = NonNull::new(self.first)?;
        // SAFETY: By the type invariants, the list owns `link`, which is `self.first`.
        // INVARIANT: The links after `link` are unchanged.
        self.first = unsafe { link.read().0 };
        Some(link)
    }
}

/// A lock-free stack with one consumer.
///
/// # Invariants
///
/// `head` is [`ARMED`], [`POLLING`], or a link that the list owns. Each link leads to the one
/// pushed before it, and the oldest to one of the two constants.
pub(super) struct EventList {
    head: Atomic<*mut Link>,
    report: KBox<dyn Fn(SessionEvent) + Send + Sync>,
}

/// Empty, and the next command has to be reported.
const ARMED: *mut Link = ptr::null_mut();
/// Empty, and the consumer will look again by itself.
const POLLING: *mut Link = ptr::dangling_mut();

impl EventList {
    pub(super) fn new(report: impl Fn(SessionEvent) + Send + Sync + 'static) -> Result<Self> {
        // INVARIANT: `head` is `POLLING`.
        Ok(Self {
            head: Atomic::new(POLLING),
            report: KBox::new(report, GFP_KERNEL)?,
        })
    }

    pub(super) fn report(&self, event: SessionEvent) {
        (self.report)(event)
    }

    /// # Safety
    ///
    /// The caller gives up `link`, which stays valid until it has been taken and popped.
    #[inline]
    pub(super) unsafe fn push(&self, link: *mut Link) {
        let mut head = self.head.load(Relaxed);
        loop {
            // SAFETY: `link` is valid, and the caller's until `cmpxchg` succeeds.
            unsafe { link.write(Link(head)) };
            // INVARIANT: `link` leads to the `head` that it replaces.
            match self.head.cmpxchg(head, link, Full) {
                Ok(_) => break,
                Err(current) => head = current,
            }
        }
        if head == ARMED {
            self.report(SessionEvent::Cmd);
        }
    }

    /// Takes all links, oldest first. Until the next [`EventList::arm`], nothing is reported.
    #[inline]
    pub(super) fn take(&self) -> LinkList {
        let mut list = LinkList::new();
        if self.head.load(Relaxed) != POLLING {
            // INVARIANT: `head` becomes `POLLING`.
            let mut newest = self.head.xchg(POLLING, Full);
            while let Some(link) = NonNull::new(newest).filter(|link| link.as_ptr() != POLLING) {
                // SAFETY: By the type invariants, the list owned `link`, and `xchg` made it ours.
                unsafe {
                    newest = link.read().0;
                    list.push_front(link);
                }
            }
        }
        list
    }

    /// Asks for a [`SessionEvent::Cmd`]. False if there is something to take already.
    #[inline]
    pub(super) fn arm(&self) -> bool {
        // INVARIANT: `head` only changes from `POLLING` to `ARMED`.
        matches!(self.head.cmpxchg(POLLING, ARMED, Full), Ok(_) | Err(ARMED))
    }
}
