// SPDX-License-Identifier: GPL-2.0

//! Everything that a channel has to put on its send queue, in order.
//!
//! A job posts as much as there is room for, and goes on from there after the next completion. So
//! a transfer of any size fits a queue of any depth, and no response is ever dropped.

use kernel::prelude::*;

use crate::{
    bindings::{
        kext::fifo::Fifo,
        module::trace,
        rdma::{
            DataBuffer,
            Op,
            QueuePair, //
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
        proto::{
            response::{
                self,
                Response,
                ResponseCode, //
            },
            state::Credits,
            transfer::{
                Cursor,
                Descriptor, //
            },
            wire::Tag, //
        }, //
    }, //
};

/// A send queue. The methods are those of [`QueuePair`].
pub(super) trait Wire {
    type Buffer;
    type WrContext;

    fn can_begin(&self) -> bool;
    fn begin(&mut self, op: Op, buffer: Self::Buffer, len: u32) -> Result;
    fn transfer(&mut self, address: u64, key: u32, len: u32) -> Result<u32>;
    fn end(&mut self, context: Self::WrContext) -> Result;
    fn send(&mut self, compose: impl FnOnce(&mut [u8; response::MAX_LEN]) -> usize)
        -> Result<bool>;
}

impl<T: Send> Wire for QueuePair<T> {
    type Buffer = DataBuffer;
    type WrContext = T;

    #[inline(always)]
    fn can_begin(&self) -> bool {
        self.can_begin()
    }

    #[inline(always)]
    fn begin(&mut self, op: Op, buffer: DataBuffer, len: u32) -> Result {
        self.begin(op, buffer, len)
    }

    #[inline(always)]
    fn transfer(&mut self, address: u64, key: u32, len: u32) -> Result<u32> {
        self.transfer(address, key, len)
    }

    #[inline(always)]
    fn end(&mut self, context: T) -> Result {
        self.end(context)
    }

    #[inline(always)]
    fn send(
        &mut self,
        compose: impl FnOnce(&mut [u8; response::MAX_LEN]) -> usize,
    ) -> Result<bool> {
        self.send(compose)
    }
}

/// What one request needs from a [`Wire`] next: a READ, or a response with or without a WRITE.
pub(super) trait Errand<W: Wire>: Sized {
    /// Gives up the buffer to transfer, with the operation and the length.
    fn take_transfer(&mut self) -> Option<(Op, W::Buffer, u32)>;
    fn descriptors(&self) -> &[Descriptor];
    /// What comes back with the buffer of its WRITE.
    fn write_context(&self) -> W::WrContext;
    /// What comes back with the buffer of its READ.
    fn into_read_context(self) -> Option<W::WrContext>;
    fn response(&self) -> Option<(Tag, Response<'_>)>;

    /// A short cut to the tag, if the response is GOOD and nothing else.
    fn plain_success(&self) -> Option<Tag> {
        None
    }
}

/// How far the first job has come.
enum Phase {
    New,
    Transferring(Op, Cursor),
    Responding,
}

/// Sends responses, with the credits that are due.
pub(super) struct Responder {
    /// A credit counts as returned only once its response is posted. Otherwise an initiator that
    /// never receives could make the jobs pile up.
    pub(super) credits: Credits,
    /// Responses that have reported anything but success.
    pub(super) errors: u64,
    max_len: u32,
    channel: u32,
}

/// Each is false if there is no room.
impl Responder {
    #[inline(always)]
    fn send(&mut self, wire: &mut impl Wire, tag: Tag, response: &Response<'_>) -> Result<bool> {
        wire.send(
            #[inline(always)]
            |out| {
                let credits = self.credits.grant();
                trace::response(self.channel, tag, response.result(), credits);
                response.encode(tag, credits, self.max_len, out)
            },
        )
    }

    #[inline(always)]
    pub(super) fn succeed(&mut self, wire: &mut impl Wire, tag: Tag) -> Result<bool> {
        self.send(wire, tag, &Response::bare(scsi::GOOD))
    }

    #[inline(never)]
    fn report(&mut self, wire: &mut impl Wire, tag: Tag, response: &Response<'_>) -> Result<bool> {
        let is_sent = self.send(wire, tag, response)?;
        let is_error = is_sent && response.result() != scsi::GOOD;
        self.errors = self.errors.wrapping_add(is_error.into());
        Ok(is_sent)
    }
}

pub(super) struct SendList<J> {
    /// Each job stands for a credit, so this cannot overflow.
    works: Fifo<J>,
    phase: Phase,
    pub(super) responder: Responder,
}

impl<J> SendList<J> {
    pub(super) fn new(channel: u32, credits: u32, max_response_len: u32) -> Result<Self> {
        Ok(Self {
            works: Fifo::new(credits as usize)?,
            phase: Phase::New,
            responder: Responder {
                credits: Credits::new(credits),
                errors: 0,
                max_len: max_response_len,
                channel,
            },
        })
    }

    #[inline]
    pub(super) fn queue(&mut self, work: J) -> Result {
        self.works.push(work)
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.works.len() == 0
    }

    /// Stages jobs on `wire`, and passes those that have responded to `retire`. False if some have
    /// to wait for room.
    #[inline]
    pub(super) fn run<W: Wire>(&mut self, wire: &mut W, mut retire: impl FnMut(J)) -> Result<bool>
    where
        J: Errand<W>,
    {
        while let Some(work) = self.works.front_mut() {
            if let Phase::New = self.phase {
                if !wire.can_begin() {
                    return Ok(false);
                }
                self.phase = match work.take_transfer() {
                    Some((op, buffer, len)) => {
                        wire.begin(op, buffer, len)?;
                        Phase::Transferring(op, Cursor::new(len))
                    }
                    None => Phase::Responding,
                };
            }

            if let Phase::Transferring(op, ref mut cursor) = self.phase {
                let descriptors = work.descriptors();
                while let Some(range) = cursor.peek(descriptors) {
                    match wire.transfer(range.address, range.key, range.len)? {
                        0 => return Ok(false),
                        done => cursor.advance(descriptors, done),
                    }
                }
                if op == Op::Read {
                    self.phase = Phase::New;
                    wire.end(
                        self.works
                            .pop()
                            .and_then(J::into_read_context)
                            .ok_or(EINVAL)?,
                    )?;
                    continue;
                }
                self.phase = Phase::Responding;
                wire.end(work.write_context())?;
            }

            let is_sent = match work.plain_success() {
                Some(tag) => self.responder.succeed(wire, tag)?,
                None => {
                    let (tag, response) = work.response().ok_or(EINVAL)?;
                    self.responder.report(wire, tag, &response)?
                }
            };
            if !is_sent {
                return Ok(false);
            }
            self.phase = Phase::New;
            if let Some(work) = self.works.pop() {
                retire(work);
            }
        }
        Ok(true)
    }
}

/// An answer that needs no memory.
#[derive(Clone, Copy)]
pub(super) enum ShortRsp {
    Status(u8),
    BadCommand,
    NoSuchLun,
    Code(ResponseCode),
}

pub(super) enum SendWork {
    /// Read the descriptor table into this buffer.
    FetchTable(Ioctx, Option<DataBuffer>),
    /// Read the data of a write.
    FetchData(Ioctx),
    /// Write the data of a read, if there is any, and send the response.
    Respond(Ioctx),
    Answer(Tag, ShortRsp),
}

/// What travels with a buffer while the queue pair has it.
pub(super) enum WrContext {
    Table(Ioctx),
    DataOut(Ioctx),
    DataIn(ChargedLun),
}

impl Errand<QueuePair<WrContext>> for SendWork {
    #[inline]
    fn take_transfer(&mut self) -> Option<(Op, DataBuffer, u32)> {
        let (op, len, ioctx) = match self {
            Self::FetchTable(ioctx, buffer) => {
                return Some((Op::Read, buffer.take()?, ioctx.table_len()))
            }
            Self::FetchData(ioctx) => (Op::Read, ioctx.len(), ioctx),
            Self::Respond(ioctx) => (Op::Write, data_in_len(ioctx)?, ioctx),
            Self::Answer(..) => return None,
        };
        Some((op, ioctx.buffer().take_pages()?, len))
    }

    #[inline]
    fn descriptors(&self) -> &[Descriptor] {
        match self {
            Self::FetchTable(ioctx, _) | Self::FetchData(ioctx) | Self::Respond(ioctx) => {
                &ioctx.descriptors
            }
            Self::Answer(..) => &[],
        }
    }

    #[inline]
    fn write_context(&self) -> WrContext {
        WrContext::DataIn(match self {
            Self::Respond(ioctx) => ioctx.charged_lun,
            _ => None,
        })
    }

    #[inline]
    fn into_read_context(self) -> Option<WrContext> {
        match self {
            Self::FetchTable(ioctx, _) => Some(WrContext::Table(ioctx)),
            Self::FetchData(ioctx) => Some(WrContext::DataOut(ioctx)),
            Self::Respond(_) | Self::Answer(..) => None,
        }
    }

    #[inline]
    fn plain_success(&self) -> Option<Tag> {
        match self {
            Self::Respond(ioctx) if ioctx.is_plain_success() => Some(ioctx.task.tag),
            _ => None,
        }
    }

    #[inline]
    fn response(&self) -> Option<(Tag, Response<'_>)> {
        match *self {
            Self::FetchTable(..) | Self::FetchData(_) => None,
            Self::Respond(ref ioctx) => Some((ioctx.task.tag, srp_response(ioctx))),
            Self::Answer(tag, ShortRsp::Status(status)) => Some((tag, Response::bare(status))),
            Self::Answer(tag, ShortRsp::BadCommand) => Some((tag, Response::BAD_COMMAND)),
            Self::Answer(tag, ShortRsp::NoSuchLun) => Some((tag, Response::NO_SUCH_LUN)),
            Self::Answer(tag, ShortRsp::Code(code)) => Some((tag, Response::Code(code))),
        }
    }
}
