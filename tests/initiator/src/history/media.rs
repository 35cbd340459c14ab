// SPDX-License-Identifier: GPL-2.0

//! The disks of tests/adapter/media.c, and backstores on them.

use super::record::{block_of, values_in, Value, BLOCK};
use crate::target::{self, write};
use anyhow::Result;
use std::{
    fs::{self, File, OpenOptions},
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
};

pub const DISKS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Block,
    WriteThroughFile,
    WriteBackFile,
    /// Write-through, with direct I/O.
    AsyncFile,
}

#[derive(Clone, Copy)]
pub struct Media(pub usize);

impl Media {
    fn file(self, name: &str) -> PathBuf {
        format!("/sys/kernel/debug/rig_media/{}/{name}", self.0).into()
    }

    fn node(self) -> String {
        format!("/dev/rig_media{}", self.0)
    }

    pub fn has_cache(self) -> bool {
        self.0 >= 2
    }

    /// Sets `hold`, `delay_ms`, `frozen` or `blocks`.
    pub fn set(self, control: &str, value: u64) -> Result<()> {
        write(self.file(control), &value.to_string())
    }

    /// How many writes it keeps because of `hold`.
    pub fn held(self) -> Result<u64> {
        Ok(target::read(self.file("held"))?.parse()?)
    }

    pub fn set_bad(self, blocks: &Range<u64>) -> Result<()> {
        self.set("bad_end", 0)?;
        self.set("bad_start", blocks.start)?;
        self.set("bad_end", blocks.end)
    }

    pub fn mend(self) -> Result<()> {
        ["bad_end", "hold", "delay_ms", "frozen"]
            .iter()
            .try_for_each(|control| self.set(control, 0))
    }

    /// Puts `values` on the medium, from block `first` on.
    pub fn fill(self, first: u64, values: impl Iterator<Item = Value>) -> Result<()> {
        let data = values.map(block_of).collect::<Vec<_>>().concat();
        let medium = OpenOptions::new().write(true).open(self.file("medium"))?;
        Ok(medium.write_all_at(&data, first * BLOCK as u64)?)
    }

    /// What a power cut would leave.
    pub fn medium(self, blocks: &Range<u64>) -> Result<Vec<Option<Value>>> {
        read(&File::open(self.file("medium"))?, blocks)
    }

    /// What the disk answers, once no backstore has it open.
    pub fn contents(self, blocks: &Range<u64>) -> Result<Vec<Option<Value>>> {
        read(&File::open(self.node())?, blocks)
    }

    /// The designator of its backstore.
    pub fn naa(self) -> u128 {
        (0x600_1405 << 100) | (self.0 as u128 + 1)
    }

    /// Makes a backstore, and returns its directory.
    pub fn add_backstore(self, kind: Kind) -> Result<PathBuf> {
        let (plugin, control) = match kind {
            Kind::Block => ("iblock", "udev_path="),
            Kind::WriteThroughFile => ("fileio", "fd_dev_name="),
            Kind::WriteBackFile => ("fileio", "fd_buffered_io=1,fd_dev_name="),
            Kind::AsyncFile => ("fileio", "fd_async_io=1,fd_dev_name="),
        };
        let path = PathBuf::from(format!(
            "/sys/kernel/config/target/core/{plugin}_0/media{}",
            self.0
        ));
        fs::create_dir_all(&path)?;
        write(path.join("control"), &format!("{control}{}", self.node()))?;
        write(
            path.join("wwn/vpd_unit_serial"),
            &format!("{:025x}", self.0 + 1),
        )?;
        write(path.join("enable"), "1")?;
        write(path.join("attrib/emulate_tpu"), "1")?;
        Ok(path)
    }

    /// Whether hosts are told of a write cache.
    pub fn is_write_back(self, kind: Kind) -> bool {
        kind == Kind::WriteBackFile || kind == Kind::Block && self.has_cache()
    }
}

fn read(file: &File, blocks: &Range<u64>) -> Result<Vec<Option<Value>>> {
    let mut data = vec![0; blocks.clone().count() * BLOCK];
    file.read_exact_at(&mut data, blocks.start * BLOCK as u64)?;
    Ok(values_in(&data))
}
