// SPDX-License-Identifier: GPL-2.0

//! The send queue of a QP: messages, and RDMA to and from [`DataBuffer`]s.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    accounting::{
        SqAccounting,
        ROOM_PER_REGION, //
    },
    bounce::BounceMaps,
    buffer::{
        AllocMode,
        DataBuffer,
        Span, //
    },
    device::Device,
    dma::Owner,
    mr_pool::MrPool,
    wr::{
        Chain,
        RdmaOp,
        WrId,
        MAX_SGES, //
    }, //
};
use crate::bindings::{
    kext::fifo::Fifo,
    raw, //
};

/// The room for one outgoing message. It divides a page.
const MESSAGE_SLOT: usize = 256;

/// A buffer that belongs to the device.
struct Posted<T> {
    buffer: DataBuffer,
    len: usize,
    /// From [`SqAccounting::hold`].
    mark: u64,
    context: T,
}

/// The transfer that is being staged.
struct Open {
    op: RdmaOp,
    buffer: DataBuffer,
    len: usize,
    /// How many of the `len` bytes are staged.
    offset: usize,
}

impl Open {
    /// Returns how many bytes are not staged, up to `len`. Fails if there are none.
    #[inline]
    fn next_len(&self, len: u32) -> Result<usize> {
        match self.len.wrapping_sub(self.offset) {
            0 => Err(EINVAL),
            left => Ok(left.min(len as usize)),
        }
    }

    /// Returns the next contiguous bytes, up to `len`, or `None` if they cannot be mapped now.
    ///
    /// # Safety
    ///
    /// `self` and `bounce_maps` must be the `open` and `bounce_maps` of one [`SendQueue`].
    unsafe fn next_span(
        &self,
        bounce_maps: &mut Option<BounceMaps>,
        len: usize,
    ) -> Result<Option<Span>> {
        let Some(bounce_maps) = bounce_maps else {
            return self.buffer.span(self.offset, len).ok_or(EINVAL).map(Some);
        };
        let rest = self.buffer.piece(self.offset, self.next_len(u32::MAX)?);
        // SAFETY: By the invariants of `SendQueue`, `bounce_maps` has been advanced up to `rest`,
        // and the buffer outlives its maps. `SendQueue::end` ends only a fully staged transfer.
        Ok(unsafe { bounce_maps.span(self.op, rest.ok_or(EINVAL)?, len) })
    }
}

/// # Invariants
///
/// - Memory that a WR refers to is in `messages`, `open`, `writes` or `reads`, and leaves them only
///   once that WR has completed. Its buffer or `bounce_maps` maps it for the device of `mr_pool`.
/// - `bounce_maps` has been advanced over all that was staged of those transfers, with the marks of
///   `accounting`, and has released what that calls done. It is dropped before the buffers are.
/// - `accounting` had room for each WR and counted it. Those in `chain` are started and came last.
/// - `messages` has a power of two of slots, and no fewer than the depth.
pub(super) struct SendQueue<T> {
    accounting: SqAccounting,
    chain: Chain,
    /// Only where DMA bounces.
    bounce_maps: Option<BounceMaps>,
    open: Option<Open>,
    writes: Fifo<Posted<T>>,
    reads: Fifo<Posted<T>>,
    messages: DataBuffer,
    /// On iWARP only.
    mr_pool: Option<MrPool>,
    write_sges: usize,
    read_sges: usize,
    lkey: u32,
}

impl<T> SendQueue<T> {
    pub(super) fn new(device: &Device, port: u32, depth: u32, sges: u32) -> Result<Self> {
        // Room for a READ into an MR beside the WRs that are left unsignalled.
        if depth <= ROOM_PER_REGION {
            return Err(EINVAL);
        }
        let sges = (sges as usize).clamp(1, MAX_SGES);
        let messages = (depth as usize)
            .checked_mul(MESSAGE_SLOT)
            .and_then(usize::checked_next_power_of_two)
            .ok_or(EINVAL)?;
        let mr_pool = device
            .is_iwarp(port)
            .then(|| MrPool::new(device, depth))
            .transpose()?;
        // INVARIANT: There is no WR yet, and `messages` was sized above.
        Ok(Self {
            accounting: SqAccounting::new(depth, mr_pool.as_ref().map_or(0, MrPool::count)),
            chain: Chain::new()?,
            bounce_maps: device
                .bounces()
                .then(|| BounceMaps::new(device))
                .transpose()?,
            open: None,
            writes: Fifo::new(depth as usize)?,
            reads: Fifo::new(depth as usize)?,
            messages: DataBuffer::mapped(
                device,
                device.node(),
                messages.max(PAGE_SIZE),
                AllocMode::Normal,
            )?,
            mr_pool,
            write_sges: sges,
            read_sges: (device.attributes().max_sge_rd as usize).clamp(1, sges),
            lkey: device.lkey(),
        })
    }

    pub(super) fn configure(&self, attr: &mut raw::ib_qp_init_attr) {
        attr.sq_sig_type = raw::IB_SIGNAL_REQ_WR;
        attr.cap.max_send_wr = self.accounting.depth();
        attr.cap.max_send_sge = self.write_sges as u32;
    }

    /// Returns whether nothing can be staged until [`SendQueue::post_staged`].
    #[inline]
    pub(super) fn is_chain_full(&self) -> bool {
        self.chain.is_full()
    }

    #[inline]
    pub(super) fn is_posted(&self) -> bool {
        self.chain.is_empty()
    }

    #[inline]
    pub(super) fn has_completions_due(&self) -> bool {
        self.accounting.has_completions_due()
    }

    /// Returns whether a READ, a probe or a bounce buffer waits for a completion.
    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.accounting.is_awaited() || self.bounce_maps.is_some()
    }

    pub(super) fn is_starved(&self) -> bool {
        self.bounce_maps
            .as_ref()
            .is_some_and(BounceMaps::is_starved)
    }

    #[inline]
    pub(super) fn can_begin(&self) -> bool {
        self.open.is_none() && !self.writes.is_full() && !self.reads.is_full()
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, op: RdmaOp, mut buffer: DataBuffer, len: u32) -> Result {
        let len = len as usize;
        if !self.can_begin()
            || !(1..=buffer.capacity()).contains(&len)
            || !buffer.device().same_as(self.messages.device())
        {
            return Err(EINVAL);
        }
        buffer.sync(0..len, Owner::Device);
        // INVARIANT: `can_begin` saw that `open` is empty, and `buffer` is for our device.
        self.open = Some(Open {
            op,
            buffer,
            len,
            offset: 0,
        });
        Ok(())
    }

    /// Returns whether [`SendQueue::write_whole`] and then [`SendQueue::send`] have room.
    #[inline(always)]
    pub(super) fn has_room_for_two(&self) -> bool {
        self.accounting.room() >= 2
            && self.chain.room() >= 2
            && self.bounce_maps.is_none()
            && self.open.is_none()
            && !self.writes.is_full()
    }

    /// Stages a WRITE of the first `len` bytes of `buffer` as one WR with one SGE. Returns the
    /// buffer if that cannot be done.
    #[inline(always)]
    pub(super) fn write_whole(
        &mut self,
        mut buffer: DataBuffer,
        len: u32,
        remote: (u64, u32),
        context: T,
    ) -> Result<(), DataBuffer> {
        let len = len as usize;
        let is_ours = buffer.device().same_as(self.messages.device());
        let (true, Some(dma)) = (is_ours && self.has_room_for_two(), buffer.dma_of_first(len))
        else {
            return Err(buffer);
        };
        let Ok(staged) = self.chain.append() else {
            return Err(buffer);
        };
        buffer.sync(0..len, Owner::Device);
        // As in `transfer`.
        let signal = self.mr_pool.is_some();
        // INVARIANT: `accounting` has room, and counts the WR. It is started, and refers to `buffer`,
        // for which `has_room_for_two` saw room in `writes`.
        let wr_id = WrId::Send(self.accounting.issue(signal));
        staged.start(raw::IB_WR_RDMA_WRITE, wr_id, signal);
        staged.set_remote(remote);
        staged.push(dma, len, self.lkey);
        let mark = self.accounting.hold(RdmaOp::Write, buffer.capacity());
        let _ = self.writes.push(Posted {
            buffer,
            len,
            mark,
            context,
        });
        Ok(())
    }

    /// Returns whether the open transfer needs [`SendQueue::read_registered`].
    #[inline]
    pub(super) fn needs_region(&self) -> bool {
        self.mr_pool.is_some()
            && self
                .open
                .as_ref()
                .is_some_and(|open| open.op == RdmaOp::Read)
    }

    /// Stages one READ or WRITE of up to `len` bytes. Returns its length, or zero for no room.
    #[inline]
    pub(super) fn transfer(&mut self, remote: (u64, u32), len: u32) -> Result<u32> {
        if self.accounting.room() == 0 {
            return Ok(0);
        }
        if self.bounce_maps.is_some() {
            return self.transfer_piece(remote, len);
        }
        let open = self.open.as_mut().ok_or(EINVAL)?;
        let len = open.next_len(len)?;

        // INVARIANT: `accounting` has room, and counts the WR. It is started, and refers to `open`.
        let staged = self.chain.append()?;
        let sges = match open.op {
            RdmaOp::Read => {
                let wr_id = WrId::Read(self.accounting.issue_read());
                staged.start(raw::IB_WR_RDMA_READ, wr_id, true);
                self.read_sges
            }
            RdmaOp::Write => {
                // siw sends the pages of an unsignalled WR by reference, and TCP may still need
                // them after a later WR has completed.
                let signal = self.mr_pool.is_some();
                let wr_id = WrId::Send(self.accounting.issue(signal));
                staged.start(raw::IB_WR_RDMA_WRITE, wr_id, signal);
                self.write_sges
            }
        };
        staged.set_remote(remote);

        let mut done = 0;
        for _ in 0..sges {
            let offset = open.offset.wrapping_add(done);
            let Some(span) = open.buffer.span(offset, len.wrapping_sub(done)) else {
                break;
            };
            staged.push(span.dma, span.len, self.lkey);
            done = done.wrapping_add(span.len);
            if done == len {
                break;
            }
        }
        open.offset = open.offset.wrapping_add(done);
        Ok(done as u32)
    }

    /// Stages one READ or WRITE through `bounce_maps`, once `accounting` has room. The WR is
    /// signalled, so that its piece is unmapped at once.
    #[inline(never)]
    fn transfer_piece(&mut self, remote: (u64, u32), len: u32) -> Result<u32> {
        let open = self.open.as_mut().ok_or(EINVAL)?;
        // SAFETY: `open` and `bounce_maps` are both fields of `self`.
        let Some(span) = (unsafe { open.next_span(&mut self.bounce_maps, open.next_len(len)?) })?
        else {
            return Ok(0);
        };

        // INVARIANT: `transfer` saw room for the WR. It is counted, started, and refers to `open`.
        let staged = self.chain.append()?;
        let (opcode, wr_id) = match open.op {
            RdmaOp::Read => (
                raw::IB_WR_RDMA_READ,
                WrId::Read(self.accounting.issue_read()),
            ),
            RdmaOp::Write => (
                raw::IB_WR_RDMA_WRITE,
                WrId::Send(self.accounting.issue(true)),
            ),
        };
        staged.start(opcode, wr_id, true);
        staged.set_remote(remote);
        staged.push(span.dma, span.len, self.lkey);
        self.advance(&span)
    }

    /// Records that the latest WR, which is signalled, refers to `span`. Returns its length.
    fn advance(&mut self, span: &Span) -> Result<u32> {
        let open = self.open.as_mut().ok_or(EINVAL)?;
        // INVARIANT: `bounce_maps` advances with `open.offset`.
        open.offset = open.offset.wrapping_add(span.len);
        if let Some(bounce_maps) = &mut self.bounce_maps {
            bounce_maps.advance(span, self.accounting.mark(open.op))?;
        }
        Ok(span.len as u32)
    }

    /// Posts one READ of up to `len` bytes into an MR, once `chain` has been posted. Returns its
    /// length, or zero for no room.
    ///
    /// # Safety
    ///
    /// `qp` must meet the requirements of [`SendQueue::post_staged`].
    pub(super) unsafe fn read_registered(
        &mut self,
        qp: *mut raw::ib_qp,
        remote: (u64, u32),
        len: u32,
    ) -> Result<u32> {
        let ready = self.needs_region() && self.chain.is_empty();
        let (true, Some(open), Some(mr_pool)) = (ready, &mut self.open, &mut self.mr_pool) else {
            return Err(EINVAL);
        };
        let len = open.next_len(len)?.min(mr_pool.max_len());
        let Some(index) = self.accounting.next_region() else {
            return Ok(0);
        };
        // SAFETY: `open` and `bounce_maps` are both fields of `self`.
        let Some(span) = (unsafe { open.next_span(&mut self.bounce_maps, len) })? else {
            return Ok(0);
        };

        // INVARIANT: `next_region` saw room for both WRs, which are counted, and `chain` is empty.
        self.accounting.issue(false);
        let wr_id = WrId::Read(self.accounting.issue_read());
        // SAFETY: The caller destroys `qp` before `self`, and `next_region` saw that MR `index` is
        // idle. By the type invariants we keep the buffer, and `drop` destroys `mr_pool` before it.
        unsafe { mr_pool.read(qp, index, &span, remote, wr_id) }?;
        self.advance(&span)
    }

    #[inline(always)]
    pub(super) fn end(&mut self, context: T) -> Result {
        let open = self.open.take_if(|open| open.offset == open.len);
        let Open {
            op, buffer, len, ..
        } = open.ok_or(EINVAL)?;
        let mark = self.accounting.hold(op, buffer.capacity());
        // INVARIANT: `begin` saw room in `reads` and `writes`, and nothing was added since.
        self.posted(op).push(Posted {
            buffer,
            len,
            mark,
            context,
        })
    }

    #[inline(always)]
    fn posted(&mut self, op: RdmaOp) -> &mut Fifo<Posted<T>> {
        match op {
            RdmaOp::Read => &mut self.reads,
            RdmaOp::Write => &mut self.writes,
        }
    }

    #[inline(always)]
    pub(super) fn reap(&mut self, op: RdmaOp) -> Option<(DataBuffer, T)> {
        let mark = self.posted(op).front()?.mark;
        if !self.accounting.is_done(op, mark) {
            return None;
        }
        // INVARIANT: `is_done` saw that the WRs that refer to the buffer have completed.
        let mut posted = self.posted(op).pop()?;
        posted.buffer.sync(0..posted.len, Owner::Cpu);
        Some((posted.buffer, posted.context))
    }

    /// Stages the message that `compose` writes. Returns `false` for no room.
    #[inline(always)]
    pub(super) fn send<const N: usize>(
        &mut self,
        compose: impl FnOnce(&mut [u8; N]) -> usize,
    ) -> Result<bool> {
        const { assert!(N <= MESSAGE_SLOT) };
        if self.accounting.room() == 0 {
            return Ok(false);
        }
        let slot = self
            .accounting
            .next_slot(self.messages.capacity() / MESSAGE_SLOT);
        let offset = slot.wrapping_mul(MESSAGE_SLOT);
        let range = offset..offset.wrapping_add(N);
        let span = self.messages.span(offset, N).ok_or(EINVAL)?;

        self.messages.sync(range.clone(), Owner::Cpu);
        // SAFETY: `span` is `N` initialised bytes of one slot. By the type invariants `messages`
        // has a slot per WR, and `accounting` has room, so the slot's last WR has completed.
        let len = compose(unsafe { &mut *span.cpu.cast() }).min(N);
        self.messages.sync(range, Owner::Device);

        // INVARIANT: `accounting` has room, and counts the WR. It is started, and refers to `slot`.
        let staged = self.chain.append()?;
        staged.start(
            raw::IB_WR_SEND,
            WrId::Send(self.accounting.issue(false)),
            false,
        );
        staged.push(span.dma, len, self.lkey);
        Ok(true)
    }

    /// Stages a signalled transfer of no bytes, if there is room.
    pub(super) fn probe(&mut self) -> Result {
        // No key is checked for no bytes, but some iWARP adapters object to zero.
        const ANY_KEY: u32 = 1;

        self.accounting.await_next();
        // INVARIANT: `accounting` has room for either WR, and counts it. Neither refers to memory.
        if self.mr_pool.is_none() && self.accounting.room() > 0 {
            let staged = self.chain.append()?;
            let wr_id = WrId::Send(self.accounting.issue(true));
            staged.start(raw::IB_WR_RDMA_WRITE, wr_id, true);
            staged.set_remote((0, ANY_KEY));
        } else if self.accounting.next_region().is_some() {
            // On iWARP, a WRITE is complete once TCP has it. The READ leaves its MR unused.
            let staged = self.chain.append()?;
            let wr_id = WrId::Read(self.accounting.issue_read());
            staged.start(raw::IB_WR_RDMA_READ, wr_id, true);
            staged.set_remote((0, ANY_KEY));
            staged.push(0, 0, ANY_KEY);
        }
        Ok(())
    }

    /// Posts the staged WRs.
    ///
    /// # Safety
    ///
    /// `qp` must be live, on our device, and created with [`SendQueue::configure`]. Before `self`
    /// is dropped, `qp` must be destroyed or [`SendQueue::leak`] called.
    #[inline]
    pub(super) unsafe fn post_staged(&mut self, qp: *mut raw::ib_qp) -> Result {
        if self.chain.is_empty() {
            return Ok(());
        }
        // SAFETY: By the type invariants, the WRs in `chain` are started, and we keep their memory
        // until they complete. The caller keeps `self` until `qp` is destroyed, or leaks it.
        unsafe { self.chain.post(qp, self.accounting.take_signal()) }
    }

    /// Records the end of the WR that carried `wr_id`.
    ///
    /// # Safety
    ///
    /// The arguments must be those of the next completion of this queue.
    #[inline]
    pub(super) unsafe fn completed(&mut self, wr_id: WrId, success: bool) {
        // INVARIANT: `accounting` counts as done only WRs that the device has completed.
        match wr_id {
            WrId::Read(number) => self.accounting.end_read(number, success),
            WrId::Send(number) if success => self.accounting.complete(number),
            _ => return,
        }
        if let Some(bounce_maps) = &mut self.bounce_maps {
            // SAFETY: By the type invariants, `bounce_maps` has the marks of `accounting`.
            unsafe { bounce_maps.release(&self.accounting) };
        }
    }

    /// Leaks all the memory that a WR can refer to, and drops the contexts.
    #[cold]
    pub(super) fn leak(&mut self) {
        // INVARIANT: `DataBuffer::leak` keeps the memory allocated, out of reach of later WRs.
        self.messages.leak();
        if let Some(bounce_maps) = &mut self.bounce_maps {
            bounce_maps.leak();
        }
        if let Some(mut open) = self.open.take() {
            open.buffer.leak();
        }
        while let Some(mut posted) = self.writes.pop().or_else(|| self.reads.pop()) {
            posted.buffer.leak();
        }
        if let Some(mr_pool) = &mut self.mr_pool {
            mr_pool.leak();
        }
    }
}

impl<T> Drop for SendQueue<T> {
    fn drop(&mut self) {
        if let Some(Err(_)) = self.mr_pool.as_mut().map(MrPool::destroy) {
            self.leak();
        }
    }
}
