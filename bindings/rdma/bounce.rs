// SPDX-License-Identifier: GPL-2.0

//! Transient DMA mappings, for devices that use bounce buffers.
//!
//! Where DMA goes through swiotlb, each mapping takes its size out of a small pool that all devices
//! share. A buffer that stayed mapped while it waits for a disk could keep that disk from mapping
//! it. So data is mapped there piece by piece, and only while a WR refers to it.

use core::ptr::NonNull;

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    accounting::SqAccounting,
    buffer::{
        AllocMode,
        DataBuffer,
        Span, //
    },
    device::Device,
    dma::Mapping,
    wr::RdmaOp, //
};
use crate::bindings::{
    kext::fifo::Fifo,
    raw, //
};

/// A send queue maps no further piece while it has this many bytes mapped.
const MAX_MAPPED_BYTES: usize = 512 << 10;
/// What the permanent mappings of QPs and SRQs have to leave for transfers and for other devices.
const HEADROOM_BYTES: usize = 4 << 20;
/// The size of the mappings with which [`check_headroom`] tests that.
const PROBE_BYTES: usize = 128 << 10;

/// A piece of a buffer, mapped for one operation.
///
/// # Invariants
///
/// `mapping` is ours, has `len` bytes, and is in the direction of `op`.
struct TransientMap {
    mapping: Mapping,
    len: usize,
    op: RdmaOp,
}

impl TransientMap {
    fn direction(op: RdmaOp) -> raw::dma_data_direction {
        match op {
            RdmaOp::Read => raw::DMA_FROM_DEVICE,
            RdmaOp::Write => raw::DMA_TO_DEVICE,
        }
    }

    /// # Safety
    ///
    /// `cpu` must be `len` bytes of page memory that stay allocated until [`TransientMap::end`].
    unsafe fn new(device: &Device, op: RdmaOp, cpu: NonNull<u8>, len: usize) -> Result<Self> {
        // SAFETY: The caller keeps the `len` bytes at `cpu` allocated until `end` unmaps them.
        let mapping = unsafe { Mapping::new(device, cpu, len, Self::direction(op)) }?;
        // INVARIANT: `mapping` was just created with `len` and the direction of `op`.
        Ok(Self { mapping, len, op })
    }

    /// # Safety
    ///
    /// `device` must be that of [`TransientMap::new`], and be done with the memory.
    unsafe fn end(self, device: &Device) {
        let direction = Self::direction(self.op);
        // SAFETY: By the type invariants, `len` and `direction` match. The caller passes the
        // `device` of the mapping, which is done with it.
        unsafe { self.mapping.unmap(device, self.len, direction) }
    }
}

/// Fails with `ENOBUFS` if `device` bounces, and little more could be mapped for it.
pub(super) fn check_headroom(device: &Device) -> Result {
    if !device.bounces() {
        return Ok(());
    }
    let probe = DataBuffer::unmapped(device, device.node(), PROBE_BYTES, AllocMode::Normal)?;
    let (cpu, len) = probe.piece(0, PROBE_BYTES).ok_or(EINVAL)?;
    let count = HEADROOM_BYTES.checked_div(len).ok_or(EINVAL)?;
    let mut maps = KVVec::with_capacity(count, GFP_KERNEL)?;
    let result = (0..count).try_for_each(|_| {
        // SAFETY: `cpu` is `len` bytes of `probe`, which outlives the loop that ends `maps`.
        let map = unsafe { TransientMap::new(device, RdmaOp::Write, cpu, len) }?;
        Ok(maps.push_within_capacity(map)?)
    });
    for map in maps {
        // SAFETY: `map` was created for `device`, and no WR refers to it.
        unsafe { map.end(device) };
    }
    result
}

/// The [`TransientMap`]s of one send queue.
///
/// # Invariants
///
/// Each map is for `device`. `bytes` is the sum of their lengths.
pub(super) struct BounceMaps {
    device: Device,
    /// The map that is being staged, and how many of its bytes are. Its list has room for it.
    open: Option<(TransientMap, usize)>,
    /// Each map comes with the [`SqAccounting::mark`] of its last WR.
    reads: Fifo<(TransientMap, u64)>,
    writes: Fifo<(TransientMap, u64)>,
    bytes: usize,
    has_failed_to_map: bool,
}

// SAFETY: `ib_dma_unmap_single()` may be called from any thread, and `cpu` is never dereferenced.
unsafe impl Send for BounceMaps {}

impl BounceMaps {
    pub(super) fn new(device: &Device) -> Result<Self> {
        // INVARIANT: There is no map yet, and `bytes` is zero.
        Ok(Self {
            device: device.clone(),
            open: None,
            reads: Fifo::new(MAX_MAPPED_BYTES / PAGE_SIZE)?,
            writes: Fifo::new(MAX_MAPPED_BYTES / PAGE_SIZE)?,
            bytes: 0,
            has_failed_to_map: false,
        })
    }

    fn list(&mut self, op: RdmaOp) -> &mut Fifo<(TransientMap, u64)> {
        match op {
            RdmaOp::Read => &mut self.reads,
            RdmaOp::Write => &mut self.writes,
        }
    }

    /// Returns whether the last mapping failed while there is no other whose end would make room.
    pub(super) fn is_starved(&self) -> bool {
        self.has_failed_to_map && self.bytes == 0
    }

    /// Returns up to `len` mapped bytes from the start of `rest`, or `None` if they have to wait.
    ///
    /// # Safety
    ///
    /// `rest` must be contiguous page memory, from the first byte of a transfer for `op` that
    /// [`BounceMaps::advance`] has not passed; it must have passed all earlier transfers. Nothing
    /// else may use or free the memory until [`BounceMaps::release`] has seen its WRs done, or
    /// `self` is dropped, which must wait until the device is done or for [`BounceMaps::leak`].
    pub(super) unsafe fn span(
        &mut self,
        op: RdmaOp,
        (cpu, rest): (NonNull<u8>, usize),
        len: usize,
    ) -> Option<Span> {
        if self.open.is_none() && self.bytes < MAX_MAPPED_BYTES && !self.list(op).is_full() {
            // SAFETY: The caller keeps the `rest` bytes at `cpu` allocated until the map is ended.
            let try_map = |len| unsafe { TransientMap::new(&self.device, op, cpu, len) }.ok();
            // The free bounce buffers may be fragmented, so fall back to one page.
            let map = try_map(rest).or_else(|| (rest > PAGE_SIZE).then(|| try_map(PAGE_SIZE))?);
            self.has_failed_to_map = map.is_none();
            let map = map?;
            // INVARIANT: `map` is for `self.device`, and is added to `bytes`.
            self.bytes = self.bytes.wrapping_add(map.len);
            self.open = Some((map, 0));
        }
        let (map, staged) = self.open.as_ref()?;
        Some(Span {
            cpu: cpu.as_ptr(),
            dma: map.mapping.dma.wrapping_add(*staged as u64),
            len: len.min(map.len.wrapping_sub(*staged)),
        })
    }

    /// Records that the signalled WR with `mark` refers to `span`.
    pub(super) fn advance(&mut self, span: &Span, mark: u64) -> Result {
        let open = self.open.take_if(|(map, staged)| {
            *staged = staged.wrapping_add(span.len);
            *staged == map.len
        });
        open.map_or(Ok(()), |(map, _)| self.list(map.op).push((map, mark)))
    }

    /// Unmaps the pieces whose WRs have completed. For a READ, that copies the data in.
    ///
    /// # Safety
    ///
    /// The marks must come from `accounting`, which must call a WR done only once the device is.
    #[inline(never)]
    pub(super) unsafe fn release(&mut self, accounting: &SqAccounting) {
        for op in [RdmaOp::Read, RdmaOp::Write] {
            let is_done = |(_, mark): &(TransientMap, u64)| accounting.is_done(op, *mark);
            while self.list(op).front().is_some_and(is_done) {
                if let Some((map, _)) = self.list(op).pop() {
                    // INVARIANT: `map` has left its list, and is subtracted from `bytes`.
                    self.bytes = self.bytes.wrapping_sub(map.len);
                    // SAFETY: By the type invariants, `map` is for `self.device`. The caller
                    // guarantees that the device is done with what `accounting` calls done.
                    unsafe { map.end(&self.device) };
                }
            }
        }
    }

    fn take_any(&mut self) -> Option<TransientMap> {
        let open = self.open.take().map(|(map, _)| map);
        let map = open.or_else(|| Some(self.reads.pop().or_else(|| self.writes.pop())?.0))?;
        // INVARIANT: `map` has left `self`, and is subtracted from `bytes`.
        self.bytes = self.bytes.wrapping_sub(map.len);
        Some(map)
    }

    /// Leaks the mappings, for a device that may still use them.
    pub(super) fn leak(&mut self) {
        while self.take_any().is_some() {}
    }
}

impl Drop for BounceMaps {
    fn drop(&mut self) {
        while let Some(map) = self.take_any() {
            // SAFETY: By the type invariants, `map` is for `self.device`. `BounceMaps::span`
            // requires that the device is done before `self` is dropped.
            unsafe { map.end(&self.device) };
        }
    }
}
