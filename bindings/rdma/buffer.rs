// SPDX-License-Identifier: GPL-2.0

//! Data buffers that keep their scatterlist from one use to the next, and their mappings too
//! unless those would take up bounce buffers.
//!
//! C header: [`include/linux/scatterlist.h`](srctree/include/linux/scatterlist.h)

use core::{
    ops::Range,
    ptr::NonNull, //
};

use kernel::{
    alloc::{
        flags::__GFP_NOWARN,
        Flags, //
    },
    page::{
        PAGE_SHIFT,
        PAGE_SIZE, //
    },
    prelude::*, //
};

use super::{
    device::Device,
    dma::{
        Mapping,
        Owner, //
    }, //
};
use crate::bindings::{
    kext::{
        memory::{
            reserves_first,
            Node, //
        },
        sg::{
            Layout,
            SgList,
            SgTable, //
        }, //
    },
    raw, //
};

/// The chunk sizes to try, in bytes. Larger ones mean fewer SGEs and WRs.
const CHUNK_SIZES: [usize; 3] = [128 << 10, 16 << 10, PAGE_SIZE];

/// How hard to try for a buffer's memory. No mode calls the OOM killer for its pages.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AllocMode {
    /// Takes only what is free, and never sleeps for more.
    Quick,
    Normal,
    /// Takes single pages, from the reserves before it reclaims.
    Reserves,
}

impl AllocMode {
    fn page_flags(self) -> raw::gfp_t {
        use kernel::bindings::{GFP_ATOMIC, GFP_KERNEL, GFP_NOWAIT};
        match self {
            Self::Quick => GFP_NOWAIT,
            Self::Normal => GFP_KERNEL,
            Self::Reserves => GFP_KERNEL | GFP_ATOMIC,
        }
    }

    /// Returns the flags for the allocations other than the pages.
    fn flags(self) -> Flags {
        match self {
            Self::Quick => GFP_NOWAIT,
            Self::Normal => GFP_KERNEL,
            Self::Reserves => reserves_first(),
        }
    }

    fn chunk_sizes(self) -> &'static [usize] {
        match self {
            Self::Quick | Self::Normal => &CHUNK_SIZES,
            Self::Reserves => &[PAGE_SIZE],
        }
    }
}

enum Chunk {
    /// Mapped with `DMA_BIDIRECTIONAL`.
    Mapped(Mapping),
    Unmapped(NonNull<u8>),
}

impl Chunk {
    #[inline]
    fn cpu(&self) -> NonNull<u8> {
        match *self {
            Self::Mapped(Mapping { cpu, .. }) | Self::Unmapped(cpu) => cpu,
        }
    }

    #[inline]
    fn mapping(&self) -> Option<&Mapping> {
        match self {
            Self::Mapped(mapping) => Some(mapping),
            Self::Unmapped(_) => None,
        }
    }
}

/// # Invariants
///
/// Each chunk is `1 << shift` bytes of initialised pages that are ours. Its mapping is for
/// `device`. Once [`Pages::new`] has returned, `by_page` lists them all, and so does `by_chunk` unless
/// they are single pages. After [`DataBuffer::leak`], all three are empty.
struct Pages {
    device: Device,
    shift: u32,
    chunks: KVVec<Chunk>,
    needs_sync: bool,
    by_page: SgTable,
    by_chunk: SgTable,
}

/// Pages for RDMA transfers, zeroed when allocated. Posting moves the buffer into the `QueuePair`.
///
/// # Invariants
///
/// The device accesses the pages only while a `SendQueue` owns the buffer.
///
/// # Examples
///
/// ```
/// use crate::bindings::rdma::{AllocMode, DataBuffer, Device};
///
/// fn filled(device: &Device) -> Result<DataBuffer> {
///     let mut buffer = DataBuffer::new(device, 128 << 10, AllocMode::Normal)?;
///     buffer.slices(512).for_each(|slice| slice.fill(0xff));
///     Ok(buffer)
/// }
/// ```
///
/// A buffer cannot be used once it is posted:
///
/// ```compile_fail,E0382
/// use crate::bindings::rdma::{DataBuffer, RdmaOp, QueuePair};
///
/// fn post(qp: &mut QueuePair<()>, mut buffer: DataBuffer) -> Result<usize> {
///     qp.begin(RdmaOp::Read, buffer, 512)?;
///     Ok(buffer.slices(512).count())
/// }
/// ```
pub(crate) struct DataBuffer(KBox<Pages>);

// SAFETY: `Pages` owns its chunks and mappings, and any thread may use, unmap and free them.
unsafe impl Send for DataBuffer {}

impl Pages {
    /// `chunk_size` is a power of two, of a page or more, and divides `capacity`.
    fn new(
        device: &Device,
        node: Node,
        capacity: usize,
        chunk_size: usize,
        mode: AllocMode,
    ) -> Result<Self> {
        let flags = mode.flags() | __GFP_NOWARN;
        let shift = chunk_size.trailing_zeros();
        // INVARIANT: `chunks` is empty.
        let mut this = Self {
            device: device.clone(),
            shift,
            chunks: KVVec::with_capacity(capacity >> shift, flags)?,
            needs_sync: false,
            by_page: SgTable::new(),
            by_chunk: SgTable::new(),
        };
        for _ in 0..capacity >> shift {
            this.add_chunk(node, mode)?;
        }

        let table = |size: usize| {
            let starts = this.chunks.iter().flat_map(|chunk| {
                let offsets = (0..chunk_size).step_by(size);
                offsets.map(|offset| chunk.cpu().as_ptr().wrapping_add(offset))
            });
            // SAFETY: `starts` cuts the chunks, which are in the direct map, into parts of `size`.
            unsafe { SgTable::of(starts, capacity / size, size, flags) }
        };
        // INVARIANT: Both list all chunks.
        let by_page = table(PAGE_SIZE)?;
        if chunk_size > PAGE_SIZE {
            this.by_chunk = table(chunk_size)?;
        }
        this.by_page = by_page;
        Ok(this)
    }

    fn order(&self) -> u32 {
        self.shift - PAGE_SHIFT as u32
    }

    fn add_chunk(&mut self, node: Node, mode: AllocMode) -> Result {
        self.chunks.reserve(1, mode.flags())?;
        // SAFETY: By the invariants of `Node`, `node` is a possible node or `NUMA_NO_NODE`.
        let cpu = unsafe { raw::get_zeroed_pages(node.as_raw(), self.order(), mode.page_flags()) };
        let cpu = NonNull::new(cpu.cast()).ok_or(ENOMEM)?;
        // INVARIANT: `cpu` is `1 << shift` bytes of new, zeroed pages.
        Ok(self.chunks.push_within_capacity(Chunk::Unmapped(cpu))?)
    }

    /// Maps the chunks, none of which is mapped.
    fn map(&mut self) -> Result {
        let size = 1 << self.shift;
        for chunk in &mut self.chunks {
            // SAFETY: By the type invariants, `chunk` is `size` bytes that only `drop` frees.
            let mapping = unsafe { Mapping::new(&self.device, chunk.cpu(), size, BOTH) }?;
            self.needs_sync |= mapping.needs_sync();
            // INVARIANT: `mapping` is for `self.device`.
            *chunk = Chunk::Mapped(mapping);
        }
        Ok(())
    }
}

const BOTH: raw::dma_data_direction = raw::DMA_BIDIRECTIONAL;

impl Drop for Pages {
    fn drop(&mut self) {
        for chunk in &self.chunks {
            if let Some(mapping) = chunk.mapping() {
                // SAFETY: By the invariants of `Pages`, the arguments are those of `mapping`. A
                // `SendQueue` drops a buffer only once the device is done with it.
                unsafe { mapping.unmap(&self.device, 1 << self.shift, BOTH) };
            }
            // SAFETY: By the type invariants, we own `chunk`, of this order. It is now unmapped.
            unsafe { raw::free_pages(chunk.cpu().as_ptr() as usize, self.order()) };
        }
    }
}

/// Contiguous bytes of a [`DataBuffer`].
pub(super) struct Span {
    pub(super) cpu: *mut u8,
    pub(super) dma: u64,
    pub(super) len: usize,
}

impl DataBuffer {
    /// Allocates a buffer on the node of the calling CPU. `capacity` is a whole number of pages,
    /// and either a power of two or a multiple of 128 KiB.
    pub(crate) fn new(device: &Device, capacity: usize, mode: AllocMode) -> Result<Self> {
        match device.bounces() {
            true => Self::unmapped(device, Node::LOCAL, capacity, mode),
            false => Self::mapped(device, Node::LOCAL, capacity, mode),
        }
    }

    /// Allocates a buffer that stays mapped.
    pub(super) fn mapped(
        device: &Device,
        node: Node,
        capacity: usize,
        mode: AllocMode,
    ) -> Result<Self> {
        let mut buffer = Self::unmapped(device, node, capacity, mode)?;
        buffer.0.map()?;
        // A new mapping belongs to the device.
        buffer.sync(0..capacity, Owner::Cpu);
        Ok(buffer)
    }

    /// Allocates a buffer whose user maps each [`DataBuffer::piece`].
    pub(super) fn unmapped(
        device: &Device,
        node: Node,
        capacity: usize,
        mode: AllocMode,
    ) -> Result<Self> {
        let is_whole = |size: usize| capacity >= size && capacity & (size - 1) == 0;
        if !is_whole(PAGE_SIZE) || !(capacity.is_power_of_two() || is_whole(CHUNK_SIZES[0])) {
            return Err(EINVAL);
        }
        let mut tried = 0;
        for &size in mode.chunk_sizes() {
            let size = size.clamp(PAGE_SIZE, capacity);
            if size != tried {
                tried = size;
                if let Ok(pages) = Pages::new(device, node, capacity, size, mode) {
                    return Ok(Self(KBox::new(pages, mode.flags())?));
                }
            }
        }
        Err(ENOMEM)
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.0.by_page.len().wrapping_mul(PAGE_SIZE)
    }

    #[inline]
    pub(super) fn device(&self) -> &Device {
        &self.0.device
    }

    /// Returns the chunk that has `offset`, the offset in it, and how many of `len` bytes follow.
    #[inline]
    fn locate(&self, offset: usize, len: usize) -> Option<(&Chunk, usize, usize)> {
        let chunk = self.0.chunks.get(offset.wrapping_shr(self.0.shift))?;
        let size = 1usize.wrapping_shl(self.0.shift);
        let within = offset & size.wrapping_sub(1);
        Some((chunk, within, len.min(size.wrapping_sub(within))))
    }

    /// Returns as many of the `len` bytes at `offset` as are contiguous, or `None` past the end.
    pub(super) fn piece(&self, offset: usize, len: usize) -> Option<(NonNull<u8>, usize)> {
        let (chunk, within, len) = self.locate(offset, len)?;
        Some((
            NonNull::new(chunk.cpu().as_ptr().wrapping_add(within))?,
            len,
        ))
    }

    /// Returns what [`DataBuffer::piece`] does with its DMA address, or `None` if it is not mapped.
    #[inline]
    pub(super) fn span(&self, offset: usize, len: usize) -> Option<Span> {
        let (chunk, within, len) = self.locate(offset, len)?;
        let mapping = chunk.mapping()?;
        Some(Span {
            cpu: mapping.cpu.as_ptr().wrapping_add(within),
            dma: mapping.dma.wrapping_add(within as u64),
            len,
        })
    }

    /// Returns the DMA address of the first `len` bytes, if there are any and they are contiguous.
    #[inline(always)]
    pub(super) fn dma_of_first(&self, len: usize) -> Option<u64> {
        let mapping = self.0.chunks.first()?.mapping()?;
        (len.wrapping_sub(1).wrapping_shr(self.0.shift) == 0).then_some(mapping.dma)
    }

    /// Passes ownership of the bytes in `range` to `owner`.
    #[inline]
    pub(super) fn sync(&mut self, range: Range<usize>, owner: Owner) {
        if self.0.needs_sync {
            self.sync_chunks(range, owner);
        }
    }

    fn sync_chunks(&mut self, range: Range<usize>, owner: Owner) {
        let size = 1 << self.0.shift;
        let chunks = self.0.chunks.iter().map_while(Chunk::mapping).enumerate();
        for (index, chunk) in chunks.skip(range.start >> self.0.shift) {
            let base = index * size;
            if base >= range.end {
                break;
            }
            let within = range.start.saturating_sub(base)..(range.end - base).min(size);
            // SAFETY: By the invariants of `Pages`, `chunk` is for `device`. `within` lies in it.
            unsafe { chunk.sync(&self.0.device, within, BOTH, owner) };
        }
    }

    /// Leaks the pages, for a device that may still use them. The capacity becomes zero.
    pub(super) fn leak(&mut self) {
        // INVARIANT: All three are emptied. Dropping a `Chunk` frees nothing.
        self.0.chunks.clear();
        (self.0.by_page, self.0.by_chunk) = (SgTable::new(), SgTable::new());
    }

    /// Returns a list of the first `len` bytes, which must not be zero. It has an entry per page, or
    /// with `may_span_pages` one per chunk.
    #[inline(always)]
    pub(super) fn segments(&mut self, len: u32, may_span_pages: bool) -> Option<SgList> {
        let pages = &mut *self.0;
        match may_span_pages && pages.by_chunk.len() > 0 {
            true => pages.by_chunk.first(len, pages.shift, Layout::Chunks),
            false => pages.by_page.first(len, PAGE_SHIFT as u32, Layout::Pages),
        }
    }

    /// Returns the first `len` bytes. Each slice but the last is a whole number of pages.
    pub(crate) fn slices(&mut self, len: usize) -> impl Iterator<Item = &mut [u8]> {
        let (size, mut left) = (1usize << self.0.shift, len);
        self.0.chunks.iter().map_while(move |chunk| {
            let len = size.min(left);
            left -= len;
            // SAFETY: By the invariants of `Pages`, each chunk is `size` initialised bytes of its
            // own. `self` is borrowed mutably, which no `SendQueue` allows while the device has it.
            (len > 0).then(|| unsafe { core::slice::from_raw_parts_mut(chunk.cpu().as_ptr(), len) })
        })
    }
}
