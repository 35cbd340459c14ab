// SPDX-License-Identifier: GPL-2.0

//! The configuration of a round, and what its admin does to it.

use super::{
    generator::{Feature, Round, SIZES},
    media::{Media, DISKS},
    record::{Change, Mapping},
};
use crate::{
    export::EVERYONE,
    target::{field, write},
};
use anyhow::Result;
use fastrand::Rng;
use std::{collections::BTreeMap, fs, os::unix::fs::symlink, path::PathBuf};

/// Hosts below this number have the ACL of their own number. The others share this one.
pub const GROUP: usize = 2;
/// The last of them is the first disk again, read-only.
pub const LUNS: u8 = DISKS as u8 + 1;

const SECOND_CPU: &str = "/sys/devices/system/cpu/cpu1/online";

pub fn port_id(host: usize) -> u128 {
    0x0123_4567_89ab_cdef_fedc_ba98_7654_0000 | host as u128
}

fn acl_name(acl: usize) -> u128 {
    if acl == GROUP {
        EVERYONE
    } else {
        port_id(acl)
    }
}

pub fn first_mapping(lun: u8) -> Mapping {
    Mapping {
        disk: usize::from(lun) % DISKS,
        is_read_only: usize::from(lun) >= DISKS,
    }
}

/// A port, an ACL and a LUN.
type Key = (usize, usize, u8);

pub struct Admin<'a> {
    round: &'a Round<'a>,
    backstores: Vec<PathBuf>,
    mappings: BTreeMap<Key, Mapping>,
    /// The blocks of the disk that has grown last.
    size: u64,
    pub changes: Vec<Change>,
}

impl<'a> Admin<'a> {
    /// Exports every disk on every port, under each ACL.
    pub fn new(round: &'a Round<'a>) -> Result<Self> {
        let kinds = round.kinds.iter().enumerate();
        let backstores = kinds.map(|(disk, &kind)| Media(disk).add_backstore(kind));
        let mut this = Self {
            round,
            backstores: backstores.collect::<Result<_>>()?,
            mappings: BTreeMap::new(),
            size: SIZES.start,
            changes: Vec::new(),
        };
        for port in 0..round.ports.len() {
            (0..DISKS).try_for_each(|disk| this.link(port, disk))?;
        }
        for key in this.keys() {
            fs::create_dir_all(this.mapped_lun(key))?;
            this.map(key, first_mapping(key.2))?;
        }
        Ok(this)
    }

    fn keys(&self) -> Vec<Key> {
        let acls = |port| (0..=GROUP).flat_map(move |acl| (0..LUNS).map(move |it| (port, acl, it)));
        (0..self.round.ports.len()).flat_map(acls).collect()
    }

    fn lun(&self, port: usize, disk: usize) -> PathBuf {
        self.round.ports[port].tpg.join(format!("lun/lun_{disk}"))
    }

    fn mapped_lun(&self, (port, acl, lun): Key) -> PathBuf {
        self.round.ports[port]
            .acl(acl_name(acl))
            .join(format!("lun_{lun}"))
    }

    fn link(&self, port: usize, disk: usize) -> Result<()> {
        fs::create_dir_all(self.lun(port, disk))?;
        Ok(symlink(
            &self.backstores[disk],
            self.lun(port, disk).join("backstore"),
        )?)
    }

    /// Records that `action` makes each of `keys` lead `to` something else.
    fn change(
        &mut self,
        keys: &[Key],
        to: Option<Mapping>,
        action: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = self.round.clock.now();
        action()?;
        let end = self.round.clock.now();
        for &(port, acl, lun) in keys {
            self.changes.push(Change {
                port,
                acl,
                lun,
                to,
                start,
                end,
            });
            match to {
                Some(mapping) => self.mappings.insert((port, acl, lun), mapping),
                None => self.mappings.remove(&(port, acl, lun)),
            };
        }
        Ok(())
    }

    fn map(&mut self, key: Key, mapping: Mapping) -> Result<()> {
        let (lun, link) = (
            self.lun(key.0, mapping.disk),
            self.mapped_lun(key).join("lun"),
        );
        let writable = Mapping {
            is_read_only: false,
            ..mapping
        };
        self.change(&[key], Some(writable), || Ok(symlink(lun, link)?))?;
        match mapping.is_read_only {
            true => self.protect(key, mapping),
            false => Ok(()),
        }
    }

    fn protect(&mut self, key: Key, mapping: Mapping) -> Result<()> {
        let file = self.mapped_lun(key).join("write_protect");
        let value = if mapping.is_read_only { "1" } else { "0" };
        self.change(&[key], Some(mapping), || write(file, value))
    }

    fn unmap(&mut self, key: Key) -> Result<()> {
        let link = self.mapped_lun(key).join("lun");
        self.change(&[key], None, || Ok(fs::remove_file(link)?))
    }

    /// Takes a disk from a port while it is mapped, which waits for its commands, and brings it back.
    fn relink(&mut self, port: usize, disk: usize) -> Result<()> {
        let mut users = self.mappings.clone();
        users.retain(|key, mapping| key.0 == port && mapping.disk == disk);
        let link = self.lun(port, disk).join("backstore");
        let keys: Vec<_> = users.keys().copied().collect();
        self.change(&keys, None, || Ok(fs::remove_file(link)?))?;
        keys.iter().try_for_each(|&key| self.unmap(key))?;
        self.link(port, disk)?;
        users
            .into_iter()
            .try_for_each(|(key, it)| self.map(key, it))
    }

    /// Does one thing of those that the round allows.
    pub fn act(&mut self, rng: &mut Rng) -> Result<()> {
        let round = self.round;
        let path = round.paths[rng.usize(..round.paths.len())];
        let key = (
            path.port,
            path.acl,
            round.luns[rng.usize(..round.luns.len())],
        );
        let (target, mapping) = (&round.ports[path.port], self.mappings[&key]);
        match rng.u8(..17) {
            0..5 if round.has(Feature::ReplacedLuns) => {
                let disk = rng.usize(..DISKS);
                self.unmap(key)?;
                self.map(key, Mapping { disk, ..mapping })
            }
            5 if round.has(Feature::RemovedLuns) => self.relink(path.port, mapping.disk),
            6 | 7 if round.has(Feature::Protection) => {
                let is_read_only = rng.u8(..3) == 0;
                self.protect(
                    key,
                    Mapping {
                        is_read_only,
                        ..mapping
                    },
                )
            }
            8 if round.has(Feature::Closes) => {
                // The channel may go by itself meanwhile.
                if let Some(line) = rng.choice(target.channels()?) {
                    let _ = target.close_channel(field(&line, "id")?);
                }
                Ok(())
            }
            9 if round.has(Feature::Closes) => target.with("enable", 0, || Ok(())),
            10 if round.has(Feature::Hotplug) && fs::exists(SECOND_CPU)? => {
                write(SECOND_CPU, "0")?;
                round.pause(rng, 200);
                write(SECOND_CPU, "1")
            }
            11..14 if round.has(Feature::Limits) => {
                let rate =
                    ["", "iops=1", "iops=50", "iops=300", "bandwidth=200000"][rng.usize(..5)];
                let depth = ["", "depth=1", "depth=3"][rng.usize(..3)];
                match rng.u8(..4) {
                    0 => target.control("set_limit", &format!("tag=both {rate} {depth}")),
                    _ => target.set_limit(acl_name(path.acl), &format!("{rate} {depth}")),
                }
            }
            14 if round.has(Feature::Limits) => {
                let file = target.acl(acl_name(path.acl)).join("tag");
                write(file, if rng.bool() { "both" } else { "NULL" })
            }
            15 if round.has(Feature::Resizes) => {
                self.size = SIZES.end.min(self.size + 1);
                Media(mapping.disk).set("blocks", self.size)?;
                target.control("rescan_capacity", "1")
            }
            16 if round.has(Feature::Disconnects) => {
                let name = format!("initiator={:#034x}", port_id(path.host));
                for line in target.channels()?.iter().filter(|it| it.contains(&name)) {
                    let _ = target.control("close_channel", field(line, "id")?);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn clear_limits(&self) -> Result<()> {
        if !self.round.has(Feature::Limits) {
            return Ok(());
        }
        let target = &self.round.ports[0];
        (0..=GROUP).try_for_each(|acl| target.set_limit(acl_name(acl), ""))?;
        target.control("set_limit", "tag=both")
    }

    /// Removes all but the portal groups.
    pub fn clear(&mut self) -> Result<()> {
        let keys = self.keys();
        for &key in &keys {
            fs::remove_file(self.mapped_lun(key).join("lun"))?;
            fs::remove_dir(self.mapped_lun(key))?;
        }
        for &key in keys.iter().filter(|key| key.2 == 0) {
            fs::remove_dir(self.mapped_lun(key).with_file_name(""))?;
        }
        for port in 0..self.round.ports.len() {
            for disk in 0..DISKS {
                fs::remove_file(self.lun(port, disk).join("backstore"))?;
            }
        }
        Ok(self.backstores.iter().try_for_each(fs::remove_dir)?)
    }
}
