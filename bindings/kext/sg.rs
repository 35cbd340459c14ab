// SPDX-License-Identifier: GPL-2.0

//! Buffers that describe themselves with a scatterlist.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use kernel::{
    alloc::Flags,
    prelude::*, //
};

use crate::bindings::raw;

/// How the entries of a list lie in memory.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::bindings) enum Layout {
    /// Each starts at a page boundary, and lies within a page that is wholly the buffer's.
    Pages,
    /// Each starts at a page boundary, and may cover many pages.
    Chunks,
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

/// A scatterlist whose entries have one size, and that can be cut to any length. It does not own or
/// access the memory that it lists.
///
/// # Invariants
///
/// The end mark and the lengths of `entries` are set for the first `cut` bytes.
pub(in crate::bindings) struct SgTable {
    entries: KVVec<raw::scatterlist>,
    cut: u32,
}

impl SgTable {
    pub(in crate::bindings) const fn new() -> Self {
        // INVARIANT: There are no entries.
        Self {
            entries: KVVec::new(),
            cut: 0,
        }
    }

    /// # Safety
    ///
    /// `starts` must yield `count` addresses, each of `size` bytes in the direct map.
    pub(in crate::bindings) unsafe fn of(
        starts: impl Iterator<Item = *mut u8>,
        count: usize,
        size: usize,
        flags: Flags,
    ) -> Result<Self> {
        let total = count.checked_mul(size).filter(|&total| total > 0);
        let cut = total.ok_or(EINVAL)?.try_into()?;
        let mut entries = KVVec::with_capacity(count, flags)?;
        // SAFETY: `entries` has capacity for `count` entries, which is not zero and is at most `cut`.
        // `sg_init_table()` initialises them.
        unsafe {
            raw::sg_init_table(entries.as_mut_ptr(), count as u32);
            entries.inc_len(count);
        }
        for (entry, start) in entries.iter_mut().zip(starts) {
            // SAFETY: `entry` is initialised, and the caller guarantees that `start` is in the
            // direct map.
            unsafe { raw::sg_set_buf(entry, start.cast(), size as u32) };
        }
        // INVARIANT: `sg_init_table()` has marked the last entry, and each is whole.
        Ok(Self { entries, cut })
    }

    #[inline]
    pub(in crate::bindings) fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns a list of the first `len` bytes, which must not be zero. The entries have
    /// `1 << shift` bytes.
    #[inline(always)]
    pub(in crate::bindings) fn first(
        &mut self,
        len: u32,
        shift: u32,
        layout: Layout,
    ) -> Option<SgList> {
        let last = len.wrapping_sub(1).wrapping_shr(shift);
        if last as usize >= self.len() {
            return None;
        }
        if self.cut != len {
            self.cut_to(len, shift);
        }
        Some(SgList {
            first: self.entries.as_mut_ptr(),
            entries: last.wrapping_add(1),
            layout,
        })
    }

    #[cold]
    fn cut_to(&mut self, len: u32, shift: u32) {
        let (size, old) = (1u32.wrapping_shl(shift), self.cut);
        // INVARIANT: The end mark and the short length move with `cut`.
        self.cut = len;
        if let Some(entry) = self.entries.get_mut((old.wrapping_sub(1) / size) as usize) {
            entry.length = size;
            // SAFETY: `entry` is an initialised `scatterlist`.
            unsafe { raw::sg_unmark_end(entry) };
        }
        let last = len.wrapping_sub(1);
        if let Some(entry) = self.entries.get_mut((last / size) as usize) {
            entry.length = last % size + 1;
            // SAFETY: `entry` is an initialised `scatterlist`.
            unsafe { raw::sg_mark_end(entry) };
        }
    }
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
    /// Returns a list of the first `len` bytes, or `None` if there are not that many. It has
    /// [`Layout::Chunks`] only with `may_span_pages`.
    fn segments(&mut self, len: u32, may_span_pages: bool) -> Option<SgList>;
}
