// SPDX-License-Identifier: GPL-2.0

//! Prints what the target does with input that both drivers survive, without judging it.

mod configfs;
mod wire;

pub use configfs::target_names;

use crate::{
    login::{Grant, Login},
    mad,
    profile::{IPXE, WINOF},
    request::Request,
    target::{lun, Initiator, Target},
};
use anyhow::Result;

pub fn run(target: &Target) -> Result<()> {
    mad::survey(target)?;
    configfs::tree(target)?;
    configfs::values(target)?;
    for profile in [IPXE, WINOF] {
        profile.use_a_disk(target)?;
        println!("{}: served", profile.name);
    }
    // The default makes each login slow under emulation.
    target.with("attrib/srp_sq_size", 16, || {
        wire::logins(target)?;
        wire::requests(target)?;
        configfs::names(target)
    })
}

/// Logs in and out again, and returns the grant or the reason of the refusal.
fn visit(target: &Target, login: &Login) -> Result<Result<Grant, u32>> {
    let mut channel = target.request(&Login { depth: 1, ..*login })?;
    let reply = channel.reply()?;
    if reply.is_ok() {
        // The C driver does not release a channel whose login is abandoned.
        channel.establish()?;
        channel.call(&Request::test_unit_ready(lun::RAM))?;
    }
    Ok(reply)
}

/// The reply to a login whose port ID has none of the usual ACLs.
pub fn stranger(target: &Target) -> Result<String> {
    Ok(
        match visit(target, &target.login_as(Initiator::Stranger))? {
            Ok(_) => "granted".into(),
            Err(reason) => format!("refused {reason:#x}"),
        },
    )
}
