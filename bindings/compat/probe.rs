// SPDX-License-Identifier: GPL-2.0

//! Compiles with a `--cfg` if the kernel has the items of that name.

#[cfg(socket_errors)]
pub use kernel::prelude::{
    EAFNOSUPPORT,
    ECONNREFUSED,
    ENOBUFS,
    EOPNOTSUPP, //
};

#[cfg(this_module)]
pub use kernel::module::this_module;

#[cfg(raw_try_init)]
pub use pin_init::raw_try_init;
