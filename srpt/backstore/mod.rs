// SPDX-License-Identifier: GPL-2.0

//! What all channels share about a backstore: the order of its writes, its write errors and its size.

mod capacity;
mod range;
mod state;
mod writeback;

pub(super) use self::{
    range::{
        Busy,
        Waker, //
    },
    state::{
        Backstore,
        BackstoreCache,
        Backstores,
        RangeLock, //
    },
    writeback::{
        HostPath,
        Loss, //
    }, //
};
