// SPDX-License-Identifier: GPL-2.0

//! Rate-limited and dynamic-debug logging. Usable in any context.

use core::{
    fmt::Arguments,
    ptr, //
};

use crate::bindings::raw;

/// A kind of line. Each that a peer can cause has its own rate limit, so that a flood of one kind
/// does not hide another.
#[derive(Clone, Copy)]
pub(crate) enum Log {
    /// The answer to one action of the admin, and the only kind without a limit.
    Admin,
    /// Printed only if dynamic debug has it on.
    Debug,
    Login,
    Request,
    Channel,
}

impl Log {
    /// Prints one line. It needs no newline.
    #[cold]
    pub(crate) fn print(self, args: Arguments<'_>) {
        let print = match self {
            Self::Admin => return kernel::pr_warn!("{args}\n"),
            Self::Debug => raw::log_debug,
            Self::Login => raw::log_login,
            Self::Request => raw::log_request,
            Self::Channel => raw::log_channel,
        };
        // SAFETY: Each helper passes the pointer to `%pA`, which takes an `Arguments`.
        unsafe { print(ptr::from_ref(&args).cast()) }
    }
}
