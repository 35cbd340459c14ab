// SPDX-License-Identifier: GPL-2.0

//! A scsi_debug device behind pSCSI must get, do and answer the same as with a local command.

use super::{
    answer::{Answer, CHECK_CONDITION},
    command::{hex, shapes, Command, Medium, Way, WINDOW},
    forms::{form, Kind, REPORT_LUNS},
    local::{Local, Reply, Tap},
    tally::Sweep,
};
use crate::{
    request::{cdb16, BLOCK, READ_16, WRITE_16},
    response::{be, Outcome, Residual},
    transfer::ensure_same,
};
use anyhow::{ensure, Context, Result};

const TAPE: u8 = 1;
const TEST_UNIT_READY: [u8; 6] = [0; 6];
const START: [u8; 6] = [0x1b, 1, 0, 0, 1, 0];
const REWIND: [u8; 6] = [0x01, 0, 0, 0, 0, 0];
const WRITE_FILEMARK: [u8; 6] = [0x10, 0, 0, 0, 1, 0];
const LOCATE_SECOND: [u8; 10] = [0x2b, 0, 0, 0, 0, 0, 1, 0, 0, 0];
const READ_POSITION: [u8; 10] = [0x34, 0, 0, 0, 0, 0, 0, 0, 0, 0];

struct Drive {
    local: Local,
    medium: Medium,
}

fn record_cdb(opcode: u8, len: usize) -> [u8; 6] {
    [opcode, 0, 0, (len >> 8) as u8, len as u8, 0]
}

impl Drive {
    fn open(lun: u8, path: &str) -> Result<Self> {
        let local = Local::open(path)?;
        let inquiry = Command::plain(&[0x12, 0, 0, 0, 36, 0], Way::In, 36);
        let tape = local.expect_good(&inquiry)?[0] == TAPE;
        let blocks = match tape {
            true => 0,
            false => be(&local.expect_good(&Command::read_capacity())?[..4]) + 1,
        };
        let medium = Medium {
            tape,
            ..Medium::new(lun, blocks)
        };
        Ok(Self { local, medium })
    }

    /// Starts the drive, takes its unit attention, and puts its data back. A tape then stands
    /// before a record of 4 KiB, which a filemark follows.
    fn reset(&self) -> Result<()> {
        let run = |command| self.local.expect_good(&command).map(drop);
        for cdb in [TEST_UNIT_READY, START, TEST_UNIT_READY] {
            self.local.call(&Command::bare(&cdb))?;
        }
        let contents = &self.medium.contents;
        if !self.medium.tape {
            let cdb = cdb16(WRITE_16, self.medium.start, WINDOW);
            return run(Command::sending(&cdb, contents));
        }
        for len in [1024, 4096] {
            let record = &contents[len..][..len];
            run(Command::sending(&record_cdb(0x0a, len), record))?;
        }
        run(Command::bare(&WRITE_FILEMARK))?;
        run(Command::bare(&LOCATE_SECOND))
    }

    /// Finds out all that a command may have changed, and undoes it.
    fn take_state(&self) -> Result<Vec<Answer>> {
        let mut probes = vec![Command::bare(&TEST_UNIT_READY)];
        if self.medium.tape {
            probes.push(Command::plain(&READ_POSITION, Way::In, 20));
            probes.push(Command::bare(&REWIND));
            let read = |_| Command::plain(&record_cdb(0x08, BLOCK), Way::In, BLOCK);
            probes.extend((0..4).map(read));
        } else {
            let cdb = cdb16(READ_16, self.medium.start, WINDOW);
            probes.push(Command::plain(&cdb, Way::In, WINDOW));
        }
        let probe = |probe| Ok(self.local.call(probe)?.answer);
        let state = probes.iter().map(probe).collect();
        self.reset()?;
        state
    }
}

fn may_change_state(command: &Command, reply: &Reply) -> bool {
    use Kind::*;
    !matches!(command.kind, Read | Range | Report | Unknown)
        && reply.answer.outcome() != Outcome::INVALID_OPCODE
}

/// Whether the status and the sense data are LIO's own.
fn lio_answers(command: &Command, reply: &Reply) -> bool {
    command.opcode() == REPORT_LUNS || reply.host_error && reply.answer.status != CHECK_CONDITION
}

/// Whether the host gets neither the device's data nor its residual.
fn lio_drops_data(command: &Command, reply: &Reply) -> bool {
    let served = reply.answer.is_good() || command.way == Way::In && reply.answer.may_have_data();
    lio_answers(command, reply) || !served || reply.residual > command.len
}

fn compare(command: &Command, reply: &Reply, answer: &Answer, cdbs: &[String]) -> Result<()> {
    let (local, sent) = (&reply.answer, hex(&command.cdb));
    // The SCSI layer repeats a command after an error of the host adapter.
    let times = match command.opcode() {
        REPORT_LUNS => 0..=0,
        _ if reply.host_error => 1..=6,
        _ => 1..=1,
    };
    ensure!(
        times.contains(&cdbs.len()) && cdbs.iter().all(|cdb| *cdb == sent),
        "the device got {cdbs:?}"
    );
    if !lio_answers(command, reply) {
        ensure!(answer.status == local.status, "locally {local}");
        ensure!(answer.sense == local.sense, "locally {:02x?}", local.sense);
    }
    if !lio_drops_data(command, reply) {
        let lengths = |answer: &Answer| (answer.residual, answer.data.len());
        ensure!(lengths(answer) == lengths(local), "locally {local}");
        ensure_same(&answer.data, &local.data).context("the data differs")?;
    } else if local.outcome() == Outcome::INVALID_OPCODE && command.opcode() != REPORT_LUNS {
        let bare = answer.residual == Residual::None && answer.data.is_empty();
        ensure!(bare, "LIO has no data or residual for it");
    }
    Ok(())
}

fn try_command(sweep: &mut Sweep, tap: &mut Tap, drive: &Drive, command: &Command) -> Result<()> {
    let reply = drive.local.call(command)?;
    let changes = may_change_state(command, &reply);
    let state = || changes.then(|| drive.take_state()).transpose();
    let local_state = state()?;

    sweep.remote.spread_marker(command)?;
    let ((answer, verdict), cdbs) = tap.during(|| sweep.call(command))?;
    let same_effect = state()? == local_state;
    let verdict = verdict.and_then(|()| {
        compare(command, &reply, &answer, &cdbs)?;
        ensure!(same_effect, "it left the device in another state");
        Ok(())
    });

    // pSCSI fails immediate data of the C driver if that crosses a page.
    let fails_in_c = command.way == Way::Immediate && command.len > BLOCK;
    let steps_in =
        lio_drops_data(command, &reply) && reply.answer.outcome() != Outcome::INVALID_OPCODE;
    let ask_c = steps_in && !fails_in_c;
    sweep.judge(command, &answer, verdict, ask_c);
    Ok(())
}

pub fn run(sweep: &mut Sweep, path: &str) -> Result<()> {
    let drive = Drive::open(sweep.lun, path)?;
    let mut tap = Tap::open()?;
    drive.reset()?;
    for opcode in 0..=u8::MAX {
        // What a tape answers depends on the lengths of the CDB, the buffer and the record.
        let is_record = form(opcode, drive.medium.tape).kind == Kind::Record;
        let rounds = if is_record { 6 } else { 1 };
        for shape in (0..rounds).flat_map(|_| shapes()) {
            if let Some((command, _)) = sweep.next(opcode, shape, &drive.medium) {
                try_command(sweep, &mut tap, &drive, &command)?;
            }
        }
        sweep.ensure_untainted(opcode)?;
    }
    Ok(())
}
