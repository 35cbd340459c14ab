// SPDX-License-Identifier: GPL-2.0

//! Lets the driver write the answer to PERSISTENT RESERVE IN, READ FULL STATUS.
//!
//! LIO has no operation through which a fabric could supply a TransportID.

use core::mem::offset_of;

use kernel::{
    bindings::{
        spin_lock,
        spin_unlock, //
    },
    prelude::*, //
};
use zerocopy::Immutable;

use super::{
    command::Header,
    tpg::{
        acl_name,
        entries, //
    }, //
};
use crate::bindings::raw;

/// The service action.
const READ_FULL_STATUS: u32 = 0x03;
/// The types of reservation that every registrant holds.
const ALL_REGISTRANTS: [u8; 2] = [0x07, 0x08];
/// The generation and the length of the list.
const HEADER_LEN: usize = 8;

pub(super) type Execute = Option<unsafe extern "C" fn(*mut raw::se_cmd) -> raw::sense_reason_t>;

/// A registration that was made over SRP.
pub(crate) struct Registrant<'a> {
    pub(crate) acl: &'a CStr,
    pub(crate) key: u64,
    /// The scope and type of the reservation that it holds.
    pub(crate) held: Option<u8>,
    /// Its relative target port identifier, unless it covers all ports.
    pub(crate) target_port: Option<u16>,
}

/// Writes full status descriptors.
pub(crate) trait FullStatus {
    type Descriptor: Immutable + IntoBytes;

    /// Called under a spin lock.
    fn describe(registrant: &Registrant<'_>) -> Self::Descriptor;
}

/// Takes over the execution of `header`, if that is a READ FULL STATUS which LIO would emulate.
///
/// # Safety
///
/// The command has been prepared and has not been submitted.
pub(super) unsafe fn intercept<T: FullStatus>(header: *mut Header) {
    let cmd = header.cast::<raw::se_cmd>();
    // SAFETY: A prepared command has a CDB of at least six bytes, and holds on to its device.
    unsafe {
        let [opcode, action] = (*cmd).t_task_cdb.cast::<[u8; 2]>().read().map(u32::from);
        if opcode == raw::PERSISTENT_RESERVE_IN
            && action & 0x1f == READ_FULL_STATUS
            && (*cmd).data_length as usize >= HEADER_LEN
            && (*(*cmd).se_dev).transport_flags & raw::TRANSPORT_FLAG_PASSTHROUGH_PGR as u8 == 0
            && (*cmd).execute_cmd.is_some()
        {
            (*header).execute = (*cmd).execute_cmd.replace(execute::<T>);
        }
    }
}

/// The scope and type of the reservation that `registration` has a part in.
///
/// # Safety
///
/// `registration` is valid.
unsafe fn scope_and_type(registration: *const raw::t10_pr_registration) -> u8 {
    // SAFETY: By the function's requirements.
    unsafe {
        ((*registration).pr_res_scope & 0xf0) as u8 | ((*registration).pr_res_type & 0x0f) as u8
    }
}

/// Writes the list, and returns its whole length. `None` if LIO has to answer: it alone knows the
/// initiators of other fabrics, and what to say while there is an SPC-2 reservation.
///
/// # Safety
///
/// `cmd` is being executed, in process context.
unsafe fn write_list<T: FullStatus>(cmd: *mut raw::se_cmd) -> Option<usize> {
    // SAFETY: The command holds on to its device, and its scatterlist bounds each copy. The holder
    // and the registrations are read under their locks. A registration leaves the list before its
    // ACL, and so that ACL's group, is freed.
    unsafe {
        let (device, list, count) = ((*cmd).se_dev, (*cmd).t_data_sg, (*cmd).t_data_nents);
        let put = |offset: usize, bytes: &[u8]| {
            raw::sg_pcopy_from_buffer(
                list,
                count,
                bytes.as_ptr().cast(),
                bytes.len(),
                offset as raw::off_t,
            )
        };

        let lock = (&raw mut (*device).dev_reservation_lock).cast();
        spin_lock(lock);
        let spc2 = (*device).dev_reservation_flags & raw::DRF_SPC2_RESERVATIONS != 0;
        let holder = (*device).dev_pr_res_holder;
        let held_by_all = (!holder.is_null())
            .then(|| scope_and_type(holder))
            .filter(|held| ALL_REGISTRANTS.contains(&(held & 0x0f)));
        spin_unlock(lock);

        let lock = (&raw mut (*device).t10_pr.registration_lock).cast();
        spin_lock(lock);
        let registrations = entries::<raw::t10_pr_registration>(
            &raw mut (*device).t10_pr.registration_list,
            offset_of!(raw::t10_pr_registration, pr_reg_list),
        );
        let is_srp = |r: *mut raw::t10_pr_registration| {
            (*(*(*r).pr_reg_nacl).se_tpg).proto_id == raw::SCSI_PROTOCOL_SRP as c_int
        };
        let len = (!spc2 && registrations.clone().all(is_srp)).then(|| {
            let len = registrations.fold(0, |len, r| {
                let descriptor = T::describe(&Registrant {
                    acl: acl_name((*r).pr_reg_nacl),
                    key: (*r).pr_res_key,
                    held: ((*r).pr_res_holder != 0)
                        .then(|| scope_and_type(r))
                        .or(held_by_all),
                    target_port: ((*r).pr_reg_all_tg_pt == 0).then_some((*r).tg_pt_sep_rtpi),
                });
                put(HEADER_LEN + len, descriptor.as_bytes());
                len + size_of_val(&descriptor)
            });
            put(
                0,
                [(*device).t10_pr.pr_generation, len as u32]
                    .map(u32::to_be)
                    .as_bytes(),
            );
            HEADER_LEN + len
        });
        spin_unlock(lock);
        len
    }
}

/// # Safety
///
/// Only LIO calls this, to execute a command that [`intercept`] took over.
unsafe extern "C" fn execute<T: FullStatus>(cmd: *mut raw::se_cmd) -> raw::sense_reason_t {
    // SAFETY: By the function's requirements. Either path completes the command or fails it.
    unsafe {
        let Some(len) = write_list::<T>(cmd) else {
            let original = (*cmd.cast::<Header>()).execute;
            return original.map_or(raw::TCM_UNSUPPORTED_SCSI_OPCODE, |execute| execute(cmd));
        };
        let len = c_int::try_from(len).unwrap_or(c_int::MAX);
        raw::target_complete_cmd_with_length(cmd, raw::SAM_STAT_GOOD as u8, len);
    }
    raw::TCM_NO_SENSE
}
