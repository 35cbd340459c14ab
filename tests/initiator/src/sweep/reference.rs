// SPDX-License-Identifier: GPL-2.0

//! The comparison with the C driver: what it can be asked, and how it may differ.
//!
//! A sweep of this driver saves its answers. The same sweep of the C driver then sends only the
//! commands that have a saved answer.

use super::{
    answer::Answer,
    command::{Command, Way},
    forms::Kind,
};
use crate::{
    request::BLOCK,
    response::{Outcome, Residual},
};
use anyhow::{bail, Context, Result};
use std::{
    collections::BTreeMap,
    fs,
    hash::{DefaultHasher, Hash, Hasher},
};

/// The C driver clears only this much of a buffer.
const CLEARED: usize = 4096;
const COMMUNICATION_FAILURE: Outcome = Outcome::Check(2, 0x08, 0);

/// Whether the C driver survives `command` on an emulated disk, and uses only memory that it has
/// filled.
pub fn is_safe(command: &Command, protected: bool) -> bool {
    let flushes = matches!(command.opcode(), 0x35 | 0x91);
    let unsafe_for_c = match command.kind {
        // It executes the command on whatever the buffer holds, or without one.
        _ if command.has_wrong_direction() => true,
        kind if kind.touches_medium() && command.way == Way::None && command.nominal > 0 => true,
        // An empty list of protection data, or one that does not match the buffer.
        Kind::Read | Kind::Write | Kind::WriteSame if protected => {
            command.is_empty() || command.len != command.nominal
        }
        // The block layer would get a part of a block.
        Kind::Read => command.len > command.nominal && command.len % BLOCK != 0,
        // SET TARGET PORT GROUPS reads all of its last descriptor.
        Kind::Parameters
            if command.opcode() == 0xa4 && (command.len | command.nominal) % 4 != 0 =>
        {
            true
        }
        Kind::Parameters => command.way == Way::In && command.len > CLEARED,
        // With IMMED, fileio uses the command after it has ended.
        _ => flushes && command.flags() & 0x02 != 0,
    };
    !unsafe_for_c
}

/// The row of differences.rst that explains why the C driver gave `theirs`.
fn intended(command: &Command, ours: &str, theirs: &Answer) -> Option<&'static str> {
    let we_gave = |outcome: Outcome| ours.starts_with(&format!("{outcome:x?}"));
    let long_read = command.kind == Kind::Read && command.len > command.nominal;
    let protected_same = command.kind == Kind::WriteSame && command.flags() >> 5 != 0;
    let unchecked_write = command.kind == Kind::Write && command.flags() >> 5 == 3;
    let refused = we_gave(Outcome::INVALID_CDB) || we_gave(Outcome::INVALID_IU);
    // READ CAPACITY (10) has no field that could ask for nothing.
    let needs_data = command.nominal > 0 || command.opcode() == 0x25;
    let has_data = matches!(command.kind, Kind::Report | Kind::Parameters);
    let unsent = Residual::InUnder(command.len as u32);
    let with_residual = format!("{:x?}, residual {unsent:?}, 0 bytes", theirs.outcome());
    let ends_early = theirs.is_tape_notice() || matches!(theirs.outcome(), Outcome::Check(8, ..));
    if ends_early && theirs.residual == Residual::None && ours.starts_with(&with_residual) {
        Some("A passed-through read that ends at a filemark or at the end of data")
    } else if has_data && needs_data && command.way == Way::None && we_gave(Outcome::INVALID_CDB) {
        Some("A command that needs data but has no buffer")
    } else if command.kind.writes() && command.way == Way::None && we_gave(Outcome::WRITE_PROTECTED)
    {
        Some("A write command without a buffer, for a read-only LUN")
    } else if long_read && we_gave(Outcome::GOOD) && theirs.outcome() == COMMUNICATION_FAILURE {
        Some("A read with a buffer longer than its blocks")
    } else if unchecked_write && we_gave(Outcome::GOOD) && theirs.outcome() == COMMUNICATION_FAILURE
    {
        Some("On a protected LUN: WRITE (6), or WRPROTECT=3")
    } else if protected_same && refused && theirs.outcome() == COMMUNICATION_FAILURE {
        Some("WRITE SAME of several blocks with WRPROTECT")
    } else {
        None
    }
}

/// All of an answer that both drivers must agree on.
fn summary(command: &Command, answer: &Answer) -> String {
    let data = match (command.kind, command.opcode()) {
        (Kind::Read, _) => &answer.data,
        // PERSISTENT RESERVE IN begins with a count of all registrations so far.
        (_, 0x5e) => answer.data.get(4..).unwrap_or_default(),
        _ => &answer.data[..answer.data.len().min(CLEARED)],
    };
    let mut hasher = DefaultHasher::new();
    (&answer.sense, data).hash(&mut hasher);
    format!("{answer}, digest {:08x}", hasher.finish() as u32)
}

pub struct Reference {
    path: String,
    replay: bool,
    answers: BTreeMap<u64, String>,
    differences: BTreeMap<&'static str, usize>,
}

impl Reference {
    pub fn open(path: &str, replay: bool) -> Result<Self> {
        let mut answers = BTreeMap::new();
        if replay {
            for line in fs::read_to_string(path).context("no answers")?.lines() {
                let (id, answer) = line.split_once(' ').context("a bad line")?;
                answers.insert(id.parse()?, answer.to_owned());
            }
        }
        Ok(Self {
            path: path.to_owned(),
            replay,
            answers,
            differences: BTreeMap::new(),
        })
    }

    /// Whether the target is the C driver.
    pub fn is_replay(&self) -> bool {
        self.replay
    }

    pub fn has(&self, id: u64) -> bool {
        self.answers.contains_key(&id)
    }

    pub fn keep(&mut self, id: u64, command: &Command, answer: &Answer) {
        self.answers.insert(id, summary(command, answer));
    }

    pub fn compare(&mut self, id: u64, command: &Command, theirs: &Answer) -> Result<()> {
        let ours = self.answers.remove(&id).context("no saved answer")?;
        if ours != summary(command, theirs) {
            match intended(command, &ours, theirs) {
                Some(row) => *self.differences.entry(row).or_default() += 1,
                None => bail!("that is the C driver's answer; ours is {ours}"),
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        if !self.replay {
            let line = |(id, answer)| format!("{id} {answer}\n");
            let lines: String = self.answers.iter().map(line).collect();
            return Ok(fs::write(self.path, lines)?);
        }
        for (row, count) in self.differences {
            println!("{count} intended differences: {row}");
        }
        match self.answers.len() {
            0 => Ok(()),
            left => bail!("{left} saved answers were not compared"),
        }
    }
}
