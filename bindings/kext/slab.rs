// SPDX-License-Identifier: GPL-2.0

//! Slab caches of plain bytes.

use core::ptr::NonNull;

use kernel::prelude::*;

use super::memory::Node;
use crate::bindings::raw;

/// A `kmem_cache`.
///
/// # Invariants
///
/// `cache` is ours, and its objects have `size` bytes.
pub(crate) struct SlabCache {
    cache: NonNull<raw::kmem_cache>,
    size: u32,
}

// SAFETY: The slab allocator can be used from any thread.
unsafe impl Send for SlabCache {}
// SAFETY: The slab allocator does its own locking.
unsafe impl Sync for SlabCache {}

impl SlabCache {
    /// The alignment of every object: a sector.
    pub(crate) const ALIGN: u32 = 512;

    pub(crate) fn new(name: &'static CStr, size: u32) -> Result<Self> {
        // SAFETY: `name` outlives the cache, and the alignment is a power of two. A size that the
        // allocator cannot serve makes it fail.
        let cache = unsafe { raw::kmem_cache_create(name.as_char_ptr(), size, Self::ALIGN) };
        let cache = NonNull::new(cache).ok_or(ENOMEM)?;
        // INVARIANT: The cache was just created with that size.
        Ok(Self { cache, size })
    }

    pub(in crate::bindings) fn size(&self) -> u32 {
        self.size
    }

    /// Allocates an uninitialised object.
    pub(in crate::bindings) fn alloc(&self, node: Node) -> Result<NonNull<u8>> {
        // SAFETY: By the invariants of both.
        let object = unsafe { raw::kmem_cache_alloc_node(self.cache.as_ptr(), node.as_raw()) };
        NonNull::new(object.cast()).ok_or(ENOMEM)
    }

    /// # Safety
    ///
    /// `object` came from [`SlabCache::alloc`] of this cache and is not used again.
    pub(in crate::bindings) unsafe fn free(&self, object: NonNull<u8>) {
        // SAFETY: By the function's requirements.
        unsafe { raw::kmem_cache_free(self.cache.as_ptr(), object.as_ptr().cast()) }
    }
}

impl Drop for SlabCache {
    fn drop(&mut self) {
        // SAFETY: By the invariants. A cache that still has objects is kept, with a warning.
        unsafe { raw::kmem_cache_destroy(self.cache.as_ptr()) }
    }
}
