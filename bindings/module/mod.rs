// SPDX-License-Identifier: GPL-2.0

//! What belongs to this module alone: its parameters, its log, its tracepoints and its rival.

pub(crate) mod guard;
pub(crate) mod log;
pub(crate) mod param;
pub(crate) mod trace;
