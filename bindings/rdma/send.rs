// SPDX-License-Identifier: GPL-2.0

//! The sending half of a queue pair: messages, and RDMA to and from [`DataBuffer`]s.
//!
//! Work requests are numbered from 1, staged, and posted as one chain. Few are signalled: a
//! completion stands for every request before it. READs are the exception and are counted one by
//! one, because on iWARP a later request can complete first.

use core::{
    mem,
    ptr, //
};

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    buffer::Urgency,
    dma::Owner,
    qp::{
        check,
        Cookie, //
    },
    rw::{
        Registrations,
        REQUESTS_PER_READ, //
    },
    DataBuffer,
    Device,
    QueuePair, //
};
use crate::bindings::{
    kext::fifo::Fifo,
    raw, //
};

/// Work requests in one chain.
const BATCH: usize = 32;
const MAX_SGES: usize = 4;
/// The room for one outgoing message. It divides a page.
const MESSAGE_SLOT: usize = 256;
/// A chain is signalled once this many requests, or bytes of buffers, wait for a completion.
const SIGNAL_REQUESTS: u64 = 64;
const SIGNAL_BYTES: usize = 256 << 10;

/// An RDMA operation.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Op {
    /// From the peer's memory into the buffer.
    Read,
    /// From the buffer to the peer's memory.
    Write,
}

#[repr(C)]
struct Staged {
    request: raw::ib_rdma_wr,
    sges: [raw::ib_sge; MAX_SGES],
}

/// A buffer that belongs to the device.
struct Posted<T> {
    ticket: T,
    buffer: DataBuffer,
    len: usize,
    /// Its last work request, or for a READ the number of READs up to its last.
    last: u64,
}

/// The transfer that is being staged.
struct Open {
    op: Op,
    buffer: DataBuffer,
    len: usize,
    offset: usize,
}

/// # Invariants
///
/// - Memory that a work request names is in `messages`, `open`, `writes` or `reads`, and leaves
///   them only once that request has completed.
/// - The first `staged` entries of `batch` are the last work requests counted in `issued`.
/// - `issued - completed <= depth`, so request `n` can have message slot `n % slots`.
pub(super) struct SendQueue<T> {
    batch: KBox<[Staged; BATCH]>,
    staged: usize,
    issued: u64,
    signalled: u64,
    completed: u64,
    /// The capacity of the buffers since the last signalled request.
    unsignalled_bytes: usize,
    reads_issued: u64,
    reads_completed: u64,
    /// Completed or flushed.
    reads_ended: u64,
    open: Option<Open>,
    writes: Fifo<Posted<T>>,
    reads: Fifo<Posted<T>>,
    messages: DataBuffer,
    /// On iWARP only.
    registrations: Option<Registrations>,
    depth: u64,
    write_sges: usize,
    read_sges: usize,
    lkey: u32,
}

impl<T> SendQueue<T> {
    pub(super) fn new(device: &Device, port: u32, depth: u32, sges: u32) -> Result<Self> {
        // Room for a registered READ beside the requests that are left unsignalled.
        if u64::from(depth) <= REQUESTS_PER_READ {
            return Err(EINVAL);
        }
        let sges = (sges as usize).clamp(1, MAX_SGES);
        let messages = (depth as usize)
            .checked_mul(MESSAGE_SLOT)
            .and_then(usize::checked_next_power_of_two)
            .ok_or(EINVAL)?;
        let iwarp = device.is_iwarp(port);
        // SAFETY: All zeroes is a valid work request and a valid SGE.
        let staged = |_| unsafe { mem::zeroed::<Staged>() };
        Ok(Self {
            batch: KBox::init(pin_init::init_array_from_fn(staged), GFP_KERNEL)?,
            staged: 0,
            issued: 0,
            signalled: 0,
            completed: 0,
            unsignalled_bytes: 0,
            reads_issued: 0,
            reads_completed: 0,
            reads_ended: 0,
            open: None,
            writes: Fifo::new(depth as usize)?,
            reads: Fifo::new(depth as usize)?,
            messages: DataBuffer::new(device, messages.max(PAGE_SIZE), Urgency::Normal)?,
            registrations: iwarp
                .then(|| Registrations::new(device, port, depth))
                .transpose()?,
            depth: depth.into(),
            write_sges: sges,
            read_sges: (device.attributes().max_sge_rd as usize).clamp(1, sges),
            lkey: device.lkey(),
        })
    }

    pub(super) fn configure(&self, attr: &mut raw::ib_qp_init_attr) {
        attr.sq_sig_type = raw::IB_SIGNAL_REQ_WR;
        attr.cap.max_send_wr = self.depth as u32;
        attr.cap.max_send_sge = self.write_sges as u32;
        attr.cap.max_rdma_ctxs = self.registrations.as_ref().map_or(0, Registrations::count);
    }

    #[inline]
    fn room(&self) -> u64 {
        // A READ that was overtaken still needs its place in the completion queue.
        let overtaken = self.registrations.as_ref().map_or(0, Registrations::in_use);
        let used = self.issued.wrapping_sub(self.completed);
        self.depth
            .saturating_sub(used.wrapping_add(overtaken as u64))
    }

    /// Notes that everything up to request `number` has completed.
    #[inline]
    pub(super) fn completed(&mut self, number: u64) {
        self.completed = self.completed.max(number);
    }

    /// Notes the end of the oldest READ.
    ///
    /// # Safety
    ///
    /// `qp` is this queue's, and gave a completion for a READ.
    pub(super) unsafe fn read_ended(&mut self, qp: *mut raw::ib_qp, success: bool) {
        if let Some(registrations) = &mut self.registrations {
            // SAFETY: READs complete in order.
            unsafe { registrations.end(qp) };
        }
        // After a READ that failed, no buffer may pass for filled.
        if success && self.reads_completed == self.reads_ended {
            self.reads_completed += 1;
        }
        self.reads_ended += 1;
    }

    /// Whether the device may still use a registered memory region.
    pub(super) fn has_registered_reads(&self) -> bool {
        self.registrations.is_some() && self.reads_ended < self.reads_issued
    }

    /// # Safety
    ///
    /// `qp` is this queue's, is in the error state, and is about to be destroyed.
    pub(super) unsafe fn end_registrations(&mut self, qp: *mut raw::ib_qp) {
        while let Some(registrations) = self.registrations.as_mut().filter(|r| r.in_use() > 0) {
            // SAFETY: By the function's requirements.
            unsafe { registrations.end(qp) };
        }
    }

    /// Starts the next work request. The caller has checked for room, and fills in the SGEs.
    #[inline]
    fn stage(&mut self, opcode: raw::ib_wr_opcode, signal: bool) -> Result<&mut Staged> {
        let staged = self.batch.get_mut(self.staged).ok_or(ENOSPC)?;
        self.staged = self.staged.wrapping_add(1);
        self.issued = self.issued.wrapping_add(1);

        let request = &mut staged.request.wr;
        request.opcode = opcode;
        request.send_flags = 0;
        if signal {
            request.send_flags = raw::IB_SEND_SIGNALED as c_int;
            self.signalled = self.issued;
            self.unsignalled_bytes = 0;
        }
        let cookie = match opcode {
            raw::IB_WR_RDMA_READ => Cookie::Read(self.issued),
            _ => Cookie::Send(self.issued),
        };
        request.__bindgen_anon_1.wr_id = cookie.pack();
        Ok(staged)
    }

    /// Stages one READ or WRITE of up to `len` bytes, and returns its length.
    #[inline]
    fn stage_rdma(&mut self, open: &Open, (address, key): (u64, u32), len: usize) -> Result<usize> {
        let lkey = self.lkey;
        let (opcode, sges, signal) = match open.op {
            Op::Read => (raw::IB_WR_RDMA_READ, self.read_sges, true),
            // siw sends the pages of an unsignalled request by reference, and TCP may still need
            // them after a later request has completed.
            Op::Write => (
                raw::IB_WR_RDMA_WRITE,
                self.write_sges,
                self.registrations.is_some(),
            ),
        };
        let staged = self.stage(opcode, signal)?;
        staged.request.remote_addr = address;
        staged.request.rkey = key;
        staged.request.wr.num_sge = 0;

        let mut done = 0;
        for sge in staged.sges.iter_mut().take(sges) {
            let offset = open.offset.wrapping_add(done);
            let Some(span) = open.buffer.span(offset, len.wrapping_sub(done)) else {
                break;
            };
            *sge = raw::ib_sge {
                addr: span.dma,
                length: span.len as u32,
                lkey,
            };
            staged.request.wr.num_sge = staged.request.wr.num_sge.wrapping_add(1);
            done = done.wrapping_add(span.len);
            if done == len {
                break;
            }
        }
        Ok(done)
    }

    /// Posts what is staged.
    ///
    /// # Safety
    ///
    /// `qp` was created after [`SendQueue::configure`], and is destroyed before `self` is dropped.
    #[inline]
    pub(super) unsafe fn flush(&mut self, qp: *mut raw::ib_qp) -> Result {
        let count = mem::take(&mut self.staged);
        let Some(batch @ [.., _]) = self.batch.get_mut(..count) else {
            return Ok(());
        };

        let signal = self.issued.wrapping_sub(self.signalled)
            >= SIGNAL_REQUESTS.min(self.depth / 4)
            || self.unsignalled_bytes >= SIGNAL_BYTES;
        if let (true, [.., last]) = (signal, &mut *batch) {
            last.request.wr.send_flags = raw::IB_SEND_SIGNALED as c_int;
            self.signalled = self.issued;
            self.unsignalled_bytes = 0;
        }

        let mut next = ptr::null_mut();
        for staged in batch.iter_mut().rev() {
            staged.request.wr.next = next;
            staged.request.wr.sg_list = staged.sges.as_mut_ptr();
            next = (&raw mut staged.request).cast();
        }
        // SAFETY: The provider copies the chain. By the invariants, we keep the memory that it
        // names, also if only a part of it is posted.
        check(unsafe { raw::ib_post_send(qp, next) })
    }
}

impl<T> QueuePair<T> {
    /// Makes sure that a work request can be staged. False if the send queue is full, in which
    /// case a completion is on its way once the queue pair has been flushed.
    #[inline]
    fn make_room(&mut self) -> Result<bool> {
        if self.send.staged == BATCH || self.failed {
            self.flush()?;
        }
        Ok(self.send.room() > 0)
    }

    /// Whether [`QueuePair::begin`] would succeed.
    #[inline]
    pub(crate) fn can_begin(&self) -> bool {
        self.send.open.is_none() && !self.send.writes.is_full() && !self.send.reads.is_full()
    }

    /// Begins a transfer of the first `len` bytes of `buffer`, which [`QueuePair::transfer`] then
    /// carries out and [`QueuePair::end`] ends. [`QueuePair::reap`] returns the buffer.
    #[inline]
    pub(crate) fn begin(&mut self, op: Op, mut buffer: DataBuffer, len: u32) -> Result {
        let len = len as usize;
        if !self.can_begin()
            || !(1..=buffer.capacity()).contains(&len)
            || !buffer.device().same_as(&self.device)
        {
            return Err(EINVAL);
        }
        // `rdma_rw` makes a mapping of its own.
        if op == Op::Write || self.send.registrations.is_none() {
            buffer.sync(0..len, Owner::Device);
        }
        self.send.open = Some(Open {
            op,
            buffer,
            len,
            offset: 0,
        });
        Ok(())
    }

    /// Moves up to `len` further bytes of the open transfer, to or from `address` under `key`.
    /// Returns how many, which is zero if the send queue is full.
    #[inline]
    pub(crate) fn transfer(&mut self, address: u64, key: u32, len: u32) -> Result<u32> {
        if len == 0 || !self.make_room()? {
            return Ok(0);
        }
        let mut open = self
            .send
            .open
            .take_if(|open| open.offset < open.len)
            .ok_or(EINVAL)?;
        let len = (len as usize).min(open.len.wrapping_sub(open.offset));
        let result = match open.op {
            Op::Read if self.send.registrations.is_some() => {
                self.read_registered(&open, (address, key), len)
            }
            _ => self.send.stage_rdma(&open, (address, key), len),
        };

        let send = &mut self.send;
        let done = result.unwrap_or(0);
        open.offset = open.offset.wrapping_add(done);
        if open.op == Op::Read && done > 0 {
            send.reads_issued += 1;
        }
        send.open = Some(open);
        result.map(|done| done as u32)
    }

    /// Ends the open transfer. Unless all its bytes are staged, this fails and leaves it open.
    #[inline]
    pub(crate) fn end(&mut self, ticket: T) -> Result {
        let send = &mut self.send;
        let open = send
            .open
            .take_if(|open| open.offset == open.len)
            .ok_or(EINVAL)?;
        let (list, last) = match open.op {
            Op::Read => (&mut send.reads, send.reads_issued),
            Op::Write => (&mut send.writes, send.issued),
        };
        if send.signalled != send.issued {
            let capacity = open.buffer.capacity();
            send.unsignalled_bytes = send.unsignalled_bytes.saturating_add(capacity);
        }
        let Open { buffer, len, .. } = open;
        // `begin` saw room in the list, and nothing was added since.
        list.push(Posted {
            ticket,
            buffer,
            len,
            last,
        })
    }

    /// Posts one READ of up to `len` bytes through `rdma_rw`, and returns its length.
    #[inline(never)]
    fn read_registered(&mut self, open: &Open, remote: (u64, u32), len: usize) -> Result<usize> {
        self.flush()?;
        let (qp, send) = (self.as_ptr(), &mut self.send);
        let has_room = send.room() >= REQUESTS_PER_READ;
        let Some(registrations) = send.registrations.as_mut() else {
            return Err(EINVAL);
        };
        if !has_room || registrations.is_full() {
            return Ok(0);
        }
        let len = len.min(registrations.max_len());
        let span = open.buffer.span(open.offset, len).ok_or(EINVAL)?;
        // SAFETY: The queue pair was configured for the ring, which is not full. Our caller keeps
        // the buffer in this queue until the READ has ended, or for good if this fails.
        let result = unsafe { registrations.read(qp, &span, remote, send.issued) };
        self.failed |= result.is_err();
        send.issued += result?;
        send.signalled = send.issued;
        send.unsignalled_bytes = 0;
        Ok(span.len)
    }

    /// Sends a message, which `compose` writes and returns the length of. If the send queue is
    /// full, returns false without calling it.
    #[inline]
    pub(crate) fn send<const N: usize>(
        &mut self,
        compose: impl FnOnce(&mut [u8; N]) -> usize,
    ) -> Result<bool> {
        const { assert!(N <= MESSAGE_SLOT) };
        if !self.make_room()? {
            return Ok(false);
        }
        let send = &mut self.send;
        // The capacity is a power of two, with at least `depth` slots.
        let offset = (send.issued as usize).wrapping_mul(MESSAGE_SLOT)
            & send.messages.capacity().wrapping_sub(1);
        let range = offset..offset.wrapping_add(N);
        let span = send.messages.span(offset, N).ok_or(EINVAL)?;

        send.messages.sync(range.clone(), Owner::Cpu);
        // SAFETY: The slot is initialised and lies within one page. By the invariants, the request
        // that had it before has completed.
        let len = compose(unsafe { &mut *span.cpu.cast() }).min(N);
        send.messages.sync(range, Owner::Device);

        let lkey = send.lkey;
        let staged = send.stage(raw::IB_WR_SEND, false)?;
        staged.request.wr.num_sge = 1;
        staged.sges[0] = raw::ib_sge {
            addr: span.dma,
            length: len as u32,
            lkey,
        };
        Ok(true)
    }

    /// Returns the buffer and the ticket of the oldest transfer of kind `op`, if that has completed.
    #[inline(always)]
    pub(crate) fn reap(&mut self, op: Op) -> Option<(DataBuffer, T)> {
        let send = &mut self.send;
        let (list, completed) = match op {
            Op::Read => (&mut send.reads, send.reads_completed),
            Op::Write => (&mut send.writes, send.completed),
        };
        list.front().filter(|posted| posted.last <= completed)?;
        let Posted {
            ticket,
            mut buffer,
            len,
            ..
        } = list.pop()?;
        if op == Op::Write || send.registrations.is_none() {
            buffer.sync(0..len, Owner::Cpu);
        }
        Some((buffer, ticket))
    }
}
