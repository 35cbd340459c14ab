// SPDX-License-Identifier: GPL-2.0

//! What a request needs from the send queue, and what comes back from there.

use super::{
    ioctx::{
        self,
        data_in_len,
        Ioctx, //
    },
    pool::Account,
    transmit::Errand, //
};
use crate::{
    bindings::rdma::{
        DataBuffer,
        Op,
        QueuePair, //
    },
    srpt::proto::{
        response::{
            Response,
            ResponseCode, //
        },
        transfer::Descriptor,
        wire::Tag, //
    }, //
};

/// An answer that needs no memory.
#[derive(Clone, Copy)]
pub(super) enum Brief {
    Status(u8),
    BadCommand,
    NoSuchLun,
    Code(ResponseCode),
}

pub(super) enum Job {
    /// Read the descriptor table into this buffer.
    FetchTable(Ioctx, Option<DataBuffer>),
    /// Read the data of a write.
    FetchData(Ioctx),
    /// Write the data of a read, if there is any, and send the response.
    Respond(Ioctx),
    Answer(Tag, Brief),
}

/// What travels with a buffer while the queue pair has it.
pub(super) enum Ticket {
    Table(Ioctx),
    DataOut(Ioctx),
    DataIn(Account),
}

impl Errand<QueuePair<Ticket>> for Job {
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
    fn write_ticket(&self) -> Ticket {
        Ticket::DataIn(match self {
            Self::Respond(ioctx) => ioctx.account,
            _ => None,
        })
    }

    #[inline]
    fn into_read_ticket(self) -> Option<Ticket> {
        match self {
            Self::FetchTable(ioctx, _) => Some(Ticket::Table(ioctx)),
            Self::FetchData(ioctx) => Some(Ticket::DataOut(ioctx)),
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
            Self::Respond(ref ioctx) => Some((ioctx.task.tag, ioctx::response(ioctx))),
            Self::Answer(tag, Brief::Status(status)) => Some((tag, Response::bare(status))),
            Self::Answer(tag, Brief::BadCommand) => Some((tag, Response::BAD_COMMAND)),
            Self::Answer(tag, Brief::NoSuchLun) => Some((tag, Response::NO_SUCH_LUN)),
            Self::Answer(tag, Brief::Code(code)) => Some((tag, Response::Code(code))),
        }
    }
}
