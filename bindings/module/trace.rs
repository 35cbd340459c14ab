// SPDX-License-Identifier: GPL-2.0

//! The tracepoints of `trace.h`. All may be fired in any context.
//!
//! C header: [`include/linux/tracepoint.h`](srctree/include/linux/tracepoint.h)

use kernel::prelude::*;

use crate::bindings::raw;

/// Whether a tracepoint is on. While it is off, this is one no-op instruction.
macro_rules! enabled {
    ($tracepoint:ident) => {{
        #[cfg(CONFIG_TRACEPOINTS)]
        // SAFETY: `trace.c` defines the tracepoint, and its `key` is a static key.
        let enabled = unsafe {
            kernel::jump_label::static_branch_unlikely!(raw::$tracepoint, raw::tracepoint, key)
        };
        #[cfg(not(CONFIG_TRACEPOINTS))]
        let enabled = false;
        enabled
    }};
}

pub(crate) fn login(channel: u32, peer: &[u8; 16], initiator: &[u8; 16], acl: &CStr) {
    let (peer, initiator) = (peer.as_ptr(), initiator.as_ptr());
    // SAFETY: `trace_login()` copies 16 bytes each of `peer` and `initiator`, and a C string.
    unsafe { raw::trace_login(channel, peer, initiator, acl.as_char_ptr()) }
}

pub(crate) fn refusal(peer: &[u8; 16], initiator: &[u8; 16], reason: &str) {
    let (text, len) = (reason.as_ptr(), reason.len());
    // SAFETY: `trace_refusal()` copies 16 bytes of each array, and `len` bytes of `text`.
    unsafe { raw::trace_refusal(peer.as_ptr(), initiator.as_ptr(), text, len) }
}

#[inline(always)]
pub(crate) fn command(channel: u32, tag: u64, lun: u64, opcode: u8, length: u32) {
    if enabled!(__tracepoint_srpt_command) {
        // SAFETY: `trace_command()` takes only numbers.
        unsafe { raw::trace_command(channel, tag, lun, opcode, length) }
    }
}

pub(crate) fn task_mgmt(channel: u32, tag: u64, lun: u64, function: &str) {
    // SAFETY: `trace_task_mgmt()` copies `function.len()` bytes of `function`.
    unsafe { raw::trace_task_mgmt(channel, tag, lun, function.as_ptr(), function.len()) }
}

#[inline(always)]
pub(crate) fn response(channel: u32, tag: u64, status: u8, credits: u32) {
    if enabled!(__tracepoint_srpt_response) {
        // SAFETY: `trace_response()` takes only numbers.
        unsafe { raw::trace_response(channel, tag, status, credits) }
    }
}

pub(crate) fn disconnect(channel: u32, reason: &str) {
    // SAFETY: `trace_disconnect()` copies `reason.len()` bytes of `reason`.
    unsafe { raw::trace_disconnect(channel, reason.as_ptr(), reason.len()) }
}
