// SPDX-License-Identifier: GPL-2.0

//! Target portal groups and their ACLs.

use core::{
    iter,
    mem::offset_of, //
};

use kernel::{
    error::to_result,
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
}

// SAFETY: LIO uses a portal group from any thread.
unsafe impl Send for Tpg {}
// SAFETY: The group is only used under `registered` and LIO's own locks.
unsafe impl Sync for Tpg {}

/// The entries of the list at `head`, whose links are at `offset` in a `T`.
///
/// # Safety
///
/// `head` is such a list, and does not change while the result is in use.
pub(super) unsafe fn entries<T>(
    head: *mut raw::list_head,
    offset: usize,
) -> impl Iterator<Item = *mut T> + Clone {
    let next = move |link: &*mut raw::list_head| {
        // SAFETY: By the function's requirements, every link is valid.
        Some(unsafe { (**link).next }).filter(|&next| next != head)
    };
    iter::successors(next(&head), next).map(move |link| link.wrapping_byte_sub(offset).cast())
}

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
        protocol: raw::scsi_protocol,
    ) -> Result<Arc<Self>> {
        let init = pin_init!(Self {
            tpg: Opaque::zeroed(),
            registered <- new_mutex!(false),
            wwn,
        });
        let this = Arc::pin_init(init, GFP_KERNEL)?;
        // SAFETY: The group is zeroed and pinned, and `wwn` is there for LIO to ask for.
        to_result(unsafe { raw::core_tpg_register(parent, this.as_ptr(), protocol as c_int) })?;
        *this.registered.lock() = true;
        Ok(this)
    }

    /// # Safety
    ///
    /// LIO has asked for the group to be dropped, so it has no ACLs and thus no sessions.
    pub(super) unsafe fn deregister(&self) {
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
        // SAFETY: The group is registered. An ACL leaves the list, under this mutex, before it is
        // freed.
        self.while_registered(|tpg| unsafe {
            let mutex = (&raw mut (*tpg).acl_node_mutex).cast();
            kernel::bindings::mutex_lock(mutex);
            entries(
                &raw mut (*tpg).acl_node_list,
                offset_of!(raw::se_node_acl, acl_list),
            )
            .for_each(|acl| visit(acl_name(acl)));
            kernel::bindings::mutex_unlock(mutex);
        });
    }
}
