// SPDX-License-Identifier: GPL-2.0

//! Numbers in C's notation.

use crate::proto::number;

fn value(text: &[u8]) -> Option<u64> {
    let text = std::str::from_utf8(text).ok()?.to_ascii_lowercase();
    let text = text.trim_matches([' ', '\t', '\n', '\x0c', '\r']);
    let (digits, radix) = [("0x", 16), ("+0x", 16), ("0", 8), ("+0", 8), ("+", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((text.strip_prefix(prefix)?, radix)))
        .unwrap_or((text, 10));
    match digits {
        "" if radix == 8 => Some(0),
        _ if digits.starts_with('+') => None,
        _ => u64::from_str_radix(digits, radix).ok(),
    }
}

/// Checks what is written to a numeric attribute, and returns whether it is a number.
pub fn check(text: &[u8]) -> bool {
    let parsed = number::parse(text).ok();
    assert_eq!(parsed, value(text), "\"{}\"", text.escape_ascii());
    parsed.is_some()
}
