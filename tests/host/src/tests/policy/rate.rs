// SPDX-License-Identifier: GPL-2.0

//! A host that keeps its queue full under a limit, and a timer that is late.

use super::*;
use crate::policy::depth::{has_room, DeviceDepth, STUCK};
use crate::policy::rate::{RateLimiter, MAX_DEBT};
use crate::proto::host::{BANDWIDTH, IOPS};

const SECOND: u64 = 1_000_000_000;

/// The start and the size of each command in the first 12 seconds. Each that ends is replaced.
fn starts(mut limiter: RateLimiter, depth: usize, sizes: &[u32], tick: u64) -> Vec<(u64, u32)> {
    let (mut arrivals, mut starts) = (
        std::collections::VecDeque::from(vec![SECOND; depth]),
        vec![],
    );
    for &size in sizes.iter().cycle() {
        let now = arrivals.pop_front().unwrap();
        let start = match limiter.reserve(now, size, u64::MAX).unwrap() {
            0 => now,
            wait => (now + wait).next_multiple_of(tick),
        };
        if start > 12 * SECOND {
            break;
        }
        starts.push((start, size));
        arrivals.push_back(start);
    }
    starts
}

#[test]
fn each_five_seconds_are_within_five_percent() {
    let iops = prop_oneof![Just(0), 100..5000u64];
    let bandwidth = prop_oneof![Just(0), (8u64 << 20)..(64 << 20)];
    let sizes = vec(pick(&[4096, 8192, 65536u32]), 1..5);
    let ticks = pick(&[SECOND / 1000, SECOND / 250, SECOND / 100]);
    let inputs = (iops, bandwidth, pick(&[1, 4, 128]), sizes, ticks);
    let inputs = inputs.prop_filter("a limit", |it| it.0 + it.1 > 0);
    for_all(200, inputs, |(iops, bandwidth, depth, sizes, tick)| {
        let starts = starts(RateLimiter::new(iops, bandwidth), depth, &sizes, tick);
        for from in (SECOND..=7 * SECOND).step_by(SECOND as usize / 2) {
            let within = starts
                .iter()
                .filter(|it| (from..from + 5 * SECOND).contains(&it.0));
            let part = |sum: u64, limit: u64| (100 * sum).checked_div(5 * limit).unwrap_or(0);
            let commands = part(within.clone().count() as u64, iops);
            let bytes = part(within.map(|it| u64::from(it.1)).sum(), bandwidth);
            assert!(
                (95..105).contains(&commands.max(bytes)),
                "{commands} {bytes}"
            );
        }
    });
}

#[test]
fn a_command_that_would_wait_too_long_costs_nothing() {
    let mut limiter = RateLimiter::new(1, 0);
    let waits: Vec<_> = (0..5).map(|_| limiter.reserve(0, 0, 2 * SECOND)).collect();
    assert_eq!(waits, [Some(0), Some(SECOND), Some(2 * SECOND), None, None]);
    assert_eq!(limiter.reserve(3 * SECOND, 0, 0), Some(0));
}

#[test]
fn waits_are_bounded_and_in_order_for_any_limit() {
    let edge = |range: std::ops::RangeInclusive<u64>| pick(&[0, *range.start(), *range.end()]);
    let commands = vec((0..SECOND, any::<u32>()), 0..100);
    for_all(500, (edge(IOPS), edge(BANDWIDTH), commands), |input| {
        let (mut limiter, mut now, mut last) = (RateLimiter::new(input.0, input.1), 0, 0);
        for (pause, size) in input.2 {
            now += pause;
            let wait = limiter.reserve(now, size, u64::MAX).unwrap();
            assert!(wait <= MAX_DEBT && now + wait >= last);
            last = now + wait;
        }
    });
}

#[test]
fn a_stuck_device_keeps_its_depth_but_takes_none_of_the_others() {
    let at = |device, commands, progress| DeviceDepth {
        device,
        commands,
        progress,
    };
    let all = [at(1, 4, 0), at(2, 3, STUCK)];
    assert!(!has_room(&all, 2, 4, STUCK - 1));
    assert!(has_room(&all, 2, 4, STUCK) && !has_room(&all, 2, 3, STUCK));
    assert!(has_room(&all, 3, 4, STUCK) && !has_room(&all, 1, 4, 9 * STUCK));
}
