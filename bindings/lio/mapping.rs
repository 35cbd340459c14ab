// SPDX-License-Identifier: GPL-2.0

//! `struct se_dev_entry`: the LUNs of an ACL, and how it gets and loses them.
//!
//! LIO gives a dynamic ACL every LUN or none, so the driver adds each that its host uses. It also
//! removes the entries of any ACL, one by one: `core_free_device_list_for_node()` and
//! `core_clear_lun_from_tpg()` read an entry's link after `call_rcu()` on it, outside a read-side
//! section.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use core::{
    iter,
    mem,
    ptr, //
};

use kernel::{
    alloc::flags::__GFP_ZERO,
    container_of,
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{
            atomic_load,
            Atomic,
            Full,
            Relaxed, //
        },
        rcu, //
    }, //
};

use super::lock::{
    lock,
    lock_mutex, //
};
use crate::bindings::raw;

/// The `configfs_item_operations` of a mapped LUN's directory, once there has been an ACL. They are
/// a constant of LIO's, and its only way to remove one entry that a module can reach.
static MAPPED_LUN_OPS: Atomic<*mut c_void> = Atomic::new(ptr::null_mut());

/// Finds [`MAPPED_LUN_OPS`], by making the directory of a mapped LUN that configfs never sees.
///
/// # Safety
///
/// The caller is the `fabric_init_nodeacl` operation for `acl`.
pub(super) unsafe fn init(acl: *mut raw::se_node_acl) -> Result {
    if !MAPPED_LUN_OPS.load(Relaxed).is_null() {
        return Ok(());
    }
    // SAFETY: `target_fabric_make_nodeacl()` has given `acl_group` its type. These are the calls of
    // configfs for a `mkdir` that fails after `make_group()`.
    unsafe {
        let parent = &raw mut (*acl).acl_group;
        let ops = *(*(*parent).cg_item.ci_type).ct_group_ops;
        let (make, drop) = ops.make_group.zip(ops.drop_item).ok_or(EINVAL)?;
        let item = &raw mut (*from_err_ptr(make(parent, c"lun_0".as_char_ptr()))?).cg_item;
        MAPPED_LUN_OPS.store((*(*item).ci_type).ct_item_ops.cast_mut().cast(), Relaxed);
        drop(parent, item);
    }
    Ok(())
}

/// The entries of `acl`, which are valid until the read-side section ends.
///
/// # Safety
///
/// `acl` outlives `'a`.
pub(super) unsafe fn entries<'a>(
    acl: *mut raw::se_node_acl,
    _rcu: &'a rcu::Guard,
) -> impl Iterator<Item = *mut raw::se_dev_entry> + 'a {
    // SAFETY: The caller guarantees that `acl` outlives `'a`.
    let mut next = unsafe { &raw mut (*acl).lun_entry_hlist.first };
    // SAFETY: `_rcu` protects `lun_entry_hlist`, whose entries are linked by `link`.
    iter::from_fn(move || unsafe {
        let link = Some(atomic_load(next, Relaxed)).filter(|link| !link.is_null())?;
        next = &raw mut (*link).next;
        Some(container_of!(link, raw::se_dev_entry, link))
    })
}

/// How many PERSISTENT RESERVE OUT commands of this fabric LIO is carrying out.
static KEY_CHANGES: Atomic<usize> = Atomic::new(0);

/// Calls `change`, which carries out a PERSISTENT RESERVE OUT. `core_scsi3_emulate_pro_clear()` and
/// its like go on using an ACL after they have cleared its `DEF_PR_REG_ACTIVE`.
#[cold]
pub(super) fn while_keys_change<R>(change: impl FnOnce() -> R) -> R {
    KEY_CHANGES.fetch_add(1, Full);
    let result = change();
    KEY_CHANGES.fetch_sub(1, Full);
    result
}

/// Whether `acl` has a reservation key on any LUN, or may be losing one.
///
/// # Safety
///
/// `acl` is valid.
pub(super) unsafe fn has_key(acl: *mut raw::se_node_acl) -> bool {
    let rcu = rcu::read_lock();
    // SAFETY: The caller guarantees that `acl` is valid during the call.
    let mut entries = unsafe { entries(acl, &rcu) };
    // SAFETY: `entry` was found under `rcu`.
    let has_key = entries.any(|entry| unsafe { is_registered(entry) });
    has_key || KEY_CHANGES.fetch_add(0, Full) > 0
}

/// # Safety
///
/// `entry` is valid.
pub(super) unsafe fn is_registered(entry: *mut raw::se_dev_entry) -> bool {
    // SAFETY: The caller guarantees that `entry` is valid. LIO changes `deve_flags` atomically.
    let flags = unsafe { (&raw const (*entry).deve_flags).read_volatile() };
    flags & (1 << raw::DEF_PR_REG_ACTIVE) != 0
}

/// The LUN that `acl` has under `number`, or null.
///
/// # Safety
///
/// `acl` is valid.
#[inline]
pub(super) unsafe fn lun_of(acl: *mut raw::se_node_acl, number: u64) -> *mut raw::se_lun {
    let _rcu = rcu::read_lock();
    // SAFETY: The caller guarantees that `acl` is valid, and `_rcu` protects its entries.
    let entry = unsafe { raw::target_nacl_find_deve(acl, number) };
    match entry.is_null() {
        true => ptr::null_mut(),
        // SAFETY: `target_free_dev_entry()` runs after a grace period, and `se_lun` never changes.
        false => unsafe { (*entry).se_lun },
    }
}

/// Whether `acl` has a LUN under `number` that it cannot write.
///
/// # Safety
///
/// `acl` is valid.
pub(super) unsafe fn is_read_only(acl: *mut raw::se_node_acl, number: u64) -> bool {
    let _rcu = rcu::read_lock();
    // SAFETY: The caller guarantees that `acl` is valid, and `_rcu` keeps `entry`. An admin may
    // change `lun_access_ro` meanwhile.
    unsafe {
        let entry = raw::target_nacl_find_deve(acl, number);
        !entry.is_null() && (&raw const (*entry).lun_access_ro).read_volatile()
    }
}

/// Gives `acl` the LUN under its own number, writable, as `core_enable_device_list_for_node()`
/// would. Does nothing if it has that number, or if the LUN is being removed.
///
/// # Safety
///
/// `acl` is a dynamic ACL, and stays on the list of the LUN's TPG. The caller has a `lun_ref`.
#[cold]
pub(super) unsafe fn add(acl: *mut raw::se_node_acl, lun: *mut raw::se_lun) -> Result {
    // SAFETY: The caller keeps `acl`, whose `lun_entry_mutex` is initialised.
    let _guard = unsafe { lock_mutex(&raw mut (*acl).lun_entry_mutex) };
    // SAFETY: The caller keeps `acl` and `lun`. A removal sets `lun_shutdown` before it takes the
    // `lun_entry_mutex` of each ACL, and clears it only when `lun_ref` has reached zero.
    let number = unsafe {
        let number = (*lun).unpacked_lun;
        if (&raw const (*lun).lun_shutdown).read_volatile() || !lun_of(acl, number).is_null() {
            return Ok(());
        }
        number
    };

    // SAFETY: `alloc_percpu()` only requires a context that may sleep.
    let stats = unsafe { raw::alloc_dev_entry_stats() };
    let entry = KBox::<raw::se_dev_entry>::new_uninit(GFP_KERNEL | __GFP_ZERO);
    let (Ok(entry), false) = (entry, stats.is_null()) else {
        // SAFETY: `stats` is null or ours.
        unsafe { raw::free_percpu(stats.cast()) };
        return Err(ENOMEM);
    };
    let entry = KBox::into_raw(entry).cast::<raw::se_dev_entry>();
    // SAFETY: `entry` is zeroed and ours, and is allocated as `target_free_dev_entry()` expects.
    // `lun_entry_mutex` and `lun_deve_lock` protect the two lists, and nest in this order.
    unsafe {
        raw::init_dev_entry(entry);
        ((*entry).stats, (*entry).se_lun) = (stats, lun);
        ((*entry).mapped_lun, (*entry).attach_count) = (number, 1);
        raw::hlist_add_head_rcu(&raw mut (*entry).link, &raw mut (*acl).lun_entry_hlist);
        let _guard = lock(&raw mut (*lun).lun_deve_lock);
        raw::list_add_tail(&raw mut (*entry).lun_link, &raw mut (*lun).lun_deve_list);
    }
    Ok(())
}

/// Takes the LUN from `acl`, under each of its numbers and with its registrations.
///
/// LIO's unlink goes by the number alone, and takes `lun_entry_mutex` itself. So this relies on no
/// second admin mapping that number to another LUN between the search and the unlink.
///
/// # Safety
///
/// `acl` is valid. `lun` has its device. `lun_shutdown` is set, or nobody else finds `acl`.
pub(super) unsafe fn remove(acl: *mut raw::se_node_acl, lun: *mut raw::se_lun) {
    let ops = MAPPED_LUN_OPS
        .load(Relaxed)
        .cast::<raw::configfs_item_operations>();
    // SAFETY: `MAPPED_LUN_OPS` is null, or points to a constant.
    let Some(drop_link) = unsafe { ops.as_ref() }.and_then(|ops| ops.drop_link) else {
        return;
    };
    // SAFETY: The caller keeps `acl`, and `rcu` its entries. Taking `lun_entry_mutex` waits for an
    // `add` that has not seen `lun_shutdown`.
    let next_number = move || unsafe {
        let _guard = lock_mutex(&raw mut (*acl).lun_entry_mutex);
        let rcu = rcu::read_lock();
        let entry = entries(acl, &rcu).find(|&entry| (*entry).se_lun == lun);
        entry.map(|entry| (*entry).mapped_lun)
    };
    while let Some(number) = next_number() {
        // SAFETY: All zeroes is a valid `se_lun_acl`. `target_fabric_mappedlun_unlink()` keeps no
        // pointer to it, and follows only `se_lun_nacl`. It looks `number` up again under
        // `lun_entry_mutex`, and does nothing if an admin has removed that mapping meanwhile.
        unsafe {
            let mut mapped: raw::se_lun_acl = mem::zeroed();
            (mapped.se_lun_nacl, mapped.mapped_lun) = (acl, number);
            let item = &raw mut mapped.se_lun_group.cg_item;
            drop_link(item, &raw mut (*lun).lun_group.cg_item);
        }
    }
}

/// Takes `acl` off the list of its TPG, and all its LUNs from it.
///
/// # Safety
///
/// `acl` is a dynamic ACL with no key and no command, whose last session is removed next. The TPG's
/// `registered` lock is held, so each LUN of the ACL keeps its device.
pub(super) unsafe fn remove_all(acl: *mut raw::se_node_acl) {
    // SAFETY: `acl_node_mutex` protects `acl_list`. `transport_free_session()` unlists the ACL
    // again, which `list_del_init()` allows. From here on, nobody else finds `acl`.
    let head = unsafe {
        let _guard = lock_mutex(&raw mut (*(*acl).se_tpg).acl_node_mutex);
        raw::list_del_init(&raw mut (*acl).acl_list);
        &raw mut (*acl).lun_entry_hlist
    };
    // Each removal gives every other entry a unit attention, so it gets a list of one.
    // SAFETY: Nobody else finds `acl`, so `head` is ours. Its entries are linked by `link`.
    unsafe {
        let mut link = mem::replace(&mut (*head).first, ptr::null_mut());
        while !link.is_null() {
            let next = (*link).next;
            raw::hlist_add_head_rcu(link, head);
            remove(acl, (*container_of!(link, raw::se_dev_entry, link)).se_lun);
            link = next;
        }
    }
}
