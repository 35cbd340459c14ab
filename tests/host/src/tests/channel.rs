// SPDX-License-Identifier: GPL-2.0

//! State, credits and transfers.

use super::{for_all, noise, pick};
use crate::{
    model::{set, transfer},
    proto::{
        state::{Credits, State},
        transfer::{Cursor, Descriptor},
    },
};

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
    for_all(500, |rng| {
        let limit = pick(rng, &[1, 2, 4, 128]);
        let mut credits = Credits::new(limit);
        let (mut held, mut in_flight) = (limit, 0);
        for _ in 0..300 {
            match rng.u8(..5) {
                0 => {
                    let batch = rng.u32(..=held);
                    assert!(credits.spend(batch));
                    (held, in_flight) = (held - batch, in_flight + batch);
                }
                _ if in_flight == 0 => {}
                1 => {
                    credits.defer();
                    in_flight -= 1;
                }
                _ => {
                    held += credits.grant();
                    in_flight -= 1;
                    assert_eq!(held + in_flight, limit);
                }
            }
            assert_eq!(credits.held(), held);
        }
        assert!(!credits.spend(pick(rng, &[held + 1, u32::MAX])));
        assert_eq!(credits.held(), 0);
    });
}

#[test]
fn underflow_ends_a_transfer_inside_a_descriptor() {
    let range = |address, key, len| Descriptor { address, key, len };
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
    for_all(5_000, |rng| {
        let scale = pick(rng, &[2, 5000, u32::MAX / 8]);
        let table: Vec<_> = (0..rng.usize(..=8))
            .map(|_| Descriptor {
                address: rng.u64(..) | pick(rng, &[0, !0xf]),
                key: rng.u32(..),
                len: rng.u32(1..=scale) * pick(rng, &[0, 1, 1]),
            })
            .collect();
        let total: u32 = table.iter().map(|d| d.len).sum();
        for len in [0, rng.u32(..=total), total, total + 1] {
            transfer::check_walk(&table, len, |most| rng.u32(1..=most));
        }
    });
}

#[test]
fn fetched_tables_must_cover_the_total() {
    for_all(5_000, |rng| {
        let lens: Vec<_> = (0..rng.usize(1..=8))
            .map(|_| pick(rng, &[0, 1, 512, 4096, 4096, 1 << 31, u32::MAX]))
            .map(u64::from)
            .collect();
        let mut table = noise(rng, 16 * lens.len());
        for (index, &len) in lens.iter().enumerate() {
            set(&mut table, 16 * index + 12, 4, len);
        }
        let sum: u64 = lens.iter().sum();
        let most = u32::try_from(sum).unwrap_or(u32::MAX);
        assert!(transfer::check(&table, most));
        assert!(transfer::check(&table, rng.u32(..=most)));
        if most < u32::MAX {
            assert!(!transfer::check(&table, most + 1));
        }
    });
}
