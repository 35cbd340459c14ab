// SPDX-License-Identifier: GPL-2.0

//! The `pin_init` crate, with what an older one lacks.

pub use pin_init::*;

/// Runs `init` on `slot`.
///
/// # Safety
///
/// `slot` must meet the requirements of [`PinInit::__pinned_init`].
#[cfg(lacks_raw_try_init)]
#[inline]
pub unsafe fn raw_try_init<T, E>(slot: *mut T, init: impl PinInit<T, E>) -> Result<(), E> {
    // SAFETY: The caller guarantees that `slot` meets the requirements of `__pinned_init`.
    unsafe { init.__pinned_init(slot) }
}
