// SPDX-License-Identifier: GPL-2.0

//! Which host's command a device gets next, while commands wait for its threads.
//!
//! The host that has the fewest commands inside the device goes first. So busy hosts have equal
//! numbers there, whatever their commands cost, and a quiet one waits only for the next free thread.

/// What one host has of one device.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Share {
    /// Its commands in threads of the pool.
    pub(crate) pooled: u32,
    /// Those that its channels execute themselves.
    pub(crate) inline: u32,
    /// When it last got a thread. A later turn has a higher number.
    pub(crate) last_turn: u64,
}

impl Share {
    /// That of a host that has nothing at the device, which has given `turns` so far. It ranks behind
    /// the hosts that wait, or those that send one command at a time would keep the others out.
    pub(crate) fn new(turns: u64) -> Self {
        Self {
            last_turn: turns,
            ..Self::default()
        }
    }

    pub(crate) fn active(self) -> u32 {
        self.pooled.saturating_add(self.inline)
    }

    /// Of the hosts that have a waiting command, the one with the least of this is next.
    pub(crate) fn rank(self) -> (u32, u64) {
        (self.active(), self.last_turn)
    }

    /// Whether another channel of this host may enter the device itself, while `others` wait. Up to
    /// their share the pool makes up for that, and beyond it more channels would be a gain.
    pub(crate) fn may_go_inline(self, mut others: impl Iterator<Item = Self>) -> bool {
        self.inline == 0 || others.all(|other| self.inline < other.active())
    }
}
