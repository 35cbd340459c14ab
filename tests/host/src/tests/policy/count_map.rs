// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::policy::count_map::CountMap;

#[test]
fn agrees_with_a_sum_for_each_key() {
    const KEYS: [u64; 7] = [0, 1, 2, 3, 256, 1 << 32, u64::MAX];
    let steps = vec(
        (prop::bool::weighted(0.4), 0..KEYS.len(), 1..=3usize),
        0..400,
    );
    let inputs = (0..=KEYS.len(), pick(&KEYS), steps);
    for_all(200, inputs, |(room, stale_key, steps)| {
        let mut counts = CountMap::new(vec![(stale_key, 9); room]);
        let mut sums = [0usize; KEYS.len()];
        for (adds, index, amount) in steps {
            if adds {
                let fits = counts.sums().len() < room || sums[index] > 0;
                assert_eq!(counts.add(KEYS[index], amount), fits);
                sums[index] += amount * usize::from(fits);
            } else {
                counts.subtract(KEYS[index], amount);
                sums[index] = sums[index].saturating_sub(amount);
            }
            let in_use = sums.iter().filter(|&&sum| sum > 0).count();
            assert_eq!(counts.sums().len(), in_use);
            assert_eq!(KEYS.map(|key| counts.get(key)), sums);
        }
    });
}

#[test]
fn sums_do_not_wrap() {
    let mut counts = CountMap::new(vec![(0, 0); 2]);
    assert!(counts.add(1, usize::MAX) && counts.add(1, 1) && counts.add(2, 1));
    assert_eq!(counts.get(1), usize::MAX);
}
