// SPDX-License-Identifier: GPL-2.0

//! Target portal groups and their ACLs.

use core::mem::offset_of;

use kernel::{
    error::to_result,
    interop::list::CList,
    prelude::*,
    str::CString,
    sync::{
        new_mutex,
        Arc,
        Mutex, //
    },
    types::Opaque, //
};

use crate::bindings::raw;

/// A registration that was made through this fabric's protocol.
pub(crate) struct Registrant<'a> {
    pub(crate) acl: &'a CStr,
    pub(crate) key: u64,
    /// The scope and type of the reservation that it holds.
    pub(crate) held: Option<u8>,
    /// Its relative target port identifier, unless it covers all ports.
    pub(crate) target_port: Option<u16>,
}

/// Passes the full status descriptor of a registrant to the closure.
pub(super) type Describe = fn(&Registrant<'_>, &mut dyn FnMut(&[u8]));

/// A `struct se_portal_group`. It can outlive its directory, and then has no ACLs.
///
/// # Invariants
///
/// `tpg` is registered with LIO while `registered` is true.
#[pin_data]
#[repr(C)]
pub(crate) struct Tpg {
    #[pin]
    tpg: Opaque<raw::se_portal_group>,
    #[pin]
    registered: Mutex<bool>,
    /// The name of the SCSI target port, which reservations are saved under.
    wwn: CString,
    protocol: c_int,
    describe: Describe,
}

// SAFETY: LIO uses a portal group from any thread.
unsafe impl Send for Tpg {}
// SAFETY: The group is only used under `registered` and LIO's own locks.
unsafe impl Sync for Tpg {}

/// # Safety
///
/// `acl` outlives `'a`.
pub(super) unsafe fn acl_name<'a>(acl: *const raw::se_node_acl) -> &'a CStr {
    // SAFETY: LIO terminates the name when it creates the ACL, and never changes it.
    unsafe { CStr::from_char_ptr((&raw const (*acl).initiatorname).cast()) }
}

impl Tpg {
    /// # Safety
    ///
    /// `parent` is a directory of our fabric, and stays until [`Tpg::deregister`], which has to be
    /// called before the result is dropped.
    pub(super) unsafe fn register(
        parent: *mut raw::se_wwn,
        wwn: CString,
        protocol: c_int,
        describe: Describe,
    ) -> Result<Arc<Self>> {
        // INVARIANT: It does not claim to be registered.
        let init = pin_init!(Self {
            tpg: Opaque::zeroed(),
            registered <- new_mutex!(false),
            wwn,
            protocol,
            describe,
        });
        let this = Arc::pin_init(init, GFP_KERNEL)?;
        // SAFETY: The group is zeroed and pinned, and `wwn` is there for LIO to ask for.
        to_result(unsafe { raw::core_tpg_register(parent, this.as_ptr(), protocol) })?;
        // INVARIANT: Now it is.
        *this.registered.lock() = true;
        Ok(this)
    }

    /// # Safety
    ///
    /// LIO has asked for the group to be dropped, so it has no ACLs and thus no sessions.
    pub(super) unsafe fn deregister(&self) {
        // INVARIANT: The flag goes first.
        if core::mem::take(&mut *self.registered.lock()) {
            // SAFETY: It was registered, and from now on nothing of ours uses it.
            unsafe { raw::core_tpg_deregister(self.as_ptr()) };
        }
    }

    pub(super) fn as_ptr(&self) -> *mut raw::se_portal_group {
        self.tpg.get()
    }

    /// # Safety
    ///
    /// `tpg` is a group of our fabric, and outlives `'a`.
    pub(super) unsafe fn from_raw<'a>(tpg: *mut raw::se_portal_group) -> &'a Self {
        // SAFETY: Each of those is the first field of a `Tpg`.
        unsafe { &*tpg.cast() }
    }

    pub(super) fn wwn(&self) -> &CStr {
        &self.wwn
    }

    pub(super) fn protocol(&self) -> c_int {
        self.protocol
    }

    pub(super) fn describe(&self, registrant: &Registrant<'_>, out: &mut dyn FnMut(&[u8])) {
        (self.describe)(registrant, out)
    }

    /// Calls `f` with the group, which stays registered meanwhile.
    pub(super) fn while_registered<R>(
        &self,
        f: impl FnOnce(*mut raw::se_portal_group) -> R,
    ) -> Option<R> {
        let registered = self.registered.lock();
        registered.then(|| f(self.as_ptr()))
    }

    /// Calls `visit` with the name of each ACL, oldest first. It must not use this group.
    pub(crate) fn for_each_acl(&self, mut visit: impl FnMut(&CStr)) {
        self.while_registered(|tpg| {
            // SAFETY: The group is registered.
            let (mutex, head) = unsafe {
                (
                    &raw mut (*tpg).acl_node_mutex,
                    &raw mut (*tpg).acl_node_list,
                )
            };
            // SAFETY: So its mutex is initialised.
            unsafe { kernel::bindings::mutex_lock(mutex.cast()) };
            // SAFETY: The mutex protects the list, which is of that type and linked by that field.
            let acls = unsafe {
                CList::<Opaque<raw::se_node_acl>, { offset_of!(raw::se_node_acl, acl_list) }>::from_raw(head.cast())
            };
            for acl in acls.iter() {
                // SAFETY: An ACL leaves the list before it is freed.
                visit(unsafe { acl_name(acl.get()) });
            }
            // SAFETY: We hold it.
            unsafe { kernel::bindings::mutex_unlock(mutex.cast()) };
        });
    }
}
