// SPDX-License-Identifier: GPL-2.0

//! Hosts that keep their queues full, before the threads of one device.

use super::*;
use crate::policy::{threads::PER_DEVICE, turns::Share};

#[derive(Clone, Copy, Debug)]
struct Host {
    channels: u32,
    waiting: u32,
    /// How long the device takes for one of its commands.
    cost: u64,
    share: Share,
    /// For how long its commands have been inside.
    served: u64,
}

#[derive(Default)]
struct Device {
    hosts: Vec<Host>,
    /// The end of each command, its host, and whether it is inline.
    inside: Vec<(u64, usize, bool)>,
    turns: u64,
    now: u64,
}

impl Device {
    fn new(hosts: &[(u32, u32, u64)]) -> Self {
        let mut this = Self::default();
        hosts.iter().for_each(|&host| this.add(host));
        this
    }

    fn add(&mut self, (channels, depth, cost): (u32, u32, u64)) {
        self.hosts.push(Host {
            channels,
            waiting: 0,
            cost,
            share: Share::default(),
            served: 0,
        });
        (0..depth).for_each(|_| self.arrive(self.hosts.len() - 1));
    }

    fn arrive(&mut self, index: usize) {
        let host = &mut self.hosts[index];
        // The driver forgets a host that has nothing at the device.
        if host.waiting + host.share.active() == 0 {
            host.share = Share::new(self.turns);
        }
        let host = self.hosts[index];
        let others = (0..self.hosts.len()).filter(|&it| it != index && self.hosts[it].waiting > 0);
        let others = others.map(|it| self.hosts[it].share);
        if host.share.inline < host.channels && host.share.may_go_inline(others) {
            self.hosts[index].share.inline += 1;
            self.inside.push((self.now + host.cost, index, true));
        } else {
            self.hosts[index].waiting += 1;
        }
        self.fill();
    }

    fn pooled(&self) -> u32 {
        self.hosts.iter().map(|it| it.share.pooled).sum()
    }

    fn fill(&mut self) {
        while self.pooled() < PER_DEVICE {
            let waiting = self.hosts.iter_mut().enumerate();
            let waiting = waiting.filter(|it| it.1.waiting > 0);
            let Some((index, host)) = waiting.min_by_key(|it| it.1.share.rank()) else {
                break;
            };
            self.turns += 1;
            host.waiting -= 1;
            host.share.pooled += 1;
            host.share.last_turn = self.turns;
            self.inside.push((self.now + host.cost, index, false));
        }
    }

    /// Ends the next command, which its host replaces. Returns whether that has freed a thread.
    fn step(&mut self) -> bool {
        let first = (0..self.inside.len()).min_by_key(|&it| self.inside[it].0);
        let (end, index, is_inline) = self.inside.remove(first.unwrap());
        let host = &mut self.hosts[index];
        host.served += host.cost;
        host.share.inline -= u32::from(is_inline);
        host.share.pooled -= u32::from(!is_inline);
        self.now = end;
        self.fill();
        self.arrive(index);
        !is_inline
    }
}

/// Their channels, their depths and their costs.
fn busy_hosts(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<(u32, u32, u64)>> {
    vec((pick(&[1, 2, 16]), 64..1000u32, 10..100u64), count)
}

#[test]
fn neither_channels_nor_depth_nor_size_gain_anything() {
    for_all(100, busy_hosts(2..7), |hosts| {
        let mut device = Device::new(&hosts);
        (0..1000).for_each(|_| _ = device.step());
        device.hosts.iter_mut().for_each(|it| it.served = 0);
        let start = device.now;
        for _ in 0..5000 {
            device.step();
            assert_eq!(device.pooled(), PER_DEVICE);
        }
        // The mean number of commands that each has had inside.
        let mean = |host: &Host| host.served as f64 / (device.now - start) as f64;
        let least = device.hosts.iter().map(mean).fold(f64::MAX, f64::min);
        for host in &device.hosts {
            assert!(mean(host) <= least * 1.05 + 1.0, "{:?}", device.hosts);
        }
    });
}

#[test]
fn a_host_that_is_alone_has_all_threads_and_its_channels() {
    for_all(50, busy_hosts(1..2), |hosts| {
        let mut device = Device::new(&hosts);
        (0..500).for_each(|_| _ = device.step());
        assert_eq!(device.inside.len() as u32, PER_DEVICE + hosts[0].0);
    });
}

#[test]
fn a_quiet_host_gets_the_next_threads() {
    for_all(200, (busy_hosts(1..5), 500..1000usize), |(hosts, steps)| {
        let mut device = Device::new(&hosts);
        (0..steps).for_each(|_| _ = device.step());
        device.add((1, 4, 1000));
        // Three of them wait. A host whose inline commands end together can come in between.
        for _ in 0..8 {
            while !device.step() {}
        }
        assert_eq!(device.hosts[hosts.len()].waiting, 0);
    });
}

#[test]
fn more_hosts_than_threads_all_get_them_equally_often() {
    for_all(5, 33..100usize, |count| {
        let mut device = Device::new(&vec![(0, 64, 10); count]);
        (0..50 * count).for_each(|_| _ = device.step());
        let is_served = |host: &Host| host.served >= 45 * host.cost;
        assert!(device.hosts.iter().all(is_served), "{:?}", device.hosts);
    });
}

#[test]
fn many_hosts_of_one_command_do_not_keep_out_a_deep_one() {
    for_all(5, 40..100usize, |count| {
        let mut device = Device::new(&vec![(0, 1, 10); count]);
        device.add((0, 64, 10));
        (0..50 * count).for_each(|_| _ = device.step());
        let is_served = |host: &Host| host.served >= 40 * host.cost;
        assert!(device.hosts.iter().all(is_served), "{:?}", device.hosts);
    });
}
