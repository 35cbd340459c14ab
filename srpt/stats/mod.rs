// SPDX-License-Identifier: GPL-2.0

//! What debugfs shows: commands by ACL and LUN, commands in flight, and memory.

mod inflight;
mod lun;
mod memory;

pub(crate) use self::{
    inflight::{
        InflightSlot,
        InflightTable,
        STUCK_SECONDS, //
    },
    lun::{
        AclStats,
        AclStatsMap,
        ByteCounts,
        ChannelStats,
        Count,
        IoStats,
        StatsKey, //
    },
    memory::{
        MemCharge,
        MemCounter, //
    }, //
};
