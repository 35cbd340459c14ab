// SPDX-License-Identifier: GPL-2.0

//! A command's data, in pages or in a receive buffer, as a scatterlist.

use core::mem;

use super::{
    buffer::DataBuffer,
    ring::Immediate, //
};
use crate::bindings::kext::sg::{
    Segments,
    SgList, //
};

/// The memory that holds a command's data.
#[derive(Default)]
pub(crate) enum Payload {
    #[default]
    None,
    Pages(DataBuffer),
    Immediate(Immediate),
}

/// Both methods avoid the call to a destructor that an assignment would make.
impl Payload {
    #[inline(always)]
    pub(crate) fn set(&mut self, payload: Self) {
        match self {
            Self::None => mem::forget(mem::replace(self, payload)),
            _ => *self = payload,
        }
    }

    /// Takes the [`DataBuffer`], and leaves any other variant in place.
    #[inline(always)]
    pub(crate) fn take_pages(&mut self) -> Option<DataBuffer> {
        if !matches!(self, Self::Pages(_)) {
            return None;
        }
        match mem::take(self) {
            Self::Pages(buffer) => Some(buffer),
            _ => None,
        }
    }
}

// SAFETY: `DataBuffer::segments` lists a page or a chunk per entry, and `Immediate::segment` has one.
// Both check `len`, and own the list and the bytes, which are initialised.
unsafe impl Segments for Payload {
    #[inline(always)]
    fn segments(&mut self, len: u32, may_span_pages: bool) -> Option<SgList> {
        match self {
            _ if len == 0 => Some(SgList::EMPTY),
            Self::Pages(buffer) => buffer.segments(len, may_span_pages),
            Self::Immediate(data) => data.segment(len),
            Self::None => None,
        }
    }
}
