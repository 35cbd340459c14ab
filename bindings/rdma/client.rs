// SPDX-License-Identifier: GPL-2.0

//! RDMA clients, which are told when devices are added and removed.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

use kernel::{
    error::{
        from_result,
        to_result, //
    },
    prelude::*,
    sync::Arc,
    types::{
        ForeignOwnable,
        Opaque, //
    }, //
};

use super::device::{
    name_of,
    Device,
    DeviceOwner, //
};
use crate::bindings::{
    kext::hook::{
        Installed,
        Singleton, //
    },
    raw, //
};

/// A user of RDMA devices.
pub(crate) trait Client: Send + Sync + Sized + 'static {
    /// Dropped when its device is removed. That must lead to every [`Device`] being dropped,
    /// because the removal then waits for it.
    type Attachment: Send + 'static;

    /// Called for each device on which a PD could be allocated.
    fn add(this: &Arc<Self>, device: &Device) -> Result<Self::Attachment>;

    /// Called when a device is skipped, also if [`Client::add`] failed. `name` is zero-padded.
    fn add_failed(name: [u8; 64], error: Error);
}

/// The callbacks get no context, so a module can have one client.
static CLIENT: Singleton = Singleton::new();

struct Context<C> {
    c: Pin<KBox<Opaque<raw::ib_client>>>,
    client: Arc<C>,
}

/// The client data of a device. The fields are dropped in this order.
struct Attached<C: Client> {
    _attachment: C::Attachment,
    _owner: DeviceOwner,
}

/// A registered client. Dropping it removes every device.
///
/// # Invariants
///
/// The `ib_client` in `context` is registered, and `context` is installed in [`CLIENT`].
pub(crate) struct Registration<C: Client> {
    context: Arc<Context<C>>,
    _installed: Installed<Context<C>>,
}

// SAFETY: Any thread may call `ib_unregister_client()`, and `C` is `Send` and `Sync`.
unsafe impl<C: Client> Send for Registration<C> {}
// SAFETY: `Registration` has no methods that take `&self`.
unsafe impl<C: Client> Sync for Registration<C> {}

impl<C: Client> Registration<C> {
    pub(crate) fn new(name: &'static CStr, client: Arc<C>) -> Result<Self> {
        let c = KBox::pin(Opaque::<raw::ib_client>::zeroed(), GFP_KERNEL)?;
        let ptr = c.get();
        let context = Arc::new(Context { c, client }, GFP_KERNEL)?;
        let installed = CLIENT.install(context.clone())?;
        // SAFETY: `ptr` points to a zeroed `ib_client` that is not registered yet.
        let c = unsafe { &mut *ptr };
        c.name = name.as_char_ptr();
        c.add = Some(Self::add);
        c.remove = Some(Self::remove);
        // SAFETY: `ptr` is pinned, and `drop` unregisters it before `context` is freed.
        to_result(unsafe { raw::ib_register_client(ptr) })?;
        // INVARIANT: `context` was installed, and `ib_register_client()` succeeded.
        Ok(Self {
            context,
            _installed: installed,
        })
    }

    /// # Safety
    ///
    /// Must only be called by the RDMA core, as the `add` callback of a [`Registration<C>`].
    unsafe extern "C" fn add(device: *mut raw::ib_device) -> c_int {
        let attach = || {
            // SAFETY: `CLIENT` holds a `Context<C>` for as long as the client is registered.
            let context = unsafe { CLIENT.get::<Context<C>>() };
            // SAFETY: The core keeps `device` usable until `remove` returns, or until `add` does if
            // it fails. `owner` is dropped by then.
            let owner = unsafe { DeviceOwner::new(device) }?;
            let attached = Attached::<C> {
                _attachment: C::add(&context.client, owner.device())?,
                _owner: owner,
            };
            let data = KBox::new(attached, GFP_KERNEL)?.into_foreign();
            // SAFETY: `ib_set_client_data()` is called from the client's `add` for `device`.
            unsafe { raw::ib_set_client_data(device, context.c.get(), data) };
            Ok(0)
        };
        // SAFETY: The core keeps `device` usable until `add` returns.
        let report = |error: &Error| C::add_failed(unsafe { name_of(device) }, *error);
        from_result(|| attach().inspect_err(report))
    }

    /// # Safety
    ///
    /// Must only be called by the RDMA core, once for each `add` that succeeded.
    unsafe extern "C" fn remove(_: *mut raw::ib_device, data: *mut c_void) {
        // SAFETY: `add` got `data` from `into_foreign` of a `KBox<Attached<C>>`.
        drop(unsafe { KBox::<Attached<C>>::from_foreign(data) });
    }
}

impl<C: Client> Drop for Registration<C> {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `context.c` is registered.
        unsafe { raw::ib_unregister_client(self.context.c.get()) }
    }
}
