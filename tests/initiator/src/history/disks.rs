// SPDX-License-Identifier: GPL-2.0

//! Histories through the kernel's initiator: rewrites a few blocks of write-through disks, and reads
//! them all after each write.

use super::{
    model,
    record::{
        block_of, values_in, Change, Clock, Command, Disk, End, History, Mapping, Op, Path, BLOCK,
    },
};
use crate::response::Outcome;
use anyhow::{anyhow, bail, ensure, Context, Result};
use std::{
    fs::{File, OpenOptions},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path, thread,
    time::Duration,
};

const BLOCKS: u64 = 4;
const PAUSE: Duration = Duration::from_millis(200);
const O_DIRECT: i32 = if cfg!(target_arch = "aarch64") {
    0o200000
} else {
    0o40000
};
const PATH: Path = Path {
    host: 0,
    port: 0,
    acl: 0,
};

struct Recorder {
    file: File,
    first: u64,
    memory: Vec<u8>,
    clock: Clock,
    history: History,
    next_id: u64,
}

impl Recorder {
    /// Returns whether it has succeeded. The kernel does not tell how a command failed.
    fn transfer(&mut self, op: Op, first: u64, count: u64) -> bool {
        self.next_id += 1;
        let mut command = Command::new(self.next_id, PATH, 0, op, self.clock.now());
        (command.blocks, command.value) = (first..first + count, self.next_id);
        let aligned = self.memory.as_ptr().align_offset(BLOCK);
        let data = &mut self.memory[aligned..][..count as usize * BLOCK];
        let result = if op == Op::Write {
            data.copy_from_slice(&block_of(command.value));
            self.file.write_all_at(data, first * BLOCK as u64)
        } else {
            let result = self.file.read_exact_at(data, first * BLOCK as u64);
            result.map(|()| command.read = values_in(data))
        };
        let how = result.map_or(End::Aborted, |()| End::Response(Outcome::GOOD));
        command.finish(how, self.clock.now());
        let is_good = command.is_good();
        self.history.commands.push(command);
        is_good
    }

    /// Reads all blocks, and returns whether it could. Then forgets the commands that cannot explain a
    /// later read, but for a few that would show which write has come back.
    fn check(&mut self) -> Result<bool> {
        let is_read = self.transfer(Op::Read, self.first, BLOCKS);
        if let Some(violation) = model::check(&self.history).first() {
            bail!("{violation}");
        }
        let commands = &mut self.history.commands;
        commands.retain(Command::is_write);
        let oldest = &commands[0];
        let is_replaced = |it: &&Command| it.is_good() && it.blocks == oldest.blocks;
        if commands[1..].iter().filter(is_replaced).count() > 4 {
            commands.remove(0);
        }
        Ok(is_read)
    }
}

fn record(disk: &str, first: u64, stop: &path::Path) -> Result<()> {
    let mapping = Change {
        port: PATH.port,
        acl: PATH.acl,
        lun: 0,
        to: Some(Mapping {
            disk: 0,
            is_read_only: false,
        }),
        start: 0,
        end: 0,
    };
    let mut options = OpenOptions::new();
    let mut recorder = Recorder {
        file: options
            .read(true)
            .write(true)
            .custom_flags(O_DIRECT)
            .open(disk)?,
        first,
        memory: vec![0; (BLOCKS as usize + 1) * BLOCK],
        clock: Clock::start(),
        history: History {
            commands: Vec::new(),
            changes: vec![mapping],
            disks: vec![Disk::default()],
        },
        next_id: 0,
    };
    for block in first..first + BLOCKS {
        ensure!(
            recorder.transfer(Op::Write, block, 1),
            "the first write failed"
        );
    }
    let (mut checks, mut failures) = (0, 0);
    for block in (first..first + BLOCKS)
        .cycle()
        .take_while(|_| !stop.exists())
    {
        failures += u32::from(!recorder.transfer(Op::Write, block, 1));
        checks += u32::from(recorder.check()?);
        thread::sleep(PAUSE);
    }
    ensure!(recorder.check()?, "the last check could not read");
    println!("{disk}: {checks} checks, {failures} failed writes");
    Ok(())
}

/// Uses the blocks from `first` on, until the file `stop` exists. A failure makes that file.
pub fn run(first: u64, stop: &path::Path, disks: &[&str]) -> Result<()> {
    thread::scope(|scope| {
        let record = |disk: &str| {
            let result = record(disk, first, stop).with_context(|| disk.to_owned());
            File::create(stop)?;
            result
        };
        let threads: Vec<_> = disks
            .iter()
            .map(|disk| scope.spawn(move || record(disk)))
            .collect();
        let mut results = threads.into_iter().map(|thread| thread.join());
        results.try_for_each(|result| result.map_err(|_| anyhow!("a thread has panicked"))?)
    })
}
