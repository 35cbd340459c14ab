// SPDX-License-Identifier: GPL-2.0

//! RDMA READs into registered memory, which is the only kind that iWARP has.

use core::ptr;

use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    types::Opaque, //
};

use super::{
    buffer::Span,
    qp::Cookie,
    Device, //
};
use crate::bindings::raw;

/// A READ takes up to this many work requests: invalidate, register, read.
pub(super) const REQUESTS_PER_READ: u64 = 3;
/// `rdma_rw` puts no more pages into one memory region.
const MAX_PAGES: u32 = 256;
const MAX_CONTEXTS: u32 = 16;

/// A ring of `rdma_rw` contexts, each with a memory region from the queue pair's pool.
///
/// # Invariants
///
/// Context `n % len` is initialised for each `n` in `ended..begun`. The vector never grows, so the
/// contexts do not move.
pub(super) struct Registrations {
    contexts: KVec<Opaque<raw::rdma_rw_ctx>>,
    begun: usize,
    ended: usize,
    port: u32,
    max_len: usize,
}

impl Registrations {
    /// Sizes the ring for a send queue of `depth` entries.
    pub(super) fn new(device: &Device, port: u32, depth: u32) -> Result<Self> {
        // A power of two, so that the counters may wrap.
        let fitting = (depth / REQUESTS_PER_READ as u32).min(MAX_CONTEXTS);
        let count = 1 << fitting.checked_ilog2().ok_or(EINVAL)?;
        let mut contexts = KVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            contexts.push(Opaque::zeroed(), GFP_KERNEL)?;
        }
        // A span that starts inside a page takes one page more than its length suggests.
        let pages = device
            .attributes()
            .max_fast_reg_page_list_len
            .min(MAX_PAGES);
        let pages = pages
            .checked_sub(1)
            .filter(|&pages| pages > 0)
            .ok_or(EINVAL)?;
        Ok(Self {
            contexts,
            begun: 0,
            ended: 0,
            port,
            max_len: pages as usize * PAGE_SIZE,
        })
    }

    /// The value for `max_rdma_ctxs`.
    pub(super) fn count(&self) -> u32 {
        self.contexts.len() as u32
    }

    pub(super) fn in_use(&self) -> usize {
        self.begun.wrapping_sub(self.ended)
    }

    pub(super) fn is_full(&self) -> bool {
        self.in_use() == self.contexts.len()
    }

    /// The longest READ that fits one memory region.
    pub(super) fn max_len(&self) -> usize {
        self.max_len
    }

    fn context(&self, n: usize) -> *mut raw::rdma_rw_ctx {
        self.contexts[n & (self.contexts.len() - 1)].get()
    }

    /// Posts a signalled READ into `span`, after `posted` other work requests. Returns the number
    /// of work requests that it took.
    ///
    /// # Safety
    ///
    /// `qp` was created with [`Registrations::count`] contexts on our port, and is the same in
    /// every call. The ring is not full. `span` is at most [`Registrations::max_len`] long, and is
    /// the device's until the matching [`Registrations::end`], also if this fails.
    pub(super) unsafe fn read(
        &mut self,
        qp: *mut raw::ib_qp,
        span: &Span,
        (address, key): (u64, u32),
        posted: u64,
    ) -> Result<u64> {
        let context = self.context(self.begun);
        let (buffer, len) = (span.cpu.cast(), span.len as u32);
        // SAFETY: By the function's requirements. The context is free, since the ring is not full.
        let count = unsafe {
            raw::rdma_rw_ctx_init_read(context, qp, self.port, buffer, len, address, key)
        };
        to_result(count)?;
        self.begun = self.begun.wrapping_add(1);

        // SAFETY: The context is initialised, and its work requests form a finite chain.
        to_result(unsafe {
            let first =
                raw::rdma_rw_ctx_wrs(context, qp, self.port, ptr::null_mut(), ptr::null_mut());
            let mut last = first;
            while !(*last).next.is_null() {
                last = (*last).next;
            }
            (*last).__bindgen_anon_1.wr_id = Cookie::Read(posted + count as u64).pack();
            raw::ib_post_send(qp, first)
        })?;
        Ok(count as u64)
    }

    /// Unmaps the memory of the oldest READ, if there is one, which makes it the CPU's again.
    ///
    /// # Safety
    ///
    /// `qp` is the one it was posted to, and has completed or flushed it.
    pub(super) unsafe fn end(&mut self, qp: *mut raw::ib_qp) {
        if self.in_use() > 0 {
            let context = self.context(self.ended);
            self.ended = self.ended.wrapping_add(1);
            // SAFETY: By the invariants, it is initialised. The list of pages is not looked at.
            unsafe {
                raw::rdma_rw_ctx_destroy_bvec(
                    context,
                    qp,
                    self.port,
                    ptr::null(),
                    1,
                    raw::DMA_FROM_DEVICE,
                )
            };
        }
    }
}
