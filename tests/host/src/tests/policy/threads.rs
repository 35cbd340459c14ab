// SPDX-License-Identifier: GPL-2.0

//! A pool of threads, and devices that keep them for any length of time.

use super::*;
use crate::policy::threads::{Load, IN_ALL, PER_DEVICE};

#[derive(Clone, Copy, Debug, Default)]
struct Device {
    waiting: u32,
    threads: u32,
    is_serial: bool,
}

/// Asks `Load::may_add` for each new command, and `Load::may_stay` after each that ends.
#[derive(Default)]
struct Pool {
    devices: Vec<Device>,
    /// The device that each thread is in.
    threads: Vec<usize>,
}

impl Pool {
    /// Hands each of the `devices` so many `commands`, one device after the other.
    fn new(devices: usize, commands: usize) -> Self {
        let mut pool = Self::default();
        pool.devices.resize(devices, Device::default());
        (0..devices * commands).for_each(|command| pool.hand_over(command / commands));
        pool
    }

    fn busy_devices(&self) -> u32 {
        self.devices.iter().filter(|it| it.threads > 0).count() as u32
    }

    fn load(&self, index: usize) -> Load {
        Load {
            device: self.devices[index].threads,
            all: self.threads.len() as u32,
            devices: self.busy_devices(),
            is_serial: self.devices[index].is_serial,
        }
    }

    fn hand_over(&mut self, index: usize) {
        if self.load(index).may_add() {
            self.devices[index].threads += 1;
            self.threads.push(index);
        } else {
            self.devices[index].waiting += 1;
        }
    }

    /// Lets a thread come back from its device, and returns the index of that device.
    fn come_back(&mut self, choice: usize) -> usize {
        let thread = choice % self.threads.len();
        let index = self.threads[thread];
        if self.devices[index].waiting > 0 && self.load(index).may_stay() {
            self.devices[index].waiting -= 1;
        } else {
            self.devices[index].threads -= 1;
            self.threads.swap_remove(thread);
        }
        index
    }

    fn check(&self) {
        assert!(self.threads.len() as u32 <= IN_ALL + self.busy_devices());
        for device in &self.devices {
            let most = if device.is_serial { 1 } else { PER_DEVICE };
            assert!(device.threads <= most, "{device:?}");
            assert!(device.waiting == 0 || device.threads > 0, "{device:?}");
        }
    }
}

#[test]
fn threads_are_bounded_and_every_device_with_work_has_one() {
    let mut was_full = false;
    for devices in [1, 5, 30, 60] {
        let step = (0..devices, pick(&[1, 4, 50]), vec(CHOICE, 0..20));
        let serial = vec(prop::bool::weighted(0.2), devices);
        let inputs = (serial, vec(step, 0..800), CHOICE);
        for_all(4, inputs, |(serial, steps, last)| {
            let (mut pool, mut outstanding) = (Pool::new(devices, 0), 0);
            (0..devices).for_each(|index| pool.devices[index].is_serial = serial[index]);
            for (device, commands, ends) in steps {
                (0..commands).for_each(|_| pool.hand_over(device));
                outstanding += commands;
                for choice in ends.into_iter().take(outstanding) {
                    pool.come_back(choice);
                    outstanding -= 1;
                }
                pool.check();
                was_full |= pool.threads.len() as u32 >= IN_ALL;
            }
            (0..outstanding).for_each(|_| _ = pool.come_back(last));
            assert!(pool.threads.is_empty());
        });
    }
    assert!(was_full);
}

#[test]
fn more_devices_than_threads_all_make_progress() {
    let devices = IN_ALL as usize + 50;
    for_all(1, vec(CHOICE, 2 * devices), |ends| {
        let mut pool = Pool::new(devices, 2);
        for choice in ends {
            pool.check();
            pool.come_back(choice);
        }
        assert!(pool.threads.is_empty());
    });
}

#[test]
fn devices_keep_all_their_threads_while_there_are_enough() {
    for_all(10, vec(CHOICE, 0..=500), |ends| {
        let mut pool = Pool::new((IN_ALL / PER_DEVICE) as usize, 128);
        for choice in ends {
            pool.come_back(choice);
            assert!(pool.devices.iter().all(|it| it.threads == PER_DEVICE));
        }
    });
}

/// Each initiator keeps its queue full, and replaces a finished command a few events later.
#[test]
fn a_newcomer_reaches_an_equal_share() {
    let inputs = (17..40usize, vec((CHOICE, 0..9usize), 1..1000));
    for_all(6, inputs, |(devices, steps)| {
        let mut pool = Pool::new(devices, 128);
        let (newcomer, share) = (devices - 1, IN_ALL / devices as u32);
        assert_eq!(pool.devices[newcomer].threads, 1);

        let mut answered = Vec::new();
        let has_its_share = (0..200_000).any(|turn| {
            // Each repetition of the steps takes the next threads, so that none is left out.
            let (thread, answer) = steps[turn % steps.len()];
            answered.push(pool.come_back(thread + turn / steps.len()));
            if answered.len() > 8 {
                pool.hand_over(answered.swap_remove(answer));
            }
            pool.devices[newcomer].threads >= share
        });
        assert!(has_its_share, "{:?}", pool.devices);
        pool.check();
    });
}
