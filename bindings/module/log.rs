// SPDX-License-Identifier: GPL-2.0

//! Rate-limited and dynamic-debug logging. Usable in any context.
//!
//! C header: [`include/linux/printk.h`](srctree/include/linux/printk.h)

use kernel::{
    fmt::{
        Arguments,
        Write, //
    },
    str::Formatter, //
};

use crate::bindings::raw;

/// A rate-limited line is cut off after this many bytes.
const MAX_LINE: usize = 255;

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
        let mut line = [0; MAX_LINE + 1];
        let _ = Formatter::new(&mut line[..MAX_LINE]).write_fmt(args);
        // SAFETY: Each `print` takes a C string, and the last byte of `line` is still zero.
        unsafe { print(line.as_ptr()) }
    }
}
