// SPDX-License-Identifier: GPL-2.0

//! Block plugs, which let a disk take several requests with one doorbell.

use core::cell::Cell;

use kernel::types::{
    NotThreadSafe,
    Opaque, //
};

use crate::bindings::raw;

/// While a plug is started, the block layer collects the requests of its task. It lets them go when
/// the plug is finished, or the task sleeps.
///
/// # Invariants
///
/// The value stays in its place and in its task until [`Plug::scope`] has finished it. The task
/// points to `plug` only while `is_started`.
pub(crate) struct Plug {
    plug: Opaque<raw::blk_plug>,
    is_started: Cell<bool>,
    _task: NotThreadSafe,
}

impl Plug {
    /// Lends `user` a plug that is not started, and finishes it afterwards.
    #[inline(always)]
    pub(crate) fn scope(user: impl FnOnce(&Self)) {
        // INVARIANT: A shared reference can neither move it nor be sent to another task.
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

    #[inline]
    pub(crate) fn start(&self) {
        if !self.is_started.replace(true) {
            // SAFETY: By the invariants. It initialises the plug, unless the task has one already.
            unsafe { raw::blk_start_plug(self.plug.get()) }
        }
    }

    /// Submits what has been collected. Like any submission, this may block.
    #[inline]
    pub(crate) fn finish(&self) {
        if self.is_started.replace(false) {
            // SAFETY: By the invariants. It does nothing unless the task points to this plug.
            // INVARIANT: The task no longer does.
            unsafe { raw::blk_finish_plug(self.plug.get()) }
        }
    }
}
