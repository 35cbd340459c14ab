// SPDX-License-Identifier: GPL-2.0

//! What any thread may read of a channel without a lock: who it is, its state and its counters.

use core::net::Ipv6Addr;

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
    bindings::{
        kext::net::Net,
        lio::Tpg,
        rdma::WcStatus, //
    },
    srpt::{
        backstore::HostPath,
        host::{
            Host,
            HostRef, //
        },
        proto::{
            acl::Peer,
            host::{
                AclTag,
                HostName,
                HostNames, //
            },
            name::PortId,
            state::State, //
        },
        shared::Shared,
        stats::{
            AclStats,
            ByteCounts,
            Count,
            InflightTable,
            MemCharge, //
        }, //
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
    Vanished,
    CreditOverrun,
    Runt,
    QpBroken,
    DeviceBroken,
    Completion(WcStatus),
    /// Any `Error` of the data path. Short of a bug, only posting a work request has one.
    Posting(Error),
}

impl CloseReason {
    /// What happened, and whether that is a normal end.
    pub(crate) fn describe(self) -> (&'static str, bool) {
        match self {
            Self::Completion(status) if !status.is_flush() => ("a work request failed", false),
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
            Self::Vanished => ("the initiator's adapter does not answer", false),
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
            Self::Completion(status) => write!(f, " ({status})"),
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
    /// Its own name for LIO, if the ACL is a group's.
    pub(crate) member: Option<CString>,
    /// Where the ACL's commands are counted.
    pub(crate) acl_stats: Arc<AclStats>,
    pub(crate) service_guid: u64,
    pub(crate) port: u32,
    pub(crate) is_iwarp: bool,
    /// The size of the shared receive queue, if it uses one.
    pub(crate) srq_size: Option<u32>,
    pub(crate) vector: u32,
    /// The namespace that the connection keeps alive, unless that is the initial one.
    pub(crate) net: Option<Net>,
}

impl Identity {
    /// The channel's address, if its ACL is a group's.
    pub(crate) fn member_address(&self) -> Option<Ipv6Addr> {
        self.member.as_ref().map(|_| self.peer.source())
    }

    /// The host that the channel belongs to, by the tag and the limits that there are now.
    fn join_host(&self, shared: &Shared) -> Result<HostRef> {
        let address = |it: Ipv6Addr| HostName::Acl(PortId::from_bytes(it.octets()));
        shared.hosts.join(&HostNames {
            member: self.member_address().map(address),
            tag: (self.tpg.with_acl_tag(&self.acl, AclTag::parse).flatten()).map(HostName::Tag),
            acl: HostName::of_acl(self.acl.to_bytes()).ok_or(EINVAL)?,
        })
    }
}

/// A channel's statistics. Only the owner of its `ChannelSession` writes them.
#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) commands: Count,
    pub(crate) bytes: ByteCounts,
    /// Responses that report anything but success.
    pub(crate) errors: Count,
    /// Requests that were malformed, aborted or short of memory, or that the LUN failed.
    pub(crate) failures: Count,
    /// Times that work began to wait for the send queue or for memory.
    pub(crate) stalls: Count,
}

/// What housekeeping, the shrinker and the admin ask of the next poll, which has the `Queue`.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// Free the buffers that have been idle ever since the last trim.
    TrimUnused = 1,
    TrimAll = 2,
    /// Send a MAD to the initiator's port, whose answer asks for a `Probe`.
    Ping = 4,
    /// Post an RDMA operation of no bytes.
    Probe = 8,
    /// Tell the connection manager that the RTU is lost.
    Notify = 16,
    /// Go by another [`ChannelInfo::host`] or [`ChannelInfo::srq_withheld`].
    Limits = 32,
    /// Look for LUNs whose capacity has changed.
    Rescan = 64,
}

impl Chore {
    pub(crate) fn is_in(self, chores: u32) -> bool {
        chores & self as u32 != 0
    }
}

pub(crate) struct ChannelInfo {
    pub(crate) id: u32,
    pub(crate) identity: Identity,
    pub(crate) shared: Arc<Shared>,
    /// What its queues and receive buffers take.
    pub(crate) memory: MemCharge,
    born: Instant<Monotonic>,
    /// A [`State`].
    state: Atomic<u32>,
    /// A set of [`Chore`]s.
    chores: Atomic<u32>,
    /// Whether the `BufferPool` has idle buffers, so that a trim is worth queuing `io_work` for.
    pub(crate) has_idle_buffers: Atomic<bool>,
    /// Whether a message is known to have arrived.
    pub(crate) heard_from_peer: Atomic<bool>,
    /// `QueuePair::completions`, which `KeepAlive` takes for a sign of life.
    pub(crate) completions: Atomic<usize>,
    pub(crate) inflight: InflightTable,
    pub(crate) counters: Counters,
    /// The credits that the initiator holds, and those of the login.
    pub(crate) credits: Atomic<u32>,
    pub(crate) login_credits: u32,
    /// How many of them it has to leave to other hosts of its shared receive queue.
    pub(crate) srq_withheld: Atomic<u32>,
    /// [`Counters::commands`] when that was last decided.
    pub(crate) srq_commands: Atomic<u64>,
    /// `io_work` takes this lock, so nothing waits for I/O under it.
    host: Pin<KBox<Mutex<HostRef>>>,
    /// [`Host::id`] of that.
    host_id: Atomic<u32>,
}

impl ChannelInfo {
    pub(crate) fn new(
        shared: &Arc<Shared>,
        identity: Identity,
        credits: u32,
        bytes: usize,
    ) -> Result<Self> {
        let host = identity.join_host(shared)?;
        let chores = match shared.has_rescanned.load(Relaxed) {
            true => Chore::Rescan as u32,
            false => 0,
        };
        Ok(Self {
            id: shared.next_channel_id.fetch_add(1, Relaxed),
            identity,
            shared: shared.clone(),
            memory: shared.channels.charge(bytes),
            born: Instant::now(),
            state: Atomic::new(State::Connecting as u32),
            chores: Atomic::new(chores),
            has_idle_buffers: Atomic::new(false),
            heard_from_peer: Atomic::new(false),
            completions: Atomic::new(0),
            inflight: InflightTable::new()?,
            counters: Counters::default(),
            credits: Atomic::new(credits),
            login_credits: credits,
            srq_withheld: Atomic::new(0),
            srq_commands: Atomic::new(0),
            host_id: Atomic::new(host.id),
            host: KBox::pin_init(new_mutex!(host), GFP_KERNEL)?,
        })
    }

    pub(crate) fn host(&self) -> Arc<Host> {
        Arc::clone(&self.host.lock())
    }

    pub(crate) fn host_id(&self) -> u32 {
        self.host_id.load(Relaxed)
    }

    /// Looks its host up again, and returns whether that is another. The caller has locked the port.
    pub(crate) fn update_host(&self) -> Result<bool> {
        let host = self.identity.join_host(&self.shared)?;
        let is_new = self.host_id.xchg(host.id, Relaxed) != host.id;
        // The old one is dropped after the unlock.
        let old = core::mem::replace(&mut *self.host.lock(), host);
        drop(old);
        Ok(is_new)
    }

    /// The microseconds since the login.
    #[inline]
    pub(crate) fn clock(&self) -> u64 {
        (self.born.elapsed().as_nanos() as u64) / 1000
    }

    /// Compares [`ChannelInfo::state`], without its ordering.
    #[inline(always)]
    pub(crate) fn is(&self, state: State) -> bool {
        self.state.load(Relaxed) == state as u32
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        State::from_raw(self.state.load(Acquire))
    }

    /// Moves forward to `next`, and returns whether this call did that.
    pub(crate) fn advance(&self, next: State) -> bool {
        let mut now = self.state();
        while now.may_become(next) {
            match self.state.cmpxchg(now as u32, next as u32, Full) {
                Ok(_) => return true,
                Err(raw) => now = State::from_raw(raw),
            }
        }
        false
    }

    /// Asks housekeeping for a [`Chore::TrimUnused`].
    #[inline(always)]
    pub(crate) fn note_idle_buffers(&self) {
        if !self.has_idle_buffers.load(Relaxed) {
            self.has_idle_buffers.store(true, Relaxed);
            self.shared.schedule_housekeeping();
        }
    }

    /// The caller then queues `io_work`.
    pub(crate) fn ask_for(&self, chore: Chore) {
        let mut old = 0;
        while let Err(now) = self.chores.cmpxchg(old, old | chore as u32, Full) {
            old = now;
        }
    }

    /// Whether `io_work` has yet to do a ping or a probe.
    pub(crate) fn owes_keep_alive(&self) -> bool {
        let chores = self.chores.load(Relaxed);
        Chore::Ping.is_in(chores) || Chore::Probe.is_in(chores)
    }

    #[inline]
    pub(crate) fn take_chores(&self) -> u32 {
        match self.chores.load(Relaxed) {
            0 => 0,
            _ => self.chores.xchg(0, Full),
        }
    }

    /// Its path, and its own number.
    pub(crate) fn path(&self) -> (HostPath, u32) {
        let path = HostPath {
            initiator: self.identity.initiator,
            source: self.identity.peer.source(),
            tpg: Arc::as_ptr(&self.identity.tpg).addr(),
        };
        (path, self.id)
    }
}

impl fmt::Display for ChannelInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "channel {} from {}", self.id, self.identity.peer)
    }
}
