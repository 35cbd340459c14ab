// SPDX-License-Identifier: GPL-2.0

//! A port's record of refused logins, in a fixed amount of memory.

use core::fmt;

use kernel::time::{
    Instant,
    Monotonic, //
};

use crate::srpt::proto::{
    acl::{
        AclKey,
        Peer, //
    },
    login::RejectReason,
    name::PortId, //
};

const REMEMBERED: usize = 16;

#[derive(Default)]
pub(crate) struct RejectLog {
    /// In the order of [`RejectReason::NAMES`].
    counts: [u64; RejectReason::NAMES.len()],
    /// Newest last.
    last: [Option<(RejectReason, Peer, PortId)>; REMEMBERED],
    latest: Option<Instant<Monotonic>>,
}

impl RejectLog {
    pub(crate) fn record(&mut self, why: RejectReason, peer: Peer, initiator: PortId) {
        let mut counts = RejectReason::NAMES.iter().zip(&mut self.counts);
        if let Some((_, count)) = counts.find(|(name, _)| **name == why.name()) {
            *count = count.saturating_add(1);
        }
        self.last.copy_within(1.., 0);
        let [.., newest] = &mut self.last;
        *newest = Some((why, peer, initiator));
        self.latest = Some(Instant::now());
    }

    /// The seconds since the last refusal.
    pub(crate) fn age(&self) -> Option<i64> {
        self.latest.map(|then| then.elapsed().as_millis() / 1000)
    }

    /// The hosts whose refusals are remembered.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = AclKey> + '_ {
        let last = self.last.iter().flatten();
        last.map(|&(_, peer, initiator)| AclKey { initiator, peer })
    }

    /// Writes ` NAME=COUNT` for each reason.
    pub(crate) fn write_counts(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        let mut counts = RejectReason::NAMES.iter().zip(self.counts);
        counts.try_for_each(|(name, count)| write!(out, " {name}={count}"))
    }

    /// Writes a line for each refusal that is remembered, oldest first.
    pub(crate) fn write_last(&self, out: &mut dyn fmt::Write) -> fmt::Result {
        self.last
            .iter()
            .flatten()
            .try_for_each(|(why, peer, initiator)| {
                writeln!(
                    out,
                    "reason={} peer={peer} initiator={initiator}",
                    why.name()
                )
            })
    }
}
