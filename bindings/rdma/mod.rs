// SPDX-License-Identifier: GPL-2.0

//! The RDMA stack, as the accepting side of reliable connections needs it.
//!
//! Every object here holds a [`Device`], and removal of the adapter waits for the last of those.
//! So no verb can reach an adapter that is gone.

mod ah;
mod buffer;
mod client;
mod cm;
mod device;
mod dma;
mod listener;
mod mad;
mod qp;
mod receive;
mod ring;
mod rw;
mod send;

pub(crate) use self::{
    buffer::{
        DataBuffer,
        Payload, //
    },
    client::{
        Client,
        Registration, //
    },
    cm::{
        CmEvent,
        CmId,
        ConnectRequest,
        Origin, //
    },
    device::{
        Device,
        EventHandler,
        PortAddress,
        PortEvent, //
    },
    listener::Listener,
    mad::MadAgent,
    qp::{
        Fault,
        QpEvent,
        QpSizes,
        QueuePair, //
    },
    receive::Receives,
    ring::Srq,
    send::Op, //
};
