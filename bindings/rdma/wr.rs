// SPDX-License-Identifier: GPL-2.0

//! Work requests (WRs): their IDs, and chains of send WRs.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::{
    mem,
    ptr, //
};

use kernel::{
    error::to_result,
    prelude::*, //
};

use crate::bindings::raw;

/// An RDMA operation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RdmaOp {
    /// From the peer's memory into the buffer.
    Read,
    /// From the buffer to the peer's memory.
    Write,
}

/// What a WR carries in `wr_id`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WrId {
    /// The registration of an MR. Only the READ after it is signalled.
    None,
    /// The index of the buffer.
    Receive(u32),
    /// The number of the WR. Its 61 bits last for millennia.
    Send(u64),
    Read(u64),
}

impl WrId {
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

/// The most WRs in one chain.
const BATCH: usize = 32;
pub(super) const MAX_SGES: usize = 16;

/// A WR with its SGEs.
#[derive(Zeroable)]
#[repr(C)]
pub(super) struct Staged {
    request: raw::ib_rdma_wr,
    sges: [raw::ib_sge; MAX_SGES],
}

impl Staged {
    /// Resets the WR, leaving it with no SGE.
    #[inline(always)]
    pub(super) fn start(&mut self, opcode: raw::ib_wr_opcode, wr_id: WrId, signal: bool) {
        let request = &mut self.request.wr;
        request.opcode = opcode;
        request.send_flags = if signal {
            raw::IB_SEND_SIGNALED as c_int
        } else {
            0
        };
        request.__bindgen_anon_1.wr_id = wr_id.pack();
        request.num_sge = 0;
    }

    #[inline]
    pub(super) fn set_remote(&mut self, (address, key): (u64, u32)) {
        self.request.remote_addr = address;
        self.request.rkey = key;
    }

    /// Adds an SGE, unless there are [`MAX_SGES`] already.
    #[inline]
    pub(super) fn push(&mut self, addr: u64, len: usize, lkey: u32) {
        let count = &mut self.request.wr.num_sge;
        if let Some(sge) = self.sges.get_mut(*count as usize) {
            let length = len as u32;
            *sge = raw::ib_sge { addr, length, lkey };
            *count = count.wrapping_add(1);
        }
    }
}

pub(super) struct Chain {
    requests: KVBox<[Staged; BATCH]>,
    len: usize,
}

impl Chain {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            requests: KVBox::init(pin_init::init_zeroed(), GFP_KERNEL)?,
            len: 0,
        })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len == BATCH
    }

    #[inline]
    pub(super) fn room(&self) -> usize {
        BATCH.wrapping_sub(self.len)
    }

    /// Adds a WR, for the caller to [`Staged::start`].
    #[inline]
    pub(super) fn append(&mut self) -> Result<&mut Staged> {
        let staged = self.requests.get_mut(self.len).ok_or(ENOSPC)?;
        self.len = self.len.wrapping_add(1);
        Ok(staged)
    }

    /// Posts the WRs and empties the chain. The last is signalled if `signal` is set.
    ///
    /// # Safety
    ///
    /// `qp` must be live, and each WR started. The memory that a WR refers to must be left to the
    /// device until the WR completes or `qp` is destroyed, also if this fails.
    #[inline]
    pub(super) unsafe fn post(&mut self, qp: *mut raw::ib_qp, signal: bool) -> Result {
        let count = mem::take(&mut self.len);
        let Some(requests @ [.., _]) = self.requests.get_mut(..count) else {
            return Ok(());
        };
        if let (true, [.., last]) = (signal, &mut *requests) {
            last.request.wr.send_flags = raw::IB_SEND_SIGNALED as c_int;
        }

        let mut next = ptr::null_mut();
        for staged in requests.iter_mut().rev() {
            staged.request.wr.next = next;
            // `irdma_uk_rdma_write()` copies the first SGE of any list, whatever `num_sge` says.
            staged.request.wr.sg_list = match staged.request.wr.num_sge {
                0 => ptr::null_mut(),
                _ => staged.sges.as_mut_ptr(),
            };
            next = (&raw mut staged.request).cast();
        }
        // SAFETY: The caller guarantees that `qp` is live, and leaves the memory of the SGEs to the
        // device. `ib_post_send()` copies the WRs.
        to_result(unsafe { raw::ib_post_send(qp, next) })
    }
}
