// SPDX-License-Identifier: GPL-2.0

//! The configfs tree, and the values and names that it accepts.

use crate::target::{Initiator, Target};
use anyhow::{Context, Result};
use std::{
    fs, io,
    net::Ipv6Addr,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

fn fabric(target: &Target) -> Result<&Path> {
    target.tpg.ancestors().nth(2).context("not a portal group")
}

fn verdict(result: &io::Result<()>) -> String {
    result
        .as_ref()
        .map_or_else(ToString::to_string, |()| "accepted".into())
}

/// Prints each entry with its mode and contents.
pub fn tree(target: &Target) -> Result<()> {
    let root = fabric(target)?;
    let target_name = target
        .tpg
        .parent()
        .and_then(Path::file_name)
        .context("no target")?;
    let mut pending = vec![root.to_owned()];
    while let Some(path) = pending.pop() {
        let metadata = fs::symlink_metadata(&path)?;
        let name = path.strip_prefix(root)?.to_string_lossy();
        let name = name.replace(&*target_name.to_string_lossy(), "TARGET");
        // One ACL stands for all, and LIO's counters depend on the time.
        let other_acl = name.contains("acls/") && !name.contains(&Initiator::Noise.name());
        if other_acl || name.ends_with("statistics") {
            continue;
        }
        let name = name.replace(&Initiator::Noise.name(), "ACL");
        let contents = match metadata.is_file() {
            true => format!(
                " {:?}",
                fs::read_to_string(&path).unwrap_or_else(|e| e.to_string())
            ),
            false => String::new(),
        };
        println!("entry {name}: {:o}{contents}", metadata.mode());
        if metadata.is_dir() {
            let entries = fs::read_dir(&path)?.map(|entry| Ok(entry?.path()));
            let mut entries: Vec<PathBuf> = entries.collect::<Result<_>>()?;
            entries.sort_by(|a, b| b.cmp(a));
            pending.extend(entries);
        }
    }
    Ok(())
}

fn try_values(file: &Path, values: &[&str]) -> Result<()> {
    let name = file.file_name().context("no file")?.to_string_lossy();
    let before = fs::read(file)?;
    for value in values {
        let result = verdict(&fs::write(file, value));
        let after = fs::read(file)?;
        println!(
            "{name} = {value:?}: {result}, reads {}",
            String::from_utf8_lossy(&after).trim()
        );
        // Writing a listener's own port again fails.
        if after != before {
            fs::write(file, &before)?;
        }
    }
    Ok(())
}

pub fn values(target: &Target) -> Result<()> {
    const JUNK: [&str; 5] = ["\n", "-1", "1k", "4294967296", "99999999999999999999"];
    let attribute = |name| target.tpg.join("attrib").join(name);
    let port = fabric(target)?.join("discovery_auth/rdma_cm_port");
    let spellings = [
        "0x10", "0X10", "020", "+16", "16\n", "16\n\n", " 16", "16 ", "16\r\n", "1 6",
    ];
    try_values(&attribute("srp_sq_size"), &spellings)?;
    for (file, values) in [
        (
            attribute("srp_max_rdma_size"),
            &["65535", "65536", "16777216", "16777217"][..],
        ),
        (attribute("srp_max_rsp_size"), &["39", "40", "1024", "1025"]),
        (attribute("srp_sq_size"), &["3", "4", "65535", "65536"]),
        (attribute("use_srq"), &["0", "1", "0x1", "2", "on", "1 "]),
        (target.tpg.join("enable"), &["0", "n", "off", "y", "2"]),
        (port, &["0", "5555", "05555", "65535", "65536", "4444\r\n"]),
    ] {
        try_values(&file, values)?;
        try_values(&file, &JUNK)?;
    }
    Ok(())
}

/// Hexadecimal digits in groups of four.
fn with_colons(digits: &str) -> String {
    let groups: Vec<_> = (0..digits.len())
        .step_by(4)
        .map(|at| &digits[at..at + 4])
        .collect();
    groups.join(":")
}

/// Ways to write a GID or a port ID, and what to call them.
fn spellings(id: u128) -> Vec<(&'static str, String)> {
    let digits = format!("{id:032x}");
    vec![
        ("with 0x", format!("0x{digits}")),
        ("with 0X", format!("0X{digits}")),
        ("without 0x", digits.clone()),
        ("in upper case", format!("0x{id:032X}")),
        ("with colons", with_colons(&digits)),
        ("as compressed IPv6", Ipv6Addr::from(id).to_string()),
        ("with ib.", format!("ib.{digits}")),
        ("with a space", format!("0x{digits} ")),
        ("with 31 digits", format!("0x{}", &digits[1..])),
        ("with 34 digits", format!("0x{digits}00")),
        ("as a GUID", with_colons(&digits[16..])),
        (
            "as a GUID in upper case",
            with_colons(&digits[16..]).to_uppercase(),
        ),
        ("as a GUID without colons", format!("0x{}", &digits[16..])),
    ]
}

/// Prints whether an ACL of each name can be made in `tpg`, and whom it then admits.
fn try_acls(target: &Target, tpg: &Path, kind: &str) -> Result<()> {
    let mut names = spellings(Initiator::Stranger.port_id());
    // The first is the address of both ends.
    let literals = [
        "192.0.2.1",
        "192.0.2.2",
        "::ffff:192.0.2.1",
        "2001:db8::1",
        "[2001:db8::1]",
    ];
    let odd = [
        "0x00000000000000000000ffffc0000201",
        "0.0.0.0",
        "192.0.2.1:5555",
        "*",
        "host",
        "0x",
    ];
    names.extend(
        literals
            .iter()
            .chain(&odd)
            .chain(&["1:2:3:4junk"])
            .map(|&name| (name, name.into())),
    );
    for (label, name) in names {
        let acl = tpg.join("acls").join(name);
        let result = fs::create_dir(&acl);
        let mut line = format!("ACL {label} under a {kind}: {}", verdict(&result));
        if result.is_ok() {
            line += &format!(", login {}", super::stranger(target)?);
            fs::remove_dir(acl)?;
        }
        println!("{line}");
    }
    Ok(())
}

fn try_directory(label: &str, path: &Path) -> Result<()> {
    let result = fs::create_dir(path);
    println!("{label}: {}", verdict(&result));
    Ok(result.map_or(Ok(()), |()| fs::remove_dir(path))?)
}

pub fn names(target: &Target) -> Result<()> {
    let gid = u128::from_be_bytes(target.device.gid(0)?);
    try_acls(target, &target.tpg, "GID")?;
    let second = target.tpg.join("acls").join(&Initiator::Tester.name()[2..]);
    try_directory("a second spelling of an ACL", &second)?;
    try_directory("a portal", &target.tpg.join("np/192.0.2.1:5555"))?;

    let by_guid = fabric(target)?.join(with_colons(&format!("{:016x}", gid as u64)));
    let tpg = by_guid.join("any name");
    fs::create_dir_all(&tpg)?;
    try_acls(target, &tpg, "GUID")?;
    fs::remove_dir(tpg)?;
    fs::remove_dir(by_guid)?;
    let reply = super::stranger(target)?;
    println!("login after another portal group has gone: {reply}");
    Ok(())
}

/// Needs a fabric without targets.
pub fn target_names(fabric: &Path, gid: u128) -> Result<()> {
    let mut names = spellings(gid);
    names.push(("of no port", format!("{:#034x}", gid ^ 1)));
    names
        .iter()
        .try_for_each(|(label, name)| try_directory(&format!("target {label}"), &fabric.join(name)))
}
