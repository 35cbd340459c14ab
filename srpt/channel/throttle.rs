// SPDX-License-Identifier: GPL-2.0

//! Holds the commands of a host that has a limit.
//!
//! They stay on the wait list, where they keep their disk and their order, and where task management
//! finds them. The rate comes before a command's buffer, so that one that is held takes no memory. The
//! depth comes last, so that one that counts against it waits for nothing but the disk.

use kernel::{
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    time::msecs_to_jiffies, //
};

use super::{
    queue::Queue,
    send::ShortRsp, //
};
use crate::{
    bindings::{
        kext::{
            memory::reserves_first,
            work::OwnedDelayedWork, //
        },
        scsi::{
            self,
            cdb, //
        }, //
    },
    srpt::{
        backstore::Waker,
        cmd::{
            DescFormat,
            Ioctx, //
        },
        host::Host,
        nexus::ChannelInfo,
        policy::{
            credits::{
                Window,
                LONG_WAIT,
                MAX_WAIT, //
            },
            fence::Access,
            order::{
                Class,
                CmdState, //
            }, //
        },
        proto::{
            block::Extent,
            limits::MAX_CREDITS, //
        }, //
    }, //
};

/// The longest that the timer is set for, in microseconds. Longer timers are less exact.
const MAX_TIMER: u64 = 250_000;
/// multipathd checks a path to LIO by reading up to this much of a LUN's first block.
const PATH_CHECK_BYTES: u32 = 4096;
/// One such read of each LUN in this many microseconds is not limited.
const PATH_CHECK_PERIOD: u64 = 900_000;

/// Where a command is with its host's limit. Times are on [`ChannelInfo::clock`].
#[derive(Clone, Copy)]
pub(super) struct Hold {
    /// When the rate lets it go on, once it has been charged.
    due: Option<u64>,
    /// Since when it has been in [`CmdState::NeedRate`] or [`CmdState::NeedDepth`].
    since: u64,
}

pub(super) struct Throttle {
    host: Arc<Host>,
    /// Whether that has a limit.
    is_on: bool,
    window: Window,
    /// The time of the present pass over the wait list, or of the last arrival.
    now: u64,
    /// Queues `io_work`.
    timer: OwnedDelayedWork,
    /// The earliest time that `timer` has been set for since the last pass began.
    wake_at: u64,
    /// The LUNs that have had a path check lately, and when.
    path_checks: KVec<(u64, u64)>,
    /// The LUNs and the blocks of the latest writes that got BUSY because others overtook them.
    overtaken: KVec<(u64, Extent)>,
}

impl Throttle {
    pub(super) fn new(host: Arc<Host>, credits: u32, waker: &Waker) -> Result<Self> {
        let waker = waker.clone();
        Ok(Self {
            is_on: host.limit.is_set(),
            host,
            window: Window::new(credits),
            now: 0,
            timer: OwnedDelayedWork::new(move || (*waker)())?,
            wake_at: u64::MAX,
            path_checks: KVec::new(),
            overtaken: KVec::new(),
        })
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    #[inline]
    pub(super) fn begin_pass(&mut self, info: &ChannelInfo) {
        if self.is_on {
            (self.now, self.wake_at) = (info.clock(), u64::MAX);
        }
    }

    /// `None` for a new command that no limit applies to.
    #[inline]
    pub(super) fn hold_for(&mut self, ioctx: &Ioctx) -> Option<Hold> {
        if !self.is_on || matches!(ioctx.access(), Access::None | Access::Reserve) {
            return None;
        }
        self.now = ioctx.info.clock();
        let hold = Hold {
            due: None,
            since: self.now,
        };
        (!self.takes_for_a_retry(ioctx) && !self.takes_for_a_path_check(ioctx)).then_some(hold)
    }

    /// Lets the retry of a write pass, which has waited and been charged once. Otherwise a host that
    /// keeps writing the same blocks would overtake it each time.
    pub(super) fn note_overtaken(&mut self, ioctx: &Ioctx) {
        if self.overtaken.len() >= MAX_CREDITS as usize {
            let _ = self.overtaken.remove(0);
        }
        if self.is_on {
            let write = (ioctx.task.lun, ioctx.block.extent);
            let _ = self.overtaken.push(write, reserves_first());
        }
    }

    fn takes_for_a_retry(&mut self, ioctx: &Ioctx) -> bool {
        let write = (ioctx.task.lun, ioctx.block.extent);
        let index = self.overtaken.iter().position(|&it| it == write);
        ioctx.is_write() && index.is_some_and(|index| self.overtaken.remove(index).is_ok())
    }

    fn takes_for_a_path_check(&mut self, ioctx: &Ioctx) -> bool {
        let is_mapped = ioctx.binding.lun_info().is_some();
        if !is_mapped || ioctx.len() > PATH_CHECK_BYTES || !cdb::reads_first_block(ioctx.cdb()) {
            return false;
        }
        let (lun, now, checks) = (ioctx.task.lun, self.now, &mut self.path_checks);
        checks.retain(|check| now.saturating_sub(check.1) < PATH_CHECK_PERIOD);
        checks.iter().all(|check| check.0 != lun)
            && checks.push((lun, now), reserves_first()).is_ok()
    }

    /// Makes sure that there is another pass by `time`.
    fn wake_by(&mut self, time: u64) {
        let delay = time.saturating_sub(self.now).min(MAX_TIMER);
        if self.now + delay < self.wake_at {
            self.wake_at = self.now + delay;
            self.timer
                .reschedule(msecs_to_jiffies(delay.div_ceil(1000) as u32));
        }
    }

    /// Whether a command of `class` can be sent back. The host would not repeat others in order.
    fn may_refuse(&self, class: Class) -> bool {
        class == Class::Simple && self.window.may_refuse(self.now)
    }
}

impl Queue {
    /// Takes over the channel's host, if that is another, and its share of a shared receive queue.
    #[cold]
    pub(super) fn update_limits(&mut self) {
        let host = self.info.host();
        if !Arc::ptr_eq(&host, &self.throttle.host) {
            self.buffers.set_host(&host.buffers);
            (self.throttle.is_on, self.throttle.now) = (host.limit.is_set(), self.info.clock());
            self.throttle.host = host;
            for entry in self.wait_list.entries() {
                if let (Some(hold), Some(ioctx)) = (&mut entry.hold, &mut entry.ioctx) {
                    (hold.due, ioctx.permit) = (None, None);
                }
            }
        }
        if !self.throttle.is_on {
            self.throttle.window.open();
        }
        self.update_credits();
    }

    fn update_credits(&mut self) {
        let for_srq = self.info.srq_withheld.load(Relaxed);
        let count = self.throttle.window.withheld().max(for_srq);
        self.send_list.credits().withhold(count);
    }

    /// Moves a command on from [`CmdState::NeedRate`], if its time has come. It may be removed.
    #[inline(never)]
    pub(super) fn pass_rate(&mut self, position: usize) -> Result<bool> {
        let (throttle, entry) = (&mut self.throttle, self.wait_list.get(position)?);
        let (hold, ioctx) = (entry.hold.as_mut().zip(entry.ioctx.as_ref())).ok_or(EINVAL)?;
        let (now, arrival) = (throttle.now, ioctx.inflight.arrival());
        if hold.due.is_none() {
            let longest = match throttle.may_refuse(entry.place.class) {
                true => (arrival + LONG_WAIT).saturating_sub(now),
                false => u64::MAX,
            };
            let wait = throttle.host.reserve(ioctx.len(), longest);
            hold.due = wait.map(|wait| (now + wait).min(arrival + MAX_WAIT));
        }
        match hold.due {
            Some(due) if due <= now => {
                let held = now.saturating_sub(hold.since);
                self.session.count_held(entry.place.lun, held);
                entry.set_state(CmdState::NeedBuffer);
                return Ok(true);
            }
            Some(due) => {
                throttle.wake_by(due);
                if ioctx.desc_format == DescFormat::None {
                    self.announce(position)?;
                }
            }
            None => self.refuse(position)?,
        }
        Ok(false)
    }

    /// Returns whether a command that has all that LIO needs has its turn, and room within the limit
    /// on depth. If not, it may have been removed.
    #[inline(never)]
    pub(super) fn pass_depth(&mut self, position: usize) -> Result<bool> {
        // Only the first command of a LUN asks the host. So its LUNs and channels take turns.
        let is_behind = self
            .wait_list
            .places(position)
            .is_some_and(|(it, mut all)| {
                all.any(|other| other.lun == it.lun && other.state == CmdState::NeedDepth)
            });
        let is_its_turn = !is_behind && self.is_its_turn(position)?;

        let (throttle, entry) = (&mut self.throttle, self.wait_list.get(position)?);
        let (hold, ioctx) = (entry.hold.as_mut().zip(entry.ioctx.as_mut())).ok_or(EINVAL)?;
        let (now, host) = (throttle.now, &throttle.host);
        let waited = now.saturating_sub(ioctx.inflight.arrival());
        let device = ioctx.binding.lun_info().filter(|_| host.limit.depth > 0);
        let has_room = |permit| {
            device.is_none_or(|it| {
                host.try_start(permit, it.backend.id, &self.waker, waited >= MAX_WAIT)
            })
        };
        let may_start = is_its_turn && has_room(&mut ioctx.permit);
        if !is_its_turn {
            ioctx.release_permit();
        }

        let is_held = is_behind || is_its_turn && !may_start;
        match (entry.place.state == CmdState::NeedDepth, is_held) {
            (false, true) => {
                hold.since = now;
                entry.set_state(CmdState::NeedDepth);
            }
            (true, false) => {
                let held = now.saturating_sub(hold.since);
                self.session.count_held(entry.place.lun, held);
                entry.set_state(CmdState::NeedTurn);
            }
            _ => (),
        }
        if may_start {
            entry.hold = None;
            if throttle.is_on {
                throttle.window.note_start(waited, now);
            }
            self.update_credits();
        } else if is_its_turn && waited >= LONG_WAIT && throttle.may_refuse(entry.place.class) {
            self.refuse(position)?;
        } else {
            if is_its_turn {
                // Nothing tells when a device counts as stuck, or when the wait has been too long.
                throttle.wake_by(u64::MAX);
            }
            self.announce(position)?;
        }
        Ok(may_start)
    }

    /// Notes the arrival of a write that is held with its data, so that it cannot land on a later one.
    fn announce(&mut self, position: usize) -> Result {
        let ioctx = self.wait_list.get(position)?.ioctx.as_mut().ok_or(EINVAL)?;
        if self.session.lock_range(ioctx, false).is_ok() {
            return Ok(());
        }
        let ioctx = self.wait_list.remove(position)?;
        self.fail_range_lock(ioctx)
    }

    /// Has the host send a command again, when it next has a credit. Unlike TASK SET FULL, BUSY does
    /// not make Linux lower its queue depth for hours.
    fn refuse(&mut self, position: usize) -> Result {
        let ioctx = self.wait_list.remove(position)?;
        self.throttle.window.shrink(self.throttle.now);
        self.update_credits();
        let rsp = self
            .check_lun(&ioctx)
            .unwrap_or(ShortRsp::Status(scsi::BUSY));
        let tag = self.discard(ioctx);
        self.send_list.push_short(tag, rsp)
    }
}
