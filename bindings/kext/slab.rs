// SPDX-License-Identifier: GPL-2.0

//! Slab caches of plain bytes.
//!
//! C header: [`include/linux/slab.h`](srctree/include/linux/slab.h)

use core::ptr::NonNull;

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::memory::Node;
use crate::bindings::raw;

/// A `kmem_cache`.
///
/// # Invariants
///
/// `cache` is a live `kmem_cache` that this value owns, and its objects have `size` bytes.
pub(crate) struct SlabCache {
    cache: NonNull<raw::kmem_cache>,
    size: u32,
}

// SAFETY: Any thread may use a `kmem_cache`, and call `kmem_cache_destroy()`.
unsafe impl Send for SlabCache {}
// SAFETY: `kmem_cache_alloc_node()` and `kmem_cache_free()` do their own locking.
unsafe impl Sync for SlabCache {}

impl SlabCache {
    /// Fails with `EINVAL` unless `size` is from one byte to 4 MiB, and `align` is a power of two of
    /// at most a page.
    pub(crate) fn new(name: &'static CStr, size: u32, align: u32) -> Result<Self> {
        if !(1..=4 << 20).contains(&size) || !align.is_power_of_two() || align as usize > PAGE_SIZE
        {
            return Err(EINVAL);
        }
        // SAFETY: `name` is a static C string, `align` is a power of two, and `size` is not zero.
        let cache = unsafe { raw::kmem_cache_create(name.as_char_ptr(), size, align) };
        let cache = NonNull::new(cache).ok_or(ENOMEM)?;
        // INVARIANT: `cache` was just created with `size`.
        Ok(Self { cache, size })
    }

    pub(in crate::bindings) fn size(&self) -> u32 {
        self.size
    }

    /// Allocates an uninitialised object.
    pub(in crate::bindings) fn alloc(&self, node: Node) -> Result<NonNull<u8>> {
        // SAFETY: By their type invariants, `self.cache` is live and `node` is valid.
        let object = unsafe { raw::kmem_cache_alloc_node(self.cache.as_ptr(), node.as_raw()) };
        NonNull::new(object.cast()).ok_or(ENOMEM)
    }

    /// # Safety
    ///
    /// `object` must come from [`SlabCache::alloc`] of this cache, and not be used again.
    pub(in crate::bindings) unsafe fn free(&self, object: NonNull<u8>) {
        // SAFETY: The caller gives up `object`, which came from `self.cache`.
        unsafe { raw::kmem_cache_free(self.cache.as_ptr(), object.as_ptr().cast()) }
    }
}

impl Drop for SlabCache {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.cache`. If it has objects, it is leaked.
        unsafe { raw::kmem_cache_destroy(self.cache.as_ptr()) }
    }
}
