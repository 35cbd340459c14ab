// SPDX-License-Identifier: GPL-2.0

//! Initiators that share the LUNs of an ACL, but not its identity.
//!
//! LIO keeps reservations and unit attentions by ACL. So each such initiator has a session under a
//! dynamic ACL of its own, which gets a LUN when the initiator first uses it. The shared ACL
//! decides for each command which LUN it means, and whether that can be written.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use core::ptr;

use kernel::{
    error::from_err_ptr,
    prelude::*,
    str::{
        CString, //
    },
    sync::{
        rcu,
        Arc, //
    }, //
};

use super::{
    disk::Disk,
    mapping,
    task::{
        Admission,
        Route, //
    },
    tpg::Tpg, //
};
use crate::bindings::{
    raw,
    scsi::cdb, //
};

/// Whether no directory can have this name, also after LIO has cut it to its length.
fn is_dynamic(name: &CStr) -> bool {
    name.to_bytes().contains(&b'/') && name.count_bytes() < raw::TRANSPORT_IQN_LEN as usize
}

/// A session under a dynamic ACL.
///
/// # Invariants
///
/// `session` is ours, is not stopped, and is under a dynamic ACL of `tpg`. That is registered,
/// since the session of the shared ACL outlives this value.
pub(super) struct DynamicSession {
    session: *mut raw::se_session,
    tpg: Arc<Tpg>,
}

impl DynamicSession {
    /// `name` needs a slash, so that no directory can have it.
    ///
    /// # Safety
    ///
    /// A session under an ACL of `tpg` outlives the result.
    pub(super) unsafe fn open(tpg: &Arc<Tpg>, name: &CStr) -> Result<Self> {
        if !is_dynamic(name) {
            return Err(EINVAL);
        }
        let (name, protection) = (name.as_char_ptr(), raw::TARGET_PROT_NORMAL);
        // SAFETY: `Tpg::during_login` keeps `raw_tpg` registered, and `name` is a C string.
        let open = |raw_tpg| unsafe {
            let none = ptr::null_mut();
            from_err_ptr(raw::target_setup_session(
                raw_tpg, 0, 0, protection, name, none, None,
            ))
        };
        let session = tpg.during_login(true, open).unwrap_or(Err(EACCES))?;
        // SAFETY: `session` is new and has no commands, so it is ours to remove. It keeps its ACL,
        // whose `dynamic_node_acl` changes only if a directory of that name is made.
        unsafe {
            if !(*(*session).se_node_acl).dynamic_node_acl {
                raw::target_remove_session(session);
                return Err(EACCES);
            }
        }
        // INVARIANT: `session` is new, its ACL is dynamic, and the caller keeps `tpg` registered.
        Ok(Self {
            session,
            tpg: tpg.clone(),
        })
    }

    /// Frees one ACL that was kept for a key which has since been removed. Called for each new
    /// session, this keeps such ACLs from piling up.
    pub(super) fn collect_garbage(&self) {
        let mut unused = None;
        self.tpg.for_each_acl(|acl| {
            if acl.is_dynamic && acl.is_unused && unused.is_none() {
                unused = CString::try_from(acl.name).ok();
            }
        });
        if let Some(name) = unused {
            // SAFETY: The result is dropped at once, and the shared ACL's session outlives `self`.
            drop(unsafe { Self::open(&self.tpg, &name) });
        }
    }

    /// Where a request to `lun` of the ACL of `shared` goes. Task management has no `opcode`.
    ///
    /// # Safety
    ///
    /// `shared` is a live session of the same TPG.
    #[inline(never)]
    pub(super) unsafe fn route(
        &self,
        shared: *mut raw::se_session,
        lun: u64,
        opcode: Option<u8>,
    ) -> Route {
        let route = |session, lun, admission| Route {
            session,
            lun,
            admission,
        };
        let nowhere = route(self.session, u64::MAX, Admission::ByLio);

        let rcu = rcu::read_lock();
        // SAFETY: `shared` is live, and so is its `se_node_acl`. `rcu` protects the entries.
        let mapped = unsafe { raw::target_nacl_find_deve((*shared).se_node_acl, lun) };
        match opcode {
            Some(cdb::REPORT_LUNS) => return route(shared, lun, Admission::ByLio),
            // The LUN could get mapped meanwhile, and the shared ACL must never hold a reservation.
            Some(opcode) if cdb::may_reserve(opcode) && mapped.is_null() => return nowhere,
            _ if mapped.is_null() => return route(shared, lun, Admission::ByLio),
            _ => (),
        }
        // SAFETY: `rcu` keeps `mapped`. An admin may change `lun_access_ro` meanwhile.
        let (disk, is_read_only) = unsafe {
            (
                Disk::try_get((*mapped).se_lun),
                (&raw const (*mapped).lun_access_ro).read_volatile(),
            )
        };
        drop(rcu);
        let Some(disk) = disk else { return nowhere };

        // SAFETY: By the type invariants, `session` keeps its dynamic ACL on `acl_node_list`.
        // `disk` is a count of `lun_ref`.
        let (number, added) = unsafe {
            let (acl, number) = ((*self.session).se_node_acl, (*disk.lun()).unpacked_lun);
            let is_new = mapping::lun_of(acl, number).is_null();
            (number, is_new.then(|| mapping::add(acl, disk.lun())))
        };
        if let Some(Err(_)) = added {
            return route(shared, lun, Admission::OutOfMemory);
        }
        let admission = Admission::Dynamic {
            backend: disk.backend(),
            is_read_only,
        };
        route(self.session, number, admission)
    }
}

impl Drop for DynamicSession {
    /// Waits for the session's commands. The ACL goes with its last session, unless it has a key.
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.session` is ours and not stopped.
        unsafe {
            raw::target_stop_session(self.session);
            raw::target_wait_for_sess_cmds(self.session);
        }
        // The lock also keeps LIO from freeing the ACL twice, or under a session that is being set
        // up: `transport_free_session()` goes by a list that such sessions are not on.
        // SAFETY: By the type invariants `self.session` is ours, and it has no commands. A dynamic
        // ACL's sessions come and go only under `registered`, so `acl_sess_list` does not change.
        self.tpg.while_registered(|_| unsafe {
            let acl = (*self.session).se_node_acl;
            let is_last = (*acl).acl_sess_list.next == (*acl).acl_sess_list.prev;
            let keep = !is_last || mapping::has_key(acl);
            if !keep {
                mapping::remove_all(acl);
            }
            self.tpg.keep_dynamic_acl(keep);
            raw::target_remove_session(self.session);
        });
    }
}

/// Makes the dynamic ACLs that have saved registrations for a new LUN of `tpg`, for which LIO then
/// restores those. So they are in force before any host can use the LUN, and no login restores one
/// later. Dynamic ACLs that exist already got the LUN from `core_dev_add_lun()`.
pub(super) fn restore(tpg: &Tpg, disk: &Disk) -> Result {
    let mut names = KVec::new();
    let mut result = Ok(());
    disk.for_each_saved(|saved| {
        // SAFETY: `for_each_saved` keeps `saved`, whose names `snprintf()` has terminated.
        let (name, port) = unsafe {
            (
                CStr::from_char_ptr((&raw const (*saved).pr_iport).cast()),
                CStr::from_char_ptr((&raw const (*saved).pr_tport).cast()),
            )
        };
        if is_dynamic(name) && port == tpg.wwn() {
            let mut copy = KVec::new();
            result = result
                .and_then(|()| copy.extend_from_slice(name.to_bytes_with_nul(), GFP_ATOMIC))
                .and_then(|()| names.push(copy, GFP_ATOMIC));
        }
    });
    result?;

    let restore = |raw_tpg| {
        names.iter_mut().try_for_each(|name| {
            if tpg.is_removing_a_lun() {
                return Err(EBUSY);
            }
            // SAFETY: `while_registered` keeps `raw_tpg`, and `name` is a C string. `acl` has a
            // reference for `acl_node_list` beside the one that is put here.
            unsafe {
                let acl = raw::core_tpg_check_initiator_node_acl(raw_tpg, name.as_mut_ptr());
                (!acl.is_null())
                    .then(|| raw::target_put_nacl(acl))
                    .ok_or(ENOMEM)
            }
        })
    };
    tpg.while_registered(restore).unwrap_or(Ok(()))
}

#[cfg(CONFIG_KUNIT = "y")]
#[kunit_tests(lio_dynamic_acl)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_slash() -> Result {
        let name = |len| {
            let stem = KVec::from_elem(b'x', len - 1, GFP_KERNEL)?;
            CString::try_from_fmt(fmt!("{}/", kernel::str::BStr::from_bytes(&stem)))
        };
        let longest = raw::TRANSPORT_IQN_LEN as usize - 1;
        assert!(is_dynamic(&name(longest)?));
        assert!(!is_dynamic(&name(longest + 1)?));
        assert!(!is_dynamic(c"0x0000000000000000"));
        Ok(())
    }
}
