// SPDX-License-Identifier: GPL-2.0

//! What anybody may know of a channel: who it is, its state and its counters.

use kernel::{
    fmt,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        Arc, //
    },
    time::{
        Instant,
        Monotonic, //
    }, //
};

use crate::{
    bindings::{
        kext::net::Net,
        lio::Tpg,
        rdma::Fault, //
    },
    srpt::{
        meter::Share,
        proto::{
            acl::Peer,
            name::PortId,
            state::State, //
        },
        shared::Shared, //
    }, //
};

/// Why a channel ends.
#[derive(Clone, Copy)]
pub(crate) enum CloseReason {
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
    DeviceBroken,
    Completion(Fault),
    Posting(Error),
}

impl CloseReason {
    /// What happened, and whether that is a normal end.
    pub(super) fn describe(self) -> (&'static str, bool) {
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
            Self::DeviceBroken => ("the adapter reported a fatal error", false),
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
pub(crate) struct Identity {
    pub(crate) initiator: PortId,
    pub(crate) peer: Peer,
    pub(crate) tpg: Arc<Tpg>,
    pub(crate) acl: CString,
    pub(crate) port: u32,
    pub(crate) vector: u32,
    /// The namespace that the connection keeps alive, unless that is the initial one.
    pub(crate) net: Option<Net>,
}

/// A channel's statistics. The worker counts in plain numbers, and publishes them as atomics.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters<T> {
    pub(crate) commands: T,
    pub(crate) read_bytes: T,
    pub(crate) written_bytes: T,
    /// Responses that report anything but success.
    pub(crate) errors: T,
    /// Times that work began to wait for the send queue or for memory.
    pub(crate) stalls: T,
}

/// Which idle buffers to free.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Trim {
    /// Those that have been idle ever since the last trim.
    Unused = 1,
    All = 2,
}

pub(crate) struct Status {
    pub(crate) id: u32,
    pub(crate) identity: Identity,
    pub(crate) shared: Arc<Shared>,
    /// What its queues and receive buffers take.
    pub(crate) memory: Share,
    pub(super) born: Instant<Monotonic>,
    /// A [`State`].
    state: Atomic<u32>,
    /// A [`Trim`] for the worker to do, or zero.
    pub(super) trim: Atomic<u32>,
    /// Whether the worker has idle buffers for housekeeping to remind it of.
    pub(super) has_idle_buffers: Atomic<bool>,
    /// Whether a message is known to have arrived.
    pub(super) heard_from_peer: Atomic<bool>,
    pub(crate) counters: Counters<Atomic<u64>>,
    pub(crate) credits: Atomic<u32>,
}

impl Status {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        identity: Identity,
        credits: u32,
        bytes: usize,
    ) -> Self {
        Self {
            id: shared.next_channel_id.fetch_add(1, Relaxed),
            identity,
            shared: shared.clone(),
            memory: shared.channels.share(bytes),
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
        }
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        State::from_raw(self.state.load(Acquire))
    }

    /// Moves forward to `next`, and returns whether this call did that.
    pub(super) fn advance(&self, next: State) -> bool {
        let mut now = self.state();
        while now.may_become(next) {
            match self.state.cmpxchg(now as u32, next as u32, Full) {
                Ok(_) => return true,
                Err(raw) => now = State::from_raw(raw),
            }
        }
        false
    }

    pub(super) fn has_heard_from_peer(&self) -> bool {
        self.heard_from_peer.load(Relaxed)
    }

    /// Asks housekeeping for a [`Trim::Unused`].
    #[inline]
    pub(super) fn note_idle_buffers(&self) {
        if !self.has_idle_buffers.load(Relaxed) {
            self.has_idle_buffers.store(true, Relaxed);
            self.shared.schedule_housekeeping();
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

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} from {}", self.id, self.identity.peer)
    }
}
