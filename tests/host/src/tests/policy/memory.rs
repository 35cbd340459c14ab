// SPDX-License-Identifier: GPL-2.0

//! Size classes, and single grants. `order` has the grants at work in a channel.

use super::{GIB, KIB, MIB};
use crate::{
    policy::memory::{Grant, SizeClass, Usage, CHANNEL_BYTES, LUN_BYTES},
    tests::{for_all, pick},
};

const PAGE_SIZES: [usize; 3] = [4 * KIB, 16 * KIB, 64 * KIB];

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
fn classes_have_no_gaps_and_are_found_by_their_capacity() {
    for page in PAGE_SIZES {
        let classes = classes(page);
        assert_eq!(classes[0].capacity, page);
        for (index, &class) in classes.iter().enumerate() {
            assert_eq!(class.index, index);
            assert_eq!(SizeClass::of(class.capacity, page), class);
        }
    }
}

#[test]
fn capacities_are_made_of_whole_chunks() {
    for page in PAGE_SIZES {
        for SizeClass { capacity, .. } in classes(page) {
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
        for_all(5_000, |rng| check(rng.usize(..=GIB) >> rng.u8(..20)));
    }
}

#[test]
fn limits_are_exact() {
    let usage = |channel, driver| Usage {
        lun: LUN_BYTES,
        channel,
        driver,
        machine: GIB,
    };
    for (usage, room) in [
        (usage(100 * MIB, 100 * MIB), CHANNEL_BYTES - 100 * MIB),
        (usage(2 * MIB, 500 * MIB), 12 * MIB),
        (usage(4 * KIB, GIB), LUN_BYTES - 4 * KIB),
    ] {
        assert_eq!(usage.grant(room, || GIB), Grant::Allocate);
        assert_eq!(usage.grant(room + 1, || GIB), Grant::Wait);
    }
}

#[test]
fn only_a_lun_with_something_to_wait_for_waits() {
    for_all(20_000, |rng| {
        let machine = pick(rng, &[256 * MIB, GIB, 64 * GIB]);
        let lun = pick(rng, &[0, LUN_BYTES - 1, LUN_BYTES, 70 * MIB]);
        let channel = lun + (rng.usize(..256 * MIB) >> rng.u8(..10));
        let usage = Usage {
            lun,
            channel,
            driver: channel + rng.usize(..machine),
            machine,
        };
        let capacity = (4 * KIB) << rng.u8(..=14);
        let available = rng.usize(..machine) >> rng.u8(..8);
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
