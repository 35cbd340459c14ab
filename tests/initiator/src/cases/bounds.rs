// SPDX-License-Identifier: GPL-2.0

//! Requests with a field past its bounds. Each gets an error and its credit, or ends its channel.

use super::limits::{MAX_DESCRIPTORS, MAX_TRANSFER};
use crate::{
    channel::describe,
    gate::{self, Gate},
    login::IMMEDIATE_OFFSET,
    malformed::VALID_FORMATS,
    rdma::Access,
    request::{
        cdb16, function, kind, offset, variable_cdb, Buffer, Descriptor, Request, BLOCK,
        HEADER_LEN, TAGGED_LEN, WRITE_16,
    },
    response::Outcome,
    target::{lun, Target, CREDITS},
    transfer::Transfer,
};
use anyhow::{ensure, Context, Result};

cases![
    truncated_commands,
    truncated_task_management,
    unknown_types,
    unknown_formats,
    bidirectional,
    descriptor_lengths,
    table_lengths,
    fetched_tables,
    immediate_lengths,
    cdb_lengths,
    too_short_for_a_tag,
    too_long_for_the_buffer,
    wrong_keys,
    credit_overrun,
];

/// Expects `outcome` of each request, and that none changes the LUN or harms the channel.
fn refused(target: &Target, requests: &[Request], outcome: Outcome) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(BLOCK);
    channel.write(lun::RAM, 0, &data)?;
    channel.call_all(requests, outcome)?;
    channel.expect_stored(lun::RAM, 0, &data)?;
    channel.finish(lun::RAM)
}

fn read_and_write(buffer: &Buffer) -> [Request; 2] {
    [Request::read, Request::write].map(|build| build(lun::RAM, 0, BLOCK, buffer))
}

fn buffers_refused(target: &Target, buffers: &[Buffer]) -> Result<()> {
    let requests: Vec<_> = buffers.iter().flat_map(read_and_write).collect();
    refused(target, &requests, Outcome::INVALID_IU)
}

/// Each request that lacks from 1 to `most` of its last bytes, but still has its tag.
fn truncations(request: &Request, most: usize) -> Vec<Request> {
    let len = request.0.len();
    let shortest = len.saturating_sub(most).max(TAGGED_LEN);
    (shortest..len)
        .map(|len| request.clone().resize(len))
        .collect()
}

/// The target's buffers hold the whole requests from before, so reading past the end would work.
fn truncated_commands(target: &Target) -> Result<()> {
    let (whole, scattered) = (target.memory(&[BLOCK])?, target.memory(&[500, 12])?);
    let mut channel = target.channel()?;
    let read = Request::read(lun::RAM, 0, BLOCK, &whole.direct());
    channel.call_all(&vec![read.clone(); CREDITS + 8], Outcome::GOOD)?;
    channel.call_all(&truncations(&read, usize::MAX), Outcome::INVALID_IU)?;
    channel.expect_idle()?;

    let write = |buffer| Request::write(lun::RAM, 0, BLOCK, &buffer);
    let immediate = write(Buffer::immediate(&[0; BLOCK]));
    let requests = [
        truncations(&Request::test_unit_ready(lun::RAM), 4),
        truncations(&write(scattered.indirect()), 52),
        truncations(&write(scattered.external(0)), 20),
        truncations(&immediate, 2),
        truncations(&immediate.resize(70), 22),
    ];
    refused(target, &requests.concat(), Outcome::INVALID_IU)
}

fn truncated_task_management(target: &Target) -> Result<()> {
    let reset = Request::task(lun::RAM, function::LUN_RESET, 0);
    refused(
        target,
        &truncations(&reset, usize::MAX),
        Outcome::INVALID_FIELDS,
    )
}

fn unknown_types(target: &Target) -> Result<()> {
    let requests: Vec<_> = (0..=255)
        .filter(|kind| ![kind::TASK, kind::COMMAND, kind::LOGOUT].contains(kind))
        .map(|kind| Request::of_kind(kind, TAGGED_LEN + usize::from(kind % 4) * 16))
        .collect();
    refused(target, &requests, Outcome::INVALID_FIELDS)
}

fn unknown_formats(target: &Target) -> Result<()> {
    let memory = target.memory(&[BLOCK])?;
    let write = Request::write(lun::RAM, 0, BLOCK, &memory.direct()).resize(200);
    let requests: Vec<_> = (0..=255)
        .filter(|formats| !VALID_FORMATS.contains(formats))
        .map(|formats| write.clone().patch(offset::FORMATS, &[formats]))
        .collect();
    refused(target, &requests, Outcome::INVALID_IU)?;
    memory.expect(&[])
}

fn bidirectional(target: &Target) -> Result<()> {
    const XDWRITEREAD_10: [u8; 10] = [0x53, 0, 0, 0, 0, 0, 0, 0, 1, 0];
    let memory = target.memory(&[BLOCK])?;
    let mut requests = Vec::new();
    for out in [
        memory.direct(),
        memory.indirect(),
        Buffer::immediate(&[0; BLOCK]),
    ] {
        for into in [memory.direct(), memory.indirect()] {
            requests.push(
                Request::command(lun::RAM, &XDWRITEREAD_10)
                    .data_out(&out)
                    .data_in(&into),
            );
            requests.push(Request::write(lun::RAM, 0, BLOCK, &out).data_in(&into));
        }
    }
    refused(target, &requests, Outcome::INVALID_IU)?;
    memory.expect(&[])
}

fn descriptor_lengths(target: &Target) -> Result<()> {
    let memory = target.memory(&[BLOCK])?;
    let piece = |len| Descriptor {
        len,
        ..memory.pieces[0]
    };
    let list =
        |lengths: &[u32], total| Buffer::list(lengths.iter().copied().map(piece).collect(), total);
    let most = MAX_TRANSFER as u32;
    let mut buffers = [most + 1, 1 << 31, u32::MAX]
        .map(|len| Buffer::Direct(piece(len)))
        .to_vec();
    buffers.extend([513, u32::MAX].map(|total| list(&[256, 256], total)));
    buffers.extend([
        list(&[], 512),
        list(&[0, 511, 0], 512),
        list(&[most, 1], most + 1),
        // A sum that is right in 32 bits.
        list(&[u32::MAX; 255], u32::MAX - 254),
    ]);
    buffers_refused(target, &buffers)?;
    memory.expect(&[])
}

fn table_lengths(target: &Target) -> Result<()> {
    let memory = target.memory(&[256, 256])?;
    let table = |len, cached: usize| Buffer::Indirect {
        table: Descriptor {
            len,
            ..memory.table()
        },
        total: BLOCK as u32,
        cached: memory.pieces[..cached].to_vec(),
    };
    let too_many = ((MAX_DESCRIPTORS + 1) * Descriptor::LEN) as u32;
    let lengths = [0, 1, 15, 16, 31, too_many, 1 << 31, u32::MAX - 15, u32::MAX];
    buffers_refused(
        target,
        &lengths.map(|len| [table(len, 0), table(len, 2)]).concat(),
    )?;

    // The count says that the request holds more descriptors than it does.
    let [read, write] = read_and_write(&memory.external(1));
    let requests = [2, 255].map(|count| {
        [
            read.clone().patch(offset::IN_COUNT, &[count]),
            write.clone().patch(offset::OUT_COUNT, &[count]),
        ]
    });
    refused(target, &requests.concat(), Outcome::INVALID_IU)?;
    memory.expect(&[])
}

/// A table that had to be fetched is checked like one in the request.
fn fetched_tables(target: &Target) -> Result<()> {
    let mut memories = Vec::new();
    for lengths in [[0, 0], [511, 0], [256, 255]] {
        let mut memory = target.memory(&[256, 256])?;
        for (index, len) in lengths.into_iter().enumerate() {
            memory.set_piece(
                index,
                Descriptor {
                    len,
                    ..memory.pieces[index]
                },
            );
        }
        memories.push(memory);
    }
    let buffer = |memory: &Transfer| Buffer::Indirect {
        table: memory.table(),
        total: BLOCK as u32,
        cached: Vec::new(),
    };
    buffers_refused(target, &memories.iter().map(buffer).collect::<Vec<_>>())?;
    memories.iter().try_for_each(|memory| memory.expect(&[]))
}

fn immediate_lengths(target: &Target) -> Result<()> {
    let offset = usize::from(IMMEDIATE_OFFSET);
    let claiming = |len, sent| Buffer::Immediate {
        len,
        offset,
        data: vec![0; sent],
    };
    let write = |buffer| Request::write(lun::RAM, 0, BLOCK, &buffer);
    let (room, wraps) = (target.max_request - offset, (offset as u32).wrapping_neg());
    let mut requests = vec![write(claiming(room as u32 + 1, room))];
    for len in [513, 1 << 31, wraps - 1, wraps, wraps + 1, u32::MAX] {
        requests.push(write(claiming(len, BLOCK)));
    }
    // An additional CDB pushes the descriptor into the data.
    let cdb = [cdb16(WRITE_16, 0, BLOCK), vec![0; offset - HEADER_LEN]].concat();
    requests.push(Request::command(lun::RAM, &cdb).data_out(&claiming(BLOCK as u32, BLOCK)));
    refused(target, &requests, Outcome::INVALID_IU)
}

fn cdb_lengths(target: &Target) -> Result<()> {
    let command = |(claimed, sent)| Request::command(lun::RAM, &variable_cdb(claimed, sent));
    let mut requests = [(9, 16), (24, 16), (24, 28), (255, 16), (253, 260)]
        .map(command)
        .to_vec();
    // The bytes are there, but not as part of the CDB.
    requests.push(command((24, 16)).resize(400));
    // The additional CDB itself is missing.
    for (field, len) in [(4, HEADER_LEN), (252, HEADER_LEN + 251)] {
        let ready = Request::test_unit_ready(lun::RAM);
        requests.push(ready.patch(offset::ADDITIONAL_CDB, &[field]).resize(len));
    }
    refused(target, &requests, Outcome::INVALID_IU)
}

/// Expects that `request` ends its channel, and is not reported as done.
fn ends_the_channel(target: &Target, request: &Request) -> Result<()> {
    let mut channel = target.connect(&target.login())?;
    let tag = channel.send(request)?;
    let responses = channel.expect_closed().with_context(|| describe(request))?;
    let done = responses
        .iter()
        .any(|response| response.tag == tag && response.outcome == Outcome::GOOD);
    ensure!(!done, "GOOD for {}", describe(request));
    Ok(())
}

fn too_short_for_a_tag(target: &Target) -> Result<()> {
    let ready = Request::test_unit_ready(lun::RAM);
    [0, 1, TAGGED_LEN - 1]
        .iter()
        .try_for_each(|&len| ends_the_channel(target, &ready.clone().resize(len)))
}

fn too_long_for_the_buffer(target: &Target) -> Result<()> {
    ends_the_channel(
        target,
        &Request::test_unit_ready(lun::RAM).resize(2 * target.max_request),
    )
}

fn wrong_keys(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(BLOCK);
    channel.write(lun::RAM, 0, &data)?;

    let (memory, halves) = (target.memory(&[BLOCK])?, target.memory(&[256, 256])?);
    let forbidden = Transfer::with_access(target.device, &[BLOCK], Access::None)?;
    let wrong_key = |piece: Descriptor| Descriptor {
        key: piece.key ^ 0x55,
        ..piece
    };
    let table = wrong_key(halves.table());
    for buffer in [
        Buffer::Direct(wrong_key(memory.pieces[0])),
        Buffer::Direct(Descriptor {
            address: u64::MAX - 100,
            ..memory.pieces[0]
        }),
        forbidden.direct(),
        // A write fails when half of its data has been fetched.
        Buffer::list(
            vec![halves.pieces[0], wrong_key(halves.pieces[1])],
            BLOCK as u32,
        ),
        Buffer::Indirect {
            table,
            total: BLOCK as u32,
            cached: Vec::new(),
        },
    ] {
        read_and_write(&buffer)
            .iter()
            .try_for_each(|request| ends_the_channel(target, request))?;
    }
    forbidden.expect(&[])?;
    target.expect_channels(1)?;
    channel.expect_stored(lun::RAM, 0, &data)
}

fn credit_overrun(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let _gate = Gate::close()?;
    let mut writes = gate::writes(lun::GATED, CREDITS);
    // The last credit is good, and comes back.
    channel.send_all(&writes.split_off(1))?;
    channel
        .call(&Request::test_unit_ready(lun::RAM))?
        .expect_good()?;
    channel.send_all(&writes)?;
    channel.send(&Request::test_unit_ready(lun::RAM))?;
    let responses = channel.expect_closed()?;
    ensure!(responses.is_empty(), "{responses:x?}");
    Ok(())
}
