// SPDX-License-Identifier: GPL-2.0

//! Target portal groups (TPGs) and their ACLs.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::{
    mem::offset_of,
    ptr, //
};

use kernel::{
    error::to_result,
    interop::list::CList,
    prelude::*,
    str::CString,
    sync::{
        atomic::{
            atomic_load,
            Acquire,
            Atomic,
            Full,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    },
    task::Task,
    types::Opaque, //
};

use super::{
    lock::lock_mutex,
    mapping, //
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

/// An ACL of a TPG.
#[derive(Clone, Copy)]
pub(crate) struct NodeAcl<'a> {
    pub(crate) name: &'a CStr,
    /// `acl_index`, which tells it from an earlier one of that name.
    pub(crate) serial: u32,
    /// Whether it is that of a `DynamicSession`, and has no directory.
    pub(crate) is_dynamic: bool,
    /// Whether such an ACL has neither a session nor a reservation key.
    pub(crate) is_unused: bool,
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
    /// The thread that is setting up a session. Changes under `registered`.
    login_thread: Atomic<*mut c_void>,
    /// Whether that session is a `DynamicSession`. Changes under `registered`.
    is_dynamic_login: Atomic<bool>,
    /// Whether a dynamic ACL outlives the session being removed. Changes under `registered`.
    keeps_dynamic_acl: Atomic<bool>,
    /// How many LUNs are being removed.
    removals: Atomic<u32>,
    /// The name of the SCSI target port, which reservations are saved under.
    wwn: CString,
    protocol: c_int,
    describe: Describe,
}

// SAFETY: An `se_portal_group` is not tied to a thread, and `login_thread` is only compared.
unsafe impl Send for Tpg {}
// SAFETY: `tpg` is only used under `registered` and LIO's own locks.
unsafe impl Sync for Tpg {}

/// # Safety
///
/// `acl` outlives `'a`.
pub(super) unsafe fn acl_name<'a>(acl: *const raw::se_node_acl) -> &'a CStr {
    // SAFETY: The caller keeps `acl`, whose `initiatorname` only `target_alloc_node_acl()` writes.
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
        // INVARIANT: `registered` is false.
        let init = pin_init!(Self {
            tpg: Opaque::zeroed(),
            registered <- new_mutex!(false),
            login_thread: Atomic::new(ptr::null_mut()),
            is_dynamic_login: Atomic::new(false),
            keeps_dynamic_acl: Atomic::new(false),
            removals: Atomic::new(0),
            wwn,
            protocol,
            describe,
        });
        let this = Arc::pin_init(init, GFP_KERNEL)?;
        // SAFETY: The caller keeps `parent`. `tpg` is zeroed and pinned, and `wwn` is set.
        to_result(unsafe { raw::core_tpg_register(parent, this.as_ptr(), protocol) })?;
        // INVARIANT: `core_tpg_register()` has succeeded.
        *this.registered.lock() = true;
        Ok(this)
    }

    /// # Safety
    ///
    /// The TPG has no directory any more, or never had one. So it has no sessions.
    pub(super) unsafe fn deregister(&self) {
        // INVARIANT: `registered` is cleared before `core_tpg_deregister()`.
        if core::mem::take(&mut *self.registered.lock()) {
            // SAFETY: `registered` was true, so by the type invariants `tpg` is registered.
            unsafe { raw::core_tpg_deregister(self.as_ptr()) };
        }
    }

    pub(super) fn as_ptr(&self) -> *mut raw::se_portal_group {
        self.tpg.get()
    }

    /// # Safety
    ///
    /// `tpg` is a TPG of our fabric, and outlives `'a`.
    pub(super) unsafe fn from_raw<'a>(tpg: *mut raw::se_portal_group) -> &'a Self {
        // SAFETY: Our fabric's TPGs come from `Tpg::register`, and `tpg` is the first field.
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

    /// Calls `f` with the TPG, if it is registered. It stays so meanwhile.
    pub(super) fn while_registered<R>(
        &self,
        f: impl FnOnce(*mut raw::se_portal_group) -> R,
    ) -> Option<R> {
        let registered = self.registered.lock();
        registered.then(|| f(self.as_ptr()))
    }

    /// [`Tpg::while_registered`] for an `f` that sets up a session. Only with `is_dynamic` does LIO
    /// make a dynamic ACL, and that starts without LUNs.
    pub(super) fn during_login<R>(
        &self,
        is_dynamic: bool,
        f: impl FnOnce(*mut raw::se_portal_group) -> R,
    ) -> Option<R> {
        self.while_registered(|tpg| {
            self.is_dynamic_login.store(is_dynamic, Relaxed);
            self.login_thread.store(Task::current_raw().cast(), Relaxed);
            let result = f(tpg);
            self.login_thread.store(ptr::null_mut(), Relaxed);
            result
        })
    }

    /// Whether the caller is within [`Tpg::during_login`].
    pub(super) fn is_in_login(&self) -> bool {
        self.login_thread.load(Relaxed) == Task::current_raw().cast()
    }

    /// LIO also asks this before it gives a new LUN to the dynamic ACLs, in the admin's thread.
    pub(super) fn has_dynamic_acls(&self) -> bool {
        !self.is_in_login() || self.is_dynamic_login.load(Relaxed)
    }

    /// For use within [`Tpg::while_registered`], before a dynamic ACL's session is removed.
    pub(super) fn keep_dynamic_acl(&self, keep: bool) {
        self.keeps_dynamic_acl.store(keep, Relaxed);
    }

    pub(super) fn keeps_dynamic_acl(&self) -> bool {
        self.keeps_dynamic_acl.load(Relaxed)
    }

    /// Takes `lun` from all ACLs, and keeps them from getting it again.
    ///
    /// # Safety
    ///
    /// The caller is the `fabric_pre_unlink` operation for `lun`, which is of this TPG.
    pub(super) unsafe fn begin_lun_removal(&self, lun: *mut raw::se_lun) {
        // SAFETY: The caller keeps `lun`. `core_tpg_remove_lun()` too sets the flag without a lock.
        unsafe { (&raw mut (*lun).lun_shutdown).write_volatile(true) };
        self.removals.add(1, Relaxed);
        // SAFETY: `for_each_raw_acl` keeps `acl`, and `lun_shutdown` is set. `lun` has its device
        // until `core_tpg_remove_lun()`, which follows this operation.
        self.for_each_raw_acl(|acl| unsafe { mapping::remove(acl, lun) });
    }

    pub(super) fn end_lun_removal(&self) {
        self.removals.fetch_sub(1, Full);
    }

    /// Unless `core_enable_device_list_for_node()` looks at `lun_shutdown`, a dynamic ACL that gets
    /// every LUN meanwhile points to one that is freed.
    pub(super) fn is_removing_a_lun(&self) -> bool {
        self.removals.load(Acquire) > 0
    }

    /// Calls `visit` with each ACL, oldest first, under `registered` and `acl_node_mutex`.
    fn for_each_raw_acl(&self, mut visit: impl FnMut(*mut raw::se_node_acl)) {
        const LINK: usize = offset_of!(raw::se_node_acl, acl_list);

        self.while_registered(|tpg| {
            // SAFETY: `while_registered` keeps `tpg`, whose `acl_node_mutex` is initialised.
            let _guard = unsafe { lock_mutex(&raw mut (*tpg).acl_node_mutex) };
            // SAFETY: `_guard` protects `acl_node_list`, which an ACL leaves before it is freed.
            let acls = unsafe {
                CList::<Opaque<raw::se_node_acl>, LINK>::from_raw(
                    (&raw mut (*tpg).acl_node_list).cast(),
                )
            };
            acls.iter().for_each(|acl| visit(acl.get()));
        });
    }

    /// Calls `visit` with the ACL of this name, under `acl_node_mutex`.
    fn with_raw_acl<R>(
        &self,
        name: &CStr,
        mut visit: impl FnMut(*mut raw::se_node_acl) -> R,
    ) -> Option<R> {
        let mut result = None;
        self.for_each_raw_acl(|acl| {
            // SAFETY: `for_each_raw_acl` keeps `acl`.
            if unsafe { acl_name(acl) }.to_bytes() == name.to_bytes() {
                result = Some(visit(acl));
            }
        });
        result
    }

    /// Calls `visit` with the tag of the ACL of this name, which may be empty. It must not use this TPG.
    pub(crate) fn with_acl_tag<R>(
        &self,
        name: &CStr,
        mut visit: impl FnMut(&[u8]) -> R,
    ) -> Option<R> {
        self.with_raw_acl(name, |acl| {
            // SAFETY: `with_raw_acl` keeps `acl`. Its `acl_tag` is a C string, which only
            // `set_acl_tag` writes, under the same lock.
            visit(unsafe { CStr::from_char_ptr((&raw const (*acl).acl_tag).cast()) }.to_bytes())
        })
    }

    /// A `tag` that is empty, or begins with `NULL`, removes the ACL's.
    pub(crate) fn set_acl_tag(&self, name: &CStr, tag: &CStr) -> Result {
        // SAFETY: `with_raw_acl` keeps `acl` and its `se_tpg`, and holds the lock of `acl_tag`. `tag`
        // is a C string, whose length LIO checks.
        let set = |acl: *mut raw::se_node_acl| unsafe {
            raw::core_tpg_set_initiator_node_tag((*acl).se_tpg, acl, tag.as_char_ptr())
        };
        to_result(self.with_raw_acl(name, set).ok_or(ENOENT)?)
    }

    /// Calls `visit` with each ACL, oldest first. It must not use this TPG.
    pub(crate) fn for_each_acl(&self, mut visit: impl FnMut(NodeAcl<'_>)) {
        self.for_each_raw_acl(|acl| {
            // SAFETY: `for_each_raw_acl` keeps `acl`, whose fields change under `acl_node_mutex`.
            let (name, serial, is_dynamic) =
                unsafe { (acl_name(acl), (*acl).acl_index, (*acl).dynamic_node_acl) };
            // SAFETY: `for_each_raw_acl` keeps `acl`, and `nacl_sess` is only compared.
            let is_in_use = || unsafe {
                !atomic_load(&raw mut (*acl).nacl_sess, Relaxed).is_null() || mapping::has_key(acl)
            };
            visit(NodeAcl {
                name,
                serial,
                is_dynamic,
                is_unused: is_dynamic && !is_in_use(),
            });
        });
    }
}
