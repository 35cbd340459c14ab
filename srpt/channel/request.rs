// SPDX-License-Identifier: GPL-2.0

//! A new request, from its receive buffer to LIO or to the wait list.

use kernel::prelude::*;

use super::{
    queue::{
        Queue,
        Step, //
    },
    send::ShortRsp, //
};
use crate::{
    bindings::{
        lio::Task,
        module::trace,
        rdma::Payload,
        scsi::cdb, //
    },
    srpt::{
        backstore::Busy,
        cmd::{
            CmdPool,
            DescFormat,
            Ioctx, //
        },
        nexus::{
            ChannelInfo,
            CloseReason, //
        },
        proto::{
            block::Operation,
            error::ParseError,
            request::{
                Command,
                Data,
                Request, //
            },
            response::ResponseCode,
            wire::Tag, //
        }, //
    }, //
};

#[inline(always)]
fn task_of(tag: Tag, request: &Command<'_>) -> Task {
    Task {
        tag,
        lun: request.lun,
        attribute: request.attribute,
        data: request.data.direction().map(|it| (it, request.data.len())),
    }
}

#[inline(always)]
fn count_command(info: &ChannelInfo, tag: Tag, request: &Command<'_>) {
    trace::command(
        info.id,
        tag,
        request.lun,
        request.opcode(),
        request.data.len(),
    );
    info.counters.commands.add(1);
}

/// `None` if `request` may have to be refused.
#[inline(always)]
fn usual_command(
    cmds: &mut CmdPool,
    info: &ChannelInfo,
    now: u64,
    (tag, request): (Tag, Command<'_>),
) -> Option<Ioctx> {
    if cdb::contradicts_a_disk(request.cdb, request.data.direction()?) {
        return None;
    }
    let ioctx = cmds.get_command(task_of(tag, &request), &request, None, now)?;
    count_command(info, tag, &request);
    Some(ioctx)
}

impl Queue {
    /// Parses the oldest received IU, and submits its command or puts that on the wait list.
    #[inline]
    pub(super) fn handle_iu(&mut self) -> Result<Step, CloseReason> {
        if self.qp.backlog() == 0 {
            return Ok(Step::Idle);
        }
        let ioctx = match self.take_usual_command() {
            Some(ioctx) => Some(ioctx),
            None => self.take_request()?,
        };
        match ioctx {
            Some(ioctx) => self.start_command(ioctx),
            None => Ok(Step::Progress),
        }
    }

    /// [`Queue::take_request`] for a read with one descriptor, or a write whose immediate data is in
    /// pages of its own. It leaves any other IU where it is.
    #[inline(always)]
    fn take_usual_command(&mut self) -> Option<Ioctx> {
        let (cmds, info, now) = (&mut self.cmds, &self.info, self.now);
        let message = self.qp.message()?;
        if let Some(iu) = message.whole() {
            let ioctx = usual_command(cmds, info, now, Command::parse_direct_in(iu)?)?;
            self.qp.release_message();
            return Some(ioctx);
        }
        let (head, tail) = message.split()?;
        let request = Command::parse_immediate(head, tail)?;
        let in_place = (head.len(), request.1.data.len() as usize);
        let mut ioctx = usual_command(cmds, info, now, request)?;
        self.release_iu(&mut ioctx, Some(in_place));
        Some(ioctx)
    }

    /// Releases the oldest received IU, and returns its command if it is a good one. Any other
    /// request has been dealt with.
    #[inline(never)]
    fn take_request(&mut self) -> Result<Option<Ioctx>, CloseReason> {
        let message = self.qp.message().ok_or(EINVAL)?;
        let iu = message
            .whole()
            .or_else(|| message.gather(&mut self.gathered));
        let (tag, request) = match Request::parse(iu.ok_or(EINVAL)?, self.immediate_offset) {
            Request::Command(tag, request) => (tag, request),
            Request::TaskManagement(tag, request) => {
                self.qp.release_message();
                self.handle_tsk_mgmt(tag, request)?;
                return Ok(None);
            }
            Request::BadCommand(tag, error) => {
                return self.reject(tag, error, ShortRsp::BadCommand)
            }
            Request::BadRequest(tag, error) => {
                return self.reject(tag, error, ShortRsp::Code(ResponseCode::InvalidFields))
            }
            Request::Logout => return Err(CloseReason::Logout),
            Request::Runt => return Err(CloseReason::Runt),
        };
        let task = task_of(tag, &request);
        if self.session.is_wrong_direction(&task, request.cdb) {
            return self.reject(tag, ParseError::WrongDirection, ShortRsp::BadCommand);
        }
        count_command(&self.info, tag, &request);

        let in_place = match request.data {
            Data::Immediate { offset, bytes } => Some((offset, bytes.len())),
            _ => None,
        };
        let in_place = in_place.filter(|&(offset, len)| self.qp.can_keep(offset, len));
        let buffers = in_place.is_none().then_some(&mut self.buffers);
        let Some(mut ioctx) = self.cmds.get_command(task, &request, buffers, self.now) else {
            self.qp.release_message();
            self.respond_busy(tag)?;
            return Ok(None);
        };
        self.release_iu(&mut ioctx, in_place);
        Ok(Some(ioctx))
    }

    /// Releases the oldest received IU. Immediate data that stays `in_place`, at this offset and of this
    /// length, becomes the buffer of `ioctx`.
    #[inline(always)]
    fn release_iu(&mut self, ioctx: &mut Ioctx, in_place: Option<(usize, usize)>) {
        match in_place.and_then(|(offset, len)| self.qp.keep_message(offset, len)) {
            Some(data) => ioctx.buffer().set(Payload::Immediate(data)),
            None => self.qp.release_message(),
        }
    }

    #[inline(always)]
    fn start_command(&mut self, mut ioctx: Ioctx) -> Result<Step, CloseReason> {
        if self.must_screen {
            match self.screen(ioctx)? {
                Some(passed) => ioctx = passed,
                None => return Ok(Step::Progress),
            }
        }

        // Most commands have nothing to wait for.
        let mut can_submit_now = self.wait_list.is_empty()
            && !self.session.may_have_to_wait()
            && !ioctx.needs_rdma_read()
            && !ioctx.may_be_barrier();
        if can_submit_now && ioctx.block.operation != Operation::ReadOrOther {
            self.session.bind_lun(&mut ioctx);
            // Other channels wait for a command that has its range lock, so it must not lack memory.
            can_submit_now = ioctx.desc_format == DescFormat::None
                && match self.session.lock_range(&mut ioctx, true) {
                    Ok(is_locked) => is_locked,
                    Err(Busy) => {
                        return Ok(self.fail_range_lock(ioctx).map(|()| Step::Progress)?)
                    }
                };
        }
        if can_submit_now && self.buffers.alloc_data(&mut ioctx, false).is_ok() {
            return Ok(self
                .session
                .submit(ioctx)?
                .map_or(Step::Progress, Step::Execute));
        }
        self.add_to_wait_list(ioctx)?;
        Ok(Step::Progress)
    }

    /// Returns a new command, unless that reports a unit attention or is subject to a limit.
    #[cold]
    fn screen(&mut self, ioctx: Ioctx) -> Result<Option<Ioctx>> {
        if self.session.take_attention(&ioctx) {
            self.must_screen = self.throttle.is_on() || self.session.has_attentions();
            let tag = self.discard(ioctx);
            self.send_list.push_short(tag, ShortRsp::NewCapacity)?;
        } else if self.throttle.is_on() {
            self.add_to_wait_list(ioctx)?;
        } else {
            return Ok(Some(ioctx));
        }
        Ok(None)
    }

    /// Answers the oldest received IU, which is malformed.
    #[cold]
    fn reject(
        &mut self,
        tag: Tag,
        error: ParseError,
        rsp: ShortRsp,
    ) -> Result<Option<Ioctx>, CloseReason> {
        self.qp.release_message();
        self.report(error);
        self.send_list.push_short(tag, rsp)?;
        Ok(None)
    }
}
