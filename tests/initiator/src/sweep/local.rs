// SPDX-License-Identifier: GPL-2.0

//! A scsi_debug device, reached without the target.

#![allow(unsafe_code)]

use super::{
    answer::{trim_zeros, Answer, CHECK_CONDITION},
    command::{Command, Way},
};
use crate::response::Residual;
use anyhow::{ensure, Context, Result};
use std::{
    ffi::{c_int, c_ulong},
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
};

const SG_IO: c_ulong = 0x2285;
const O_NONBLOCK: c_int = 0o4000;
const OPTIONS: &str = "/sys/bus/pseudo/drivers/scsi_debug/opts";

/// `struct sg_io_hdr`.
#[derive(Default)]
#[repr(C)]
struct Header {
    interface: c_int,
    direction: c_int,
    cdb_len: u8,
    sense_room: u8,
    vectors: u16,
    len: u32,
    data: usize,
    cdb: usize,
    sense: usize,
    milliseconds: u32,
    flags: u32,
    id: c_int,
    user: usize,
    status: u8,
    unused: [u8; 3],
    host_status: u16,
    driver_status: u16,
    residual: u32,
    duration: u32,
    info: u32,
}

extern "C" {
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
}

pub struct Reply {
    pub answer: Answer,
    /// The host adapter has failed the command.
    pub host_error: bool,
    /// As the device gave it, which may be more than the buffer's length.
    pub residual: usize,
}

pub struct Local(File);

impl Local {
    pub fn open(path: &str) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path);
        Ok(Self(file.with_context(|| path.to_owned())?))
    }

    /// Bytes of a data-in buffer that the device does not write are zero.
    pub fn call(&self, command: &Command) -> Result<Reply> {
        let mut data = command.data.clone();
        data.resize(command.len, 0);
        let mut sense = [0u8; 96];
        let mut header = Header {
            interface: b'S'.into(),
            direction: match command.way {
                Way::None => -1,
                Way::Out | Way::Immediate => -2,
                // SG_DXFER_TO_FROM_DEV, which copies our zeros over sg's earlier data.
                Way::In => -4,
            },
            cdb_len: command.cdb.len() as u8,
            sense_room: sense.len() as u8,
            len: data.len() as u32,
            data: data.as_mut_ptr() as usize,
            cdb: command.cdb.as_ptr() as usize,
            sense: sense.as_mut_ptr() as usize,
            milliseconds: 100_000,
            ..Default::default()
        };
        // SAFETY: The header has the kernel's layout, and gives each buffer's true length.
        if unsafe { ioctl(self.0.as_raw_fd(), SG_IO, &raw mut header) } != 0 {
            return Err(io::Error::last_os_error()).context(format!("SG_IO: {command}"));
        }

        let residual = header.residual as usize;
        let valid = command.len.saturating_sub(residual);
        data.truncate(if command.way == Way::In { valid } else { 0 });
        let answer = Answer {
            status: header.status,
            sense: match header.status {
                CHECK_CONDITION => trim_zeros(&sense),
                _ => Vec::new(),
            },
            residual: match (header.residual, command.way) {
                (0, _) | (_, Way::None) => Residual::None,
                (count, Way::In) => Residual::InUnder(count),
                (count, _) => Residual::OutUnder(count),
            },
            data,
        };
        Ok(Reply {
            answer,
            host_error: header.host_status != 0,
            residual,
        })
    }

    pub fn expect_good(&self, command: &Command) -> Result<Vec<u8>> {
        let answer = self.call(command)?.answer;
        ensure!(answer.is_good(), "locally, {command}: {answer}");
        Ok(answer.data)
    }
}

/// Finds the CDBs that reach scsi_debug, in the kernel log.
pub struct Tap {
    options: File,
    log: File,
}

impl Tap {
    pub fn open() -> Result<Self> {
        let mut reading = File::options();
        Ok(Self {
            options: File::options().write(true).open(OPTIONS)?,
            log: reading
                .read(true)
                .custom_flags(O_NONBLOCK)
                .open("/dev/kmsg")?,
        })
    }

    /// Returns what `action` does, and the CDBs meanwhile in hexadecimal.
    pub fn during<T>(&mut self, action: impl FnOnce() -> Result<T>) -> Result<(T, Vec<String>)> {
        self.log.seek(SeekFrom::End(0))?;
        self.options.write_all_at(b"1", 0)?;
        let result = action();
        self.options.write_all_at(b"0", 0)?;

        let (mut cdbs, mut record) = (Vec::new(), [0; 2048]);
        loop {
            let len = match self.log.read(&mut record) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                len => len.context("/dev/kmsg")?,
            };
            let text = String::from_utf8_lossy(&record[..len]);
            let cdb = text
                .lines()
                .next()
                .and_then(|line| line.split_once(", cmd "));
            cdbs.extend(cdb.map(|(_, cdb)| cdb.trim().to_owned()));
        }
        Ok((result?, cdbs))
    }
}
