// SPDX-License-Identifier: GPL-2.0

//! Streaming DMA mappings through `ib_dma_*`, which also serves software devices.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::{
    ops::Range,
    ptr::NonNull, //
};

use kernel::prelude::*;

use super::device::Device;
use crate::bindings::raw;

/// Contiguous memory that is mapped for a device. Its owner remembers the device, the length and
/// the direction, which are the same for many mappings.
#[derive(Clone, Copy)]
pub(super) struct Mapping {
    pub(super) cpu: NonNull<u8>,
    pub(super) dma: u64,
    /// False where DMA is coherent and direct, as on most servers.
    needs_sync: bool,
}

/// The side that may access the memory after [`Mapping::sync`].
#[derive(Clone, Copy)]
pub(super) enum Owner {
    Cpu,
    Device,
}

impl Mapping {
    /// Maps `cpu`. Fails with `ENOBUFS` if bounce buffers or IOMMU addresses have run out.
    ///
    /// # Safety
    ///
    /// `cpu` must be `len` bytes of slab or page memory, allocated until [`Mapping::unmap`].
    pub(super) unsafe fn new(
        device: &Device,
        cpu: NonNull<u8>,
        len: usize,
        direction: raw::dma_data_direction,
    ) -> Result<Self> {
        let device = device.as_ptr();
        // SAFETY: A `Device` is usable, and the caller guarantees `len` mappable bytes at `cpu`.
        let dma = unsafe { raw::ib_dma_map_single(device, cpu.as_ptr().cast(), len, direction) };
        // SAFETY: `ib_dma_map_single()` has just returned `dma` for `device`.
        if unsafe { raw::ib_dma_mapping_error(device, dma) } != 0 {
            return Err(ENOBUFS);
        }
        // SAFETY: `dma` is the address of a live mapping for `device`.
        let needs_sync = unsafe { raw::ib_dma_need_sync(device, dma) };
        Ok(Self {
            cpu,
            dma,
            needs_sync,
        })
    }

    #[inline]
    pub(super) fn needs_sync(&self) -> bool {
        self.needs_sync
    }

    /// Passes ownership of the bytes in `range` to `owner`.
    ///
    /// # Safety
    ///
    /// `device` and `direction` must be those of the mapping, and `range` must lie within it.
    #[inline]
    pub(super) unsafe fn sync(
        &self,
        device: &Device,
        range: Range<usize>,
        direction: raw::dma_data_direction,
        owner: Owner,
    ) {
        if self.needs_sync && !range.is_empty() {
            let sync = match owner {
                Owner::Cpu => raw::ib_dma_sync_single_for_cpu,
                Owner::Device => raw::ib_dma_sync_single_for_device,
            };
            let start = self.dma + range.start as u64;
            // SAFETY: The caller guarantees that `device`, `direction` and `range` fit the mapping.
            unsafe { sync(device.as_ptr(), start, range.len(), direction) }
        }
    }

    /// # Safety
    ///
    /// The arguments must be those given to [`Mapping::new`]. Neither the device nor a copy of
    /// `self` may use the mapping any more.
    pub(super) unsafe fn unmap(
        self,
        device: &Device,
        len: usize,
        direction: raw::dma_data_direction,
    ) {
        // SAFETY: The caller passes the arguments of `Mapping::new`, and gives up `self.dma`.
        unsafe { raw::ib_dma_unmap_single(device.as_ptr(), self.dma, len, direction) }
    }
}
