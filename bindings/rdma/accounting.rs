// SPDX-License-Identifier: GPL-2.0

//! Send queue accounting: how many WRs fit, which are signalled, and which have completed.
//!
//! WRs are numbered from 1. Few are signalled: a completion also completes every WR before it.
//! READs are counted one by one, because on iWARP a later WR can complete first.

use super::wr::RdmaOp;

/// A chain is signalled once this many WRs, or bytes of buffers, wait for a completion.
const SIGNAL_REQUESTS: u64 = 64;
const SIGNAL_BYTES: usize = 256 << 10;

/// A READ into an MR takes two WRs, and keeps a CQ entry even after a later WR has completed.
pub(super) const ROOM_PER_REGION: u32 = 3;

pub(super) struct SqAccounting {
    depth: u64,
    /// The number of MRs that READs use in rotation: a power of two, or zero if they need none.
    mrs: u64,
    issued: u64,
    signalled: u64,
    completed: u64,
    /// The WR up to which all completions are awaited.
    awaited: u64,
    /// The capacity of the buffers posted since the last signalled WR.
    unsignalled_bytes: usize,
    reads_issued: u64,
    /// READs that have completed or failed.
    reads_ended: u64,
    /// READs that completed before the first failure.
    reads_completed: u64,
}

impl SqAccounting {
    pub(super) fn new(depth: u32, mrs: u32) -> Self {
        Self {
            depth: depth.into(),
            mrs: mrs.into(),
            issued: 0,
            signalled: 0,
            completed: 0,
            awaited: 0,
            unsignalled_bytes: 0,
            reads_issued: 0,
            reads_ended: 0,
            reads_completed: 0,
        }
    }

    pub(super) fn depth(&self) -> u32 {
        self.depth as u32
    }

    #[inline]
    fn mrs_in_use(&self) -> u64 {
        self.reads_issued
            .wrapping_sub(self.reads_ended)
            .min(self.mrs)
    }

    /// Returns how many more WRs may be issued.
    #[inline]
    pub(super) fn room(&self) -> u64 {
        let used = self.issued.wrapping_sub(self.completed);
        if self.mrs == 0 {
            return self.depth.saturating_sub(used);
        }
        self.depth
            .saturating_sub(used.wrapping_add(self.mrs_in_use()))
    }

    /// Returns the next WR's index among `slots`, a power of two. If `slots` is at least `depth`,
    /// and there is room, the previous WR with that index has completed.
    #[inline]
    pub(super) fn next_slot(&self, slots: usize) -> usize {
        self.issued as usize & slots.wrapping_sub(1)
    }

    /// Returns the MR for the next READ, if that MR's last READ has ended and there is room.
    pub(super) fn next_region(&self) -> Option<usize> {
        (self.mrs_in_use() < self.mrs && self.room() >= ROOM_PER_REGION.into())
            .then(|| (self.reads_issued & (self.mrs - 1)) as usize)
    }

    /// Counts a WR other than a READ, and returns its number.
    #[inline]
    pub(super) fn issue(&mut self, signalled: bool) -> u64 {
        self.issued = self.issued.wrapping_add(1);
        if signalled {
            self.signal();
        }
        self.issued
    }

    /// Counts a READ, which has to be signalled, and returns its number.
    #[inline]
    pub(super) fn issue_read(&mut self) -> u64 {
        self.reads_issued = self.reads_issued.wrapping_add(1);
        self.issue(true)
    }

    #[inline]
    fn signal(&mut self) {
        self.signalled = self.issued;
        self.unsignalled_bytes = 0;
    }

    /// Records that the WRs so far use a buffer of `capacity` bytes for `op`. Returns a mark for
    /// [`SqAccounting::is_done`].
    #[inline]
    pub(super) fn hold(&mut self, op: RdmaOp, capacity: usize) -> u64 {
        if self.signalled != self.issued {
            self.unsignalled_bytes = self.unsignalled_bytes.saturating_add(capacity);
        }
        self.mark(op)
    }

    /// Returns the mark of the latest WR for `op`.
    #[inline]
    pub(super) fn mark(&self, op: RdmaOp) -> u64 {
        match op {
            RdmaOp::Read => self.reads_issued,
            RdmaOp::Write => self.issued,
        }
    }

    /// Returns whether the latest WR has to be signalled, and if so counts it as signalled.
    #[inline]
    pub(super) fn take_signal(&mut self) -> bool {
        let unsignalled = self.issued.wrapping_sub(self.signalled);
        let due = unsignalled >= SIGNAL_REQUESTS.min(self.depth / 4)
            || self.unsignalled_bytes >= SIGNAL_BYTES;
        if due {
            self.signal();
        }
        due
    }

    /// Returns whether a signalled WR has yet to be seen to complete.
    #[inline]
    pub(super) fn has_completions_due(&self) -> bool {
        self.completed < self.signalled || self.reads_ended != self.reads_issued
    }

    /// Has [`SqAccounting::is_awaited`] hold until the next WR has completed, or if there is no room
    /// for one, the latest that is signalled.
    pub(super) fn await_next(&mut self) {
        self.awaited = match self.room() {
            0 => self.signalled,
            _ => self.issued.wrapping_add(1),
        };
    }

    #[inline]
    pub(super) fn is_awaited(&self) -> bool {
        self.completed < self.awaited || self.reads_ended != self.reads_issued
    }

    /// Records that WR `number` has completed, and with it all earlier WRs but READs.
    #[inline]
    pub(super) fn complete(&mut self, number: u64) {
        self.completed = self.completed.max(number);
    }

    /// Records the end of the oldest READ, which is WR `number`.
    #[inline]
    pub(super) fn end_read(&mut self, number: u64, success: bool) {
        if success {
            self.complete(number);
            // After a failed READ, no later buffer may count as filled.
            if self.reads_completed == self.reads_ended {
                self.reads_completed = self.reads_completed.wrapping_add(1);
            }
        }
        self.reads_ended = self.reads_ended.wrapping_add(1);
    }

    /// Returns whether the WRs for `op` have completed, up to the one with `mark`.
    #[inline]
    pub(super) fn is_done(&self, op: RdmaOp, mark: u64) -> bool {
        match op {
            RdmaOp::Read => mark <= self.reads_completed,
            RdmaOp::Write => mark <= self.completed,
        }
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kernel::macros::kunit_tests(rdma_send_queue)]
mod tests {
    use super::{super::wr::WrId, *};

    const PAGE: usize = 4096;

    /// Issues `count` unsignalled WRs, and returns the last one's number.
    fn issue(accounting: &mut SqAccounting, count: u64) -> u64 {
        (0..count).fold(0, |_, _| accounting.issue(false))
    }

    /// Issues a READ into an MR. Returns its number and its buffer's mark.
    fn registered_read(accounting: &mut SqAccounting) -> (u64, u64) {
        accounting.issue(false);
        (accounting.issue_read(), accounting.hold(RdmaOp::Read, PAGE))
    }

    /// An idle queue that has served `count` READs.
    fn after(count: u64, depth: u32, mrs: u32) -> SqAccounting {
        SqAccounting {
            issued: count,
            signalled: count,
            completed: count,
            reads_issued: count,
            reads_ended: count,
            reads_completed: count,
            ..SqAccounting::new(depth, mrs)
        }
    }

    #[test]
    fn a_completion_makes_room_for_all_before_it() {
        let mut accounting = SqAccounting::new(8, 0);
        assert_eq!(accounting.room(), 8);
        assert_eq!(issue(&mut accounting, 8), 8);
        assert_eq!(accounting.room(), 0);
        accounting.complete(5);
        assert_eq!(accounting.room(), 5);
        accounting.complete(8);
        assert_eq!(accounting.room(), 8);
    }

    #[test]
    fn signals_after_a_quarter_of_the_depth_or_64_requests() {
        for (depth, period) in [(4, 1), (16, 4), (4096, 64)] {
            let mut accounting = SqAccounting::new(depth, 0);
            for count in 1..=3 * period {
                let number = accounting.issue(false);
                assert_eq!(accounting.take_signal(), count % period == 0);
                accounting.complete(number - count % period);
            }
        }
    }

    #[test]
    fn signals_once_buffers_of_256_kib_wait() {
        let mut accounting = SqAccounting::new(4096, 0);
        for due in [false, true, false, true] {
            accounting.issue(false);
            accounting.hold(RdmaOp::Write, 128 << 10);
            assert_eq!(accounting.take_signal(), due);
        }

        // A buffer whose own WR is signalled waits for no other.
        accounting.issue(true);
        accounting.hold(RdmaOp::Write, 1 << 20);
        accounting.issue(false);
        assert!(!accounting.take_signal());
    }

    #[test]
    fn only_reads_and_probes_are_awaited() {
        let mut accounting = SqAccounting::new(16, 0);
        let write = accounting.issue(true);
        assert!(accounting.has_completions_due() && !accounting.is_awaited());
        accounting.await_next();
        let probe = accounting.issue(true);
        accounting.complete(write);
        assert!(accounting.is_awaited());
        accounting.complete(probe);
        assert!(!accounting.has_completions_due() && !accounting.is_awaited());
        let read = accounting.issue_read();
        assert!(accounting.is_awaited());
        accounting.end_read(read, true);
        assert!(!accounting.is_awaited());
    }

    #[test]
    fn a_full_queue_has_a_completion_on_its_way() {
        for depth in 4..=300 {
            for chain in [1, 3, 32] {
                let mut accounting = SqAccounting::new(depth, 0);
                let mut signalled = 0;
                while accounting.room() > 0 {
                    let count = accounting.room().min(chain);
                    let last = issue(&mut accounting, count);
                    if accounting.take_signal() {
                        signalled = last;
                    }
                }
                accounting.complete(signalled);
                assert!(accounting.room() >= ROOM_PER_REGION.into());
            }
        }
    }

    #[test]
    fn a_write_is_done_with_its_last_request() {
        let mut accounting = SqAccounting::new(16, 0);
        let last = issue(&mut accounting, 3);
        let mark = accounting.hold(RdmaOp::Write, PAGE);
        let response = accounting.issue(true);
        accounting.complete(last - 1);
        assert!(!accounting.is_done(RdmaOp::Write, mark));
        accounting.complete(response);
        assert!(accounting.is_done(RdmaOp::Write, mark));
    }

    #[test]
    fn a_read_that_is_overtaken_keeps_its_buffer_and_its_place() {
        let mut accounting = SqAccounting::new(16, 4);
        let (read, mark) = registered_read(&mut accounting);
        let send = accounting.issue(true);
        assert_eq!(accounting.room(), 12);

        accounting.complete(send);
        assert!(!accounting.is_done(RdmaOp::Read, mark));
        assert_eq!(accounting.room(), 15);

        accounting.end_read(read, true);
        assert!(accounting.is_done(RdmaOp::Read, mark));
        assert_eq!(accounting.room(), 16);
    }

    #[test]
    fn a_read_needs_a_free_region_and_room() {
        assert_eq!(SqAccounting::new(16, 0).next_region(), None);

        let mut accounting = SqAccounting::new(16, 2);
        assert_eq!(accounting.next_region(), Some(0));
        let (first, _) = registered_read(&mut accounting);
        assert_eq!(accounting.next_region(), Some(1));
        registered_read(&mut accounting);
        assert_eq!(accounting.next_region(), None);

        accounting.end_read(first, true);
        issue(&mut accounting, 10);
        assert_eq!((accounting.room(), accounting.next_region()), (3, Some(0)));
        accounting.issue(false);
        assert_eq!(accounting.next_region(), None);
    }

    #[test]
    fn no_buffer_is_filled_from_a_failed_read_on() {
        let mut accounting = SqAccounting::new(16, 4);
        let reads = [(); 3].map(|()| registered_read(&mut accounting));
        for ((number, _), success) in reads.into_iter().zip([true, false, true]) {
            accounting.end_read(number, success);
        }
        let done = reads.map(|(_, mark)| accounting.is_done(RdmaOp::Read, mark));
        assert_eq!(done, [true, false, false]);
        assert_eq!(accounting.mrs_in_use(), 0);
    }

    #[test]
    fn slots_wrap_around_without_meeting() {
        for start in [0, u64::from(u32::MAX) - 20] {
            let mut accounting = after(start, 6, 0);
            let mut users = [0; 8];
            for _ in 0..20 {
                while accounting.room() > 0 {
                    let user = &mut users[accounting.next_slot(8)];
                    assert!(accounting.is_done(RdmaOp::Write, *user));
                    *user = accounting.issue(false);
                }
                accounting.complete(accounting.completed + 3);
            }
            assert_eq!(accounting.issued, start + 63);
        }
    }

    #[test]
    fn regions_and_ids_go_past_32_bits() {
        let mut accounting = after((1 << 32) - 4, 16, 4);
        for turn in 0..12 {
            assert_eq!(accounting.next_region(), Some(turn % 4));
            let (number, mark) = registered_read(&mut accounting);
            assert!(WrId::unpack(WrId::Read(number).pack()) == WrId::Read(number));
            assert!(!accounting.is_done(RdmaOp::Read, mark));
            accounting.end_read(number, true);
            assert!(accounting.is_done(RdmaOp::Read, mark));
            assert_eq!(accounting.room(), 16);
        }
    }
}
