// SPDX-License-Identifier: GPL-2.0

//! What debugfs shows: commands by ACL and LUN, commands in flight, and memory.

mod inflight;
mod lun;
mod memory;

pub(crate) use self::{
    inflight::{
        InflightSlot,
        InflightTable,
        Leg,
        SlotSet,
        STUCK_SECONDS, //
    },
    lun::{
        AclStats,
        AclStatsMap,
        ChannelStats,
        Count,
        IoStats, //
    },
    memory::{
        MemCharge,
        MemCounter, //
    }, //
};
