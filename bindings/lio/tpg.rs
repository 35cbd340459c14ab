// SPDX-License-Identifier: GPL-2.0

//! Target portal groups and their ACLs.

use core::{
    mem::offset_of,
    ptr, //
};

use kernel::{
    container_of,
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
        rcu,
        Arc,
        Mutex, //
    },
    task::Task,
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

/// An ACL of a group.
#[derive(Clone, Copy)]
pub(crate) struct NodeAcl<'a> {
    pub(crate) name: &'a CStr,
    /// Tells it from an earlier one of that name.
    pub(crate) serial: u32,
    /// Whether it is a member's, and has no directory.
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
    /// The thread for which LIO must not make a dynamic ACL. Changes under `registered`.
    strict_thread: Atomic<*mut c_void>,
    /// Whether a dynamic ACL outlives the session that is being removed. The same.
    keeps_dynamic_acl: Atomic<bool>,
    /// How many LUNs are being removed. Rises under `registered`.
    removals: Atomic<u32>,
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

/// Whether `acl` has a reservation key on any LUN.
///
/// # Safety
///
/// `acl` is valid.
pub(super) unsafe fn has_key(acl: *mut raw::se_node_acl) -> bool {
    let _rcu = rcu::read_lock();
    // SAFETY: By the function's requirements.
    let mut next = unsafe { &raw mut (*acl).lun_entry_hlist.first };
    loop {
        // SAFETY: It is a link of a list that RCU protects.
        let link = unsafe { atomic_load(next, Relaxed) };
        if link.is_null() {
            return false;
        }
        // SAFETY: The list is of that type, and linked by that field. LIO changes the flags
        // atomically.
        let flags = unsafe {
            let entry = container_of!(link, raw::se_dev_entry, link);
            (&raw const (*entry).deve_flags).read_volatile()
        };
        if flags & (1 << raw::DEF_PR_REG_ACTIVE) != 0 {
            return true;
        }
        // SAFETY: The link is valid.
        next = unsafe { &raw mut (*link).next };
    }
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
            strict_thread: Atomic::new(ptr::null_mut()),
            keeps_dynamic_acl: Atomic::new(false),
            removals: Atomic::new(0),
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

    /// The same, and LIO makes no dynamic ACL for a session that `f` sets up.
    pub(super) fn without_dynamic_acls<R>(
        &self,
        f: impl FnOnce(*mut raw::se_portal_group) -> R,
    ) -> Option<R> {
        self.while_registered(|tpg| {
            self.strict_thread
                .store(Task::current_raw().cast(), Relaxed);
            let result = f(tpg);
            self.strict_thread.store(ptr::null_mut(), Relaxed);
            result
        })
    }

    /// LIO also asks this before it gives a new LUN to the dynamic ACLs, in the admin's thread.
    pub(super) fn has_dynamic_acls(&self) -> bool {
        self.strict_thread.load(Relaxed) != Task::current_raw().cast()
    }

    /// For use within [`Tpg::while_registered`], before a dynamic ACL's session is removed.
    pub(super) fn keep_dynamic_acl(&self, keep: bool) {
        self.keeps_dynamic_acl.store(keep, Relaxed);
    }

    pub(super) fn keeps_dynamic_acl(&self) -> bool {
        self.keeps_dynamic_acl.load(Relaxed)
    }

    pub(super) fn begin_lun_removal(&self) {
        self.while_registered(|_| self.removals.add(1, Relaxed));
    }

    pub(super) fn end_lun_removal(&self) {
        self.removals.fetch_sub(1, Full);
    }

    /// `core_clear_lun_from_tpg()` can miss a dynamic ACL that comes or goes meanwhile, which then
    /// points to a LUN that is freed.
    pub(super) fn is_removing_a_lun(&self) -> bool {
        self.removals.load(Acquire) > 0
    }

    /// Calls `visit` with each ACL, oldest first. It must not use this group.
    pub(crate) fn for_each_acl(&self, mut visit: impl FnMut(NodeAcl<'_>)) {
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
                let acl = acl.get();
                // SAFETY: An ACL leaves the list before it is freed, and changes under the mutex.
                let (name, serial, is_dynamic) =
                    unsafe { (acl_name(acl), (*acl).acl_index, (*acl).dynamic_node_acl) };
                // SAFETY: The same, and the pointer is only compared.
                let is_in_use = || unsafe {
                    !atomic_load(&raw mut (*acl).nacl_sess, Relaxed).is_null() || has_key(acl)
                };
                let is_unused = is_dynamic && !is_in_use();
                visit(NodeAcl {
                    name,
                    serial,
                    is_dynamic,
                    is_unused,
                });
            }
            // SAFETY: We hold it.
            unsafe { kernel::bindings::mutex_unlock(mutex.cast()) };
        });
    }
}
