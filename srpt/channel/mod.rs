// SPDX-License-Identifier: GPL-2.0

//! An RDMA channel, and the path of its commands.
//!
//! `channel.rs` has the work items, and `poll.rs` the loop that they run. `queue.rs` takes a command
//! from its receive completion to LIO (`session.rs`), and from there to its response (`send.rs`).

mod attention;
#[expect(clippy::module_inception)]
mod channel;
mod direct;
mod poll;
mod queue;
mod range_locks;
mod request;
mod send;
mod session;
mod throttle;
mod tmr;
mod wait_list;

pub(crate) use self::channel::Channel;
