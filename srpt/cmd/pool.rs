// SPDX-License-Identifier: GPL-2.0

//! A channel's idle requests and buffers. In a steady state, nothing is allocated.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    buffer::{
        BufferError,
        BufferPool, //
    },
    ioctx::{
        Accepted,
        CmdKind,
        DescFormat,
        Ioctx,
        SrptSendIoctx, //
    }, //
};
use crate::{
    bindings::{
        kext::{
            memory::reserves_first,
            vec::QuickPush, //
        },
        lio::Task,
        rdma::{
            DataBuffer,
            Device,
            Payload, //
        },
        scsi::{
            Direction,
            TaskAttribute,
            Tmf, //
        }, //
    },
    srpt::{
        backstore::RangeLock,
        nexus::ChannelInfo,
        policy::fence::Access,
        proto::{
            block::BlockCommand,
            request::{
                self,
                Data,
                Table, //
            },
            transfer::DESCRIPTOR_LEN,
            wire::Tag, //
        }, //
    }, //
};

fn without_data(tag: Tag, lun: u64) -> Task {
    Task {
        tag,
        lun,
        attribute: TaskAttribute::Simple,
        data: None,
    }
}

pub(crate) struct CmdPool {
    info: Arc<ChannelInfo>,
    idle: KVec<Ioctx>,
    /// When the requests that are being admitted arrived, on the channel's clock.
    pub(crate) now: u64,
    pub(crate) buffers: BufferPool<Device>,
}

impl CmdPool {
    pub(crate) fn new(info: &Arc<ChannelInfo>, device: &Device) -> Result<Self> {
        Ok(Self {
            info: info.clone(),
            idle: KVec::new(),
            now: 0,
            buffers: BufferPool::new(device.clone(), info.shared.data_buffers.charge(0))?,
        })
    }

    #[inline(always)]
    fn ioctx(
        &mut self,
        task: Task,
        kind: CmdKind,
        block: BlockCommand,
    ) -> Result<Ioctx, BufferError> {
        let mut ioctx = self.idle.pop().map_or_else(|| self.allocate(), Ok)?;
        ioctx.inflight.start(task.lun, task.tag, self.now);
        ioctx.task = task;
        ioctx.kind = kind;
        ioctx.accepted = Accepted::ByLio;
        ioctx.is_barrier = false;
        ioctx.block = block;
        ioctx.loss = None;
        ioctx.descriptors.clear();
        ioctx.desc_format = DescFormat::Nothing;
        ioctx.charged_lun = None;
        Ok(ioctx)
    }

    #[cold]
    fn allocate(&self) -> Result<Ioctx, BufferError> {
        let own = |_| {
            Ok(SrptSendIoctx {
                info: self.info.clone(),
                inflight: self.info.inflight.claim().ok_or(ENOMEM)?,
                task: without_data(0, 0),
                kind: CmdKind::Scsi(Access::None),
                accepted: Accepted::ByLio,
                is_barrier: false,
                block: BlockCommand::default(),
                range: RangeLock::new(),
                loss: None,
                descriptors: KVVec::new(),
                desc_format: DescFormat::Nothing,
                charged_lun: None,
                serial: 0,
            })
        };
        Ioctx::table(1, own)
            .ok()
            .and_then(|mut it| it.pop())
            .ok_or(BufferError::Memory)
    }

    pub(crate) fn task_management(
        &mut self,
        tag: Tag,
        lun: u64,
        tmf: Tmf,
    ) -> Result<Ioctx, BufferError> {
        self.ioctx(
            without_data(tag, lun),
            CmdKind::Tmr(tmf),
            BlockCommand::default(),
        )
    }

    /// Copies all that is needed out of `request`. Immediate data is copied too, unless it is to be
    /// used `in_place`. This never has to wait.
    #[inline(always)]
    pub(crate) fn command(
        &mut self,
        task: Task,
        request: &request::Command<'_>,
        in_place: bool,
    ) -> Result<Ioctx, BufferError> {
        let has_data_out = matches!(task.data, Some((Direction::Out, _)));
        let kind = CmdKind::Scsi(Access::of(request.opcode(), has_data_out));
        let mut ioctx = self.ioctx(task, kind, BlockCommand::parse(request.cdb))?;
        ioctx.set_cdb(request.cdb);

        match request.data {
            Data::None => (),
            Data::Immediate { .. } if in_place => (),
            Data::Immediate { bytes, .. } => {
                let mut buffer = self.buffers.take(request.data.len(), None, true)?;
                let mut rest = bytes;
                for to in buffer.slices(bytes.len()) {
                    let (from, tail) = rest.split_at(to.len());
                    to.copy_from_slice(from);
                    rest = tail;
                }
                ioctx.buffer().set(Payload::Pages(buffer));
            }
            Data::Remote { ref table, .. } => {
                match *table {
                    Table::Inline(table) => {
                        ioctx.desc_format = DescFormat::Data;
                        ioctx.add_descriptors(table)?;
                    }
                    Table::External(table) => {
                        ioctx.desc_format = DescFormat::Table;
                        ioctx.descriptors.push(table, reserves_first())?;
                    }
                }
                ioctx.charged_lun =
                    (ioctx.buffer_len() as usize > PAGE_SIZE).then_some(request.lun);
            }
        }
        Ok(ioctx)
    }

    /// Gives a request the buffer for data that is in the initiator's memory.
    #[inline(always)]
    pub(crate) fn alloc_data(
        &mut self,
        ioctx: &mut Ioctx,
        lun_is_mapped: bool,
    ) -> Result<(), BufferError> {
        if ioctx.desc_format != DescFormat::Nothing {
            let buffer = self
                .buffers
                .take(ioctx.buffer_len(), ioctx.charged_lun, lun_is_mapped)?;
            ioctx.buffer().set(Payload::Pages(buffer));
        }
        Ok(())
    }

    /// A buffer for the external table of a request, which gets room for the descriptors in that.
    pub(crate) fn table_buffer(&mut self, ioctx: &mut Ioctx) -> Result<DataBuffer, BufferError> {
        let count = ioctx.table_len() as usize / DESCRIPTOR_LEN;
        ioctx.descriptors.reserve(count, reserves_first())?;
        self.buffers.take(ioctx.table_len(), None, true)
    }

    /// Takes back a request, and its buffer if that is from the pool.
    #[inline(always)]
    pub(crate) fn recycle(&mut self, mut ioctx: Ioctx) {
        ioctx.inflight.end();
        match ioctx.buffer().take_pages() {
            Some(buffer) => self.buffers.put(buffer, ioctx.charged_lun),
            None => ioctx.buffer().set(Payload::None),
        }
        if ioctx.descriptors.capacity() * DESCRIPTOR_LEN > PAGE_SIZE {
            ioctx.descriptors = KVVec::new();
        }
        let _ = self.idle.quick_push(ioctx, reserves_first());
    }

    pub(crate) fn free_idle_requests(&mut self) {
        self.idle.clear();
    }
}
