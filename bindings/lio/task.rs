// SPDX-License-Identifier: GPL-2.0

//! What a command asks of LIO, and how it ends.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use kernel::prelude::*;

use super::backend::SeDeviceId;
use crate::bindings::{
    raw,
    scsi::{
        Direction,
        TaskAttribute, //
    }, //
};

static_assert!(TaskAttribute::Simple as u32 == raw::TCM_SIMPLE_TAG);
static_assert!(TaskAttribute::HeadOfQueue as u32 == raw::TCM_HEAD_TAG);
static_assert!(TaskAttribute::Ordered as u32 == raw::TCM_ORDERED_TAG);
static_assert!(TaskAttribute::Aca as u32 == raw::TCM_ACA_TAG);

/// What LIO needs to know of a SCSI command besides its CDB.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    pub(crate) tag: u64,
    pub(crate) lun: u64,
    pub(crate) attribute: TaskAttribute,
    /// The direction and length of the initiator's buffer.
    pub(crate) data: Option<(Direction, u32)>,
}

impl Task {
    pub(crate) fn without_data(tag: u64, lun: u64) -> Self {
        Self {
            tag,
            lun,
            attribute: TaskAttribute::Simple,
            data: None,
        }
    }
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

/// Why a command fails.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Failure(pub(super) FailureKind);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FailureKind {
    /// One that `transport_generic_request_failure()` knows.
    Reason(raw::sense_reason_t),
    /// A sense key, an additional sense code and its qualifier, and the INFORMATION field.
    Sense([u8; 3], Option<u32>),
}

impl Failure {
    /// What every backend makes of an error of its storage.
    pub(crate) const IO: Self = Self::reason(raw::TCM_LOGICAL_UNIT_COMMUNICATION_FAILURE);
    pub(super) const BUSY: Self = Self::reason(raw::TCM_LUN_BUSY);
    pub(super) const CONFLICT: Self = Self::reason(raw::TCM_RESERVATION_CONFLICT);

    pub(super) const fn reason(reason: raw::sense_reason_t) -> Self {
        Self(FailureKind::Reason(reason))
    }

    pub(crate) const fn sense(sense: [u8; 3]) -> Self {
        Self(FailureKind::Sense(sense, None))
    }

    pub(crate) const fn with_information(sense: [u8; 3], information: u32) -> Self {
        Self(FailureKind::Sense(sense, Some(information)))
    }
}

/// Who decides what a command may do with its LUN.
#[derive(Clone, Copy)]
pub(super) enum Admission {
    /// The session's own ACL.
    ByLio,
    /// The ACL that a `DynamicSession` shares, which has decided this.
    Dynamic {
        backend: SeDeviceId,
        is_read_only: bool,
    },
    OutOfMemory,
}

/// The session and the LUN that LIO gets for a request.
#[derive(Clone, Copy)]
pub(super) struct Route {
    pub(super) session: *mut raw::se_session,
    pub(super) lun: u64,
    pub(super) admission: Admission,
}
