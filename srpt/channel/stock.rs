// SPDX-License-Identifier: GPL-2.0

//! A channel's idle requests and buffers. In a steady state, nothing is allocated.

use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
};

use super::{
    ioctx::{
        Accepted,
        Described,
        Ioctx,
        Purpose,
        SrptSendIoctx, //
    },
    pool::{
        Pool,
        Shortage, //
    },
    status::Status, //
};
use crate::{
    bindings::{
        kext::{
            memory::reserves_first,
            vec::QuickPush, //
        },
        lio::{
            Direction,
            Task,
            TaskAttribute,
            Tmf, //
        },
        rdma::{
            DataBuffer,
            Device,
            Payload, //
        }, //
    },
    srpt::{
        backstore::RangeLock,
        proto::{
            block::BlockCommand,
            request::{
                self,
                Data,
                Table, //
            },
            transfer::DESCRIPTOR_LEN,
            wire::Tag, //
        },
        rules::fence::Access, //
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

pub(super) struct Stock {
    channel: Arc<Status>,
    idle: KVec<Ioctx>,
    /// When the requests that are being admitted arrived, on the channel's clock.
    pub(super) now: u64,
    pub(super) pool: Pool<Device>,
}

impl Stock {
    pub(super) fn new(channel: &Arc<Status>, device: &Device) -> Result<Self> {
        Ok(Self {
            channel: channel.clone(),
            idle: KVec::new(),
            now: 0,
            pool: Pool::new(device.clone(), channel.shared.data_buffers.share(0))?,
        })
    }

    #[inline(always)]
    fn ioctx(
        &mut self,
        task: Task,
        purpose: Purpose,
        block: BlockCommand,
    ) -> Result<Ioctx, Shortage> {
        let mut ioctx = self.idle.pop().map_or_else(|| self.allocate(), Ok)?;
        ioctx.flight.start(task.lun, task.tag, self.now);
        ioctx.task = task;
        ioctx.purpose = purpose;
        ioctx.accepted = Accepted::ByLio;
        ioctx.is_barrier = false;
        ioctx.block = block;
        ioctx.loss = None;
        ioctx.descriptors.clear();
        ioctx.described = Described::Nothing;
        ioctx.account = None;
        Ok(ioctx)
    }

    #[cold]
    fn allocate(&self) -> Result<Ioctx, Shortage> {
        let own = SrptSendIoctx {
            channel: self.channel.clone(),
            flight: self.channel.flights.claim().ok_or(Shortage::Memory)?,
            task: without_data(0, 0),
            purpose: Purpose::Command(Access::None),
            accepted: Accepted::ByLio,
            is_barrier: false,
            block: BlockCommand::default(),
            range: RangeLock::new(),
            loss: None,
            descriptors: KVVec::new(),
            described: Described::Nothing,
            account: None,
            serial: 0,
        };
        Ioctx::new(own, reserves_first()).map_err(|_| Shortage::Memory)
    }

    pub(super) fn task_management(
        &mut self,
        tag: Tag,
        lun: u64,
        tmf: Tmf,
    ) -> Result<Ioctx, Shortage> {
        self.ioctx(
            without_data(tag, lun),
            Purpose::Management(tmf),
            BlockCommand::default(),
        )
    }

    /// Copies all that is needed out of `request`. Immediate data is copied too, unless it is to be
    /// used `in_place`. This never has to wait.
    #[inline(always)]
    pub(super) fn command(
        &mut self,
        task: Task,
        request: &request::Command<'_>,
        in_place: bool,
    ) -> Result<Ioctx, Shortage> {
        let has_data_out = matches!(task.data, Some((Direction::Out, _)));
        let purpose = Purpose::Command(Access::of(request.opcode(), has_data_out));
        let mut ioctx = self.ioctx(task, purpose, BlockCommand::parse(request.cdb))?;
        ioctx.set_cdb(request.cdb);

        match request.data {
            Data::None => (),
            Data::Immediate { .. } if in_place => (),
            Data::Immediate { bytes, .. } => {
                let mut buffer = self.pool.take(request.data.len(), None, true)?;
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
                        ioctx.described = Described::Data;
                        ioctx.add_descriptors(table)?;
                    }
                    Table::External(table) => {
                        ioctx.described = Described::Table;
                        ioctx.descriptors.push(table, reserves_first())?;
                    }
                }
                ioctx.account = (ioctx.buffer_len() as usize > PAGE_SIZE).then_some(request.lun);
            }
        }
        Ok(ioctx)
    }

    /// Gives a request the buffer for data that is in the initiator's memory.
    #[inline(always)]
    pub(super) fn equip(
        &mut self,
        ioctx: &mut Ioctx,
        is_vouched_for: bool,
    ) -> Result<(), Shortage> {
        if ioctx.described != Described::Nothing {
            let buffer = self
                .pool
                .take(ioctx.buffer_len(), ioctx.account, is_vouched_for)?;
            ioctx.buffer().set(Payload::Pages(buffer));
        }
        Ok(())
    }

    /// A buffer for the external table of a request, which gets room for the descriptors in that.
    pub(super) fn table_buffer(&mut self, ioctx: &mut Ioctx) -> Result<DataBuffer, Shortage> {
        let count = ioctx.table_len() as usize / DESCRIPTOR_LEN;
        ioctx.descriptors.reserve(count, reserves_first())?;
        self.pool.take(ioctx.table_len(), None, true)
    }

    /// Takes back a request, and its buffer if that is from the pool.
    #[inline(always)]
    pub(super) fn recycle(&mut self, mut ioctx: Ioctx) {
        ioctx.flight.end();
        match ioctx.buffer().take_pages() {
            Some(buffer) => self.pool.put(buffer, ioctx.account),
            None => ioctx.buffer().set(Payload::None),
        }
        if ioctx.descriptors.capacity() * DESCRIPTOR_LEN > PAGE_SIZE {
            ioctx.descriptors = KVVec::new();
        }
        let _ = self.idle.quick_push(ioctx, reserves_first());
    }

    pub(super) fn free_idle_requests(&mut self) {
        self.idle.clear();
    }
}
