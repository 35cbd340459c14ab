// SPDX-License-Identifier: GPL-2.0

//! The fabric side of the SCSI target core, LIO.

mod attribute;
mod command;
mod fabric;
mod reservation;
mod session;
mod tpg;

pub(crate) use self::{
    attribute::{
        place,
        Attribute,
        Attributes, //
    },
    command::{
        Command,
        Direction,
        Outcome,
        Residual,
        Task,
        TaskAttribute,
        Tmf,
        TmfResponse, //
    },
    fabric::{
        Fabric,
        Registration,
        Wwn, //
    },
    reservation::{
        FullStatus,
        Registrant, //
    },
    session::{
        Session,
        SessionEvent, //
    },
    tpg::Tpg, //
};
