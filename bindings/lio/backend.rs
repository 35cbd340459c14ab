// SPDX-License-Identifier: GPL-2.0

//! What a fabric may need to know of the device behind a LUN.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use kernel::sync::rcu;

use crate::bindings::raw;

/// Identifies a `struct se_device`, whichever LUNs lead to it, also after it has been freed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct SeDeviceId {
    /// Never zero.
    pub(crate) id: usize,
    /// Whether the device interprets commands itself, as behind pSCSI and target_core_user.
    /// Otherwise LIO emulates a disk.
    pub(crate) passes_through: bool,
}

impl SeDeviceId {
    /// The ID of the device with this `dev_index`, which LIO allocates cyclically.
    #[inline]
    pub(super) fn id_of(index: u32) -> usize {
        (index as usize).wrapping_add(1)
    }

    /// # Safety
    ///
    /// `device` is valid.
    #[inline]
    pub(super) unsafe fn of(device: *const raw::se_device) -> Self {
        // SAFETY: The caller keeps `device`, whose `dev_index` is constant. configfs can change other
        // bits of `transport_flags`.
        let (index, flags) = unsafe {
            (
                (*device).dev_index,
                (&raw const (*device).transport_flags).read_volatile(),
            )
        };
        Self {
            id: Self::id_of(index),
            passes_through: u32::from(flags) & raw::TRANSPORT_FLAG_PASSTHROUGH != 0,
        }
    }
}

/// What a LUN led to at one moment.
#[derive(Clone, Copy)]
pub(crate) struct LunInfo {
    pub(crate) backend: SeDeviceId,
    /// How many LUN RESETs and PREEMPT AND ABORTs have begun on the device. As one of them ends,
    /// this is one too low for an instant.
    pub(crate) resets: u64,
}

impl LunInfo {
    /// # Safety
    ///
    /// `acl` is valid.
    #[inline(always)]
    pub(super) unsafe fn find(acl: *mut raw::se_node_acl, lun: u64) -> Option<Self> {
        let _rcu = rcu::read_lock();
        // SAFETY: The caller guarantees that `acl` is valid, and `_rcu` protects its entries.
        let entry = unsafe { raw::target_nacl_find_deve(acl, lun) };
        if entry.is_null() {
            return None;
        }
        // SAFETY: `se_lun` is set before `entry` is listed, and `_rcu` keeps both from being freed.
        let device = unsafe { (&raw const (*(*entry).se_lun).lun_se_dev).read_volatile() };
        if device.is_null() {
            return None;
        }
        // SAFETY: `_rcu` keeps `device`, since each backend's `free_device()` uses `call_rcu()`.
        let (backend, ended, is_resetting) = unsafe {
            (
                SeDeviceId::of(device),
                raw::atomic_long_read(&raw const (*device).num_resets),
                raw::mutex_is_locked(&raw mut (*device).lun_reset_mutex),
            )
        };
        let resets = (ended as u64).wrapping_add(is_resetting.into());
        Some(Self { backend, resets })
    }
}
