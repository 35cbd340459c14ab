// SPDX-License-Identifier: GPL-2.0

//! Sends every opcode with every kind of buffer to each LUN. tests/selftests/sweep.sh builds them.

mod answer;
mod command;
mod emulated;
mod forms;
mod local;
mod passthrough;
mod reference;
mod remote;
mod tally;

use crate::target::{self, Target};
use anyhow::{ensure, Context, Result};
use reference::Reference;
use remote::Remote;
use std::{fs, path::Path};
use tally::Sweep;

/// The name of the backstore that holds the marker. The LUNs before it are swept.
const MARKER_BACKSTORE: &str = "marker";

fn each_emulated(sweep: &mut Sweep, target: &Target, acl: &Path, names: &[String]) -> Result<()> {
    for (lun, name) in (0..).zip(names) {
        sweep.lun = lun;
        let protection = format!("lun/lun_{lun}/backstore/attrib/pi_prot_type");
        let medium = emulated::fill(sweep).with_context(|| name.clone())?;
        for read_only in [false, true] {
            let pass = emulated::Pass {
                index: 2 * usize::from(lun) + usize::from(read_only),
                count: 2 * names.len(),
                protected: target.get(&protection)? != 0,
                read_only,
            };
            sweep.lun_name = format!("{name}{}", if read_only { ", read-only" } else { "" });
            let flag = u8::from(read_only).to_string();
            fs::write(acl.join(format!("lun_{lun}/write_protect")), flag)?;
            emulated::run(sweep, &pass, &medium).with_context(|| sweep.lun_name.clone())?;
        }
    }
    Ok(())
}

fn each_passthrough(sweep: &mut Sweep, names: &[String], nodes: &[&str]) -> Result<()> {
    ensure!(names.len() == nodes.len(), "each LUN needs its sg node");
    for (lun, (name, node)) in (0..).zip(names.iter().zip(nodes)) {
        (sweep.lun, sweep.lun_name) = (lun, name.clone());
        passthrough::run(sweep, node).with_context(|| name.clone())?;
    }
    Ok(())
}

/// The names of the backstores before the marker's.
fn backstores(target: &Target) -> Result<Vec<String>> {
    let mut names = Vec::new();
    loop {
        let link = target
            .tpg
            .join(format!("lun/lun_{}/backstore", names.len()));
        let path = fs::read_link(link).context("no LUN has the marker")?;
        match path.file_name().unwrap_or_default().to_string_lossy() {
            name if name == MARKER_BACKSTORE => return Ok(names),
            name => names.push(name.into_owned()),
        }
    }
}

/// Sweeps as the initiator `acl`. The LUNs are pSCSI devices if they have sg `nodes`.
pub fn run(target: &Target, arguments: [&str; 4], nodes: &[&str]) -> Result<()> {
    let [percent, seed, answers, acl] = arguments;
    let names = backstores(target)?;
    let port_id = u128::from_str_radix(acl.trim_start_matches("0x"), 16)?;
    let driver = target::variable("SRP_DRIVER")?;
    let remote = Remote::connect(target, port_id, names.len() as u8)?;
    let reference = Reference::open(answers, driver == "ib_srpt")?;
    let mut sweep = Sweep::new(remote, reference, seed.parse()?, percent.parse()?)?;
    let result = match nodes {
        [] => each_emulated(
            &mut sweep,
            target,
            &target.tpg.join("acls").join(acl),
            &names,
        ),
        _ => each_passthrough(&mut sweep, &names, nodes),
    };
    sweep.finish(&driver, result)
}
