// SPDX-License-Identifier: GPL-2.0

//! An SRP channel: its login, its tags and its credits.

use crate::{
    login::{self, Grant, Login},
    rdma::{CmEvent, Connection, Device, Event, Route},
    request::{offset, Request, TAGGED_LEN},
    response::{Outcome, Response},
    transfer::{ensure_same, pattern, Transfer},
    wait,
};
use anyhow::{bail, ensure, Context, Result};
use std::{collections::VecDeque, error::Error, fmt, time::Instant};

/// The CM's reason for a reject that carries the consumer's own data.
pub const CONSUMER_REJECT: u32 = 28;
const UNIT_ATTENTION: u8 = 6;

/// The error of using a channel that has ended.
#[derive(Debug)]
pub struct Closed(String);

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the channel has ended: {}", self.0)
    }
}

impl Error for Closed {}

pub struct Channel {
    pub connection: Connection,
    pub grant: Grant,
    device: &'static Device,
    login_tag: u64,
    next_tag: u64,
    /// Counts a response as soon as it has arrived. Negative in an overrun.
    credits: i64,
    responses: VecDeque<Response>,
    disconnected: bool,
}

impl Channel {
    /// Sends the login request.
    pub fn request(device: &'static Device, route: Route, login: &Login) -> Result<Self> {
        let data = login.encode_for(route);
        Ok(Self {
            connection: Connection::request(
                device,
                route,
                &data,
                login.depth,
                login.ack_timeout,
                login.read_depths,
            )?,
            grant: Grant::default(),
            device,
            login_tag: login.tag,
            next_tag: 0x8070_6050_4030_2010,
            credits: 0,
            responses: VecDeque::new(),
            disconnected: false,
        })
    }

    /// Waits for the reply to the login: a grant, after which requests can be sent, or the reason
    /// of a refusal.
    pub fn reply(&mut self) -> Result<Result<Grant, u32>> {
        match self.connection.event(wait::deadline())? {
            Some(Event::Cm(CmEvent::Accepted(data))) => {
                self.grant = Grant::decode(&data, self.login_tag)?;
                self.credits = self.grant.credits.into();
                self.connection.start()?;
                Ok(Ok(self.grant))
            }
            Some(Event::Cm(CmEvent::Rejected {
                reason: CONSUMER_REJECT,
                data,
            })) => Ok(Err(login::decode_refusal(&data, self.login_tag)?)),
            other => bail!("the login got no SRP reply: {other:02x?}"),
        }
    }

    /// Takes the last steps of a login that was granted.
    pub fn establish(&mut self) -> Result<()> {
        self.connection.post_receives()?;
        self.connection.establish()
    }

    /// Waits for one event.
    fn advance(&mut self) -> Result<()> {
        let has_event = self.advance_until(wait::deadline())?;
        ensure!(has_event, "no answer, with {} credits left", self.credits);
        Ok(())
    }

    /// The oldest response that nobody has asked for, if there is one by the `deadline`.
    pub fn poll(&mut self, deadline: Instant) -> Result<Option<Response>> {
        while self.responses.is_empty() && self.advance_until(deadline)? {}
        Ok(self.responses.pop_front())
    }

    /// Returns whether there was an event.
    fn advance_until(&mut self, deadline: Instant) -> Result<bool> {
        if self.disconnected {
            bail!(Closed("disconnected".into()));
        }
        let Some(event) = self.connection.event(deadline)? else {
            return Ok(false);
        };
        match event {
            Event::Sent => {}
            Event::Received(iu) => {
                let response = Response::decode(&iu)?;
                self.credits += i64::from(response.credits);
                let granted = self.grant.credits.into();
                ensure!(
                    self.credits <= granted,
                    "too many credits with {response:x?}"
                );
                ensure!(
                    iu.len() <= self.grant.max_response as usize,
                    "too long: {response:x?}"
                );
                self.responses.push_back(response);
            }
            Event::Failed(status) => bail!(Closed(format!("completion status {status}"))),
            Event::Cm(event) => {
                self.disconnected = true;
                bail!(Closed(format!("{event:x?}")));
            }
        }
        Ok(true)
    }

    pub fn has_credit(&self) -> bool {
        self.credits > 0
    }

    /// Sends `request` under a new tag, with or without a credit for it.
    pub fn send(&mut self, request: &Request) -> Result<u64> {
        self.next_tag += 1;
        self.send_tagged(request, self.next_tag)?;
        Ok(self.next_tag)
    }

    pub fn send_tagged(&mut self, request: &Request, tag: u64) -> Result<()> {
        let mut request = request.clone();
        if request.0.len() >= TAGGED_LEN {
            request = request.patch(offset::TAG, &tag.to_be_bytes());
        }
        while !self.connection.try_send(&request.0)? {
            self.advance()?;
        }
        self.credits -= 1;
        Ok(())
    }

    /// Waits until the target's device has received every request.
    pub fn flush(&mut self) -> Result<()> {
        while self.connection.sends_in_flight() > 0 {
            self.advance()?;
        }
        Ok(())
    }

    /// Waits for a response to `tag`. Other responses are kept.
    pub fn receive(&mut self, tag: u64) -> Result<Response> {
        loop {
            let index = self
                .responses
                .iter()
                .position(|response| response.tag == tag);
            match index.and_then(|index| self.responses.remove(index)) {
                Some(response) => return Ok(response),
                None => self.advance()?,
            }
        }
    }

    /// The number of responses that have arrived, and that nobody has asked for yet.
    pub fn responses_kept(&self) -> usize {
        self.responses.len()
    }

    pub fn call(&mut self, request: &Request) -> Result<Response> {
        let tag = self.send(request)?;
        self.receive(tag)
    }

    /// Sends all requests, as many at once as the credits allow, and expects one outcome of all.
    pub fn call_all(&mut self, requests: &[Request], outcome: Outcome) -> Result<()> {
        for batch in requests.chunks(self.grant.credits as usize) {
            let tags = self.send_all(batch)?;
            for (tag, request) in tags.into_iter().zip(batch) {
                let result = self
                    .receive(tag)
                    .and_then(|response| response.expect(outcome));
                result.with_context(|| describe(request))?;
            }
        }
        Ok(())
    }

    pub fn send_all(&mut self, requests: &[Request]) -> Result<Vec<u64>> {
        requests.iter().map(|request| self.send(request)).collect()
    }

    pub fn receive_all(&mut self, tags: &[u64], outcome: Outcome) -> Result<()> {
        tags.iter()
            .try_for_each(|&tag| self.receive(tag)?.expect(outcome).map(drop))
    }

    /// Takes the unit attentions that resets and new mappings leave behind.
    pub fn clear_attention(&mut self, lun: u8) -> Result<()> {
        for _ in 0..16 {
            let response = self.call(&Request::test_unit_ready(lun))?;
            if !matches!(response.outcome, Outcome::Check(UNIT_ATTENTION, ..)) {
                return response.expect_good().map(drop);
            }
        }
        bail!("LUN {lun} keeps reporting unit attentions")
    }

    pub fn read(&mut self, lun: u8, lba: u64, len: usize) -> Result<Vec<u8>> {
        let memory = Transfer::new(self.device, &[len])?;
        self.call(&Request::read(lun, lba, len, &memory.direct()))?
            .expect_good()?;
        Ok(memory.data())
    }

    pub fn write(&mut self, lun: u8, lba: u64, data: &[u8]) -> Result<()> {
        let memory = Transfer::new(self.device, &[data.len()])?;
        memory.fill(data);
        self.call(&Request::write(lun, lba, data.len(), &memory.direct()))?
            .expect_good()?;
        Ok(())
    }

    pub fn expect_stored(&mut self, lun: u8, lba: u64, data: &[u8]) -> Result<()> {
        let stored = self.read(lun, lba, data.len())?;
        ensure_same(&stored, data).with_context(|| format!("LUN {lun} at block {lba}"))
    }

    /// Data that differs from all that was made before.
    pub fn new_data(&mut self, len: usize) -> Vec<u8> {
        self.next_tag += 1;
        pattern(self.next_tag ^ self.login_tag.rotate_left(32), len)
    }

    /// Writes to the start of `lun` and reads it back.
    pub fn round_trip(&mut self, lun: u8) -> Result<()> {
        let data = self.new_data(4096);
        self.write(lun, 0, &data)?;
        self.expect_stored(lun, 0, &data)
    }

    /// Checks that every credit is back, and that no response came unasked.
    pub fn expect_idle(&self) -> Result<()> {
        ensure!(
            self.responses.is_empty(),
            "unexpected {:x?}",
            self.responses
        );
        let granted = self.grant.credits;
        ensure!(
            self.credits == granted.into(),
            "{} of {granted} credits",
            self.credits
        );
        Ok(())
    }

    /// Checks that the channel still serves `lun`, and is idle then.
    pub fn finish(mut self, lun: u8) -> Result<()> {
        self.round_trip(lun)?;
        self.expect_idle()
    }

    /// Waits until the target's CM has ended the connection, and returns the responses till then.
    pub fn expect_closed(&mut self) -> Result<Vec<Response>> {
        while !self.disconnected {
            match self.advance() {
                Err(error) if !error.is::<Closed>() => return Err(error.context("not closed")),
                _ => {}
            }
        }
        Ok(self.responses.drain(..).collect())
    }
}

pub fn describe(request: &Request) -> String {
    let start = &request.0[..request.0.len().min(100)];
    format!(
        "a request of {} bytes, which begins {start:02x?}",
        request.0.len()
    )
}
