// SPDX-License-Identifier: GPL-2.0

//! The replies to logins and requests.

use crate::{
    login::{Login, IMMEDIATE, MULTICHANNEL},
    rdma::ReadDepths,
    request::{cdb16, function, Request, BLOCK, READ_16},
    target::{lun, Initiator, Target},
};
use anyhow::Result;

pub fn logins(target: &Target) -> Result<()> {
    // First, while there is no channel that it could end.
    let good = Login {
        flags: 0,
        ..target.login()
    };
    report(target, "single channel", &good)?;

    let good = Login {
        flags: MULTICHANNEL,
        ..good
    };
    let longest = target.max_request as u32;
    for iu_len in [0, 63, 64, longest, longest + 1, u32::MAX] {
        report(
            target,
            &format!("IU length {iu_len}"),
            &Login { iu_len, ..good },
        )?;
    }
    for opcode in [0x02, 0xff] {
        report(
            target,
            &format!("type {opcode:#x}"),
            &Login { opcode, ..good },
        )?;
    }
    for formats in [0x0, 0x1, 0x2, 0x4, 0x8, 0x200, 0xffff] {
        report(
            target,
            &format!("formats {formats:#x}"),
            &Login { formats, ..good },
        )?;
    }
    for flags in [0x02, 0x03, 0x7d] {
        report(
            target,
            &format!("flags {flags:#x}"),
            &Login { flags, ..good },
        )?;
    }
    for immediate_offset in [0, 47, 48, 68, 80, 81, 512, longest as u16, u16::MAX] {
        let login = Login {
            flags: MULTICHANNEL | IMMEDIATE,
            immediate_offset,
            ..good
        };
        report(
            target,
            &format!("immediate offset {immediate_offset}"),
            &login,
        )?;
    }
    report(
        target,
        "reserved bytes set",
        &Login {
            reserved: 0xff,
            ..good
        },
    )?;
    let one_read = Login {
        read_depths: ReadDepths {
            answers: 1,
            sends: 1,
        },
        ..good
    };
    let mut channel = target.connect(&one_read)?;
    channel.call(&Request::test_unit_ready(lun::RAM))?;
    println!(
        "login that answers one READ: gets {}",
        channel.connection.peer_read_depth()?
    );
    drop(channel);
    report(target, "wrong target", &Login { target: 1, ..good })?;
    report(
        target,
        "no ACL",
        &Login {
            initiator: Initiator::Stranger.port_id(),
            ..good
        },
    )?;
    target.with("enable", 0, || report(target, "disabled", &good))
}

fn report(target: &Target, name: &str, login: &Login) -> Result<()> {
    match super::visit(target, login)? {
        Ok(grant) => {
            let (credits, formats, flags) = (grant.credits, grant.formats, grant.flags);
            let lengths = format!("{}/{}", grant.max_request, grant.max_response);
            println!(
                "login {name}: credits {credits} lengths {lengths} formats {formats:#x} flags {flags:#x}"
            );
        }
        Err(reason) => println!("login {name}: refused {reason:#x}"),
    }
    Ok(())
}

pub fn requests(target: &Target) -> Result<()> {
    let memory = target.memory(&[2 * BLOCK])?;
    let buffer = memory.direct();
    let read = |len| Request::read(lun::RAM, 0, len, &buffer);
    let write = |len| Request::write(lun::RAM, 0, len, &buffer);
    let task = |function| Request::task(lun::RAM, function, 1);
    // Task management goes first: in C, its replies show what earlier sense data left behind.
    let requests = [
        ("abort of no task", task(function::ABORT_TASK)),
        ("abort task set", task(function::ABORT_TASK_SET)),
        ("clear task set", task(function::CLEAR_TASK_SET)),
        ("clear ACA", task(function::CLEAR_ACA)),
        ("unknown function", task(0x77)),
        (
            "reset of no LUN",
            Request::task(lun::ABSENT, function::LUN_RESET, 0),
        ),
        ("reset", task(function::LUN_RESET)),
        (
            "first command after a reset",
            Request::test_unit_ready(lun::RAM),
        ),
        ("command for no LUN", Request::test_unit_ready(lun::ABSENT)),
        ("unknown command", Request::command(lun::RAM, &[0xc9])),
        (
            "inquiry",
            Request::command(lun::RAM, &[0x12, 0, 0, 0, 36, 0]).data_in(&buffer),
        ),
        ("read", read(2 * BLOCK)),
        ("read of less than the buffer", read(BLOCK)),
        ("read of more than the buffer", read(3 * BLOCK)),
        (
            "read without a buffer",
            Request::command(lun::RAM, &cdb16(READ_16, 0, BLOCK)),
        ),
        ("write", write(2 * BLOCK)),
        ("write of less than the buffer", write(BLOCK)),
        ("write of more than the buffer", write(3 * BLOCK)),
    ];
    let mut channel = target.connect(&target.login())?;
    for (name, request) in requests {
        let reply = channel.call(&request)?;
        let (outcome, residual) = (reply.outcome, reply.residual);
        println!(
            "{name}: {outcome:x?} residual {residual:?} length {}",
            reply.len
        );
    }
    channel.expect_idle()
}
