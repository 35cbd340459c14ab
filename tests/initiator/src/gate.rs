// SPDX-License-Identifier: GPL-2.0

//! Holds writes in the backend for as long as a case needs, by freezing the file system under it.

use crate::{
    channel::Channel,
    request::{Buffer, Request, BLOCK},
    target::{self, lun, Target},
    wait,
};
use anyhow::{Context, Result};
use std::{
    ffi::{c_int, c_ulong},
    fs::{self, File},
    io,
    os::fd::AsRawFd,
};

const FIFREEZE: c_ulong = 0xc004_5877;
const FITHAW: c_ulong = 0xc004_5878;

/// Where the writes of [`Gate::hold`] start, beyond those of [`writes`].
const HELD: u64 = 512;

/// A closed gate. Dropping it lets the writes through.
pub struct Gate(File);

#[allow(unsafe_code)]
fn control(directory: &File, request: c_ulong) -> io::Result<()> {
    unsafe extern "C" {
        fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    }
    // SAFETY: Both requests ignore their argument.
    match unsafe { ioctl(directory.as_raw_fd(), request, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Gate {
    pub fn close() -> Result<Self> {
        let directory = File::open(target::variable("SRP_GATE")?)?;
        control(&directory, FIFREEZE).context("freezing the file system")?;
        Ok(Self(directory))
    }

    /// Sends `count` writes, and returns their tags once all of them wait at the gate.
    pub fn hold(&self, target: &Target, channel: &mut Channel, count: usize) -> Result<Vec<u64>> {
        let before = waiting_writes(target)?;
        // A write to a block that is being written would wait in the driver.
        let first = HELD + 2 * before as u64;
        let tags = channel.send_all(&writes_from(lun::GATED, first, count))?;
        wait_for_writes(target, before + count)?;
        Ok(tags)
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        control(&self.0, FITHAW).expect("the file system is frozen");
    }
}

/// Writes with immediate data, too far apart for the block layer to merge them.
pub fn writes(lun: u8, count: usize) -> Vec<Request> {
    writes_from(lun, 64, count)
}

fn writes_from(lun: u8, first: u64, count: usize) -> Vec<Request> {
    let buffer = Buffer::immediate(&[0x77; BLOCK]);
    (0..count as u64)
        .map(|index| Request::write(lun, first + 2 * index, BLOCK, &buffer))
        .collect()
}

fn waiting_writes(target: &Target) -> Result<usize> {
    Ok(target.disk_counters(lun::GATED, "inflight")?[1])
}

pub fn wait_for_writes(target: &Target, count: usize) -> Result<()> {
    wait::until("the writes reach the backend", || {
        Ok(waiting_writes(target)? >= count)
    })
}

/// Waits until a task management function has marked its commands, and sleeps until they end.
pub fn wait_for_abort() -> Result<()> {
    wait_for_sleeper("target_put_cmd_and_wait")
}

/// How many threads sleep in the kernel function `name`.
pub fn sleepers(name: &str) -> Result<usize> {
    let sleeps = |process: &fs::DirEntry| {
        target::read(process.path().join("wchan")).is_ok_and(|wchan| wchan.starts_with(name))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter(sleeps).count())
}

/// Waits until some thread sleeps in the kernel function `name`.
pub fn wait_for_sleeper(name: &str) -> Result<()> {
    wait::until(&format!("a thread sleeps in {name}"), || {
        Ok(sleepers(name)? > 0)
    })
}
