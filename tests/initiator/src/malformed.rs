// SPDX-License-Identifier: GPL-2.0

//! The seeded run: requests with a known flaw, whose reply is known too, and between them requests
//! with random bytes, of which only the invariants are.

use crate::{
    cases::limits::{MAX_DESCRIPTORS, MAX_TRANSFER},
    channel::{describe, Channel, Closed},
    login::IMMEDIATE_OFFSET,
    request::{
        function, kind, offset, variable_cdb, Buffer, Descriptor, Request, BLOCK, HEADER_LEN,
        TAGGED_LEN,
    },
    response::Outcome,
    target::{lun, Initiator, Target},
    transfer::{holds_pattern, Transfer},
    witness::Witness,
};
use anyhow::{ensure, Context, Result};
use fastrand::Rng;
use std::ops::RangeInclusive;

const BATCH: usize = 50;
const NOISE_PER_BATCH: usize = 3;
const LEN: usize = 2 * BLOCK;
/// The values of the two format fields together that mean something.
pub const VALID_FORMATS: [u8; 6] = [0x00, 0x01, 0x02, 0x10, 0x20, 0x30];

struct Generator {
    rng: Rng,
    whole: Transfer,
    scattered: Transfer,
}

type Flaw = fn(&mut Generator) -> Request;

const FLAWS: [(Flaw, Outcome); 11] = [
    (Generator::truncated_command, Outcome::INVALID_IU),
    (Generator::unknown_format, Outcome::INVALID_IU),
    (Generator::bidirectional, Outcome::INVALID_IU),
    (Generator::missing_descriptor, Outcome::INVALID_IU),
    (Generator::wrong_total, Outcome::INVALID_IU),
    (Generator::long_transfer, Outcome::INVALID_IU),
    (Generator::long_table, Outcome::INVALID_IU),
    (Generator::long_cdb, Outcome::INVALID_IU),
    (Generator::missing_immediate_data, Outcome::INVALID_IU),
    (Generator::truncated_task, Outcome::INVALID_FIELDS),
    (Generator::unknown_kind, Outcome::INVALID_FIELDS),
];

impl Generator {
    fn new(target: &Target, seed: u64) -> Result<Self> {
        Ok(Self {
            rng: Rng::with_seed(seed),
            whole: target.memory(&[LEN])?,
            scattered: target.memory(&[1, 511, 200, 312])?,
        })
    }

    /// A number in `range`, often at one of its ends or near a power of two.
    fn edgy(&mut self, range: RangeInclusive<u32>) -> u32 {
        let (low, high) = (*range.start(), *range.end());
        let value = match self.rng.u8(..4) {
            0 => low.saturating_add(self.rng.u32(..2)),
            1 => high.saturating_sub(self.rng.u32(..2)),
            2 => (1 << self.rng.u8(..32)) - self.rng.u32(..2),
            _ => self.rng.u32(range),
        };
        value.clamp(low, high)
    }

    fn byte_except(&mut self, excluded: &[u8]) -> u8 {
        let mut bytes = std::iter::repeat_with(|| self.rng.u8(..));
        bytes
            .find(|byte| !excluded.contains(byte))
            .expect("endless")
    }

    fn remote_buffer(&mut self) -> Buffer {
        match self.rng.u8(..3) {
            0 => self.whole.direct(),
            1 => self.scattered.indirect(),
            _ => self.scattered.external(self.rng.usize(..4)),
        }
    }

    fn read_or_write(&mut self, buffer: &Buffer) -> Request {
        let build = if self.rng.bool() {
            Request::read
        } else {
            Request::write
        };
        build(lun::RAM, 0, LEN, buffer).patch(offset::ATTRIBUTE, &[self.rng.u8(..3)])
    }

    fn good_command(&mut self) -> Request {
        if self.rng.u8(..4) == 0 {
            return Request::write(lun::RAM, 0, LEN, &Buffer::immediate(&[0; LEN]));
        }
        let buffer = self.remote_buffer();
        self.read_or_write(&buffer)
    }

    fn truncated_command(&mut self) -> Request {
        let request = self.good_command();
        let len = self.edgy(TAGGED_LEN as u32..=request.0.len() as u32 - 1);
        request.resize(len as usize)
    }

    fn unknown_format(&mut self) -> Request {
        let formats = self.byte_except(&VALID_FORMATS);
        self.good_command().patch(offset::FORMATS, &[formats])
    }

    fn bidirectional(&mut self) -> Request {
        Request::write(lun::RAM, 0, LEN, &self.remote_buffer()).data_in(&self.remote_buffer())
    }

    fn missing_descriptor(&mut self) -> Request {
        let mut pieces = self.scattered.pieces.clone();
        let index = self.rng.usize(..pieces.len());
        pieces[index].len = 0;
        self.read_or_write(&Buffer::list(pieces, LEN as u32))
    }

    fn wrong_total(&mut self) -> Request {
        let total = self.edgy(LEN as u32 + 1..=u32::MAX);
        let cached = self.scattered.pieces[..self.rng.usize(..=4)].to_vec();
        self.read_or_write(&Buffer::Indirect {
            table: self.scattered.table(),
            total,
            cached,
        })
    }

    fn long_transfer(&mut self) -> Request {
        let len = self.edgy(MAX_TRANSFER as u32 + 1..=u32::MAX);
        let piece = Descriptor {
            len,
            ..self.whole.pieces[0]
        };
        let buffer = match self.rng.bool() {
            true => Buffer::Direct(piece),
            false => Buffer::list(vec![piece], len),
        };
        self.read_or_write(&buffer)
    }

    fn long_table(&mut self) -> Request {
        let len = self.edgy(((MAX_DESCRIPTORS + 1) * Descriptor::LEN) as u32..=u32::MAX);
        let table = Descriptor {
            len,
            ..self.scattered.table()
        };
        let total = self.edgy(1..=MAX_TRANSFER as u32);
        self.read_or_write(&Buffer::Indirect {
            table,
            total,
            cached: Vec::new(),
        })
    }

    fn long_cdb(&mut self) -> Request {
        let sent = 4 * self.edgy(4..=65);
        let claimed = self.edgy(sent - 7..=255);
        Request::command(lun::RAM, &variable_cdb(claimed as u8, sent as usize))
    }

    fn missing_immediate_data(&mut self) -> Request {
        let sent = self.edgy(0..=2 * LEN as u32);
        let buffer = Buffer::Immediate {
            len: self.edgy(sent + 1..=u32::MAX),
            offset: IMMEDIATE_OFFSET.into(),
            data: vec![0; sent as usize],
        };
        Request::write(lun::RAM, 0, LEN, &buffer)
    }

    fn truncated_task(&mut self) -> Request {
        let len = self.edgy(TAGGED_LEN as u32..=HEADER_LEN as u32 - 1);
        Request::task(lun::RAM, function::LUN_RESET, 0).resize(len as usize)
    }

    fn unknown_kind(&mut self) -> Request {
        let mut bytes = vec![0; self.edgy(TAGGED_LEN as u32..=996) as usize];
        self.rng.fill(&mut bytes);
        bytes[0] = self.byte_except(&[kind::TASK, kind::COMMAND, kind::LOGOUT]);
        Request(bytes)
    }

    /// A command with random bytes anywhere but in its operation code, since the other SCSI
    /// commands are LIO's business. Also says whether the bytes could end the channel.
    fn noise(&mut self) -> (Request, bool) {
        let mut request = self.good_command().patch(offset::LUN, &[0, lun::NULL]);
        let mut fatal = false;
        for _ in 0..self.rng.u8(1..4) {
            let end = if self.rng.u8(..4) == 0 {
                100
            } else {
                HEADER_LEN
            };
            let index = self.rng.usize(..end.min(request.0.len()));
            if index != offset::CDB {
                request.0[index] = self.edgy(0..=255) as u8;
            }
            // These turn it into a logout, or change what is taken for an address or a key.
            let layout = matches!(index, 0 | offset::FORMATS..=offset::IN_COUNT);
            fatal |= layout || index == offset::ADDITIONAL_CDB || index >= HEADER_LEN;
        }
        (request, fatal)
    }
}

fn send_flawed(channel: &mut Channel, generator: &mut Generator, count: usize) -> Result<()> {
    let mut sent = Vec::new();
    for _ in 0..count {
        let (flaw, outcome) = FLAWS[generator.rng.usize(..FLAWS.len())];
        let request = flaw(generator);
        sent.push((channel.send(&request)?, request, outcome));
    }
    for (tag, request, outcome) in sent {
        let result = channel
            .receive(tag)
            .and_then(|response| response.expect(outcome));
        result.with_context(|| describe(&request))?;
    }
    channel.expect_idle()
}

/// Returns whether the channel is still open.
fn send_noise(channel: &mut Channel, generator: &mut Generator) -> Result<bool> {
    let (request, fatal) = generator.noise();
    let result = match channel.call(&request) {
        Ok(_) => channel.expect_idle().map(|()| true),
        Err(error) if fatal && error.is::<Closed>() => channel.expect_closed().map(|_| false),
        Err(error) => Err(error),
    };
    for memory in [&generator.whole, &generator.scattered] {
        ensure!(
            !holds_pattern(&memory.data()),
            "another channel's data: {}",
            describe(&request)
        );
    }
    result.with_context(|| describe(&request))
}

pub fn run(target: &Target, count: usize, seed: u64) -> Result<()> {
    Witness::beside(target, |witness| {
        let (mut flawed, mut noise) = (
            Generator::new(target, seed)?,
            Generator::new(target, !seed)?,
        );
        let mut channel = target.channel()?;
        let mut noisy_channel = target.channel_of(Initiator::Noise)?;
        let data = channel.new_data(LEN);
        channel.write(lun::RAM, 0, &data)?;

        let (mut noise_count, mut closed) = (0, 0);
        for done in (0..count).step_by(BATCH) {
            let place = || format!("seed {seed}, after {done} requests");
            send_flawed(&mut channel, &mut flawed, BATCH.min(count - done)).with_context(place)?;
            for _ in 0..NOISE_PER_BATCH {
                noise_count += 1;
                if !send_noise(&mut noisy_channel, &mut noise).with_context(place)? {
                    closed += 1;
                    noisy_channel = target.channel_of(Initiator::Noise)?;
                }
            }
        }

        // No refused command may have moved a byte, in either direction.
        flawed.whole.expect(&[])?;
        flawed.scattered.expect(&[])?;
        channel.expect_stored(lun::RAM, 0, &data)?;
        channel.finish(lun::RAM)?;
        drop(noisy_channel);
        target.expect_channels(0)?;
        println!("seed {seed}: {count} malformed requests were refused");
        println!("seed {seed}: of {noise_count} with random bytes, {closed} ended their channel");
        witness.check()
    })
}
