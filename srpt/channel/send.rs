// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers and responses that wait for room in the send queue, in order.
//!
//! The oldest posts as many work requests as there is room for, and goes on after the next
//! completion. So a transfer of any size fits a queue of any depth, and no response is ever dropped.

use kernel::prelude::*;

use crate::{
    bindings::{
        kext::fifo::Fifo,
        module::trace,
        rdma::{
            DataBuffer,
            Payload,
            QueuePair, //
            RdmaOp,
        },
        scsi, //
    },
    srpt::{
        cmd::{
            data_in_len,
            srp_response,
            ChargedLun,
            Ioctx, //
        },
        nexus::ChannelInfo,
        policy::order::CmdState,
        proto::{
            response::{
                Response,
                ResponseCode, //
            },
            state::Credits,
            transfer::Cursor,
            wire::Tag, //
        }, //
    }, //
};

/// A response that has no [`Ioctx`].
#[derive(Clone, Copy)]
pub(super) enum ShortRsp {
    Status(u8),
    BadCommand,
    NoSuchLun,
    NewCapacity,
    Code(ResponseCode),
}

impl ShortRsp {
    fn response(self) -> Response<'static> {
        match self {
            Self::Status(status) => Response::bare(status),
            Self::BadCommand => Response::BAD_COMMAND,
            Self::NoSuchLun => Response::NO_SUCH_LUN,
            Self::NewCapacity => Response::NEW_CAPACITY,
            Self::Code(code) => Response::Code(code),
        }
    }
}

enum SendWork {
    /// RDMA READ of an external descriptor table, into this buffer.
    ReadTable(Ioctx, Option<DataBuffer>),
    /// RDMA READs of the data of a write.
    ReadData(Ioctx),
    /// RDMA WRITEs of the data of a read, if it has any, and then the response.
    Respond(Ioctx),
    Short(Tag, ShortRsp),
}

impl SendWork {
    /// Gives up the buffer to transfer, with the operation and the length.
    #[inline]
    fn take_transfer(&mut self) -> Option<(RdmaOp, DataBuffer, u32)> {
        let (op, len, ioctx) = match self {
            Self::ReadTable(ioctx, buffer) => {
                return Some((RdmaOp::Read, buffer.take()?, ioctx.table_len()))
            }
            Self::ReadData(ioctx) => (RdmaOp::Read, ioctx.len(), ioctx),
            Self::Respond(ioctx) => match data_in_len(ioctx) {
                0 => return None,
                len => (RdmaOp::Write, len, ioctx),
            },
            Self::Short(..) => return None,
        };
        Some((op, ioctx.buffer().take_pages()?, len))
    }
}

/// What [`QueuePair::reap`] returns with the buffer of a transfer.
pub(super) enum WrContext {
    Table(Ioctx),
    DataOut(Ioctx),
    /// The command does not wait for its RDMA WRITEs to complete.
    DataIn(ChargedLun),
}

/// How far the oldest [`SendWork`] has come.
enum Phase {
    New,
    Transferring(Cursor),
    Responding,
}

/// Encodes responses, with the credits that are due.
struct Responder {
    /// A credit counts as returned only once its response is posted. Otherwise an initiator that
    /// never receives could make the list grow.
    credits: Credits,
    max_len: u32,
    channel: u32,
}

impl Responder {
    /// False if the send queue is full.
    #[inline(always)]
    fn send(
        &mut self,
        qp: &mut QueuePair<WrContext>,
        tag: Tag,
        rsp: &Response<'_>,
    ) -> Result<bool> {
        qp.send(
            #[inline(always)]
            |out| {
                let credits = self.credits.grant();
                trace::response(self.channel, tag, rsp.result(), credits);
                rsp.encode(tag, credits, self.max_len, out)
            },
        )
    }

    /// [`Responder::send`] for all but a plain GOOD.
    #[inline(never)]
    fn send_other(
        &mut self,
        qp: &mut QueuePair<WrContext>,
        info: &ChannelInfo,
        work: &SendWork,
    ) -> Result<bool> {
        let (tag, rsp) = match work {
            SendWork::Respond(ioctx) => (ioctx.task.tag, srp_response(ioctx)),
            SendWork::Short(tag, rsp) => (*tag, rsp.response()),
            SendWork::ReadTable(..) | SendWork::ReadData(_) => return Err(EINVAL),
        };
        let is_sent = self.send(qp, tag, &rsp)?;
        if is_sent && rsp.result() != scsi::GOOD {
            info.counters.errors.add(1);
        }
        Ok(is_sent)
    }
}

pub(super) struct SendList {
    /// Each entry stands for a credit, so this cannot overflow.
    list: Fifo<SendWork>,
    phase: Phase,
    responder: Responder,
}

impl SendList {
    pub(super) fn new(channel: u32, credits: u32, max_response_len: u32) -> Result<Self> {
        Ok(Self {
            list: Fifo::new(credits as usize)?,
            phase: Phase::New,
            responder: Responder {
                credits: Credits::new(credits),
                max_len: max_response_len,
                channel,
            },
        })
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.len() == 0
    }

    #[inline]
    pub(super) fn credits(&mut self) -> &mut Credits {
        &mut self.responder.credits
    }

    /// Queues the RDMA READ of a command's external descriptor table into `table`, or without one,
    /// those of its data.
    pub(super) fn push_read(&mut self, ioctx: Ioctx, table: Option<DataBuffer>) -> Result {
        self.list.push(match table {
            Some(_) => SendWork::ReadTable(ioctx, table),
            None => SendWork::ReadData(ioctx),
        })
    }

    /// Queues the data-in and the response of a command that LIO has released.
    #[inline]
    pub(super) fn push_response(&mut self, ioctx: Ioctx) -> Result {
        ioctx.inflight.set_state(CmdState::Responding);
        self.list.push(SendWork::Respond(ioctx))
    }

    #[cold]
    pub(super) fn push_short(&mut self, tag: Tag, rsp: ShortRsp) -> Result {
        self.list.push(SendWork::Short(tag, rsp))
    }

    /// Stages a plain GOOD at once, as most writes can. False if it has to be queued.
    #[inline(always)]
    pub(super) fn try_send_good(
        &mut self,
        qp: &mut QueuePair<WrContext>,
        tag: Tag,
    ) -> Result<bool> {
        Ok(self.is_empty() && self.responder.send(qp, tag, &Response::bare(scsi::GOOD))?)
    }

    /// Stages the `len` bytes of a read at once, as most small ones can. Then
    /// [`SendList::try_send_good`] has room.
    #[inline(always)]
    pub(super) fn try_send_data(
        &mut self,
        qp: &mut QueuePair<WrContext>,
        ioctx: &mut Ioctx,
        len: u32,
    ) -> bool {
        let (true, &[to]) = (self.is_empty(), ioctx.descriptors.as_slice()) else {
            return false;
        };
        let Some(buffer) = ioctx.buffer().take_pages() else {
            return false;
        };
        let context = WrContext::DataIn(ioctx.charged_lun);
        qp.write_whole(buffer, len, (to.address, to.key), context)
            .map_err(|buffer| ioctx.buffer().set(Payload::Pages(buffer)))
            .is_ok()
    }

    /// Stages work requests for the next [`QueuePair::post_staged`], and passes the commands that have
    /// responded to `free`. False if some have to wait for room.
    #[inline]
    pub(super) fn stage(
        &mut self,
        qp: &mut QueuePair<WrContext>,
        info: &ChannelInfo,
        mut free: impl FnMut(Ioctx),
    ) -> Result<bool> {
        while let Some(work) = self.list.front_mut() {
            if let Phase::New = self.phase {
                if !qp.can_begin() {
                    return Ok(false);
                }
                self.phase = match work.take_transfer() {
                    Some((op, buffer, len)) => {
                        qp.begin(op, buffer, len)?;
                        Phase::Transferring(Cursor::new(len))
                    }
                    None => Phase::Responding,
                };
            }

            if let Phase::Transferring(cursor) = &mut self.phase {
                let (SendWork::ReadTable(ioctx, _)
                | SendWork::ReadData(ioctx)
                | SendWork::Respond(ioctx)) = &*work
                else {
                    return Err(EINVAL);
                };
                let descriptors = ioctx.descriptors.as_slice();
                while let Some(range) = cursor.peek(descriptors) {
                    match qp.transfer(range.address, range.key, range.len)? {
                        0 => return Ok(false),
                        done => cursor.advance(descriptors, done),
                    }
                }
                if !matches!(work, SendWork::Respond(_)) {
                    // The command goes with its buffer, and comes back in `Queue::reap_rdma_read`.
                    self.phase = Phase::New;
                    qp.end(match self.list.pop() {
                        Some(SendWork::ReadTable(ioctx, _)) => WrContext::Table(ioctx),
                        Some(SendWork::ReadData(ioctx)) => WrContext::DataOut(ioctx),
                        _ => return Err(EINVAL),
                    })?;
                    continue;
                }
                self.phase = Phase::Responding;
                qp.end(WrContext::DataIn(ioctx.charged_lun))?;
            }

            let is_sent = match &*work {
                SendWork::Respond(ioctx) if ioctx.is_plain_success() => {
                    self.responder
                        .send(qp, ioctx.task.tag, &Response::bare(scsi::GOOD))?
                }
                work => self.responder.send_other(qp, info, work)?,
            };
            if !is_sent {
                return Ok(false);
            }
            self.phase = Phase::New;
            if let Some(SendWork::Respond(ioctx)) = self.list.pop() {
                free(ioctx);
            }
        }
        Ok(true)
    }
}
