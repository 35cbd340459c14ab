// SPDX-License-Identifier: GPL-2.0

//! Settings that affect every channel of the port.

use super::disconnect::{in_each, STATES};
use crate::{
    login::{reason, Login},
    target::{lun, Initiator, Target},
    wait,
};
use anyhow::{anyhow, Context, Result};
use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

cases![
    disabled_port_refuses,
    admin_disables_the_port,
    admin_switches_the_srq,
    logins_race_with_the_admin,
];

/// That check comes after the one of the IU length, and before the others.
fn disabled_port_refuses(target: &Target) -> Result<()> {
    target.with("enable", 0, || {
        let bad = Login {
            target: 0,
            ..target.login_as(Initiator::Stranger)
        };
        target.expect_refusal(&target.login(), reason::RESOURCES, "disabled")?;
        target.expect_refusal(&bad, reason::RESOURCES, "disabled")?;
        target.expect_refusal(&Login { iu_len: 0, ..bad }, reason::IU_LENGTH, "iu_length")
    })?;
    target.channel()?.finish(lun::RAM)
}

fn admin_disables_the_port(target: &Target) -> Result<()> {
    in_each(target, &STATES, |scene| {
        scene.closed_by(|| target.with("enable", 0, || Ok(())))
    })
}

/// Each state meets the other setting than the one before it.
fn admin_switches_the_srq(target: &Target) -> Result<()> {
    target.with("attrib/use_srq", 1, || {
        in_each(target, &STATES, |scene| {
            scene.closed_by(|| target.set("attrib/use_srq", (!target.uses_srq()?).into()))
        })
    })
}

/// Any login may be refused or cut short, but none may go unanswered or leave a channel behind.
fn logins_race_with_the_admin(target: &Target) -> Result<()> {
    let done = AtomicBool::new(false);
    let meddle = || {
        while !done.load(Ordering::Relaxed) {
            target.with("enable", 0, || Ok(()))?;
            target.remove_acl(Initiator::Noise)?;
            target.add_acl(Initiator::Noise)?;
        }
        anyhow::Ok(())
    };
    let login = || {
        let mut channel = target.request(&Login {
            depth: 1,
            ..target.login_as(Initiator::Noise)
        })?;
        channel
            .connection
            .event(wait::deadline())?
            .context("a login got no answer")
            .map(drop)
    };
    thread::scope(|scope| {
        let admin = scope.spawn(meddle);
        let result = (0..30).try_for_each(|_| login());
        done.store(true, Ordering::Relaxed);
        admin
            .join()
            .map_err(|_| anyhow!("the admin panicked"))?
            .and(result)
    })?;
    target.channel()?.finish(lun::RAM)
}
