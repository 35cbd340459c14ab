// SPDX-License-Identifier: GPL-2.0

//! A sweep in progress: which commands it sends, and what has gone wrong so far.

use super::{
    answer::Answer,
    command::{Command, Medium, Shape},
    forms::{self, Kind},
    reference::Reference,
    remote::{Checked, Remote},
};
use crate::target;
use anyhow::{ensure, Result};
use fastrand::Rng;
use std::{collections::BTreeMap, env, time::Instant};

/// The kernel's taints for a bad page or a KASAN report, an oops, and a warning.
const TROUBLE: u64 = (1 << 5) | (1 << 7) | (1 << 9);

pub struct Sweep {
    pub remote: Remote,
    pub reference: Reference,
    seed: u64,
    percent: u8,
    trace: bool,
    taints: u64,
    pub lun: u8,
    pub lun_name: String,
    /// Numbers the commands, whether they are sent or not.
    id: u64,
    sent: usize,
    succeeded: usize,
    /// The first failure of each opcode and reason, and their number.
    failures: BTreeMap<(u8, String), (String, usize)>,
    start: Instant,
}

fn taints() -> Result<u64> {
    Ok(target::read("/proc/sys/kernel/tainted")?.parse::<u64>()? & TROUBLE)
}

impl Sweep {
    pub fn new(remote: Remote, reference: Reference, seed: u64, percent: u8) -> Result<Self> {
        Ok(Self {
            remote,
            reference,
            seed,
            percent,
            trace: env::var_os("SRPT_TRACE").is_some(),
            taints: taints()?,
            lun: 0,
            lun_name: String::new(),
            id: 0,
            sent: 0,
            succeeded: 0,
            failures: BTreeMap::new(),
            start: Instant::now(),
        })
    }

    /// Makes the next command, unless it is not in the sample. The generator is the command's own.
    pub fn next(&mut self, opcode: u8, shape: Shape, medium: &Medium) -> Option<(Command, Rng)> {
        self.id += 1;
        let mut rng = Rng::with_seed((self.seed << 32) | self.id).fork();
        let known = forms::form(opcode, medium.tape).kind != Kind::Unknown;
        // A sample favours the commands that get further.
        let chance = u32::from(self.percent).pow(if known { 1 } else { 2 });
        let sampled = rng.u32(..if known { 100 } else { 10_000 }) < chance;
        let wanted = sampled && (!self.reference.is_replay() || self.reference.has(self.id));
        wanted.then(|| (Command::seeded(&mut rng, opcode, shape, medium), rng))
    }

    pub fn call(&mut self, command: &Command) -> Result<Checked> {
        if self.trace {
            eprintln!("{}: {command}", self.lun_name);
        }
        self.remote.call(self.lun, command)
    }

    pub fn expect_good(&mut self, command: &Command) -> Result<Vec<u8>> {
        self.remote.expect_good(self.lun, command)
    }

    /// Counts an answer. Of the C driver, only the agreement with this one matters.
    pub fn judge(
        &mut self,
        command: &Command,
        answer: &Answer,
        mut verdict: Result<()>,
        ask_c: bool,
    ) {
        self.sent += 1;
        self.succeeded += usize::from(answer.is_good());
        if self.reference.is_replay() {
            verdict = self.reference.compare(self.id, command, answer);
        } else if ask_c && verdict.is_ok() {
            self.reference.keep(self.id, command, answer);
        }
        if let Err(error) = verdict {
            let text = error.to_string();
            let reason = text.chars().take(50).filter(|c| !c.is_numeric());
            let key = (command.opcode(), reason.collect());
            let first = format!("{}: {command}: {answer}: {error:#}", self.lun_name);
            self.failures.entry(key).or_insert((first, 0)).1 += 1;
        }
    }

    pub fn ensure_untainted(&self, opcode: u8) -> Result<()> {
        let clean = taints()? == self.taints;
        ensure!(clean, "the kernel complained at opcode {opcode:#04x}");
        Ok(())
    }

    /// Prints what was found, also if the sweep has ended early with an error in `result`.
    pub fn finish(self, driver: &str, result: Result<()>) -> Result<()> {
        for (first, count) in self.failures.values() {
            println!("{count} like {first}");
        }
        let (sent, good, seconds) = (self.sent, self.succeeded, self.start.elapsed().as_secs());
        println!(
            "{driver}: {sent} commands from seed {}, {good} GOOD, in {seconds} s",
            self.seed
        );
        result?;
        ensure!(
            good > 0 || self.reference.is_replay(),
            "no command has succeeded"
        );
        self.reference.finish()?;
        ensure!(self.failures.is_empty(), "some answers were wrong");
        Ok(())
    }
}
