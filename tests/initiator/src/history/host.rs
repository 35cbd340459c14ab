// SPDX-License-Identifier: GPL-2.0

//! One connection of a host after another, with random commands.

use super::{
    admin::{first_mapping, port_id, GROUP},
    generator::{Feature, Round},
    media::{Media, DISKS},
    record::{block_of, values_in, Attribute, Command, End, Op, Path, Value, BLOCK},
};
use crate::{
    channel::{Channel, Closed},
    login::{Login, IMMEDIATE, MULTICHANNEL},
    request::{cdb16, function, offset, Buffer, Descriptor, Request, READ_16, WRITE_16},
    response::Outcome,
    transfer::Transfer,
    wait,
};
use anyhow::{Context, Result};
use fastrand::Rng;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// The most blocks of one command, and of one with immediate data.
const MAX_BLOCKS: u64 = 3;
const MAX_IMMEDIATE: usize = 2 * BLOCK;

pub struct Host<'a> {
    round: &'a Round<'a>,
    path: Path,
    rng: Rng,
    commands: Vec<Command>,
    /// The commands that have not ended, oldest first, as indices into `commands`, with their memory.
    outstanding: Vec<(usize, Transfer)>,
    idle_memory: Vec<Transfer>,
    /// What each block of each LUN was last seen to hold.
    known: HashMap<(u8, u64), Value>,
    /// Connections that the target still takes for alive.
    vanished: Vec<Channel>,
}

impl<'a> Host<'a> {
    /// Sends commands until the round is over, and returns them once they have ended.
    pub fn run(round: &'a Round<'a>, path: Path, seed: u64) -> Result<Vec<Command>> {
        let mut this = Self {
            round,
            path,
            rng: Rng::with_seed(seed),
            commands: Vec::new(),
            outstanding: Vec::new(),
            idle_memory: Vec::new(),
            known: HashMap::new(),
            vanished: Vec::new(),
        };
        while !round.is_over() {
            match this.connect()? {
                Some(channel) => this.serve(channel)?,
                None => round.pause(&mut this.rng, 50),
            }
        }
        Ok(this.commands)
    }

    /// The admin may have disabled the port, or close the channel at once.
    fn connect(&mut self) -> Result<Option<Channel>> {
        let target = &self.round.ports[self.path.port];
        let replaces = !self.commands.is_empty() && self.rng.u8(..3) == 0;
        let login = Login {
            initiator: port_id(self.path.host),
            flags: IMMEDIATE | if replaces { 0 } else { MULTICHANNEL },
            depth: self.round.depth + 8,
            // A login that is replaced before its RTU hears nothing of that, but for this time-out.
            ack_timeout: 17,
            ..target.login()
        };
        let ends = [Feature::Closes, Feature::Cuts, Feature::Disconnects];
        match target.connect(&login) {
            Err(_) if ends.iter().any(|&feature| self.round.has(feature)) => Ok(None),
            connected => connected.map(Some),
        }
    }

    fn serve(&mut self, mut channel: Channel) -> Result<()> {
        let ended = match self.exchange(&mut channel) {
            Err(error) if error.is::<Closed>() => Ok(false),
            ended => ended,
        };
        if ended? && self.rng.bool() {
            channel.connection.vanish()?;
            self.vanished.push(channel);
        } else {
            drop(channel);
        }
        let memory = self.outstanding.drain(..).map(|it| it.1);
        self.idle_memory.extend(memory);
        Ok(())
    }

    /// Returns whether the connection is to be cut under its commands.
    fn exchange(&mut self, channel: &mut Channel) -> Result<bool> {
        let (round, id) = (self.round, self.round.next_id());
        let lifetime = 1000 * self.rng.u64(200..2500);
        let cut = round
            .has(Feature::Cuts)
            .then(|| round.clock.now() + lifetime);
        while !round.is_over() {
            if cut.is_some_and(|cut| round.clock.now() > cut) {
                return Ok(true);
            }
            // Beyond its depth, a host only checks its path and aborts.
            let room = match channel.has_credit() {
                true => (round.depth + 4).saturating_sub(self.outstanding.len()),
                // The target keeps credits back from a host that has a limit.
                false => 0,
            };
            if room > 0 {
                let op = self.choose(room > 4);
                self.send(channel, id, op)?;
            }
            let pause = if room > 4 { 0 } else { self.rng.u64(20..100) };
            self.receive(channel, Instant::now() + Duration::from_millis(pause))?;
        }
        while !self.outstanding.is_empty() && self.receive(channel, wait::deadline())? {}
        for (index, _) in &self.outstanding {
            self.commands[*index].how = End::Never;
        }
        Ok(false)
    }

    fn choose(&mut self, has_room: bool) -> Op {
        let (round, rng) = (self.round, &mut self.rng);
        let victims = self.outstanding.iter().map(|it| &self.commands[it.0]);
        let victims: Vec<_> = victims.filter(|it| !is_management(it.op)).collect();
        match rng.u16(..if has_room { 1000 } else { 100 }) {
            0..12 if round.has(Feature::TaskManagement) => {
                let victim = rng.choice(victims).map(|it| it.id);
                victim.map_or(Op::TestUnitReady, |victim| Op::AbortTask { victim })
            }
            12..15 if round.has(Feature::TaskManagement) => Op::LunReset,
            0..100 => Op::TestUnitReady,
            100..130 if round.has(Feature::Reservations) => Op::Register,
            130..140 if round.has(Feature::Reservations) => Op::Reserve,
            140..170 if round.has(Feature::Reservations) => Op::Release,
            170..180 if round.has(Feature::Reservations) => Op::Clear,
            180..190 if round.has(Feature::Reservations) => Op::PreemptAndAbort {
                key: key_of(round.paths[rng.usize(..round.paths.len())]),
            },
            200..250 if round.has(Feature::Offloads) => Op::WriteSame,
            250..280 if round.has(Feature::Offloads) => Op::Unmap,
            280..380 if round.has(Feature::Offloads) => Op::CompareAndWrite { expected: 0 },
            380..430 if round.has(Feature::Copies) && self.path.acl != GROUP => Op::Copy {
                to: rng.usize(..DISKS),
            },
            430..480 => Op::Flush,
            480..700 => Op::Read,
            _ => Op::Write,
        }
    }

    fn describe(&mut self, channel: u64, op: Op) -> Command {
        let (round, rng) = (self.round, &mut self.rng);
        let lun = round.luns[rng.usize(..round.luns.len())];
        let mut command = Command::new(round.next_id(), self.path, lun, op, 0);
        let first = rng.u64(round.blocks.clone());
        let count = if rng.bool() {
            1
        } else {
            rng.u64(1..=MAX_BLOCKS)
        };
        let has_cache = round.is_write_back(first_mapping(lun).disk);
        command.channel = channel;
        command.blocks = first..(first + count).min(round.blocks.end);
        command.value = command.id;
        command.attribute = match rng.u8(..32) {
            0 if round.has(Feature::Attributes) => Attribute::Ordered,
            1 if round.has(Feature::Attributes) => Attribute::HeadOfQueue,
            _ => Attribute::Simple,
        };
        match &mut command.op {
            Op::Read | Op::WriteSame => (),
            Op::Write => command.fua = has_cache && rng.u8(..4) == 0,
            Op::Unmap => command.value = 0,
            Op::CompareAndWrite { expected } => {
                *expected = self.known.get(&(lun, first)).copied().unwrap_or(0);
                (command.blocks, command.fua) = (first..first + 1, has_cache && rng.bool());
            }
            Op::Copy { .. } => match round.next_template() {
                Some(value) => (command.blocks, command.value) = (first..first + 1, value),
                None => command.op = Op::Write,
            },
            Op::AbortTask { victim } => {
                let victim = self.commands.iter().rfind(|it| it.id == *victim);
                (command.lun, command.blocks) = (victim.map_or(lun, |it| it.lun), 0..0);
            }
            _ => command.blocks = 0..0,
        }
        command
    }

    fn send(&mut self, channel: &mut Channel, id: u64, op: Op) -> Result<()> {
        let mut command = self.describe(id, op);
        let new = || self.round.ports[self.path.port].memory(&[MAX_BLOCKS as usize * BLOCK]);
        let memory = self.idle_memory.pop().map_or_else(new, Ok)?;
        let remote = |len: usize| {
            Buffer::Direct(Descriptor {
                len: len as u32,
                ..memory.pieces[0]
            })
        };

        let (cdb, data) = encode(&command);
        let mut request = match command.op {
            Op::AbortTask { victim } => Request::task(command.lun, function::ABORT_TASK, victim),
            Op::LunReset => Request::task(command.lun, function::LUN_RESET, 0),
            _ => Request::command(command.lun, &cdb)
                .patch(offset::ATTRIBUTE, &[command.attribute as u8]),
        };
        if command.op == Op::Read {
            request = request.data_in(&remote(command.blocks.clone().count() * BLOCK));
        } else if data.len() > MAX_IMMEDIATE || !data.is_empty() && self.rng.u8(..4) == 0 {
            memory.fill(&data);
            (request, command.is_immediate) = (request.data_out(&remote(data.len())), false);
        } else if !data.is_empty() {
            request = request.data_out(&Buffer::immediate(&data));
        }

        let tag = command.id;
        command.start = self.round.clock.now();
        self.outstanding.push((self.commands.len(), memory));
        self.commands.push(command);
        channel.send_tagged(&request, tag)
    }

    /// Takes the responses that are there, or else waits for one. Returns whether there was any.
    fn receive(&mut self, channel: &mut Channel, mut deadline: Instant) -> Result<bool> {
        let mut is_answered = false;
        while let Some(response) = channel.poll(deadline)? {
            (is_answered, deadline) = (true, Instant::now());
            let how = End::Response(response.outcome);
            let op = self.finish(response.tag, how);
            let op = op.with_context(|| format!("nothing waits for {response:?}"))?;
            if let (Op::AbortTask { victim }, Outcome::COMPLETE) = (op, response.outcome) {
                self.finish(victim, End::Aborted);
            }
        }
        Ok(is_answered)
    }

    fn finish(&mut self, tag: u64, how: End) -> Option<Op> {
        let now = self.round.clock.now();
        let mut outstanding = self.outstanding.iter();
        let position = outstanding.position(|it| self.commands[it.0].id == tag)?;
        for (earlier, _) in &self.outstanding[..position] {
            self.commands[*earlier].arrived = self.commands[*earlier].arrived.min(now);
        }
        let (index, memory) = self.outstanding.remove(position);
        let command = &mut self.commands[index];
        command.finish(how, now);
        if command.is_good() {
            if command.op == Op::Read {
                command.read = values_in(&memory.data()[..command.blocks.clone().count() * BLOCK]);
            }
            for (offset, block) in command.blocks.clone().enumerate() {
                let value = command.read.get(offset).copied().flatten();
                self.known
                    .insert((command.lun, block), value.unwrap_or(command.value));
            }
        }
        self.idle_memory.push(memory);
        Some(command.op)
    }
}

fn is_management(op: Op) -> bool {
    matches!(op, Op::AbortTask { .. } | Op::LunReset)
}

fn key_of(path: Path) -> u64 {
    (0x100 * (path.host + 1) + path.port) as u64
}

/// The CDB and the data-out of a command.
fn encode(command: &Command) -> (Vec<u8>, Vec<u8>) {
    const WRITE_EXCLUSIVE: u8 = 1;

    let (lba, count) = (command.blocks.start, command.blocks.clone().count());
    let range = |opcode| {
        let mut cdb = cdb16(opcode, lba, count * crate::request::BLOCK);
        cdb[1] = if command.fua { 0x08 } else { 0 };
        cdb
    };
    let reserve_out = |action, key: u64, other: u64| {
        let list = [key.to_be_bytes(), other.to_be_bytes(), [0; 8]].concat();
        (
            vec![0x5f, action, WRITE_EXCLUSIVE, 0, 0, 0, 0, 0, 24, 0],
            list,
        )
    };
    let (block, key) = (block_of(command.value), key_of(command.path));
    match command.op {
        Op::Read => (range(READ_16), Vec::new()),
        Op::Write => (range(WRITE_16), block.repeat(count)),
        Op::WriteSame => (range(0x93), block),
        Op::CompareAndWrite { expected } => (range(0x89), [block_of(expected), block].concat()),
        Op::Unmap => Request::unmap_parts(lba, count as u32),
        Op::Copy { to } => Request::copy_parts(
            (
                Media(first_mapping(command.lun).disk).naa(),
                Round::template_block(command.value),
            ),
            (Media(to).naa(), lba),
            1,
        ),
        Op::Flush => (vec![0x35; 1], Vec::new()),
        Op::Register => reserve_out(6, 0, key),
        Op::Reserve => reserve_out(1, key, 0),
        Op::Release => reserve_out(2, key, 0),
        Op::Clear => reserve_out(3, key, 0),
        Op::PreemptAndAbort { key: victim } => reserve_out(5, key, victim),
        Op::TestUnitReady | Op::AbortTask { .. } | Op::LunReset => (vec![0], Vec::new()),
    }
}
