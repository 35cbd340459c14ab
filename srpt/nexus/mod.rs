// SPDX-License-Identifier: GPL-2.0

//! What others may know of a channel, and the channels of one initiator on one port.

mod channel_info;
mod fence;

pub(crate) use self::{
    channel_info::{
        ChannelInfo,
        Chore,
        CloseReason,
        Identity, //
    },
    fence::{
        Fence,
        Nexus, //
    }, //
};
