// SPDX-License-Identifier: GPL-2.0

//! An RDMA channel from login to release, as `struct srpt_rdma_ch` is for `ib_srpt`.
//!
//! Callbacks, from any context, only change the state and queue one of three work items. `io_work`
//! polls the channel, and `backup_work` does while that sleeps in a backend. `release_work` acts on
//! the events of the connection manager, and disconnects and frees a channel that is closing.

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
    poll::{
        InlineCtx,
        Next,
        Poller, //
    },
    queue::Queue,
    session::ChannelSession, //
};
use crate::{
    bindings::{
        kext::{
            memory::NoIo,
            net::Net,
            plug::Plug,
            work::{
                cond_resched,
                WorkCpu,
                WorkHandle, //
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
            CmConnection,
            CmState,
            ConnectRequest,
            Device,
            QpEvent,
            QpSizes,
            QueuePair,
            Receives,
            Srq, //
        }, //
    },
    srpt::{
        backstore::Waker,
        cmd::BackendPool,
        nexus::{
            ChannelInfo,
            Chore,
            CloseReason,
            Identity,
            Nexus, //
        },
        policy::keep_alive::{
            Action,
            KeepAlive, //
        },
        proto::{
            limits::{
                QueueSizes,
                LOGIN_SECONDS,
                READ_DEPTH, //
            },
            login::LoginParams,
            state::State, //
        },
        stats::{
            MemCharge,
            STUCK_SECONDS, //
        }, //
    }, //
};

const IO_WORK: u64 = 0;
const BACKUP_WORK: u64 = 1;
const RELEASE_WORK: u64 = 2;

/// What is left of a channel that has been disconnected.
struct Draining {
    session: ChannelSession,
    buffers: MemCharge,
}

#[pin_data]
pub(crate) struct Channel {
    info: Arc<ChannelInfo>,
    pub(crate) nexus: Arc<Nexus>,
    backend_pool: Arc<BackendPool>,
    /// Where the last completion interrupt came in. `io_work` runs there, whoever queues it.
    cpu: WorkCpu,
    /// Takes the channel off its port's list.
    on_release: KBox<dyn Fn(&Channel) + Send + Sync>,
    /// Has the [`Queue`] from the accept until `release_work` moves it to `poller`.
    cm: Arc<CmConnection<KBox<Queue>>>,
    #[pin]
    poller: Poller,
    /// What is left once `release_work`, which alone locks this, has taken the queue from `poller`.
    #[pin]
    draining: Mutex<Option<Draining>>,
    /// Only [`Channel::tick`] locks this.
    #[pin]
    keep_alive: Mutex<KeepAlive>,
    #[pin]
    io_work: Work<Self, IO_WORK>,
    #[pin]
    backup_work: Work<Self, BACKUP_WORK>,
    #[pin]
    release_work: Work<Self, RELEASE_WORK>,
}

impl_has_work! {
    impl HasWork<Self, IO_WORK> for Channel { self.io_work }
    impl HasWork<Self, BACKUP_WORK> for Channel { self.backup_work }
    impl HasWork<Self, RELEASE_WORK> for Channel { self.release_work }
}

impl Deref for Channel {
    type Target = ChannelInfo;

    #[inline]
    fn deref(&self) -> &ChannelInfo {
        &self.info
    }
}

impl Channel {
    pub(crate) fn new(
        info: ChannelInfo,
        nexus: Arc<Nexus>,
        backend_pool: &Arc<BackendPool>,
        on_release: impl Fn(&Channel) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let info = Arc::new(info, GFP_KERNEL)?;
        let on_release = KBox::new(on_release, GFP_KERNEL)?;
        let cm = CmConnection::new()?;
        let init = pin_init!(Self {
            poller <- Poller::new(info.clone(), backend_pool.clone()),
            info,
            nexus,
            backend_pool: backend_pool.clone(),
            cpu: WorkCpu::here(),
            on_release,
            cm,
            draining <- new_mutex!(None),
            keep_alive <- new_mutex!(KeepAlive::default()),
            io_work <- new_work!("Channel::io_work"),
            backup_work <- new_work!("Channel::backup_work"),
            release_work <- new_work!("Channel::release_work"),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Creates the queue pair and the session. Fails with `EACCES` if the channel's ACL is gone.
    pub(crate) fn prepare(
        self: &Arc<Self>,
        device: &Device,
        params: LoginParams,
        sizes: QueueSizes,
        srq: Option<Arc<Srq>>,
    ) -> Result<KBox<Queue>> {
        let identity = &self.identity;
        let own = Receives::Own {
            caches: &self.shared.request_caches,
            count: sizes.receives,
            tail: params.immediate_offset.map(u32::from),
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
                    this.cpu.move_here();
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
                SessionEvent::Cmd if this.state() == State::Closing => this.queue_release_work(),
                SessionEvent::Cmd if this.poller.lent.respond() => (),
                SessionEvent::Cmd => this.wake(),
                SessionEvent::Close => _ = this.close(CloseReason::AclRemoved),
            }
        })?;

        let this = self.clone();
        let waker: Waker = Arc::new(move || this.as_arc_borrow().wake(), GFP_KERNEL)?;
        let (info, credits) = (&self.info, sizes.credits);
        let fence = self.nexus.join(info, waker.clone())?;
        let session = ChannelSession::new(
            info,
            &self.backend_pool,
            session,
            fence,
            waker.clone(),
            credits as usize,
        )?;
        Queue::new(info, device, qp, session, params, credits, waker)
    }

    /// Accepts `request` with `reply`.
    pub(crate) fn accept(
        self: &Arc<Self>,
        queue: KBox<Queue>,
        request: &mut ConnectRequest<'_>,
        reply: &[u8],
    ) -> Result {
        let work = WorkHandle::new::<Self, RELEASE_WORK>(&self.shared.release_queue, self.clone())?;
        request.accept(
            queue,
            |queue| &mut queue.qp,
            &self.cm,
            work,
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
            *self.info,
            &**acl
        ));
        Ok(())
    }

    /// Queues `io_work`, and `backup_work` if that is armed. For any context.
    #[inline]
    fn wake(self: ArcBorrow<'_, Self>) {
        let queue = &self.shared.io_queue;
        // Queuing is a full barrier, also if the work is queued already.
        queue.enqueue_at::<Arc<Self>, IO_WORK>(&self.cpu, self.into());
        if self.poller.backup_armed() {
            queue.enqueue_at::<Arc<Self>, BACKUP_WORK>(&self.cpu, self.into());
        }
    }

    fn queue_release_work(self: ArcBorrow<'_, Self>) {
        self.shared
            .release_queue
            .enqueue::<Arc<Self>, RELEASE_WORK>(self.into());
    }

    /// Notes that the adapter saw a message on a connection that is not established yet.
    fn hear_from_peer(self: ArcBorrow<'_, Self>) {
        self.heard_from_peer.store(true, Relaxed);
        self.wake();
    }

    /// Moves to [`State::Closing`], in which [`execute_cmd`] calls no backend, and queues
    /// `release_work`. Returns `false` if the channel was closing already. For any context.
    ///
    /// [`execute_cmd`]: crate::srpt::cmd::execute_cmd
    pub(crate) fn close(self: ArcBorrow<'_, Self>, reason: CloseReason) -> bool {
        let first = self.advance(State::Closing);
        if first {
            let (text, is_normal) = reason.describe();
            trace::disconnect(self.id, text);
            let log = if is_normal { Log::Debug } else { Log::Channel };
            log.print(fmt!("{} closed: {reason}", *self.info));
            self.queue_release_work();
        }
        first
    }

    /// Has `io_work` do a `chore`.
    pub(crate) fn request(self: ArcBorrow<'_, Self>, chore: Chore) {
        self.ask_for(chore);
        self.wake();
    }

    /// Has `io_work` free idle buffers, if there are any.
    pub(crate) fn trim(self: ArcBorrow<'_, Self>, trim: Chore) {
        if self.has_idle_buffers.xchg(false, Full) {
            self.request(trim);
        }
    }

    /// The periodic work: trims buffers, reports stuck commands, and checks the initiator.
    pub(crate) fn tick(self: ArcBorrow<'_, Self>) {
        self.trim(Chore::TrimUnused);
        if self.identity.net.as_ref().is_some_and(Net::is_abandoned) {
            self.close(CloseReason::NamespaceRemoved);
        }
        let now = self.clock();
        if let Some(stuck) = self.inflight.newly_stuck(now) {
            Log::Channel.print(fmt!(
                "{}: a command for LUN {} of ACL {} has been stuck for {STUCK_SECONDS} seconds, in stage {}",
                *self.info,
                stuck.lun,
                &*self.identity.acl,
                stuck.state
            ));
        }
        match (self.state(), now / 1_000_000) {
            (State::Connecting, LOGIN_SECONDS..) => _ = self.close(CloseReason::LoginTimedOut),
            // Not at once: after `ib_cm_notify()`, a work item cancels the REP. If the connection ends
            // before that, `cm_destroy_id()` waits more than a minute for the REP's retries.
            (State::Live, 1..) if self.cm.state() == CmState::Accepted => {
                self.request(Chore::Notify)
            }
            (State::Live, seconds) => self.watch_initiator(seconds),
            _ => (),
        }
    }

    fn watch_initiator(self: ArcBorrow<'_, Self>, now: u64) {
        // While `io_work` has not sent the last ping or probe, silence says nothing.
        if self.owes_keep_alive() {
            return;
        }
        let (completions, timeout) = (self.completions.load(Relaxed), param::initiator_timeout());
        let is_iwarp = self.identity.is_iwarp;
        let action = self
            .keep_alive
            .lock()
            .tick(now, completions, timeout, is_iwarp);
        match action {
            Action::Wait => return,
            Action::GiveUp => _ = self.close(CloseReason::Vanished),
            Action::Ping => self.ask_for(Chore::Ping),
            Action::Probe => self.ask_for(Chore::Probe),
        }
        self.wake();
    }

    #[inline]
    fn after_poll(self: ArcBorrow<'_, Self>, next: Result<Next, CloseReason>) {
        match next {
            Ok(Next::Idle) => (),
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
            if self.completions.load(Relaxed) == 0 || self.cm.state() != CmState::Accepted {
                return;
            }
            fsleep(Delta::from_millis(10));
        }
    }

    /// Disconnects, and releases the channel once LIO has none of its commands. Until then, each
    /// [`SessionEvent::Cmd`] queues `release_work` again. So no thread waits for a backend.
    fn release(&self) {
        let mut draining = self.draining.lock();
        if let Some(queue) = self.poller.replace(None) {
            self.await_rtu();
            let (session, buffers) = KBox::into_inner(queue).disconnect();
            *draining = Some(Draining { session, buffers });
        }
        let ended = draining.take_if(|draining| {
            draining.buffers.set(draining.session.reap_after_close());
            draining.session.is_idle()
        });
        if let Some(ended) = ended {
            drop(ended);
            (self.on_release)(self);
        }
    }
}

impl WorkItem<IO_WORK> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let queue_backup = || {
            this.shared
                .io_queue
                .enqueue::<Arc<Self>, BACKUP_WORK>(this.clone())
        };
        let _no_io = NoIo::enter();
        // Only a poll that fails leaves the plug started, and `close` must not wait for its finish.
        Plug::scope(|plug| {
            let inline = InlineCtx {
                queue_backup: &queue_backup,
                plug,
            };
            this.as_arc_borrow()
                .after_poll(this.poller.io_work(&inline));
        });
    }
}

impl WorkItem<BACKUP_WORK> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let _no_io = NoIo::enter();
        this.as_arc_borrow().after_poll(this.poller.backup_work());
    }
}

impl WorkItem<RELEASE_WORK> for Channel {
    type Pointer = Arc<Self>;

    fn run(this: Arc<Self>) {
        let channel = this.as_arc_borrow();
        if let Some(queue) = this.cm.take() {
            this.poller.replace(Some(queue));
        }
        match this.cm.state() {
            CmState::Pending | CmState::Accepted => (),
            CmState::Established => _ = this.advance(State::Live),
            CmState::Disconnected => _ = channel.close(CloseReason::Disconnected),
            CmState::Failed => _ = channel.close(CloseReason::LoginFailed),
        }
        match this.state() {
            State::Closing => this.release(),
            State::Connecting | State::Live => channel.wake(),
        }
    }
}
