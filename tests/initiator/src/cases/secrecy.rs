// SPDX-License-Identifier: GPL-2.0

//! Only the bytes that a command produced leave the target.

use crate::{
    channel::{describe, Channel},
    request::{cdb16, Buffer, Request, BLOCK, READ_16, WRITE_16},
    response::{Outcome, Residual},
    target::{lun, Initiator, Target},
    transfer::{ensure_same, holds_pattern, GUARD},
};
use anyhow::{ensure, Context, Result};

cases![
    backend_that_fills_nothing,
    short_answers_in_long_buffers,
    commands_that_expect_the_other_direction,
    commands_without_their_buffer,
    sense_after_other_sense,
];

const COMPARE_AND_WRITE: u8 = 0x89;
const SIZES: [usize; 4] = [BLOCK, 4096, 16 << 10, 68 << 10];

/// Leaves recognizable data in whatever buffers the target recycles.
fn soil(channel: &mut Channel) -> Result<()> {
    for len in SIZES {
        let data = channel.new_data(len);
        channel.write(lun::NULL, 0, &data)?;
    }
    let immediate = Buffer::immediate(&channel.new_data(BLOCK));
    channel.call_all(
        &[Request::write(lun::NULL, 0, BLOCK, &immediate)],
        Outcome::GOOD,
    )
}

fn backend_that_fills_nothing(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let mut neighbour = target.channel_of(Initiator::Neighbour)?;
    let mut read_all = || {
        for len in SIZES {
            let data = channel.read(lun::NULL, 0, len)?;
            ensure_same(&data, &vec![0; len])?;
        }
        anyhow::Ok(())
    };
    soil(&mut neighbour)?;
    read_all().context("beside another channel")?;
    soil(&mut neighbour)?;
    drop(neighbour);
    target.expect_channels(1)?;
    read_all().context("after another channel has ended")
}

/// LIO writes only some bytes of these answers, and relies on the others being zero.
fn short_answers_in_long_buffers(target: &Target) -> Result<()> {
    const LEN: usize = 16 << 10;
    let cdbs: [&[u8]; 8] = [
        &[0x00, 0, 0, 0, 0, 0],                         // TEST UNIT READY
        &[0x03, 0, 0, 0, 0xfc, 0],                      // REQUEST SENSE
        &[0x12, 0, 0, 0, 96, 0],                        // INQUIRY
        &[0x12, 1, 0x83, 0x20, 0, 0],                   // INQUIRY, identification
        &[0x5a, 0, 0x3f, 0, 0, 0, 0, 0x20, 0, 0],       // MODE SENSE (10)
        &[0x5e, 0, 0, 0, 0, 0, 0, 0x20, 0, 0],          // PERSISTENT RESERVE IN
        &[0xa0, 0, 0, 0, 0, 0, 0, 0, 0x20, 0, 0, 0],    // REPORT LUNS
        &[0xa3, 0x0a, 0, 0, 0, 0, 0, 0, 0x20, 0, 0, 0], // REPORT TARGET PORT GROUPS
    ];
    let mut channel = target.channel()?;
    let memory = target.memory(&[50, LEN - 50])?;
    let answer = |channel: &mut Channel, cdb| {
        memory.fill(&[]);
        let request = Request::command(lun::RAM, cdb).data_in(&memory.indirect());
        let response = channel.call(&request)?.expect(Outcome::GOOD)?;
        let Residual::InUnder(residual) = response.residual else {
            anyhow::bail!("no underflow: {response:?}");
        };
        let mut data = memory.data();
        data.truncate(LEN - residual as usize);
        memory.expect(&data).context("past the residual")?;
        ensure!(!holds_pattern(&data), "earlier data in {data:02x?}");
        Ok(data)
    };
    let clean: Vec<_> = cdbs
        .iter()
        .map(|cdb| answer(&mut channel, cdb))
        .collect::<Result<_>>()?;
    for (cdb, clean) in cdbs.iter().zip(clean) {
        soil(&mut channel)?;
        let again = answer(&mut channel, cdb).and_then(|data| ensure_same(&data, &clean));
        again.with_context(|| format!("CDB {cdb:02x?}"))?;
    }
    channel.finish(lun::RAM)
}

/// LIO takes the direction from the descriptor. A command that wants data then works on a buffer
/// that nothing has filled, and must neither return nor store what it held.
fn commands_that_expect_the_other_direction(target: &Target) -> Result<()> {
    const WRITE_SAME_16: u8 = 0x93;
    let mut channel = target.channel()?;
    let mut neighbour = target.channel_of(Initiator::Neighbour)?;
    for (cdb, len) in [
        (cdb16(WRITE_16, 0, BLOCK), BLOCK),
        (cdb16(WRITE_SAME_16, 0, BLOCK), BLOCK),
        (cdb16(COMPARE_AND_WRITE, 0, BLOCK), 2 * BLOCK),
        (vec![0x55, 0x10, 0, 0, 0, 0, 0, 2, 0, 0], BLOCK), // MODE SELECT (10)
    ] {
        let memory = target.memory(&[len])?;
        channel.write(lun::GATED, 0, &[0; BLOCK])?;
        soil(&mut neighbour)?;
        let request = Request::command(lun::GATED, &cdb).data_in(&memory.direct());
        channel.call(&request)?;
        let blank = memory.data().iter().all(|byte| [0, GUARD].contains(byte));
        ensure!(blank, "bytes from nowhere for {}", describe(&request));
        channel
            .expect_stored(lun::GATED, 0, &[0; BLOCK])
            .with_context(|| describe(&request))?;
    }
    let memory = target.memory(&[BLOCK])?;
    for cdb in [cdb16(READ_16, 0, BLOCK), vec![0x12, 0, 0, 2, 0, 0]] {
        for buffer in [memory.direct(), Buffer::immediate(&[0; BLOCK])] {
            channel.call(&Request::command(lun::GATED, &cdb).data_out(&buffer))?;
        }
    }
    memory.expect(&[])?;
    channel.finish(lun::GATED)
}

fn commands_without_their_buffer(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    for lun in [lun::RAM, lun::GATED, lun::FILE] {
        let data = channel.new_data(BLOCK);
        channel.write(lun, 0, &data)?;
        for cdb in [
            cdb16(READ_16, 0, BLOCK),
            cdb16(WRITE_16, 0, BLOCK),
            vec![0x12, 0, 0, 0, 96, 0],
        ] {
            channel.call_all(&[Request::command(lun, &cdb)], Outcome::INVALID_CDB)?;
        }
        channel.expect_stored(lun, 0, &data)?;
    }
    channel.finish(lun::RAM)
}

/// A miscompare tells where the data differed. The next sense data must not repeat that.
fn sense_after_other_sense(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    channel.write(lun::RAM, 0, &[0; BLOCK])?;
    let mut data = [0; 2 * BLOCK];
    data[BLOCK - 1] = 1;
    let compare = Request::command(lun::RAM, &cdb16(COMPARE_AND_WRITE, 0, BLOCK));
    let compare = compare.data_out(&Buffer::immediate(&data));
    channel.call_all(&[compare], Outcome::MISCOMPARE)?;
    let unknown = Request::command(lun::RAM, &[0xc9, 0, 0, 0, 0, 0]);
    channel.call_all(&[unknown], Outcome::INVALID_OPCODE)?;
    channel.finish(lun::RAM)
}
