// SPDX-License-Identifier: GPL-2.0

//! Everything that a channel has to put on its send queue, in order.
//!
//! A job posts as much as there is room for, and goes on from there after the next completion. So
//! a transfer of any size fits a queue of any depth, and no response is ever dropped.

use core::mem;

use kernel::prelude::*;

use super::{
    ioctx::{
        self,
        Command,
        Stock, //
    },
    status::Counters, //
};
use crate::{
    bindings::{
        kext::fifo::Fifo,
        lio::Outcome,
        module::trace,
        rdma::{
            DataBuffer,
            Op,
            Payload,
            QueuePair, //
        }, //
    },
    srpt::proto::{
        response::{
            self,
            Response,
            ResponseCode, //
        },
        scsi,
        state::Credits,
        transfer::{
            Cursor,
            Descriptor, //
        },
        wire::Tag, //
    }, //
};

/// An answer that needs no memory.
#[derive(Clone, Copy)]
pub(super) enum Brief {
    Busy,
    BadCommand,
    Code(ResponseCode),
}

/// What one request needs from the send queue next.
pub(super) enum Job {
    /// Read the descriptor table into this buffer.
    FetchTable(Command, Option<DataBuffer>),
    /// Read the data of a write.
    FetchData(Command),
    /// Write the data of a read, if there is any, and send the response.
    Respond(Command),
    Answer(Tag, Brief),
}

/// A command whose RDMA READs are on the wire.
pub(super) enum Fetching {
    Table(Command),
    Data(Command),
}

impl Job {
    /// Gives up the buffer to transfer, with the operation and the length.
    #[inline]
    fn take_transfer(&mut self) -> Option<(Op, DataBuffer, u32)> {
        let (op, len, command) = match self {
            Self::FetchTable(command, buffer) => {
                return Some((Op::Read, buffer.take()?, command.descriptors.first()?.len))
            }
            Self::FetchData(command) => (Op::Read, command.len(), command),
            Self::Respond(command) => (Op::Write, data_in_len(command)?, command),
            Self::Answer(..) => return None,
        };
        match mem::take(command.buffer()) {
            Payload::Pages(buffer) => Some((op, buffer, len)),
            _ => None,
        }
    }

    #[inline]
    fn descriptors(&self) -> &[Descriptor] {
        match self {
            Self::FetchTable(command, _) | Self::FetchData(command) | Self::Respond(command) => {
                &command.descriptors
            }
            Self::Answer(..) => &[],
        }
    }

    #[inline]
    fn response(&self) -> Option<(Tag, Response<'_>)> {
        match *self {
            Self::FetchTable(..) | Self::FetchData(_) => None,
            Self::Respond(ref command) => Some((command.task.tag, ioctx::response(command))),
            Self::Answer(tag, Brief::Busy) => Some((tag, Response::bare(scsi::BUSY))),
            Self::Answer(tag, Brief::BadCommand) => Some((tag, Response::BAD_COMMAND)),
            Self::Answer(tag, Brief::Code(code)) => Some((tag, Response::Code(code))),
        }
    }
}

/// How many bytes a finished command has for the initiator, if any. That can be fewer than its
/// buffer holds, and the rest must not leave the target.
#[inline]
pub(super) fn data_in_len(command: &Command) -> Option<u32> {
    match command.outcome() {
        Outcome::DataIn(len) if !command.is_write() => Some(len.min(command.len())),
        _ => None,
    }
    .filter(|&len| len > 0)
}

pub(super) struct Transmitter {
    /// Each job and each fetch stands for a credit, so neither list can overflow.
    jobs: Fifo<Job>,
    /// How far the first job's transfer has come, once that job has been started.
    cursor: Option<Cursor>,
    pub(super) fetching: Fifo<Fetching>,
    /// A credit counts as returned only once its response is posted. Otherwise an initiator that
    /// never receives could make `jobs` grow.
    pub(super) credits: Credits,
    max_response_len: u32,
    channel: u32,
}

impl Transmitter {
    pub(super) fn new(channel: u32, credits: u32, max_response_len: u32) -> Result<Self> {
        Ok(Self {
            jobs: Fifo::new(credits as usize)?,
            cursor: None,
            fetching: Fifo::new(credits as usize)?,
            credits: Credits::new(credits),
            max_response_len,
            channel,
        })
    }

    #[inline]
    pub(super) fn queue(&mut self, job: Job) -> Result {
        self.jobs.push(job)
    }

    /// Stages jobs on `qp`. False if some have to wait for room.
    #[inline]
    pub(super) fn run(
        &mut self,
        qp: &mut QueuePair<()>,
        stock: &mut Stock,
        counters: &mut Counters<u64>,
    ) -> Result<bool> {
        while let Some(job) = self.jobs.front_mut() {
            let cursor = match &mut self.cursor {
                Some(cursor) => cursor,
                None if !qp.can_begin() => return Ok(false),
                unstarted @ None => {
                    let mut cursor = Cursor::new(0);
                    if let Some((op, buffer, len)) = job.take_transfer() {
                        qp.begin(op, buffer, len)?;
                        cursor = Cursor::new(len);
                    }
                    unstarted.insert(cursor)
                }
            };

            let descriptors = job.descriptors();
            while let Some(range) = cursor.peek(descriptors) {
                match qp.transfer(range.address, range.key, range.len)? {
                    0 => return Ok(false),
                    done => cursor.advance(descriptors, done),
                }
                if cursor.peek(descriptors).is_none() {
                    qp.end(())?;
                }
            }

            if let Some((tag, response)) = job.response() {
                let compose = |out: &mut [u8; response::MAX_LEN]| {
                    let credits = self.credits.grant();
                    trace::response(self.channel, tag, response.result(), credits);
                    response.encode(tag, credits, self.max_response_len, out)
                };
                if !qp.send(compose)? {
                    return Ok(false);
                }
                counters.errors = counters
                    .errors
                    .wrapping_add((response.result() != scsi::GOOD).into());
            }

            self.cursor = None;
            match self.jobs.pop() {
                Some(Job::FetchTable(command, _)) => {
                    self.fetching.push(Fetching::Table(command))?
                }
                Some(Job::FetchData(command)) => self.fetching.push(Fetching::Data(command))?,
                Some(Job::Respond(command)) => stock.recycle(command),
                Some(Job::Answer(..)) | None => (),
            }
        }
        Ok(true)
    }
}
