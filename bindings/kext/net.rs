// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.
//!
//! C header: [`include/net/net_namespace.h`](srctree/include/net/net_namespace.h)

use crate::bindings::raw;

/// A reference to a network namespace. It can be dropped in any context.
///
/// # Invariants
///
/// `self.0` owns one reference to the `struct net`.
#[derive(PartialEq)]
pub(crate) struct Net(*mut raw::net);

// SAFETY: Any thread may use a `struct net`, and call `put_net()`.
unsafe impl Send for Net {}
// SAFETY: The `&self` methods only read an atomic counter and compare addresses.
unsafe impl Sync for Net {}

impl Net {
    /// Returns the namespace of the calling task. One that is exiting may have none.
    pub(crate) fn current() -> Option<Self> {
        // SAFETY: `current_net()` has no requirements.
        let net = unsafe { raw::current_net() };
        // SAFETY: The task's `nsproxy` holds a reference to `net`, and only the task replaces that.
        (!net.is_null()).then(|| unsafe { Self::get(net) })
    }

    /// # Safety
    ///
    /// A reference to `net` must be held during the call.
    pub(in crate::bindings) unsafe fn get(net: *mut raw::net) -> Self {
        // SAFETY: The caller guarantees that the reference count of `net` is not zero.
        unsafe { raw::get_net(net) };
        // INVARIANT: The new value owns the reference that `get_net()` took.
        Self(net)
    }

    pub(in crate::bindings) fn as_ptr(&self) -> *mut raw::net {
        self.0
    }

    pub(crate) fn is_initial(&self) -> bool {
        // SAFETY: By the type invariants, `self.0` is a live `struct net`.
        unsafe { raw::is_init_net(self.0) }
    }

    /// Returns whether no task, file or mount has the namespace any more, so that only references
    /// like this one keep it from being destroyed.
    pub(crate) fn is_abandoned(&self) -> bool {
        // SAFETY: By the type invariants, `self.0` is a live `struct net`.
        unsafe { raw::net_active_refs(self.0) == 0 }
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.0` owns the reference that this releases.
        unsafe { raw::put_net(self.0) }
    }
}
