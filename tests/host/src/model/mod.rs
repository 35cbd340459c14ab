// SPDX-License-Identifier: GPL-2.0

//! Reference models. Each `check` takes any input, and panics if the driver's code disagrees.
//!
//! They use the byte offsets of the specifications, and none of the driver's layouts or constants.

pub mod block;
pub mod login;
pub mod mad;
pub mod name;
pub mod number;
pub mod request;
pub mod transfer;

/// The big-endian number in `len` bytes at `offset`, if `bytes` is that long.
pub(crate) fn get(bytes: &[u8], offset: usize, len: usize) -> Option<u64> {
    let field = bytes.get(offset..offset + len)?;
    Some(field.iter().fold(0, |sum, &b| (sum << 8) | u64::from(b)))
}

/// Stores `value`, big-endian, in `len` bytes at `offset`.
pub(crate) fn set(bytes: &mut [u8], offset: usize, len: usize, value: u64) {
    bytes[offset..offset + len].copy_from_slice(&value.to_be_bytes()[8 - len..]);
}

/// Checks that `message` can go into the kernel log as part of one line.
fn check_printable(message: impl ToString) {
    let text = message.to_string();
    assert!((1..100).contains(&text.len()), "{text:?}");
    assert!(text.bytes().all(|b| matches!(b, b' '..=b'~')), "{text:?}");
}
