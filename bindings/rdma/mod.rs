// SPDX-License-Identifier: GPL-2.0

//! RDMA verbs and connection management, for the passive side of reliable connections.
//!
//! Every object on an adapter holds a [`Device`], and removal of the adapter waits for the last of
//! those. So no verb can reach an adapter that is gone.

mod accounting;
mod address;
mod ah;
mod bounce;
mod buffer;
mod client;
mod cm;
mod cm_id;
mod connection;
mod cq;
mod device;
mod dim;
mod dma;
mod listener;
mod mad;
mod mr_pool;
mod payload;
mod ping;
mod qp;
mod receive;
mod receive_layout;
mod ring;
mod send;
mod srq;
mod wr;
mod zeroable;

pub(crate) use self::{
    address::PortAddress,
    buffer::{
        AllocMode,
        DataBuffer, //
    },
    client::{
        Client,
        Registration, //
    },
    cm::{
        ConnectRequest,
        Origin, //
    },
    connection::{
        CmConnection,
        CmState, //
    },
    cq::WcStatus,
    device::{
        Device,
        DeviceEvent,
        EventHandler, //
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
    receive_layout::ReceiveCaches,
    srq::Srq,
    wr::RdmaOp, //
};
