// SPDX-License-Identifier: GPL-2.0

//! What a login is granted, and each reason to refuse one.

use crate::{
    channel::CONSUMER_REJECT,
    login::{
        multichannel::{NONE_ENDED, OTHERS_ENDED, OTHERS_KEPT},
        reason, Grant, Login, BOTH_FORMATS, IMMEDIATE, MULTICHANNEL,
    },
    rdma::{CmEvent, Connection, Event, ReadDepths, Route},
    request::{Buffer, Request, BLOCK},
    response::Outcome,
    target::{field, lun, Initiator, Target, CREDITS},
    wait,
};
use anyhow::{ensure, Result};

cases![
    grant,
    iu_length,
    wrong_target,
    no_acl,
    wrong_type,
    required_formats,
    order_of_checks,
    short_request,
    nobody_listens,
    multichannel,
    immediate_data_grant,
    commands_before_the_rtu,
    all_credits_at_once,
];

fn grant(target: &Target) -> Result<()> {
    let channel = target.connect(&Login {
        iu_len: 900,
        reserved: 0xff,
        ..target.login()
    })?;
    let expected = Grant {
        credits: CREDITS as u32,
        max_request: target.max_request as u32,
        max_response: 900,
        formats: BOTH_FORMATS,
        flags: OTHERS_KEPT | IMMEDIATE,
    };
    ensure!(channel.grant == expected, "{:x?}", channel.grant);

    let transport = match target.route {
        Route::RdmaCm(_) => "rdma_cm",
        Route::IbCm { .. } => "ib_cm",
    };
    wait::until(&format!("the channel is live over {transport}"), || {
        let line = target.channels()?.concat();
        Ok(field(&line, "state")? == "live" && field(&line, "transport")? == transport)
    })?;
    channel.finish(lun::RAM)
}

fn iu_length(target: &Target) -> Result<()> {
    let longest = target.max_request as u32;
    for iu_len in [0, 63, longest + 1, 1 << 31, u32::MAX] {
        let login = Login {
            iu_len,
            ..target.login()
        };
        target.expect_refusal(&login, reason::IU_LENGTH, "iu_length")?;
    }
    for iu_len in [64, longest] {
        let mut channel = target.connect(&Login {
            iu_len,
            ..target.login()
        })?;
        // The sense data has to be cut to fit the shorter of these.
        channel
            .call(&Request::test_unit_ready(lun::ABSENT))?
            .expect(Outcome::NO_SUCH_LUN)?;
        channel.finish(lun::RAM)?;
    }
    Ok(())
}

fn wrong_target(target: &Target) -> Result<()> {
    let good = target.login();
    for bit in [0, 63, 64, 127] {
        let login = Login {
            target: good.target ^ (1 << bit),
            ..good
        };
        target.expect_refusal(&login, reason::WRONG_TARGET, "wrong_target")?;
    }
    Ok(())
}

fn no_acl(target: &Target) -> Result<()> {
    let good = target.login();
    for initiator in [
        Initiator::Stranger.port_id(),
        good.initiator ^ (1 << 127),
        0,
        u128::MAX,
    ] {
        target.expect_refusal(
            &Login { initiator, ..good },
            reason::CHANNEL_LIMIT,
            "no_acl",
        )?;
    }
    Ok(())
}

fn wrong_type(target: &Target) -> Result<()> {
    for opcode in [0x01, 0xc0, 0xff] {
        let login = Login {
            opcode,
            ..target.login()
        };
        target.expect_refusal(&login, reason::UNSPECIFIED, "malformed")?;
    }
    Ok(())
}

/// The reply says which formats there are, whatever was asked for.
fn required_formats(target: &Target) -> Result<()> {
    for formats in [0, 0x0002, 0x0004, 0x0200, 0xffff] {
        let grant = target
            .connect(&Login {
                formats,
                ..target.login()
            })?
            .grant;
        ensure!(grant.formats == BOTH_FORMATS, "{grant:x?}");
    }
    Ok(())
}

fn order_of_checks(target: &Target) -> Result<()> {
    let login = Login {
        target: 0,
        ..target.login_as(Initiator::Stranger)
    };
    target.expect_refusal(&login, reason::WRONG_TARGET, "wrong_target")?;
    target.expect_refusal(
        &Login { iu_len: 0, ..login },
        reason::IU_LENGTH,
        "iu_length",
    )
}

fn expect_cm_reject(target: &Target, route: Route, data: &[u8], expected: u32) -> Result<()> {
    let mut connection =
        Connection::request(target.device, route, data, 1, 20, ReadDepths::default())?;
    let event = connection.event(wait::deadline())?;
    let rejected =
        matches!(event, Some(Event::Cm(CmEvent::Rejected { reason, .. })) if reason == expected);
    ensure!(rejected, "{} bytes of a login got {event:02x?}", data.len());
    Ok(())
}

/// Over RoCE the CM pads the request with zeros, so the target finds a field wrong.
fn short_request(target: &Target) -> Result<()> {
    let data = target.login().encode_for(target.route);
    [0, 1, 16, 47]
        .iter()
        .try_for_each(|&len| expect_cm_reject(target, target.route, &data[..len], CONSUMER_REJECT))
}

fn nobody_listens(target: &Target) -> Result<()> {
    const INVALID_SERVICE_ID: u32 = 8;
    let route = match target.route {
        Route::RdmaCm(address) => Route::RdmaCm((address.ip(), address.port() + 1).into()),
        Route::IbCm { service_id } => Route::IbCm {
            service_id: service_id ^ 1,
        },
    };
    expect_cm_reject(
        target,
        route,
        &target.login().encode_for(route),
        INVALID_SERVICE_ID,
    )
}

fn multichannel(target: &Target) -> Result<()> {
    let connect = |flags, expected| {
        let channel = target.connect(&Login {
            flags,
            ..target.login()
        })?;
        ensure!(
            channel.grant.flags == expected,
            "flags {flags} got {:x?}",
            channel.grant
        );
        Ok(channel)
    };
    let neighbour = target.channel_of(Initiator::Neighbour)?;
    let mut earlier = vec![connect(0, NONE_ENDED)?];
    for flags in 1..=3 {
        earlier.push(connect(flags, OTHERS_KEPT)?);
    }
    // A login that is refused ends nothing.
    let refused = Login {
        flags: 0,
        iu_len: 0,
        ..target.login()
    };
    target.expect_refusal(&refused, reason::IU_LENGTH, "iu_length")?;
    earlier
        .iter_mut()
        .try_for_each(|channel| channel.round_trip(lun::RAM))?;

    let last = connect(0, OTHERS_ENDED)?;
    earlier
        .iter_mut()
        .try_for_each(|channel| channel.expect_closed().map(drop))?;
    target.expect_channels(2)?;
    neighbour.finish(lun::RAM)?;
    last.finish(lun::RAM)
}

fn immediate_data_grant(target: &Target) -> Result<()> {
    for (flags, offset, granted) in [
        (0, 68, false),
        (IMMEDIATE, 0, false),
        (IMMEDIATE, 47, false),
        (IMMEDIATE, 52, true),
        (IMMEDIATE, 81, true),
        (IMMEDIATE, 4099, true),
    ] {
        let flags = flags | MULTICHANNEL;
        let login = Login {
            flags,
            immediate_offset: offset,
            ..target.login()
        };
        let mut channel = target.connect(&login)?;
        let grant = channel.grant;
        ensure!(
            (grant.flags & IMMEDIATE != 0) == granted,
            "offset {offset} got {grant:x?}"
        );

        let (old, new) = (channel.new_data(BLOCK), channel.new_data(BLOCK));
        channel.write(lun::GATED, 0, &old)?;
        let buffer = Buffer::Immediate {
            len: BLOCK as u32,
            offset: offset.into(),
            data: new.clone(),
        };
        let (outcome, stored) = if granted {
            (Outcome::GOOD, new)
        } else {
            (Outcome::INVALID_IU, old)
        };
        channel.call_all(&[Request::write(lun::GATED, 0, BLOCK, &buffer)], outcome)?;
        channel.expect_stored(lun::GATED, 0, &stored)?;
    }
    // Granted or not, these offsets leave no room for data, and must do no harm.
    for immediate_offset in [48, target.max_request as u16, u16::MAX] {
        let mut channel = target.connect(&Login {
            immediate_offset,
            ..target.login()
        })?;
        let buffer = Buffer::Immediate {
            len: BLOCK as u32,
            offset: 0,
            data: vec![0; BLOCK],
        };
        channel.call_all(
            &[Request::write(lun::RAM, 0, BLOCK, &buffer)],
            Outcome::INVALID_IU,
        )?;
        channel.finish(lun::RAM)?;
    }
    Ok(())
}

/// On a fabric, the first commands can overtake the RTU.
fn commands_before_the_rtu(target: &Target) -> Result<()> {
    let mut channel = target.granted(&target.login())?;
    channel.connection.post_receives()?;
    let data = channel.new_data(CREDITS * BLOCK);
    let write =
        |(lba, block)| Request::write(lun::RAM, lba as u64, BLOCK, &Buffer::immediate(block));
    let tags = channel.send_all(
        &data
            .chunks(BLOCK)
            .enumerate()
            .map(write)
            .collect::<Vec<_>>(),
    )?;
    channel.flush()?;
    channel.connection.establish()?;
    channel.receive_all(&tags, Outcome::GOOD)?;
    channel.expect_stored(lun::RAM, 0, &data)?;
    channel.finish(lun::RAM)
}

/// Each credit is spent again as soon as it is back, so the target always has its full load.
fn all_credits_at_once(target: &Target) -> Result<()> {
    let mut channel = target.channel()?;
    let request = Request::write(lun::RAM, 0, BLOCK, &Buffer::immediate(&[0; BLOCK]));
    let mut tags = channel.send_all(&vec![request.clone(); CREDITS])?;
    for index in 0..4 * CREDITS {
        let response = channel.receive(tags[index])?.expect_good()?;
        ensure!(response.credits == 1, "{response:x?}");
        if index < 3 * CREDITS {
            tags.push(channel.send(&request)?);
        }
    }
    channel.finish(lun::RAM)
}
