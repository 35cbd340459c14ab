// SPDX-License-Identifier: GPL-2.0

//! When the commands of a host with a limit on IOPS or bandwidth may start.
//!
//! This is the generic cell rate algorithm, once for commands and once for bytes. Each command gets
//! its time on arrival, so the channels of a host need no common queue. Times are in nanoseconds.

const SECOND: u64 = 1_000_000_000;
/// How much unused time a host may make up for. It hides the ticks of the timer.
pub(crate) const BURST: u64 = SECOND / 10;
/// A host never has to make up for more than this, whatever was let through early.
pub(crate) const MAX_DEBT: u64 = 60 * SECOND;

/// One limit.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    /// Zero sets no limit.
    per_second: u64,
    /// When all that has been charged is paid for.
    paid: u64,
}

impl Bucket {
    fn charge(&mut self, amount: u32, start: u64, now: u64) {
        let cost = u64::from(amount).saturating_mul(SECOND);
        if let Some(cost) = cost.checked_div(self.per_second) {
            let paid = self.paid.max(start.saturating_sub(BURST));
            self.paid = paid.saturating_add(cost).min(now.saturating_add(MAX_DEBT));
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RateLimiter {
    commands: Bucket,
    bytes: Bucket,
}

impl RateLimiter {
    /// Its clock begins at zero.
    pub(crate) fn new(iops: u64, bandwidth: u64) -> Self {
        let bucket = |per_second| Bucket {
            per_second,
            paid: 0,
        };
        Self {
            commands: bucket(iops),
            bytes: bucket(bandwidth),
        }
    }

    /// Charges a command of `bytes`, and returns how long it has to wait. One that would wait for more
    /// than `longest` is not charged.
    pub(crate) fn reserve(&mut self, now: u64, bytes: u32, longest: u64) -> Option<u64> {
        let start = self.commands.paid.max(self.bytes.paid).max(now);
        let wait = Some(start.saturating_sub(now)).filter(|&wait| wait <= longest)?;
        self.commands.charge(1, start, now);
        self.bytes.charge(bytes, start, now);
        Some(wait)
    }
}
