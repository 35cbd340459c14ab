// SPDX-License-Identifier: GPL-2.0

//! A history: each command, each action of the admin, and what was on the disks at the end.

use crate::response::Outcome;
use std::{fmt, ops::Range, time::Instant};

pub const BLOCK: usize = 4096;

/// Microseconds since the history began.
pub type Time = u64;

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    pub fn now(self) -> Time {
        self.0.elapsed().as_micros() as Time
    }
}

/// What a block holds. Each write has a value of its own, and zero is that of an unmapped block.
pub type Value = u64;

pub fn block_of(value: Value) -> Vec<u8> {
    value.to_le_bytes().repeat(BLOCK / 8)
}

/// `None` for a block that is not all of one write.
pub fn values_in(data: &[u8]) -> Vec<Option<Value>> {
    let value = |block: &[u8]| {
        let first = Value::from_le_bytes(*block.first_chunk()?);
        (block[8..] == block[..BLOCK - 8]).then_some(first)
    };
    data.chunks_exact(BLOCK).map(value).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Read,
    Write,
    WriteSame,
    Unmap,
    CompareAndWrite {
        expected: Value,
    },
    /// EXTENDED COPY of a block that holds the command's value.
    Copy {
        to: usize,
    },
    Flush,
    TestUnitReady,
    Register,
    /// Write Exclusive.
    Reserve,
    Release,
    Clear,
    PreemptAndAbort {
        key: u64,
    },
    AbortTask {
        victim: u64,
    },
    LunReset,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attribute {
    Simple = 0,
    HeadOfQueue = 1,
    Ordered = 2,
}

/// One host on one target port.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path {
    pub host: usize,
    pub port: usize,
    /// Hosts of a group have the same.
    pub acl: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Response(Outcome),
    /// An ABORT TASK for it has succeeded.
    Aborted,
    /// Its channel ended first.
    Cut,
    /// Its channel is still there, and all disks have been working for a long time.
    Never,
}

#[derive(Clone, Debug)]
pub struct Command {
    /// Also its tag. Those of one channel rise.
    pub id: u64,
    pub path: Path,
    pub channel: u64,
    pub lun: u8,
    pub op: Op,
    pub attribute: Attribute,
    pub fua: bool,
    pub blocks: Range<u64>,
    /// What it writes.
    pub value: Value,
    /// Whether its data came with it.
    pub is_immediate: bool,
    pub start: Time,
    /// When it is known to have reached the driver: it or a later command of its channel was answered.
    pub arrived: Time,
    /// [`Time::MAX`] while it may still be at work.
    pub end: Time,
    pub how: End,
    /// What it has read.
    pub read: Vec<Option<Value>>,
}

impl Command {
    pub fn new(id: u64, path: Path, lun: u8, op: Op, start: Time) -> Self {
        Self {
            id,
            path,
            channel: 0,
            lun,
            op,
            attribute: Attribute::Simple,
            fua: false,
            blocks: 0..0,
            value: 0,
            is_immediate: true,
            start,
            arrived: Time::MAX,
            end: Time::MAX,
            how: End::Cut,
            read: Vec::new(),
        }
    }

    pub fn finish(&mut self, how: End, now: Time) {
        (self.how, self.end, self.arrived) = (how, now, self.arrived.min(now));
    }

    pub fn is_good(&self) -> bool {
        self.how == End::Response(Outcome::GOOD)
    }

    pub fn is_write(&self) -> bool {
        use Op::*;
        matches!(
            self.op,
            Write | WriteSame | Unmap | CompareAndWrite { .. } | Copy { .. }
        )
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time| match time {
            Time::MAX => "?".into(),
            _ => format!("{:.1}", time as f64 / 1000.0),
        };
        let Path { host, port, .. } = self.path;
        write!(
            f,
            "#{} host {host} port {port} channel {} LUN {}: {:?} {:?}{} blocks {:?}",
            self.id,
            self.channel,
            self.lun,
            self.op,
            self.attribute,
            if self.fua { " FUA" } else { "" },
            self.blocks,
        )?;
        if self.is_write() {
            write!(f, " value {}", self.value)?;
        }
        let (start, arrived, end) = (time(self.start), time(self.arrived), time(self.end));
        write!(
            f,
            ", sent at {start} ms, there by {arrived}, ended at {end}: {:x?}",
            self.how
        )
    }
}

/// What a LUN of an ACL leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mapping {
    pub disk: usize,
    pub is_read_only: bool,
}

/// An admin's change of one mapped LUN, which took effect between `start` and `end`.
#[derive(Clone, Copy, Debug)]
pub struct Change {
    pub port: usize,
    pub acl: usize,
    pub lun: u8,
    pub to: Option<Mapping>,
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Debug, Default)]
pub struct Disk {
    /// Whether its hosts are told of a write cache.
    pub is_write_back: bool,
    /// The blocks that fail at times.
    pub bad: Range<u64>,
    /// The number of the first block of the next two.
    pub first: u64,
    /// What a power cut at the end would have left, read from below LIO.
    pub medium: Vec<Option<Value>>,
    /// The same once the backstore has been closed.
    pub contents: Vec<Option<Value>>,
}

#[derive(Default)]
pub struct History {
    pub commands: Vec<Command>,
    /// In the order of their starts.
    pub changes: Vec<Change>,
    pub disks: Vec<Disk>,
}
