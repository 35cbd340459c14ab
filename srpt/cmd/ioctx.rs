// SPDX-License-Identifier: GPL-2.0

//! What the driver keeps for one command or task management request, from its arrival until its
//! response.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::buffer::{
    BufferError,
    ChargedLun, //
};
use crate::{
    bindings::{
        kext::memory::reserves_first,
        lio::{
            self,
            LunInfo,
            Outcome,
            SeCmd,
            SeDeviceId,
            Task,
            TmfResponse, //
        },
        rdma::{
            DataBuffer,
            Payload, //
        },
        scsi::{
            self,
            Direction,
            TaskAttribute,
            Tmf, //
        }, //
    },
    srpt::{
        backstore::{
            Loss,
            RangeLock, //
        },
        host::DepthPermit,
        nexus::ChannelInfo,
        policy::fence::Access,
        proto::{
            block::BlockCommand,
            error::ParseError,
            request::Table,
            response::{
                Response,
                ResponseCode, //
            },
            transfer::{
                check_table,
                Descriptor,
                DESCRIPTOR_LEN, //
            }, //
        },
        stats::InflightSlot, //
    }, //
};

/// A [`SrptSendIoctx`] together with its `se_cmd`, its sense data and its data buffer. It moves
/// from one owner to the next.
pub(crate) type Ioctx = SeCmd<SrptSendIoctx, Payload>;
/// An [`Ioctx`] while LIO has it, and waits for the driver to call the backend.
pub(crate) type ExecutableCmd = lio::ExecutableCmd<SrptSendIoctx, Payload>;
pub(crate) type ExecutableList = lio::ExecutableList<SrptSendIoctx, Payload>;
pub(crate) type Session = lio::Session<SrptSendIoctx, Payload>;

/// What a request's LUN led to on its arrival. The request goes to no other disk.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum LunBinding {
    /// It goes to LIO at once, which looks the LUN up.
    ByLio,
    Unmapped,
    To(LunInfo),
}

impl LunBinding {
    #[inline(always)]
    pub(crate) fn allows(&self, backend: SeDeviceId) -> bool {
        match self {
            Self::ByLio => true,
            Self::Unmapped => false,
            Self::To(lun_info) => lun_info.backend.id == backend.id,
        }
    }

    pub(crate) fn lun_info(&self) -> Option<LunInfo> {
        match *self {
            Self::To(lun_info) => Some(lun_info),
            Self::ByLio | Self::Unmapped => None,
        }
    }
}

/// What kind of request it is.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum CmdKind {
    Scsi(Access),
    Tmr(Tmf),
    /// A command that an ABORT TASK of its own channel has ended. One that anything else aborts stays
    /// `Scsi`, and is answered with TASK ABORTED.
    NoResponse(Access),
}

/// What [`SrptSendIoctx::descriptors`] holds.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DescFormat {
    /// Nothing: the command has no data, or immediate data.
    None,
    /// The descriptors of the data, from `SRP_DATA_DESC_DIRECT` or `SRP_DATA_DESC_INDIRECT`.
    List,
    /// One descriptor, of a table that the `SRP_CMD` had no room for.
    ExternalTable,
}

/// The driver's own part of a command.
pub(crate) struct SrptSendIoctx {
    pub(crate) info: Arc<ChannelInfo>,
    /// Its place among the channel's commands, like `se_cmd::map_tag`. It is less than the credits.
    pub(crate) index: u32,
    pub(crate) inflight: InflightSlot,
    pub(crate) task: Task,
    pub(crate) kind: CmdKind,
    pub(crate) binding: LunBinding,
    /// Whether later commands of its LUN wait until it has ended.
    pub(crate) is_barrier: bool,
    pub(crate) block: BlockCommand,
    pub(crate) range: RangeLock,
    /// Only if its host has a limit on depth.
    pub(crate) permit: Option<DepthPermit>,
    /// The loss of cached writes that its status reports.
    pub(crate) loss: Option<Loss>,
    /// Where things are in the initiator's memory. The room is kept for the next request.
    pub(crate) descriptors: KVVec<Descriptor>,
    pub(crate) desc_format: DescFormat,
    /// The LUN that its buffer is charged to, if that is from the [`super::BufferPool`].
    pub(crate) charged_lun: ChargedLun,
}

/// The answer to a command that LIO has finished.
#[inline]
pub(crate) fn srp_response(command: &Ioctx) -> Response<'_> {
    match command.outcome() {
        Outcome::Status | Outcome::DataIn(_) => Response::Status {
            status: command.status(),
            sense: command.sense(),
            residual: (command.task.data.map(|(direction, _)| direction)).zip(command.residual()),
        },
        Outcome::TaskManagement(response) => Response::Code(match response {
            TmfResponse::Complete => ResponseCode::Complete,
            TmfResponse::Rejected => ResponseCode::NotSupported,
            TmfResponse::Failed => ResponseCode::Failed,
        }),
        Outcome::Aborted if matches!(command.kind, CmdKind::Tmr(_)) => {
            Response::Code(ResponseCode::Failed)
        }
        Outcome::Aborted => Response::bare(scsi::TASK_ABORTED),
    }
}

/// How many bytes a command that LIO has released has for the initiator. That can be fewer than its
/// buffer holds, and the rest must not leave the target.
#[inline]
pub(crate) fn data_in_len(ioctx: &Ioctx) -> u32 {
    let Outcome::DataIn(len) = ioctx.outcome() else {
        return 0;
    };
    match ioctx.task.data {
        Some((Direction::In, room)) => len.min(room),
        _ => 0,
    }
}

/// The [`data_in_len`] of a command that has ended with GOOD, and neither sense data nor a residual.
#[inline(always)]
pub(crate) fn plain_success(ioctx: &Ioctx) -> Option<u32> {
    ioctx.is_plain_success().then(|| data_in_len(ioctx))
}

/// The capacity of the buffer that a request has from the pool.
#[inline]
pub(crate) fn pooled_bytes(ioctx: &mut Ioctx) -> usize {
    match ioctx.buffer() {
        Payload::Pages(buffer) => buffer.capacity(),
        _ => 0,
    }
}

impl SrptSendIoctx {
    /// The length of the initiator's buffer.
    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.task.data.map_or(0, |(_, len)| len)
    }

    #[inline]
    pub(crate) fn is_write(&self) -> bool {
        matches!(self.task.data, Some((Direction::Out, _)))
    }

    #[inline]
    pub(crate) fn access(&self) -> Access {
        match self.kind {
            CmdKind::Scsi(access) | CmdKind::NoResponse(access) => access,
            CmdKind::Tmr(_) => Access::None,
        }
    }

    #[inline(always)]
    pub(crate) fn release_permit(&mut self) {
        if self.permit.is_some() {
            self.permit = None;
        }
    }

    /// Whether it would be a barrier on some kind of device.
    #[inline]
    pub(crate) fn may_be_barrier(&self) -> bool {
        self.access() == Access::Reserve || matches!(self.task.attribute, TaskAttribute::Ordered)
    }

    /// Whether something has to be read from the initiator before LIO can have the request.
    #[inline]
    pub(crate) fn needs_rdma_read(&self) -> bool {
        match self.desc_format {
            DescFormat::None => false,
            DescFormat::List => self.is_write(),
            DescFormat::ExternalTable => true,
        }
    }

    /// How large a buffer the request takes. It is at least as large as an external table, so that
    /// the limits on buffers bound the memory for descriptors too.
    #[inline]
    pub(crate) fn buffer_len(&self) -> u32 {
        match self.desc_format {
            DescFormat::ExternalTable => self.len().max(self.table_len()),
            DescFormat::None | DescFormat::List => self.len(),
        }
    }

    /// The length of the external table, while that is [`DescFormat::ExternalTable`].
    pub(crate) fn table_len(&self) -> u32 {
        self.descriptors.first().map_or(0, |table| table.len)
    }

    /// Copies the descriptors of an `SRP_CMD`, and decides whether its buffer is charged to its LUN.
    #[inline(always)]
    pub(super) fn set_descriptors(&mut self, table: &Table<'_>) -> Result<(), BufferError> {
        match *table {
            Table::Inline(table) => {
                self.desc_format = DescFormat::List;
                match <&[u8; DESCRIPTOR_LEN]>::try_from(table) {
                    // The usual length, without a loop.
                    Ok(table) => self.add_descriptors(table)?,
                    Err(_) => self.add_many_descriptors(table)?,
                }
            }
            Table::External(table) => {
                self.desc_format = DescFormat::ExternalTable;
                self.descriptors.push(table, reserves_first())?;
            }
        }
        self.charged_lun = (self.buffer_len() as usize > PAGE_SIZE).then_some(self.task.lun);
        Ok(())
    }

    #[inline(always)]
    fn add_descriptors(&mut self, table: &[u8]) -> Result<(), BufferError> {
        for descriptor in Descriptor::list(table) {
            if self.descriptors.push_within_capacity(descriptor).is_err() {
                self.descriptors.push(descriptor, reserves_first())?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn add_many_descriptors(&mut self, table: &[u8]) -> Result<(), BufferError> {
        self.add_descriptors(table)
    }

    /// Takes the descriptors from the external table that has been read into `buffer`.
    pub(crate) fn load_table(&mut self, buffer: &mut DataBuffer) -> Result<(), ParseError> {
        let len = self.table_len();
        self.descriptors.clear();
        self.desc_format = DescFormat::List;
        for table in buffer.slices(len as usize) {
            // The room was reserved. A descriptor that got lost would fail the check below.
            let _ = self.add_many_descriptors(table);
        }
        check_table(self.descriptors.iter().copied(), self.len())
    }
}
