// SPDX-License-Identifier: GPL-2.0

//! What the channels of one host share, on whichever ports: its memory, and its limit.

mod limiter;
mod table;

pub(super) use self::{
    limiter::{
        DepthPermit,
        Host, //
    },
    table::{
        HostRef,
        Hosts, //
    }, //
};
