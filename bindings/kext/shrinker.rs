// SPDX-License-Identifier: GPL-2.0

//! Shrinkers, which tell a cache of memory pressure.
//!
//! C header: [`include/linux/shrinker.h`](srctree/include/linux/shrinker.h)

use core::ptr::NonNull;

use kernel::prelude::*;

use super::hook::Hook;
use crate::bindings::raw;

/// A cache that frees memory when asked to, but not at once.
///
/// Both methods run inside memory reclaim. They must not allocate, or take a lock that is held
/// across an allocation.
pub(crate) trait Cache: Send + Sync {
    /// Returns about how many pages [`Cache::shrink`] would free.
    fn pages(&self) -> usize;
    /// Starts freeing them.
    fn shrink(&self);
}

/// Returns the number of pages that the kernel manages.
pub(crate) fn total_pages() -> usize {
    // SAFETY: `totalram_pages()` only reads a counter.
    unsafe { raw::totalram_pages() }
}

/// `SHRINK_STOP`.
const STOP: c_ulong = !0;

/// A registered shrinker.
///
/// # Invariants
///
/// `shrinker` is registered and owned by this value, and its `private_data` is `_hook`.
pub(crate) struct Shrinker {
    shrinker: NonNull<raw::shrinker>,
    _hook: Pin<KBox<Hook<dyn Cache>>>,
}

// SAFETY: Any thread may call `shrinker_free()`, and a `Cache` is `Send`.
unsafe impl Send for Shrinker {}
// SAFETY: `Shrinker` has no methods that take `&self`.
unsafe impl Sync for Shrinker {}

impl Shrinker {
    pub(crate) fn new(name: &CStr, cache: impl Cache + 'static) -> Result<Self> {
        let hook = Hook::<dyn Cache>::new(KBox::new(cache, GFP_KERNEL)?)?;
        // SAFETY: The format takes one C string, `name`, which `shrinker_alloc()` copies.
        let shrinker = unsafe { raw::shrinker_alloc(0, c"%s".as_char_ptr(), name.as_char_ptr()) };
        let mut shrinker = NonNull::new(shrinker).ok_or(ENOMEM)?;
        // SAFETY: Nothing else uses `shrinker` until `shrinker_register()`.
        let fields = unsafe { shrinker.as_mut() };
        fields.count_objects = Some(Self::count);
        fields.scan_objects = Some(Self::scan);
        fields.private_data = hook.as_ptr().cast();
        // SAFETY: `hook` is freed only after `shrinker_free()`, which waits for the callbacks.
        unsafe { raw::shrinker_register(shrinker.as_ptr()) };
        // INVARIANT: `shrinker` has just been registered, with `hook` as its `private_data`.
        Ok(Self {
            shrinker,
            _hook: hook,
        })
    }

    /// # Safety
    ///
    /// Must only be called by reclaim, with a `shrinker` that [`Shrinker::new`] registered.
    unsafe extern "C" fn count(
        shrinker: *mut raw::shrinker,
        _: *mut raw::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type invariants, `private_data` is `_hook`, which outlives the callbacks.
        unsafe { Hook::<dyn Cache>::closure((*shrinker).private_data) }.pages()
    }

    /// # Safety
    ///
    /// Must only be called by reclaim, with a `shrinker` that [`Shrinker::new`] registered.
    unsafe extern "C" fn scan(
        shrinker: *mut raw::shrinker,
        _: *mut raw::shrink_control,
    ) -> c_ulong {
        // SAFETY: By the type invariants, `private_data` is `_hook`, which outlives the callbacks.
        unsafe { Hook::<dyn Cache>::closure((*shrinker).private_data) }.shrink();
        STOP
    }
}

impl Drop for Shrinker {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.shrinker`. This waits for its callbacks.
        unsafe { raw::shrinker_free(self.shrinker.as_ptr()) }
    }
}
