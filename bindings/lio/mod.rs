// SPDX-License-Identifier: GPL-2.0

//! The fabric side of the SCSI target core, LIO.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

mod attribute;
mod backend;
mod command;
mod disk;
mod dynamic;
mod events;
mod executable;
mod fabric;
mod fixup;
mod header;
mod internal;
mod lock;
mod mapping;
mod owner;
mod pr_out;
mod quirks;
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
        LunInfo, //
        SeDeviceId,
    },
    command::SeCmd,
    disk::{
        Caching,
        Disk,
        MappedLun, //
    },
    events::SessionEvent,
    executable::{
        ExecutableCmd,
        ExecutableList, //
    },
    fabric::{
        FabricModule,
        FabricOwner, //
    },
    internal::{
        Blocks,
        InternalCmd, //
    },
    owner::{
        Fabric,
        Wwn, //
    },
    session::{
        CmdEvent,
        Session, //
    },
    task::{
        Failure,
        Outcome,
        Task,
        TmfResponse, //
    },
    tpg::{
        Registrant,
        Tpg, //
    }, //
};
