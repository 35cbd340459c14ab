// SPDX-License-Identifier: GPL-2.0

//! What a command asks of LIO, and how it ends.

use crate::bindings::raw;

/// The way data moves, seen from the initiator.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    In,
    Out,
}

/// A command's place in the task set.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(crate) enum TaskAttribute {
    Simple = raw::TCM_SIMPLE_TAG,
    HeadOfQueue = raw::TCM_HEAD_TAG,
    Ordered = raw::TCM_ORDERED_TAG,
    Aca = raw::TCM_ACA_TAG,
}

/// What LIO needs to know of a SCSI command besides its CDB.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub(crate) tag: u64,
    pub(crate) lun: u64,
    pub(crate) attribute: TaskAttribute,
    /// The direction and length of the initiator's buffer.
    pub(crate) data: Option<(Direction, u32)>,
}

/// A task management function.
#[derive(Clone, Copy)]
pub(crate) enum Tmf {
    AbortTask(u64),
    AbortTaskSet,
    ClearTaskSet,
    ClearAca,
    LunReset,
}

/// How a task management function went.
#[derive(Clone, Copy)]
pub(crate) enum TmfResponse {
    Complete,
    Rejected,
    /// No such task or LUN, or a function that LIO lacks.
    Failed,
}

/// How a command ended.
#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    /// Without a status.
    Aborted,
    /// With a status only.
    Status,
    /// With a status, after this many bytes for the initiator.
    DataIn(u32),
    TaskManagement(TmfResponse),
}

/// By how many bytes the initiator's buffer differed from what the command needed.
#[derive(Clone, Copy)]
pub(crate) enum Residual {
    Underflow(u32),
    Overflow(u32),
}
