// SPDX-License-Identifier: GPL-2.0

//! Block plugs, which submit several requests to a disk as one batch.
//!
//! C header: [`include/linux/blkdev.h`](srctree/include/linux/blkdev.h)

use core::cell::Cell;

use kernel::types::{
    NotThreadSafe,
    Opaque, //
};

use crate::bindings::raw;

/// A plug holds no more requests than `BLK_MAX_REQUEST_COUNT`.
const MAX_REQUESTS: usize = 32;

/// While a plug is started, the block layer collects the requests of its task. It submits them when
/// the plug is finished, or the task sleeps.
///
/// # Invariants
///
/// The value neither moves nor leaves its task until [`Plug::scope`] has finished it.
/// `current->plug` points to `plug` only while `is_started`.
///
/// # Examples
///
/// ```
/// fn submit_all(requests: &[fn()]) {
///     crate::bindings::kext::plug::Plug::scope(|plug| {
///         plug.start(requests.len());
///         requests.iter().for_each(|submit| submit());
///     });
/// }
/// ```
pub(crate) struct Plug {
    plug: Opaque<raw::blk_plug>,
    is_started: Cell<bool>,
    _task: NotThreadSafe,
}

impl Plug {
    /// Calls `user` with a plug that is not started, and finishes the plug afterwards.
    #[inline(always)]
    pub(crate) fn scope(user: impl FnOnce(&Self)) {
        // INVARIANT: `user` gets only a `&Plug`, which cannot move it and is not `Send`.
        let this = Self {
            plug: Opaque::uninit(),
            is_started: Cell::new(false),
            _task: NotThreadSafe,
        };
        user(&this);
        this.finish();
    }

    #[inline]
    pub(crate) fn is_started(&self) -> bool {
        self.is_started.get()
    }

    /// About `requests` are to come, whose tags the block layer then takes in one step.
    #[inline]
    pub(crate) fn start(&self, requests: usize) {
        if !self.is_started.replace(true) {
            // SAFETY: By the type invariants, `plug` stays in place until it is finished.
            // `blk_start_plug()` initialises it, unless the task has a plug already.
            unsafe { raw::blk_start_plug(self.plug.get()) };
            // `blk_start_plug_nr_ios()` does the same, but is not exported.
            // SAFETY: `plug` is ours, and only this task reads `nr_ios`. It is within the limit that
            // `blk_start_plug_nr_ios()` sets.
            unsafe { (*self.plug.get()).nr_ios = requests.clamp(1, MAX_REQUESTS) as u16 };
        }
    }

    /// Submits what has been collected. Like any submission, this may block.
    #[inline]
    pub(crate) fn finish(&self) {
        if self.is_started.replace(false) {
            // SAFETY: `blk_finish_plug()` does nothing unless `plug` is `current->plug`.
            // INVARIANT: `current->plug` no longer points to `plug`.
            unsafe { raw::blk_finish_plug(self.plug.get()) }
        }
    }
}
