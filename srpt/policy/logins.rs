// SPDX-License-Identifier: GPL-2.0

//! Whether there is room for another channel.
//!
//! A login is not counted against the channels that are leaving, because they are
//! closing or because it replaces them. So a host that has crashed can return to a full port. A
//! stuck backend keeps channels from going, so each limit has a hard one at twice its size.

/// A port's channels, as one login sees them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChannelCounts {
    pub(crate) all: usize,
    /// The channels that are neither closing nor replaced by this login.
    pub(crate) staying: usize,
    /// Those of `staying` that are not established yet.
    pub(crate) connecting: usize,
    /// The memory of the channels that are not `staying`.
    pub(crate) leaving_bytes: usize,
}

impl ChannelCounts {
    pub(crate) fn has_room(&self, max_channels: usize) -> bool {
        self.staying < max_channels && self.all < max_channels.saturating_mul(2)
    }

    /// Whether a channel of `bytes` keeps all channels, which now have `taken` bytes, within a
    /// quarter of the `machine`. The first channel always does.
    pub(crate) fn has_memory(&self, bytes: usize, taken: usize, machine: usize) -> bool {
        let after = taken.saturating_add(bytes);
        let fits = after.saturating_sub(self.leaving_bytes) <= machine / 4;
        taken <= self.leaving_bytes.min(bytes) || fits && after <= machine / 2
    }
}
