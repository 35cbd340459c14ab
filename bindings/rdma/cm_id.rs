// SPDX-License-Identifier: GPL-2.0

//! The ID of an accepted connection, and its events.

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
    /// The attributes that take the connection's queue pair to `state`, and their mask. The GID in the
    /// path is the ID's.
    ///
    /// # Safety
    ///
    /// The ID is valid.
    pub(super) unsafe fn qp_attr(
        self,
        state: raw::ib_qp_state,
    ) -> Result<(raw::ib_qp_attr, c_int)> {
        let mut attr: raw::ib_qp_attr = pin_init::zeroed();
        let mut mask = 0;
        attr.qp_state = state;
        // SAFETY: By the function's requirements. Both check the ID's state.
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
    /// Claims `cm`, to note each event there and then ring `work`.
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
    /// The caller is the present handler of `id`, so that no event sees it half changed. `self`
    /// outlives every later event of `id`.
    pub(super) unsafe fn install(&self, id: Id) {
        let context = self.0.as_ptr().cast();
        match id {
            // SAFETY: By the function's requirements.
            Id::Ib(id) => unsafe {
                (*id).cm_handler = Some(Self::ib_event);
                (*id).context = context;
            },
            // SAFETY: By the function's requirements.
            Id::Rdma(id) => unsafe {
                (*id).event_handler = Some(Self::rdma_event);
                (*id).context = context;
            },
        }
    }

    /// # Safety
    ///
    /// The caller runs in a handler of `id`, which is that of a [`CmId`].
    pub(super) unsafe fn note(id: Id, state: CmState) {
        let context = match id {
            // SAFETY: Destroying the ID waits for its handler.
            Id::Ib(id) => unsafe { (*id).context },
            // SAFETY: Destroying the ID waits for its handler.
            Id::Rdma(id) => unsafe { (*id).context },
        };
        // SAFETY: By the invariants of `CmId`, which frees the hook after it has destroyed the ID.
        let note = unsafe { StateHook::closure(context) };
        note(state);
    }

    /// # Safety
    ///
    /// Only IB/CM calls this, as the handler of a [`CmId`].
    unsafe extern "C" fn ib_event(id: *mut raw::ib_cm_id, event: *const raw::ib_cm_event) -> c_int {
        // SAFETY: The event is valid for the call.
        let state = match unsafe { (*event).event } {
            raw::IB_CM_RTU_RECEIVED | raw::IB_CM_USER_ESTABLISHED => CmState::Established,
            raw::IB_CM_DREQ_RECEIVED
            | raw::IB_CM_DREP_RECEIVED
            | raw::IB_CM_DREQ_ERROR
            | raw::IB_CM_TIMEWAIT_EXIT => CmState::Disconnected,
            raw::IB_CM_REJ_RECEIVED | raw::IB_CM_REP_ERROR => CmState::Failed,
            _ => return 0,
        };
        // SAFETY: By the function's requirements.
        unsafe { Self::note(Id::Ib(id), state) };
        0
    }

    /// # Safety
    ///
    /// Only RDMA/CM calls this, as the handler of a [`CmId`].
    unsafe extern "C" fn rdma_event(
        id: *mut raw::rdma_cm_id,
        event: *mut raw::rdma_cm_event,
    ) -> c_int {
        // SAFETY: The event is valid for the call.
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
        // SAFETY: By the function's requirements.
        unsafe { Self::note(Id::Rdma(id), state) };
        0
    }
}

/// The ID of an accepted connection. Dropping it disconnects, and waits for its handler.
///
/// # Invariants
///
/// `id` is ours, is on `device`, and has `_handler` installed.
pub(super) struct CmId {
    id: Id,
    _handler: Handler,
    device: Device,
}

impl CmId {
    /// # Safety
    ///
    /// `id` is on `device`, has `handler` installed, and is the caller's to give away.
    pub(super) unsafe fn new(id: Id, handler: Handler, device: &Device) -> Self {
        // INVARIANT: By the function's requirements.
        Self {
            id,
            _handler: handler,
            device: device.clone(),
        }
    }

    pub(super) fn device(&self) -> &Device {
        &self.device
    }

    /// A handle for the connection's path, and the index of its P_Key.
    ///
    /// # Safety
    ///
    /// `pd` is on the ID's device, and outlives the handle.
    pub(super) unsafe fn create_ah(&self, pd: *mut raw::ib_pd) -> Result<(Ah, u16)> {
        // SAFETY: By the type invariants, the ID is valid.
        let ((init, _), (mut path, mask)) = unsafe {
            (
                self.id.qp_attr(raw::IB_QPS_INIT)?,
                self.id.qp_attr(raw::IB_QPS_RTR)?,
            )
        };
        if mask & raw::IB_QP_AV as c_int == 0 {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: By the function's requirements. The ID keeps the GID of its path.
        Ok((unsafe { Ah::new(pd, &mut path.ah_attr) }?, init.pkey_index))
    }

    pub(super) fn notify_established(&self) {
        match self.id {
            // SAFETY: By the invariants. It checks the ID's state.
            Id::Ib(id) => unsafe { raw::ib_cm_notify(id, raw::IB_EVENT_COMM_EST) },
            // SAFETY: By the invariants. It checks the ID's state.
            Id::Rdma(id) => unsafe { raw::rdma_notify(id, raw::IB_EVENT_COMM_EST) },
        };
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        match self.id {
            // This sends the DREQ, DREP or REJ that is due. A DREQ that we had sent before would
            // be cancelled, perhaps while it is still queued.
            // SAFETY: By the invariants. Destroying the ID waits for its handler.
            Id::Ib(id) => unsafe { raw::ib_destroy_cm_id(id) },
            Id::Rdma(id) => {
                // SAFETY: By the invariants, and an accepted ID is bound to a port.
                if unsafe { raw::rdma_protocol_iwarp((*id).device, (*id).port_num) } {
                    // Destroying alone would reset the TCP connection.
                    // SAFETY: By the invariants. It checks the ID's state.
                    unsafe { raw::rdma_disconnect(id) };
                }
                // SAFETY: By the invariants. Destroying the ID waits for its handler.
                unsafe { raw::rdma_destroy_id(id) };
            }
        }
    }
}
