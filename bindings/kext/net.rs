// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.

use crate::bindings::raw;

/// A reference to a network namespace. It can be dropped in any context.
///
/// # Invariants
///
/// This value owns one reference to the `struct net`.
#[derive(PartialEq)]
pub(crate) struct Net(*mut raw::net);

// SAFETY: A namespace can be used and released from any thread.
unsafe impl Send for Net {}
// SAFETY: The methods only read a counter and compare addresses.
unsafe impl Sync for Net {}

impl Net {
    /// The namespace of the calling task. One that is exiting may have none.
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: It has no requirements.
        let net = unsafe { raw::current_net() };
        // SAFETY: The task holds a reference to its namespace, and only the task itself drops that.
        (!net.is_null()).then(|| unsafe { Self::get(net) })
    }

    /// # Safety
    ///
    /// Somebody holds a reference to `net` during the call.
    pub(in crate::bindings) unsafe fn get(net: *mut raw::net) -> Self {
        // SAFETY: By the function's requirements.
        unsafe { raw::get_net(net) };
        // INVARIANT: The new value owns the reference just taken.
        Self(net)
    }

    pub(in crate::bindings) fn as_ptr(&self) -> *mut raw::net {
        self.0
    }

    pub(crate) fn is_initial(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { raw::is_init_net(self.0) }
    }

    /// Whether no task, file or mount has the namespace any more, so that only references like
    /// this one keep it from being destroyed.
    pub(crate) fn is_abandoned(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { raw::net_active_refs(self.0) == 0 }
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::put_net(self.0) }
    }
}
