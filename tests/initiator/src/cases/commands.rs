// SPDX-License-Identifier: GPL-2.0

//! SCSI behaviour that passes through the driver: residuals, sense data, CDBs, attributes, tags.

use crate::{
    request::{cdb16, offset, variable_cdb, Buffer, Request, BLOCK},
    response::{Outcome, Residual},
    target::{lun, Target, CREDITS},
};
use anyhow::{ensure, Result};

cases![
    read_underflow,
    read_overflow,
    write_mismatch,
    sense_data,
    sense_data_with_small_buffers,
    lun_field,
    task_attributes,
    long_cdbs,
    compare_and_write,
    reused_tags,
];

fn read_underflow(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(2 * BLOCK);
    channel.write(lun::RAM, 0, &data)?;
    let (whole, scattered) = (
        target.memory(&[8192])?,
        target.memory(&[512, 100, 7000, 580])?,
    );
    for (memory, buffer) in [
        (&whole, whole.direct()),
        (&scattered, scattered.indirect()),
        (&scattered, scattered.external(1)),
    ] {
        for len in [0, BLOCK, 2 * BLOCK] {
            memory.fill(&[]);
            let response = channel.call(&Request::read(lun::RAM, 0, len, &buffer))?;
            response
                .expect(Outcome::GOOD)?
                .expect_residual(Residual::InUnder(8192 - len as u32))?;
            memory.expect(&data[..len])?;
        }
    }
    channel.finish(lun::RAM)
}

fn read_overflow(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let memory = target.memory(&[BLOCK])?;
    for len in [2 * BLOCK, 1 << 20] {
        let response = channel.call(&Request::read(lun::RAM, 0, len, &memory.direct()))?;
        let residual = Residual::InOver((len - BLOCK) as u32);
        response
            .expect(Outcome::INVALID_CDB)?
            .expect_residual(residual)?;
        memory.expect(&[])?;
    }
    channel.finish(lun::RAM)
}

fn write_mismatch(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(4 * BLOCK);
    channel.write(lun::RAM, 0, &data)?;
    let memory = target.memory(&[2 * BLOCK])?;
    for buffer in [
        memory.direct(),
        memory.external(0),
        Buffer::immediate(&[0; 2 * BLOCK]),
    ] {
        for (blocks, residual) in [(1, Residual::OutUnder(512)), (4, Residual::OutOver(1024))] {
            let response = channel.call(&Request::write(lun::RAM, 0, blocks * BLOCK, &buffer))?;
            response
                .expect(Outcome::INVALID_IU)?
                .expect_residual(residual)?;
        }
    }
    channel.expect_stored(lun::RAM, 0, &data)?;
    channel.finish(lun::RAM)
}

fn sense_data(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let memory = target.memory(&[BLOCK])?;
    let buffer = memory.direct();
    // Enough of them to use every one of the target's response buffers.
    channel.call_all(
        &vec![Request::command(lun::RAM, &[0xc9]); CREDITS],
        Outcome::INVALID_OPCODE,
    )?;
    for build in [Request::read, Request::write] {
        channel.call_all(
            &[build(lun::RAM, u64::MAX, BLOCK, &buffer)],
            Outcome::OUT_OF_RANGE,
        )?;
        channel.call_all(
            &[build(lun::ABSENT, 0, BLOCK, &buffer)],
            Outcome::NO_SUCH_LUN,
        )?;
    }
    memory.expect(&[])?;
    channel.finish(lun::RAM)
}

fn sense_data_with_small_buffers(target: &Target) -> Result<()> {
    target.with("attrib/srp_max_rsp_size", 40, || sense_data(target))
}

fn lun_field(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let ready = |lun: u64| Request::test_unit_ready(0).patch(offset::LUN, &lun.to_be_bytes());
    let mut requests: Vec<_> = (0..8).map(|byte| ready(0x80 << (8 * byte))).collect();
    // The LUN of the witness exists, but not for this initiator.
    requests.extend([ready(u64::MAX), Request::test_unit_ready(lun::WITNESS)]);
    channel.call_all(&requests, Outcome::NO_SUCH_LUN)?;
    channel.finish(lun::RAM)
}

fn task_attributes(target: &Target) -> Result<()> {
    const ORDERED: u8 = 2;
    const ACA: u8 = 4;
    let mut channel = target.channel()?;
    let with = |attribute, request: Request| request.patch(offset::ATTRIBUTE, &[attribute]);
    let ready = |attribute| with(attribute, Request::test_unit_ready(lun::RAM));
    channel.call_all(&[0, 1, ORDERED, 3, 5, 7, 0xff].map(ready), Outcome::GOOD)?;
    channel.call_all(&[ready(ACA)], Outcome::INVALID_CDB)?;

    // An ordered read comes after the write before it, however slow that is.
    let data = channel.new_data(BLOCK);
    let memory = target.memory(&[BLOCK])?;
    let write = Request::write(lun::GATED, 0, BLOCK, &Buffer::immediate(&data));
    let read = Request::read(lun::GATED, 0, BLOCK, &memory.direct());
    channel.call_all(&[write, with(ORDERED, read)], Outcome::GOOD)?;
    memory.expect(&data)?;
    channel.finish(lun::RAM)
}

fn long_cdbs(target: &Target) -> Result<()> {
    const WRITE_SAME_32: u8 = 0x0d;
    let mut channel = target.channel()?;
    let memory = target.memory(&[BLOCK])?;
    // The number of blocks is in the last bytes of the additional CDB.
    let mut cdb = variable_cdb(24, 32);
    (cdb[9], cdb[19], cdb[31]) = (WRITE_SAME_32, 5, 3);
    for immediate in [false, true] {
        let data = channel.new_data(BLOCK);
        memory.fill(&data);
        let buffer = if immediate {
            Buffer::immediate(&data)
        } else {
            memory.direct()
        };
        channel
            .call(&Request::command(lun::GATED, &cdb).data_out(&buffer))?
            .expect_good()?;
        channel.expect_stored(lun::GATED, 5, &data.repeat(3))?;
    }
    // LIO knows no such commands, but gets to see them whole.
    let unknown = [(8, 16), (28, 36), (252, 260), (252, 268)];
    let unknown =
        unknown.map(|(claimed, sent)| Request::command(lun::RAM, &variable_cdb(claimed, sent)));
    channel.call_all(&unknown, Outcome::INVALID_OPCODE)?;
    channel.finish(lun::RAM)
}

/// LIO swaps this command's page list, and executes it twice.
fn compare_and_write(target: &Target) -> Result<()> {
    const COMPARE_AND_WRITE: u8 = 0x89;
    let mut channel = target.channel()?;
    let memory = target.memory(&[2 * BLOCK])?;
    for lun in [lun::RAM, lun::GATED] {
        let mut stored = channel.new_data(BLOCK);
        channel.write(lun, 0, &stored)?;
        for immediate in [false, true] {
            let data = [stored, channel.new_data(BLOCK)].concat();
            memory.fill(&data);
            let buffer = if immediate {
                Buffer::immediate(&data)
            } else {
                memory.direct()
            };
            let request =
                Request::command(lun, &cdb16(COMPARE_AND_WRITE, 0, BLOCK)).data_out(&buffer);
            channel.call(&request)?.expect(Outcome::GOOD)?;
            channel.call(&request)?.expect(Outcome::MISCOMPARE)?;
            stored = data[BLOCK..].to_vec();
            channel.expect_stored(lun, 0, &stored)?;
        }
    }
    channel.finish(lun::RAM)
}

fn reused_tags(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(16 * BLOCK);
    channel.write(lun::GATED, 0, &data)?;
    let memory = target.memory(&[BLOCK; 16])?;
    for tag in [0, u64::MAX] {
        memory.fill(&[]);
        for (lba, &piece) in (0..).zip(&memory.pieces) {
            channel.send_tagged(
                &Request::read(lun::GATED, lba, BLOCK, &Buffer::Direct(piece)),
                tag,
            )?;
        }
        for _ in &memory.pieces {
            let response = channel.receive(tag)?.expect_good()?;
            ensure!(response.credits == 1, "{response:x?}");
        }
        memory.expect(&data)?;
    }
    channel.finish(lun::RAM)
}
