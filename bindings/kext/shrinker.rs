// SPDX-License-Identifier: GPL-2.0

//! Notice of memory pressure.

use core::ptr::NonNull;

use kernel::prelude::*;

use super::hook::Hook;
use crate::bindings::raw;

/// A cache that frees memory when asked to, but not at once.
///
/// Both methods run inside memory reclaim. They must not allocate, or take a lock that is held
/// across an allocation.
pub(crate) trait Cache: Send + Sync {
    /// About how many pages [`Cache::shrink`] would free.
    fn pages(&self) -> usize;
    /// Starts freeing them.
    fn shrink(&self);
}

/// The number of pages that the kernel manages.
pub(crate) fn total_pages() -> usize {
    // SAFETY: It only reads a counter.
    unsafe { raw::totalram_pages() }
}

/// `SHRINK_STOP`.
const STOP: c_ulong = !0;

/// A registered shrinker.
///
/// # Invariants
///
/// `shrinker` is ours, and its private data is `_hook`.
pub(crate) struct Shrinker {
    shrinker: NonNull<raw::shrinker>,
    _hook: Pin<KBox<Hook<dyn Cache>>>,
}

// SAFETY: A shrinker can be freed by any thread, and the cache is `Send`.
unsafe impl Send for Shrinker {}
// SAFETY: There are no methods.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    pub(crate) fn new(name: &CStr, cache: impl Cache + 'static) -> Result<Self> {
        let hook = Hook::<dyn Cache>::new(KBox::new(cache, GFP_KERNEL)?)?;
        // SAFETY: The format takes one C string, which is copied.
        let shrinker = unsafe { raw::shrinker_alloc(0, c"%s".as_char_ptr(), name.as_char_ptr()) };
        let mut shrinker = NonNull::new(shrinker).ok_or(ENOMEM)?;
        // SAFETY: Nobody else sees the shrinker until it is registered.
        let fields = unsafe { shrinker.as_mut() };
        fields.count_objects = Some(Self::count);
        fields.scan_objects = Some(Self::scan);
        fields.private_data = hook.as_ptr().cast();
        // SAFETY: `drop` frees the shrinker, which waits for its callbacks, before the hook is
        // freed.
        unsafe { raw::shrinker_register(shrinker.as_ptr()) };
        // INVARIANT: The shrinker is new, and has just been given the hook.
        Ok(Self {
            shrinker,
            _hook: hook,
        })
    }

    /// # Safety
    ///
    /// `shrinker` is that of a live [`Shrinker`].
    unsafe extern "C" fn count(
        shrinker: *mut raw::shrinker,
        _: *mut raw::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type's invariants.
        unsafe { Hook::<dyn Cache>::closure((*shrinker).private_data) }.pages()
    }

    /// # Safety
    ///
    /// `shrinker` is that of a live [`Shrinker`].
    unsafe extern "C" fn scan(
        shrinker: *mut raw::shrinker,
        _: *mut raw::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type's invariants.
        unsafe { Hook::<dyn Cache>::closure((*shrinker).private_data) }.shrink();
        STOP
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { raw::shrinker_free(self.shrinker.as_ptr()) }
    }
}
