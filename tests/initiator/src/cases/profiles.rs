// SPDX-License-Identifier: GPL-2.0

//! What iPXE and WinOF send, and what else SCST's target takes from an initiator.

use super::descriptors::both_ways;
use crate::{
    gate::{self, Gate},
    login::{multichannel, Login},
    profile::{read_10, write_10, IPXE, WINOF},
    request::{function, offset, Buffer, Descriptor, Request, BLOCK},
    response::Outcome,
    target::{lun, Target},
};
use anyhow::{ensure, Result};

cases![
    ipxe,
    ipxe_hands_over,
    winof,
    winof_empty_buffer,
    winof_count_wraps,
    winof_abort,
    read_depths,
    scst_empty_buffers,
    scst_loose_tables,
    scst_counts,
];

fn ipxe(target: &Target) -> Result<()> {
    IPXE.use_a_disk(target)
}

/// iPXE never disconnects. The system that it has booted logs in under the same port ID.
fn ipxe_hands_over(target: &Target) -> Result<()> {
    IPXE.with_session(target, |mut firmware| {
        firmware.channel.flush()?;
        firmware.channel.connection.vanish()?;
        let system = target.connect(&Login {
            flags: 0,
            initiator: IPXE.login(target).initiator,
            ..target.login()
        })?;
        let grant = system.grant;
        ensure!(grant.flags == multichannel::OTHERS_ENDED, "{grant:x?}");
        target.expect_channels(1)?;
        system.finish(lun::RAM)
    })
}

fn winof(target: &Target) -> Result<()> {
    WINOF.use_a_disk(target)
}

/// A request that has a direction gets a table, however few elements Windows gives it.
fn winof_empty_buffer(target: &Target) -> Result<()> {
    WINOF.with_session(target, |mut session| {
        let memory = target.memory(&[0])?;
        for buffer in [Buffer::list(Vec::new(), 0), memory.external(1)] {
            let ready = Request::test_unit_ready(lun::RAM);
            for request in [ready.clone().data_in(&buffer), ready.data_out(&buffer)] {
                session.call(&request)?.expect_good()?;
            }
        }
        memory.expect(&[])?;
        session.channel.expect_idle()
    })
}

/// WinOF counts 256 or 257 elements in eight bits, and fills in and adds up only that many. The
/// table's length still covers them all, so the rest of it is whatever an earlier request left.
fn winof_count_wraps(target: &Target) -> Result<()> {
    WINOF.with_session(target, |mut session| {
        let data = session.channel.new_data(2 * BLOCK);
        session.channel.write(lun::RAM, 0, &data)?;
        for count in [256, 257] {
            let memory = target.memory(&vec![BLOCK; count])?;
            let buffer = Buffer::Indirect {
                table: memory.table(),
                total: (count % 256 * BLOCK) as u32,
                cached: memory.pieces[..count % 256].to_vec(),
            };
            for build in [read_10, write_10] {
                let response = session.call(&build(lun::RAM, 0, memory.len(), &buffer))?;
                ensure!(
                    matches!(response.outcome, Outcome::Check(5, ..)),
                    "{count} elements got {response:x?}"
                );
            }
            memory.expect(&[])?;
        }
        session.channel.expect_stored(lun::RAM, 0, &data)
    })
}

/// WinOF swaps the bytes of the tag to abort, but not those of a command's own. Another command
/// could have that tag, so the target must not guess.
fn winof_abort(target: &Target) -> Result<()> {
    WINOF.with_session(target, |mut session| {
        let (memory, data) = (target.memory(&[BLOCK])?, session.channel.new_data(BLOCK));
        memory.fill(&data);
        let gate = Gate::close()?;
        let tag = session.send(&write_10(lun::GATED, 0, BLOCK, &memory.external(1)))?;
        gate::wait_for_writes(target, 1)?;
        let abort = Request::task(lun::GATED, function::ABORT_TASK, tag.swap_bytes());
        session.call(&abort)?.expect(Outcome::FAILED)?;
        drop(gate);
        session.channel.receive(tag)?.expect_good()?;
        session.channel.expect_stored(lun::GATED, 0, &data)
    })
}

/// The target keeps to the RDMA READs that each offers to answer at once. Needs RDMA/CM.
fn read_depths(target: &Target) -> Result<()> {
    for (profile, expected) in [(IPXE, 1), (WINOF, 4)] {
        let read_depths = profile.login(target).read_depths;
        let channel = target.connect(&Login {
            read_depths,
            ..target.login()
        })?;
        let depth = channel.connection.peer_read_depth()?;
        ensure!(depth == expected, "{depth} READs for {read_depths:?}");
    }
    Ok(())
}

/// A buffer of no bytes is no buffer, whatever its descriptor points to.
fn scst_empty_buffers(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let data = channel.new_data(BLOCK);
    channel.write(lun::RAM, 0, &data)?;
    let memory = target.memory(&[BLOCK])?;
    let nowhere = |len| Descriptor {
        address: 0,
        key: 0,
        len,
    };
    let buffers = [
        Buffer::Direct(nowhere(0)),
        Buffer::list(vec![nowhere(0); 2], 0),
        Buffer::list(memory.pieces.clone(), 0),
        Buffer::Indirect {
            table: nowhere(32),
            total: 0,
            cached: Vec::new(),
        },
    ];
    let requests = |len| {
        let mut requests = vec![Request::write(lun::RAM, 0, len, &Buffer::immediate(&[]))];
        for build in [Request::read, Request::write] {
            requests.extend(buffers.iter().map(|buffer| build(lun::RAM, 0, len, buffer)));
        }
        requests
    };
    channel.call_all(&requests(0), Outcome::GOOD)?;
    channel.call_all(&requests(BLOCK), Outcome::INVALID_CDB)?;
    memory.expect(&[])?;
    channel.expect_stored(lun::RAM, 0, &data)?;
    channel.finish(lun::RAM)
}

/// The data is the first bytes that a table's whole entries describe, up to the total length.
fn scst_loose_tables(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let mut memory = target.memory(&[0, 0, 500, 0, 0, 524, 0])?;
    let stray = Descriptor {
        key: memory.pieces[0].key ^ 0x55,
        ..memory.pieces[0]
    };
    memory.set_piece(0, stray);
    for cached in [0, memory.pieces.len()] {
        let cached = memory.pieces[..cached].to_vec();
        for excess in [0, 15] {
            let table = memory.table();
            let buffer = Buffer::Indirect {
                table: Descriptor {
                    len: table.len + excess,
                    ..table
                },
                total: memory.len() as u32,
                cached: cached.clone(),
            };
            both_ways(&mut channel, lun::GATED, &memory, &buffer)?;
        }

        let first_block = Buffer::Indirect {
            table: memory.table(),
            total: BLOCK as u32,
            cached,
        };
        let data = channel.new_data(memory.len());
        memory.fill(&data);
        channel
            .call(&Request::write(lun::RAM, 0, BLOCK, &first_block))?
            .expect_good()?;
        memory.fill(&[]);
        channel
            .call(&Request::read(lun::RAM, 0, BLOCK, &first_block))?
            .expect_good()?;
        // What the table describes past the total is not the command's.
        let [read, write] = [Request::read, Request::write]
            .map(|build| build(lun::RAM, 0, memory.len(), &first_block));
        channel.call_all(&[read], Outcome::INVALID_CDB)?;
        channel.call_all(&[write], Outcome::INVALID_IU)?;
        memory.expect(&data[..BLOCK])?;
    }
    channel.finish(lun::RAM)
}

/// Only the sum of the two counts matters, only for a table, and it may be too high.
fn scst_counts(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let (whole, scattered) = (target.memory(&[BLOCK])?, target.memory(&[12, 500])?);
    for (memory, buffer) in [(&whole, whole.direct()), (&scattered, scattered.indirect())] {
        for counts in [[2, 0], [0, 2], [1, 1], [255, 255]] {
            let [write, read] = [Request::write, Request::read]
                .map(|build| build(lun::RAM, 0, BLOCK, &buffer).patch(offset::OUT_COUNT, &counts));
            let data = channel.new_data(BLOCK);
            memory.fill(&data);
            channel.call(&write)?.expect_good()?;
            memory.fill(&[]);
            channel.call(&read)?.expect_good()?;
            memory.expect(&data)?;
        }
    }
    channel.finish(lun::RAM)
}
