// SPDX-License-Identifier: GPL-2.0

//! The requests of a channel that LIO has. They can outlast its connection.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    range_locks::RangeLocks,
    tmr::TmrList, //
};
use crate::{
    bindings::{
        lio::{
            CmdEvent,
            DeviceId,
            Outcome, //
        },
        scsi::{
            self,
            TaskAttribute,
            Tmf, //
        }, //
    },
    srpt::{
        backstore::{
            Busy,
            Waker, //
        },
        cmd::{
            data_in_len,
            pooled_bytes,
            Accepted,
            BackendPool,
            CmdKind,
            ExecutableCmd,
            ExecutableList,
            Ioctx,
            Session, //
        },
        nexus::{
            ChannelInfo,
            Fence, //
        },
        policy::count_map::{
            CountEntry,
            CountMap, //
        },
        proto::wire::Tag,
        stats::ChannelStats, //
    }, //
};

/// The fields are dropped in this order: the session waits for the commands, and the fence stands
/// until then.
pub(super) struct ChannelSession {
    /// Cleared for their backends, and not yet given to a thread.
    cmd: ExecutableList,
    pub(super) session: Session,
    pub(super) fence: Fence,
    pub(super) locks: RangeLocks,
    /// How many barriers each LUN has.
    barriers: CountMap<KVec<CountEntry>>,
    tmrs: TmrList,
    /// The capacity of their buffers from the pool.
    bytes: usize,
    stats: ChannelStats,
    backend_pool: Arc<BackendPool>,
    info: Arc<ChannelInfo>,
}

impl ChannelSession {
    pub(super) fn new(
        info: &Arc<ChannelInfo>,
        backend_pool: &Arc<BackendPool>,
        session: Session,
        fence: Fence,
        waker: Waker,
        credits: u32,
    ) -> Result<Self> {
        let room = KVec::from_elem(CountEntry::default(), credits as usize, GFP_KERNEL)?;
        Ok(Self {
            cmd: ExecutableList::new(),
            session,
            fence,
            locks: RangeLocks::new(info, waker),
            barriers: CountMap::new(room),
            tmrs: TmrList::default(),
            bytes: 0,
            stats: ChannelStats::new(&info.identity.acl_stats),
            backend_pool: backend_pool.clone(),
            info: info.clone(),
        })
    }

    /// Binds a request to the disk that its LUN leads to now, unless that has been done.
    #[inline(always)]
    pub(super) fn accept(&self, ioctx: &mut Ioctx) {
        if let Accepted::ByLio = ioctx.accepted {
            let lun_info = self.session.lun_info(ioctx.task.lun);
            ioctx.accepted = lun_info.map_or(Accepted::Unmapped, Accepted::For);
        }
    }

    /// See [`RangeLocks::lock`].
    #[inline(always)]
    pub(super) fn lock(&mut self, ioctx: &mut Ioctx, is_its_turn: bool) -> Result<bool, Busy> {
        self.locks.lock(&self.session, ioctx, is_its_turn)
    }

    /// A command that is ready at once is returned, and has to go through [`ChannelSession::acl_stats`].
    #[inline(always)]
    pub(super) fn submit(&mut self, mut command: Ioctx) -> Result<Option<ExecutableCmd>> {
        self.bytes = self.bytes.wrapping_add(pooled_bytes(&mut command));
        let task = command.task;
        if command.is_barrier {
            // There is room for as many LUNs as there are credits.
            let _ = self.barriers.add(task.lun, 1);
        }
        self.session.submit(command, &task).map_err(|_| EINVAL)
    }

    /// The same, but a command that is ready waits for [`ChannelSession::next_executable`].
    pub(super) fn submit_and_keep(&mut self, command: Ioctx) -> Result {
        if let Some(cmd) = self.submit(command)? {
            self.cmd.push_back(cmd);
        }
        Ok(())
    }

    /// Whether there is any reason why a command might have to wait for these, or for old channels.
    #[inline]
    pub(super) fn may_hold(&self) -> bool {
        self.fence.is_up() || !self.barriers.is_empty()
    }

    /// Whether a command for `backend` has to wait before LIO sees it.
    pub(super) fn holds(&mut self, command: &Ioctx, backend: DeviceId) -> bool {
        let lun = command.task.lun;
        let passes_barriers = matches!(command.kind, CmdKind::Tmr(_))
            || matches!(command.task.attribute, TaskAttribute::HeadOfQueue)
                && !backend.passes_through;
        let is_ordered = command.is_barrier && !backend.passes_through;
        !passes_barriers && self.barriers.get(lun) > 0
            || is_ordered && self.info.inflight.in_lio(lun, None) != 0
            || self.fence.holds(command.access(), backend.id as u64)
    }

    /// Fails if memory is short.
    pub(super) fn submit_tmf(&mut self, request: Ioctx, tmf: Tmf) -> Result {
        let task = request.task;
        self.tmrs.add(&request, tmf)?;
        let submitted = self.session.submit_tmf(request, task.tag, task.lun, tmf);
        submitted.map_err(|_| {
            self.tmrs.cancel_last();
            ENOMEM
        })
    }

    /// Ends one command with this tag that is waiting for a thread, and returns whether there was
    /// one. LIO would only mark it, and wait for its turn.
    pub(super) fn withdraw(&mut self, lun: u64, tag: Tag) -> bool {
        let mut is_found = false;
        let mut select = |cmd: &mut ExecutableCmd| {
            let is_ours = Arc::ptr_eq(&cmd.info, &self.info);
            let is_victim = !is_found && is_ours && (cmd.task.lun, cmd.task.tag) == (lun, tag);
            if is_victim {
                cmd.kind = CmdKind::Withdrawn(cmd.access());
                is_found = true;
            }
            is_victim
        };
        let mut victims = self.backend_pool.withdraw(&mut select);
        self.cmd.move_to(&mut victims, select);
        is_found
    }

    #[inline]
    pub(super) fn has_executable(&self) -> bool {
        !self.cmd.is_empty()
    }

    /// The next command that was put aside as ready. It has to go through [`ChannelSession::acl_stats`].
    #[inline]
    pub(super) fn next_executable(&mut self) -> Option<ExecutableCmd> {
        self.cmd.pop()
    }

    /// Makes a command the next one again.
    #[cold]
    pub(super) fn put_back(&mut self, cmd: ExecutableCmd) {
        self.cmd.push_front(cmd);
    }

    /// Notes what a command may change, before it can reach its backend.
    #[inline]
    pub(super) fn track_write(&mut self, cmd: &ExecutableCmd) {
        let (access, backend) = (cmd.access(), cmd.backend());
        let dirty_device = access.dirty_device(backend.id as u64, backend.passes_through);
        cmd.inflight.set_dirty_device(dirty_device);
    }

    /// The next request that LIO has finished. What is ready for a backend is put aside. `now` keeps
    /// the time for the next call, since the clock is dear.
    #[inline(always)]
    pub(super) fn next_finished(&mut self, now: &mut Option<u64>) -> Option<Ioctx> {
        loop {
            match self.session.take() {
                None if self.tmrs.is_empty() => return None,
                None => return self.tmrs.pop_due(),
                Some(CmdEvent::Executable(cmd)) => self.cmd.push_back(cmd),
                Some(CmdEvent::Released(mut ioctx)) => {
                    ioctx.range.unlock();
                    self.bytes = self.bytes.wrapping_sub(pooled_bytes(&mut ioctx));
                    ioctx.inflight.set_dirty_device(None);
                    if ioctx.is_barrier {
                        self.barriers.subtract(ioctx.task.lun, 1);
                    }
                    self.count(&ioctx, *now.get_or_insert_with(|| self.info.clock()));
                    if self.tmrs.is_empty() {
                        return Some(ioctx);
                    }
                    if let Some(command) = self.tmrs.finish(ioctx) {
                        return Some(command);
                    }
                }
            }
        }
    }

    /// Counts a request that LIO has finished.
    #[inline(always)]
    fn count(&mut self, ioctx: &Ioctx, now: u64) {
        if !ioctx.is_plain_success() && self.count_unusual(ioctx, now) {
            return;
        }
        let (read, written) = match data_in_len(ioctx) {
            Some(len) => (len.into(), 0),
            None if ioctx.is_write() && ioctx.status() == scsi::GOOD => (0, ioctx.len().into()),
            None => (0, 0),
        };
        let (lun, counters) = (ioctx.task.lun, &self.info.counters);
        counters.read_bytes.add(read);
        counters.written_bytes.add(written);
        if let Some(stats) = self
            .stats
            .stats(lun, || self.session.lun_info(lun).is_some())
        {
            stats.time(now.saturating_sub(ioctx.inflight.arrival()));
            stats.read_bytes.add(read);
            stats.written_bytes.add(written);
        }
    }

    /// Returns whether it is task management or a failure, which is all there is to count then.
    #[cold]
    fn count_unusual(&mut self, ioctx: &Ioctx, now: u64) -> bool {
        if matches!(ioctx.kind, CmdKind::Tmr(_)) {
            return true;
        }
        let has_failed = matches!(ioctx.outcome(), Outcome::Aborted)
            || scsi::is_failure(ioctx.status(), ioctx.sense());
        if has_failed {
            self.count_failure(ioctx, now);
        }
        has_failed
    }

    #[cold]
    pub(super) fn count_failure(&mut self, ioctx: &Ioctx, now: u64) {
        let lun = ioctx.task.lun;
        self.info.counters.failures.add(1);
        if let Some(stats) = self
            .stats
            .stats(lun, || self.session.lun_info(lun).is_some())
        {
            stats.time(now.saturating_sub(ioctx.inflight.arrival()));
            stats.failures.add(1);
        }
    }

    /// Once the channel is closing, ends the commands that wait for a thread.
    pub(super) fn abandon(&mut self) {
        self.locks.abandon();
        if !self.session.is_idle() {
            drop(
                self.backend_pool
                    .withdraw(|cmd| Arc::ptr_eq(&cmd.info, &self.info)),
            );
        }
    }

    /// Once the channel is closing, ends or frees all that LIO delivers, and tells later channels
    /// what is left. Returns the capacity of the buffers of that.
    pub(super) fn drain(&mut self) -> usize {
        loop {
            while self.next_finished(&mut None).is_some() {}
            if self.cmd.pop().is_none() && self.session.arm() {
                break;
            }
        }
        self.fence.report(self.info.inflight.dirty_devices());
        self.bytes
    }
}
