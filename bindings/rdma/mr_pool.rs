// SPDX-License-Identifier: GPL-2.0

//! Fast registration memory regions (MRs), which iWARP needs for every RDMA READ.
//!
//! An MR is registered over the DMA addresses that a buffer has already, and its READ invalidates
//! it again. `rdma_rw` would map the same pages a second time.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    accounting::ROOM_PER_REGION,
    buffer::Span,
    device::Device,
    wr::WrId, //
};
use crate::bindings::raw;

const MAX_PAGES: u32 = 256;
const MAX_REGIONS: u32 = 16;

/// The MRs of one send queue.
///
/// # Invariants
///
/// Each of `mrs` is ours, is on `device`, and has room for `max_len` bytes at any offset.
pub(super) struct MrPool {
    mrs: KVec<*mut raw::ib_mr>,
    max_len: usize,
    device: Device,
}

impl MrPool {
    /// Allocates as many MRs as a send queue of `depth` WRs can use, rounded down to a power of 2.
    pub(super) fn new(device: &Device, depth: u32) -> Result<Self> {
        let fitting = (depth / ROOM_PER_REGION).min(MAX_REGIONS);
        let count = 1 << fitting.checked_ilog2().ok_or(EINVAL)?;
        let pages = device
            .attributes()
            .max_fast_reg_page_list_len
            .min(MAX_PAGES);
        if pages < 2 {
            return Err(EINVAL);
        }
        // INVARIANT: `mrs` is empty.
        let mut this = Self {
            mrs: KVec::with_capacity(count, GFP_KERNEL)?,
            // A span that starts inside a page takes one page more than its length suggests.
            max_len: (pages as usize - 1) * PAGE_SIZE,
            device: device.clone(),
        };
        for _ in 0..count {
            // SAFETY: By the invariants of `Device`, its `pd` is usable.
            let region = unsafe { raw::ib_alloc_mr(device.pd(), raw::IB_MR_TYPE_MEM_REG, pages) };
            // INVARIANT: `region` is new, and has a page more than `max_len`.
            this.mrs.push_within_capacity(from_err_ptr(region)?)?;
        }
        Ok(this)
    }

    pub(super) fn count(&self) -> u32 {
        self.mrs.len() as u32
    }

    /// Returns the length of the longest READ that fits one MR.
    pub(super) fn max_len(&self) -> usize {
        self.max_len
    }

    /// Posts two WRs: the registration of `span` as MR `index`, and a signalled READ into it.
    ///
    /// # Safety
    ///
    /// `qp` must be in the PD of `device`, and be destroyed before the MRs are. The MR's last READ
    /// must have ended. `span` must be mapped for `device`, and be left to it until this READ
    /// succeeds or the MRs are destroyed, also if this fails.
    pub(super) unsafe fn read(
        &mut self,
        qp: *mut raw::ib_qp,
        index: usize,
        span: &Span,
        (remote_addr, rkey): (u64, u32),
        wr_id: WrId,
    ) -> Result {
        let mr = *self
            .mrs
            .get(index)
            .filter(|_| span.len <= self.max_len)
            .ok_or(EINVAL)?;
        let length = span.len as u32;
        // SAFETY: By the type invariants, `mr` is live and has room for `length` bytes. The caller
        // guarantees that it is idle, and that `span` is mapped.
        to_result(unsafe { raw::ib_map_mr_range(mr, span.cpu.cast(), span.dma, length) })?;
        // A new key for each READ, so that the peer cannot use the last one again.
        // SAFETY: By the type invariants, `mr` is live. The caller guarantees that no WR uses it.
        let lkey = unsafe { raw::ib_renew_fast_reg_key(mr) };
        // SAFETY: By the type invariants, `mr` is live.
        let addr = unsafe { (*mr).iova };

        let mut sge = raw::ib_sge { addr, length, lkey };
        let mut read = raw::ib_rdma_wr {
            remote_addr,
            rkey,
            ..pin_init::zeroed()
        };
        // Every iWARP device has this opcode.
        read.wr.opcode = raw::IB_WR_RDMA_READ_WITH_INV;
        read.wr.ex.invalidate_rkey = lkey;
        read.wr.send_flags = raw::IB_SEND_SIGNALED as c_int;
        read.wr.__bindgen_anon_1.wr_id = wr_id.pack();
        read.wr.sg_list = &raw mut sge;
        read.wr.num_sge = 1;

        let mut register = raw::ib_reg_wr {
            mr,
            key: lkey,
            // On iWARP, the response to a READ is a write by the peer.
            access: (raw::IB_ACCESS_LOCAL_WRITE | raw::IB_ACCESS_REMOTE_WRITE) as c_int,
            ..pin_init::zeroed()
        };
        register.wr.opcode = raw::IB_WR_REG_MR;
        register.wr.__bindgen_anon_1.wr_id = WrId::None.pack();
        register.wr.next = (&raw mut read).cast();
        // SAFETY: The caller guarantees that `qp` is live, and leaves `span` to the device.
        // `ib_post_send()` copies both WRs.
        to_result(unsafe { raw::ib_post_send(qp, (&raw const register).cast()) })
    }

    /// Destroys the MRs. After a failure the device may still write to an unfinished READ's memory.
    pub(super) fn destroy(&mut self) -> Result {
        let mut result = Ok(());
        // INVARIANT: An MR leaves `mrs` before it is destroyed.
        while let Some(region) = self.mrs.pop() {
            // SAFETY: By the type invariants, we own `region`. `read` requires that its QP is gone.
            result = result.and(to_result(unsafe { raw::ib_dereg_mr(region) }));
        }
        result.inspect_err(|&error| self.device.abandon("memory region", error))
    }

    /// Leaks the MRs, for a QP that could not be destroyed.
    pub(super) fn leak(&mut self) {
        // INVARIANT: `mrs` becomes empty.
        self.mrs.clear();
    }
}

impl Drop for MrPool {
    fn drop(&mut self) {
        let _ = self.destroy();
    }
}
