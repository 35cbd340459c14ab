// SPDX-License-Identifier: GPL-2.0

//! Examples and seeded properties. `SRPT_SEED=N` gives the properties other inputs.

use std::panic::{self, catch_unwind, AssertUnwindSafe};
use std::{cell::Cell, cell::RefCell, fmt::Debug, sync::Once};

use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestError, TestRunner};
use proptest::{collection::vec, prelude::*, sample::select};

mod acl;
mod block;
mod channel;
mod failure;
mod group;
mod host;
mod limits;
mod login;
mod mad;
mod name;
mod partition;
mod policy;
mod request;
mod response;

/// Hides this thread's panics, or shows them again. Shrinking causes thousands.
fn hide_panics(hide: bool) {
    thread_local!(static HIDE: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let show = panic::take_hook();
        panic::set_hook(Box::new(move |info| _ = (!HIDE.get()).then(|| show(info))));
    });
    HIDE.set(hide);
}

/// Calls `property` on `cases` of the `inputs`. If it panics, reports the simplest input that does.
fn for_all<S: Strategy>(cases: u32, inputs: S, property: impl FnMut(S::Value)) {
    let seed = std::env::var("SRPT_SEED").map_or(1, |seed| seed.parse().expect("SRPT_SEED"));
    let mut runner = TestRunner::new(Config {
        cases,
        max_shrink_iters: 20_000,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(seed),
        ..Config::default()
    });
    let property = RefCell::new(property);
    let call = |input| property.borrow_mut()(input);
    let result = runner.run(&inputs, |input| {
        hide_panics(true);
        let result = catch_unwind(AssertUnwindSafe(|| call(input)));
        hide_panics(false);
        result.map_err(|_| TestCaseError::fail("panic"))
    });
    if let Err(TestError::Fail(_, input)) = result {
        println!("\nSRPT_SEED={seed} fails, and shrinks to {input:?}");
        call(input);
        panic!("the same input passed when it was repeated");
    }
    result.unwrap();
}

/// One of the `choices`. It shrinks towards the first.
fn pick<T: Clone + Debug + 'static>(choices: &[T]) -> impl Strategy<Value = T> + Clone {
    select(choices.to_vec())
}

fn noise(len: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), len)
}

/// Changes up to three bytes, or the length, preferring what a mistake by one would give.
fn damaged(sound: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (sound, vec((0..1usize << 16, 0..8, 0..8usize), 1..=3)).prop_map(|(mut bytes, changes)| {
        for (at, kind, bit) in changes {
            match (at.checked_rem(bytes.len()), kind) {
                (None, _) => break,
                (Some(at), 0..3) => bytes[at] ^= 1 << bit,
                (Some(at), 3 | 4) => bytes[at] = bytes[at].wrapping_add([1, 0xff][bit % 2]),
                (Some(at), 5) => bytes[at] = [0, 0xff][bit % 2],
                (Some(at), 6) => bytes.truncate(at),
                _ => _ = bytes.pop(),
            }
        }
        bytes
    })
}
