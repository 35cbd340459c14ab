// SPDX-License-Identifier: GPL-2.0

//! Memory that can be lent out as a scatterlist.

use crate::bindings::raw;

/// How the entries of a list lie in memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::bindings) enum Layout {
    /// Each starts at a page boundary, and lies within a page that is wholly the buffer's.
    Pages,
    /// There is one, which may start anywhere and cross pages.
    Contiguous,
}

/// A scatterlist that belongs to somebody else.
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
/// `list` has `entries` entries of initialised memory.
pub(in crate::bindings) unsafe fn copy_from_list(
    list: *mut raw::scatterlist,
    entries: u32,
    offset: usize,
    to: &mut [u8],
) -> usize {
    let (Ok(offset), 1..) = (raw::off_t::try_from(offset), entries) else {
        return 0;
    };
    // SAFETY: By the function's requirements. The list and `to` bound `sg_pcopy_to_buffer()`.
    unsafe { raw::sg_pcopy_to_buffer(list, entries, to.as_mut_ptr().cast(), to.len(), offset) }
}

/// A buffer that can describe itself with a scatterlist.
///
/// # Safety
///
/// A list from [`Segments::segments`] describes exactly `len` initialised bytes that nothing else
/// reads or writes, in the [`Layout`] that it names. The list and the bytes stay valid until `self`
/// is next used, moved or dropped.
pub(crate) unsafe trait Segments {
    /// The first `len` bytes, or `None` if there are not that many.
    fn segments(&mut self, len: u32) -> Option<SgList>;
}
