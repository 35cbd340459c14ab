// SPDX-License-Identifier: GPL-2.0

//! The fabric side of the SCSI target core, LIO.

mod attribute;
mod backend;
mod command;
mod fabric;
mod header;
mod inbox;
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
    fabric::{
        FabricModule,
        FabricOwner, //
    },
    inbox::SessionEvent,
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
