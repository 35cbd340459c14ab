// SPDX-License-Identifier: GPL-2.0

//! The fabric side of the SCSI target core, LIO.

mod amend;
mod attribute;
mod backend;
mod command;
mod disk;
mod fabric;
mod header;
mod inbox;
mod internal;
mod lock;
mod mapping;
mod member;
mod owner;
mod quirks;
mod ready;
mod reservation;
mod session;
mod task;
mod tpg;

pub(crate) use self::{
    attribute::{
        place,
        Attribute,
        Attributes, //
    },
    backend::{
        Backend,
        Unit, //
    },
    command::SeCmd,
    disk::{
        Caching,
        Disk,
        MappedLun, //
    },
    fabric::{
        FabricModule,
        FabricOwner, //
    },
    inbox::SessionEvent,
    internal::{
        Blocks,
        Internal, //
    },
    owner::{
        Fabric,
        Wwn, //
    },
    ready::{
        Ready,
        ReadyQueue, //
    },
    session::{
        Delivery,
        Session, //
    },
    task::{
        Direction,
        Failure,
        Outcome,
        Residual,
        Task,
        TaskAttribute,
        Tmf,
        TmfResponse, //
    },
    tpg::{
        Registrant,
        Tpg, //
    }, //
};
