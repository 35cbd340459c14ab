// SPDX-License-Identifier: GPL-2.0

//! State, credits and transfers.

use super::*;
use crate::model::{set, transfer};
use crate::proto::state::{Credits, State};
use crate::proto::transfer::{Cursor, Descriptor};

fn range(address: u64, key: u32, len: u32) -> Descriptor {
    Descriptor { address, key, len }
}

#[test]
fn state_only_advances() {
    let states = [
        (State::Connecting, "connecting", [false, true, true]),
        (State::Live, "live", [false, false, true]),
        (State::Closing, "closing", [false, false, false]),
    ];
    for (state, name, allowed) in states {
        assert_eq!(states.map(|(next, ..)| state.may_become(next)), allowed);
        assert_eq!(State::from_raw(state as u32), state);
        assert_eq!(state.name(), name);
    }
    assert_eq!(State::from_raw(u32::MAX), State::Closing);
}

#[test]
fn aborted_commands_return_their_credits_with_the_next_response() {
    let mut credits = Credits::new(128);
    assert!(credits.spend(4));
    credits.defer();
    credits.defer();
    assert_eq!(credits.held(), 124);
    assert_eq!([credits.grant(), credits.grant()], [3, 1]);
    assert_eq!(credits.held(), 128);
}

/// The initiator keeps its own count from the deltas, and both must agree at every step.
#[test]
fn credits_are_neither_lost_nor_made() {
    #[derive(Clone, Debug)]
    enum Step {
        Answer,
        Abort,
        Send(u32),
    }
    let ends = pick(&[Step::Answer, Step::Answer, Step::Answer, Step::Abort]);
    let step = prop_oneof![4 => ends, 1 => (0..=128u32).prop_map(Step::Send)];
    let inputs = (pick(&[1, 2, 4, 128]), vec(step, 0..600), any::<bool>());
    for_all(500, inputs, |(limit, steps, is_far_over)| {
        let mut credits = Credits::new(limit);
        let (mut held, mut in_flight) = (limit, 0);
        for step in steps {
            match step {
                Step::Send(batch) => {
                    let batch = batch % (held + 1);
                    assert!(credits.spend(batch));
                    (held, in_flight) = (held - batch, in_flight + batch);
                }
                _ if in_flight == 0 => {}
                Step::Abort => {
                    credits.defer();
                    in_flight -= 1;
                }
                Step::Answer => {
                    (held, in_flight) = (held + credits.grant(), in_flight - 1);
                    assert_eq!(held + in_flight, limit);
                }
            }
            assert_eq!(credits.held(), held);
        }
        assert!(!credits.spend(if is_far_over { u32::MAX } else { held + 1 }));
        assert_eq!(credits.held(), 0);
    });
}

#[test]
fn underflow_ends_a_transfer_inside_a_descriptor() {
    let table = [range(0x1000, 1, 100), range(0x9000, 2, 100)];
    let mut cursor = Cursor::new(130);
    for (expected, step) in [
        (range(0x1000, 1, 100), 60),
        (range(0x103c, 1, 40), 40),
        (range(0x9000, 2, 30), 30),
    ] {
        assert_eq!(cursor.peek(&table), Some(expected));
        cursor.advance(&table, step);
    }
    assert_eq!(cursor.peek(&table), None);
}

#[test]
fn any_steps_cover_each_byte_once() {
    let address = prop_oneof![any::<u64>(), !0xf..=u64::MAX];
    let len = prop_oneof![0..=2u32, 0..=5000u32, 0..=u32::MAX / 8, Just(0)];
    let ranges = (address, any::<u32>(), len).prop_map(|it| range(it.0, it.1, it.2));
    let inputs = (vec(ranges, 0..=8), any::<u32>(), vec(1..=100u64, 1..8));
    for_all(5_000, inputs, |(table, part, percentages)| {
        let total: u32 = table.iter().map(|d| d.len).sum();
        let mut percentages = percentages.iter().cycle();
        let mut step = |most| (u64::from(most) * percentages.next().unwrap()).div_ceil(100) as u32;
        for len in [0, part % (total + 1), total, total + 1] {
            transfer::check_walk(&table, len, &mut step);
        }
    });
}

#[test]
fn fetched_tables_must_cover_the_total() {
    let len = pick(&[0, 1, 512, 4096, 4096, 1 << 31, u64::from(u32::MAX)]);
    let inputs = (vec(len, 1..=8), noise(16 * 8), any::<u32>());
    for_all(5_000, inputs, |(lens, mut table, part)| {
        table.truncate(16 * lens.len());
        for (index, &len) in lens.iter().enumerate() {
            set(&mut table, 16 * index + 12, 4, len);
        }
        let sum: u64 = lens.iter().sum();
        let most = u32::try_from(sum).unwrap_or(u32::MAX);
        assert!(transfer::check(&table, most));
        assert!(transfer::check(&table, part % most.max(1)));
        if most < u32::MAX {
            assert!(!transfer::check(&table, most + 1));
        }
    });
}
