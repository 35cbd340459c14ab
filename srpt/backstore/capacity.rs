// SPDX-License-Identifier: GPL-2.0

//! Which hosts have been told of a backstore's new capacity.
//!
//! LIO has no such unit attention, and its own would not do: it reports only the first of those that
//! are pending, drops the rest, and keeps none for a group's member that is not logged in.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Mutex, //
    },
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

use super::writeback::HostPath;
use crate::bindings::kext::memory::reserves_first;

/// Beyond this many reports the oldest is forgotten, and so repeated after that host's next login.
const MAX_TOLD: usize = 4096;
/// A response has arrived if its channel is still open this long afterwards.
const DELIVERY: Delta = Delta::from_secs(180);

struct Report {
    path: HostPath,
    lun: u64,
    channel: u32,
    sent: Instant<Monotonic>,
}

struct State {
    blocks: u64,
    /// Who knows of `blocks`, oldest first. `None` while it is what the first LUN began with.
    told: Option<KVVec<Report>>,
}

#[pin_data]
pub(crate) struct Capacity {
    /// `io_work` takes this lock, so nothing waits for I/O under it.
    #[pin]
    state: Mutex<State>,
}

fn has(told: &[Report], path: HostPath, lun: u64) -> bool {
    told.iter().any(|it| it.path == path && it.lun == lun)
}

impl Capacity {
    pub(super) fn new(blocks: u64) -> impl PinInit<Self> {
        pin_init!(Self { state <- new_mutex!(State { blocks, told: None }), })
    }

    /// Notes that the device has `blocks`, and returns whether `path` has yet to hear of that at `lun`.
    pub(crate) fn is_news(&self, blocks: u64, path: HostPath, lun: u64) -> bool {
        let mut state = self.state.lock();
        if state.blocks != blocks {
            (state.blocks, state.told) = (blocks, Some(KVVec::new()));
        }
        state.told.as_ref().is_some_and(|it| !has(it, path, lun))
    }

    /// Returns whether `channel` has to make the report, and no other of its path has.
    pub(crate) fn claim_report(&self, (path, channel): (HostPath, u32), lun: u64) -> bool {
        let mut state = self.state.lock();
        let Some(told) = state.told.as_mut().filter(|it| !has(it, path, lun)) else {
            return false;
        };
        if told.len() >= MAX_TOLD {
            let _ = told.remove(0);
        }
        let report = Report {
            path,
            lun,
            channel,
            sent: Instant::now(),
        };
        let _ = told.push(report, reserves_first());
        true
    }

    /// Takes back the reports of a closing `channel`, unless they must have arrived.
    pub(crate) fn retract_reports(&self, channel: u32) {
        if let Some(told) = &mut self.state.lock().told {
            told.retain(|it| it.channel != channel || it.sent.elapsed() > DELIVERY);
        }
    }
}
