// SPDX-License-Identifier: GPL-2.0

//! A well-behaved channel that keeps verifying data, whatever the other channels do.

use crate::{
    request::Request,
    target::{lun, Initiator, Target},
    wait,
};
use anyhow::{anyhow, Context, Result};
use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::Duration,
};

/// Leaves most of an emulated CPU to the case.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Witness {
    /// Asks for a round, and carries the way to report its end.
    requests: Sender<Sender<()>>,
}

impl Witness {
    /// Runs `body` beside a witness, and fails if either does.
    pub fn beside(target: &Target, body: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        thread::scope(|scope| {
            let (requests, inbox) = mpsc::channel();
            let thread = scope.spawn(move || watch(target, &inbox));
            let witness = Self { requests };
            let result = witness.check().and_then(|()| body(&witness));
            drop(witness);
            let verdict = thread.join().map_err(|_| anyhow!("the witness panicked"))?;
            verdict.context("the well-behaved channel suffered")?;
            result
        })
    }

    /// Waits for a round that begins after this call.
    pub fn check(&self) -> Result<()> {
        let (done, wait) = mpsc::channel();
        self.requests
            .send(done)
            .ok()
            .context("the witness has failed")?;
        wait.recv_timeout(wait::patience())
            .context("the witness has failed or is stuck")
    }
}

fn watch(target: &Target, inbox: &Receiver<Sender<()>>) -> Result<()> {
    let mut channel = target.channel_of(Initiator::Witness)?;
    let memory = target.memory(&[3000, 1608])?;
    let (len, buffer) = (memory.len(), memory.indirect());
    let mut data = channel.new_data(len);
    channel.write(lun::WITNESS, 0, &data)?;
    loop {
        let request = match inbox.recv_timeout(PAUSE) {
            Err(RecvTimeoutError::Disconnected) => return channel.finish(lun::WITNESS),
            result => result.ok(),
        };
        memory.fill(&[]);
        channel
            .call(&Request::read(lun::WITNESS, 0, len, &buffer))?
            .expect_good()?;
        memory.expect(&data)?;
        data = channel.new_data(len);
        memory.fill(&data);
        channel
            .call(&Request::write(lun::WITNESS, 0, len, &buffer))?
            .expect_good()?;
        channel.expect_idle()?;
        if let Some(done) = request {
            // The asker may have run out of patience, and has then reported that.
            let _ = done.send(());
        }
    }
}
