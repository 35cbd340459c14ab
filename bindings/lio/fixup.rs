// SPDX-License-Identifier: GPL-2.0

//! Workarounds for LIO that correct the answer to a command with data-in.
//!
//! C header: [`include/target/target_core_backend.h`](srctree/include/target/target_core_backend.h)

use super::task::Outcome;
use crate::bindings::{
    kext::sg::copy_from_list,
    raw,
    scsi::{
        may_have_data,
        Residual, //
    }, //
};

/// What is wrong with LIO's answer.
#[derive(Clone, Copy)]
pub(super) enum Fixup {
    None,
    /// `spc_emulate_evpd_b0()`, emulated disks: it gives a thin disk a Block Limits page of 40
    /// bytes. SBC has 60, and Linux sends no UNMAP after fewer. The buffer has `room` bytes.
    BlockLimits {
        room: u32,
    },
    /// `spc_emulate_modesense()` and `pscsi_complete_cmd()`, a `DynamicSession`: they take the WP
    /// bit, which is in the byte at `offset`, from the dynamic ACL.
    WriteProtect {
        offset: u8,
    },
    /// `pscsi_complete_cmd()`, pSCSI: with CHECK CONDITION it keeps the data only of a tape's short
    /// record. So it is told to keep all data, and this drops it unless `may_have_data` holds.
    DeviceRead,
}

/// # Safety
///
/// The caller is the `queue_data_in` operation for `cmd`. Its list has `room` bytes for
/// [`Fixup::BlockLimits`], and those that LIO has not written are zero.
#[cold]
pub(super) unsafe fn apply_fixup(cmd: *mut raw::se_cmd, fixup: Fixup) -> Outcome {
    const HEADER_LEN: u32 = 4;
    const THIN_LEN: u8 = 40;
    const FULL_LEN: u8 = 60;
    const WP: u8 = 0x80;

    // SAFETY: The caller is `queue_data_in` for `cmd`, which still has `t_data_sg`.
    let (list, entries, len) =
        unsafe { ((*cmd).t_data_sg, (*cmd).t_data_nents, (*cmd).data_length) };
    // SAFETY: The caller keeps `cmd`, whose `sense_buffer` is the `sense` of its `Header`.
    let (status, sense) = unsafe {
        let len = (*cmd)
            .scsi_sense_length
            .min(raw::TRANSPORT_SENSE_BUFFER as u16);
        let sense = core::slice::from_raw_parts((*cmd).sense_buffer.cast(), len.into());
        (raw::sam_status::from((*cmd).scsi_status), sense)
    };
    if status != raw::SAM_STAT_GOOD && !may_have_data(sense) {
        return Outcome::Status;
    }
    // Returns whether `change` had a new value for the byte at `offset`.
    let patch = |offset: u8, change: fn(u8) -> Option<u8>| {
        let mut old = [0];
        // SAFETY: `list` is the command's, is initialised, and bounds both copies.
        unsafe {
            if u32::from(offset) >= len
                || copy_from_list(list, entries, offset.into(), &mut old) == 0
            {
                return false;
            }
            change(old[0]).is_some_and(|new| {
                raw::sg_pcopy_from_buffer(list, entries, (&raw const new).cast(), 1, offset.into())
                    == 1
            })
        }
    };
    match fixup {
        Fixup::BlockLimits { room } if patch(3, |old| (old == THIN_LEN).then_some(FULL_LEN)) => {
            let full = room.min(HEADER_LEN + u32::from(FULL_LEN));
            // SAFETY: `cmd` is the caller's. `target_set_cmd_data_length()` has moved the
            // difference from `data_length` to `residual_count`.
            unsafe {
                (*cmd).residual_count = (*cmd)
                    .residual_count
                    .saturating_sub(full.saturating_sub(len));
                if (*cmd).residual_count == 0 {
                    (*cmd).se_cmd_flags &= !raw::SCF_UNDERFLOW_BIT;
                }
            }
            return Outcome::DataIn(full);
        }
        Fixup::WriteProtect { offset } => _ = patch(offset, |old| Some(old | WP)),
        _ => (),
    }
    Outcome::DataIn(len)
}

/// The residual of a command that has ended with a status only, if LIO has lost it.
///
/// `tcmu_handle_completion()`, target_core_user: with CHECK CONDITION it drops the data, unless the
/// handler gives a length, and reports no residual.
///
/// # Safety
///
/// `cmd` is valid, and LIO has released it.
#[cold]
pub(super) unsafe fn lost_residual(cmd: *const raw::se_cmd, sense: &[u8]) -> Option<Residual> {
    // SAFETY: The caller guarantees that `cmd` is valid, and that nothing changes it.
    unsafe {
        let is_from_device = (*cmd).se_cmd_flags & raw::SCF_TRANSPORT_TASK_SENSE != 0;
        (is_from_device && may_have_data(sense) && (*cmd).data_direction == raw::DMA_FROM_DEVICE)
            .then(|| Residual::Underflow((*cmd).data_length.saturating_add((*cmd).residual_count)))
    }
}
