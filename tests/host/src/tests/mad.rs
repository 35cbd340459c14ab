// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::model::{mad::check, set};

const GET: u8 = 1;
const SET: u8 = 2;

fn status(background: &[u8], method: u8, attribute: u64, modifier: u64) -> u64 {
    let mut mad: [u8; 256] = background.try_into().unwrap();
    mad[..4].copy_from_slice(&[1, 6, 1, method]);
    set(&mut mad, 16, 2, attribute);
    set(&mut mad, 20, 4, modifier);
    check(&mad)
}

#[test]
fn statuses_are_those_of_ib_srpt() {
    for (method, attribute, modifier, expected) in [
        (GET, 0x01, 0, 0),
        (GET, 0x10, 0, 0),
        (GET, 0x11, 0, 0x001c),
        (GET, 0x11, 1, 0),
        (GET, 0x11, 2, 0),
        (GET, 0x11, 3, 0x0100),
        (GET, 0x11, 16, 0x0100),
        (GET, 0x11, 17, 0x001c),
        (GET, 0x11, 0x101, 0x001c),
        (GET, 0x12, 0x00_0000, 0x001c),
        (GET, 0x12, 0x01_0000, 0),
        (GET, 0x12, 0x02_0101, 0),
        (GET, 0x12, 0x01_0001, 0x0100),
        (GET, 0x12, 0x01_0200, 0x0100),
        (GET, 0x12, 0x03_0000, 0x0100),
        (GET, 0x12, 0x11_0000, 0x001c),
        (GET, 0x13, 1, 0x000c),
        (GET, 0x101, 0, 0x000c),
        (SET, 0x01, 0, 0x000c),
        (3, 0x01, 0, 0x0008),
    ] {
        let got = status(&[0; 256], method, attribute, modifier);
        assert_eq!(got, expected, "{method} {attribute:#x} {modifier:#x}");
    }
}

#[test]
fn replies_hold_only_the_request_and_the_attribute() {
    let mut answered = 0;
    let methods = pick(&[GET, GET, GET, GET, SET, 0, 0x81]);
    let attributes = pick(&[0, 0x01, 0x10, 0x11, 0x11, 0x12, 0x12, 0x1200]);
    let modifiers = [(); 4].map(|()| pick(&[0, 0, 0, 0, 0, 1, 1, 2, 3, 16, 17, 255]));
    let inputs = (methods, attributes, modifiers, noise(256));
    for_all(10_000, inputs, |(method, attribute, modifier, rest)| {
        let modifier = u32::from_be_bytes(modifier).into();
        answered += usize::from(status(&rest, method, attribute, modifier) == 0);
    });
    assert!(answered > 1000);
}
