// SPDX-License-Identifier: GPL-2.0

//! The shared face of an RDMA channel: its life from login to release, and its work items.
//!
//! Callbacks, from any context, only change the state and queue work. The worker and its stand-by
//! serve requests. The steward follows the connection manager, and takes the channel apart.

use core::ops::Deref;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        ArcBorrow,
        Mutex, //
    },
    time::{
        delay::fsleep,
        Delta, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};

use super::{
    flights::STUCK_SECONDS,
    nexus::Nexus,
    seat::{
        Caller,
        Next,
        Seat, //
    },
    status::{
        Check,
        CloseReason,
        Identity,
        Status,
        Trim, //
    },
    tasks::Tasks,
    threads::Threads,
    worker::Connection, //
};
use crate::{
    bindings::{
        kext::{
            memory::NoIo,
            net::Net,
            plug::Plug,
            work::{
                cond_resched,
                Bell,
                Home, //
            }, //
        },
        lio::{
            Session,
            SessionEvent, //
        },
        module::{
            log::Log,
            param,
            trace, //
        },
        rdma::{
            ConnectRequest,
            Device,
            Handover,
            Progress,
            QpEvent,
            QpSizes,
            QueuePair,
            Receives,
            Srq, //
        }, //
    },
    srpt::{
        backstore::Waker,
        meter::Share,
        proto::{
            limits::{
                QueueSizes,
                LOGIN_SECONDS,
                READ_DEPTH, //
            },
            login::Terms,
            state::State, //
        },
        rules::watch::{
            Verdict,
            Watch, //
        }, //
    }, //
};

const WORKER: u64 = 0;
const STAND_BY: u64 = 1;
const STEWARD: u64 = 2;

/// What is left of a channel that has been disconnected.
struct Remains {
    tasks: Tasks,
    buffers: Share,
}

#[pin_data]
pub(crate) struct Channel {
    status: Arc<Status>,
    pub(crate) nexus: Arc<Nexus>,
    threads: Arc<Threads>,
    /// Where the last completion interrupt came in. The worker runs there, whoever wakes it.
    home: Home,
    /// Takes the channel off its port's list.
    on_release: KBox<dyn Fn(&Channel) + Send + Sync>,
    /// The connection is in one of these three, in this order.
    handover: Arc<Handover<KBox<Connection>>>,
    #[pin]
    seat: Seat,
    /// Only the steward locks this.
    #[pin]
    remains: Mutex<Option<Remains>>,
    /// Only housekeeping locks this.
    #[pin]
    watch: Mutex<Watch>,
    #[pin]
    worker: Work<Self, WORKER>,
    #[pin]
    stand_by: Work<Self, STAND_BY>,
    #[pin]
    steward: Work<Self, STEWARD>,
}

impl_has_work! {
    impl HasWork<Self, WORKER> for Channel { self.worker }
    impl HasWork<Self, STAND_BY> for Channel { self.stand_by }
    impl HasWork<Self, STEWARD> for Channel { self.steward }
}

impl Deref for Channel {
    type Target = Status;

    #[inline]
    fn deref(&self) -> &Status {
        &self.status
    }
}

impl Channel {
    pub(crate) fn new(
        status: Status,
        nexus: Arc<Nexus>,
        threads: &Arc<Threads>,
        on_release: impl Fn(&Channel) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let status = Arc::new(status, GFP_KERNEL)?;
        let on_release = KBox::new(on_release, GFP_KERNEL)?;
        let handover = Handover::new()?;
        let init = pin_init!(Self {
            seat <- Seat::new(status.clone(), threads.clone()),
            status,
            nexus,
            threads: threads.clone(),
            home: Home::here(),
            on_release,
            handover,
            remains <- new_mutex!(None),
            watch <- new_mutex!(Watch::default()),
            worker <- new_work!("Channel::worker"),
            stand_by <- new_work!("Channel::stand_by"),
            steward <- new_work!("Channel::steward"),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Sets up all but the connection itself. Fails with `EACCES` if the channel's ACL is gone.
    pub(crate) fn prepare(
        self: &Arc<Self>,
        device: &Device,
        terms: Terms,
        sizes: QueueSizes,
        srq: Option<Arc<Srq>>,
    ) -> Result<KBox<Connection>> {
        let identity = &self.identity;
        let own = Receives::Own {
            cache: &self.shared.request_cache,
            count: sizes.receives,
            len: terms.max_it_iu_len,
            tail: terms.immediate_offset.map(u32::from),
            spare: sizes.receives.saturating_sub(sizes.credits),
        };
        let receives = srq.map_or(own, Receives::Shared);
        let qp_sizes = QpSizes {
            sends: sizes.sends,
            send_sges: sizes.send_sges,
            completions: sizes.completions,
        };

        let this = self.clone();
        let on_event = move |event| {
            let this = this.as_arc_borrow();
            match event {
                QpEvent::Completion => {
                    this.home.move_here();
                    this.wake();
                }
                QpEvent::CommEst => this.hear_from_peer(),
                QpEvent::Fatal => _ = this.close(CloseReason::QpBroken),
            }
        };
        let qp = QueuePair::new(
            device,
            identity.port,
            identity.vector,
            qp_sizes,
            receives,
            on_event,
        )?;

        let this = self.clone();
        let member = identity.member.as_deref();
        let session = Session::open(&identity.tpg, &identity.acl, member, move |event| {
            let this = this.as_arc_borrow();
            match event {
                SessionEvent::Delivery if this.state() == State::Closing => this.call_steward(),
                SessionEvent::Delivery => this.wake(),
                SessionEvent::Close => _ = this.close(CloseReason::AclRemoved),
            }
        })?;

        let this = self.clone();
        let waker: Waker = Arc::new(move || this.as_arc_borrow().wake(), GFP_KERNEL)?;
        let (status, credits) = (&self.status, sizes.credits);
        let fence = self.nexus.join(status, waker.clone())?;
        let tasks = Tasks::new(
            status,
            &self.threads,
            session,
            fence,
            waker.clone(),
            credits,
        )?;
        Connection::new(status, device, qp, tasks, terms, credits, waker)
    }

    /// Accepts `request` with `reply`.
    pub(crate) fn accept(
        self: &Arc<Self>,
        connection: KBox<Connection>,
        request: &mut ConnectRequest<'_>,
        reply: &[u8],
    ) -> Result {
        let bell = Bell::new::<Self, STEWARD>(&self.shared.release_queue, self.clone())?;
        request.accept(
            connection,
            |connection| &mut connection.flow.qp,
            &self.handover,
            bell,
            READ_DEPTH,
            reply,
        )?;

        let Identity {
            initiator,
            peer,
            acl,
            ..
        } = &self.identity;
        trace::login(self.id, &peer.source().octets(), &initiator.to_bytes(), acl);
        Log::Debug.print(fmt!(
            "{}: login of {initiator} under ACL {}",
            *self.status,
            &**acl
        ));
        Ok(())
    }

    /// Makes the worker run, or its stand-by. For any context.
    #[inline]
    fn wake(self: ArcBorrow<'_, Self>) {
        let queue = &self.shared.io_queue;
        // Queuing is a full barrier, also if the work is queued already.
        queue.enqueue_at::<Arc<Self>, WORKER>(&self.home, self.into());
        if self.seat.is_on_call() {
            queue.enqueue_at::<Arc<Self>, STAND_BY>(&self.home, self.into());
        }
    }

    fn call_steward(self: ArcBorrow<'_, Self>) {
        self.shared
            .release_queue
            .enqueue::<Arc<Self>, STEWARD>(self.into());
    }

    /// Notes that the adapter saw a message on a connection that is not established yet.
    fn hear_from_peer(self: ArcBorrow<'_, Self>) {
        self.heard_from_peer.store(true, Relaxed);
        self.wake();
    }

    /// Cuts the channel: from here on, none of its requests enters a backend. Returns whether it
    /// had not been cut. For any context.
    pub(crate) fn close(self: ArcBorrow<'_, Self>, reason: CloseReason) -> bool {
        let first = self.advance(State::Closing);
        if first {
            let (text, is_normal) = reason.describe();
            trace::disconnect(self.id, text);
            let log = if is_normal { Log::Debug } else { Log::Channel };
            log.print(fmt!("{} closed: {reason}", *self.status));
            self.call_steward();
        }
        first
    }

    pub(crate) fn trim(self: ArcBorrow<'_, Self>, trim: Trim) {
        if self.has_idle_buffers.xchg(false, Full) {
            self.trim.store(trim as u32, Relaxed);
            self.wake();
        }
    }

    /// This channel's part of a housekeeping round.
    pub(crate) fn keep_house(self: ArcBorrow<'_, Self>) {
        self.trim(Trim::Unused);
        if self.identity.net.as_ref().is_some_and(Net::is_abandoned) {
            self.close(CloseReason::NamespaceRemoved);
        }
        let now = self.clock();
        if let Some(stuck) = self.flights.newly_stuck(now) {
            Log::Channel.print(fmt!(
                "{}: a command for LUN {} of ACL {} has been stuck for {STUCK_SECONDS} seconds, in stage {}",
                *self.status,
                stuck.lun,
                &*self.identity.acl,
                stuck.stage
            ));
        }
        match (self.state(), now / 1_000_000) {
            (State::Connecting, LOGIN_SECONDS..) => _ = self.close(CloseReason::LoginTimedOut),
            // Not at once: after `ib_cm_notify()`, a work item cancels the REP. If the connection ends
            // before that, `cm_destroy_id()` waits more than a minute for the REP's retries.
            (State::Live, 1..) if self.handover.progress() == Progress::Accepted => {
                self.ask_for(Check::Notify);
                self.wake();
            }
            (State::Live, seconds) => self.watch_initiator(seconds),
            _ => (),
        }
    }

    fn watch_initiator(self: ArcBorrow<'_, Self>, now: u64) {
        // A worker that has not run says nothing about the initiator.
        if self.has_check() {
            return;
        }
        let (completions, timeout) = (self.completions.load(Relaxed), param::initiator_timeout());
        let is_iwarp = self.identity.is_iwarp;
        let verdict = self.watch.lock().round(now, completions, timeout, is_iwarp);
        match verdict {
            Verdict::Wait => return,
            Verdict::GiveUp => _ = self.close(CloseReason::Vanished),
            Verdict::Ping => self.ask_for(Check::Ping),
            Verdict::Probe => self.ask_for(Check::Probe),
        }
        self.wake();
    }

    #[inline]
    fn after_turn(self: ArcBorrow<'_, Self>, next: Result<Next, CloseReason>) {
        match next {
            Ok(Next::Sleep) => (),
            Ok(Next::Again) => {
                self.wake();
                cond_resched();
            }
            Err(reason) => _ = self.close(reason),
        }
    }

    /// Until the RTU is there, ib_cm would end the connection with a REJ, which `ib_srp` ignores.
    fn await_rtu(&self) {
        for _ in 0..100 {
            if self.completions.load(Relaxed) == 0 || self.handover.progress() != Progress::Accepted
            {
                return;
            }
            fsleep(Delta::from_millis(10));
        }
    }

    /// Disconnects, and releases the channel once LIO has none of its requests. Until then, each
    /// delivery calls the steward again. So no thread waits for a backend.
    fn take_apart(&self) {
        let mut remains = self.remains.lock();
        if let Some(connection) = self.seat.replace(None) {
            self.await_rtu();
            let (tasks, buffers) = KBox::into_inner(connection).disconnect();
            *remains = Some(Remains { tasks, buffers });
        }
        let ended = remains.take_if(|remains| {
            remains.buffers.set(remains.tasks.wind_down());
            remains.tasks.session.is_idle()
        });
        if let Some(ended) = ended {
            drop(ended);
            (self.on_release)(self);
        }
    }
}

impl WorkItem<WORKER> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let queue_stand_by = || {
            this.shared
                .io_queue
                .enqueue::<Arc<Self>, STAND_BY>(this.clone())
        };
        let _no_io = NoIo::enter();
        // Only a turn that ends the channel leaves the plug started, and the cut does not wait for it.
        Plug::scope(|plug| {
            let caller = Caller {
                queue_stand_by: &queue_stand_by,
                plug,
            };
            this.as_arc_borrow().after_turn(this.seat.work(&caller));
        });
    }
}

impl WorkItem<STAND_BY> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let _no_io = NoIo::enter();
        this.as_arc_borrow().after_turn(this.seat.stand_by());
    }
}

impl WorkItem<STEWARD> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let channel = this.as_arc_borrow();
        if let Some(connection) = this.handover.take() {
            this.seat.replace(Some(connection));
        }
        match this.handover.progress() {
            Progress::Pending | Progress::Accepted => (),
            Progress::Established => _ = this.advance(State::Live),
            Progress::Disconnected => _ = channel.close(CloseReason::Disconnected),
            Progress::Failed => _ = channel.close(CloseReason::LoginFailed),
        }
        match this.state() {
            State::Closing => this.take_apart(),
            State::Connecting | State::Live => channel.wake(),
        }
    }
}
