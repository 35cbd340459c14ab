// SPDX-License-Identifier: GPL-2.0

use crate::proto::partition::Partitions;

fn pkeys(table: &[u16]) -> Vec<u16> {
    Partitions::new(|| table.iter().copied()).pkeys().collect()
}

#[test]
fn full_memberships_come_first_and_each_partition_once() {
    assert_eq!(pkeys(&[0xffff, 0, 0]), [0xffff]);
    assert_eq!(pkeys(&[0x7fff, 0, 0x8123]), [0x8123, 0xffff]);
    assert_eq!(pkeys(&[0x0123, 0x8000, 0x8123, 0x0001]), [0x8123, 0x8001]);
}

#[test]
fn an_empty_table_gives_the_default_partition() {
    assert_eq!(pkeys(&[]), [0xffff]);
    assert_eq!(pkeys(&[0, 0x8000]), [0xffff]);
}

#[test]
fn a_long_table_is_cut() {
    let table: Vec<u16> = (0x8001..0x8100).collect();
    assert_eq!(pkeys(&table), table[..16]);
}
