// SPDX-License-Identifier: GPL-2.0

use std::collections::HashMap;

use super::*;
use crate::policy::count_map::CountMap;

#[test]
fn agrees_with_a_map() {
    const KEYS: [u64; 7] = [0, 1, 2, 3, 256, 1 << 32, u64::MAX];
    let steps = vec((prop::bool::weighted(0.4), pick(&KEYS), 1..=3usize), 0..400);
    let inputs = (0..=KEYS.len(), pick(&KEYS), steps);
    for_all(200, inputs, |(room, stale_key, steps)| {
        let mut counts = CountMap::new(vec![(stale_key, 9); room]);
        let mut map = HashMap::new();
        for (adds, key, amount) in steps {
            if adds {
                let fits = map.len() < room || map.contains_key(&key);
                assert_eq!(counts.add(key, amount), fits);
                if fits {
                    *map.entry(key).or_insert(0) += amount;
                }
            } else {
                counts.subtract(key, amount);
                map.entry(key)
                    .and_modify(|sum: &mut usize| *sum = sum.saturating_sub(amount));
                map.retain(|_, sum| *sum > 0);
            }
            assert_eq!(counts.sums().len(), map.len());
            for key in KEYS {
                assert_eq!(counts.get(key), map.get(&key).copied().unwrap_or(0));
            }
        }
    });
}

#[test]
fn sums_do_not_wrap() {
    let mut counts = CountMap::new(vec![(0, 0); 2]);
    assert!(counts.add(1, usize::MAX) && counts.add(1, 1) && counts.add(2, 1));
    assert_eq!(counts.get(1), usize::MAX);
}
