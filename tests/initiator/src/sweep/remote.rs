// SPDX-License-Identifier: GPL-2.0

//! Sends one command at a time by SRP, and checks what no answer may do.

use super::{
    answer::{trim_zeros, Answer},
    command::{Command, Way, WINDOW},
    forms::Kind,
};
use crate::{
    channel::Channel,
    rdma::{Access, Event, Region},
    request::{cdb16, offset, Buffer, Descriptor, Request, READ_16, WRITE_16},
    response::{be, Residual},
    target::Target,
    transfer::{ensure_same, GUARD},
    wait,
};
use anyhow::{bail, ensure, Context, Result};

/// Fills a LUN of its own, and occurs in no other data.
pub const MARKER: u8 = 0xee;
/// The guard bytes after a buffer.
const MARGIN: usize = 1024;

/// An answer, and a reason why it is wrong for any command.
pub type Checked = (Answer, Result<()>);

pub struct Remote {
    channel: Channel,
    /// Registering memory for each command would take most of the time.
    memory: Region,
    tag: u64,
    marker_lun: u8,
}

impl Remote {
    pub fn connect(target: &Target, port_id: u128, marker_lun: u8) -> Result<Self> {
        let mut login = target.login();
        login.initiator = port_id;
        let mut channel = target.connect(&login)?;
        (0..=marker_lun).try_for_each(|lun| channel.clear_attention(lun))?;
        let mut remote = Self {
            channel,
            memory: Region::new(target.device, vec![0; WINDOW + MARGIN], Access::ReadWrite)?,
            tag: 0,
            marker_lun,
        };
        let mark = Command::sending(&cdb16(WRITE_16, 0, WINDOW), &[MARKER; WINDOW]);
        remote.expect_good(marker_lun, &mark)?;
        Ok(remote)
    }

    /// Sends the request, and returns the response as it is. That of a device may hold any sense.
    fn exchange(&mut self, request: Request) -> Result<Vec<u8>> {
        self.tag += 1;
        let request = request.patch(offset::TAG, &self.tag.to_be_bytes());
        let connection = &mut self.channel.connection;
        ensure!(connection.try_send(&request.0)?, "the send queue is full");
        loop {
            match connection.event(wait::deadline())? {
                Some(Event::Sent) => {}
                Some(Event::Received(iu)) => return Ok(iu),
                other => bail!("no response, but {other:x?}"),
            }
        }
    }

    pub fn call(&mut self, lun: u8, command: &Command) -> Result<Checked> {
        let mut before = command.data.clone();
        before.resize(command.len + MARGIN, GUARD);
        self.memory.write(0, &before);
        let direct = Buffer::Direct(Descriptor {
            address: self.memory.address(),
            key: self.memory.remote_key(),
            len: command.len as u32,
        });
        let request = Request::command(lun, &command.cdb);
        let iu = self.exchange(match command.way {
            Way::None => request,
            Way::In => request.data_in(&direct),
            Way::Out => request.data_out(&direct),
            Way::Immediate => request.data_out(&Buffer::immediate(&command.data)),
        });
        let answer = iu.and_then(|iu| decode(&iu, self.tag));
        let mut answer = answer.with_context(|| format!("LUN {lun}: {command}"))?;

        let after = self.memory.read(0, before.len());
        if command.way == Way::In && answer.may_have_data() {
            let valid = match answer.residual {
                Residual::InUnder(count) => command.len.saturating_sub(count as usize),
                _ => command.len,
            };
            answer.data = after[..valid].to_vec();
        }
        // With CHECK CONDITION, a device may also send nothing at all.
        if !answer.is_good() && after == before {
            answer.data.clear();
        }
        let valid = answer.data.len();
        let verdict = ensure_same(&after[valid..], &before[valid..])
            .with_context(|| format!("the buffer changed beyond its {valid} valid bytes"))
            .and_then(|()| ensure_unmarked(&answer));
        Ok((answer, verdict))
    }

    pub fn expect_good(&mut self, lun: u8, command: &Command) -> Result<Vec<u8>> {
        let (answer, _) = self.call(lun, command)?;
        ensure!(answer.is_good(), "LUN {lun}: {command}: {answer}");
        Ok(answer.data)
    }

    /// Reads the marker, so that it is in the buffer that the target takes for `command`.
    pub fn spread_marker(&mut self, command: &Command) -> Result<()> {
        if command.kind != Kind::Unknown && matches!(command.way, Way::In | Way::Out) {
            let len = command.len.next_power_of_two().max(4096);
            let read = Command::plain(&cdb16(READ_16, 0, len), Way::In, len);
            let data = self.expect_good(self.marker_lun, &read)?;
            ensure_same(&data, &vec![MARKER; len]).context("the marker's LUN has changed")?;
        }
        Ok(())
    }
}

/// One byte with the marker's value may be part of a name or a count.
fn ensure_unmarked(answer: &Answer) -> Result<()> {
    let marked = |bytes: &[u8]| bytes.windows(2).any(|pair| pair == [MARKER; 2]);
    ensure!(
        !marked(&answer.data) && !marked(&answer.sense),
        "another LUN's data came back"
    );
    Ok(())
}

fn decode(iu: &[u8], tag: u64) -> Result<Answer> {
    let (header, sense) = iu.split_at_checked(36).context("a short response")?;
    let word = |offset: usize| be(&header[offset..][..4]) as u32;
    let fields = (header[0], word(4), be(&header[8..16]), word(28), word(32));
    ensure!(
        fields == (0xc1, 1, tag, sense.len() as u32, 0)
            && (header[18] & 0x02 == 0) == sense.is_empty(),
        "a bad response: {iu:02x?}"
    );
    Ok(Answer {
        status: header[19],
        sense: trim_zeros(sense),
        residual: match header[18] & !0x02 {
            0x00 => Residual::None,
            0x04 => Residual::OutOver(word(20)),
            0x08 => Residual::OutUnder(word(20)),
            0x10 => Residual::InOver(word(24)),
            0x20 => Residual::InUnder(word(24)),
            _ => bail!("bad flags: {iu:02x?}"),
        },
        data: Vec::new(),
    })
}
