// SPDX-License-Identifier: GPL-2.0

//! Probes of quiet initiators.

use std::ops::Range;

use super::*;
use crate::policy::keep_alive::{Action, KeepAlive};

const DEFAULT_TIMEOUT: u32 = 60;

/// The milliseconds before each call of `KeepAlive::tick`, and whether the channel had I/O in them.
fn rounds() -> impl Strategy<Value = Vec<(u64, bool)>> {
    let round = |busy| (2000..2100u64, prop::bool::weighted(busy));
    prop_oneof![vec(round(0.1), 1..50), vec(round(0.7), 1..50)]
}

/// Repeats `rounds` on a channel whose network is out during `outage`. Returns when it is closed.
fn closes_at(rounds: &[(u64, bool)], outage: Range<u64>, is_iwarp: bool) -> Option<u64> {
    let mut rounds = rounds.iter().cycle();
    let (mut keep_alive, mut now, mut completions) = (KeepAlive::default(), 0, 1);
    // When TCP gets a probe through, which it repeats after twice the pause each time.
    let mut delivery = None;
    while now < outage.start + 300_000 {
        let &(pause, has_io) = rounds.next()?;
        now += pause;
        let is_out = outage.contains(&now);
        let is_busy = now < outage.start && has_io;
        completions += usize::from(is_busy || delivery.take_if(|at| *at <= now).is_some());
        let action = keep_alive.tick(now / 1000, completions, DEFAULT_TIMEOUT, is_iwarp);
        assert!(!is_busy || action == Action::Wait, "it is busy");
        match action {
            Action::Wait => (),
            Action::Ping | Action::Probe if !is_out => completions += 1,
            Action::Ping => assert!(!is_iwarp),
            Action::Probe if is_iwarp => {
                delivery = (0..20)
                    .map(|n| now + (200 << n))
                    .find(|at| *at >= outage.end);
            }
            // An unanswered probe breaks the queue pair.
            Action::Probe | Action::GiveUp => return Some(now),
        }
    }
    None
}

#[test]
fn an_outage_within_the_timeout_costs_nothing() {
    let lens = 0..=1000 * u64::from(DEFAULT_TIMEOUT);
    let inputs = (rounds(), 0..100_000u64, lens, any::<bool>());
    for_all(4_000, inputs, |(rounds, start, len, is_iwarp)| {
        assert_eq!(closes_at(&rounds, start..start + len, is_iwarp), None);
    });
}

#[test]
fn a_dead_initiator_goes_in_time() {
    for_all(2_000, (rounds(), 0..100_000u64), |(rounds, death)| {
        for (is_iwarp, longest) in [(false, 83_000), (true, 143_000)] {
            let end = closes_at(&rounds, death..u64::MAX, is_iwarp);
            assert!(end.is_some_and(|end| end <= death + longest), "{end:?}");
        }
    });
}

#[test]
fn zero_turns_it_off() {
    let mut keep_alive = KeepAlive::default();
    let mut waits = |now, timeout| keep_alive.tick(now, 0, timeout, false) == Action::Wait;
    assert!((0..1000).all(|round| waits(2 * round, 0)));
    assert!(waits(2000, DEFAULT_TIMEOUT));
}
