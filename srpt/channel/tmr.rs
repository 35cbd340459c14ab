// SPDX-License-Identifier: GPL-2.0

//! The task management functions that a channel has in LIO, and when they may be answered.
//!
//! LIO's answer does not mean that the commands in question have ended. It does not find those that
//! another function is aborting, or whose LUN has been replaced, and a LUN RESET aborts an ABORT TASK
//! that waits. So each function is answered after its commands.

use kernel::prelude::*;

use crate::{
    bindings::{
        kext::memory::reserves_first,
        lio::{
            Outcome,
            TmfResponse, //
        },
        scsi::{
            Tmf,
            TASK_ABORTED, //
        }, //
    },
    srpt::{
        cmd::{
            CmdKind,
            Ioctx, //
        },
        stats::SlotSet, //
    }, //
};

struct Tmr {
    /// Its own slot.
    slot: SlotSet,
    is_abort: bool,
    /// Whether an ABORT TASK has seen its command end as aborted, by whichever function.
    has_aborted: bool,
    /// The commands that it has to outlast.
    victims: SlotSet,
    /// The request, once LIO has finished it.
    finished: Option<Ioctx>,
}

#[derive(Default)]
pub(super) struct TmrList(KVec<Tmr>);

impl TmrList {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes a `request` that is about to go to LIO.
    pub(super) fn add(&mut self, request: &Ioctx, function: Tmf) -> Result {
        let (inflight, lun) = (&request.info.inflight, request.task.lun);
        let slot = request.inflight.slot();
        let others = self.0.iter().fold(slot, |set, tmr| set | tmr.slot);
        let victims = !others
            & match function {
                Tmf::AbortTask(tag) => inflight.in_lio(lun, Some(tag)),
                Tmf::LunReset => inflight.in_lio(lun, None),
                Tmf::AbortTaskSet | Tmf::ClearTaskSet | Tmf::ClearAca => 0,
            };
        let tmr = Tmr {
            slot,
            is_abort: matches!(function, Tmf::AbortTask(_)),
            has_aborted: false,
            victims,
            finished: None,
        };
        Ok(self.0.push(tmr, reserves_first())?)
    }

    /// Forgets the last request, which LIO did not take.
    pub(super) fn cancel_last(&mut self) {
        self.0.pop();
    }

    /// Notes that LIO has finished `ioctx`. Task management is kept for [`TmrList::pop_due`], and a
    /// command is returned.
    #[cold]
    pub(super) fn finish(&mut self, mut ioctx: Ioctx) -> Option<Ioctx> {
        let slot = ioctx.inflight.slot();
        if let Some(tmr) = self.0.iter_mut().find(|tmr| tmr.slot == slot) {
            let is_complete = matches!(
                ioctx.outcome(),
                Outcome::TaskManagement(TmfResponse::Complete)
            );
            if !tmr.is_abort && !is_complete {
                tmr.victims = 0;
            }
            tmr.finished = Some(ioctx);
            return None;
        }
        // LIO gives a status to a command that another initiator has aborted.
        let is_aborted =
            matches!(ioctx.outcome(), Outcome::Aborted) || ioctx.status() == TASK_ABORTED;
        for tmr in self.0.iter_mut().filter(|tmr| tmr.victims & slot != 0) {
            tmr.victims &= !slot;
            // An initiator that aborts a command expects no response to it. One that resets a LUN
            // may not know which commands that ended, and would wait for them until they time out.
            if tmr.is_abort && is_aborted {
                ioctx.kind = CmdKind::Withdrawn(ioctx.access());
                tmr.has_aborted = true;
            }
        }
        Some(ioctx)
    }

    /// The oldest function that can be answered.
    #[cold]
    pub(super) fn pop_due(&mut self) -> Option<Ioctx> {
        let is_due = |tmr: &Tmr| tmr.victims == 0 && tmr.finished.is_some();
        let index = self.0.iter().position(is_due)?;
        let tmr = self.0.remove(index).ok()?;
        let mut request = tmr.finished?;
        if tmr.has_aborted {
            request.set_tmf_response(TmfResponse::Complete);
        }
        Some(request)
    }
}
