// SPDX-License-Identifier: GPL-2.0

//! Deep queues under low limits, and the shares of a shared receive queue.

use super::*;
use crate::policy::credits::{srq_share, Window, BUSY_PERIOD, LONG_WAIT, MAX_WAIT, MIN_CREDITS};
use crate::policy::rate::RateLimiter;
use crate::proto::state::Credits;

const SECOND: u64 = 1_000_000;
const TICK: u64 = SECOND / 20;

/// Both ends of a channel. Like `ib_srp`, the host keeps one credit for task management.
struct Channel {
    window: Window,
    credits: Credits,
    /// Commands that are still on the host.
    queued: u32,
    /// The arrival and the start of those that are held.
    held: Vec<(u64, u64)>,
}

impl Channel {
    /// Answers a command, which the host then sends again or replaces.
    fn respond(&mut self) {
        self.credits.withhold(self.window.withheld());
        self.credits.grant();
        self.queued += 1;
        assert!((1..=128).contains(&self.credits.held()));
    }
}

#[test]
fn a_deep_queue_stays_on_the_host_and_the_limit_holds() {
    let inputs = (pick(&[1, 2, 5, 30]), vec(pick(&[1, 8, 127, 1000]), 1..8));
    for_all(60, inputs, |(iops, depths)| {
        let mut limiter = RateLimiter::new(iops, 0);
        let new = |&queued| Channel {
            window: Window::new(128),
            credits: Credits::new(128),
            queued,
            held: Vec::new(),
        };
        let mut channels: Vec<_> = depths.iter().map(new).collect();
        let (mut starts, mut busy) = (0, vec![Vec::new(); depths.len()]);
        for now in (0..400 * SECOND).step_by(TICK as usize) {
            for (channel, busy) in channels.iter_mut().zip(&mut busy) {
                while channel.queued > 0 && channel.credits.held() > 1 {
                    channel.queued -= 1;
                    assert!(channel.credits.spend(1));
                    let may_refuse = channel.window.may_refuse(now);
                    let longest = if may_refuse {
                        LONG_WAIT * 1000
                    } else {
                        u64::MAX
                    };
                    match limiter.reserve(now * 1000, 0, longest) {
                        Some(wait) => channel.held.push((now, now + MAX_WAIT.min(wait / 1000))),
                        None => {
                            busy.push(now);
                            channel.window.shrink(now);
                            channel.respond();
                        }
                    }
                }
                while channel.held.first().is_some_and(|it| it.1 <= now) {
                    let (arrival, _) = channel.held.remove(0);
                    channel.window.note_start(now - arrival, now);
                    channel.respond();
                    starts += 1;
                }
                assert!(!channel.held.is_empty() || channel.credits.held() >= MIN_CREDITS);
            }
        }
        let rate = starts * 100 / (400 * iops);
        assert!(rate <= 102 && (rate >= 98 || depths == [1]), "{rate} %");
        let is_early = |busy: &Vec<u64>| busy.iter().all(|&it| it < 2 * BUSY_PERIOD);
        assert!(busy.iter().all(is_early), "{busy:?}");
    });
}

#[test]
fn withheld_credits_all_come_back() {
    let steps = vec((0..=126u32, 0..=128u32, 0..=128u32), 0..20);
    for_all(500, steps, |steps| {
        let (mut credits, mut in_flight) = (Credits::new(128), 0);
        for (withheld, sent, answered) in steps {
            credits.withhold(withheld);
            let sent = sent.min(credits.held());
            assert!(credits.spend(sent));
            in_flight += sent;
            for _ in 0..answered.min(in_flight) {
                in_flight -= 1;
                credits.grant();
                assert!(credits.held() >= 1 && credits.held() + in_flight <= 128);
                assert!(credits.held() + in_flight >= 128 - withheld);
            }
        }
        credits.withhold(0);
        in_flight += u32::from(credits.held() > 0 && credits.spend(1));
        (0..in_flight).for_each(|_| _ = credits.grant());
        assert_eq!(credits.held(), 128);
    });
}

#[test]
fn a_shared_queue_is_divided_only_if_it_is_too_small() {
    let hosts = vec((1..64u32).prop_map(|channels| 128 * channels), 0..40);
    for_all(
        2000,
        (pick(&[96, 4095, 65535]), hosts),
        |(buffers, hosts)| {
            let taken = |share: u32| hosts.iter().map(|&it| it.min(share)).sum::<u32>();
            match srq_share(buffers, || hosts.iter().copied()) {
                None => assert!(taken(u32::MAX) <= buffers),
                Some(share) => {
                    let room = buffers - buffers / 4;
                    assert!(taken(u32::MAX) > buffers);
                    assert!(taken(share) <= room && taken(share + 1) > room);
                }
            }
        },
    );
}
