// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the messages in them.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::{
    mem::MaybeUninit,
    ops::Range,
    ptr, //
};

use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    },
    types::Opaque, //
};

use super::{
    device::Device,
    dma::{
        Mapping,
        Owner, //
    },
    receive_layout::{
        Part,
        ReceiveCaches,
        ReceiveLayout,
        MAX_PIECES, //
    },
    wr::WrId, //
};
use crate::bindings::{
    kext::sg::{
        Layout,
        SgList, //
    },
    raw, //
};

const INCOMING: raw::dma_data_direction = raw::DMA_FROM_DEVICE;
/// The most WRs in one call to the provider.
const POST_BATCH: usize = 8;

struct Buffer {
    head: Mapping,
    pages: Option<Mapping>,
    /// One for each piece of the longest message.
    sges: [raw::ib_sge; MAX_PIECES],
    /// A list of one entry that starts at the tail, if messages have one.
    tail: Opaque<raw::scatterlist>,
}

impl Buffer {
    #[inline(always)]
    fn part(&self, part: Part) -> Option<&Mapping> {
        match part {
            Part::Head => Some(&self.head),
            Part::Pages => self.pages.as_ref(),
        }
    }
}

/// A set of receive buffers, known by their indices.
///
/// The ring owns the memory throughout. The right to use a buffer goes with its index, which has
/// one owner at a time: a posted WR, a completion, a `ReceiveQueue`, or an [`Immediate`]. An index
/// that gets lost takes a buffer out of service, and does no other harm.
///
/// # Invariants
///
/// Each part of a buffer is a whole object of the cache that `layout` names for it, mapped for
/// `device`. Once [`Ring::new`] has returned, a buffer has all those parts, its first `sges` SGEs
/// describe the pieces of `layout`, and its `tail` is initialised if `layout` has one.
pub(super) struct Ring {
    device: Device,
    layout: ReceiveLayout,
    buffers: KVVec<Buffer>,
    sges: c_int,
    /// Whether any mapping needs [`Mapping::sync`].
    needs_sync: bool,
    /// Whether a queue that could not be destroyed has the buffers.
    leaked: AtomicFlag,
}

// SAFETY: The ring owns `buffers`, and any thread may use, unmap and free them.
unsafe impl Send for Ring {}
// SAFETY: `leaked` is atomic. Only the owner of an index uses the bytes and the `tail` of its buffer.
unsafe impl Sync for Ring {}

impl Ring {
    /// `tail` is the offset from which a message can be kept.
    pub(super) fn new(
        device: &Device,
        caches: &Arc<ReceiveCaches>,
        count: u32,
        tail: Option<u32>,
    ) -> Result<Arc<Self>> {
        let layout = ReceiveLayout::new(caches, tail, device.attributes().max_recv_sge);
        let mut pieces = KVec::with_capacity(MAX_PIECES, GFP_KERNEL)?;
        for piece in layout.pieces(layout.len()) {
            pieces.push_within_capacity(piece)?;
        }
        // INVARIANT: `buffers` is empty.
        let mut ring = Self {
            device: device.clone(),
            buffers: KVVec::with_capacity(count as usize, GFP_KERNEL)?,
            sges: pieces.len() as c_int,
            layout,
            needs_sync: false,
            leaked: AtomicFlag::new(false),
        };
        for _ in 0..count {
            ring.add_buffer(&pieces)?;
        }
        Ok(Arc::new(ring, GFP_KERNEL)?)
    }

    /// Allocates and maps one part of a buffer, if the layout has it.
    fn new_part(&mut self, part: Part) -> Result<Option<Mapping>> {
        let Some(cache) = self.layout.cache(part) else {
            return Ok(None);
        };
        let object = cache.alloc(self.device.node())?;
        let len = cache.size() as usize;
        // SAFETY: `object` is `len` bytes of slab, which `drop` unmaps before freeing.
        let mapping = unsafe { Mapping::new(&self.device, object, len, INCOMING) }
            // SAFETY: `object` came from `cache.alloc()`, and is not mapped.
            .inspect_err(|_| unsafe { cache.free(object) })?;
        self.needs_sync |= mapping.needs_sync();
        Ok(Some(mapping))
    }

    /// `buffers` has room for it, and `pieces` are those of the longest message. After a failure, the
    /// ring can only be dropped.
    fn add_buffer(&mut self, pieces: &[(Part, Range<usize>)]) -> Result {
        let buffer = Buffer {
            head: self.new_part(Part::Head)?.ok_or(EINVAL)?,
            pages: None,
            sges: pin_init::zeroed(),
            tail: Opaque::uninit(),
        };
        // INVARIANT: `new_part` maps whole objects. The other fields follow.
        self.buffers.push_within_capacity(buffer)?;
        let pages = self.new_part(Part::Pages)?;
        let buffer = self.buffers.last_mut().ok_or(EINVAL)?;
        buffer.pages = pages;

        let mut sges = buffer.sges;
        for (sge, (part, range)) in sges.iter_mut().zip(pieces) {
            let mapping = buffer.part(*part).ok_or(EINVAL)?;
            *sge = raw::ib_sge {
                addr: mapping.dma.wrapping_add(range.start as u64),
                length: range.len() as u32,
                lkey: self.device.lkey(),
            };
        }
        buffer.sges = sges;
        if let Some((part, offset)) = self.layout.tail_start() {
            let start = buffer
                .part(part)
                .ok_or(EINVAL)?
                .cpu
                .as_ptr()
                .wrapping_add(offset);
            // SAFETY: By the invariants of `ReceiveLayout`, `start` is inside that object. A list
            // of one entry may move afterwards.
            unsafe { raw::sg_init_one(buffer.tail.get(), start.cast(), 0) };
        }
        Ok(())
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn count(&self) -> u32 {
        self.buffers.len() as u32
    }

    /// How many SGEs a WR has.
    pub(super) fn sges(&self) -> u32 {
        self.sges as u32
    }

    /// Makes sure that the buffers are never freed. They can still be used.
    pub(super) fn leak(&self) {
        self.leaked.store(true, Relaxed);
    }

    /// Where the first `len` bytes of a message are in `buffer`.
    fn pieces<'a>(
        &self,
        buffer: &'a Buffer,
        len: u32,
    ) -> impl Iterator<Item = (&'a Mapping, Range<usize>)> {
        let pieces = self.layout.pieces(len);
        pieces.filter_map(|(part, range)| Some((buffer.part(part)?, range)))
    }

    /// Passes the first `len` bytes of a message to `owner`.
    #[inline(never)]
    fn sync(&self, index: u32, len: u32, owner: Owner) {
        let buffer = self.buffers.get(index as usize);
        for (mapping, range) in buffer.into_iter().flat_map(|it| self.pieces(it, len)) {
            // SAFETY: By the type invariants, `mapping` is for `device`, and covers its pieces.
            unsafe { mapping.sync(&self.device, range, INCOMING, owner) };
        }
    }

    /// Takes a buffer back from the device, which wrote `len` bytes. Returns a length that is safe
    /// to pass to [`Ring::message`].
    ///
    /// # Safety
    ///
    /// `index` must come from a completion, and not have been posted since.
    #[inline]
    pub(super) unsafe fn received(&self, index: u32, len: u32) -> u32 {
        let len = len.min(self.layout.len());
        if self.needs_sync {
            self.sync(index, len, Owner::Cpu);
        }
        len
    }

    /// # Safety
    ///
    /// [`Ring::received`] must have returned `len` for `index`, and the caller must own `index` for
    /// as long as it uses the result.
    #[inline(always)]
    pub(super) unsafe fn message(&self, index: u32, len: u32) -> Option<Message<'_>> {
        // INVARIANT: The caller guarantees them for `index` and `len`.
        Some(Message {
            ring: self,
            buffer: self.buffers.get(index as usize)?,
            len,
        })
    }

    /// Whether the `len` bytes at `offset` in a message can become an [`Immediate`].
    #[inline(always)]
    pub(super) fn is_tail(&self, offset: usize, len: usize) -> bool {
        self.layout.is_tail(offset, len)
    }

    /// Gives buffers to the device. `post` gets chains of WRs, valid for the call.
    ///
    /// # Safety
    ///
    /// The caller must give up each of `indices`, also on failure. The ring must outlive the queue
    /// that `post` posts to, unless [`Ring::leak`] is called.
    pub(super) unsafe fn post(
        &self,
        indices: &[u32],
        post: impl Fn(*const raw::ib_recv_wr) -> c_int,
    ) -> Result {
        if self.needs_sync {
            for &index in indices {
                self.sync(index, self.layout.len(), Owner::Device);
            }
        }
        for batch in indices.chunks(POST_BATCH) {
            let mut requests = [MaybeUninit::uninit(); POST_BATCH];
            let mut next = ptr::null_mut();
            for (&index, request) in batch.iter().zip(&mut requests) {
                let buffer = self.buffers.get(index as usize).ok_or(EINVAL)?;
                next = request.write(raw::ib_recv_wr {
                    next,
                    __bindgen_anon_1: raw::ib_recv_wr__bindgen_ty_1 {
                        wr_id: WrId::Receive(index).pack(),
                    },
                    // Providers only read it.
                    sg_list: buffer.sges.as_ptr().cast_mut(),
                    num_sge: self.sges,
                });
            }
            to_result(post(next))?;
        }
        Ok(())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        if self.leaked.load(Relaxed) {
            // A cache cannot be destroyed while it has objects.
            return self.layout.leak();
        }
        for buffer in &self.buffers {
            for part in [Part::Head, Part::Pages] {
                let (Some(mapping), Some(cache)) = (buffer.part(part), self.layout.cache(part))
                else {
                    continue;
                };
                // SAFETY: By the type invariants, the arguments are those of the mapping. `leaked`
                // is not set, so by the requirements of `post` the queue has been destroyed.
                unsafe { mapping.unmap(&self.device, cache.size() as usize, INCOMING) };
                // SAFETY: By the type invariants, `mapping` was of an object of `cache`.
                unsafe { cache.free(mapping.cpu) };
            }
        }
    }
}

/// A message that has arrived, in one piece or in several.
///
/// # Invariants
///
/// The device has written `len` bytes to `buffer`, which is of `ring`. `len` is no more than that of
/// the layout. Nothing writes to them for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    ring: &'a Ring,
    buffer: &'a Buffer,
    len: u32,
}

impl<'a> Message<'a> {
    /// # Safety
    ///
    /// The `len` bytes at `start` in `mapping` are a piece of this message.
    #[inline(always)]
    unsafe fn piece(mapping: &'a Mapping, (start, len): (usize, usize)) -> &'a [u8] {
        // SAFETY: By the invariants of `Ring`, a piece is within the object of `mapping`. By those
        // of `Message`, it is initialised and does not change.
        unsafe { core::slice::from_raw_parts(mapping.cpu.as_ptr().add(start), len) }
    }

    #[inline(always)]
    fn first(self) -> &'a [u8] {
        // SAFETY: The first piece is in `head`.
        unsafe { Self::piece(&self.buffer.head, self.ring.layout.first_piece(self.len)) }
    }

    /// Its bytes, if they are in one piece.
    #[inline(always)]
    pub(crate) fn whole(self) -> Option<&'a [u8]> {
        Some(self.first()).filter(|first| first.len() == self.len as usize)
    }

    /// The bytes before its tail and those from there on, if it is in these two pieces.
    #[inline(always)]
    pub(crate) fn split(self) -> Option<(&'a [u8], &'a [u8])> {
        let len = self.ring.layout.only_in_pages(self.len)?;
        // SAFETY: The second piece starts `pages`, and `only_in_pages` is its length.
        Some((self.first(), unsafe {
            Self::piece(self.buffer.pages.as_ref()?, (0, len))
        }))
    }

    /// Copies all its pieces to `to`, and returns them there. `None` if that lacks the capacity.
    #[cold]
    pub(crate) fn gather(self, to: &mut KVVec<u8>) -> Option<&[u8]> {
        if to.capacity() < self.len as usize {
            return None;
        }
        to.clear();
        for (mapping, range) in self.ring.pieces(self.buffer, self.len) {
            // SAFETY: `Ring::pieces` has just returned `mapping` and `range` for this message.
            let piece = unsafe { Self::piece(mapping, (range.start, range.len())) };
            to.extend_from_slice(piece, GFP_NOWAIT).ok()?;
        }
        Some(to)
    }
}

/// The tail of a message, still in its receive buffer.
///
/// # Invariants
///
/// This value owns `index` of `ring`, and the message there has `len` bytes from its tail on, for
/// which [`Ring::is_tail`] holds.
pub(crate) struct Immediate {
    ring: Arc<Ring>,
    index: u32,
    len: u32,
}

impl Immediate {
    /// # Safety
    ///
    /// The caller must give up `index` of `ring`, whose message has `len` bytes from its tail on.
    /// [`Ring::is_tail`] must hold for them.
    #[inline]
    pub(super) unsafe fn new(ring: Arc<Ring>, index: u32, len: u32) -> Self {
        // INVARIANT: The caller gives up `index`, and guarantees the rest.
        Self { ring, index, len }
    }

    /// Gives up the index and the reference to its ring, if that is `ring`.
    #[inline]
    pub(super) fn into_parts(self, ring: &Arc<Ring>) -> Option<(Arc<Ring>, u32)> {
        Arc::ptr_eq(&self.ring, ring).then_some((self.ring, self.index))
    }

    #[inline]
    pub(super) fn segment(&mut self, len: u32) -> Option<SgList> {
        let buffer = self.ring.buffers.get(self.index as usize);
        let first = buffer.filter(|_| len <= self.len)?.tail.get();
        // SAFETY: By the type invariants we own `first` with `index`. It is initialised, since
        // `Ring::is_tail` holds only if the layout has a tail.
        unsafe { (*first).length = len };
        Some(SgList {
            first,
            entries: 1,
            layout: Layout::Contiguous,
        })
    }
}
