// SPDX-License-Identifier: GPL-2.0

use std::collections::HashMap;

use crate::{
    rules::tally::Tally,
    tests::{for_all, pick},
};

#[test]
fn agrees_with_a_map() {
    const KEYS: [u64; 7] = [0, 1, 2, 3, 256, 1 << 32, u64::MAX];
    for_all(200, |rng| {
        let room = rng.usize(..=KEYS.len());
        // What the room held before means nothing.
        let mut tally = Tally::new(vec![(pick(rng, &KEYS), 9); room]);
        let mut map = HashMap::new();
        for _ in 0..200 {
            let (key, amount) = (pick(rng, &KEYS), rng.usize(1..=3));
            if rng.u8(..5) < 2 {
                let fits = map.len() < room || map.contains_key(&key);
                assert_eq!(tally.add(key, amount), fits);
                if fits {
                    *map.entry(key).or_insert(0) += amount;
                }
            } else {
                tally.subtract(key, amount);
                map.entry(key)
                    .and_modify(|sum: &mut usize| *sum = sum.saturating_sub(amount));
                map.retain(|_, sum| *sum > 0);
            }
            assert_eq!(tally.sums().len(), map.len());
            for key in KEYS {
                assert_eq!(tally.get(key), map.get(&key).copied().unwrap_or(0));
            }
        }
    });
}

#[test]
fn sums_do_not_wrap() {
    let mut tally = Tally::new(vec![(0, 0); 2]);
    assert!(tally.add(1, usize::MAX) && tally.add(1, 1) && tally.add(2, 1));
    assert_eq!(tally.get(1), usize::MAX);
}
