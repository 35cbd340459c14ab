// SPDX-License-Identifier: GPL-2.0

//! The commands that wait for the threads of one device, by host.

use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*, //
};

use super::ioctx::{
    ExecutableCmd,
    ExecutableList, //
};
use crate::{
    bindings::{
        lio::SeDeviceId,
        scsi::TaskAttribute, //
    },
    srpt::policy::turns::Share, //
};

/// It exists while the host has a command waiting or inside the device.
struct HostQueue {
    host: u32,
    share: Share,
    waiting: ExecutableList,
}

/// It exists while the device has a thread.
pub(super) struct DeviceQueue {
    pub(super) backend: SeDeviceId,
    /// Tells it from an earlier queue of the same device.
    pub(super) serial: u64,
    /// Never zero once `BackendPool::queues` is unlocked, so a command that waits always gets its turn.
    pub(super) threads: u32,
    /// It has room for at least one.
    hosts: KVec<HostQueue>,
    /// How many commands have been taken out.
    turns: u64,
}

impl DeviceQueue {
    /// Like all methods, this does not wait for memory.
    pub(super) fn new(backend: SeDeviceId, serial: u64) -> Option<Self> {
        Some(Self {
            backend,
            serial,
            threads: 0,
            hosts: KVec::with_capacity(1, GFP_ATOMIC | __GFP_NOWARN).ok()?,
            turns: 0,
        })
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.hosts.iter().any(|it| !it.waiting.is_empty())
    }

    /// The index of the queue for `cmd`. If memory is short, that is another host's.
    fn open(&mut self, cmd: &ExecutableCmd) -> usize {
        // A passed-through device gets the commands of all hosts in order.
        let host = match self.backend.passes_through {
            true => 0,
            false => cmd.info.host_id(),
        };
        self.hosts
            .iter()
            .position(|it| it.host == host)
            .unwrap_or_else(|| {
                let queue = HostQueue {
                    host,
                    share: Share::new(self.turns),
                    waiting: ExecutableList::new(),
                };
                let _ = self.hosts.push(queue, GFP_ATOMIC | __GFP_NOWARN);
                self.hosts.len().saturating_sub(1)
            })
    }

    /// Changes the share of `host`, and forgets it if it has nothing left.
    fn update(&mut self, host: u32, change: impl FnOnce(&mut Share)) {
        let mut hosts = self.hosts.iter_mut().enumerate();
        if let Some((index, queue)) = hosts.find(|(_, it)| it.host == host) {
            change(&mut queue.share);
            if queue.share.active() == 0 && queue.waiting.is_empty() {
                let _ = self.hosts.remove(index);
            }
        }
    }

    /// HEAD OF QUEUE passes only the commands of its own host.
    pub(super) fn push(&mut self, cmd: ExecutableCmd) {
        let index = self.open(&cmd);
        let is_first =
            cmd.task.attribute == TaskAttribute::HeadOfQueue && !self.backend.passes_through;
        match self.hosts.get_mut(index) {
            Some(queue) if is_first => queue.waiting.push_front(cmd),
            Some(queue) => queue.waiting.push_back(cmd),
            None => (),
        }
    }

    /// The command whose turn it is, and the host to pass to [`DeviceQueue::leave_pooled`] afterwards.
    pub(super) fn pop(&mut self) -> Option<(u32, ExecutableCmd)> {
        let waiting = self.hosts.iter_mut().filter(|it| !it.waiting.is_empty());
        let queue = waiting.min_by_key(|it| it.share.rank())?;
        self.turns += 1;
        queue.share.pooled += 1;
        queue.share.last_turn = self.turns;
        Some((queue.host, queue.waiting.pop()?))
    }

    pub(super) fn leave_pooled(&mut self, host: u32) {
        self.update(host, |share| share.pooled -= 1);
    }

    /// If `io_work` may execute `cmd` itself, the host to pass to [`DeviceQueue::leave_inline`].
    pub(super) fn enter_inline(&mut self, cmd: &ExecutableCmd) -> Option<u32> {
        let index = self.open(cmd);
        let HostQueue { host, share, .. } = *self.hosts.get(index)?;
        let others = self
            .hosts
            .iter()
            .filter(|it| it.host != host && !it.waiting.is_empty());
        share.may_go_inline(others.map(|it| it.share)).then(|| {
            self.update(host, |share| share.inline += 1);
            host
        })
    }

    pub(super) fn leave_inline(&mut self, host: u32) {
        self.update(host, |share| share.inline -= 1);
    }

    /// Moves the waiting commands that `select` chooses to the back of `to`.
    pub(super) fn move_to(
        &mut self,
        to: &mut ExecutableList,
        mut select: impl FnMut(&mut ExecutableCmd) -> bool,
    ) {
        self.hosts.retain(|queue| {
            queue.waiting.move_to(to, &mut select);
            queue.share.active() > 0 || !queue.waiting.is_empty()
        });
    }
}
