// SPDX-License-Identifier: GPL-2.0

//! Probes of quiet initiators.

use crate::{
    policy::keep_alive::{Action, KeepAlive},
    tests::for_all,
};
use fastrand::Rng;
use std::ops::Range;

const DEFAULT_TIMEOUT: u32 = 60;
/// Rounds are two seconds apart, and a little more.
const ROUND_MS: Range<u64> = 2000..2100;

/// Runs a channel whose network is out during `outage`. Returns when it is closed, if it is.
fn closes_at(rng: &mut Rng, outage: Range<u64>, is_iwarp: bool) -> Option<u64> {
    let busy = rng.u8(..40);
    let (mut keep_alive, mut now, mut completions) = (KeepAlive::default(), 0, 1);
    // When TCP gets a probe through, which it repeats after twice the pause each time.
    let mut delivery = None;
    while now < outage.start + 300_000 {
        now += rng.u64(ROUND_MS);
        let is_out = outage.contains(&now);
        let is_busy = now < outage.start && rng.u8(..40) < busy;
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
    for_all(4_000, |rng| {
        let (start, is_iwarp) = (rng.u64(..100_000), rng.bool());
        let outage = start..start + rng.u64(..=1000 * u64::from(DEFAULT_TIMEOUT));
        assert_eq!(closes_at(rng, outage.clone(), is_iwarp), None, "{outage:?}");
    });
}

#[test]
fn a_dead_initiator_goes_in_time() {
    for_all(2_000, |rng| {
        for (is_iwarp, longest) in [(false, 83_000), (true, 143_000)] {
            let death = rng.u64(..100_000);
            let end = closes_at(rng, death..u64::MAX, is_iwarp);
            assert!(
                end.is_some_and(|end| end <= death + longest),
                "{death} {end:?}"
            );
        }
    });
}

#[test]
fn zero_turns_it_off() {
    let mut keep_alive = KeepAlive::default();
    assert!((0..1000).all(|now| keep_alive.tick(2 * now, 0, 0, false) == Action::Wait));
    assert_eq!(
        keep_alive.tick(2000, 0, DEFAULT_TIMEOUT, false),
        Action::Wait
    );
}
