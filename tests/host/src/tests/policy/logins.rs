// SPDX-License-Identifier: GPL-2.0

//! A port whose hosts log in, crash and return, while some old channels are slow to go.

use super::*;
use crate::policy::logins::ChannelCounts;

const HOSTS: u8 = 12;

#[derive(Clone, Copy, Debug)]
struct Channel {
    host: u8,
    is_closing: bool,
}

#[derive(Clone, Debug)]
struct Port {
    channels: Vec<Channel>,
    max_channels: usize,
    /// Of each channel.
    bytes: usize,
    machine: usize,
}

fn empty_ports() -> impl Strategy<Value = Port> {
    let sizes = (pick(&[1, 3, 16, 40]), pick(&[64, 256]));
    (pick(&[1, 4, 16, usize::MAX]), sizes).prop_map(|(max_channels, (channel, machine))| Port {
        channels: Vec::new(),
        max_channels,
        bytes: channel * MIB,
        machine: machine * MIB,
    })
}

impl Port {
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
}

/// As after a power cut, and with a backend that lets none of the old channels go.
#[test]
fn a_port_fills_up_to_its_limits_and_all_hosts_can_replace_their_channels() {
    let order = Just(Vec::from_iter(0..HOSTS)).prop_shuffle();
    let inputs = (empty_ports(), vec(0..HOSTS, 1..64), order);
    for_all(500, inputs, |(mut port, first_logins, order)| {
        let mut hosts = first_logins.into_iter().cycle();
        while port.log_in(hosts.next().unwrap(), false) {
            assert!(port.channels.len() <= port.fit(1));
        }
        let expected = port.max_channels.min(port.fit(4)).max(1);
        assert_eq!(port.channels.len(), expected);

        let before = port.clone();
        for host in order {
            for channel in 0..before.count(|it| it.host == host) {
                assert!(port.log_in(host, channel == 0));
            }
        }
        assert_eq!(port.count(|it| !it.is_closing), before.channels.len());
    });
}

#[test]
fn the_hard_bounds_hold_whatever_stays_behind() {
    #[derive(Clone, Debug)]
    enum Step {
        LogIn(u8, bool),
        Close,
        Free,
    }
    let steps = |frees| {
        let logins = (0..HOSTS, any::<bool>()).prop_map(|it| Step::LogIn(it.0, it.1));
        let step = prop_oneof![180 => logins, 20 => Just(Step::Close), frees => Just(Step::Free)];
        vec((step, CHOICE), 0..600)
    };
    let inputs = (empty_ports(), prop_oneof![steps(100), steps(1)]);
    let mut reached = [false; 2];
    for_all(300, inputs, |(mut port, steps)| {
        for (step, choice) in steps {
            let some = choice % port.channels.len().max(1);
            match (step, port.channels.get_mut(some)) {
                (Step::LogIn(host, replaces), _) => _ = port.log_in(host, replaces),
                (Step::Close, Some(it)) => it.is_closing = true,
                (Step::Free, Some(it)) if it.is_closing => _ = port.channels.swap_remove(some),
                _ => (),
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
