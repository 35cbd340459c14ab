// SPDX-License-Identifier: GPL-2.0

//! Initiators that share the LUNs of an ACL, but not its identity.
//!
//! LIO keeps reservations and unit attentions by ACL. So each member has a session under a dynamic
//! ACL of its own. LIO gives that every LUN of the group, so the shared ACL decides for each command
//! which of them it means, and whether that can be written.

use core::ptr;

use kernel::{
    error::from_err_ptr,
    prelude::*,
    str::CString,
    sync::{
        rcu,
        Arc, //
    }, //
};

use super::tpg::{
    has_key,
    Tpg, //
};
use crate::bindings::raw;

/// The session of one member.
///
/// # Invariants
///
/// `session` is ours, is not stopped, and is under a dynamic ACL of `tpg`. That is registered, since
/// the session of the shared ACL outlives this value.
pub(super) struct Member {
    session: *mut raw::se_session,
    tpg: Arc<Tpg>,
}

impl Member {
    /// `name` needs a slash, so that no directory can have it. A new member gets `EBUSY` while a LUN
    /// is being removed.
    ///
    /// # Safety
    ///
    /// A session under an ACL of `tpg` outlives the result.
    pub(super) unsafe fn open(tpg: &Arc<Tpg>, name: &CStr) -> Result<Self> {
        if !name.to_bytes().contains(&b'/') {
            return Err(EINVAL);
        }
        let (name, protection) = (name.as_char_ptr(), raw::TARGET_PROT_NORMAL);
        let open = |raw_tpg| {
            // SAFETY: The group is registered.
            if tpg.is_removing_a_lun() && !unsafe { raw::target_tpg_has_node_acl(raw_tpg, name) } {
                return Err(EBUSY);
            }
            // SAFETY: The group is registered.
            from_err_ptr(unsafe {
                raw::target_setup_session(raw_tpg, 0, 0, protection, name, ptr::null_mut(), None)
            })
        };
        // INVARIANT: The session is new, and only a dynamic ACL can have that name.
        Ok(Self {
            session: tpg.while_registered(open).unwrap_or(Err(EACCES))?,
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
            // SAFETY: It is dropped before `self` is.
            drop(unsafe { Self::open(&self.tpg, &name) });
        }
    }

    /// The session and the LUN for a request to `lun` of the ACL of `shared`. Task management has no
    /// `opcode`.
    ///
    /// # Safety
    ///
    /// `shared` is a live session of the same group.
    #[inline(never)]
    pub(super) unsafe fn route(
        &self,
        shared: *mut raw::se_session,
        lun: u64,
        opcode: Option<u8>,
    ) -> (*mut raw::se_session, u64) {
        let _rcu = rcu::read_lock();
        // SAFETY: A session holds on to its ACL, and we are in a read-side section.
        let mapped = unsafe { raw::target_nacl_find_deve((*shared).se_node_acl, lun) };
        match opcode.map(u32::from) {
            Some(raw::REPORT_LUNS) => return (shared, lun),
            // The LUN could get mapped meanwhile, and the shared ACL must never hold a reservation.
            Some(raw::PERSISTENT_RESERVE_OUT | raw::RESERVE_6 | raw::RESERVE_10)
                if mapped.is_null() =>
            {
                return (self.session, u64::MAX)
            }
            _ if mapped.is_null() => return (shared, lun),
            _ => (),
        }

        // SAFETY: An entry has its LUN from the start, and both are freed after a grace period.
        // An admin may change the flag meanwhile.
        let (lun, is_read_only) = unsafe {
            (
                (*(*mapped).se_lun).unpacked_lun,
                (&raw const (*mapped).lun_access_ro).read_volatile(),
            )
        };
        // SAFETY: By the invariants, and we are in a read-side section.
        let own = unsafe { raw::target_nacl_find_deve((*self.session).se_node_acl, lun) };
        if own.is_null() {
            // LIO is about to add it, and would make it writable.
            return (self.session, u64::MAX);
        }
        // SAFETY: The entry is freed after a grace period, and LIO reads the flag without a lock.
        unsafe { (&raw mut (*own).lun_access_ro).write_volatile(is_read_only) };
        (self.session, lun)
    }
}

impl Drop for Member {
    /// Waits for the session's commands. The ACL goes with its last session, unless it has a key.
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe {
            raw::target_stop_session(self.session);
            raw::target_wait_for_sess_cmds(self.session);
        }
        // The lock also keeps LIO from freeing the ACL twice, or under a session that is being set
        // up: `transport_free_session()` goes by a list that such sessions are not on.
        self.tpg.while_registered(|_| {
            // SAFETY: By the invariants.
            let keep = unsafe { has_key((*self.session).se_node_acl) };
            self.tpg
                .keep_dynamic_acl(keep || self.tpg.is_removing_a_lun());
            // SAFETY: It has no commands, and is not used again.
            unsafe { raw::target_remove_session(self.session) };
        });
    }
}
