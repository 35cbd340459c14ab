// SPDX-License-Identifier: GPL-2.0

//! A channel's session with LIO, and the commands that LIO has. These can outlast the queue pair.

use core::mem;

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    attention::Attentions,
    range_locks::RangeLocks, //
};
use crate::{
    bindings::{
        lio::{
            CmdEvent,
            LunInfo,
            Outcome,
            SeDeviceId,
            Task, //
        },
        scsi::{
            self,
            cdb,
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
            plain_success,
            pooled_bytes,
            BackendPool,
            CmdKind,
            ExecutableCmd,
            ExecutableList,
            Ioctx,
            LunBinding,
            Session, //
        },
        nexus::{
            ChannelInfo,
            Fence, //
        },
        policy::{
            count_map::{
                CountEntry,
                CountMap, //
            },
            fence::Access, //
        },
        proto::wire::Tag,
        stats::ChannelStats, //
    }, //
};

/// What is known of a command or a task management request while LIO has it.
#[derive(Clone, Copy)]
struct Submitted {
    lun: u64,
    tag: Tag,
    /// The device that it may change, once it can reach its backend.
    dirty_device: Option<u64>,
}

/// Commands of one LUN that have arrived and ended together, and are not in the statistics yet.
#[derive(Default)]
struct Batch {
    lun: u64,
    arrival: u64,
    commands: u64,
    read: u64,
    written: u64,
}

/// The fields are dropped in this order: `se_sess` waits for the commands, and `fence` stays until
/// then.
pub(super) struct ChannelSession {
    /// Cleared for their backends, and not yet given to a thread.
    executable: ExecutableList,
    se_sess: Session,
    fence: Fence,
    range_locks: RangeLocks,
    attentions: Attentions,
    /// What [`ChannelSession::bind_lun`] has last found, if no request has arrived since.
    last_lun: Option<(u64, LunBinding)>,
    /// By [`SrptSendIoctx::index`].
    ///
    /// [`SrptSendIoctx::index`]: crate::srpt::cmd::SrptSendIoctx::index
    submitted: KVVec<Option<Submitted>>,
    /// How many of them are barriers, for each LUN.
    barriers: CountMap<KVec<CountEntry>>,
    /// The capacity of their buffers from the [`BufferPool`].
    ///
    /// [`BufferPool`]: crate::srpt::cmd::BufferPool
    bytes: usize,
    stats: ChannelStats,
    batch: Batch,
    backend_pool: Arc<BackendPool>,
    info: Arc<ChannelInfo>,
}

impl ChannelSession {
    pub(super) fn new(
        info: &Arc<ChannelInfo>,
        backend_pool: &Arc<BackendPool>,
        se_sess: Session,
        fence: Fence,
        waker: Waker,
        credits: usize,
    ) -> Result<Self> {
        Ok(Self {
            executable: ExecutableList::new(),
            se_sess,
            fence,
            range_locks: RangeLocks::new(info, waker),
            attentions: Attentions::new(info),
            last_lun: None,
            submitted: KVVec::from_elem(None, credits, GFP_KERNEL)?,
            barriers: CountMap::new(KVec::from_elem((0, 0), credits, GFP_KERNEL)?),
            bytes: 0,
            stats: ChannelStats::new(&info.identity.acl_stats, info.identity.member_address()),
            batch: Batch::default(),
            backend_pool: backend_pool.clone(),
            info: info.clone(),
        })
    }

    /// See [`Session::lun_info`].
    pub(super) fn lun_info(&self, lun: u64) -> Option<LunInfo> {
        self.se_sess.lun_info(lun)
    }

    /// Whether the direction of the buffer of `task` would make `cdb` do harm.
    #[inline(always)]
    pub(super) fn is_wrong_direction(&self, task: &Task, cdb: &[u8]) -> bool {
        matches!(task.data, Some((direction, _)) if cdb::contradicts_a_disk(cdb, direction))
            && !self
                .lun_info(task.lun)
                .is_some_and(|it| it.backend.passes_through)
    }

    /// Binds a command to the disk that its LUN has led to since its arrival, unless that has been
    /// done. Commands that have arrived together share one look-up.
    #[inline(always)]
    pub(super) fn bind_lun(&mut self, ioctx: &mut Ioctx) {
        if let LunBinding::ByLio = ioctx.binding {
            ioctx.binding = match self.last_lun {
                Some((lun, binding)) if lun == ioctx.task.lun => binding,
                _ => {
                    let lun_info = self.se_sess.lun_info(ioctx.task.lun);
                    let binding = lun_info.map_or(LunBinding::Unmapped, LunBinding::To);
                    self.last_lun = Some((ioctx.task.lun, binding));
                    binding
                }
            };
        }
    }

    /// Has the next [`ChannelSession::bind_lun`] look its LUN up.
    #[inline(always)]
    pub(super) fn forget_lun(&mut self) {
        self.last_lun = None;
    }

    /// See [`RangeLocks::lock`].
    #[inline(always)]
    pub(super) fn lock_range(
        &mut self,
        ioctx: &mut Ioctx,
        is_its_turn: bool,
    ) -> Result<bool, Busy> {
        self.range_locks.lock(&self.se_sess, ioctx, is_its_turn)
    }

    /// See [`RangeLocks::note_response`].
    pub(super) fn note_response(&mut self, ioctx: &Ioctx) {
        self.range_locks.note_response(ioctx);
    }

    /// See [`Attentions::rescan`].
    pub(super) fn rescan_capacity(&mut self) -> Result {
        self.attentions.rescan(&self.se_sess)
    }

    pub(super) fn has_attentions(&self) -> bool {
        !self.attentions.is_empty()
    }

    /// See [`Attentions::take`].
    pub(super) fn take_attention(&mut self, ioctx: &Ioctx) -> bool {
        self.attentions.take(&self.se_sess, ioctx)
    }

    /// False if [`ChannelSession::must_wait`] is false for all but ORDERED commands.
    #[inline]
    pub(super) fn may_have_to_wait(&self) -> bool {
        self.fence.is_up() || !self.barriers.is_empty()
    }

    /// Whether a command has to wait for those that LIO has, or for a closed channel.
    pub(super) fn must_wait(&mut self, ioctx: &Ioctx) -> bool {
        let (lun, Some(LunInfo { backend, .. })) = (ioctx.task.lun, ioctx.binding.lun_info())
        else {
            return false;
        };
        let passes_barriers = matches!(ioctx.kind, CmdKind::Tmr(_))
            || ioctx.task.attribute == TaskAttribute::HeadOfQueue && !backend.passes_through;
        let is_ordered = ioctx.is_barrier && !backend.passes_through;
        !passes_barriers && self.barriers.get(lun) > 0
            || is_ordered && self.submitted(lun).next().is_some()
            || self.is_fenced(ioctx.access(), backend)
    }

    /// See [`Fence::must_wait`].
    pub(super) fn is_fenced(&mut self, access: Access, backend: SeDeviceId) -> bool {
        self.fence.must_wait(access, backend.id as u64)
    }

    /// The index and the tag of each command for `lun` that LIO has.
    pub(super) fn submitted(&self, lun: u64) -> impl Iterator<Item = (usize, Tag)> + '_ {
        let all = self.submitted.iter().enumerate();
        all.filter_map(move |(index, it)| it.filter(|it| it.lun == lun).map(|it| (index, it.tag)))
    }

    #[inline(always)]
    fn set_submitted(&mut self, index: u32, task: Option<&Task>) {
        if let Some(entry) = self.submitted.get_mut(index as usize) {
            *entry = task.map(|&Task { lun, tag, .. }| Submitted {
                lun,
                tag,
                dirty_device: None,
            });
        }
    }

    /// Gives a command to LIO. It is returned if LIO clears it for its backend at once, and then has to
    /// go through [`ChannelSession::track_write`].
    #[inline(always)]
    pub(super) fn submit(&mut self, mut ioctx: Ioctx) -> Result<Option<ExecutableCmd>> {
        self.bytes = self.bytes.wrapping_add(pooled_bytes(&mut ioctx));
        let (task, index) = (ioctx.task, ioctx.index);
        if ioctx.is_barrier {
            // There is room for as many LUNs as there are credits.
            let _ = self.barriers.add(task.lun, 1);
        }
        self.set_submitted(index, Some(&task));
        self.se_sess.submit(ioctx, &task).map_err(|_| EINVAL)
    }

    /// [`ChannelSession::submit`], but keeps its result for [`ChannelSession::next_executable`].
    pub(super) fn submit_and_keep(&mut self, ioctx: Ioctx) -> Result {
        if let Some(cmd) = self.submit(ioctx)? {
            self.executable.push_back(cmd);
        }
        Ok(())
    }

    /// Returns `request` if memory is short.
    pub(super) fn submit_tmr(&mut self, request: Ioctx, function: Tmf) -> Result<(), Ioctx> {
        let (task, index) = (request.task, request.index);
        self.se_sess
            .submit_tmr(request, task.tag, task.lun, function)?;
        self.set_submitted(index, Some(&task));
        Ok(())
    }

    #[inline]
    pub(super) fn has_executable(&self) -> bool {
        !self.executable.is_empty()
    }

    /// The result has to go through [`ChannelSession::track_write`].
    #[inline]
    pub(super) fn next_executable(&mut self) -> Option<ExecutableCmd> {
        self.executable.pop()
    }

    #[cold]
    pub(super) fn put_back(&mut self, cmd: ExecutableCmd) {
        self.executable.push_front(cmd);
    }

    /// Notes which device a command may change, before it can reach its backend.
    #[inline]
    pub(super) fn track_write(&mut self, cmd: &ExecutableCmd) {
        let backend = cmd.backend();
        let device = cmd
            .access()
            .dirty_device(backend.id as u64, backend.passes_through);
        if let (Some(_), Some(Some(entry))) = (device, self.submitted.get_mut(cmd.index as usize)) {
            entry.dirty_device = device;
        }
    }

    /// Fails the commands of this channel that wait for a thread and that `select` chooses. LIO then
    /// releases them.
    pub(super) fn withdraw(&mut self, mut select: impl FnMut(&mut ExecutableCmd) -> bool) {
        let is_chosen = |cmd: &mut ExecutableCmd| Arc::ptr_eq(&cmd.info, &self.info) && select(cmd);
        let mut victims = self.backend_pool.withdraw(is_chosen);
        self.executable.move_to(&mut victims, select);
        // Dropping an `ExecutableCmd` fails it with BUSY.
        drop(victims);
    }

    /// Asks for an event when LIO next has a command for us. False if it has one already.
    #[inline]
    pub(super) fn arm(&mut self) -> bool {
        self.se_sess.arm()
    }

    /// [`ChannelSession::arm`] while the caller executes one command. If LIO has no other, this asks
    /// for nothing, since the end of that one would cause a needless event.
    #[inline]
    pub(super) fn arm_beside_one(&mut self) -> bool {
        !self.has_executable() && (self.has_only_one() || self.arm())
    }

    /// The next command that LIO has released, and its [`plain_success`]. Those that it has cleared for
    /// a backend meanwhile are kept for [`ChannelSession::next_executable`]. The caller goes on until
    /// there is none, which publishes the statistics.
    #[inline(always)]
    pub(super) fn next_released(&mut self) -> Option<(Ioctx, Option<u32>)> {
        loop {
            match self.se_sess.take() {
                Some(CmdEvent::Executable(cmd)) => self.executable.push_back(cmd),
                Some(CmdEvent::Released(mut ioctx)) => {
                    let success = self.retire(&mut ioctx);
                    return Some((ioctx, success));
                }
                None => {
                    self.publish_batch();
                    return None;
                }
            }
        }
    }

    /// The next command that LIO has released, if it has succeeded, `accept` agrees, and nothing in
    /// [`ChannelSession::retire`] could sleep or spin for it. For any context.
    pub(super) fn take_success(
        &mut self,
        accept: impl FnOnce(&mut Ioctx) -> bool,
    ) -> Option<Ioctx> {
        let mut ioctx = self.se_sess.take_released_if(|ioctx| {
            ioctx.is_plain_success()
                && ioctx.permit.is_none()
                && self.stats.has(ioctx.task.lun)
                && accept(ioctx)
                && ioctx.range.try_unlock()
        })?;
        self.retire(&mut ioctx);
        self.publish_batch();
        Some(ioctx)
    }

    /// Returns the command's [`plain_success`].
    #[inline(always)]
    fn retire(&mut self, ioctx: &mut Ioctx) -> Option<u32> {
        ioctx.range.unlock();
        ioctx.release_permit();
        self.bytes = self.bytes.wrapping_sub(pooled_bytes(ioctx));
        self.set_submitted(ioctx.index, None);
        if ioctx.is_barrier {
            self.barriers.subtract(ioctx.task.lun, 1);
        }
        let success = plain_success(ioctx);
        if success.is_some() || !self.count_unusual(ioctx) {
            self.count(ioctx, success.unwrap_or_else(|| data_in_len(ioctx)));
        }
        success
    }

    /// Adds a released command to the statistics.
    #[inline(always)]
    fn count(&mut self, ioctx: &Ioctx, data_in: u32) {
        let (lun, arrival) = (ioctx.task.lun, ioctx.inflight.arrival());
        if (lun, arrival) != (self.batch.lun, self.batch.arrival) {
            self.publish_batch();
            (self.batch.lun, self.batch.arrival) = (lun, arrival);
        }
        let batch = &mut self.batch;
        batch.commands = batch.commands.wrapping_add(1);
        match data_in {
            0 if ioctx.is_write() && ioctx.status() == scsi::GOOD => {
                batch.written = batch.written.wrapping_add(ioctx.len().into())
            }
            len => batch.read = batch.read.wrapping_add(len.into()),
        }
    }

    #[inline(always)]
    fn publish_batch(&mut self) {
        if self.batch.commands > 0 {
            self.add_batch();
        }
    }

    #[inline(never)]
    fn add_batch(&mut self) {
        let Batch {
            lun,
            arrival,
            commands,
            read,
            written,
        } = mem::take(&mut self.batch);
        self.info.counters.bytes.add(read, written);
        if let Some(stats) = self.stats.of(lun, || self.se_sess.lun_info(lun).is_some()) {
            stats.time(self.info.clock().saturating_sub(arrival), commands);
            stats.bytes.add(read, written);
        }
    }

    /// Returns whether it is task management or a failure, which is all there is to count then.
    #[cold]
    fn count_unusual(&mut self, ioctx: &Ioctx) -> bool {
        if matches!(ioctx.kind, CmdKind::Tmr(_)) {
            return true;
        }
        let has_failed = matches!(ioctx.outcome(), Outcome::Aborted)
            || scsi::is_failure(ioctx.status(), ioctx.sense());
        if has_failed {
            self.count_failure(ioctx);
        }
        has_failed
    }

    #[cold]
    pub(super) fn count_failure(&mut self, ioctx: &Ioctx) {
        let lun = ioctx.task.lun;
        self.info.counters.failures.add(1);
        if let Some(stats) = self.stats.of(lun, || self.se_sess.lun_info(lun).is_some()) {
            stats.time(
                self.info.clock().saturating_sub(ioctx.inflight.arrival()),
                1,
            );
            stats.failures.add(1);
        }
    }

    /// Counts the time for which a limit has held a command for `lun`.
    pub(super) fn count_held(&mut self, lun: u64, micros: u64) {
        if let Some(stats) = self.stats.of(lun, || self.se_sess.lun_info(lun).is_some()) {
            stats.held_micros.add(micros);
        }
    }

    /// For a closing channel: fails the commands that wait for a thread.
    pub(super) fn fail_waiting(&mut self) {
        self.range_locks.retract_write_error_reports();
        self.attentions.retract_reports();
        if !self.is_idle() {
            self.withdraw(|_| true);
        }
    }

    /// For a closing channel: frees what LIO has released, fails what it has cleared for a backend, and
    /// tells the [`Fence`] what the rest may change. Returns the capacity of their buffers.
    pub(super) fn reap_after_close(&mut self) -> usize {
        loop {
            while self.next_released().is_some() {}
            // Dropping an `ExecutableCmd` fails it with BUSY, and LIO then releases it.
            if self.executable.pop().is_none() && self.se_sess.arm() {
                break;
            }
        }
        self.fence
            .report(self.submitted.iter().filter_map(|it| (*it)?.dirty_device));
        self.bytes
    }

    /// Whether LIO has one command, and no more.
    pub(super) fn has_only_one(&self) -> bool {
        self.se_sess.outstanding() == 1
    }

    /// Whether LIO has no command.
    pub(super) fn is_idle(&self) -> bool {
        self.se_sess.is_idle()
    }
}
