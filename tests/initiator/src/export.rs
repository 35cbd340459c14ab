// SPDX-License-Identifier: GPL-2.0

//! A disk of tests/adapter/media.c as a LUN, for as long as a case needs.

use crate::{
    channel::Channel,
    history::{
        media::{Kind, Media},
        record::{block_of, Value},
    },
    request::{cdb16, Buffer, Request, BLOCK, WRITE_16},
    target::{Initiator, Target},
    wait,
};
use anyhow::{ensure, Result};
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

/// The ACL that admits everyone.
pub const EVERYONE: u128 = 0xffff_ffff_ffff << 80;
/// That of the first disk. The others follow.
const FIRST_LUN: u8 = 64;

/// Dropping it mends the disk, and removes all that it has made.
pub struct Export {
    pub media: Media,
    pub lun: u8,
    backstore: PathBuf,
    made: Vec<PathBuf>,
}

impl Export {
    /// The tester and its neighbour reach it on `target`.
    pub fn new(target: &Target, disk: usize, kind: Kind) -> Result<Self> {
        let media = Media(disk);
        media.fill(0, (0..1024).map(|_| 0))?;
        let backstore = media.add_backstore(kind)?;
        let mut this = Self {
            media,
            lun: FIRST_LUN + disk as u8,
            made: vec![backstore.clone()],
            backstore,
        };
        this.add_port(target)?;
        Ok(this)
    }

    pub fn add_port(&mut self, target: &Target) -> Result<()> {
        self.link(&self.backstore.clone(), &self.directory(target))?;
        [Initiator::Tester, Initiator::Neighbour]
            .iter()
            .try_for_each(|it| self.map(target, it.port_id(), self.lun).map(drop))
    }

    pub fn directory(&self, target: &Target) -> PathBuf {
        target.tpg.join(format!("lun/lun_{}", self.lun))
    }

    /// Makes it `lun` of an ACL, and returns that directory.
    pub fn map(&mut self, target: &Target, acl: u128, lun: u8) -> Result<PathBuf> {
        let mapped = target.acl(acl).join(format!("lun_{lun}"));
        self.make(&target.acl(acl))?;
        self.link(&self.directory(target), &mapped)?;
        Ok(mapped)
    }

    fn make(&mut self, directory: &Path) -> Result<()> {
        if !directory.exists() {
            fs::create_dir(directory)?;
            self.made.push(directory.into());
        }
        Ok(())
    }

    fn link(&mut self, to: &Path, directory: &Path) -> Result<()> {
        self.make(directory)?;
        symlink(to, directory.join("link"))?;
        self.made.push(directory.join("link"));
        Ok(())
    }

    pub fn channel(&self, target: &Target, initiator: Initiator) -> Result<Channel> {
        let mut channel = target.channel_of(initiator)?;
        channel.clear_attention(self.lun)?;
        Ok(channel)
    }

    pub fn write(&self, block: u64, value: Value) -> Request {
        write(self.lun, block, value)
    }

    pub fn flush(&self) -> Request {
        Request::command(self.lun, &[0x35])
    }

    /// Sends a write, and returns its tag once the disk keeps it and lets others pass.
    pub fn hold(&self, channel: &mut Channel, request: &Request) -> Result<u64> {
        self.media.set("hold", 1)?;
        let tag = channel.send(request)?;
        self.wait_for_held(1)?;
        Ok(tag)
    }

    pub fn wait_for_held(&self, count: u64) -> Result<()> {
        wait::until(&format!("the disk holds {count} writes"), || {
            Ok(self.media.held()? == count)
        })
    }

    /// Checks what a power cut would leave.
    pub fn expect_on_medium(&self, block: u64, value: Value) -> Result<()> {
        let found = self.media.medium(&(block..block + 1))?;
        ensure!(
            found == [Some(value)],
            "block {block} of disk {} holds {found:?}, not {value}",
            self.media.0
        );
        Ok(())
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.media.mend().expect("the disk can be mended");
        // A case may have removed a link.
        for path in self.made.iter().rev().filter(|path| path.exists()) {
            let removed = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
            removed.expect("the LUN can be removed");
        }
    }
}

/// One block, as immediate data.
pub fn write(lun: u8, block: u64, value: Value) -> Request {
    // `cdb16` counts in blocks of `BLOCK` bytes.
    let cdb = cdb16(WRITE_16, block, BLOCK);
    Request::command(lun, &cdb).data_out(&Buffer::immediate(&block_of(value)))
}
