// SPDX-License-Identifier: GPL-2.0

//! A reliable-connected queue pair with its completion queue and message buffers.

use super::{check, sys, Access, Device, Owned, Region};
use anyhow::{ensure, Context, Result};
use std::{os::fd::RawFd, ptr};

/// Longer than any response, so that an overlong one is seen and not just an error.
const RECEIVE_LEN: usize = 256;
/// Room for the sends in flight, for each entry of the queue.
const SEND_ROOM: usize = 1024;
/// Sends carry this ID; receives carry the index of their buffer.
const SEND_ID: u64 = u64::MAX;

pub(super) enum Completion {
    Sent,
    Received(Vec<u8>),
    Failed(u32),
}

/// The fields are in the order in which they must be destroyed.
pub(super) struct QueuePair {
    qp: Owned<sys::ibv_qp>,
    cq: Owned<sys::ibv_cq>,
    events: Owned<sys::ibv_comp_channel>,
    receive_buffers: Region,
    send_buffer: Region,
    depth: usize,
    sends: usize,
    send_offset: usize,
}

impl QueuePair {
    pub fn new(device: &'static Device, depth: usize) -> Result<Self> {
        let context = device.context.raw;
        let entries = depth as u32;
        // SAFETY: Each object is paired with its destructor, and outlives those that use it.
        let (qp, cq, events) = unsafe {
            let events = sys::ibv_create_comp_channel(context);
            let events = Owned::new(events, sys::ibv_destroy_comp_channel, "CQ channel")?;
            let cq = sys::ibv_create_cq(context, 2 * depth as i32, ptr::null_mut(), events.raw, 0);
            let cq = Owned::new(cq, sys::ibv_destroy_cq, "ibv_create_cq")?;
            let mut attributes = sys::ibv_qp_init_attr {
                send_cq: cq.raw,
                recv_cq: cq.raw,
                cap: sys::ibv_qp_cap {
                    max_send_wr: entries,
                    max_recv_wr: entries,
                    max_send_sge: 1,
                    max_recv_sge: 1,
                    max_inline_data: 0,
                },
                qp_type: sys::IBV_QPT_RC,
                sq_sig_all: 1,
                ..Default::default()
            };
            let qp = sys::ibv_create_qp(device.pd.raw, &mut attributes);
            (
                Owned::new(qp, sys::ibv_destroy_qp, "ibv_create_qp")?,
                cq,
                events,
            )
        };
        Ok(Self {
            qp,
            cq,
            events,
            receive_buffers: Region::new(device, vec![0; depth * RECEIVE_LEN], Access::None)?,
            send_buffer: Region::new(device, vec![0; depth * SEND_ROOM], Access::None)?,
            depth,
            sends: 0,
            send_offset: 0,
        })
    }

    pub fn number(&self) -> u32 {
        self.qp.get().qp_num
    }

    pub fn fd(&self) -> RawFd {
        self.events.get().fd
    }

    /// The provider's entry points, which `verbs.h` calls from inline functions.
    fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: The device is never closed.
        unsafe { &(*self.qp.get().context).ops }
    }

    pub fn modify(&mut self, mut attributes: sys::ibv_qp_attr, mask: u32) -> Result<()> {
        // SAFETY: The QP is alive.
        let status = unsafe { sys::ibv_modify_qp(self.qp.raw, &mut attributes, mask as _) };
        check(status, "ibv_modify_qp")
    }

    pub fn post_receives(&mut self) -> Result<()> {
        (0..self.depth).try_for_each(|index| self.post_receive(index))
    }

    fn post_receive(&mut self, index: usize) -> Result<()> {
        let post = self.ops().post_recv.context("no post_recv")?;
        let mut sge = self.receive_buffers.sge(index * RECEIVE_LEN, RECEIVE_LEN);
        let mut request = sys::ibv_recv_wr {
            wr_id: index as u64,
            sg_list: &mut sge,
            num_sge: 1,
            ..Default::default()
        };
        // SAFETY: The request is copied, and its buffer outlives the QP.
        let status = unsafe { post(self.qp.raw, &mut request, &mut ptr::null_mut()) };
        check(status, "ibv_post_recv")
    }

    /// Posts `message`, or returns false if earlier sends have to complete first.
    pub fn try_send(&mut self, message: &[u8]) -> Result<bool> {
        ensure!(message.len() <= self.send_buffer.size(), "message too long");
        if self.sends == 0 {
            self.send_offset = 0;
        }
        if self.sends == self.depth || self.send_offset + message.len() > self.send_buffer.size() {
            return Ok(false);
        }
        let post = self.ops().post_send.context("no post_send")?;
        self.send_buffer.write(self.send_offset, message);
        let mut sge = self.send_buffer.sge(self.send_offset, message.len());
        let mut request = sys::ibv_send_wr {
            wr_id: SEND_ID,
            sg_list: &mut sge,
            num_sge: (!message.is_empty()).into(),
            opcode: sys::IBV_WR_SEND,
            ..Default::default()
        };
        // SAFETY: The request is copied, and its buffer outlives the QP.
        let status = unsafe { post(self.qp.raw, &mut request, &mut ptr::null_mut()) };
        check(status, "ibv_post_send")?;
        self.sends += 1;
        self.send_offset += message.len();
        Ok(true)
    }

    pub fn sends_in_flight(&self) -> usize {
        self.sends
    }

    /// Takes one completion, and posts a receive buffer again once it has been copied.
    pub fn poll(&mut self) -> Result<Option<Completion>> {
        let poll = self.ops().poll_cq.context("no poll_cq")?;
        let mut wc = sys::ibv_wc::default();
        // SAFETY: The CQ is alive, and there is room for one entry.
        let count = unsafe { poll(self.cq.raw, 1, &mut wc) };
        check(count.min(0), "ibv_poll_cq")?;
        if count == 0 {
            return Ok(None);
        }
        self.sends -= usize::from(wc.wr_id == SEND_ID);
        Ok(Some(if wc.status != sys::IBV_WC_SUCCESS {
            Completion::Failed(wc.status)
        } else if wc.wr_id == SEND_ID {
            Completion::Sent
        } else {
            let index = wc.wr_id as usize;
            let len = wc.byte_len as usize;
            let message = self.receive_buffers.read(index * RECEIVE_LEN, len);
            self.post_receive(index)?;
            Completion::Received(message)
        }))
    }

    /// Makes the next completion turn [`Self::fd`] readable.
    pub fn arm(&mut self) -> Result<()> {
        let notify = self.ops().req_notify_cq.context("no req_notify_cq")?;
        // SAFETY: The CQ is alive.
        check(unsafe { notify(self.cq.raw, 0) }, "ibv_req_notify_cq")
    }

    /// Consumes the event that made [`Self::fd`] readable.
    pub fn acknowledge(&mut self) -> Result<()> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The channel is alive, and so is its only CQ.
        unsafe {
            let status = sys::ibv_get_cq_event(self.events.raw, &mut cq, &mut context);
            check(status, "ibv_get_cq_event")?;
            sys::ibv_ack_cq_events(cq, 1);
        }
        Ok(())
    }
}
