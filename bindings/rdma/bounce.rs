// SPDX-License-Identifier: GPL-2.0

//! Sharing the machine's bounce buffers.
//!
//! Where DMA goes through swiotlb, each mapping takes its size out of a small pool that all devices
//! share. A buffer that stayed mapped while it waits for a disk could keep that disk from mapping
//! it. So data is mapped there piece by piece, and only while a work request names it.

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
    wr::Op, //
};
use crate::bindings::{
    kext::fifo::Fifo,
    raw, //
};

/// A send queue maps no further piece while it has this many bytes mapped.
const MAX_MAPPED_BYTES: usize = 512 << 10;
/// What queues, which stay mapped, have to leave for transfers and for other devices.
const HEADROOM_BYTES: usize = 4 << 20;
/// The size of the mappings with which that is tried out.
const PROBE_BYTES: usize = 128 << 10;

/// A piece of a buffer, mapped for one operation.
///
/// # Invariants
///
/// `mapping` is ours, has `len` bytes, and is in the direction of `op`.
struct TransientMap {
    mapping: Mapping,
    len: usize,
    op: Op,
}

impl TransientMap {
    fn direction(op: Op) -> raw::dma_data_direction {
        match op {
            Op::Read => raw::DMA_FROM_DEVICE,
            Op::Write => raw::DMA_TO_DEVICE,
        }
    }

    /// # Safety
    ///
    /// As for [`Mapping::new`], until [`TransientMap::end`].
    unsafe fn new(device: &Device, op: Op, cpu: NonNull<u8>, len: usize) -> Result<Self> {
        // SAFETY: By the function's requirements.
        let mapping = unsafe { Mapping::new(device, cpu, len, Self::direction(op)) }?;
        // INVARIANT: It was just made so.
        Ok(Self { mapping, len, op })
    }

    /// # Safety
    ///
    /// `device` is that of [`TransientMap::new`], and is done with the memory.
    unsafe fn end(self, device: &Device) {
        let direction = Self::direction(self.op);
        // SAFETY: By the invariants and the function's requirements.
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
        // SAFETY: `probe` outlives the leases, which all end below.
        let map = unsafe { TransientMap::new(device, Op::Write, cpu, len) }?;
        Ok(maps.push_within_capacity(map)?)
    });
    for map in maps {
        // SAFETY: The device was never told of it.
        unsafe { map.end(device) };
    }
    result
}

/// The pieces that one send queue has mapped.
///
/// # Invariants
///
/// Each lease is of `device`. `bytes` is the sum of their lengths.
pub(super) struct BounceMaps {
    device: Device,
    /// The piece that is being staged, and how many of its bytes are. Its list has room for it.
    open: Option<(TransientMap, usize)>,
    /// Each with the [`SqAccounting`]'s mark for its last request.
    reads: Fifo<(TransientMap, u64)>,
    writes: Fifo<(TransientMap, u64)>,
    bytes: usize,
    has_failed_to_map: bool,
}

// SAFETY: The mappings belong to this value and to no thread.
unsafe impl Send for BounceMaps {}

impl BounceMaps {
    pub(super) fn new(device: &Device) -> Result<Self> {
        // INVARIANT: There is no lease yet.
        Ok(Self {
            device: device.clone(),
            open: None,
            reads: Fifo::new(MAX_MAPPED_BYTES / PAGE_SIZE)?,
            writes: Fifo::new(MAX_MAPPED_BYTES / PAGE_SIZE)?,
            bytes: 0,
            has_failed_to_map: false,
        })
    }

    fn list(&mut self, op: Op) -> &mut Fifo<(TransientMap, u64)> {
        match op {
            Op::Read => &mut self.reads,
            Op::Write => &mut self.writes,
        }
    }

    /// Whether the last piece could not be mapped, and no other is, whose end would make room.
    pub(super) fn is_starved(&self) -> bool {
        self.has_failed_to_map && self.bytes == 0
    }

    /// Up to `len` mapped bytes from the start of `rest`, or `None` if they have to wait.
    ///
    /// # Safety
    ///
    /// `rest` is contiguous page memory, from the first byte of a transfer for `op` that
    /// [`BounceMaps::advance`] has not passed. The transfers before it were passed whole. Nothing else
    /// uses or frees the memory until [`BounceMaps::release`] has seen its requests done, or the window
    /// is dropped. That happens only once the device is done, or after [`BounceMaps::leak`].
    pub(super) unsafe fn span(
        &mut self,
        op: Op,
        (cpu, rest): (NonNull<u8>, usize),
        len: usize,
    ) -> Option<Span> {
        if self.open.is_none() && self.bytes < MAX_MAPPED_BYTES && !self.list(op).is_full() {
            // SAFETY: By the function's requirements.
            let try_map = |len| unsafe { TransientMap::new(&self.device, op, cpu, len) }.ok();
            // What is free may be scattered.
            let map = try_map(rest).or_else(|| (rest > PAGE_SIZE).then(|| try_map(PAGE_SIZE))?);
            self.has_failed_to_map = map.is_none();
            let map = map?;
            // INVARIANT: The lease is of our device, and is counted. Its list was seen to have room.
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

    /// Notes that the request with `mark`, which is signalled, names `span`.
    pub(super) fn advance(&mut self, span: &Span, mark: u64) -> Result {
        let open = self.open.take_if(|(map, staged)| {
            *staged = staged.wrapping_add(span.len);
            *staged == map.len
        });
        open.map_or(Ok(()), |(map, _)| self.list(map.op).push((map, mark)))
    }

    /// Unmaps the pieces whose requests have completed, which for a READ brings the data in.
    ///
    /// # Safety
    ///
    /// The marks are those of `accounting`, which lets go only of what the device is done with.
    #[inline(never)]
    pub(super) unsafe fn release(&mut self, accounting: &SqAccounting) {
        for op in [Op::Read, Op::Write] {
            let is_done = |(_, mark): &(TransientMap, u64)| accounting.is_done(op, *mark);
            while self.list(op).front().is_some_and(is_done) {
                if let Some((map, _)) = self.list(op).pop() {
                    // INVARIANT: The lease has left its list.
                    self.bytes = self.bytes.wrapping_sub(map.len);
                    // SAFETY: By the invariants and the function's requirements.
                    unsafe { map.end(&self.device) };
                }
            }
        }
    }

    fn take_any(&mut self) -> Option<TransientMap> {
        let open = self.open.take().map(|(map, _)| map);
        let map = open.or_else(|| Some(self.reads.pop().or_else(|| self.writes.pop())?.0))?;
        // INVARIANT: The lease is no longer in the window.
        self.bytes = self.bytes.wrapping_sub(map.len);
        Some(map)
    }

    /// Leaves the pieces to the device for ever.
    pub(super) fn leak(&mut self) {
        while self.take_any().is_some() {}
    }
}

impl Drop for BounceMaps {
    fn drop(&mut self) {
        while let Some(map) = self.take_any() {
            // SAFETY: By the invariants, and the requirements of `span`.
            unsafe { map.end(&self.device) };
        }
    }
}
