// SPDX-License-Identifier: GPL-2.0

//! The requests of a channel that LIO has. They can outlast its connection.

use kernel::{
    prelude::*,
    sync::Arc, //
};

use super::{
    ioctx::{
        data_in_len,
        pooled_bytes,
        Accepted,
        Ioctx,
        Purpose,
        Ready,
        ReadyQueue,
        Session, //
    },
    locks::Locks,
    nexus::Fence,
    status::Status,
    threads::Threads,
    tmr::TmrList, //
};
use crate::{
    bindings::lio::{
        Backend,
        Delivery,
        Outcome,
        TaskAttribute,
        Tmf, //
    },
    srpt::{
        backstore::{
            Busy,
            Waker, //
        },
        proto::{
            scsi,
            wire::Tag, //
        },
        rules::tally::{
            Sum,
            Tally, //
        },
        usage::Journal, //
    }, //
};

/// The fields are dropped in this order: the session waits for the commands, and the fence stands
/// until then.
pub(super) struct Tasks {
    /// Cleared for their backends, and not yet given to a thread.
    ready: ReadyQueue,
    pub(super) session: Session,
    pub(super) fence: Fence,
    pub(super) locks: Locks,
    /// How many barriers each LUN has.
    barriers: Tally<KVec<Sum>>,
    tmrs: TmrList,
    /// The capacity of their buffers from the pool.
    bytes: usize,
    journal: Journal,
    threads: Arc<Threads>,
    channel: Arc<Status>,
}

impl Tasks {
    pub(super) fn new(
        channel: &Arc<Status>,
        threads: &Arc<Threads>,
        session: Session,
        fence: Fence,
        waker: Waker,
        credits: u32,
    ) -> Result<Self> {
        let room = KVec::from_elem(Sum::default(), credits as usize, GFP_KERNEL)?;
        Ok(Self {
            ready: ReadyQueue::new(),
            session,
            fence,
            locks: Locks::new(channel, waker),
            barriers: Tally::new(room),
            tmrs: TmrList::default(),
            bytes: 0,
            journal: Journal::new(&channel.identity.book),
            threads: threads.clone(),
            channel: channel.clone(),
        })
    }

    /// Binds a request to the disk that its LUN leads to now, unless that has been done.
    #[inline(always)]
    pub(super) fn accept(&self, ioctx: &mut Ioctx) {
        if let Accepted::ByLio = ioctx.accepted {
            let unit = self.session.unit(ioctx.task.lun);
            ioctx.accepted = unit.map_or(Accepted::Unmapped, Accepted::For);
        }
    }

    /// See [`Locks::lock`].
    #[inline(always)]
    pub(super) fn lock(&mut self, ioctx: &mut Ioctx, is_its_turn: bool) -> Result<bool, Busy> {
        self.locks.lock(&self.session, ioctx, is_its_turn)
    }

    /// A command that is ready at once is returned, and has to go through [`Tasks::book`].
    #[inline(always)]
    pub(super) fn submit(&mut self, mut command: Ioctx) -> Result<Option<Ready>> {
        self.bytes = self.bytes.wrapping_add(pooled_bytes(&mut command));
        let task = command.task;
        if command.is_barrier {
            // There is room for as many LUNs as there are credits.
            let _ = self.barriers.add(task.lun, 1);
        }
        self.session.submit(command, &task).map_err(|_| EINVAL)
    }

    /// The same, but a command that is ready waits for [`Tasks::next_ready`].
    pub(super) fn submit_and_keep(&mut self, command: Ioctx) -> Result {
        if let Some(ready) = self.submit(command)? {
            self.ready.push_back(ready);
        }
        Ok(())
    }

    /// Whether there is any reason why a command might have to wait for these, or for old channels.
    #[inline]
    pub(super) fn may_hold(&self) -> bool {
        self.fence.is_up() || !self.barriers.is_empty()
    }

    /// Whether a command for `backend` has to wait before LIO sees it.
    pub(super) fn holds(&mut self, command: &Ioctx, backend: Backend) -> bool {
        let lun = command.task.lun;
        let passes_barriers = matches!(command.purpose, Purpose::Management(_))
            || matches!(command.task.attribute, TaskAttribute::HeadOfQueue)
                && !backend.passes_through;
        let is_ordered = command.is_barrier && !backend.passes_through;
        !passes_barriers && self.barriers.get(lun) > 0
            || is_ordered && self.channel.flights.in_lio(lun, None) != 0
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
        let mut select = |ready: &mut Ready| {
            let is_ours = Arc::ptr_eq(&ready.channel, &self.channel);
            let is_victim = !is_found && is_ours && (ready.task.lun, ready.task.tag) == (lun, tag);
            if is_victim {
                ready.purpose = Purpose::Withdrawn(ready.access());
                is_found = true;
            }
            is_victim
        };
        let mut victims = self.threads.withdraw(&mut select);
        self.ready.move_to(&mut victims, select);
        is_found
    }

    #[inline]
    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next command that was put aside as ready. It has to go through [`Tasks::book`].
    #[inline]
    pub(super) fn next_ready(&mut self) -> Option<Ready> {
        self.ready.pop()
    }

    /// Makes a command the next one again.
    #[cold]
    pub(super) fn put_back(&mut self, ready: Ready) {
        self.ready.push_front(ready);
    }

    /// Notes what a command may change, before it can reach its backend.
    #[inline]
    pub(super) fn book(&mut self, ready: &Ready) {
        let (access, backend) = (ready.access(), ready.backend());
        let footprint = access.footprint(backend.id as u64, backend.passes_through);
        ready.flight.set_footprint(footprint);
    }

    /// The next request that LIO has finished. What is ready for a backend is put aside. `now` keeps
    /// the time for the next call, since the clock is dear.
    #[inline(always)]
    pub(super) fn next_finished(&mut self, now: &mut Option<u64>) -> Option<Ioctx> {
        loop {
            match self.session.take() {
                None if self.tmrs.is_empty() => return None,
                None => return self.tmrs.pop_due(),
                Some(Delivery::Ready(ready)) => self.ready.push_back(ready),
                Some(Delivery::Finished(mut ioctx)) => {
                    ioctx.range.unlock();
                    self.bytes = self.bytes.wrapping_sub(pooled_bytes(&mut ioctx));
                    ioctx.flight.set_footprint(None);
                    if ioctx.is_barrier {
                        self.barriers.subtract(ioctx.task.lun, 1);
                    }
                    self.count(&ioctx, *now.get_or_insert_with(|| self.channel.clock()));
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
        let (lun, counters) = (ioctx.task.lun, &self.channel.counters);
        counters.read_bytes.add(read);
        counters.written_bytes.add(written);
        if let Some(sheet) = self.journal.sheet(lun, || self.session.unit(lun).is_some()) {
            sheet.time(now.saturating_sub(ioctx.flight.arrival()));
            sheet.read_bytes.add(read);
            sheet.written_bytes.add(written);
        }
    }

    /// Returns whether it is task management or a failure, which is all there is to count then.
    #[cold]
    fn count_unusual(&mut self, ioctx: &Ioctx, now: u64) -> bool {
        if matches!(ioctx.purpose, Purpose::Management(_)) {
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
        self.channel.counters.failures.add(1);
        if let Some(sheet) = self.journal.sheet(lun, || self.session.unit(lun).is_some()) {
            sheet.time(now.saturating_sub(ioctx.flight.arrival()));
            sheet.failures.add(1);
        }
    }

    /// Once the channel is closing, ends the commands that wait for a thread.
    pub(super) fn abandon(&mut self) {
        self.locks.abandon();
        if !self.session.is_idle() {
            drop(
                self.threads
                    .withdraw(|ready| Arc::ptr_eq(&ready.channel, &self.channel)),
            );
        }
    }

    /// Once the channel is closing, ends or frees all that LIO delivers, and tells later channels
    /// what is left. Returns the capacity of the buffers of that.
    pub(super) fn wind_down(&mut self) -> usize {
        loop {
            while self.next_finished(&mut None).is_some() {}
            if self.ready.pop().is_none() && self.session.park() {
                break;
            }
        }
        self.fence.report(self.channel.flights.footprints());
        self.bytes
    }
}
