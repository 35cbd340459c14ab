// SPDX-License-Identifier: GPL-2.0

//! The ways in which a request can be malformed.

use core::fmt;

use super::limits::{
    MAX_DESCRIPTORS,
    MAX_TRANSFER, //
};

/// What is wrong with a request.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum ParseError {
    UnknownType(u8),
    Truncated,
    Bidirectional,
    UnknownFormat(u8),
    WrongDirection,
    WrongTotal,
    ImmediateNotAgreed,
    ImmediateOverlaps,
    TooLong(u32),
    TooManyDescriptors(u32),
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::UnknownType(opcode) => write!(f, "unknown type {opcode:#04x}"),
            Self::Truncated => f.write_str("shorter than its fields say"),
            Self::Bidirectional => f.write_str("bidirectional commands are not supported"),
            Self::UnknownFormat(format) => write!(f, "unknown descriptor format {format}"),
            Self::WrongDirection => f.write_str("the buffer's direction contradicts the CDB"),
            Self::WrongTotal => f.write_str("the descriptors cover less than the total length"),
            Self::ImmediateNotAgreed => f.write_str("immediate data was not agreed at login"),
            Self::ImmediateOverlaps => f.write_str("immediate data overlaps its descriptor"),
            Self::TooLong(len) => write!(
                f,
                "a transfer of {len} bytes is past the limit of {} MiB",
                MAX_TRANSFER >> 20
            ),
            Self::TooManyDescriptors(count) => write!(
                f,
                "{count} descriptors are past the limit of {MAX_DESCRIPTORS}"
            ),
        }
    }
}
