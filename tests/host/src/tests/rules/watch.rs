// SPDX-License-Identifier: GPL-2.0

//! Probes of quiet initiators.

use crate::{
    rules::watch::{Verdict, Watch},
    tests::for_all,
};

const DEFAULT_TIMEOUT: u32 = 60;
/// Rounds are two seconds apart, and a little more.
const ROUND_MS: std::ops::Range<u64> = 2000..2100;

#[test]
fn an_initiator_that_answers_stays_and_one_that_stops_goes_in_time() {
    for_all(2_000, |rng| {
        let end_of_life = rng.u64(..300_000);
        let busy = rng.u8(..40);
        let (mut watch, mut now, mut completions) = (Watch::default(), 0, 1);
        loop {
            now += rng.u64(ROUND_MS);
            let is_busy = now < end_of_life && rng.u8(..40) < busy;
            completions += usize::from(is_busy);
            match watch.round(now / 1000, completions, DEFAULT_TIMEOUT) {
                Verdict::Wait => (),
                Verdict::Probe => {
                    assert!(!is_busy, "a busy channel is probed");
                    completions += usize::from(now < end_of_life);
                }
                Verdict::GiveUp => break,
            }
            assert!(now <= end_of_life + u64::from(DEFAULT_TIMEOUT) * 1000);
        }
        assert!(now >= end_of_life + 29_000, "{now} {end_of_life}");
    });
}

#[test]
fn zero_turns_it_off() {
    let mut watch = Watch::default();
    assert!((0..1000).all(|now| watch.round(2 * now, 0, 0) == Verdict::Wait));
    assert_eq!(watch.round(2000, 0, DEFAULT_TIMEOUT), Verdict::Wait);
}
