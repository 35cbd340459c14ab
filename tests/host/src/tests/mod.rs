// SPDX-License-Identifier: GPL-2.0

//! Examples and seeded properties. `SRPT_SEED=N` gives the properties other inputs.

use fastrand::Rng;

mod acl;
mod block;
mod channel;
mod failure;
mod group;
mod limits;
mod login;
mod mad;
mod name;
mod partition;
mod policy;
mod request;
mod response;

/// Calls `property` on `count` random cases.
fn for_all(count: usize, mut property: impl FnMut(&mut Rng)) {
    let seed = std::env::var("SRPT_SEED").map_or(1, |seed| seed.parse().expect("SRPT_SEED"));
    println!("SRPT_SEED={seed}");
    let mut rng = Rng::with_seed(seed);
    (0..count).for_each(|_| property(&mut rng));
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Changes up to three bytes, or the length, preferring what a mistake by one would give.
fn damage(rng: &mut Rng, bytes: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..=3) {
        if bytes.is_empty() {
            return;
        }
        let at = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.truncate(bytes.len() - 1),
            2 => bytes[at] = pick(rng, &[0, 0xff]),
            3 | 4 => bytes[at] = bytes[at].wrapping_add(pick(rng, &[1, 0xff])),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        }
    }
}
