// SPDX-License-Identifier: GPL-2.0

//! Listening for connections.
//!
//! C headers: [`include/rdma/ib_cm.h`](srctree/include/rdma/ib_cm.h),
//! [`include/rdma/rdma_cm.h`](srctree/include/rdma/rdma_cm.h)

use kernel::{
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*, //
};

use super::{
    cm::ConnectRequest,
    device::Device, //
};
use crate::bindings::{
    kext::{
        hook::Hook,
        net::Net, //
    },
    raw, //
};

const BACKLOG: c_int = 128;

type RequestHook = Hook<dyn Fn(&mut ConnectRequest<'_>) + Send + Sync>;

enum Id {
    Ib {
        id: *mut raw::ib_cm_id,
        _device: Device,
    },
    Rdma(*mut raw::rdma_cm_id),
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: We own `id`. Both functions wait for the requests that are being handled.
        unsafe {
            match *self {
                Self::Ib { id, .. } => raw::ib_destroy_cm_id(id),
                Self::Rdma(id) => raw::rdma_destroy_id(id),
            }
        }
    }
}

/// Passes connection requests to a callback, which may sleep. Dropping it waits for that callback,
/// and leaves the accepted connections alone.
///
/// # Invariants
///
/// The context of each ID is `_hook`, which is dropped last. The ID of a request inherits it.
///
/// # Examples
///
/// ```
/// use crate::bindings::rdma::{Device, Listener};
///
/// fn reject_all(device: &Device, service_id: u64) -> Result<Listener> {
///     Listener::ib_cm(device, service_id, |request| request.reject(b"busy"))
/// }
/// ```
pub(crate) struct Listener {
    _id: Id,
    _ipv6: Option<Id>,
    _hook: Pin<KBox<RequestHook>>,
}

// SAFETY: Any thread may call `ib_destroy_cm_id()` and `rdma_destroy_id()`, and `_hook` is `Send`.
unsafe impl Send for Listener {}

impl Listener {
    /// Listens for IB/CM requests to `service_id` on one device.
    pub(crate) fn ib_cm(
        device: &Device,
        service_id: u64,
        handle: impl Fn(&mut ConnectRequest<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let hook = RequestHook::new(KBox::new(handle, GFP_KERNEL)?)?;
        // SAFETY: A `Device` is usable. `_id` destroys the ID before `_hook` is freed.
        let id = from_err_ptr(unsafe {
            raw::ib_create_cm_id(device.as_ptr(), Some(Self::ib_event), hook.as_ptr().cast())
        })?;
        // INVARIANT: `id` was created with `hook` as its context.
        let this = Self {
            _id: Id::Ib {
                id,
                _device: device.clone(),
            },
            _ipv6: None,
            _hook: hook,
        };
        // SAFETY: `id` is a new ID, which `this` owns.
        to_result(unsafe { raw::ib_cm_listen(id, service_id.to_be()) })?;
        Ok(this)
    }

    /// Listens for RDMA/CM requests to `port`, on every device and every address in `net`.
    pub(crate) fn rdma_cm(
        net: &Net,
        port: u16,
        handle: impl Fn(&mut ConnectRequest<'_>) + Send + Sync + 'static,
    ) -> Result<Self> {
        let hook = RequestHook::new(KBox::new(handle, GFP_KERNEL)?)?;
        // On iWARP the IPv6 wildcard does not stand for IPv4 too, so each family needs an ID.
        // SAFETY: Each ID is dropped before `hook`, here or as an earlier field of the `Listener`.
        let listen = |family| unsafe { Self::listen(net, family, port, &hook) };
        // INVARIANT: `listen` creates both IDs with `hook` as their context.
        Ok(Self {
            _id: listen(raw::AF_INET)?,
            // The kernel may have no IPv6.
            _ipv6: listen(raw::AF_INET6).ok(),
            _hook: hook,
        })
    }

    /// # Safety
    ///
    /// The result is dropped before `hook`.
    unsafe fn listen(net: &Net, family: u32, port: u16, hook: &RequestHook) -> Result<Id> {
        // Both families start with these two fields, and the rest of a wildcard is zero.
        let mut address = raw::sockaddr_in6 {
            sin6_family: family as u16,
            sin6_port: port.to_be(),
            ..pin_init::zeroed()
        };
        // SAFETY: `net` is valid, and `rdma_create_id()` takes a reference of its own.
        let id = from_err_ptr(unsafe {
            raw::rdma_create_id(net.as_ptr(), Some(Self::rdma_event), hook.as_ptr().cast())
        })?;
        let owner = Id::Rdma(id);
        // SAFETY: `id` is a new ID, which `owner` owns.
        to_result(unsafe { raw::rdma_set_afonly(id, 1) })?;
        // SAFETY: `owner` keeps `id` valid, and `address` is large enough for either family.
        to_result(unsafe { raw::rdma_bind_addr(id, (&raw mut address).cast()) })?;
        // SAFETY: `owner` keeps `id` valid. `Listener::rdma_cm` drops it before `hook`.
        to_result(unsafe { raw::rdma_listen(id, BACKLOG) })?;
        Ok(owner)
    }

    /// # Safety
    ///
    /// Must only be called by IB/CM, as the handler of a [`Listener`] or of a request to it.
    unsafe extern "C" fn ib_event(id: *mut raw::ib_cm_id, event: *const raw::ib_cm_event) -> c_int {
        // SAFETY: IB/CM keeps `event` valid for the call.
        let event = unsafe { &*event };
        // The only other event is a SIDR request, on an ID of its own.
        if event.event != raw::IB_CM_REQ_RECEIVED {
            return EINVAL.to_errno();
        }
        // SAFETY: By the type invariants, `context` is `_hook`. `cm_req_handler()` holds a
        // reference to the listening ID, which `ib_destroy_cm_id()` waits for.
        let handle = unsafe { RequestHook::closure((*id).context) };
        // SAFETY: This is the handler of `IB_CM_REQ_RECEIVED`, and returns what `finish` does.
        let mut request = unsafe { ConnectRequest::from_ib_cm(id, event) };
        handle(&mut request);
        request.finish()
    }

    /// # Safety
    ///
    /// Must only be called by RDMA/CM, as the handler of a [`Listener`] or of a request to it.
    unsafe extern "C" fn rdma_event(
        id: *mut raw::rdma_cm_id,
        event: *mut raw::rdma_cm_event,
    ) -> c_int {
        // SAFETY: RDMA/CM keeps `event` valid for the call.
        let event = unsafe { &*event };
        // Any other event is for the listening ID, which a non-zero result would destroy.
        if event.event != raw::RDMA_CM_EVENT_CONNECT_REQUEST {
            return 0;
        }
        // SAFETY: By the type invariants, `context` is `_hook`. RDMA/CM holds the `handler_mutex`
        // of a listening ID, which `rdma_destroy_id()` waits for.
        let handle = unsafe { RequestHook::closure((*id).context) };
        // SAFETY: This handles a request to an `IB_QPT_RC` ID, and returns an error or `finish`.
        let Some(mut request) = (unsafe { ConnectRequest::from_rdma_cm(id, event) }) else {
            return EAFNOSUPPORT.to_errno();
        };
        handle(&mut request);
        request.finish()
    }
}
