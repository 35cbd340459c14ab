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

use super::channel_info::ChannelInfo;
use crate::{
    bindings::kext::memory::NoIo,
    srpt::{
        backstore::Waker,
        policy::fence::Access,
        proto::state::State, //
    }, //
};

struct Entry {
    info: Arc<ChannelInfo>,
    /// What its commands in the backends may still change. Unknown until it has been disconnected.
    dirty_devices: Option<KVec<u64>>,
    wake: Waker,
    is_waiting: bool,
}

#[pin_data]
pub(crate) struct Nexus {
    /// Oldest first. `io_work` takes this lock, so nothing waits for I/O under it.
    #[pin]
    entries: Mutex<KVVec<Entry>>,
}

impl Nexus {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { entries <- new_mutex!(KVVec::new()), }),
            GFP_KERNEL,
        )
    }

    /// `wake` is called when a command that had to wait should ask again.
    pub(crate) fn join(self: &Arc<Self>, info: &Arc<ChannelInfo>, wake: Waker) -> Result<Fence> {
        let entry = Entry {
            info: info.clone(),
            dirty_devices: None,
            wake,
            is_waiting: false,
        };
        let _no_io = NoIo::enter();
        self.entries.lock().push(entry, GFP_KERNEL)?;
        Ok(Fence {
            nexus: self.clone(),
            id: info.id,
            is_up: true,
        })
    }
}

/// A channel's entry in its [`Nexus`], until its last command has ended. It holds the channel's
/// commands back while an older, closing channel may still write to their device.
pub(crate) struct Fence {
    nexus: Arc<Nexus>,
    id: u32,
    /// False once no channel that the login left behind has a write any more.
    is_up: bool,
}

impl Fence {
    #[inline]
    pub(crate) fn is_up(&self) -> bool {
        self.is_up
    }

    /// Whether a command for `device` has to wait. If so, the channel will be woken.
    pub(crate) fn must_wait(&mut self, access: Access, device: u64) -> bool {
        if !self.is_up {
            return false;
        }
        let (mut is_up, mut must_wait) = (false, false);
        for entry in &mut *self.nexus.entries.lock() {
            if entry.info.id == self.id {
                entry.is_waiting |= must_wait;
                break;
            }
            let dirty_devices = entry.dirty_devices.as_deref();
            if entry.info.state() == State::Closing && !matches!(dirty_devices, Some([])) {
                is_up = true;
                must_wait |= access.must_wait(device, dirty_devices);
            }
        }
        self.is_up = is_up;
        must_wait
    }

    /// Tells the later channels what this one, which is closing, may still change. If there is no
    /// memory for that, they keep to what they knew.
    pub(crate) fn report(&self, dirty_devices: impl Iterator<Item = u64> + Clone) {
        let Ok(mut list) = KVec::with_capacity(dirty_devices.clone().count(), GFP_KERNEL) else {
            return;
        };
        dirty_devices.for_each(|dirty_device| _ = list.push_within_capacity(dirty_device));
        self.change(|entries, index| {
            if let Some(entry) = entries.get_mut(index) {
                entry.dirty_devices = Some(list);
            }
        });
    }

    /// Calls `change` with the index of this channel, and wakes those that wait.
    fn change(&self, change: impl FnOnce(&mut KVVec<Entry>, usize)) {
        let mut entries = self.nexus.entries.lock();
        if let Some(index) = entries.iter().position(|entry| entry.info.id == self.id) {
            change(&mut entries, index);
        }
        for entry in entries.iter_mut().filter(|entry| entry.is_waiting) {
            entry.is_waiting = false;
            (entry.wake)();
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let mut left = None;
        self.change(|entries, index| left = entries.remove(index).ok());
    }
}
