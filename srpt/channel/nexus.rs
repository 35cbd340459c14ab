// SPDX-License-Identifier: GPL-2.0

//! The channels of one initiator on one port, so that no write of an old one lands late.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use super::status::Status;
use crate::{
    bindings::kext::memory::NoIo,
    srpt::{
        backstore::Waker,
        proto::state::State,
        rules::fence::Access, //
    }, //
};

struct Member {
    channel: Arc<Status>,
    /// What its commands in the backends may still change. Unknown until it has been disconnected.
    footprints: Option<KVec<u64>>,
    wake: Waker,
    is_waiting: bool,
}

#[pin_data]
pub(crate) struct Nexus {
    /// Oldest first. Workers take this lock, so nothing waits for I/O under it.
    #[pin]
    members: Mutex<KVVec<Member>>,
}

impl Nexus {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { members <- new_mutex!(KVVec::new()), }),
            GFP_KERNEL,
        )
    }

    /// `wake` is called when a command that had to wait should ask again.
    pub(super) fn join(self: &Arc<Self>, channel: &Arc<Status>, wake: Waker) -> Result<Fence> {
        let member = Member {
            channel: channel.clone(),
            footprints: None,
            wake,
            is_waiting: false,
        };
        let _no_io = NoIo::enter();
        self.members.lock().push(member, GFP_KERNEL)?;
        Ok(Fence {
            nexus: self.clone(),
            channel: channel.id,
            is_up: true,
        })
    }
}

/// A channel's membership of its [`Nexus`], until its last command has ended.
pub(super) struct Fence {
    nexus: Arc<Nexus>,
    channel: u32,
    /// False once no channel that the login left behind has a write any more.
    is_up: bool,
}

impl Fence {
    #[inline]
    pub(super) fn is_up(&self) -> bool {
        self.is_up
    }

    /// Whether a command for `device` has to wait. If so, the channel will be woken.
    pub(super) fn holds(&mut self, access: Access, device: u64) -> bool {
        if !self.is_up {
            return false;
        }
        let (mut is_up, mut holds) = (false, false);
        for member in &mut *self.nexus.members.lock() {
            if member.channel.id == self.channel {
                member.is_waiting |= holds;
                break;
            }
            let footprints = member.footprints.as_deref();
            if member.channel.state() == State::Closing && !matches!(footprints, Some([])) {
                is_up = true;
                holds |= access.must_wait(device, footprints);
            }
        }
        self.is_up = is_up;
        holds
    }

    /// Tells the later channels what this one, which is closing, may still change. If there is no
    /// memory for that, they keep to what they knew.
    pub(super) fn report(&self, footprints: impl Iterator<Item = u64> + Clone) {
        let Ok(mut list) = KVec::with_capacity(footprints.clone().count(), GFP_KERNEL) else {
            return;
        };
        footprints.for_each(|footprint| _ = list.push_within_capacity(footprint));
        self.change(|members, index| {
            if let Some(member) = members.get_mut(index) {
                member.footprints = Some(list);
            }
        });
    }

    /// Calls `change` with the index of this channel, and wakes those that wait.
    fn change(&self, change: impl FnOnce(&mut KVVec<Member>, usize)) {
        let mut members = self.nexus.members.lock();
        if let Some(index) = members
            .iter()
            .position(|member| member.channel.id == self.channel)
        {
            change(&mut members, index);
        }
        for member in members.iter_mut().filter(|member| member.is_waiting) {
            member.is_waiting = false;
            (member.wake)();
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let mut left = None;
        self.change(|members, index| left = members.remove(index).ok());
    }
}
