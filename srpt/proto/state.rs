// SPDX-License-Identifier: GPL-2.0

//! A channel's state, and its flow control.

/// Where a channel is in its life. It only ever moves down this list.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum State {
    /// The login was accepted, and the initiator has yet to confirm.
    Connecting,
    Live,
    /// No more requests are served, and resources are being released.
    Closing,
}

impl State {
    /// The inverse of `state as u32`.
    pub(crate) fn from_raw(raw: u32) -> Self {
        match raw {
            0 => Self::Connecting,
            1 => Self::Live,
            _ => Self::Closing,
        }
    }

    /// Whether a channel in this state may move to `next`.
    pub(crate) fn may_become(self, next: Self) -> bool {
        self < next
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Live => "live",
            Self::Closing => "closing",
        }
    }
}

/// The request limit of one channel.
///
/// Each request costs the initiator a credit, and a response gives it back. A command that ends
/// without a response leaves its credit for the next response to carry, since some initiators
/// cannot handle `SRP_CRED_REQ`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Credits {
    held: u32,
    /// Negative while responses still have to keep credits back.
    owed: i32,
    withheld: u32,
}

impl Credits {
    pub(crate) fn new(limit: u32) -> Self {
        Self {
            held: limit,
            owed: 0,
            withheld: 0,
        }
    }

    /// How many more requests the initiator may send.
    pub(crate) fn held(&self) -> u32 {
        self.held
    }

    /// Counts `requests` that arrived. False if the initiator had no credit for them.
    #[must_use]
    pub(crate) fn spend(&mut self, requests: u32) -> bool {
        let left = self.held.checked_sub(requests);
        self.held = left.unwrap_or(0);
        left.is_some()
    }

    /// Counts a request that will get no response.
    pub(crate) fn defer(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// Lowers the request limit to `count` below that of the login, or raises it to that. SRP cannot
    /// take a credit away, so this takes effect with the next responses.
    pub(crate) fn withhold(&mut self, count: u32) {
        let change = self.withheld.wrapping_sub(count) as i32;
        (self.owed, self.withheld) = (self.owed.saturating_add(change), count);
    }

    /// Counts a response that is being sent, and returns its request limit delta.
    #[inline(always)]
    pub(crate) fn grant(&mut self) -> u32 {
        let mut delta = core::mem::take(&mut self.owed).wrapping_add(1);
        if delta <= 0 {
            // An initiator needs one credit for task management.
            let least = i32::from(self.held == 0);
            (self.owed, delta) = (delta.saturating_sub(least), least);
        }
        self.held = self.held.wrapping_add(delta as u32);
        delta as u32
    }
}
