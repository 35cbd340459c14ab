// SPDX-License-Identifier: GPL-2.0

//! What is particular to this module: its parameters, log, tracepoints and load guard.

pub(crate) mod guard;
pub(crate) mod log;
pub(crate) mod param;
pub(crate) mod trace;
