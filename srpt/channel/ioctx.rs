// SPDX-License-Identifier: GPL-2.0

//! What the driver keeps for one request, from its arrival until its response.

use core::mem;

use kernel::prelude::*;

use super::pool::{
    Pool,
    Shortage, //
};
use crate::{
    bindings::{
        lio::{
            self,
            FullStatus,
            Outcome,
            Registrant,
            Task,
            TaskAttribute,
            Tmf,
            TmfResponse, //
        },
        rdma::{
            DataBuffer,
            Payload, //
        }, //
    },
    srpt::proto::{
        acl::AclName,
        flaw::Flaw,
        request::{
            self,
            Data,
            Function,
            Table, //
        },
        reservation,
        response::{
            Residual,
            Response,
            ResponseCode, //
        },
        scsi::{
            self,
            Direction, //
        },
        transfer::{
            check_table,
            Descriptor,
            DESCRIPTOR_LEN, //
        },
        wire::Tag, //
    }, //
};

/// A [`SrptSendIoctx`] together with its `se_cmd`, its sense data and its data buffer. Whoever has
/// this value has the command, so there is no state field.
pub(super) type Command = lio::Command<SrptSendIoctx, Payload>;

/// The driver's own part of a command.
pub(super) struct SrptSendIoctx {
    pub(super) task: Task,
    /// `None` for a SCSI command.
    pub(super) tmf: Option<Tmf>,
    /// Where the data is in the initiator's memory. The room is kept for the next command.
    pub(super) descriptors: KVVec<Descriptor>,
}

impl FullStatus for SrptSendIoctx {
    type Descriptor = reservation::FullStatus;

    fn describe(registrant: &Registrant<'_>) -> Self::Descriptor {
        let initiator = AclName::parse(registrant.acl.to_bytes()).map(AclName::port_id);
        reservation::FullStatus::new(
            registrant.key,
            registrant.held,
            registrant.target_port,
            initiator.unwrap_or_default(),
        )
    }
}

impl From<kernel::alloc::AllocError> for Shortage {
    fn from(_: kernel::alloc::AllocError) -> Self {
        Self::Memory
    }
}

/// Whether LIO has to see the command in the order of arrival.
#[inline]
pub(super) fn is_ordered(attribute: request::TaskAttribute) -> bool {
    attribute != request::TaskAttribute::Simple
}

/// LIO's name for a function, and ours for tracing.
pub(super) fn translate(function: Function) -> (Option<Tmf>, &'static str) {
    match function {
        Function::AbortTask(tag) => (Some(Tmf::AbortTask(tag)), "abort_task"),
        Function::AbortTaskSet => (Some(Tmf::AbortTaskSet), "abort_task_set"),
        Function::ClearTaskSet => (Some(Tmf::ClearTaskSet), "clear_task_set"),
        Function::LunReset => (Some(Tmf::LunReset), "lun_reset"),
        Function::ClearAca => (Some(Tmf::ClearAca), "clear_aca"),
        Function::Unknown => (None, "unknown"),
    }
}

/// The answer to a command that LIO has finished.
#[inline]
pub(super) fn response(command: &Command) -> Response<'_> {
    match command.outcome() {
        Outcome::Status | Outcome::DataIn(_) => Response::Status {
            status: command.status(),
            sense: command.sense(),
            residual: command
                .residual()
                .zip(command.task.data)
                .map(|(residual, (way, _))| {
                    let direction = match way {
                        lio::Direction::In => Direction::In,
                        lio::Direction::Out => Direction::Out,
                    };
                    let residual = match residual {
                        lio::Residual::Underflow(count) => Residual::Underflow(count),
                        lio::Residual::Overflow(count) => Residual::Overflow(count),
                    };
                    (direction, residual)
                }),
        },
        Outcome::TaskManagement(response) => Response::Code(match response {
            TmfResponse::Complete => ResponseCode::Complete,
            TmfResponse::Rejected => ResponseCode::NotSupported,
            TmfResponse::Failed => ResponseCode::Failed,
        }),
        Outcome::Aborted if command.tmf.is_some() => Response::Code(ResponseCode::Failed),
        Outcome::Aborted => Response::bare(scsi::TASK_ABORTED),
    }
}

impl SrptSendIoctx {
    /// The length of the initiator's buffer.
    #[inline]
    pub(super) fn len(&self) -> u32 {
        self.task.data.map_or(0, |(_, len)| len)
    }

    #[inline]
    pub(super) fn is_write(&self) -> bool {
        matches!(self.task.data, Some((lio::Direction::Out, _)))
    }

    #[inline]
    pub(super) fn is_ordered(&self) -> bool {
        !matches!(self.task.attribute, TaskAttribute::Simple)
    }

    #[inline]
    fn add_descriptors(&mut self, table: &[u8]) -> Result<(), Shortage> {
        for descriptor in Descriptor::list(table) {
            self.descriptors.push(descriptor, GFP_KERNEL)?;
        }
        Ok(())
    }

    /// Takes the descriptors from the external table that has been read into `buffer`.
    pub(super) fn load_table(&mut self, buffer: &mut DataBuffer) -> Result<(), Flaw> {
        let len = self.descriptors.first().map_or(0, |table| table.len);
        self.descriptors.clear();
        for table in buffer.slices(len as usize) {
            // The room was reserved. A descriptor that got lost would fail the check below.
            let _ = self.add_descriptors(table);
        }
        check_table(self.descriptors.iter().copied(), self.len())
    }
}

/// A channel's idle commands and buffers. In a steady state, nothing is allocated.
pub(super) struct Stock {
    commands: KVec<Command>,
    pub(super) pool: Pool,
}

impl Stock {
    pub(super) fn new(pool: Pool) -> Self {
        Self {
            commands: KVec::new(),
            pool,
        }
    }

    #[inline]
    fn command(&mut self, task: Task, tmf: Option<Tmf>) -> Result<Command, Shortage> {
        let Some(mut command) = self.commands.pop() else {
            let descriptors = KVVec::new();
            return Command::new(SrptSendIoctx {
                task,
                tmf,
                descriptors,
            })
            .map_err(|_| Shortage::Memory);
        };
        command.task = task;
        command.tmf = tmf;
        command.descriptors.clear();
        Ok(command)
    }

    pub(super) fn task_management(
        &mut self,
        tag: Tag,
        lun: u64,
        tmf: Tmf,
    ) -> Result<Command, Shortage> {
        let task = Task {
            tag,
            lun,
            attribute: TaskAttribute::Simple,
            data: None,
        };
        self.command(task, Some(tmf))
    }

    /// Copies all that is needed out of `request`, and gets its memory. Immediate data is copied
    /// too, unless it is to be used `in_place`.
    ///
    /// If the descriptors are external, the command's only descriptor is that of their table, and
    /// a buffer for the table is returned with it.
    #[inline]
    pub(super) fn scsi_command(
        &mut self,
        tag: Tag,
        request: &request::Command<'_>,
        in_place: bool,
    ) -> Result<(Command, Option<DataBuffer>), Shortage> {
        let task = Task {
            tag,
            lun: request.lun,
            attribute: match request.attribute {
                request::TaskAttribute::Simple => TaskAttribute::Simple,
                request::TaskAttribute::HeadOfQueue => TaskAttribute::HeadOfQueue,
                request::TaskAttribute::Ordered => TaskAttribute::Ordered,
                request::TaskAttribute::Aca => TaskAttribute::Aca,
            },
            data: request.data.direction().map(|direction| match direction {
                Direction::In => (lio::Direction::In, request.data.len()),
                Direction::Out => (lio::Direction::Out, request.data.len()),
            }),
        };
        let mut command = self.command(task, None)?;
        command.set_cdb(request.cdb);
        match self.equip(&mut command, &request.data, in_place) {
            Ok(table) => Ok((command, table)),
            Err(shortage) => {
                self.recycle(command);
                Err(shortage)
            }
        }
    }

    #[inline]
    fn equip(
        &mut self,
        command: &mut Command,
        data: &Data<'_>,
        in_place: bool,
    ) -> Result<Option<DataBuffer>, Shortage> {
        match *data {
            Data::None => (),
            Data::Immediate { .. } if in_place => (),
            Data::Immediate { bytes, .. } => {
                let mut buffer = self.pool.take(data.len())?;
                let mut rest = bytes;
                for to in buffer.slices(bytes.len()) {
                    let (from, tail) = rest.split_at(to.len());
                    to.copy_from_slice(from);
                    rest = tail;
                }
                *command.buffer() = Payload::Pages(buffer);
            }
            Data::Remote { len, ref table, .. } => {
                *command.buffer() = Payload::Pages(self.pool.take(len)?);
                match *table {
                    Table::Inline(table) => command.add_descriptors(table)?,
                    Table::External(table) => {
                        command
                            .descriptors
                            .reserve(table.len as usize / DESCRIPTOR_LEN, GFP_KERNEL)?;
                        command.descriptors.push(table, GFP_KERNEL)?;
                        return self.pool.take(table.len).map(Some);
                    }
                }
            }
        }
        Ok(None)
    }

    /// Takes back a command, and its buffer if that is from the pool.
    #[inline]
    pub(super) fn recycle(&mut self, mut command: Command) {
        if let Payload::Pages(buffer) = mem::take(command.buffer()) {
            self.pool.put(buffer);
        }
        let _ = self.commands.push(command, GFP_KERNEL);
    }

    pub(super) fn free_idle_commands(&mut self) {
        self.commands.clear();
    }
}
