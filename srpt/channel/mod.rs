// SPDX-License-Identifier: GPL-2.0

//! An RDMA channel, and the path of its requests.

mod handle;
mod ioctx;
mod pool;
mod status;
mod transmit;
mod worker;

pub(super) use self::{
    handle::Channel,
    status::{
        CloseReason,
        Identity,
        Trim, //
    }, //
};
