// SPDX-License-Identifier: GPL-2.0

//! The shared face of an RDMA channel: who it is, its state, and its two work items.
//!
//! Everything that serves requests is in the [`Connection`], which one worker at a time has to
//! itself. Callbacks, from any context, only change the state and wake that worker.

use core::fmt;

use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        new_spinlock,
        Arc,
        ArcBorrow,
        SpinLock, //
    },
    time::{
        Instant,
        Monotonic, //
    },
    workqueue::{
        impl_has_work,
        new_work,
        Work,
        WorkItem, //
    }, //
};

use super::{
    connection::{
        Connection,
        Next, //
    },
    pool::Trim,
    port::PortRef,
    proto::{
        acl::Peer,
        limits::LOGIN_SECONDS,
        name::PortId,
        state::State, //
    },
    Driver, //
};
use crate::bindings::{
    kext::{
        log::Log,
        net::Net,
        work::cond_resched, //
    },
    rdma::Fault,
    target::Tpg,
    trace, //
};

const SERVE: u64 = 0;
const RELEASE: u64 = 1;

/// Why a channel ends.
#[derive(Clone, Copy)]
pub(super) enum CloseReason {
    Disconnected,
    Logout,
    Replaced,
    Disabled,
    SrqChanged,
    AclRemoved,
    DeviceRemoved,
    NamespaceRemoved,
    Admin,
    LoginFailed,
    LoginTimedOut,
    CreditOverrun,
    Runt,
    QpBroken,
    Completion(Fault),
    Posting(Error),
}

impl CloseReason {
    /// What happened, and whether that is a normal end.
    fn describe(self) -> (&'static str, bool) {
        match self {
            Self::Completion(fault) if !fault.is_flush() => ("a work request failed", false),
            Self::Disconnected | Self::Completion(_) => ("the initiator disconnected", true),
            Self::Logout => ("the initiator logged out", true),
            Self::Replaced => ("the initiator logged in again", true),
            Self::Disabled => ("the port was disabled", true),
            Self::SrqChanged => ("use_srq was changed", true),
            Self::AclRemoved => ("its ACL was removed", true),
            Self::DeviceRemoved => ("the device was removed", true),
            Self::NamespaceRemoved => ("its network namespace was removed", true),
            Self::Admin => ("the admin closed it", true),
            Self::LoginFailed => ("the initiator did not complete the login", false),
            Self::LoginTimedOut => ("the login timed out", false),
            Self::CreditOverrun => ("the initiator overran its credits", false),
            Self::Runt => ("a request was too short to answer", false),
            Self::QpBroken => ("the adapter reported a fatal queue pair error", false),
            Self::Posting(_) => ("the adapter refused a work request", false),
        }
    }
}

impl fmt::Display for CloseReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe().0)?;
        match self {
            Self::Completion(fault) => write!(f, " ({fault})"),
            Self::Posting(error) => write!(f, " ({error:?})"),
            _ => Ok(()),
        }
    }
}

impl From<Error> for CloseReason {
    fn from(error: Error) -> Self {
        Self::Posting(error)
    }
}

/// What a login established about a channel.
pub(super) struct Identity {
    pub(super) initiator: PortId,
    pub(super) peer: Peer,
    pub(super) tpg: Arc<Tpg>,
    pub(super) acl: CString,
    pub(super) vector: u32,
    /// The namespace that the connection keeps alive, unless that is the initial one.
    pub(super) net: Option<Net>,
}

/// A channel's statistics. The worker counts in plain numbers, and publishes them as atomics.
#[derive(Clone, Copy, Default)]
pub(super) struct Counters<T> {
    pub(super) commands: T,
    pub(super) read_bytes: T,
    pub(super) written_bytes: T,
    /// Responses that report anything but success.
    pub(super) errors: T,
    /// Times that work began to wait for the send queue or for memory.
    pub(super) stalls: T,
}

#[pin_data]
pub(super) struct Channel {
    pub(super) id: u32,
    pub(super) identity: Identity,
    pub(super) driver: Arc<Driver>,
    pub(super) port: PortRef,
    born: Instant<Monotonic>,
    /// A [`State`].
    state: Atomic<u32>,
    /// A [`Trim`] for the worker to do, or zero.
    trim: Atomic<u32>,
    /// Whether the worker has idle buffers for housekeeping to remind it of.
    has_idle_buffers: Atomic<bool>,
    /// Whether a message is known to have arrived.
    heard_from_peer: Atomic<bool>,
    pub(super) counters: Counters<Atomic<u64>>,
    pub(super) credits: Atomic<u32>,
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

impl Channel {
    pub(super) fn new(
        driver: &Arc<Driver>,
        port: &PortRef,
        identity: Identity,
        credits: u32,
    ) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            id: driver.next_channel_id.fetch_add(1, Relaxed),
            identity,
            driver: driver.clone(),
            port: port.clone(),
            born: Instant::now(),
            state: Atomic::new(State::Connecting as u32),
            trim: Atomic::new(0),
            has_idle_buffers: Atomic::new(false),
            heard_from_peer: Atomic::new(false),
            counters: Counters {
                commands: Atomic::new(0),
                read_bytes: Atomic::new(0),
                written_bytes: Atomic::new(0),
                errors: Atomic::new(0),
                stalls: Atomic::new(0),
            },
            credits: Atomic::new(credits),
            connection <- new_spinlock!(None),
            serve <- new_work!("Channel::serve"),
            release <- new_work!("Channel::release"),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    pub(super) fn acl_name(&self) -> impl fmt::Display + '_ {
        self.identity.acl.to_bytes().escape_ascii()
    }

    #[inline]
    pub(super) fn state(&self) -> State {
        State::from_raw(self.state.load(Acquire))
    }

    /// Moves forward to `next`, and returns whether this call did that.
    fn advance(&self, next: State) -> bool {
        let mut now = self.state();
        while now.may_become(next) {
            match self.state.cmpxchg(now as u32, next as u32, Full) {
                Ok(_) => return true,
                Err(raw) => now = State::from_raw(raw),
            }
        }
        false
    }

    /// Makes the worker run. For any context.
    #[inline]
    pub(super) fn wake(self: ArcBorrow<'_, Self>) {
        self.driver
            .io_queue
            .enqueue::<Arc<Self>, SERVE>(self.into());
    }

    /// Hands the accepted connection to the worker.
    pub(super) fn start(self: ArcBorrow<'_, Self>, connection: KBox<Connection>) {
        let Identity {
            initiator,
            peer,
            acl,
            ..
        } = &self.identity;
        trace::login(self.id, &peer.source().octets(), &initiator.to_bytes(), acl);
        Log::Debug.print(format_args!(
            "{}: login of {initiator} under ACL {}",
            *self,
            self.acl_name()
        ));

        *self.connection.lock() = Some(connection);
        self.wake();
        self.driver.housekeeping.schedule();
    }

    pub(super) fn establish(self: ArcBorrow<'_, Self>) {
        if self.advance(State::Live) {
            self.wake();
        }
    }

    /// Notes that the adapter saw a message on a connection that is not established yet.
    pub(super) fn hear_from_peer(self: ArcBorrow<'_, Self>) {
        self.heard_from_peer.store(true, Relaxed);
        self.wake();
    }

    pub(super) fn has_heard_from_peer(&self) -> bool {
        self.heard_from_peer.load(Relaxed)
    }

    /// Starts the release, and returns whether it had not been started. For any context.
    pub(super) fn close(self: ArcBorrow<'_, Self>, reason: CloseReason) -> bool {
        let first = self.advance(State::Closing);
        if first {
            let (text, is_normal) = reason.describe();
            trace::disconnect(self.id, text);
            let log = if is_normal { Log::Debug } else { Log::Channel };
            log.print(format_args!("{} closed: {reason}", *self));
            self.wake();
        }
        first
    }

    pub(super) fn trim(self: ArcBorrow<'_, Self>, trim: Trim) {
        if self.has_idle_buffers.xchg(false, Full) {
            self.trim.store(trim as u32, Relaxed);
            self.wake();
        }
    }

    /// Asks housekeeping for a [`Trim::Unused`].
    #[inline]
    pub(super) fn note_idle_buffers(&self) {
        if !self.has_idle_buffers.load(Relaxed) {
            self.has_idle_buffers.store(true, Relaxed);
            self.driver.housekeeping.schedule();
        }
    }

    #[inline]
    pub(super) fn take_trim(&self) -> Option<Trim> {
        match self.trim.load(Relaxed) {
            0 => None,
            _ if self.trim.xchg(0, Full) == Trim::All as u32 => Some(Trim::All),
            _ => Some(Trim::Unused),
        }
    }

    /// This channel's part of a housekeeping round. Returns whether it needs another.
    pub(super) fn keep_house(self: ArcBorrow<'_, Self>) -> bool {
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

    #[inline]
    pub(super) fn publish(&self, counters: &Counters<u64>, credits: u32) {
        let public = &self.counters;
        public.commands.store(counters.commands, Relaxed);
        public.read_bytes.store(counters.read_bytes, Relaxed);
        public.written_bytes.store(counters.written_bytes, Relaxed);
        public.errors.store(counters.errors, Relaxed);
        public.stalls.store(counters.stalls, Relaxed);
        self.credits.store(credits, Relaxed);
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} from {}", self.id, self.identity.peer)
    }
}

impl WorkItem<SERVE> for Channel {
    type Pointer = Arc<Self>;

    /// A work item never runs twice at once, so the connection is free unless it is gone.
    fn run(this: Arc<Self>) {
        let mut slot = this.connection.lock();
        let state = this.state();
        if state == State::Closing {
            if slot.is_some() {
                this.driver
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
        this.port
            .lock()
            .channels
            .retain(|other| !Arc::ptr_eq(other, &this));
    }
}
