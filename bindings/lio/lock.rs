// SPDX-License-Identifier: GPL-2.0

//! Guards for locks that belong to LIO.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use kernel::{
    bindings::{
        mutex_lock,
        mutex_unlock,
        spin_lock,
        spin_unlock, //
    },
    types::ScopeGuard, //
};

use crate::bindings::raw;

/// Holds a spin lock until the result is dropped.
///
/// # Safety
///
/// `lock` is initialised, outlives the result, and is never taken in interrupt context.
pub(super) unsafe fn lock(lock: *mut raw::spinlock_t) -> impl Sized {
    // SAFETY: The caller guarantees that `lock` is initialised, and that no interrupt takes it.
    unsafe { spin_lock(lock.cast()) };
    // SAFETY: `spin_lock()` above has taken it.
    ScopeGuard::new(move || unsafe { spin_unlock(lock.cast()) })
}

/// Holds a mutex until the result is dropped.
///
/// # Safety
///
/// `mutex` is initialised, and outlives the result.
pub(super) unsafe fn lock_mutex(mutex: *mut raw::mutex) -> impl Sized {
    // SAFETY: The caller guarantees that `mutex` is initialised.
    unsafe { mutex_lock(mutex.cast()) };
    // SAFETY: `mutex_lock()` above has taken it.
    ScopeGuard::new(move || unsafe { mutex_unlock(mutex.cast()) })
}

/// Holds a spin lock, with interrupts off, until the result is dropped.
///
/// # Safety
///
/// `lock` is initialised, and outlives the result.
pub(super) unsafe fn lock_irqsave(lock: *mut raw::spinlock_t) -> impl Sized {
    // SAFETY: The caller guarantees that `lock` is initialised.
    let flags = unsafe { raw::spin_lock_irqsave(lock) };
    // SAFETY: `spin_lock_irqsave()` above has taken it, and returned `flags`.
    ScopeGuard::new(move || unsafe { raw::spin_unlock_irqrestore(lock, flags) })
}
