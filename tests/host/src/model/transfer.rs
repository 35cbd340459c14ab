// SPDX-License-Identifier: GPL-2.0

//! Descriptor tables, and the walk over them.

use super::get;
use crate::proto::transfer::{check_table, Cursor, Descriptor};

pub(super) fn descriptor(bytes: &[u8], offset: usize) -> Option<Descriptor> {
    Some(Descriptor {
        address: get(bytes, offset, 8)?,
        key: get(bytes, offset + 8, 4)? as u32,
        len: get(bytes, offset + 12, 4)? as u32,
    })
}

fn descriptors(table: &[u8]) -> Vec<Descriptor> {
    (0..).map_while(|i| descriptor(table, 16 * i)).collect()
}

pub(super) fn is_valid(table: &[u8], total: u64) -> bool {
    let lens = descriptors(table).into_iter().map(|d| u64::from(d.len));
    lens.sum::<u64>() >= total
}

/// Checks a table that should describe at least `total` bytes, and returns whether it does.
pub fn check(table: &[u8], total: u32) -> bool {
    let list: Vec<_> = Descriptor::list(table).collect();
    assert_eq!(list, descriptors(table));

    let valid = check_table(list.iter().copied(), total).is_ok();
    assert_eq!(valid, is_valid(table, total.into()));
    if valid {
        for len in [total, total / 2, total.saturating_add(1)] {
            check_walk(&list, len, |most| most);
            check_walk(&list, len, |most| most.div_ceil(2));
        }
    }
    valid
}

/// Checks that steps of any size cover the first `len` bytes of `table`, in order and once.
pub(crate) fn check_walk(table: &[Descriptor], len: u32, mut step: impl FnMut(u32) -> u32) {
    let mut cursor = Cursor::new(len);
    let mut left = len;
    for &(mut range) in table {
        range.len = range.len.min(left);
        left -= range.len;
        while range.len > 0 {
            assert_eq!(cursor.peek(table), Some(range));
            let done = step(range.len);
            cursor.advance(table, done);
            range.address = range.address.wrapping_add(done.into());
            range.len -= done;
        }
    }
    assert_eq!(cursor.peek(table), None);
}
