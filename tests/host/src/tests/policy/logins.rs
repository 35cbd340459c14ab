// SPDX-License-Identifier: GPL-2.0

//! A port whose hosts log in, crash and return, while some old channels are slow to go.

use fastrand::Rng;

use super::MIB;
use crate::{
    policy::logins::ChannelCounts,
    tests::{for_all, pick},
};

const HOSTS: u8 = 12;

#[derive(Clone, Copy)]
struct Channel {
    host: u8,
    is_closing: bool,
}

#[derive(Clone)]
struct Port {
    channels: Vec<Channel>,
    max_channels: usize,
    /// Of each channel.
    bytes: usize,
    machine: usize,
}

impl Port {
    fn random(rng: &mut Rng) -> Self {
        Self {
            channels: Vec::new(),
            max_channels: pick(rng, &[1, 4, 16, usize::MAX]),
            bytes: pick(rng, &[MIB, 3 * MIB, 16 * MIB, 40 * MIB]),
            machine: pick(rng, &[64 * MIB, 256 * MIB]),
        }
    }

    fn count(&self, select: impl Fn(&Channel) -> bool) -> usize {
        self.channels.iter().filter(|it| select(it)).count()
    }

    /// How many channels fit in `1 / part` of the machine.
    fn fit(&self, part: usize) -> usize {
        self.machine / part / self.bytes
    }

    fn log_in(&mut self, host: u8, replaces: bool) -> bool {
        let is_leaving = |it: &Channel| it.is_closing || replaces && it.host == host;
        let counts = ChannelCounts {
            all: self.channels.len(),
            staying: self.count(|it| !is_leaving(it)),
            connecting: 0,
            leaving_bytes: self.count(is_leaving) * self.bytes,
        };
        let taken = self.channels.len() * self.bytes;
        let is_admitted = counts.has_room(self.max_channels)
            && counts.has_memory(self.bytes, taken, self.machine);
        if is_admitted {
            for channel in &mut self.channels {
                channel.is_closing = is_leaving(channel);
            }
            let is_closing = false;
            self.channels.push(Channel { host, is_closing });
        }
        is_admitted
    }

    /// Adds channels until the port refuses one.
    fn fill(&mut self, rng: &mut Rng) {
        while self.log_in(rng.u8(..HOSTS), false) {
            assert!(self.channels.len() <= self.fit(1));
        }
    }
}

#[test]
fn a_port_fills_up_to_its_limits_and_takes_at_least_one_channel() {
    for_all(200, |rng| {
        let mut port = Port::random(rng);
        port.fill(rng);
        let expected = port.max_channels.min(port.fit(4)).max(1);
        assert_eq!(port.channels.len(), expected);
    });
}

/// As after a power cut, and with a backend that lets none of the old channels go.
#[test]
fn all_hosts_can_replace_their_channels_on_a_full_port() {
    for_all(500, |rng| {
        let mut port = Port::random(rng);
        port.fill(rng);
        let before = port.clone();
        let mut hosts: Vec<_> = (0..HOSTS).collect();
        rng.shuffle(&mut hosts);
        for host in hosts {
            for channel in 0..before.count(|it| it.host == host) {
                assert!(port.log_in(host, channel == 0));
            }
        }
        assert_eq!(port.count(|it| !it.is_closing), before.channels.len());
    });
}

#[test]
fn the_hard_bounds_hold_whatever_stays_behind() {
    let mut reached = [false; 2];
    for_all(300, |rng| {
        let mut port = Port::random(rng);
        let patience = pick(rng, &[3, 200]);
        for _ in 0..300 {
            let some = rng.usize(..port.channels.len().max(1));
            match port.channels.get_mut(some) {
                Some(it) if it.is_closing && rng.u8(..patience) == 0 => {
                    port.channels.swap_remove(some);
                }
                Some(it) if rng.u8(..10) == 0 => it.is_closing = true,
                _ => _ = port.log_in(rng.u8(..HOSTS), rng.bool()),
            }
            assert!(port.count(|it| !it.is_closing) <= port.max_channels);
            assert!(port.count(|it| !it.is_closing) <= port.fit(4).max(1));
            // A channel and its replacement fit on any machine.
            let bounds = [port.max_channels.saturating_mul(2), port.fit(2).max(2)];
            for (bound, reached) in bounds.into_iter().zip(&mut reached) {
                assert!(port.channels.len() <= bound);
                *reached |= bound > 2 && port.channels.len() == bound;
            }
        }
    });
    assert_eq!(reached, [true; 2]);
}

/// The old channel used the shared receive queue, and its replacement has one of its own.
#[test]
fn a_larger_replacement_needs_only_the_difference() {
    let counts = ChannelCounts {
        leaving_bytes: MIB,
        ..ChannelCounts::default()
    };
    assert!(counts.has_memory(3 * MIB, 14 * MIB, 64 * MIB));
    assert!(!counts.has_memory(3 * MIB, 14 * MIB + 1, 64 * MIB));
}
