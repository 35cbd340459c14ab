// SPDX-License-Identifier: GPL-2.0

//! Size classes, and single grants. The module `order` runs `Usage::grant` in a channel.

use super::*;
use crate::policy::memory::{Grant, SizeClass, UnusedCount, Usage, CHANNEL_BYTES, LUN_BYTES};

const PAGE_SIZES: [usize; 3] = [4 * KIB, 16 * KIB, 64 * KIB];

/// Sizes up to `most`, spread over so many powers of two.
fn any_size(most: usize, powers: u32) -> impl Strategy<Value = usize> {
    (0..=most, 0..powers).prop_map(|(size, shift)| size >> shift)
}

fn usage(lun: usize, channel: usize, driver: usize, machine: usize) -> Usage {
    Usage {
        lun,
        channel,
        host: driver,
        driver,
        machine,
    }
}

/// Each class, found as the one for a byte more than the one before holds.
fn classes(page: usize) -> Vec<SizeClass> {
    let next = |class: &SizeClass| {
        (class.capacity < GIB).then(|| {
            let next = SizeClass::of(class.capacity + 1, page);
            assert!(next.capacity > class.capacity, "{next:?} after {class:?}");
            next
        })
    };
    std::iter::successors(Some(SizeClass::of(0, page)), next).collect()
}

#[test]
fn classes_have_no_gaps_and_are_made_of_whole_chunks() {
    for page in PAGE_SIZES {
        let classes = classes(page);
        assert_eq!(classes[0].capacity, page);
        for (index, &class) in classes.iter().enumerate() {
            let capacity = class.capacity;
            assert_eq!((class.index, SizeClass::of(capacity, page)), (index, class));
            assert_eq!(capacity % page, 0);
            assert!(capacity.is_power_of_two() || capacity % (128 * KIB) == 0);
        }
    }
}

#[test]
fn a_length_gets_the_smallest_class_and_wastes_little() {
    for page in PAGE_SIZES {
        let classes = classes(page);
        let check = |len: usize| {
            let class = SizeClass::of(len, page);
            let smallest = classes.iter().find(|class| class.capacity >= len);
            assert_eq!(Some(&class), smallest, "{len}");
            let most = match len > 512 * KIB {
                true => len + len / 4,
                false => page.max(2 * len),
            };
            assert!(class.capacity <= most, "{class:?} for {len}");
        };
        for class in &classes {
            (class.capacity - 1..=GIB.min(class.capacity + 1)).for_each(check);
        }
        for_all(5_000, any_size(GIB, 20), check);
    }
}

#[test]
fn limits_are_exact() {
    for (channel, driver, room) in [
        (100 * MIB, 100 * MIB, CHANNEL_BYTES - 100 * MIB),
        (2 * MIB, 500 * MIB, 12 * MIB),
        (4 * KIB, GIB, LUN_BYTES - 4 * KIB),
    ] {
        let usage = usage(LUN_BYTES, channel, driver, GIB);
        assert_eq!(usage.grant(room, || GIB), Grant::Allocate);
        assert_eq!(usage.grant(room + 1, || GIB), Grant::Wait);
    }
}

#[test]
fn only_a_lun_with_something_to_wait_for_waits() {
    let machines = pick(&[256 * MIB, GIB, 64 * GIB]);
    let luns = pick(&[0, LUN_BYTES - 1, LUN_BYTES, 70 * MIB]);
    let sizes = (any_size(256 * MIB, 10), 0..64 * GIB, any_size(64 * GIB, 16));
    for_all(20_000, (machines, luns, sizes, 0..=14), |input| {
        let (machine, lun, (other_luns, other_channels, available), order) = input;
        let (channel, capacity) = (lun + other_luns, (4 * KIB) << order);
        let usage = usage(lun, channel, channel + other_channels % machine, machine);
        let can_spare = available >= capacity + machine / 32;
        match usage.grant(capacity, || available) {
            Grant::Allocate => {
                assert!(usage.has_room_for(capacity) || lun < LUN_BYTES && can_spare)
            }
            Grant::Wait => assert!(lun >= LUN_BYTES && !usage.has_room_for(capacity)),
            Grant::Refuse => assert!(lun < LUN_BYTES && !can_spare),
        }
        assert_ne!(usage.without_memory(), Grant::Allocate);
        assert_eq!(usage.without_memory() == Grant::Wait, lun >= LUN_BYTES);
    });
}

#[test]
fn an_allowance_needs_a_mapped_lun_and_memory_to_spare() {
    let (capacity, enough) = (64 * MIB, 64 * MIB + GIB / 32);
    for (charged, is_mapped, available, expected) in [
        (Some(0), true, enough, Grant::Allocate),
        (Some(0), true, enough - 1, Grant::Refuse),
        (Some(LUN_BYTES), true, GIB, Grant::Wait),
        (Some(0), false, GIB, Grant::Wait),
        (None, false, GIB, Grant::Allocate),
    ] {
        let full = usage(
            Usage::lun_bytes(charged, is_mapped),
            CHANNEL_BYTES,
            GIB,
            GIB,
        );
        assert_eq!(full.grant(capacity, || available), expected, "{full:?}");
    }
}

#[test]
fn only_a_small_buffer_that_cannot_wait_uses_the_reserves() {
    let may = |lun, capacity| usage(lun, lun, lun, GIB).may_use_reserves(capacity);
    assert!(may(LUN_BYTES - 1, LUN_BYTES));
    assert!(!may(0, LUN_BYTES + 1) && !may(LUN_BYTES, 4 * KIB));
}

/// Each step puts buffers back, takes the newest ones, and may end with a trim.
#[test]
fn a_trim_frees_what_was_idle_ever_since_the_last() {
    let steps = vec((0..5usize, 0..5usize, any::<bool>()), 0..30);
    for_all(500, steps, |steps| {
        // Whether each idle buffer has come back since the last trim.
        let (mut idle, mut unused) = (Vec::new(), UnusedCount::NONE);
        for (puts, takes, trims) in steps {
            idle.resize(idle.len() + puts, true);
            idle.truncate(idle.len().saturating_sub(takes));
            unused.limit_to(idle.len());
            if trims {
                let recent = idle.iter().filter(|&&it| it).count();
                assert_eq!(unused.trim(idle.len()), recent);
                assert_eq!({ UnusedCount::ALL }.trim(idle.len()), 0);
                idle = vec![false; recent];
            }
        }
    });
}

/// Each channel takes buffers while it may, and gives one back when it is chosen. The first host has
/// filled the machine before the others begin.
#[test]
fn busy_hosts_get_equal_shares_whatever_their_channels() {
    let inputs = (
        vec(5..40usize, 2..6),
        pick(&[MIB, 2 * MIB]),
        vec(CHOICE, 50),
    );
    for_all(30, inputs, |(counts, capacity, choices)| {
        let owners = (0..counts.len()).flat_map(|host| vec![host; counts[host]]);
        let mut channels: Vec<_> = owners.map(|host| (host, 0)).collect();
        let mut hosts = vec![0; counts.len()];
        let first = (0..counts[0]).map(|index| (index, 0));
        let all = channels.len();
        let later = (0..20_000).map(|turn| ((choices[turn % 50] + turn / 50) % all, 1));
        for (turn, (index, returns)) in first.chain(later).enumerate() {
            let (host, held) = &mut channels[index];
            let freed = (*held).min(returns * capacity);
            (*held, hosts[*host]) = (*held - freed, hosts[*host] - freed);
            while {
                let all = usage(*held, *held, hosts.iter().sum(), GIB);
                let host = hosts[*host];
                Usage { host, ..all }.grant(capacity, || GIB) == Grant::Allocate
            } {
                (*held, hosts[*host]) = (*held + capacity, hosts[*host] + capacity);
            }
            assert!(turn + 1 != counts[0] || hosts[0] >= GIB / 2, "{hosts:?}");
        }
        let (least, most) = (hosts.iter().min().unwrap(), hosts.iter().max().unwrap());
        assert!(most - least <= most / 8 + 16 * capacity, "{hosts:?}");
        assert!(hosts.iter().sum::<usize>() >= GIB / 2 * 9 / 10, "{hosts:?}");
    });
}
