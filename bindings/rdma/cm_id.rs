// SPDX-License-Identifier: GPL-2.0

//! The CM ID of an accepted connection, and its events.
//!
//! C headers: [`include/rdma/ib_cm.h`](srctree/include/rdma/ib_cm.h),
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

use super::{
    ah::Ah,
    connection::{
        CmConnection,
        CmState, //
    },
    device::Device, //
};
use crate::bindings::{
    kext::{
        hook::Hook,
        work::WorkHandle, //
    },
    raw, //
};

/// An ID of either connection manager.
#[derive(Clone, Copy)]
pub(super) enum Id {
    Ib(*mut raw::ib_cm_id),
    Rdma(*mut raw::rdma_cm_id),
}

impl Id {
    /// Returns the attributes that take the connection's QP to `state`, and their mask.
    ///
    /// `sgid_attr` borrows the ID's reference. On InfiniBand `cm_lap_handler()` can release that at
    /// any time, which leaves only the GID table's, until the GID is removed.
    ///
    /// # Safety
    ///
    /// The ID must be valid.
    pub(super) unsafe fn qp_attr(
        self,
        state: raw::ib_qp_state,
    ) -> Result<(raw::ib_qp_attr, c_int)> {
        let mut attr: raw::ib_qp_attr = pin_init::zeroed();
        let mut mask = 0;
        attr.qp_state = state;
        // SAFETY: The caller guarantees that `id` is valid. Both functions check its state.
        to_result(unsafe {
            match self {
                Self::Ib(id) => raw::ib_cm_init_qp_attr(id, &mut attr, &mut mask),
                Self::Rdma(id) => raw::rdma_init_qp_attr(id, &mut attr, &mut mask),
            }
        })?;
        Ok((attr, mask))
    }
}

type StateHook = Hook<dyn Fn(CmState) + Send + Sync>;

/// The handler of a connection's ID. It runs none of the driver's code.
pub(super) struct Handler(Pin<KBox<StateHook>>);

impl Handler {
    /// Claims `cm`. The handler records each event there, and then enqueues `work`.
    pub(super) fn new<O: Send + 'static>(
        cm: &Arc<CmConnection<O>>,
        work: WorkHandle,
    ) -> Result<Self> {
        cm.claim()?;
        let cm = cm.clone();
        let note = move |state| {
            cm.advance(state);
            work.enqueue();
        };
        StateHook::new(KBox::new(note, GFP_KERNEL)?).map(Self)
    }

    /// Makes this the handler of `id`.
    ///
    /// # Safety
    ///
    /// The caller must be the current handler of `id`, so that no event sees it half changed.
    /// `self` must outlive every later event of `id`.
    pub(super) unsafe fn install(&self, id: Id) {
        let context = self.0.as_ptr().cast();
        match id {
            // SAFETY: The caller is the handler of `id`, so IB/CM does not read these fields now.
            Id::Ib(id) => unsafe {
                (*id).cm_handler = Some(Self::ib_event);
                (*id).context = context;
            },
            // SAFETY: The caller is the handler of `id`, so it holds the ID's `handler_mutex`.
            Id::Rdma(id) => unsafe {
                (*id).event_handler = Some(Self::rdma_event);
                (*id).context = context;
            },
        }
    }

    /// # Safety
    ///
    /// The caller must run in a handler of `id`, and a [`CmId`] must own `id`.
    pub(super) unsafe fn note(id: Id, state: CmState) {
        let context = match id {
            // SAFETY: The caller is a handler of `id`, which `ib_destroy_cm_id()` waits for.
            Id::Ib(id) => unsafe { (*id).context },
            // SAFETY: The caller is a handler of `id`, which `rdma_destroy_id()` waits for.
            Id::Rdma(id) => unsafe { (*id).context },
        };
        // SAFETY: By the invariants of `CmId`, `context` is its `_handler`, which outlives `id`.
        let note = unsafe { StateHook::closure(context) };
        note(state);
    }

    /// # Safety
    ///
    /// Must only be called by IB/CM, as the handler of a [`CmId`].
    unsafe extern "C" fn ib_event(id: *mut raw::ib_cm_id, event: *const raw::ib_cm_event) -> c_int {
        // SAFETY: IB/CM keeps `event` valid for the call.
        let state = match unsafe { (*event).event } {
            raw::IB_CM_RTU_RECEIVED | raw::IB_CM_USER_ESTABLISHED => CmState::Established,
            raw::IB_CM_DREQ_RECEIVED
            | raw::IB_CM_DREP_RECEIVED
            | raw::IB_CM_DREQ_ERROR
            | raw::IB_CM_TIMEWAIT_EXIT => CmState::Disconnected,
            raw::IB_CM_REJ_RECEIVED | raw::IB_CM_REP_ERROR => CmState::Failed,
            _ => return 0,
        };
        // SAFETY: The caller guarantees that this is the handler of `id`, which a `CmId` owns.
        unsafe { Self::note(Id::Ib(id), state) };
        0
    }

    /// # Safety
    ///
    /// Must only be called by RDMA/CM, as the handler of a [`CmId`].
    unsafe extern "C" fn rdma_event(
        id: *mut raw::rdma_cm_id,
        event: *mut raw::rdma_cm_event,
    ) -> c_int {
        // SAFETY: RDMA/CM keeps `event` valid for the call.
        let state = match unsafe { (*event).event } {
            raw::RDMA_CM_EVENT_ESTABLISHED => CmState::Established,
            raw::RDMA_CM_EVENT_DISCONNECTED
            | raw::RDMA_CM_EVENT_TIMEWAIT_EXIT
            | raw::RDMA_CM_EVENT_DEVICE_REMOVAL => CmState::Disconnected,
            raw::RDMA_CM_EVENT_REJECTED
            | raw::RDMA_CM_EVENT_UNREACHABLE
            | raw::RDMA_CM_EVENT_CONNECT_ERROR => CmState::Failed,
            _ => return 0,
        };
        // SAFETY: The caller guarantees that this is the handler of `id`, which a `CmId` owns.
        unsafe { Self::note(Id::Rdma(id), state) };
        0
    }
}

/// The ID of an accepted connection. Dropping it disconnects, and waits for its handler.
///
/// # Invariants
///
/// `id` is a live ID that this value owns. It is on `device`, and has `_handler` installed.
pub(super) struct CmId {
    id: Id,
    _handler: Handler,
    device: Device,
}

impl CmId {
    /// # Safety
    ///
    /// `id` must be on `device`, have `handler` installed, and be the caller's to give up.
    pub(super) unsafe fn new(id: Id, handler: Handler, device: &Device) -> Self {
        // INVARIANT: The caller gives up `id`, which is on `device` and has `handler` installed.
        Self {
            id,
            _handler: handler,
            device: device.clone(),
        }
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// Returns an AH for the connection's path, and the index of its P_Key.
    ///
    /// # Safety
    ///
    /// `pd` must be on the ID's device, and outlive the AH.
    pub(super) unsafe fn create_ah(&self, pd: *mut raw::ib_pd) -> Result<(Ah, u16)> {
        // SAFETY: By the type invariants, `self.id` is valid.
        let ((init, _), (mut path, mask)) = unsafe {
            (
                self.id.qp_attr(raw::IB_QPS_INIT)?,
                self.id.qp_attr(raw::IB_QPS_RTR)?,
            )
        };
        if mask & raw::IB_QP_AV as c_int == 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The caller guarantees that `pd` is on `self.device` and outlives the AH.
        // `self.id` holds a reference to `sgid_attr`, subject to the race that `Id::qp_attr`
        // describes.
        Ok((unsafe { Ah::new(pd, &mut path.ah_attr) }?, init.pkey_index))
    }

    pub(super) fn notify_established(&self) {
        match self.id {
            // SAFETY: By the type invariants, `id` is valid. `ib_cm_notify()` checks its state.
            Id::Ib(id) => unsafe { raw::ib_cm_notify(id, raw::IB_EVENT_COMM_EST) },
            // SAFETY: By the type invariants, `id` is valid. `rdma_notify()` checks its state.
            Id::Rdma(id) => unsafe { raw::rdma_notify(id, raw::IB_EVENT_COMM_EST) },
        };
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        match self.id {
            // This sends the DREQ, DREP or REJ that is due. A DREQ that we had sent before would
            // be cancelled, perhaps while it is still queued.
            // SAFETY: By the type invariants, we own `id`. This waits for its handler.
            Id::Ib(id) => unsafe { raw::ib_destroy_cm_id(id) },
            Id::Rdma(id) => {
                // SAFETY: By the type invariants, `id` is valid and bound to a port of `device`.
                if unsafe { raw::rdma_protocol_iwarp((*id).device, (*id).port_num) } {
                    // Destroying alone would reset the TCP connection.
                    // SAFETY: By the type invariants, `id` is valid. `rdma_disconnect()` checks it.
                    unsafe { raw::rdma_disconnect(id) };
                }
                // SAFETY: By the type invariants, we own `id`. This waits for its handler.
                unsafe { raw::rdma_destroy_id(id) };
            }
        }
    }
}
