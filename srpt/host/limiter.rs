// SPDX-License-Identifier: GPL-2.0

//! A host, and how much of its limit its channels have used.

use kernel::{
    prelude::*,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    time::{
        Instant,
        Monotonic, //
    }, //
};

use crate::{
    bindings::kext::memory::reserves_first,
    srpt::{
        backstore::Waker,
        policy::{
            depth::{
                has_room,
                DeviceDepth, //
            },
            rate::RateLimiter, //
        },
        proto::host::Limit,
        stats::MemCounter, //
    }, //
};

/// A command that waits for the limit on depth.
struct Waiter {
    ticket: u64,
    device: usize,
    waker: Waker,
}

struct Limiter {
    rate: RateLimiter,
    /// The devices that have a command with a [`DepthPermit`].
    devices: KVec<DeviceDepth>,
    /// Oldest first. A channel has at most one for each LUN.
    waiters: KVec<Waiter>,
    next_ticket: u64,
}

impl Limiter {
    /// The oldest waiter for which there is room.
    fn next(&self, depth: u64, now: u64) -> Option<&Waiter> {
        let mut waiters = self.waiters.iter();
        waiters.find(|waiter| has_room(&self.devices, waiter.device, depth, now))
    }

    fn wake_next(&self, depth: u64, now: u64) {
        if let Some(waiter) = self.next(depth, now) {
            (waiter.waker)();
        }
    }

    fn start(&mut self, device: usize, now: u64) -> Result {
        if let Some(entry) = self.devices.iter_mut().find(|it| it.device == device) {
            entry.commands += 1;
            return Ok(());
        }
        let entry = DeviceDepth {
            device,
            commands: 1,
            progress: now,
        };
        Ok(self.devices.push(entry, reserves_first())?)
    }

    fn end(&mut self, device: usize, now: u64) {
        if let Some(entry) = self.devices.iter_mut().find(|it| it.device == device) {
            (entry.commands, entry.progress) = (entry.commands - 1, now);
        }
        self.devices.retain(|entry| entry.commands > 0);
    }
}

/// When its name or its limit changes, its channels get another `Host`.
#[pin_data]
pub(crate) struct Host {
    /// Tells it from the others.
    pub(crate) id: u32,
    pub(crate) limit: Limit,
    /// What the data buffers of its channels take.
    pub(crate) buffers: MemCounter,
    born: Instant<Monotonic>,
    /// `io_work` takes this lock, so nothing waits for I/O under it.
    #[pin]
    limiter: Mutex<Limiter>,
}

impl Host {
    pub(super) fn new(id: u32, limit: Limit) -> Result<Arc<Self>> {
        let init = try_pin_init!(Self {
            id,
            limit,
            buffers: MemCounter::new()?,
            born: Instant::now(),
            limiter <- new_mutex!(Limiter {
                rate: RateLimiter::new(limit.iops, limit.bandwidth),
                devices: KVec::new(),
                waiters: KVec::new(),
                next_ticket: 0,
            }),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    fn clock(&self) -> u64 {
        self.born.elapsed().as_nanos() as u64
    }

    /// [`RateLimiter::reserve`], in microseconds.
    pub(crate) fn reserve(&self, bytes: u32, longest: u64) -> Option<u64> {
        let rate = &mut self.limiter.lock().rate;
        let wait = rate.reserve(self.clock(), bytes, longest.saturating_mul(1000))?;
        Some(wait / 1000)
    }

    /// Returns whether the limit on depth lets a command start on `device`. `permit` is the command's,
    /// and has to be kept until that ends. If it has to wait, `waker` is called when its turn has come,
    /// unless that is because a device has become stuck.
    ///
    /// A command that `is_overdue`, or for which there is no memory to wait, starts in any case.
    pub(crate) fn try_start(
        self: &Arc<Self>,
        permit: &mut Option<DepthPermit>,
        device: usize,
        waker: &Waker,
        is_overdue: bool,
    ) -> bool {
        let (depth, now) = (self.limit.depth, self.clock());
        let permit = permit.get_or_insert_with(|| DepthPermit {
            host: self.clone(),
            device,
            state: PermitState::None,
        });
        let mut limiter = self.limiter.lock();
        let ticket = match permit.state {
            PermitState::Waiting(ticket) => ticket,
            PermitState::Started => return true,
            PermitState::None => {
                let (ticket, waker) = (limiter.next_ticket, waker.clone());
                limiter.next_ticket += 1;
                let waiter = Waiter {
                    ticket,
                    device,
                    waker,
                };
                if limiter.waiters.push(waiter, reserves_first()).is_err() {
                    return true;
                }
                permit.state = PermitState::Waiting(ticket);
                ticket
            }
        };
        let is_next = |waiter: &Waiter| waiter.ticket == ticket;
        if !is_overdue && !limiter.next(depth, now).is_some_and(is_next) {
            return false;
        }
        limiter.waiters.retain(|waiter| !is_next(waiter));
        permit.state = match limiter.start(device, now) {
            Ok(()) => PermitState::Started,
            Err(_) => PermitState::None,
        };
        limiter.wake_next(depth, now);
        true
    }
}

#[derive(Clone, Copy)]
enum PermitState {
    None,
    /// With the ticket of its [`Waiter`].
    Waiting(u64),
    Started,
}

/// A command's place among those that wait for the limit on depth, or that count against it. Dropping
/// it may sleep.
pub(crate) struct DepthPermit {
    host: Arc<Host>,
    device: usize,
    state: PermitState,
}

impl Drop for DepthPermit {
    #[inline(never)]
    fn drop(&mut self) {
        let (mut limiter, now) = (self.host.limiter.lock(), self.host.clock());
        match self.state {
            PermitState::None => return,
            PermitState::Waiting(ticket) => limiter.waiters.retain(|it| it.ticket != ticket),
            PermitState::Started => limiter.end(self.device, now),
        }
        limiter.wake_next(self.host.limit.depth, now);
    }
}
