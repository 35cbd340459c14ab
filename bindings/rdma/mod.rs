// SPDX-License-Identifier: GPL-2.0

//! The RDMA stack, as the accepting side of reliable connections needs it.
//!
//! Every object here holds a [`Device`], and removal of the adapter waits for the last of those.
//! So no verb can reach an adapter that is gone.

mod address;
mod ah;
mod bounce;
mod buffer;
mod chain;
mod client;
mod cm;
mod cm_id;
mod cq;
mod device;
mod dma;
mod handover;
mod ledger;
mod listener;
mod mad;
mod payload;
mod ping;
mod qp;
mod receive;
mod region;
mod ring;
mod send;
mod wr;
mod zeroable;

pub(crate) use self::{
    address::PortAddress,
    buffer::{
        DataBuffer,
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
    cq::Fault,
    device::{
        Device,
        DeviceEvent,
        EventHandler, //
    },
    handover::{
        Handover,
        Progress, //
    },
    listener::Listener,
    mad::MadAgent,
    payload::Payload,
    qp::{
        QpEvent,
        QpSizes,
        QueuePair, //
    },
    receive::Receives,
    ring::Srq,
    wr::Op, //
};
