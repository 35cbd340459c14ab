// SPDX-License-Identifier: GPL-2.0

//! SRP_RSP. Decoding fails on any byte that the standard does not account for.

use anyhow::{bail, ensure, Result};
use std::ops::Range;

const HEADER_LEN: usize = 36;
const RESPONSE_VALID: u8 = 0x01;
const SENSE_VALID: u8 = 0x02;
const CHECK_CONDITION: u8 = 0x02;
const FIXED_SENSE: u8 = 0x70;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Status(u8),
    /// CHECK CONDITION, with the sense key, the additional sense code and its qualifier.
    Check(u8, u8, u8),
    /// The code in the response data.
    Code(u8),
}

impl Outcome {
    pub const GOOD: Self = Self::Status(0);
    pub const BUSY: Self = Self::Status(0x08);
    pub const TASK_ABORTED: Self = Self::Status(0x40);

    pub const INVALID_IU: Self = Self::Check(5, 0x0e, 0x03);
    pub const INVALID_OPCODE: Self = Self::Check(5, 0x20, 0);
    pub const OUT_OF_RANGE: Self = Self::Check(5, 0x21, 0);
    pub const INVALID_CDB: Self = Self::Check(5, 0x24, 0);
    pub const NO_SUCH_LUN: Self = Self::Check(5, 0x25, 0);
    pub const NEW_CAPACITY: Self = Self::Check(6, 0x2a, 0x09);
    pub const WRITE_PROTECTED: Self = Self::Check(7, 0x27, 0);
    pub const MISCOMPARE: Self = Self::Check(0x0e, 0x1d, 0);

    pub const COMPLETE: Self = Self::Code(0);
    pub const INVALID_FIELDS: Self = Self::Code(2);
    pub const NOT_SUPPORTED: Self = Self::Code(4);
    pub const FAILED: Self = Self::Code(5);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Residual {
    None,
    OutOver(u32),
    OutUnder(u32),
    InOver(u32),
    InUnder(u32),
}

#[derive(Clone, Debug)]
pub struct Response {
    pub tag: u64,
    pub credits: u32,
    pub outcome: Outcome,
    pub residual: Residual,
    pub len: usize,
}

/// Reads a big-endian number.
pub fn be(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| (value << 8) | u64::from(byte))
}

pub fn ensure_zero(bytes: &[u8], range: Range<usize>) -> Result<()> {
    let clean = bytes[range.clone()].iter().all(|&byte| byte == 0);
    ensure!(clean, "stray bytes at {range:?} of {bytes:02x?}");
    Ok(())
}

impl Response {
    pub fn decode(iu: &[u8]) -> Result<Self> {
        ensure!(
            iu.len() >= HEADER_LEN && iu[0] == 0xc1,
            "not an SRP_RSP: {iu:02x?}"
        );
        ensure_zero(iu, 1..4)?;
        ensure_zero(iu, 16..18)?;
        let word = |offset: usize| be(&iu[offset..][..4]) as u32;
        let (flags, status, tail) = (iu[18], iu[19], &iu[HEADER_LEN..]);

        let residual = match (flags & !(RESPONSE_VALID | SENSE_VALID), word(20), word(24)) {
            (0x00, 0, 0) => Residual::None,
            (0x04, count @ 1.., 0) => Residual::OutOver(count),
            (0x08, count @ 1.., 0) => Residual::OutUnder(count),
            (0x10, 0, count @ 1..) => Residual::InOver(count),
            (0x20, 0, count @ 1..) => Residual::InUnder(count),
            _ => bail!("the flags and the residuals disagree: {iu:02x?}"),
        };
        let valid = flags & (RESPONSE_VALID | SENSE_VALID);
        let outcome = match (valid, status, word(28) as usize, word(32), tail) {
            (0, _, 0, 0, []) if status != CHECK_CONDITION => Outcome::Status(status),
            (RESPONSE_VALID, 0, 0, 4, &[0, 0, 0, code]) => Outcome::Code(code),
            (SENSE_VALID, CHECK_CONDITION, len, 0, _) if len == tail.len() => decode_sense(tail)?,
            _ => bail!("the flags, the lengths and the data disagree: {iu:02x?}"),
        };
        Ok(Self {
            tag: be(&iu[8..16]),
            credits: word(4),
            outcome,
            residual,
            len: iu.len(),
        })
    }

    pub fn expect(self, outcome: Outcome) -> Result<Self> {
        ensure!(
            self.outcome == outcome,
            "expected {outcome:x?}, got {self:x?}"
        );
        Ok(self)
    }

    pub fn expect_residual(self, residual: Residual) -> Result<Self> {
        ensure!(
            self.residual == residual,
            "expected {residual:?}, got {self:?}"
        );
        Ok(self)
    }

    /// Expects GOOD, and that the data filled the buffer exactly.
    pub fn expect_good(self) -> Result<Self> {
        self.expect(Outcome::GOOD)?.expect_residual(Residual::None)
    }
}

fn decode_sense(sense: &[u8]) -> Result<Outcome> {
    let whole = sense.len() >= 18 && sense.len() >= 8 + usize::from(sense[7]);
    ensure!(
        whole && sense[0] & 0x7f == FIXED_SENSE,
        "bad sense data: {sense:02x?}"
    );
    ensure_zero(sense, 8 + usize::from(sense[7])..sense.len())?;
    let outcome = Outcome::Check(sense[2] & 0x0f, sense[12], sense[13]);
    // Only a miscompare has anything to say in the information field.
    let informs = sense[0] != FIXED_SENSE || be(&sense[3..7]) != 0;
    ensure!(
        !informs || outcome == Outcome::MISCOMPARE,
        "stale information: {sense:02x?}"
    );
    Ok(outcome)
}
