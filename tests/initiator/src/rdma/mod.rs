// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers of rdma-core. They know nothing of SRP.

#![allow(unsafe_code)]

mod connection;
mod device;
mod ib_cm;
mod queue_pair;
mod rdma_cm;
mod umad;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/sys.rs"));
}

pub use connection::{CmEvent, Connection, Event, ReadDepths, Route};
pub use device::{Access, Device, Region};
pub use umad::{MadPort, MAD_LEN};

use anyhow::{Context, Result};
use std::{ffi::c_int, io, os::fd::RawFd, time::Duration};

/// Turns a status into a result. rdma-core returns an error number, its negation, or -1.
fn check(status: c_int, function: &'static str) -> Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()).context(function),
        _ => Err(io::Error::from_raw_os_error(status.abs())).context(function),
    }
}

/// A pointer from rdma-core, and the function that frees it.
struct Owned<T> {
    raw: *mut T,
    free: unsafe extern "C" fn(*mut T) -> c_int,
}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `raw` is null, or is valid until it is passed to `free`, which nothing else does.
    unsafe fn new(
        raw: *mut T,
        free: unsafe extern "C" fn(*mut T) -> c_int,
        what: &'static str,
    ) -> Result<Self> {
        check(if raw.is_null() { -1 } else { 0 }, what)?;
        Ok(Self { raw, free })
    }

    fn get(&self) -> &T {
        // SAFETY: `raw` is valid until `self` is dropped.
        unsafe { &*self.raw }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: The caller of `new` left this call to us.
        unsafe { (self.free)(self.raw) };
    }
}

/// Waits until one of `fds` can be read or `timeout` has passed, and says which can.
fn readable<const N: usize>(fds: [RawFd; N], timeout: Duration) -> Result<[bool; N]> {
    let mut fds = fds.map(|fd| sys::pollfd {
        fd,
        events: sys::POLLIN as _,
        revents: 0,
    });
    // SAFETY: `fds` has `N` entries.
    let count = unsafe { sys::poll(fds.as_mut_ptr(), N as _, timeout.as_millis() as _) };
    check(count.min(0), "poll")?;
    Ok(fds.map(|fd| fd.revents != 0))
}
