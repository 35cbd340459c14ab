// SPDX-License-Identifier: GPL-2.0

//! Task management, from `SRP_TSK_MGMT` to its response.
//!
//! A request goes through the wait list, where it waits for the RDMA READs of its LUN. It then ends
//! the commands that wait in the driver, and goes to LIO for the others.
//!
//! LIO's answer does not mean that those have ended. It does not find commands that another function
//! is aborting, or whose LUN has been replaced, and a LUN RESET aborts an ABORT TASK that waits. So
//! [`TmrList`] holds each response back until LIO has released the commands in question.

use kernel::prelude::*;

use super::{
    queue::Queue,
    send::ShortRsp, //
};
use crate::{
    bindings::{
        kext::memory::reserves_first,
        lio::{
            Outcome,
            Task,
            TmfResponse, //
        },
        module::trace,
        scsi::{
            self,
            Tmf, //
        }, //
    },
    srpt::{
        cmd::{
            CmdKind,
            Ioctx, //
        },
        proto::{
            limits::MAX_CREDITS,
            request::TaskManagement,
            response::ResponseCode,
            wire::Tag, //
        }, //
    }, //
};

/// A bit for each [`SrptSendIoctx::index`].
///
/// [`SrptSendIoctx::index`]: crate::srpt::cmd::SrptSendIoctx::index
type CmdSet = u128;
static_assert!(MAX_CREDITS <= CmdSet::BITS);

/// A request that has gone to LIO.
struct Tmr {
    /// Its own bit.
    own: CmdSet,
    is_abort: bool,
    /// Whether an ABORT TASK has seen its command end as aborted, by whichever function.
    has_aborted: bool,
    /// The commands that LIO has to release before it is answered.
    victims: CmdSet,
    /// The request, once LIO has released it.
    released: Option<Ioctx>,
}

#[derive(Default)]
pub(super) struct TmrList(KVec<Tmr>);

impl TmrList {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Notes that LIO has released `ioctx`. A command is returned, and a request is kept for
    /// [`Queue::queue_tm_rsps`].
    #[cold]
    pub(super) fn released(&mut self, mut ioctx: Ioctx) -> Option<Ioctx> {
        let bit = 1 << ioctx.index;
        if let Some(tmr) = self.0.iter_mut().find(|tmr| tmr.own == bit) {
            let is_complete = matches!(
                ioctx.outcome(),
                Outcome::TaskManagement(TmfResponse::Complete)
            );
            if !tmr.is_abort && !is_complete {
                tmr.victims = 0;
            }
            tmr.released = Some(ioctx);
            return None;
        }
        // LIO gives a status to a command that another initiator has aborted.
        let is_aborted =
            matches!(ioctx.outcome(), Outcome::Aborted) || ioctx.status() == scsi::TASK_ABORTED;
        for tmr in self.0.iter_mut().filter(|tmr| tmr.victims & bit != 0) {
            tmr.victims &= !bit;
            // An initiator that aborts a command expects no response to it. One that resets a LUN
            // may not know which commands that ended, and would wait for them until they time out.
            if tmr.is_abort && is_aborted {
                ioctx.kind = CmdKind::NoResponse(ioctx.access());
                tmr.has_aborted = true;
            }
        }
        Some(ioctx)
    }
}

impl Queue {
    #[cold]
    pub(super) fn handle_tsk_mgmt(&mut self, tag: Tag, request: TaskManagement) -> Result {
        let TaskManagement { lun, function } = request;
        trace::task_mgmt(
            self.info.id,
            tag,
            lun,
            function.map_or("unknown", Tmf::name),
        );
        let code = match function.map(|function| self.cmds.get_tmr(tag, lun, function, self.now)) {
            Some(Some(ioctx)) => return self.add_to_wait_list(ioctx),
            Some(None) => ResponseCode::Failed,
            None => ResponseCode::NotSupported,
        };
        self.send_list.push_short(tag, ShortRsp::Code(code))
    }

    /// Carries out `request` on the commands that wait in the driver, and then gives it to LIO. The
    /// first `earlier` commands of the wait list arrived before it.
    #[cold]
    pub(super) fn execute_tmr(
        &mut self,
        request: Ioctx,
        function: Tmf,
        mut earlier: usize,
    ) -> Result {
        let lun = request.task.lun;
        match function {
            Tmf::AbortTask(tag) => {
                if self.abort_waiting(lun, tag, earlier) {
                    return self.finish_tmr(request, ResponseCode::Complete);
                }
            }
            Tmf::LunReset => {
                while let Some(ioctx) = self.wait_list.withdraw(earlier, |it| it.task.lun == lun) {
                    earlier -= 1;
                    let tag = self.cancel(ioctx);
                    self.send_list
                        .push_short(tag, ShortRsp::Status(scsi::TASK_ABORTED))?;
                }
                if let Some(ShortRsp::NoSuchLun) = self.check_lun(&request) {
                    return self.finish_tmr(request, ResponseCode::Failed);
                }
            }
            // LIO supports none of these.
            Tmf::AbortTaskSet | Tmf::ClearTaskSet | Tmf::ClearAca => (),
        }

        let is_victim = |tag| function == Tmf::LunReset || function == Tmf::AbortTask(tag);
        let victims = self
            .session
            .submitted(lun)
            .filter(|&(_, tag)| is_victim(tag));
        let victims = victims.fold(0, |set: CmdSet, (index, _)| set | (1 << index));
        let tmr = Tmr {
            own: 1 << request.index,
            is_abort: matches!(function, Tmf::AbortTask(_)),
            has_aborted: false,
            victims: self
                .tmrs
                .0
                .iter()
                .fold(victims, |set, other| set & !other.own),
            released: None,
        };
        if self.tmrs.0.push(tmr, reserves_first()).is_err() {
            return self.finish_tmr(request, ResponseCode::Failed);
        }
        self.session
            .submit_tmr(request, function)
            .or_else(|request| {
                self.tmrs.0.pop();
                self.finish_tmr(request, ResponseCode::Failed)
            })
    }

    /// Ends a command that is on the wait list, or waits for a thread, and returns whether there was
    /// one. It gets no response. LIO would only mark the latter, and wait for its turn.
    fn abort_waiting(&mut self, lun: u64, tag: Tag, earlier: usize) -> bool {
        let is_victim = |task: &Task| (task.lun, task.tag) == (lun, tag);
        if let Some(ioctx) = self.wait_list.withdraw(earlier, |it| is_victim(&it.task)) {
            self.cancel(ioctx);
            self.send_list.credits().defer();
            return true;
        }
        let mut is_found = false;
        self.session.withdraw(|cmd| {
            let is_first = !is_found && is_victim(&cmd.task);
            if is_first {
                (cmd.kind, is_found) = (CmdKind::NoResponse(cmd.access()), true);
            }
            is_first
        });
        is_found
    }

    /// Answers a request that LIO does not have.
    fn finish_tmr(&mut self, request: Ioctx, code: ResponseCode) -> Result {
        let tag = self.discard(request);
        self.send_list.push_short(tag, ShortRsp::Code(code))
    }

    /// Queues the response of each request that LIO has released, together with all its victims.
    #[cold]
    pub(super) fn queue_tm_rsps(&mut self) -> Result {
        let is_due = |tmr: &Tmr| tmr.victims == 0 && tmr.released.is_some();
        while let Some(position) = self.tmrs.0.iter().position(is_due) {
            let tmr = self.tmrs.0.remove(position)?;
            let mut request = tmr.released.ok_or(EINVAL)?;
            if tmr.has_aborted {
                request.set_tmf_response(TmfResponse::Complete);
            }
            self.send_list.push_response(request)?;
        }
        Ok(())
    }
}
