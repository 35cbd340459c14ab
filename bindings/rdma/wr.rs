// SPDX-License-Identifier: GPL-2.0

//! What all work requests have in common.

use kernel::{
    error::to_result,
    prelude::*, //
};

/// [`to_result`] for the data path, where success should not cost a call.
#[inline]
pub(super) fn check(result: c_int) -> Result {
    match result {
        0 => Ok(()),
        error => to_result(error),
    }
}

/// An RDMA operation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    /// From the peer's memory into the buffer.
    Read,
    /// From the buffer to the peer's memory.
    Write,
}

/// What a work request carries in `wr_id`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cookie {
    /// The registration of a memory region, for which the READ after it stands.
    None,
    /// The index of the buffer.
    Receive(u32),
    /// The number of the request. Its 61 bits last for millennia.
    Send(u64),
    Read(u64),
}

impl Cookie {
    /// Set in every ID, as it is in the pointers that other drivers use. Providers take small
    /// numbers for their own: bnxt_re drops the completion of `BNXT_QPLIB_FENCE_WRID`.
    const MARK: u64 = 1 << 63;

    #[inline]
    pub(super) fn pack(self) -> u64 {
        Self::MARK
            | match self {
                Self::None => 0,
                Self::Receive(index) => (u64::from(index) << 2) | 1,
                Self::Send(number) => (number << 2) | 2,
                Self::Read(number) => (number << 2) | 3,
            }
    }

    #[inline]
    pub(super) fn unpack(id: u64) -> Self {
        let number = (id & !Self::MARK) >> 2;
        match id & 3 {
            1 => Self::Receive(number as u32),
            2 => Self::Send(number),
            3 => Self::Read(number),
            _ => Self::None,
        }
    }
}
