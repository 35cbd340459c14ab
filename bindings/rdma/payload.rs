// SPDX-License-Identifier: GPL-2.0

//! Data in either kind of buffer, to be lent out as a scatterlist.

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

/// Both spare the call to a destructor that an assignment would make.
impl Payload {
    #[inline(always)]
    pub(crate) fn set(&mut self, payload: Self) {
        match self {
            Self::None => mem::forget(mem::replace(self, payload)),
            _ => *self = payload,
        }
    }

    /// Leaves any other kind in place.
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

// SAFETY: Pages are listed one to an entry, and immediate data has a single entry. Both kinds are
// initialised and belong to this value, as do their lists.
unsafe impl Segments for Payload {
    #[inline(always)]
    fn segments(&mut self, len: u32) -> Option<SgList> {
        match self {
            _ if len == 0 => Some(SgList::EMPTY),
            Self::Pages(buffer) => buffer.segments(len),
            Self::Immediate(data) => data.segment(len),
            Self::None => None,
        }
    }
}
