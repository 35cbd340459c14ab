// SPDX-License-Identifier: GPL-2.0

//! A channel's free commands. There is one for each credit, and all are made at the login.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    buffer::BufferPool,
    ioctx::{
        CmdKind,
        DescFormat,
        Ioctx,
        LunBinding,
        SrptSendIoctx, //
    }, //
};
use crate::{
    bindings::{
        lio::Task,
        rdma::Payload,
        scsi::{
            Direction,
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
                Command,
                Data, //
            },
            transfer::DESCRIPTOR_LEN,
            wire::Tag, //
        }, //
    }, //
};

pub(crate) struct CmdPool(KVVec<Ioctx>);

impl CmdPool {
    pub(crate) fn new(info: &Arc<ChannelInfo>, credits: u32) -> Result<Self> {
        let ioctx = |index| {
            Ok(SrptSendIoctx {
                info: info.clone(),
                index: index as u32,
                inflight: info.inflight.slot(index).ok_or(EINVAL)?,
                task: Task::without_data(0, 0),
                kind: CmdKind::Scsi(Access::None),
                binding: LunBinding::ByLio,
                is_barrier: false,
                block: BlockCommand::default(),
                range: RangeLock::new(),
                permit: None,
                loss: None,
                descriptors: KVVec::new(),
                desc_format: DescFormat::None,
                charged_lun: None,
            })
        };
        Ioctx::table(credits as usize, ioctx).map(Self)
    }

    #[inline(always)]
    fn get(&mut self, task: Task, kind: CmdKind, block: BlockCommand, now: u64) -> Option<Ioctx> {
        let mut ioctx = self.0.pop()?;
        ioctx.inflight.start(task.lun, now);
        ioctx.task = task;
        ioctx.kind = kind;
        ioctx.binding = LunBinding::ByLio;
        ioctx.is_barrier = false;
        ioctx.block = block;
        ioctx.loss = None;
        ioctx.descriptors.clear();
        ioctx.desc_format = DescFormat::None;
        ioctx.charged_lun = None;
        Some(ioctx)
    }

    pub(crate) fn get_tmr(&mut self, tag: Tag, lun: u64, function: Tmf, now: u64) -> Option<Ioctx> {
        let (task, kind) = (Task::without_data(tag, lun), CmdKind::Tmr(function));
        self.get(task, kind, BlockCommand::default(), now)
    }

    /// Copies all that is needed out of `request`, which arrived at `now`. Immediate data is copied
    /// only if there are `buffers`. This never waits, and fails if memory is short.
    #[inline(always)]
    pub(crate) fn get_command(
        &mut self,
        task: Task,
        request: &Command<'_>,
        buffers: Option<&mut BufferPool>,
        now: u64,
    ) -> Option<Ioctx> {
        let has_data_out = matches!(task.data, Some((Direction::Out, _)));
        let kind = CmdKind::Scsi(Access::of(request.opcode(), has_data_out));
        let mut ioctx = self.get(task, kind, BlockCommand::parse(request.cdb), now)?;
        ioctx.set_cdb(request.cdb);

        let result = match (&request.data, buffers) {
            (Data::None, _) | (Data::Immediate { .. }, None) => Ok(()),
            (Data::Immediate { bytes, .. }, Some(buffers)) => {
                let buffer = buffers.copy_of(bytes);
                buffer.map(|buffer| ioctx.buffer().set(Payload::Pages(buffer)))
            }
            (Data::Remote { table, .. }, _) => ioctx.set_descriptors(table),
        };
        if result.is_err() {
            self.put_empty(ioctx);
            return None;
        }
        Some(ioctx)
    }

    /// Takes back a command, and gives its buffer to `buffers` if it has one from there.
    #[inline(always)]
    pub(crate) fn put(&mut self, mut ioctx: Ioctx, buffers: &mut BufferPool) {
        match ioctx.buffer().take_pages() {
            Some(buffer) => buffers.put(buffer, ioctx.charged_lun),
            None => ioctx.buffer().set(Payload::None),
        }
        self.put_empty(ioctx);
    }

    /// Whether [`CmdPool::put_empty`] would free no memory of `ioctx`.
    #[inline(always)]
    pub(crate) fn keeps_all_of(ioctx: &Ioctx) -> bool {
        ioctx.descriptors.capacity() <= PAGE_SIZE / DESCRIPTOR_LEN
    }

    /// Takes back a command that has no buffer.
    #[inline(always)]
    pub(crate) fn put_empty(&mut self, mut ioctx: Ioctx) {
        ioctx.inflight.end();
        if !Self::keeps_all_of(&ioctx) {
            ioctx.descriptors = KVVec::new();
        }
        // The vector had room for all of them.
        let _ = self.0.push_within_capacity(ioctx);
    }

    /// Frees what the free commands keep for their next use.
    pub(crate) fn trim(&mut self) {
        for ioctx in &mut self.0 {
            (ioctx.descriptors, ioctx.range) = (KVVec::new(), RangeLock::new());
        }
    }
}
