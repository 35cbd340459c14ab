// SPDX-License-Identifier: GPL-2.0

//! Good transfers with each kind of data descriptor.

use super::limits::MAX_DESCRIPTORS;
use crate::{
    channel::Channel,
    login::{Login, IMMEDIATE_OFFSET},
    request::{cdb16, offset, Buffer, Descriptor, Request, BLOCK, READ_16, WRITE_16},
    response::Outcome,
    target::{lun, Target},
    transfer::Transfer,
};
use anyhow::{Context, Result};

cases![
    direct,
    indirect,
    external_table,
    partial_table,
    most_descriptors,
    immediate,
    scattered_requests,
    after_an_additional_cdb,
    padding_is_ignored,
    smallest_send_queue,
    largest_send_queue,
];

/// Pieces that straddle blocks and pages.
const RAGGED: [usize; 7] = [1, 510, 4097, 3, 8192, 3580, 1];

/// Writes through `buffer` and reads through it, each checked against a plain transfer.
pub fn both_ways(channel: &mut Channel, lun: u8, memory: &Transfer, buffer: &Buffer) -> Result<()> {
    let len = memory.len();
    let what = |verb| format!("{verb} {len} bytes in {} pieces", memory.pieces.len());
    let data = channel.new_data(len);
    memory.fill(&data);
    let written = channel
        .call(&Request::write(lun, 3, len, buffer))
        .and_then(|r| r.expect_good());
    written
        .and_then(|_| channel.expect_stored(lun, 3, &data))
        .with_context(|| what("writing"))?;
    memory.fill(&[]);
    let read = channel
        .call(&Request::read(lun, 3, len, buffer))
        .and_then(|r| r.expect_good());
    read.and_then(|_| memory.expect(&data))
        .with_context(|| what("reading"))
}

fn on_each_backend(
    target: &Target,
    layouts: &[&[usize]],
    describe: impl Fn(&Transfer) -> Buffer,
) -> Result<()> {
    let mut channel = target.channel()?;
    for lengths in layouts {
        let memory = target.memory(lengths)?;
        for lun in [lun::RAM, lun::GATED, lun::FILE] {
            both_ways(&mut channel, lun, &memory, &describe(&memory))?;
        }
    }
    channel.finish(lun::RAM)
}

fn direct(target: &Target) -> Result<()> {
    on_each_backend(
        target,
        &[&[BLOCK], &[4096], &[4608], &[(132 << 10) + BLOCK]],
        Transfer::direct,
    )
}

fn indirect(target: &Target) -> Result<()> {
    on_each_backend(target, &[&[BLOCK], &RAGGED], Transfer::indirect)?;
    // The most that the count in a request can say.
    let memory = target.memory(&[&[2; 254][..], &[4]].concat())?;
    both_ways(
        &mut target.channel()?,
        lun::RAM,
        &memory,
        &memory.indirect(),
    )
}

fn external_table(target: &Target) -> Result<()> {
    on_each_backend(target, &[&[BLOCK], &RAGGED], |memory| memory.external(0))
}

fn partial_table(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let memory = target.memory(&RAGGED)?;
    for cached in [1, RAGGED.len() - 1, RAGGED.len()] {
        both_ways(&mut channel, lun::RAM, &memory, &memory.external(cached))?;
    }
    let memory = target.memory(&[2; 256])?;
    both_ways(&mut channel, lun::RAM, &memory, &memory.external(255))?;
    channel.finish(lun::RAM)
}

fn most_descriptors(target: &Target) -> Result<()> {
    let memory = target.memory(&[1; MAX_DESCRIPTORS])?;
    both_ways(
        &mut target.channel()?,
        lun::RAM,
        &memory,
        &memory.external(3),
    )
}

fn immediate(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let most = (target.max_request - usize::from(IMMEDIATE_OFFSET)) / BLOCK * BLOCK;
    for lun in [lun::RAM, lun::GATED, lun::FILE] {
        for len in [BLOCK, most / 2 / BLOCK * BLOCK + BLOCK, most] {
            let data = channel.new_data(len);
            channel
                .call(&Request::write(lun, 1, len, &Buffer::immediate(&data)))?
                .expect_good()?;
            channel.expect_stored(lun, 1, &data)?;
        }
    }
    channel.finish(lun::RAM)
}

/// The target receives a request in up to three pieces: to the agreed offset, whole pages, and the
/// rest. These requests end in each, for offsets at which there are three, two and one.
fn scattered_requests(target: &Target) -> Result<()> {
    let memory = target.memory(&[&[2; 254][..], &[4]].concat())?;
    for immediate_offset in [52, 68, 84, 85, 128, 129, 4099] {
        let mut channel = target.connect(&Login {
            immediate_offset,
            ..target.login()
        })?;
        let offset = usize::from(immediate_offset);
        let room = target.max_request - offset;
        let most = room / BLOCK * BLOCK;
        for (len, sent) in [(BLOCK, BLOCK), (BLOCK, room), (most, most), (most, room)] {
            let data = channel.new_data(room.next_multiple_of(BLOCK));
            let buffer = Buffer::Immediate {
                len: len as u32,
                offset,
                data: data[..sent].to_vec(),
            };
            channel.call_all(&[Request::write(lun::FILE, 0, len, &buffer)], Outcome::GOOD)?;
            channel.expect_stored(lun::FILE, 0, &data[..len])?;
        }
        both_ways(&mut channel, lun::RAM, &memory, &memory.indirect())?;
        channel.finish(lun::RAM)?;
    }
    Ok(())
}

/// The descriptors move back by the additional CDB's length, whose two low bits are reserved.
fn after_an_additional_cdb(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let (whole, scattered) = (target.memory(&[BLOCK])?, target.memory(&[12, 500])?);
    for field in [3, 4, 16, 19, 252, 255] {
        let command = |opcode| {
            let cdb = [cdb16(opcode, 0, BLOCK), vec![0xff; field & !3]].concat();
            Request::command(lun::RAM, &cdb).patch(offset::ADDITIONAL_CDB, &[field as u8])
        };
        let data = channel.new_data(BLOCK);
        whole.fill(&data);
        // An immediate descriptor has to end before the data.
        let source = if field < 20 {
            Buffer::immediate(&data)
        } else {
            whole.direct()
        };
        channel.call_all(&[command(WRITE_16).data_out(&source)], Outcome::GOOD)?;
        channel.call_all(
            &[command(READ_16).data_in(&scattered.indirect())],
            Outcome::GOOD,
        )?;
        scattered.expect(&data)?;
    }
    channel.finish(lun::RAM)
}

fn padding_is_ignored(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let memory = target.memory(&[BLOCK])?;
    for buffer in [memory.direct(), memory.indirect(), memory.external(0)] {
        let data = channel.new_data(BLOCK);
        memory.fill(&data);
        let mut request = Request::write(lun::RAM, 0, BLOCK, &buffer);
        request.0.extend(
            Descriptor {
                address: 1,
                key: 1,
                len: 1,
            }
            .encode(),
        );
        for reserved in [2, 3, 4, 16, 17, 18, 19, 28, 30] {
            request.0[reserved] = 0xff;
        }
        channel.call_all(&[request.resize(target.max_request)], Outcome::GOOD)?;
        channel.expect_stored(lun::RAM, 0, &data)?;
    }
    channel.finish(lun::RAM)
}

/// Every command needs more work requests than the queue holds, and many wait at once.
fn smallest_send_queue(target: &Target) -> Result<()> {
    target.with("attrib/srp_sq_size", 4, || {
        let mut channel = target.channel()?;
        let long = target.memory(&[300 << 10])?;
        both_ways(&mut channel, lun::RAM, &long, &long.direct())?;

        let len = 2 * BLOCK;
        let mut commands = Vec::new();
        for lba in (0..32).step_by(2) {
            let (memory, data) = (target.memory(&[128; 8])?, channel.new_data(len));
            memory.fill(&data);
            commands.push((lba, memory, data));
        }
        for build in [Request::write, Request::read] {
            let mut requests = Vec::new();
            for (lba, memory, _) in &commands {
                requests.push(build(
                    lun::RAM,
                    *lba,
                    len,
                    &memory.external(*lba as usize % 10),
                ));
                requests.extend(vec![Request::test_unit_ready(lun::RAM); 7]);
            }
            channel.call_all(&requests, Outcome::GOOD)?;
            for (_, memory, data) in &commands {
                memory.expect(data)?;
                memory.fill(&[]);
            }
        }
        channel.finish(lun::RAM)
    })
}

/// More entries than a completion queue of rxe can have.
fn largest_send_queue(target: &Target) -> Result<()> {
    target.with("attrib/srp_sq_size", 65535, || {
        target.channel()?.finish(lun::RAM)
    })
}
