// SPDX-License-Identifier: GPL-2.0

//! The shared face of an RDMA channel: its callbacks and its two work items.
//!
//! Everything that serves requests is in the [`Connection`], which one worker at a time has to
//! itself. Callbacks, from any context, only change the state and wake that worker.

use core::ops::Deref;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Full,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        ArcBorrow,
        SpinLock, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};

use super::{
    status::{
        CloseReason,
        Identity,
        Status,
        Trim, //
    },
    worker::{
        Connection,
        Next, //
    }, //
};
use crate::{
    bindings::{
        kext::{
            net::Net,
            work::{
                cond_resched,
                Bell, //
            }, //
        },
        lio::SessionEvent,
        module::{
            log::Log,
            trace, //
        },
        rdma::{
            ConnectRequest,
            Device,
            Handover,
            Progress,
            QpEvent,
            Srq, //
        }, //
    },
    srpt::{
        proto::{
            limits::{
                QueueSizes,
                LOGIN_SECONDS, //
            },
            login::Terms,
            state::State, //
        },
        shared::Shared, //
    }, //
};

const SERVE: u64 = 0;
const RELEASE: u64 = 1;

#[pin_data]
pub(crate) struct Channel {
    status: Status,
    /// Takes the channel off its port's list.
    on_release: KBox<dyn Fn(&Channel) + Send + Sync>,
    handover: Arc<Handover<KBox<Connection>>>,
    /// Empty before the login is accepted, while the worker runs, and after the release.
    #[pin]
    connection: SpinLock<Option<KBox<Connection>>>,
    #[pin]
    serve: Work<Self, SERVE>,
    #[pin]
    release: Work<Self, RELEASE>,
}

impl_has_work! {
    impl HasWork<Self, SERVE> for Channel { self.serve }
    impl HasWork<Self, RELEASE> for Channel { self.release }
}

impl Deref for Channel {
    type Target = Status;

    fn deref(&self) -> &Status {
        &self.status
    }
}

impl Channel {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        identity: Identity,
        credits: u32,
        on_release: impl Fn(&Channel) + Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        let on_release = KBox::new(on_release, GFP_KERNEL)?;
        let handover = Handover::new()?;
        let init = pin_init!(Self {
            status: Status::new(shared, identity, credits),
            on_release,
            handover,
            connection <- new_spinlock!(None),
            serve <- new_work!("Channel::serve"),
            release <- new_work!("Channel::release"),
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
        let this = self.clone();
        let on_qp = move |event| {
            let this = this.as_arc_borrow();
            match event {
                QpEvent::Completion => this.wake(),
                QpEvent::CommEst => this.hear_from_peer(),
                QpEvent::Fatal => _ = this.close(CloseReason::QpBroken),
            }
        };
        let this = self.clone();
        let on_session = move |event| {
            let this = this.as_arc_borrow();
            match event {
                SessionEvent::Finished => this.wake(),
                SessionEvent::Close => _ = this.close(CloseReason::AclRemoved),
            }
        };
        Connection::new(self, device, terms, sizes, srq, on_qp, on_session)
    }

    /// Accepts `request` with `reply`.
    pub(crate) fn accept(
        self: &Arc<Self>,
        connection: KBox<Connection>,
        request: &mut ConnectRequest<'_>,
        reply: &[u8],
    ) -> Result {
        let bell = Bell::new::<Self, SERVE>(&self.shared.io_queue, self.clone())?;
        Connection::accept(connection, request, reply, &self.handover, bell)
    }

    /// Makes the worker run. For any context.
    #[inline]
    pub(crate) fn wake(self: ArcBorrow<'_, Self>) {
        self.shared
            .io_queue
            .enqueue::<Arc<Self>, SERVE>(self.into());
    }

    /// Announces the accepted login.
    pub(crate) fn start(self: ArcBorrow<'_, Self>) {
        let Identity {
            initiator,
            peer,
            acl,
            ..
        } = &self.identity;
        trace::login(self.id, &peer.source().octets(), &initiator.to_bytes(), acl);
        Log::Debug.print(fmt!(
            "{}: login of {initiator} under ACL {}",
            self.status,
            &**acl
        ));

        self.shared.schedule_housekeeping();
    }

    pub(crate) fn establish(self: ArcBorrow<'_, Self>) {
        if self.advance(State::Live) {
            self.wake();
        }
    }

    /// Notes that the adapter saw a message on a connection that is not established yet.
    pub(crate) fn hear_from_peer(self: ArcBorrow<'_, Self>) {
        self.heard_from_peer.store(true, Relaxed);
        self.wake();
    }

    /// Starts the release, and returns whether it had not been started. For any context.
    pub(crate) fn close(self: ArcBorrow<'_, Self>, reason: CloseReason) -> bool {
        let first = self.advance(State::Closing);
        if first {
            let (text, is_normal) = reason.describe();
            trace::disconnect(self.id, text);
            let log = if is_normal { Log::Debug } else { Log::Channel };
            log.print(fmt!("{} closed: {reason}", self.status));
            self.wake();
        }
        first
    }

    pub(crate) fn trim(self: ArcBorrow<'_, Self>, trim: Trim) {
        if self.has_idle_buffers.xchg(false, Full) {
            self.trim.store(trim as u32, Relaxed);
            self.wake();
        }
    }

    /// This channel's part of a housekeeping round. Returns whether it needs another.
    pub(crate) fn keep_house(self: ArcBorrow<'_, Self>) -> bool {
        self.trim(Trim::Unused);
        if self.identity.net.as_ref().is_some_and(Net::is_abandoned) {
            self.close(CloseReason::NamespaceRemoved);
        }
        let connecting = self.state() == State::Connecting;
        if connecting && self.born.elapsed().as_millis() >= LOGIN_SECONDS * 1000 {
            self.close(CloseReason::LoginTimedOut);
        }
        connecting || self.identity.net.is_some()
    }
}

impl WorkItem<SERVE> for Channel {
    type Pointer = Arc<Self>;

    /// A work item never runs twice at once, so the connection is free unless it is gone.
    fn run(this: Arc<Self>) {
        let channel = this.as_arc_borrow();
        match this.handover.progress() {
            Progress::Pending => return,
            Progress::Accepted => (),
            Progress::Established => channel.establish(),
            Progress::Disconnected => _ = channel.close(CloseReason::Disconnected),
            Progress::Failed => _ = channel.close(CloseReason::LoginFailed),
        }
        let mut slot = this.connection.lock();
        if slot.is_none() {
            *slot = this.handover.take();
        }
        let state = this.state();
        if state == State::Closing {
            if slot.is_some() {
                this.shared
                    .release_queue
                    .enqueue::<Arc<Self>, RELEASE>(this.clone());
            }
            return;
        }
        let Some(mut connection) = slot.take() else {
            return;
        };
        drop(slot);

        let next = connection.serve(&this, state);
        *this.connection.lock() = Some(connection);
        match next {
            Ok(Next::Sleep) => (),
            Ok(Next::Again) => {
                this.as_arc_borrow().wake();
                cond_resched();
            }
            Err(reason) => _ = this.as_arc_borrow().close(reason),
        }
    }
}

impl WorkItem<RELEASE> for Channel {
    type Pointer = Arc<Self>;

    /// This can wait for a backend for a long time, and holds no lock while it does.
    fn run(this: Arc<Self>) {
        let Some(connection) = this.connection.lock().take() else {
            return;
        };
        drop(connection);
        (this.on_release)(&this);
    }
}
