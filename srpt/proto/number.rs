// SPDX-License-Identifier: GPL-2.0

//! Numbers as an admin writes them to an attribute.

/// Why some text is not a number.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum NumberError {
    Syntax,
    Overflow,
}

/// `text` without its `0x` or `0X`, if it has one.
pub(super) fn strip_hex_prefix(text: &[u8]) -> Option<&[u8]> {
    match text {
        [b'0', b'x' | b'X', digits @ ..] => Some(digits),
        _ => None,
    }
}

/// Reads one or more digits and nothing else.
pub(super) fn digits(text: &[u8], radix: u32) -> Result<u64, NumberError> {
    if text.is_empty() {
        return Err(NumberError::Syntax);
    }
    text.iter().try_fold(0u64, |value, &byte| {
        let digit = char::from(byte)
            .to_digit(radix)
            .ok_or(NumberError::Syntax)?;
        value
            .checked_mul(radix.into())
            .and_then(|value| value.checked_add(digit.into()))
            .ok_or(NumberError::Overflow)
    })
}

/// Reads a number in any base that C has, as `kstrtoul()` does, with any white space around it.
pub(crate) fn parse(text: &[u8]) -> Result<u64, NumberError> {
    let text = text.trim_ascii();
    let text = text.strip_prefix(b"+").unwrap_or(text);
    match strip_hex_prefix(text) {
        Some(hex) => digits(hex, 16),
        None if text.starts_with(b"0") => digits(text, 8),
        None => digits(text, 10),
    }
}
