// SPDX-License-Identifier: GPL-2.0

//! How many of a channel's credits the target keeps back.
//!
//! An initiator's time-out runs from when it sends a command, and not while it waits for a credit. So
//! the part of a queue that a limit would hold for too long has to stay on the host. Times are in
//! microseconds.

/// While commands wait less than this, credits are given back.
const SHORT_WAIT: u64 = 5_000_000;
/// A command that would wait longer is answered with BUSY, if [`Window::may_refuse`].
pub(crate) const LONG_WAIT: u64 = 10_000_000;
/// One that has waited this long costs its credit all the same.
const TOO_LONG: u64 = 12_000_000;
/// No limit holds a command for longer. Linux's time-out is 30 seconds.
pub(crate) const MAX_WAIT: u64 = 15_000_000;
/// For how long after its first lost credit a channel can get BUSY.
pub(crate) const BUSY_PERIOD: u64 = 30_000_000;
/// One for a command, and one for task management.
pub(crate) const MIN_CREDITS: u32 = 2;

/// Fits a channel's request limit to its host's limit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    /// The most that can be withheld.
    spare: u32,
    withheld: u32,
    /// When `withheld` left zero.
    since: u64,
}

impl Window {
    pub(crate) fn new(credits: u32) -> Self {
        Self {
            spare: credits.saturating_sub(MIN_CREDITS),
            withheld: 0,
            since: 0,
        }
    }

    pub(crate) fn withheld(&self) -> u32 {
        self.withheld
    }

    /// Whether a command can be sent back to the host, without its credit. Linux fails a command that
    /// gets BUSY three minutes after it was queued, which a lack of credits can cause.
    pub(crate) fn may_refuse(&self, now: u64) -> bool {
        let is_recent = self.withheld == 0 || now.saturating_sub(self.since) < BUSY_PERIOD;
        is_recent && self.withheld < self.spare
    }

    /// Withholds another credit.
    pub(crate) fn shrink(&mut self, now: u64) {
        if self.withheld == 0 {
            self.since = now;
        }
        self.withheld = self.withheld.saturating_add(1).min(self.spare);
    }

    /// Notes that a command has passed the limit, `waited` after its arrival.
    pub(crate) fn note_start(&mut self, waited: u64, now: u64) {
        match waited {
            ..SHORT_WAIT => self.withheld = self.withheld.saturating_sub(1),
            TOO_LONG.. => self.shrink(now),
            _ => (),
        }
    }

    /// Gives all credits back.
    pub(crate) fn open(&mut self) {
        self.withheld = 0;
    }
}

/// The credits that each host's busy channels may have of a shared receive queue of `buffers`, where
/// `hosts` has what they were granted at their logins. `None` if the queue has room for all of that.
///
/// A quarter of the queue is left for the other channels. What a host does not need of an equal share
/// goes to the others.
pub(crate) fn srq_share<I: Iterator<Item = u32>>(
    buffers: u32,
    hosts: impl Fn() -> I,
) -> Option<u32> {
    let taken = |share: u32| hosts().fold(0, |sum, it| it.min(share).saturating_add(sum));
    if taken(u32::MAX) <= buffers {
        return None;
    }
    let room = buffers.saturating_sub(buffers / 4);
    let bits = (0..u32::BITS).rev().map(|bit| 1u32.wrapping_shl(bit));
    Some(bits.fold(0, |share, bit| match taken(share | bit) <= room {
        true => share | bit,
        false => share,
    }))
}
