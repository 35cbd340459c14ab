// SPDX-License-Identifier: GPL-2.0

//! Waiting for what the target does in its own time.

use anyhow::{ensure, Result};
use std::{
    env, thread,
    time::{Duration, Instant},
};

/// When a wait fails. Generous, since the machine may be emulated and busy.
pub fn patience() -> Duration {
    let seconds = env::var("SRPT_PATIENCE")
        .ok()
        .and_then(|text| text.parse().ok());
    Duration::from_secs(seconds.unwrap_or(100))
}

pub fn deadline() -> Instant {
    Instant::now() + patience()
}

/// Waits until `condition` holds, asking less and less often.
pub fn until(what: &str, mut condition: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = deadline();
    let mut pause = Duration::from_millis(5);
    while !condition()? {
        ensure!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(pause);
        pause = Duration::from_millis(250).min(2 * pause);
    }
    Ok(())
}
