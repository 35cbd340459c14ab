// SPDX-License-Identifier: GPL-2.0

//! The receive queue of a QP.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    device::Device,
    receive_layout::ReceiveCaches,
    ring::{
        Immediate,
        Message,
        Ring, //
    },
    srq::Srq, //
};
use crate::bindings::{
    kext::fifo::Fifo,
    raw, //
};

/// Where a QP's receive buffers come from.
pub(crate) enum Receives<'a> {
    Own {
        caches: &'a Arc<ReceiveCaches>,
        count: u32,
        /// The offset from which a message can be kept. It will be on a sector, or on a page.
        tail: Option<u32>,
        /// How many used buffers may wait, to be reposted together with the next.
        spare: u32,
    },
    Shared(Arc<Srq>),
}

/// # Invariants
///
/// `arrived` and `vacant` own the indices in them, which are of `ring`. The lengths in `arrived`
/// come from [`Ring::received`]. Each of `references` is `ring`, and so is the ring of any `srq`.
pub(super) struct ReceiveQueue {
    ring: Arc<Ring>,
    /// More references to `ring`, so that keeping a message takes no atomic operation.
    references: KVVec<Arc<Ring>>,
    srq: Option<Arc<Srq>>,
    /// Messages that have not been released, oldest first.
    arrived: Fifo<(u32, u32)>,
    /// Buffers that are to be posted.
    vacant: KVVec<u32>,
    spare: usize,
}

impl ReceiveQueue {
    pub(super) fn new(device: &Device, receives: Receives<'_>) -> Result<Self> {
        let (ring, srq, spare) = match receives {
            Receives::Own {
                caches,
                count,
                tail,
                spare,
            } => (Ring::new(device, caches, count, tail)?, None, spare),
            Receives::Shared(srq) if srq.device().same_as(device) => {
                (srq.ring().clone(), Some(srq), 0)
            }
            Receives::Shared(_) => return Err(EINVAL),
        };

        // Either list can hold every index, so adding to one cannot fail.
        let mut vacant = KVVec::with_capacity(ring.count() as usize, GFP_KERNEL)?;
        let mut references = KVVec::new();
        if srq.is_none() {
            references.reserve(ring.count() as usize, GFP_KERNEL)?;
            for index in 0..ring.count() {
                vacant.push_within_capacity(index)?;
            }
        }
        // INVARIANT: `vacant` owns the indices of a new ring, and none of an SRQ's.
        Ok(Self {
            arrived: Fifo::new(ring.count() as usize)?,
            ring,
            references,
            srq,
            vacant,
            spare: spare as usize,
        })
    }

    pub(super) fn configure(&self, attr: &mut raw::ib_qp_init_attr) {
        attr.cap.max_recv_sge = self.ring.sges();
        match &self.srq {
            Some(srq) => attr.srq = srq.as_ptr(),
            None => attr.cap.max_recv_wr = self.ring.count(),
        }
    }

    pub(super) fn scatters(&self) -> bool {
        self.ring.sges() > 1
    }

    pub(super) fn is_shared(&self) -> bool {
        self.srq.is_some()
    }

    /// Takes a buffer back, with a message of `len` bytes unless the receive failed.
    ///
    /// # Safety
    ///
    /// `index` must come from a completion of this queue, and be passed only once.
    #[inline]
    pub(super) unsafe fn completed(&mut self, index: u32, len: Option<u32>) {
        match len {
            Some(len) => {
                // SAFETY: The caller guarantees that `index` comes from a completion.
                let len = unsafe { self.ring.received(index, len) };
                // INVARIANT: The caller gives up `index`, and `len` comes from `Ring::received`.
                let _ = self.arrived.push((index, len));
            }
            None => self.vacate(index),
        }
    }

    /// Takes ownership of `index`.
    #[inline(always)]
    fn vacate(&mut self, index: u32) {
        // INVARIANT: Each caller gives up an index of `self.ring`.
        let _ = self.vacant.push_within_capacity(index);
    }

    /// Returns whether too few buffers are vacant for [`ReceiveQueue::post_staged`] to post them.
    #[inline]
    pub(super) fn is_posted(&self) -> bool {
        self.vacant.len() <= self.spare
    }

    /// Posts the vacant buffers, if there are enough of them.
    ///
    /// # Safety
    ///
    /// `qp` must be live, and created with [`ReceiveQueue::configure`]. Before `self` is dropped,
    /// `qp` must be destroyed or [`ReceiveQueue::leak`] called.
    #[inline]
    pub(super) unsafe fn post_staged(&mut self, qp: *mut raw::ib_qp) -> Result {
        if self.is_posted() {
            return Ok(());
        }
        let post = |chain| {
            // SAFETY: The caller guarantees that `qp` is live, and `Ring::post` passes valid WRs.
            unsafe { raw::ib_post_recv(qp, chain) }
        };
        let result = match &self.srq {
            // SAFETY: By the type invariants, `vacant` owns indices of `srq`. It is cleared below.
            Some(srq) => unsafe { srq.post(&self.vacant) },
            // SAFETY: By the type invariants, `vacant` owns indices of `ring`. It is cleared below.
            // The caller destroys `qp` before `self` is dropped, or leaks the ring.
            None => unsafe { self.ring.post(&self.vacant, post) },
        };
        // INVARIANT: `vacant` gave its indices to the device.
        self.vacant.clear();
        result
    }

    /// Leaks the buffers, for a QP that could not be destroyed.
    pub(super) fn leak(&self) {
        self.ring.leak();
    }

    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.arrived.len()
    }

    #[inline(always)]
    pub(super) fn message(&self) -> Option<Message<'_>> {
        let &(index, len) = self.arrived.front()?;
        // SAFETY: By the type invariants, `len` comes from `Ring::received`, and `arrived` owns
        // `index`, which cannot leave it while `self` is borrowed.
        unsafe { self.ring.message(index, len) }
    }

    #[inline(always)]
    pub(super) fn release_message(&mut self) {
        if let Some((index, _)) = self.arrived.pop() {
            self.vacate(index);
        }
    }

    #[inline]
    pub(super) fn can_keep(&self, offset: usize, len: usize) -> bool {
        self.ring.is_tail(offset, len)
    }

    #[inline(always)]
    pub(super) fn keep_message(&mut self, offset: usize, len: usize) -> Option<Immediate> {
        let &(index, received) = self.arrived.front()?;
        if !self.can_keep(offset, len) || offset.wrapping_add(len) > received as usize {
            return None;
        }
        // INVARIANT: `index` moves from `arrived` to the result.
        self.arrived.pop();
        let ring = self.references.pop().unwrap_or_else(|| self.ring.clone());
        // SAFETY: `index` has left `arrived`, and its message has `len` bytes for which
        // `Ring::is_tail` holds.
        Some(unsafe { Immediate::new(ring, index, len as u32) })
    }

    #[inline(always)]
    pub(super) fn return_message(&mut self, data: Immediate) {
        if let Some((ring, index)) = data.into_parts(&self.ring) {
            // INVARIANT: `into_parts` checked that `ring` is `self.ring`.
            let _ = self.references.push_within_capacity(ring);
            self.vacate(index);
        }
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        while let Some((index, _)) = self.arrived.pop() {
            self.vacate(index);
        }
        if let Some(srq) = &self.srq {
            // SAFETY: By the type invariants, `vacant` owns indices of `srq`. It is not used again.
            let _ = unsafe { srq.post(&self.vacant) };
        }
    }
}
