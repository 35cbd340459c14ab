// SPDX-License-Identifier: GPL-2.0

//! The RDMA stack, as the accepting side of reliable connections needs it.
//!
//! Every object here holds a [`Device`], and removal of the adapter waits for the last of those.
//! So no verb can reach an adapter that is gone.

mod ah;
mod buffer;
mod client;
mod cm;
mod cm_id;
mod device;
mod dma;
mod handover;
mod listener;
mod mad;
mod qp;
mod receive;
mod ring;
mod rw;
mod send;
mod zeroable;

pub(crate) use self::{
    buffer::{
        DataBuffer,
        Payload,
        Urgency, //
    },
    client::{
        Client,
        Registration, //
    },
    cm::{
        ConnectRequest,
        Origin, //
    },
    device::{
        Device,
        EventHandler,
        PortAddress,
        PortEvent, //
    },
    handover::{
        Handover,
        Progress, //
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
