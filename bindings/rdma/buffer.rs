// SPDX-License-Identifier: GPL-2.0

//! Data buffers that keep their scatterlist from one use to the next, and their mappings too
//! unless those would take up bounce buffers.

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
            SgList, //
        }, //
    },
    raw, //
};

/// The sizes of chunk to try, in bytes. Larger ones mean fewer SGEs and work requests.
const CHUNK_SIZES: [usize; 3] = [128 << 10, 16 << 10, PAGE_SIZE];

/// How hard to try for a buffer's memory. No way calls the OOM killer for its pages.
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

    /// The same for all but the pages themselves.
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
    /// In both directions.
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
/// `device`. Once [`Pages::new`] has returned, `sg` has an entry for each page, and its end mark
/// and last length are set for the first `cut` bytes. After [`DataBuffer::leak`], both are empty.
struct Pages {
    device: Device,
    shift: u32,
    chunks: KVVec<Chunk>,
    needs_sync: bool,
    sg: KVVec<raw::scatterlist>,
    cut: usize,
}

/// Zeroed pages that the CPU owns. Posting the buffer moves it into the queue pair.
pub(crate) struct DataBuffer(KBox<Pages>);

// SAFETY: The pages and their mappings belong to this value and to no thread.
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
        let (shift, entries) = (chunk_size.trailing_zeros(), capacity >> PAGE_SHIFT);
        // INVARIANT: There is no chunk yet.
        let mut this = Self {
            device: device.clone(),
            shift,
            chunks: KVVec::with_capacity(capacity >> shift, flags)?,
            needs_sync: false,
            sg: KVVec::with_capacity(entries, flags)?,
            cut: capacity,
        };
        for _ in 0..capacity >> shift {
            this.add_chunk(node, mode)?;
        }

        // SAFETY: There is room for `entries` entries.
        unsafe { raw::sg_init_table(this.sg.as_mut_ptr(), entries.try_into()?) };
        // INVARIANT: The last entry is marked, and each gets a whole page below.
        // SAFETY: They have just been initialised.
        unsafe { this.sg.inc_len(entries) };
        let pages = this.chunks.iter().flat_map(|chunk| {
            let offsets = (0..chunk_size).step_by(PAGE_SIZE);
            offsets.map(|offset| chunk.cpu().as_ptr().wrapping_add(offset))
        });
        for (entry, page) in this.sg.iter_mut().zip(pages) {
            // SAFETY: The entry is initialised, and the page is in the direct map.
            unsafe { raw::sg_set_buf(entry, page.cast(), PAGE_SIZE as u32) };
        }
        Ok(this)
    }

    fn order(&self) -> u32 {
        self.shift - PAGE_SHIFT as u32
    }

    fn add_chunk(&mut self, node: Node, mode: AllocMode) -> Result {
        self.chunks.reserve(1, mode.flags())?;
        // SAFETY: By the node's invariant.
        let cpu = unsafe { raw::get_zeroed_pages(node.as_raw(), self.order(), mode.page_flags()) };
        let cpu = NonNull::new(cpu.cast()).ok_or(ENOMEM)?;
        // INVARIANT: The chunk is zeroed and ours. Room for it was reserved.
        Ok(self.chunks.push_within_capacity(Chunk::Unmapped(cpu))?)
    }

    /// Maps the chunks, none of which is mapped.
    fn map(&mut self) -> Result {
        let size = 1 << self.shift;
        for chunk in &mut self.chunks {
            // SAFETY: The pages stay allocated until `drop` has unmapped them.
            let mapping = unsafe { Mapping::new(&self.device, chunk.cpu(), size, BOTH) }?;
            self.needs_sync |= mapping.needs_sync();
            // INVARIANT: The mapping is for our device.
            *chunk = Chunk::Mapped(mapping);
        }
        Ok(())
    }

    /// Makes the list describe the first `len` bytes.
    #[cold]
    fn cut(&mut self, len: usize) {
        // INVARIANT: The mark and the short length move with `cut`.
        self.set_end(self.cut, false);
        self.set_end(len, true);
        self.cut = len;
    }

    /// Sets the length of the entry that holds the last of `len` bytes, and marks or unmarks it.
    fn set_end(&mut self, len: usize, end: bool) {
        let last = len.wrapping_sub(1);
        if let Some(entry) = self.sg.get_mut(last >> PAGE_SHIFT) {
            entry.length = if end { last % PAGE_SIZE + 1 } else { PAGE_SIZE } as u32;
            let mark = if end {
                raw::sg_mark_end
            } else {
                raw::sg_unmark_end
            };
            // SAFETY: The entry is initialised.
            unsafe { mark(entry) };
        }
    }
}

const BOTH: raw::dma_data_direction = raw::DMA_BIDIRECTIONAL;

impl Drop for Pages {
    fn drop(&mut self) {
        for chunk in &self.chunks {
            if let Some(mapping) = chunk.mapping() {
                // SAFETY: By the invariants. A queue pair drops a buffer once the device is done.
                unsafe { mapping.unmap(&self.device, 1 << self.shift, BOTH) };
            }
            // SAFETY: By the invariants, and the pages are no longer mapped.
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
    /// `capacity` is a whole number of pages, and either a power of two or a multiple of 128 KiB.
    /// The pages come from the node of the calling CPU.
    pub(crate) fn new(device: &Device, capacity: usize, mode: AllocMode) -> Result<Self> {
        match device.bounces() {
            true => Self::unmapped(device, Node::LOCAL, capacity, mode),
            false => Self::mapped(device, Node::LOCAL, capacity, mode),
        }
    }

    /// A buffer that stays mapped.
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

    /// A buffer whose user maps each [`DataBuffer::piece`].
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
        self.0.sg.len() << PAGE_SHIFT
    }

    #[inline]
    pub(super) fn device(&self) -> &Device {
        &self.0.device
    }

    /// The chunk that has `offset`, the place in it, and how many of `len` bytes it has from there.
    #[inline]
    fn locate(&self, offset: usize, len: usize) -> Option<(&Chunk, usize, usize)> {
        let chunk = self.0.chunks.get(offset >> self.0.shift)?;
        let size = 1usize << self.0.shift;
        let within = offset & size.wrapping_sub(1);
        Some((chunk, within, len.min(size.wrapping_sub(within))))
    }

    /// As many of the `len` bytes at `offset` as are contiguous. `None` past the end.
    pub(super) fn piece(&self, offset: usize, len: usize) -> Option<(NonNull<u8>, usize)> {
        let (chunk, within, len) = self.locate(offset, len)?;
        Some((
            NonNull::new(chunk.cpu().as_ptr().wrapping_add(within))?,
            len,
        ))
    }

    /// The same with their DMA address, for a buffer that stays mapped.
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

    /// Hands the bytes in `range` to `owner`.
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
            // SAFETY: By the invariants, and `within` was cut to the chunk.
            unsafe { chunk.sync(&self.0.device, within, BOTH, owner) };
        }
    }

    /// Leaves the pages to the device for ever, and this buffer without any.
    pub(super) fn leak(&mut self) {
        // INVARIANT: Both are emptied. A `Mapping` frees nothing.
        self.0.chunks.clear();
        self.0.sg.clear();
    }

    /// A list of the first `len` bytes, which must not be zero, with an entry for each page.
    #[inline(always)]
    pub(super) fn segments(&mut self, len: u32) -> Option<SgList> {
        let len = len as usize;
        if len > self.capacity() {
            return None;
        }
        let pages = &mut *self.0;
        if pages.cut != len {
            pages.cut(len);
        }
        Some(SgList {
            first: pages.sg.as_mut_ptr(),
            entries: len.div_ceil(PAGE_SIZE) as u32,
            layout: Layout::Pages,
        })
    }

    /// The first `len` bytes, in pieces whose lengths are multiples of a page but for the last.
    pub(crate) fn slices(&mut self, len: usize) -> impl Iterator<Item = &mut [u8]> {
        let (size, mut left) = (1usize << self.0.shift, len);
        self.0.chunks.iter().map_while(move |chunk| {
            let len = size.min(left);
            left -= len;
            // SAFETY: By the invariants, the chunk has `size` initialised bytes. Chunks do not
            // overlap, `self` is borrowed mutably, and a buffer that is posted cannot be.
            (len > 0).then(|| unsafe { core::slice::from_raw_parts_mut(chunk.cpu().as_ptr(), len) })
        })
    }
}
