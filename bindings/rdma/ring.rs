// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the shared receive queue (SRQ).
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use core::{
    mem::{
        self,
        MaybeUninit, //
    },
    ptr, //
};

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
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
    bounce::check_headroom,
    device::Device,
    dma::{
        Mapping,
        Owner, //
    },
    wr::WrId, //
};
use crate::bindings::{
    kext::{
        sg::{
            Layout,
            SgList, //
        },
        slab::SlabCache, //
    },
    raw, //
};

const INCOMING: raw::dma_data_direction = raw::DMA_FROM_DEVICE;
/// The most WRs in one call to the provider.
const POST_BATCH: usize = 8;

/// A set of receive buffers, known by their indices.
///
/// The ring owns the memory throughout. The right to use a buffer goes with its index, which has
/// one owner at a time: a posted WR, a completion, a `ReceiveQueue`, or an [`Immediate`]. An index
/// that gets lost takes a buffer out of service, and does no other harm.
///
/// # Invariants
///
/// Each buffer is a whole object of `cache`, mapped for `device`. `shift + len` bytes fit in one.
/// `tails` is empty, or has a one-entry list for each buffer that starts `tail` bytes into its
/// message. The right to use that goes with the index too.
pub(super) struct Ring {
    device: Device,
    cache: Arc<SlabCache>,
    buffers: KVVec<Mapping>,
    /// Where in its buffer a message starts.
    shift: usize,
    /// The length of the longest message.
    len: u32,
    lkey: u32,
    tail: usize,
    tails: KVVec<Opaque<raw::scatterlist>>,
    /// Whether a queue that could not be destroyed has the buffers.
    leaked: AtomicFlag,
}

// SAFETY: The ring owns `buffers` and `tails`, and any thread may use, unmap and free them.
unsafe impl Send for Ring {}
// SAFETY: `leaked` is atomic. Only the owner of an index uses its buffer and its entry in `tails`.
unsafe impl Sync for Ring {}

impl Ring {
    /// `tail` is the offset from which a message can be kept. It will be at a sector boundary.
    pub(super) fn new(
        device: &Device,
        cache: &Arc<SlabCache>,
        count: u32,
        len: u32,
        tail: Option<u32>,
    ) -> Result<Arc<Self>> {
        let tail = tail.filter(|&tail| tail < len);
        let shift = tail.map_or(0, |tail| tail.wrapping_neg() % SlabCache::ALIGN);
        if shift.checked_add(len).is_none_or(|end| end > cache.size()) {
            return Err(EINVAL);
        }
        // INVARIANT: `shift + len` was checked above, and `buffers` is empty.
        let mut ring = Self {
            device: device.clone(),
            cache: cache.clone(),
            buffers: KVVec::with_capacity(count as usize, GFP_KERNEL)?,
            shift: shift as usize,
            len,
            lkey: device.lkey(),
            tail: tail.unwrap_or(0) as usize,
            tails: KVVec::with_capacity(tail.map_or(0, |_| count as usize), GFP_KERNEL)?,
            leaked: AtomicFlag::new(false),
        };
        for _ in 0..count {
            let object = cache.alloc(device.node())?;
            // SAFETY: `object` is `cache.size()` bytes of slab, which `drop` unmaps before freeing.
            let buffer = unsafe { Mapping::new(device, object, cache.size() as usize, INCOMING) }
                // SAFETY: `object` came from `cache.alloc()`, and is not mapped.
                .inspect_err(|_| unsafe { cache.free(object) })?;
            // INVARIANT: `buffer` maps a whole object. Its entry in `tails`, if any, follows.
            ring.buffers.push_within_capacity(buffer)?;

            if tail.is_some() {
                let list = Opaque::<raw::scatterlist>::uninit();
                let start = object.as_ptr().wrapping_add(ring.shift + ring.tail);
                // SAFETY: `start` is inside `object`. A one-entry `list` may move afterwards.
                unsafe { raw::sg_init_one(list.get(), start.cast(), 0) };
                ring.tails.push(list, GFP_KERNEL)?;
            }
        }
        Ok(Arc::new(ring, GFP_KERNEL)?)
    }

    pub(super) fn count(&self) -> u32 {
        self.buffers.len() as u32
    }

    /// Makes sure that the buffers are never freed. They can still be used.
    pub(super) fn leak(&self) {
        self.leaked.store(true, Relaxed);
    }

    /// Returns whether the part of a message from `offset` on can become an [`Immediate`].
    #[inline]
    pub(super) fn has_tail_at(&self, offset: usize) -> bool {
        self.tail == offset && !self.tails.is_empty()
    }

    /// Takes a buffer back from the device, which wrote `len` bytes. Returns a length that is safe
    /// to pass to [`Ring::message`].
    ///
    /// # Safety
    ///
    /// `index` must come from a completion, and not have been posted since.
    #[inline]
    pub(super) unsafe fn received(&self, index: u32, len: u32) -> u32 {
        let len = len.min(self.len);
        if let Some(buffer) = self.buffers.get(index as usize) {
            let range = self.shift..self.shift.wrapping_add(len as usize);
            // SAFETY: By the type invariants, `buffer` is mapped for `device` and covers `range`.
            unsafe { buffer.sync(&self.device, range, INCOMING, Owner::Cpu) };
        }
        len
    }

    /// # Safety
    ///
    /// [`Ring::received`] must have returned `len` for `index`, and the caller must own `index` for
    /// as long as it uses the result.
    #[inline]
    pub(super) unsafe fn message(&self, index: u32, len: u32) -> &[u8] {
        self.buffers.get(index as usize).map_or(&[], |buffer| {
            // SAFETY: The device wrote `len` bytes at `shift`, and the caller owns `index`.
            unsafe {
                core::slice::from_raw_parts(buffer.cpu.as_ptr().add(self.shift), len as usize)
            }
        })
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
        for batch in indices.chunks(POST_BATCH) {
            let mut sges = [MaybeUninit::uninit(); POST_BATCH];
            let mut requests = [MaybeUninit::uninit(); POST_BATCH];
            let mut next = ptr::null_mut();
            for ((&index, sge), request) in batch.iter().zip(&mut sges).zip(&mut requests) {
                let buffer = self.buffers.get(index as usize).ok_or(EINVAL)?;
                let range = self.shift..self.shift.wrapping_add(self.len as usize);
                // SAFETY: By the type invariants, `buffer` is mapped for `device`, over `range`.
                unsafe { buffer.sync(&self.device, range, INCOMING, Owner::Device) };
                next = request.write(raw::ib_recv_wr {
                    next,
                    __bindgen_anon_1: raw::ib_recv_wr__bindgen_ty_1 {
                        wr_id: WrId::Receive(index).pack(),
                    },
                    sg_list: sge.write(raw::ib_sge {
                        addr: buffer.dma.wrapping_add(self.shift as u64),
                        length: self.len,
                        lkey: self.lkey,
                    }),
                    num_sge: 1,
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
            mem::forget(self.cache.clone());
            return;
        }
        for buffer in &self.buffers {
            // SAFETY: By the type invariants, the arguments are those of the mapping. `leaked` is
            // not set, so by the requirements of `post` the queue has been destroyed.
            unsafe { buffer.unmap(&self.device, self.cache.size() as usize, INCOMING) };
            // SAFETY: By the type invariants, `buffer` is an object of `cache`. It is now unmapped.
            unsafe { self.cache.free(buffer.cpu) };
        }
    }
}

/// The tail of a message, still in its receive buffer.
///
/// # Invariants
///
/// This value owns `index` of `ring`, and the message there has `len` bytes from its tail on.
pub(crate) struct Immediate {
    ring: Arc<Ring>,
    index: u32,
    len: u32,
}

impl Immediate {
    /// # Safety
    ///
    /// The caller must give up `index` of `ring`, whose message has `len` bytes from its tail on.
    #[inline]
    pub(super) unsafe fn new(ring: Arc<Ring>, index: u32, len: u32) -> Self {
        // INVARIANT: The caller gives up `index`, whose message has `len` bytes from its tail on.
        Self { ring, index, len }
    }

    /// Gives up the index and the reference to its ring, if that is `ring`.
    #[inline]
    pub(super) fn into_parts(self, ring: &Arc<Ring>) -> Option<(Arc<Ring>, u32)> {
        Arc::ptr_eq(&self.ring, ring).then_some((self.ring, self.index))
    }

    #[inline]
    pub(super) fn segment(&mut self, len: u32) -> Option<SgList> {
        let first = self
            .ring
            .tails
            .get(self.index as usize)
            .filter(|_| len <= self.len)?
            .get();
        // SAFETY: `first` is initialised, and by the type invariants we own it with `index`.
        unsafe { (*first).length = len };
        Some(SgList {
            first,
            entries: 1,
            layout: Layout::Contiguous,
        })
    }
}

/// An SRQ with its buffers.
///
/// # Invariants
///
/// `srq` is a live `ib_srq` that this value owns. It is on the device of `ring`.
pub(crate) struct Srq {
    srq: *mut raw::ib_srq,
    ring: Arc<Ring>,
}

// SAFETY: Any thread may call `ib_destroy_srq()`, and `Ring` is `Send` and `Sync`.
unsafe impl Send for Srq {}
// SAFETY: Providers serialise concurrent calls to `ib_post_srq_recv()`.
unsafe impl Sync for Srq {}

impl Srq {
    /// Creates an SRQ and posts `count` buffers for messages of up to `len` bytes.
    pub(crate) fn new(
        device: &Device,
        cache: &Arc<SlabCache>,
        count: u32,
        len: u32,
    ) -> Result<Arc<Self>> {
        let ring = Ring::new(device, cache, count, len, None)?;
        check_headroom(device)?;
        let mut attr: raw::ib_srq_init_attr = pin_init::zeroed();
        attr.srq_type = raw::IB_SRQT_BASIC;
        attr.attr.max_wr = count;
        attr.attr.max_sge = 1;
        // SAFETY: The `pd` of a `Device` is usable. Providers check for a null `event_handler`.
        let srq = from_err_ptr(unsafe { raw::ib_create_srq(device.pd(), &mut attr) })?;

        // INVARIANT: `srq` was just created on `device`, as was `ring`.
        let this = Self { srq, ring };
        for index in 0..count {
            // SAFETY: `ring` is new, so we own each `index`, and post it once.
            unsafe { this.post(&[index]) }?;
        }
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    /// Returns the number of buffers.
    pub(crate) fn size(&self) -> u32 {
        self.ring.count()
    }

    pub(super) fn as_ptr(&self) -> *mut raw::ib_srq {
        self.srq
    }

    pub(super) fn ring(&self) -> &Arc<Ring> {
        &self.ring
    }

    pub(super) fn device(&self) -> &Device {
        &self.ring.device
    }

    /// # Safety
    ///
    /// The caller must give up each of `indices`, which must be of this SRQ's ring.
    pub(super) unsafe fn post(&self, indices: &[u32]) -> Result {
        let post = |chain| {
            // SAFETY: By the type invariants, `self.srq` is live. `Ring::post` passes valid WRs.
            unsafe { raw::ib_post_srq_recv(self.srq, chain) }
        };
        // SAFETY: The caller gives up `indices`, and `drop` destroys the SRQ or leaks `ring`.
        unsafe { self.ring.post(indices, post) }
    }
}

impl Drop for Srq {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, we own `self.srq`. This fails if a QP still uses it.
        if let Err(error) = to_result(unsafe { raw::ib_destroy_srq(self.srq) }) {
            self.device().abandon("shared receive queue", error);
            self.ring.leak();
        }
    }
}
