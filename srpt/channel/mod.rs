// SPDX-License-Identifier: GPL-2.0

//! An RDMA channel, and the path of its requests.

#[expect(clippy::module_inception)]
mod channel;
mod poll;
mod queue;
mod range_locks;
mod send;
mod session;
#[cfg(CONFIG_KUNIT = "y")]
mod tests;
mod tmr;
mod wait_list;

pub(crate) use self::channel::Channel;
