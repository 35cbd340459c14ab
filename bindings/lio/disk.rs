// SPDX-License-Identifier: GPL-2.0

//! The device behind a LUN, for as long as the driver needs it.
//!
//! C header: [`include/target/target_core_backend.h`](srctree/include/target/target_core_backend.h)

use core::{
    mem::offset_of,
    ptr::NonNull, //
};

use kernel::{
    error::from_err_ptr,
    interop::list::CList,
    page::PAGE_SIZE,
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

use super::{
    backend::SeDeviceId,
    lock::lock,
    mapping, //
};
use crate::bindings::raw;

/// What a backend does with the data of a write, as far as it differs from what SBC asks.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(crate) enum Caching {
    /// Nothing that a fabric could correct: it has no cache, or passes commands through.
    None,
    /// iblock. `iblock_execute_rw()` drops FUA unless the disk has it.
    Block { has_fua: bool },
    /// fileio. `fd_execute_rw_buffered()` ignores the result of the `fsync()` for FUA.
    File {
        /// Whether the file is open with `O_DSYNC`.
        is_dsync: bool,
        /// Whether reads and writes are direct, which takes no notice of `O_DSYNC`.
        is_async: bool,
    },
}

/// What a search with [`Disk::find`] sees of a mapped LUN.
pub(crate) struct MappedLun<'a> {
    pub(crate) backend: SeDeviceId,
    pub(crate) is_read_only: bool,
    /// `emulate_3pc`.
    pub(crate) allows_copies: bool,
    pub(crate) company_id: u32,
    pub(crate) serial: &'a [u8],
}

/// A reference to a `struct se_lun`, whose removal waits for it.
///
/// # Invariants
///
/// This value owns a count of `lun_ref`, so the LUN is valid and `lun_se_dev` is its device.
pub(crate) struct Disk(NonNull<raw::se_lun>);

/// Reads an attribute of a disk's device.
macro_rules! attribute {
    ($disk:ident . $field:ident) => {
        // SAFETY: By the invariants of `Disk`, `device()` is valid. An admin may change the
        // attribute meanwhile, and any value does.
        unsafe { (&raw const (*$disk.device()).dev_attrib.$field).read_volatile() }
    };
}

/// # Safety
///
/// `device` is valid.
pub(super) unsafe fn is_backend(device: *mut raw::se_device, name: &CStr) -> bool {
    // SAFETY: `device` keeps the module of its `transport`, whose `name` is a constant C string.
    name == unsafe { CStr::from_char_ptr((*(*device).transport).name.as_ptr()) }
}

impl Disk {
    /// # Safety
    ///
    /// The caller has a count of the `lun_ref` of `lun`, or is in a callback for its link.
    pub(super) unsafe fn get(lun: *mut raw::se_lun) -> Self {
        // SAFETY: The caller guarantees that `lun` is valid, and that `lun_ref` is not zero.
        unsafe {
            raw::percpu_ref_get(&raw mut (*lun).lun_ref);
            Self(NonNull::new_unchecked(lun))
        }
    }

    /// Fails once the removal of the LUN has begun.
    ///
    /// # Safety
    ///
    /// `lun` is that of an entry which the caller has found in its present RCU read-side section.
    pub(super) unsafe fn try_get(lun: *mut raw::se_lun) -> Option<Self> {
        // SAFETY: The caller is under RCU, and `target_fabric_port_release()` uses `call_rcu()`.
        let is_live = unsafe { raw::percpu_ref_tryget_live(&raw mut (*lun).lun_ref) };
        // INVARIANT: `percpu_ref_tryget_live()` has added our count.
        NonNull::new(lun).filter(|_| is_live).map(Self)
    }

    /// The first LUN of `acl` that `select` chooses. `select` must not sleep.
    ///
    /// # Safety
    ///
    /// `acl` is valid.
    pub(super) unsafe fn find(
        acl: *mut raw::se_node_acl,
        select: &dyn Fn(&MappedLun<'_>) -> bool,
    ) -> Option<Self> {
        let rcu = rcu::read_lock();
        // SAFETY: The caller guarantees that `acl` is valid during the call.
        let mut entries = unsafe { mapping::entries(acl, &rcu) };
        entries.find_map(|entry| {
            // SAFETY: `rcu` keeps `entry`. An admin may change `lun_access_ro` meanwhile.
            let (disk, is_read_only) = unsafe {
                (
                    Self::try_get((*entry).se_lun)?,
                    (&raw const (*entry).lun_access_ro).read_volatile(),
                )
            };
            // SAFETY: `disk` keeps the device, whose `export_count` makes configfs refuse a change.
            let (company_id, serial) = unsafe {
                let wwn = &raw const (*disk.device()).t10_wwn;
                ((*wwn).company_id, (*wwn).unit_serial)
            };
            let lun = MappedLun {
                backend: disk.backend(),
                is_read_only,
                allows_copies: attribute!(disk.emulate_3pc),
                company_id,
                serial: serial.split(|&byte| byte == 0).next()?,
            };
            select(&lun).then_some(disk)
        })
    }

    /// Calls `visit` with each LUN of `acl`, and the number that it is mapped to. It must not sleep.
    ///
    /// # Safety
    ///
    /// `acl` is valid.
    pub(super) unsafe fn for_each(acl: *mut raw::se_node_acl, mut visit: impl FnMut(u64, &Self)) {
        let rcu = rcu::read_lock();
        // SAFETY: The caller guarantees that `acl` is valid during the call.
        for entry in unsafe { mapping::entries(acl, &rcu) } {
            // SAFETY: `rcu` keeps `entry`, whose `mapped_lun` and `se_lun` never change.
            let (number, disk) = unsafe { ((*entry).mapped_lun, Self::try_get((*entry).se_lun)) };
            disk.inspect(|disk| visit(number, disk));
        }
    }

    pub(super) fn lun(&self) -> *mut raw::se_lun {
        self.0.as_ptr()
    }

    pub(super) fn device(&self) -> *mut raw::se_device {
        // SAFETY: By the type invariants, `lun_se_dev` does not change.
        unsafe { (*self.lun()).lun_se_dev }
    }

    pub(crate) fn backend(&self) -> SeDeviceId {
        // SAFETY: By the type invariants, `self.device()` is valid.
        unsafe { SeDeviceId::of(self.device()) }
    }

    pub(crate) fn block_size(&self) -> u32 {
        attribute!(self.block_size)
    }

    /// The capacity of a disk that LIO emulates, and zero for any other device. This does not sleep.
    pub(crate) fn blocks(&self) -> u64 {
        // SAFETY: By the type invariants, `self.device()` is valid, and keeps its `transport`.
        let get_blocks = unsafe { (*(*self.device()).transport).get_blocks };
        get_blocks
            .filter(|_| !self.backend().passes_through)
            // SAFETY: By the type invariants, `self.device()` is linked, so configured. The
            // `get_blocks()` of fileio, iblock and rd_mcp only read its size.
            .map_or(0, |last| unsafe { last(self.device()) }.wrapping_add(1))
    }

    /// The most bytes that one command may transfer.
    pub(crate) fn max_transfer(&self) -> u32 {
        attribute!(self.hw_max_sectors).saturating_mul(attribute!(self.hw_block_size))
    }

    /// `emulate_3pc`.
    pub(crate) fn allows_copies(&self) -> bool {
        attribute!(self.emulate_3pc)
    }

    /// The peripheral device type.
    pub(crate) fn device_type(&self) -> Option<u32> {
        // SAFETY: By the type invariants, `self.device()` is valid, and linked, so configured.
        unsafe {
            Some((*(*self.device()).transport).get_device_type?(
                self.device(),
            ))
        }
    }

    /// Whether hosts are told that there is a write cache.
    pub(crate) fn has_write_cache(&self) -> bool {
        // SAFETY: By the type invariants, `self.device()` is valid, and linked, so configured.
        unsafe { has_write_cache(self.device()) }
    }

    /// A backend's own state is private, so this reads its `info` file, as rtslib does. It may
    /// sleep for as long as opening the disk does.
    pub(super) fn caching(&self) -> Result<Caching> {
        let device = self.device();
        // SAFETY: By the type invariants, `device` is valid.
        let (is_file, is_block) =
            unsafe { (is_backend(device, c"fileio"), is_backend(device, c"iblock")) };
        if !is_file && !is_block {
            return Ok(Caching::None);
        }
        let mut page = KVec::from_elem(0u8, PAGE_SIZE, GFP_KERNEL)?;
        // SAFETY: `device` is configured, and `show_configfs_dev_params()` writes at most a page.
        let len = unsafe {
            let show = (*(*device).transport).show_configfs_dev_params;
            show.ok_or(EINVAL)?(device, page.as_mut_ptr())
        };
        // The text has a path in it, so only its end can be trusted.
        let text = page.get(..len as usize).ok_or(EINVAL)?;
        let words = || {
            text.rsplit(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty())
        };
        let word = |from_end| words().nth(from_end);
        if is_file {
            // "Mode: O_DSYNC Async: 0"
            return Ok(Caching::File {
                is_dsync: word(2) != Some(b"Buffered-WCE"),
                is_async: word(0) != Some(b"0"),
            });
        }
        // "Major: 8 Minor: 0  CLAIMED: IBLOCK"
        let number = |from_end| core::str::from_utf8(word(from_end)?).ok()?.parse().ok();
        let has_fua = number(4).zip(number(2)).is_some_and(has_fua);
        Ok(Caching::Block { has_fua })
    }

    /// Keeps out the COMPARE AND WRITE commands of other fabrics while `work` runs.
    pub(crate) fn with_caw_semaphore<R>(&self, work: impl FnOnce() -> R) -> R {
        // SAFETY: By the type invariants, `self.device()` is valid.
        let semaphore = unsafe { &raw mut (*self.device()).caw_sem };
        // SAFETY: `target_alloc_device()` has initialised `caw_sem`.
        unsafe { raw::down(semaphore) };
        let result = work();
        // SAFETY: `down()` above has taken `caw_sem`.
        unsafe { raw::up(semaphore) };
        result
    }

    /// Calls `visit` under a spin lock with each registration that was saved with APTPL, and still
    /// waits for its LUN to be mapped.
    pub(super) fn for_each_saved(&self, mut visit: impl FnMut(*mut raw::t10_pr_registration)) {
        const LINK: usize = offset_of!(raw::t10_pr_registration, pr_reg_aptpl_list);

        // SAFETY: By the type invariants, `self.device()` is valid.
        let state = unsafe { &raw mut (*self.device()).t10_pr };
        // SAFETY: `self` keeps `state`, and LIO takes `aptpl_reg_lock` in process context only.
        let _guard = unsafe { lock(&raw mut (*state).aptpl_reg_lock) };
        // SAFETY: `aptpl_reg_lock` protects `aptpl_reg_list` while the device has a LUN.
        let saved = unsafe {
            let head = (&raw mut (*state).aptpl_reg_list).cast();
            CList::<Opaque<raw::t10_pr_registration>, LINK>::from_raw(head)
        };
        saved.iter().for_each(|it| visit(it.get()));
    }

    /// `__core_scsi3_check_aptpl_registration()`, all devices: it restores a saved registration
    /// whenever its LUN gets mapped, whatever has happened since. This keeps it from restoring a
    /// reservation, and with `keys` any registration.
    pub(crate) fn forget_saved_reservation(&self, keys: bool) {
        // SAFETY: `for_each_saved` holds `aptpl_reg_lock`, under which LIO compares `pr_iport` with
        // the names of ACLs, none of which is empty.
        self.for_each_saved(|saved| unsafe {
            if keys || (*saved).pr_res_holder != 0 {
                (*saved).pr_iport[0] = 0;
            }
        });
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self` owns a count of `lun_ref`.
        unsafe { raw::percpu_ref_put(&raw mut (*self.lun()).lun_ref) }
    }
}

/// `target_check_wce()`, which is not exported.
///
/// # Safety
///
/// `device` is valid and configured.
#[inline]
pub(super) unsafe fn has_write_cache(device: *mut raw::se_device) -> bool {
    // SAFETY: The caller keeps `device` configured. An admin may change `emulate_write_cache`.
    unsafe {
        match (*(*device).transport).get_write_cache {
            Some(ask) => ask(device),
            None => (&raw const (*device).dev_attrib.emulate_write_cache).read_volatile(),
        }
    }
}

/// Whether the block device of this major and minor number can be opened, and has FUA.
fn has_fua((major, minor): (u32, u32)) -> bool {
    // SAFETY: `bdev_file_open_by_dev()` checks the number.
    from_err_ptr(unsafe { raw::bdev_open_to_read(major, minor) }).is_ok_and(|file| {
        // SAFETY: `file` is an open block device, and is ours to close.
        unsafe {
            let has_fua = raw::bdev_file_has_fua(file);
            raw::bdev_fput(file);
            has_fua
        }
    })
}
