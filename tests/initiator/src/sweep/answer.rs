// SPDX-License-Identifier: GPL-2.0

//! What came back for a command, by SRP or from a local device.

use crate::response::{Outcome, Residual};
use std::fmt;

pub const CHECK_CONDITION: u8 = 2;

#[derive(Clone, PartialEq)]
pub struct Answer {
    pub status: u8,
    /// Without the zeros at its end.
    pub sense: Vec<u8>,
    pub residual: Residual,
    /// The part of a data-in buffer that the answer says is valid.
    pub data: Vec<u8>,
}

pub fn trim_zeros(bytes: &[u8]) -> Vec<u8> {
    let last = bytes.iter().rposition(|&byte| byte != 0);
    bytes[..last.map_or(0, |last| last + 1)].to_vec()
}

impl Answer {
    pub fn is_good(&self) -> bool {
        self.status == 0
    }

    fn sense_byte(&self, index: usize) -> u8 {
        self.sense.get(index).copied().unwrap_or(0)
    }

    pub fn outcome(&self) -> Outcome {
        let [key, code, qualifier] = [2, 12, 13].map(|index| self.sense_byte(index));
        match self.status {
            CHECK_CONDITION => Outcome::Check(key & 0x0f, code, qualifier),
            status => Outcome::Status(status),
        }
    }

    /// Whether a host takes some of its buffer for data: also at a filemark, at the end of data,
    /// after a recovered error, and up to a bad block.
    pub fn may_have_data(&self) -> bool {
        let flags = self.sense_byte(2);
        let is_partial = flags & 0xe0 != 0 || matches!(flags & 0x0f, 0 | 1 | 3 | 4 | 8);
        self.is_good() || self.status == CHECK_CONDITION && is_partial
    }

    /// Whether a tape has met a filemark, its end, or a record of another length.
    pub fn is_tape_notice(&self) -> bool {
        let flags = self.sense_byte(2);
        self.sense_byte(0) == 0xf0 && flags & 0xe0 != 0 && flags & 0x0f == 0
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (outcome, len) = (self.outcome(), self.data.len());
        write!(f, "{outcome:x?}, residual {:?}, {len} bytes", self.residual)
    }
}
