// SPDX-License-Identifier: GPL-2.0

//! What the driver reads of reservations: the answer to READ FULL STATUS, with descriptors that the
//! fabric writes, and whom they exclude.
//!
//! C header: [`include/target/target_core_base.h`](srctree/include/target/target_core_base.h)

use core::mem::offset_of;

use kernel::{
    interop::list::CList,
    prelude::*,
    sync::rcu,
    types::Opaque, //
};

use super::{
    disk::Disk,
    lock::{
        lock,
        lock_irqsave, //
    },
    mapping::{
        entries,
        is_registered, //
    },
    tpg::{
        acl_name,
        Registrant,
        Tpg, //
    }, //
};
use crate::bindings::raw;

/// The types of reservation that every registrant holds.
pub(super) const ALL_REGISTRANTS: [u8; 2] = [0x07, 0x08];
/// The generation and the length of the list.
const HEADER_LEN: usize = 8;

/// # Invariants
///
/// A reference to this exists only under a lock that keeps the registration on its device. It is
/// unlisted before its `pr_reg_nacl`, and so that ACL's `se_tpg`, is freed.
#[repr(transparent)]
pub(super) struct PrRegistration(pub(super) Opaque<raw::t10_pr_registration>);

/// Reads a number in a [`PrRegistration`].
macro_rules! field {
    ($this:ident . $field:ident) => {
        // SAFETY: By the type invariants, a lock keeps the registration valid. LIO may change the field
        // under another lock, and any value does.
        unsafe { (&raw const (*$this.0.get()).$field).read_volatile() }
    };
}

impl PrRegistration {
    fn scope_and_type(&self) -> u8 {
        (field!(self.pr_res_scope) & 0xf0) as u8 | (field!(self.pr_res_type) & 0x0f) as u8
    }

    fn protocol(&self) -> c_int {
        // SAFETY: By the type invariants, `self.0`, its `pr_reg_nacl` and that `se_tpg` are valid.
        unsafe { (*(*(*self.0.get()).pr_reg_nacl).se_tpg).proto_id }
    }

    fn registrant(&self, held_by_all: Option<u8>) -> Registrant<'_> {
        let is_holder = field!(self.pr_res_holder) != 0;
        Registrant {
            // SAFETY: By the type invariants, `self.0` and its `pr_reg_nacl` outlive `&self`.
            acl: unsafe { acl_name((*self.0.get()).pr_reg_nacl) },
            key: field!(self.pr_res_key),
            held: is_holder.then(|| self.scope_and_type()).or(held_by_all),
            target_port: (field!(self.pr_reg_all_tg_pt) == 0).then(|| field!(self.tg_pt_sep_rtpi)),
        }
    }
}

/// The registrations of `device`, in the order in which LIO searches them.
///
/// # Safety
///
/// `device` is valid, and its `registration_lock` is held for `'a`.
pub(super) unsafe fn registrations<'a>(
    device: *mut raw::se_device,
) -> impl Iterator<Item = &'a PrRegistration> {
    const LINK: usize = offset_of!(raw::t10_pr_registration, pr_reg_list);

    // SAFETY: `registration_lock` protects `registration_list`, which is linked by `pr_reg_list`.
    // INVARIANT: The caller holds `registration_lock` for `'a`.
    unsafe {
        CList::<PrRegistration, LINK>::from_raw(
            (&raw mut (*device).t10_pr.registration_list).cast(),
        )
    }
    .iter()
}

/// Whether `session`, which may have been freed, is one of `acl`.
///
/// # Safety
///
/// `acl` is valid.
unsafe fn has_session(acl: *mut raw::se_node_acl, session: *mut raw::se_session) -> bool {
    const LINK: usize = offset_of!(raw::se_session, sess_acl_list);

    // SAFETY: The caller keeps `acl`, whose `nacl_sess_lock` is initialised.
    let _guard = unsafe { lock_irqsave(&raw mut (*acl).nacl_sess_lock) };
    // SAFETY: `nacl_sess_lock` protects `acl_sess_list`, which is linked by `sess_acl_list`.
    let sessions = unsafe {
        CList::<Opaque<raw::se_session>, LINK>::from_raw((&raw mut (*acl).acl_sess_list).cast())
    };
    sessions.iter().any(|it| it.get() == session)
}

/// `target_check_reservation()`, which is not exported, for a plain read or write of `disk`.
///
/// # Safety
///
/// `acl` is valid.
pub(super) unsafe fn has_conflict(acl: *mut raw::se_node_acl, disk: &Disk, to_write: bool) -> bool {
    const WRITE_EXCLUSIVE: [u8; 3] = [0x01, 0x05, 0x07];
    const FOR_REGISTRANTS: [u8; 4] = [0x05, 0x06, 0x07, 0x08];

    let device = disk.device();
    // SAFETY: `disk` keeps `device`. `dev_reservation_lock` keeps `dev_pr_res_holder`. It does not
    // keep the session in `reservation_holder`, which is only compared.
    let kind = unsafe {
        let _guard = lock(&raw mut (*device).dev_reservation_lock);
        if (*device).dev_reservation_flags & raw::DRF_SPC2_RESERVATIONS != 0 {
            let holder = (*device).reservation_holder;
            return !holder.is_null() && !has_session(acl, holder);
        }
        let holder = (*device).dev_pr_res_holder;
        if holder.is_null() || (*holder).pr_reg_nacl == acl {
            return false;
        }
        (*holder).pr_res_type as u8
    };
    let rcu = rcu::read_lock();
    // SAFETY: The caller guarantees that `acl` is valid, and `rcu` keeps each `entry`.
    let is_registered = unsafe {
        entries(acl, &rcu).any(|entry| (*entry).se_lun == disk.lun() && is_registered(entry))
    };
    !(is_registered && FOR_REGISTRANTS.contains(&kind)
        || !to_write && WRITE_EXCLUSIVE.contains(&kind))
}

/// `None` while there is an SPC-2 reservation. Otherwise the scope and type of the reservation, if
/// all registrants hold it.
///
/// # Safety
///
/// `device` is valid.
unsafe fn held_by_all(device: *mut raw::se_device) -> Option<Option<u8>> {
    // SAFETY: The caller keeps `device`, and no interrupt takes its `dev_reservation_lock`.
    let _guard = unsafe { lock(&raw mut (*device).dev_reservation_lock) };
    // SAFETY: `dev_reservation_lock` protects `dev_pr_res_holder` and `dev_reservation_flags`.
    // INVARIANT: `_guard` keeps `holder` on the device until the function returns.
    let (flags, holder) = unsafe {
        let holder = (*device).dev_pr_res_holder.cast::<PrRegistration>();
        ((*device).dev_reservation_flags, holder.as_ref())
    };
    let held = holder.map(PrRegistration::scope_and_type);
    (flags & raw::DRF_SPC2_RESERVATIONS == 0)
        .then_some(held.filter(|held| ALL_REGISTRANTS.contains(&(held & 0x0f))))
}

/// Writes the list, and returns its whole length. `None` if LIO has to answer: it alone knows the
/// initiators of other fabrics, and what to say while there is an SPC-2 reservation.
///
/// # Safety
///
/// `cmd` is a command of our fabric that is being executed, in process context.
unsafe fn write_list(cmd: *mut raw::se_cmd) -> Option<usize> {
    // SAFETY: `cmd` keeps `se_dev` and `se_sess`, and so `se_tpg`, which is of our fabric.
    let (device, tpg) = unsafe { ((*cmd).se_dev, Tpg::from_raw((*(*cmd).se_sess).se_tpg)) };
    let put = |offset: usize, bytes: &[u8]| {
        let (from, offset) = (bytes.as_ptr().cast(), offset as raw::off_t);
        // SAFETY: `cmd` is the caller's, and its `t_data_sg` bounds the copy.
        unsafe {
            raw::sg_pcopy_from_buffer(
                (*cmd).t_data_sg,
                (*cmd).t_data_nents,
                from,
                bytes.len(),
                offset,
            )
        };
    };

    // SAFETY: `cmd` keeps `device`.
    let held_by_all = unsafe { held_by_all(device) }?;
    // SAFETY: `cmd` keeps `device`, and no interrupt takes its `registration_lock`.
    let _guard = unsafe { lock(&raw mut (*device).t10_pr.registration_lock) };
    // SAFETY: `_guard` holds `registration_lock` until the function returns.
    let all = || unsafe { registrations(device) };
    if all().any(|registration| registration.protocol() != tpg.protocol()) {
        return None;
    }

    let mut end = HEADER_LEN;
    for registration in all() {
        tpg.describe(&registration.registrant(held_by_all), &mut |bytes| {
            put(end, bytes);
            end += bytes.len();
        });
    }
    // SAFETY: `cmd` keeps `device`. LIO too reads `pr_generation` without its lock.
    let generation = unsafe { (&raw const (*device).t10_pr.pr_generation).read_volatile() };
    put(
        0,
        [generation, (end - HEADER_LEN) as u32]
            .map(u32::to_be)
            .as_bytes(),
    );
    Some(end)
}

/// Completes a READ FULL STATUS, or returns false if LIO has to.
///
/// # Safety
///
/// `cmd` is a command of our fabric that is being executed, in process context.
#[cold]
pub(super) unsafe fn complete_full_status(cmd: *mut raw::se_cmd) -> bool {
    // SAFETY: The caller is executing `cmd`, so nothing else changes `data_length`.
    if (unsafe { (*cmd).data_length } as usize) < HEADER_LEN {
        return false;
    }
    // SAFETY: `cmd` is of our fabric, and the caller is executing it in process context.
    let Some(len) = (unsafe { write_list(cmd) }) else {
        return false;
    };
    let len = c_int::try_from(len).unwrap_or(c_int::MAX);
    // SAFETY: The caller is executing `cmd`, so it is ours to complete.
    unsafe { raw::target_complete_cmd_with_length(cmd, raw::SAM_STAT_GOOD as u8, len) };
    true
}
