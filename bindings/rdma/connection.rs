// SPDX-License-Identifier: GPL-2.0

//! How an accepted connection gets from the listener to its worker.
//!
//! Destroying a connection's ID waits for the ID's handler, of which the listener's callback is
//! the first call. So whatever owns the ID is out of reach until that callback has returned, and
//! the later calls do no more than note their event and ring a bell.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            AtomicType,
            Relaxed,
            Release, //
        },
        new_spinlock,
        Arc,
        SpinLock, //
    }, //
};

/// How far a connection has come. It only moves forward, and the last two are both final.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
#[repr(i32)]
pub(crate) enum CmState {
    /// The listener's callback has not returned, or did not accept.
    Pending,
    Accepted,
    Established,
    /// The peer disconnected, the connection has left time-wait, or the device is being removed.
    Disconnected,
    /// The peer rejected our reply, or never answered it.
    Failed,
}

// SAFETY: `CmState` is represented as an `i32`, and comes back from one unchanged.
unsafe impl AtomicType for CmState {
    type Repr = i32;
}

/// Its content is never pinned, so it can be moved out from under the lock.
struct Unpinned<O>(Option<O>);

impl<O> Unpin for Unpinned<O> {}

/// Holds the owner of one accepted queue pair until it is taken, and tells its [`CmState`].
///
/// The owner refers back to this through the queue pair's ID, so it is leaked unless it is taken.
#[pin_data]
pub(crate) struct CmConnection<O> {
    state: Atomic<CmState>,
    claimed: AtomicFlag,
    #[pin]
    owner: SpinLock<Unpinned<O>>,
}

impl<O> CmConnection<O> {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            state: Atomic::new(CmState::Pending),
            claimed: AtomicFlag::new(false),
            owner <- new_spinlock!(Unpinned(None)),
        });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// For any context.
    #[inline]
    pub(crate) fn state(&self) -> CmState {
        self.state.load(Acquire)
    }

    /// The owner, once. `None` while the connection is [`CmState::Pending`].
    pub(crate) fn take(&self) -> Option<O> {
        if self.state() == CmState::Pending {
            return None;
        }
        self.owner.lock().0.take()
    }

    /// Reserves this for one request. Fails with `EBUSY` for any other.
    pub(super) fn claim(&self) -> Result {
        match self.claimed.xchg(true, Relaxed) {
            false => Ok(()),
            true => Err(EBUSY),
        }
    }

    /// For the request that has claimed this.
    pub(super) fn put(&self, owner: O) {
        self.owner.lock().0 = Some(owner);
    }

    /// For the handler of the ID that has claimed this, which never runs twice at once.
    pub(super) fn advance(&self, to: CmState) {
        let now = self.state.load(Relaxed);
        if now < to && now < CmState::Disconnected {
            self.state.store(to, Release);
        }
    }
}
