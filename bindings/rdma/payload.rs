// SPDX-License-Identifier: GPL-2.0

//! Data in either kind of buffer, to be lent out as a scatterlist.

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
