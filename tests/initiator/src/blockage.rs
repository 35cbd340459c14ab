// SPDX-License-Identifier: GPL-2.0

//! LUNs that block, each in its own way, for as long as a case needs.
//!
//! tests/selftests/blocking.sh adds the LUNs that are named here to the usual ones.

use crate::{
    channel::Channel,
    gate::{self, sleepers, Gate},
    request::{Buffer, Request, BLOCK},
    target::{self, lun, Initiator, Target},
    transfer::Transfer,
    wait,
};
use anyhow::{ensure, Context, Result};
use std::{
    fs, ops::Range, os::unix::fs::symlink, path::PathBuf, process::Command, thread, time::Duration,
};

/// How many threads one backend device may have. Each channel's own worker may sleep in it too.
pub const DEVICE_THREADS: usize = 32;
/// The same for all devices together, beyond which each still gets one.
pub const ALL_THREADS: usize = 512;

/// A device-mapper disk of 64 MiB.
const MAPPED_LUN: u8 = 20;
/// A target_core_user disk.
const USER_LUN: u8 = 21;
/// The test adapter's disk.
const RIG_LUN: u8 = 22;
/// Small files on the file system of the [`Gate`].
pub const SMALL_FILES: Range<u8> = 32..49;

/// The fewest requests that a block queue can have.
const SHORT_QUEUE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Obstacle {
    /// fileio on a frozen file system. A write sleeps in the thread that submits it.
    Frozen,
    /// iblock on a disk whose queue is full. Reads and writes sleep in that thread.
    Full,
    /// iblock on a disk that takes writes, and completes none.
    Stuck,
    /// iblock on a suspended device-mapper disk, which takes everything and completes nothing.
    Suspended,
    /// target_core_user with a handler that has stopped.
    Hung,
    /// iblock on a disk whose driver sleeps when it gets a request, and so when it is unplugged.
    Stalled,
}

use Obstacle::*;

impl Obstacle {
    /// Those that put the submitting thread to sleep.
    pub const SLEEPING: [Self; 2] = [Frozen, Full];

    pub fn lun(self) -> u8 {
        match self {
            Frozen => lun::FILE,
            Full | Stuck => lun::GATED,
            Suspended => MAPPED_LUN,
            Hung => USER_LUN,
            Stalled => RIG_LUN,
        }
    }

    /// A channel of the tester that can reach this obstacle's LUN while the mapping lasts.
    pub fn channel(self, target: &Target) -> Result<(Mapping, Channel)> {
        let lun = self.lun();
        Mapping::with_channel(target, lun..lun + 1)
    }
}

/// Runs `case` with each obstacle in turn, also after it has failed with one.
pub fn with_each(
    target: &Target,
    obstacles: &[Obstacle],
    case: impl Fn(Obstacle) -> Result<()>,
) -> Result<()> {
    let mut failures = Vec::new();
    for &obstacle in obstacles {
        if let Err(error) = case(obstacle).and(target.expect_channels(0)) {
            failures.push(format!("{obstacle:?}: {error:#}"));
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// More LUNs in the tester's ACL, until this is dropped.
pub struct Mapping(Vec<PathBuf>);

impl Mapping {
    pub fn with_channel(target: &Target, luns: Range<u8>) -> Result<(Self, Channel)> {
        let acl = target.tpg.join("acls").join(Initiator::Tester.name());
        let mut mapping = Self(Vec::new());
        for name in luns.clone().map(|lun| format!("lun_{lun}")) {
            let directory = acl.join(&name);
            if !directory.exists() {
                fs::create_dir(&directory)?;
                symlink(target.tpg.join("lun").join(name), directory.join("lun"))?;
                mapping.0.push(directory);
            }
        }
        let mut channel = target.channel()?;
        for lun in luns {
            channel.clear_attention(lun)?;
        }
        Ok((mapping, channel))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        for directory in &self.0 {
            fs::remove_file(directory.join("lun"))
                .and_then(|()| fs::remove_dir(directory))
                .expect("the LUN is mapped");
        }
    }
}

/// Calls a function when it is dropped.
struct Undo(Box<dyn Fn() -> Result<()>>);

impl Drop for Undo {
    fn drop(&mut self) {
        self.0().expect("the obstacle can be removed");
    }
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    let status = Command::new(program).args(arguments).status()?;
    ensure!(status.success(), "{program} {arguments:?}: {status}");
    Ok(())
}

fn suspend_map() -> Result<Undo> {
    let map = target::variable("SRP_MAP")?;
    let dmsetup = move |verb| run("dmsetup", &[verb, "--noudevsync", &map]);
    dmsetup("suspend")?;
    Ok(Undo(Box::new(move || dmsetup("resume"))))
}

fn stop_handler() -> Result<Undo> {
    let process = target::variable("SRP_HANDLER")?;
    let status = format!("/proc/{process}/status");
    run("kill", &["-STOP", &process])?;
    let undo = Undo(Box::new(move || run("kill", &["-CONT", &process])));
    wait::until("the handler has stopped", || {
        Ok(target::read(&status)?.contains("State:\tT"))
    })?;
    Ok(undo)
}

fn stall_disk() -> Result<Undo> {
    let stall = |value| Ok(fs::write("/sys/module/rig_disk/parameters/stall", value)?);
    stall("Y")?;
    Ok(Undo(Box::new(move || stall("N"))))
}

fn shorten_queue() -> Result<Undo> {
    let file = PathBuf::from(target::variable("SRP_GATED_QUEUE")?).join("nr_requests");
    let before = target::read(&file)?;
    fs::write(&file, SHORT_QUEUE.to_string())?;
    Ok(Undo(Box::new(move || Ok(fs::write(&file, &before)?))))
}

/// An obstacle that is in place. Dropping it lets everything through.
pub struct Blockage<'a> {
    target: &'a Target,
    obstacle: Obstacle,
    /// Opens first, because a queue cannot grow while it has requests.
    _gate: Option<Gate>,
    _undo: Option<Undo>,
    /// Another initiator, whose writes fill the queue.
    _filler: Option<Channel>,
}

impl<'a> Blockage<'a> {
    pub fn new(target: &'a Target, obstacle: Obstacle) -> Result<Self> {
        let (gate, undo, filler) = match obstacle {
            Frozen | Stuck => (Some(Gate::close()?), None, None),
            Full => {
                let mut filler = target.channel_of(Initiator::Neighbour)?;
                let undo = shorten_queue()?;
                let gate = Gate::close()?;
                gate.hold(target, &mut filler, SHORT_QUEUE)?;
                (Some(gate), Some(undo), Some(filler))
            }
            Suspended => (None, Some(suspend_map()?), None),
            Hung => (None, Some(stop_handler()?), None),
            Stalled => (None, Some(stall_disk()?), None),
        };
        Ok(Self {
            target,
            obstacle,
            _gate: gate,
            _undo: undo,
            _filler: filler,
        })
    }

    /// How many commands are held in the backend, if it tells.
    fn held(&self) -> Result<Option<usize>> {
        Ok(match self.obstacle {
            Frozen => Some(sleepers("percpu_rwsem_wait")?),
            Full => Some(sleepers("blk_mq_get_tag")?),
            Stuck => {
                let requests = self.target.disk_counters(lun::GATED, "inflight")?;
                Some(requests.iter().sum())
            }
            Suspended | Hung | Stalled => None,
        })
    }

    fn count(&self) -> Result<usize> {
        self.held()?.context("this backend does not count")
    }

    pub fn wait_for(&self, count: usize) -> Result<()> {
        wait::until(&format!("the backend holds {count} commands"), || {
            Ok(self.count()? >= count)
        })
        .with_context(|| format!("it holds {:?}", self.count().ok()))
    }

    /// Checks that the backend gets at least `least` commands, and no more than `most`.
    pub fn expect_between(&self, least: usize, most: usize) -> Result<()> {
        self.wait_for(least)?;
        leave_time_for_a_fault();
        let held = self.count()?;
        ensure!(held <= most, "the backend holds {held}, not {most}");
        Ok(())
    }

    pub fn expect_only(&self, count: usize) -> Result<()> {
        self.expect_between(count, count)
    }

    /// Sends `requests`, and returns their tags once the backend holds them all.
    pub fn hold(&self, channel: &mut Channel, requests: &[Request]) -> Result<Vec<u64>> {
        let before = self.held()?;
        let tags = channel.send_all(requests)?;
        match before {
            Some(before) => self.wait_for(before + requests.len())?,
            None => catch_up(channel)?,
        }
        Ok(tags)
    }

    /// Has the backend hold `count` writes.
    pub fn hold_writes(&self, channel: &mut Channel, count: usize) -> Result<Vec<u64>> {
        self.hold(channel, &gate::writes(self.obstacle.lun(), count))
    }
}

/// A busy machine can hide a fault here, but not fake one.
pub fn leave_time_for_a_fault() {
    thread::sleep(Duration::from_millis(200));
}

/// Returns once the driver has seen all that was sent on `channel`.
pub fn catch_up(channel: &mut Channel) -> Result<()> {
    let response = channel.call(&Request::test_unit_ready(lun::RAM));
    response
        .context("another LUN is not served")?
        .expect_good()?;
    Ok(())
}

/// Checks that none of the commands that were sent on `channel` is answered.
pub fn expect_no_answers(channel: &mut Channel) -> Result<()> {
    leave_time_for_a_fault();
    catch_up(channel)?;
    let count = channel.responses_kept();
    ensure!(count == 0, "{count} commands did not wait");
    Ok(())
}

pub fn write_block(lun: u8, lba: u64, data: &[u8]) -> Request {
    Request::write(lun, lba, data.len(), &Buffer::immediate(data))
}

/// Writes of one block each, whose data is on no medium yet.
pub struct Writes {
    lun: u8,
    data: Vec<u8>,
    pub tags: Vec<u64>,
    _memory: Transfer,
}

impl Writes {
    /// Beyond those of [`gate::writes`].
    const START: u64 = 1024;

    /// Sends `count` of them. Every other one has its data fetched.
    pub fn send(target: &Target, channel: &mut Channel, lun: u8, count: usize) -> Result<Self> {
        let data = channel.new_data(BLOCK);
        let memory = target.memory(&[BLOCK])?;
        memory.fill(&data);
        let buffers = [Buffer::immediate(&data), memory.direct()];
        let write = |index| Request::write(lun, Self::lba(index), BLOCK, &buffers[index % 2]);
        let tags = channel.send_all(&(0..count).map(write).collect::<Vec<_>>())?;
        Ok(Self {
            lun,
            data,
            tags,
            _memory: memory,
        })
    }

    /// They are too far apart for the block layer to merge them.
    pub fn lba(index: usize) -> u64 {
        Self::START + 2 * index as u64
    }

    /// The bytes from the first one's block to beyond the last.
    pub fn span(&self) -> usize {
        2 * BLOCK * self.tags.len()
    }

    /// Checks that just the writes with these indices show in what was read of their span.
    pub fn expect_in(&self, span: &[u8], expected: &[usize]) -> Result<()> {
        let blocks = span.chunks(BLOCK).step_by(2).enumerate();
        let found: Vec<_> = blocks
            .filter_map(|(index, block)| (block == self.data).then_some(index))
            .collect();
        ensure!(
            found == expected,
            "LUN {} holds the writes {found:?}, not {expected:?}",
            self.lun
        );
        Ok(())
    }

    pub fn expect_stored(&self, channel: &mut Channel, expected: &[usize]) -> Result<()> {
        self.expect_in(&channel.read(self.lun, Self::START, self.span())?, expected)
    }
}

/// A device that has all the threads it may have, and writes that wait for them in the driver.
pub struct Backlog<'a> {
    pub blockage: Blockage<'a>,
    /// The tags of the writes that took the threads and the channel's worker. If the worker took
    /// none, the last of these waits too.
    pub held: Vec<u64>,
    pub waiting: Writes,
}

impl<'a> Backlog<'a> {
    pub fn new(
        target: &'a Target,
        obstacle: Obstacle,
        channel: &mut Channel,
        waiting: usize,
    ) -> Result<Self> {
        let blockage = Blockage::new(target, obstacle)?;
        let held = channel.send_all(&gate::writes(obstacle.lun(), DEVICE_THREADS + 1))?;
        blockage.wait_for(DEVICE_THREADS)?;
        let waiting = Writes::send(target, channel, obstacle.lun(), waiting)?;
        // Fetches end in order, so theirs have once this one has.
        channel
            .round_trip(lun::RAM)
            .context("another LUN is not served")?;
        Ok(Self {
            blockage,
            held,
            waiting,
        })
    }
}
