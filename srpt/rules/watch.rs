// SPDX-License-Identifier: GPL-2.0

//! When to probe a quiet initiator, and when to give up on it.

/// What to do after a round of housekeeping.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Wait,
    Probe,
    GiveUp,
}

/// What earlier rounds have seen of one channel.
#[derive(Default)]
pub(crate) struct Watch {
    completions: usize,
    /// When that count was first seen, or else when the probe was asked for, in seconds.
    since: u64,
    is_probing: bool,
}

impl Watch {
    /// Each completion is a sign of life. A third of `timeout` without one leads to a probe, and a
    /// further half to the end, which leaves time for the gaps between rounds. Zero turns both off.
    pub(crate) fn round(&mut self, now: u64, completions: usize, timeout: u32) -> Verdict {
        let quiet = now.saturating_sub(self.since);
        let (verdict, is_probing) = match self.is_probing {
            _ if completions != self.completions || timeout == 0 => (Verdict::Wait, false),
            false if quiet >= u64::from(timeout / 3) => (Verdict::Probe, true),
            true if quiet >= u64::from(timeout / 2) => return Verdict::GiveUp,
            _ => return Verdict::Wait,
        };
        *self = Self {
            completions,
            since: now,
            is_probing,
        };
        verdict
    }
}
