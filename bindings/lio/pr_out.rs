// SPDX-License-Identifier: GPL-2.0

//! The execution of PERSISTENT RESERVE OUT, on a device whose reservations LIO emulates.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use kernel::{
    prelude::*,
    sync::{
        global_lock,
        rcu, //
    },
    types::ScopeGuard, //
};

use super::{
    disk::Disk,
    header::{
        Execute,
        Kind, //
    },
    lock::{
        lock,
        lock_mutex, //
    },
    mapping::{
        entries,
        while_keys_change, //
    },
    quirks,
    reservation::{
        registrations,
        ALL_REGISTRANTS, //
    }, //
};
use crate::bindings::{
    kext::{
        memory::reserves_first,
        sg::copy_from_list, //
    },
    raw,
    scsi::cdb, //
};

global_lock! {
    // SAFETY: `init` initialises it before there can be a command.
    /// The address of each `se_device` for which [`execute`] is running.
    unsafe(uninit) static BUSY_DEVICES: Mutex<KVec<usize>> = KVec::new();
}

/// # Safety
///
/// This is called only once, before any session is opened.
pub(super) unsafe fn init() {
    // SAFETY: The caller guarantees that `BUSY_DEVICES` is initialised only once.
    unsafe { BUSY_DEVICES.init() }
}

/// Puts `device` in [`BUSY_DEVICES`] until the result is dropped. `None` if it is there already.
fn claim(device: usize) -> Option<impl Sized> {
    let mut busy = BUSY_DEVICES.lock();
    if busy.contains(&device) {
        return None;
    }
    busy.push(device, reserves_first()).ok()?;
    Some(ScopeGuard::new(move || {
        let mut busy = BUSY_DEVICES.lock();
        busy.retain(|it| *it != device);
        // A static has no destructor.
        if busy.is_empty() {
            *busy = KVec::new();
        }
    }))
}

/// Returns as [`Execution::execute`] does. A second command for the same device gets BUSY.
///
/// # Safety
///
/// `cmd` is a PERSISTENT RESERVE OUT that has its data, and is the caller's to execute, in process
/// context. `backend` and `kind` are those of its `Execution`.
#[cold]
pub(super) unsafe fn execute(
    cmd: *mut raw::se_cmd,
    backend: Execute,
    kind: Kind,
) -> raw::sense_reason_t {
    // SAFETY: The caller is executing `cmd`, so its `cmd_kref` is not zero, and it has its `lun_ref`.
    let disk = unsafe {
        kernel::bindings::refcount_inc((&raw mut (*cmd).cmd_kref).cast());
        Disk::get((*cmd).se_lun)
    };
    // Dropped after `_claim`, so that an owner that waits for the release never meets that.
    let _count = ScopeGuard::new(|| {
        // SAFETY: This puts the count of `cmd_kref` that was taken above.
        unsafe { raw::target_put_sess_cmd(cmd) };
    });
    let Some(_claim) = claim(disk.device().addr()) else {
        return raw::TCM_LUN_BUSY;
    };
    // SAFETY: `cmd` is the caller's to execute, `disk` is its own, and `_count` and `_claim` outlive
    // `own`. `execute` is the call that `__target_execute_cmd()` would have made.
    unsafe {
        let own = SelfPreempt::prepare(cmd, &disk);
        if (kind == Kind::Preempt || own.is_some()) && !quirks::forbid_abort(cmd) {
            return raw::TCM_LUN_BUSY;
        }
        let reason = while_keys_change(|| backend(cmd));
        if let (raw::TCM_NO_SENSE, Some(own)) = (reason, own) {
            own.free();
        }
        reason
    }
}

/// A value that changes when `acl` loses a LUN.
///
/// # Safety
///
/// `acl` is valid.
unsafe fn mapping_digest(acl: *mut raw::se_node_acl) -> u64 {
    let rcu = rcu::read_lock();
    // SAFETY: The caller keeps `acl`, and `rcu` each `entry`. An admin may change `creation_time`.
    unsafe {
        entries(acl, &rcu).fold(0, |sum: u64, entry| {
            let time = (&raw const (*entry).creation_time).read_volatile();
            sum.wrapping_add(entry.addr() as u64 ^ time)
        })
    }
}

/// A host is about to preempt its own key, which holds no reservation.
///
/// `core_scsi3_emulate_pro_preempt()` then uses the registration after it has freed it, or for PREEMPT
/// AND ABORT never frees it. So the command is made the latter, and [`SelfPreempt::free`] frees it.
///
/// # Invariants
///
/// `acl` is valid, and the device of `disk` is in [`BUSY_DEVICES`]. `own` was the registration of
/// `acl` there while the device had `generation`, `acl` had `mappings`, and none was being removed.
struct SelfPreempt<'a> {
    disk: &'a Disk,
    acl: *mut raw::se_node_acl,
    own: *mut raw::t10_pr_registration,
    generation: u32,
    mappings: u64,
}

impl<'a> SelfPreempt<'a> {
    /// # Safety
    ///
    /// `cmd` is as [`execute`] requires, and is for `disk`. The caller keeps a count of its
    /// `cmd_kref`, and the device in [`BUSY_DEVICES`], for as long as the result exists.
    unsafe fn prepare(cmd: *mut raw::se_cmd, disk: &'a Disk) -> Option<Self> {
        let mut list = [0; cdb::PR_LIST_LEN];
        // SAFETY: The caller guarantees that `cmd` has its data. It has 32 bytes at `t_task_cdb`, and
        // holds a reference to `se_sess`.
        let (cdb, acl) = unsafe {
            copy_from_list((*cmd).t_data_sg, (*cmd).t_data_nents, 0, &mut list);
            let cdb = &mut *(*cmd).t_task_cdb.cast::<[u8; 16]>();
            (cdb, (*(*cmd).se_sess).se_node_acl)
        };
        let (key, device) = (cdb::self_preempted_key(cdb, &list)?, disk.device());
        // SAFETY: `dev_reservation_lock` keeps `dev_pr_res_holder`, and `registration_lock` protects
        // `registration_list`. `core_disable_device_list_for_node()` takes the locks in this order.
        unsafe {
            let _mapping_guard = lock_mutex(&raw mut (*acl).lun_entry_mutex);
            let _holder_guard = lock(&raw mut (*device).dev_reservation_lock);
            let holder = (*device).dev_pr_res_holder;
            if !holder.is_null()
                && ((*holder).pr_res_key == key
                    || ALL_REGISTRANTS.contains(&((*holder).pr_res_type as u8)))
            {
                return None;
            }
            let _list_guard = lock(&raw mut (*device).t10_pr.registration_lock);
            // As `__core_scsi3_locate_pr_reg()` finds it, for a fabric without ISIDs.
            let own = registrations(device)
                .map(|it| it.0.get())
                .find(|&it| (*it).pr_reg_nacl == acl && !(*it).isid_present_at_reg)
                .filter(|&it| (*it).pr_res_key == key)?;
            cdb[1] = cdb::PREEMPT_AND_ABORT;
            // INVARIANT: `dev_reservation_lock` protects `pr_generation`, and a mapping is removed
            // under `lun_entry_mutex`. The caller guarantees the rest.
            Some(Self {
                disk,
                acl,
                own,
                generation: (*device).t10_pr.pr_generation,
                mappings: mapping_digest(acl),
            })
        }
    }

    /// Leaks the registration if another fabric has changed the keys meanwhile, or an admin the LUNs
    /// of the ACL, since either may have freed it.
    ///
    /// # Safety
    ///
    /// The command has just succeeded.
    unsafe fn free(self) {
        // SAFETY: By the type invariants, no other command of this fabric has removed `own`. One of
        // another fabric changes `pr_generation`. `core_disable_device_list_for_node()` unlists its
        // entry before `core_scsi3_free_pr_reg_from_nacl()` takes `dev_reservation_lock`. So only
        // `core_scsi3_emulate_pro_preempt()` has unlisted `own`, has put it once too often and kept
        // no pointer to it, unless it had become the holder, and is still listed.
        unsafe {
            let device = self.disk.device();
            let _guard = lock(&raw mut (*device).dev_reservation_lock);
            if (*device).t10_pr.pr_generation == self.generation.wrapping_add(1)
                && mapping_digest(self.acl) == self.mappings
                && (&raw const (*self.own).pr_res_holders.counter).read_volatile() < 0
            {
                kernel::bindings::kfree(self.own.cast());
            }
        }
    }
}
