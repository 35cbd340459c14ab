// SPDX-License-Identifier: GPL-2.0

//! Memory that can be lent out as a scatterlist.

use crate::bindings::raw;

/// A scatterlist that belongs to somebody else.
#[derive(Clone, Copy)]
pub(crate) struct SgList {
    pub(in crate::bindings) first: *mut raw::scatterlist,
    pub(in crate::bindings) entries: u32,
}

impl SgList {
    pub(in crate::bindings) const EMPTY: Self = Self {
        first: core::ptr::null_mut(),
        entries: 0,
    };
}

/// A buffer that can describe itself with a scatterlist.
///
/// # Safety
///
/// A list from [`Segments::segments`] describes exactly `len` initialised bytes that nothing else
/// reads or writes. Either it has one entry, or each entry starts at a page boundary and lies
/// within that page. The list and the bytes stay valid until `self` is next used, moved or dropped.
pub(crate) unsafe trait Segments {
    /// The first `len` bytes, or `None` if there are not that many.
    fn segments(&mut self, len: u32) -> Option<SgList>;
}
