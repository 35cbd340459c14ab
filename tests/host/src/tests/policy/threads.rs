// SPDX-License-Identifier: GPL-2.0

//! A pool of threads, and devices that keep them for any length of time.

use fastrand::Rng;

use crate::{
    policy::threads::{Load, IN_ALL, PER_DEVICE},
    tests::{for_all, pick},
};

#[derive(Clone, Copy, Debug, Default)]
struct Device {
    waiting: u32,
    threads: u32,
    is_serial: bool,
}

/// Starts and ends threads at the moments when the driver does.
struct Pool {
    devices: Vec<Device>,
    /// The device that each thread is in.
    threads: Vec<usize>,
}

impl Pool {
    fn new(devices: usize) -> Self {
        Self {
            devices: vec![Device::default(); devices],
            threads: Vec::new(),
        }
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

    /// Lets some thread come back from its device, and returns that.
    fn come_back(&mut self, rng: &mut Rng) -> usize {
        let thread = rng.usize(..self.threads.len());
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
    let mut sizes = [1, 5, 30, 60].into_iter().cycle();
    for_all(12, |rng| {
        let mut pool = Pool::new(sizes.next().unwrap());
        for device in &mut pool.devices {
            device.is_serial = rng.u8(..5) == 0;
        }
        let mut outstanding = 0;
        for _ in 0..400 {
            let index = rng.usize(..pool.devices.len());
            for _ in 0..pick(rng, &[1, 4, 50]) {
                pool.hand_over(index);
                outstanding += 1;
            }
            for _ in 0..rng.u32(..20).min(outstanding) {
                pool.come_back(rng);
                outstanding -= 1;
            }
            pool.check();
            was_full |= pool.threads.len() as u32 >= IN_ALL;
        }
        for _ in 0..outstanding {
            pool.come_back(rng);
        }
        assert!(pool.threads.is_empty());
    });
    assert!(was_full);
}

#[test]
fn more_devices_than_threads_all_make_progress() {
    for_all(1, |rng| {
        let mut pool = Pool::new(IN_ALL as usize + 50);
        let commands = 2 * pool.devices.len();
        (0..commands).for_each(|command| pool.hand_over(command / 2));
        for _ in 0..commands {
            pool.check();
            pool.come_back(rng);
        }
        assert!(pool.threads.is_empty());
    });
}

#[test]
fn devices_keep_all_their_threads_while_there_are_enough() {
    for_all(5, |rng| {
        let mut pool = Pool::new((IN_ALL / PER_DEVICE) as usize);
        for index in 0..pool.devices.len() {
            (0..128).for_each(|_| pool.hand_over(index));
        }
        for _ in 0..500 {
            pool.come_back(rng);
            assert!(pool.devices.iter().all(|it| it.threads == PER_DEVICE));
        }
    });
}

/// Each initiator keeps its queue full, and replaces a finished command a few events later.
#[test]
fn a_newcomer_reaches_an_equal_share() {
    for_all(6, |rng| {
        let mut pool = Pool::new(rng.usize(17..40));
        let newcomer = pool.devices.len() - 1;
        let share = IN_ALL / pool.devices.len() as u32;
        for index in 0..pool.devices.len() {
            (0..128).for_each(|_| pool.hand_over(index));
        }
        assert_eq!(pool.devices[newcomer].threads, 1);

        let mut answered = Vec::new();
        let has_its_share = (0..200_000).any(|_| {
            answered.push(pool.come_back(rng));
            if answered.len() > 8 {
                pool.hand_over(answered.swap_remove(rng.usize(..answered.len())));
            }
            pool.devices[newcomer].threads >= share
        });
        assert!(has_its_share, "{:?}", pool.devices);
        pool.check();
    });
}
