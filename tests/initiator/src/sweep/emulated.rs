// SPDX-License-Identifier: GPL-2.0

//! A disk that LIO emulates must hold and return exactly what the commands that succeeded say.

use super::{
    answer::Answer,
    command::{shapes, Command, Medium, Way, WINDOW},
    forms::{self, Kind},
    reference,
    remote::MARKER,
    tally::Sweep,
};
use crate::{
    request::{cdb16, BLOCK, READ_16, WRITE_16},
    response::be,
    transfer::ensure_same,
};
use anyhow::{ensure, Context, Result};

/// In the flags of WRITE SAME.
const UNMAP: u8 = 0x08;
/// RDPROTECT, for a read that checks nothing.
const UNCHECKED: u8 = 0x60;

/// One of the ways to send to a disk. Each gets every opcode, but they share the buffers of the
/// opcodes that LIO refuses before it looks at the backend.
pub struct Pass {
    pub index: usize,
    pub count: usize,
    pub protected: bool,
    pub read_only: bool,
}

pub fn fill(sweep: &mut Sweep) -> Result<Medium> {
    let capacity = sweep.expect_good(&Command::read_capacity())?;
    let medium = Medium::new(sweep.lun, be(&capacity[..4]) + 1);
    restore(sweep, &medium)?;
    Ok(medium)
}

fn restore(sweep: &mut Sweep, medium: &Medium) -> Result<()> {
    let cdb = cdb16(WRITE_16, medium.start, WINDOW);
    let write = Command::sending(&cdb, &medium.contents);
    sweep.expect_good(&write).map(drop)
}

fn stored(sweep: &mut Sweep, pass: &Pass, medium: &Medium) -> Result<Vec<u8>> {
    let mut cdb = cdb16(READ_16, medium.start, WINDOW);
    cdb[1] = if pass.protected { UNCHECKED } else { 0 };
    sweep.expect_good(&Command::plain(&cdb, Way::In, WINDOW))
}

/// Checks a command that has succeeded against what the disk holds after it.
fn check_write(command: &Command, medium: &Medium, stored: &[u8]) -> Result<()> {
    ensure!(!stored.contains(&MARKER), "another LUN's data was written");
    let mut expected = medium.contents.clone();
    let blocks = command.extent.clone();
    let unmaps = match command.kind {
        Kind::WriteSame => command.flags() & UNMAP != 0,
        kind => kind == Kind::Unmap && command.len >= 24,
    };
    let written = match command.kind {
        _ if unmaps => vec![0; blocks.len()],
        Kind::Write => command.data[..blocks.len()].to_vec(),
        Kind::WriteSame => command.data[..BLOCK].repeat(blocks.len() / BLOCK),
        Kind::CompareAndWrite => {
            let (compared, written) = command.data[..command.nominal].split_at(blocks.len());
            let old = expected.get(blocks.clone()).unwrap_or_default();
            ensure_same(compared, old).context("it should have miscompared")?;
            written.to_vec()
        }
        _ => Vec::new(),
    };
    if !written.is_empty() {
        let place = expected.get_mut(blocks).context("it is out of range")?;
        place.copy_from_slice(&written);
    }
    ensure_same(stored, &expected).context("the disk holds other data")
}

/// Checks the answer of a command that reads or writes, and has succeeded.
fn check_success(command: &Command, answer: &Answer, pass: &Pass, medium: &Medium) -> Result<()> {
    ensure!(!command.has_wrong_direction(), "its direction is wrong");
    ensure!(command.len >= command.nominal, "its buffer is too short");
    ensure!(!pass.read_only || !command.sends(), "the LUN is read-only");
    if command.kind == Kind::Read {
        let blocks = medium.contents.get(command.extent.clone());
        let empty = command.extent.is_empty();
        let blocks = blocks
            .or(empty.then_some(&[]))
            .context("it is out of range")?;
        ensure!(answer.data.len() == blocks.len(), "the residual is wrong");
        ensure_same(&answer.data, blocks).context("it returned other data")?;
    }
    Ok(())
}

/// Gives up what a command has reserved or registered.
fn release(sweep: &mut Sweep, command: &Command) -> Result<()> {
    let undo = match command.opcode() {
        0x16 | 0x56 => Command::bare(&[0x17, 0, 0, 0, 0, 0]),
        forms::RESERVE_OUT if command.sends() => {
            Command::sending(&[forms::RESERVE_OUT, 6, 0, 0, 0, 0, 0, 0, 24, 0], &[0; 24])
        }
        _ => return Ok(()),
    };
    sweep.expect_good(&undo).map(drop)
}

fn try_command(sweep: &mut Sweep, pass: &Pass, medium: &Medium, command: &Command) -> Result<()> {
    if !sweep.reference.is_replay() {
        sweep.remote.spread_marker(command)?;
    }
    let (answer, mut verdict) = sweep.call(command)?;
    if answer.is_good() {
        release(sweep, command)?;
    }
    if answer.is_good() && command.kind.touches_medium() {
        verdict = verdict.and_then(|()| check_success(command, &answer, pass, medium));
        if command.kind.writes() && !pass.read_only {
            let stored = stored(sweep, pass, medium)?;
            verdict = verdict.and_then(|()| check_write(command, medium, &stored));
            restore(sweep, medium)?;
        }
    }
    let ask_c = reference::is_safe(command, pass.protected);
    sweep.judge(command, &answer, verdict, ask_c);
    Ok(())
}

fn ensure_unchanged(sweep: &mut Sweep, pass: &Pass, medium: &Medium, opcode: u8) -> Result<()> {
    ensure_same(&stored(sweep, pass, medium)?, &medium.contents)
        .with_context(|| format!("the disk has changed, by opcode {opcode:#04x} or one before it"))
}

pub fn run(sweep: &mut Sweep, pass: &Pass, medium: &Medium) -> Result<()> {
    for opcode in 0..=u8::MAX {
        let kind = forms::form(opcode, false).kind;
        let mut sent = false;
        for (index, shape) in shapes().enumerate() {
            if kind == Kind::Unknown && (index + usize::from(opcode)) % pass.count != pass.index {
                continue;
            }
            if let Some((mut command, mut rng)) = sweep.next(opcode, shape, medium) {
                if rng.u8(..4) == 0 {
                    command.disturb(&mut rng);
                }
                try_command(sweep, pass, medium, &command)?;
                sent = true;
            }
        }
        if sent && kind != Kind::Unknown {
            sweep.ensure_untainted(opcode)?;
        }
        if sent && kind.touches_medium() && !pass.read_only {
            ensure_unchanged(sweep, pass, medium, opcode)?;
        }
    }
    ensure_unchanged(sweep, pass, medium, u8::MAX)
}
