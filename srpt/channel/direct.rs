// SPDX-License-Identifier: GPL-2.0

//! The response to a channel's only command, sent from that command's completion.
//!
//! A disk completes in an interrupt, and waking `io_work` from there costs more than all else that
//! the command takes. So `io_work` lends the [`Queue`] out when it goes idle with one command in LIO.
//! With more, it keeps the queue, so that responses still share a post.
//!
//! [`LentQueue::respond`] runs in any context. It first checks that nothing on its way would sleep,
//! allocate, free, or wait for a lock that is taken with interrupts on. Otherwise it leaves the command
//! to `io_work`.

use core::mem;

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        new_spinlock,
        SpinLock, //
    }, //
};

use super::queue::Queue;
use crate::{
    bindings::rdma::Payload,
    srpt::{
        cmd::{
            data_in_len,
            CmdPool,
            Ioctx, //
        },
        proto::state::State, //
    }, //
};

/// Without SMP, `spin_trylock()` succeeds even in an interrupt of the lock's holder.
const CAN_TRY_LOCKS: bool = cfg!(CONFIG_SMP);

/// The place of a queue that `io_work` has lent out.
#[pin_data]
pub(super) struct LentQueue {
    /// An interrupt only tries this lock, so others take it with interrupts on.
    #[pin]
    queue: SpinLock<Option<KBox<Queue>>>,
}

impl LentQueue {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self { queue <- new_spinlock!(None), })
    }

    /// Moves the queue from `home`, if it has armed its events and waits for just one command.
    #[inline]
    pub(super) fn lend(&self, home: &mut Option<KBox<Queue>>) {
        if CAN_TRY_LOCKS && home.as_ref().is_some_and(|queue| queue.awaits_only_one()) {
            mem::swap(&mut *self.queue.lock(), home);
        }
    }

    /// Moves the queue back to `home`, if it has been lent out.
    #[inline]
    pub(super) fn take_back(&self, home: &mut Option<KBox<Queue>>) {
        if home.is_none() {
            mem::swap(&mut *self.queue.lock(), home);
        }
    }

    /// Answers the command that LIO has just released. False if `io_work` has to run.
    pub(super) fn respond(&self) -> bool {
        let mut queue = CAN_TRY_LOCKS.then(|| self.queue.try_lock()).flatten();
        let queue = queue.as_deref_mut().and_then(Option::as_mut);
        queue.is_some_and(|queue| queue.respond_directly())
    }
}

impl Queue {
    #[inline]
    fn awaits_only_one(&self) -> bool {
        self.session.has_only_one()
            && self.wait_list.is_empty()
            && self.send_list.is_empty()
            && self.tmrs.is_empty()
    }

    #[inline(never)]
    fn respond_directly(&mut self) -> bool {
        if !self.info.is(State::Live) || !self.send_list.is_empty() || !self.qp.has_room_for_two() {
            return false;
        }
        let buffers = &self.buffers;
        let frees_nothing = |ioctx: &mut Ioctx| {
            let is_sent = data_in_len(ioctx) > 0;
            CmdPool::keeps_all_of(ioctx)
                && match ioctx.buffer() {
                    Payload::Pages(buffer) => is_sent || buffers.has_room_for(buffer),
                    Payload::Immediate(_) | Payload::None => true,
                }
        };
        let Some(ioctx) = self.session.take_success(frees_nothing) else {
            return false;
        };
        // `io_work` meets a failure of the queue pair again, in its next post.
        let success = Some(data_in_len(&ioctx));
        let is_posted =
            self.queue_response(ioctx, success).is_ok() && self.qp.post_staged().is_ok();
        self.publish_credits();
        // `ChannelInfo::note_idle_buffers` can sleep.
        let is_noted = !self.has_unused_buffers() || self.info.has_idle_buffers.load(Relaxed);
        is_posted && is_noted && self.send_list.is_empty()
    }
}
