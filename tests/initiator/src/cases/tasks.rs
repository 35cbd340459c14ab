// SPDX-License-Identifier: GPL-2.0

//! Task management.

use crate::{
    gate::{self, Gate},
    request::{function::*, Buffer, Request, BLOCK},
    response::Outcome,
    target::{lun, Initiator, Target, CREDITS},
};
use anyhow::{bail, ensure, Result};
use std::{thread, time::Duration};

cases![
    each_function,
    abort_in_the_backend,
    abort_with_a_reused_tag,
    abort_from_another_channel,
    abort_races_with_completion,
    reset_of_own_commands,
    reset_from_another_channel,
    resets_race_with_commands,
];

fn each_function(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    // Leaves sense data in every response buffer, where it must not show through.
    channel.call_all(
        &vec![Request::command(lun::RAM, &[0xc9]); CREDITS],
        Outcome::INVALID_OPCODE,
    )?;
    let task = |function| Request::task(lun::RAM, function, 1);
    let known = [
        ABORT_TASK,
        ABORT_TASK_SET,
        CLEAR_TASK_SET,
        CLEAR_ACA,
        LUN_RESET,
    ];
    channel.call_all(&known.map(task)[..4], Outcome::FAILED)?;
    let unknown: Vec<_> = (0..=255)
        .filter(|function| !known.contains(function))
        .map(task)
        .collect();
    channel.call_all(&unknown, Outcome::NOT_SUPPORTED)?;
    channel.call_all(
        &known.map(|function| Request::task(lun::ABSENT, function, 1)),
        Outcome::FAILED,
    )?;

    channel.call(&task(LUN_RESET))?.expect(Outcome::COMPLETE)?;
    channel
        .call(&Request::test_unit_ready(lun::RAM))?
        .expect(Outcome::Check(6, 0x29, 0x03))?;
    channel.finish(lun::RAM)
}

/// The aborted command gets no response, and its credit comes back with the abort's.
fn abort_in_the_backend(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let gate = Gate::close()?;
    let tags = gate.hold(target, &mut channel, 3)?;
    let abort = channel.send(&Request::task(lun::GATED, ABORT_TASK, tags[1]))?;
    gate::wait_for_abort()?;
    drop(gate);
    channel.receive(abort)?.expect(Outcome::COMPLETE)?;
    channel.receive_all(&[tags[0], tags[2]], Outcome::GOOD)?;
    channel.expect_idle()?;
    channel
        .call(&Request::task(lun::GATED, ABORT_TASK, tags[0]))?
        .expect(Outcome::FAILED)?;
    channel.finish(lun::GATED)
}

/// Two commands and the abort share a tag: one command is aborted, and the other is answered.
fn abort_with_a_reused_tag(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let gate = Gate::close()?;
    for write in gate::writes(lun::GATED, 2) {
        channel.send_tagged(&write, 7)?;
    }
    gate::wait_for_writes(target, 2)?;
    channel.send_tagged(&Request::task(lun::GATED, ABORT_TASK, 7), 7)?;
    gate::wait_for_abort()?;
    drop(gate);
    match [channel.receive(7)?.outcome, channel.receive(7)?.outcome] {
        [Outcome::GOOD, Outcome::COMPLETE] | [Outcome::COMPLETE, Outcome::GOOD] => {}
        outcomes => bail!("{outcomes:x?}"),
    }
    channel.finish(lun::GATED)
}

fn abort_from_another_channel(target: &Target) -> Result<()> {
    let (mut channel, mut other) = (target.channel()?, target.channel()?);
    let gate = Gate::close()?;
    let tags = gate.hold(target, &mut channel, 1)?;
    other
        .call(&Request::task(lun::GATED, ABORT_TASK, tags[0]))?
        .expect(Outcome::FAILED)?;
    drop(gate);
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.finish(lun::GATED)
}

/// Whoever wins, the command is either aborted or answered, and no credit is lost or doubled.
fn abort_races_with_completion(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let memory = target.memory(&[BLOCK; 4])?;
    let len = memory.len();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut aborted = 0;
    for round in 0..80 {
        let lun = [lun::GATED, lun::RAM][round / 40];
        let data = channel.new_data(len);
        memory.fill(&data);
        let (request, writes) = match round % 5 {
            0 => (Request::write(lun, 0, len, &Buffer::immediate(&data)), true),
            1 => (Request::write(lun, 0, len, &memory.indirect()), true),
            2 => (Request::write(lun, 0, len, &memory.external(0)), true),
            3 => (Request::read(lun, 0, len, &memory.indirect()), false),
            _ => (Request::read(lun, 0, len, &memory.external(0)), false),
        };
        let tag = channel.send(&request)?;
        if rng.bool() {
            thread::sleep(Duration::from_micros(rng.u64(..2000)));
        }
        match channel.call(&Request::task(lun, ABORT_TASK, tag))?.outcome {
            Outcome::COMPLETE => aborted += 1,
            Outcome::FAILED => {
                channel.receive(tag)?.expect_good()?;
                if writes {
                    channel.expect_stored(lun, 0, &data)?;
                }
            }
            outcome => bail!("{outcome:x?}"),
        }
        channel.expect_idle()?;
    }
    println!("     the abort won {aborted} of 80 races");
    channel.finish(lun::RAM)
}

/// An initiator that has not forgotten its commands would otherwise wait for its timeout.
fn reset_of_own_commands(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let gate = Gate::close()?;
    let tags = gate.hold(target, &mut channel, 20)?;
    let reset = channel.send(&Request::task(lun::GATED, LUN_RESET, 0))?;
    gate::wait_for_abort()?;
    drop(gate);
    channel.receive(reset)?.expect(Outcome::COMPLETE)?;
    ensure!(
        channel.responses_kept() == tags.len(),
        "the reset overtook its victims"
    );
    channel.receive_all(&tags, Outcome::TASK_ABORTED)?;
    channel.clear_attention(lun::GATED)?;
    channel.finish(lun::GATED)
}

fn reset_from_another_channel(target: &Target) -> Result<()> {
    let (mut channel, mut other) = (target.channel()?, target.channel_of(Initiator::Neighbour)?);
    let gate = Gate::close()?;
    let tags = gate.hold(target, &mut channel, 20)?;
    let reset = other.send(&Request::task(lun::GATED, LUN_RESET, 0))?;
    gate::wait_for_abort()?;
    drop(gate);
    other.receive(reset)?.expect(Outcome::COMPLETE)?;
    channel.receive_all(&tags, Outcome::TASK_ABORTED)?;
    channel.clear_attention(lun::GATED)?;
    channel.finish(lun::GATED)
}

/// Another channel's resets catch commands at every stage. Each must still get its response.
fn resets_race_with_commands(target: &Target) -> Result<()> {
    let (mut channel, mut other) = (target.channel()?, target.channel_of(Initiator::Neighbour)?);
    let memory = target.memory(&[BLOCK; 4])?;
    let mut requests = gate::writes(lun::GATED, 2);
    for build in [Request::write, Request::read] {
        for buffer in [memory.indirect(), memory.external(0)] {
            requests.extend(vec![build(lun::GATED, 0, memory.len(), &buffer); 2]);
        }
    }
    for delay in 0..12 {
        let tags = channel.send_all(&requests)?;
        thread::sleep(Duration::from_millis(delay));
        other
            .call(&Request::task(lun::GATED, LUN_RESET, 0))?
            .expect(Outcome::COMPLETE)?;
        for tag in tags {
            match channel.receive(tag)?.outcome {
                Outcome::GOOD | Outcome::TASK_ABORTED | Outcome::Check(6, 0x29, _) => {}
                outcome => bail!("{outcome:x?}"),
            }
        }
        channel.expect_idle()?;
    }
    channel.clear_attention(lun::GATED)?;
    channel.finish(lun::GATED)
}
