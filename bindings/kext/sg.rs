// SPDX-License-Identifier: GPL-2.0

//! Buffers that describe themselves with a scatterlist.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use crate::bindings::raw;

/// How the entries of a list lie in memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::bindings) enum Layout {
    /// Each starts at a page boundary, and lies within a page that is wholly the buffer's.
    Pages,
    /// There is one, which may start anywhere and cross pages.
    Contiguous,
}

/// A borrowed scatterlist.
#[derive(Clone, Copy)]
pub(crate) struct SgList {
    pub(in crate::bindings) first: *mut raw::scatterlist,
    pub(in crate::bindings) entries: u32,
    pub(in crate::bindings) layout: Layout,
}

impl SgList {
    pub(in crate::bindings) const EMPTY: Self = Self {
        first: core::ptr::null_mut(),
        entries: 0,
        layout: Layout::Pages,
    };
}

/// Copies from `offset` in a list, and returns how many bytes it could.
///
/// # Safety
///
/// `list` must have `entries` valid entries, which describe initialised memory.
pub(in crate::bindings) unsafe fn copy_from_list(
    list: *mut raw::scatterlist,
    entries: u32,
    offset: usize,
    to: &mut [u8],
) -> usize {
    let (Ok(offset), 1..) = (raw::off_t::try_from(offset), entries) else {
        return 0;
    };
    // SAFETY: The caller guarantees that `list` has `entries` valid entries. `sg_pcopy_to_buffer()`
    // stays within those and `to`.
    unsafe { raw::sg_pcopy_to_buffer(list, entries, to.as_mut_ptr().cast(), to.len(), offset) }
}

/// A buffer that can describe itself with a scatterlist.
///
/// # Safety
///
/// A list from [`Segments::segments`] must describe exactly `len` initialised bytes that nothing
/// else reads or writes, in the [`Layout`] that it names. The list and the bytes must stay valid
/// until `self` is next used, moved or dropped.
pub(crate) unsafe trait Segments {
    /// Returns a list of the first `len` bytes, or `None` if there are not that many.
    fn segments(&mut self, len: u32) -> Option<SgList>;
}
