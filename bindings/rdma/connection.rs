// SPDX-License-Identifier: GPL-2.0

//! Passing an accepted connection from the listener to its owner's work item.
//!
//! Destroying a CM ID waits for the ID's handler, whose first call is the listener's callback. So
//! whatever owns the ID cannot be taken until that callback has returned, and later calls only
//! update the [`CmState`] and enqueue a `WorkHandle`.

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

/// The state of a connection. It only moves forward, and the last two are both final.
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

// SAFETY: `CmState` is `repr(i32)`, so it has the size and alignment of `i32` and round-trips.
unsafe impl AtomicType for CmState {
    type Repr = i32;
}

/// Its content is never pinned, so it can be moved out from under the lock.
struct Unpinned<O>(Option<O>);

impl<O> Unpin for Unpinned<O> {}

/// Holds the owner of one accepted QP until it is taken, and the connection's [`CmState`].
///
/// The owner refers back to this through the QP's CM ID, so it is leaked unless it is taken.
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

    /// Returns the current state. May be called in any context.
    #[inline]
    pub(crate) fn state(&self) -> CmState {
        self.state.load(Acquire)
    }

    /// Takes the owner. Returns `None` in [`CmState::Pending`], and once it has been taken.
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

    /// Stores the owner. Only for the request that called [`CmConnection::claim`].
    pub(super) fn put(&self, owner: O) {
        self.owner.lock().0 = Some(owner);
    }

    /// Moves the state forward. Only for the handler of the ID, which never runs twice at once.
    pub(super) fn advance(&self, to: CmState) {
        let now = self.state.load(Relaxed);
        if now < to && now < CmState::Disconnected {
            self.state.store(to, Release);
        }
    }
}
