// SPDX-License-Identifier: GPL-2.0

//! Workarounds for LIO, between its parsing of a command and the submission. Each names the
//! function at fault, and the devices that it applies to.
//!
//! An opcode means what it means to a disk only on a device that LIO emulates. A command for a
//! device that passes commands through is never changed.
//!
//! C header: [`include/target/target_core_fabric.h`](srctree/include/target/target_core_fabric.h)

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    backend::SeDeviceId,
    disk::is_backend,
    fixup::Fixup,
    header::{
        defer_execution,
        Execute,
        Kind, //
    },
    lock::lock_irqsave, //
};
use crate::bindings::{
    kext::sg::{
        copy_from_list,
        Layout,
        SgList, //
    },
    raw,
    scsi::{
        cdb::{
            self,
            BeyondNexus, //
        },
        Direction, //
    }, //
};

/// The reason for which LIO is to fail a command.
pub(super) type SenseReason = raw::sense_reason_t;

/// A command between `target_submit_prep()` and `target_submit()`.
///
/// # Invariants
///
/// `target_submit_prep()` has succeeded for `cmd`, `target_submit()` has not been called, and
/// nothing else uses it. So it keeps its `se_sess`, `se_lun` and `se_dev`, which is `backend`.
pub(super) struct Prepared {
    cmd: *mut raw::se_cmd,
    backend: SeDeviceId,
    opcode: u8,
    /// Whether it is a READ or a WRITE of an emulated disk.
    is_plain_io: bool,
}

/// One field of a prepared command's `se_cmd`, to read or assign at once. There is never a
/// reference to the whole struct, which points into itself.
macro_rules! se_cmd {
    ($this:ident . $field:ident) => {
        // SAFETY: By the type invariants of `Prepared`, `cmd` is valid and nothing else uses it.
        *unsafe { &mut (*$this.cmd).$field }
    };
}

/// Reads a field of a prepared command's device.
macro_rules! device {
    ($this:ident . $($field:ident).+) => {
        // SAFETY: By the type invariants of `Prepared`, `se_dev` is valid. An admin may change the
        // field meanwhile, and any value does.
        unsafe { (&raw const (*(*$this.cmd).se_dev).$($field).+).read_volatile() }
    };
}

impl Prepared {
    /// # Safety
    ///
    /// The type invariants hold for `cmd` while the result exists.
    #[inline]
    pub(super) unsafe fn new(cmd: *mut raw::se_cmd) -> Self {
        // SAFETY: `target_submit_prep()` has set `se_dev` and `t_task_cdb`.
        let (backend, opcode, flags) = unsafe {
            (
                SeDeviceId::of((*cmd).se_dev),
                *(*cmd).t_task_cdb,
                (*cmd).se_cmd_flags,
            )
        };
        let kind = flags & (raw::SCF_SCSI_DATA_CDB | raw::SCF_COMPARE_AND_WRITE);
        // INVARIANT: The caller guarantees them for `cmd`, and `backend` is its `se_dev`.
        Self {
            cmd,
            backend,
            opcode,
            is_plain_io: kind == raw::SCF_SCSI_DATA_CDB && !backend.passes_through,
        }
    }

    /// The same, if it is a READ or a WRITE of an emulated disk. The compiler then knows that.
    #[inline(always)]
    pub(super) fn if_plain_io(mut self) -> Result<Self, Self> {
        if !self.is_plain_io {
            return Err(self);
        }
        (self.is_plain_io, self.backend.passes_through) = (true, false);
        Ok(self)
    }

    #[inline]
    fn cdb(&self) -> &[u8; 16] {
        // SAFETY: `target_cmd_init_cdb()` points `t_task_cdb` to at least 32 initialised bytes. By
        // the type invariants only `self` changes them, which takes `&mut`.
        unsafe { &*(*self.cmd).t_task_cdb.cast() }
    }

    #[inline]
    fn has(&self, flag: u32) -> bool {
        se_cmd!(self.se_cmd_flags) & flag != 0
    }

    #[inline]
    fn is_data_in(&self) -> bool {
        se_cmd!(self.data_direction) == raw::DMA_FROM_DEVICE
    }

    #[inline]
    pub(super) fn is_data_out(&self) -> bool {
        se_cmd!(self.data_direction) == raw::DMA_TO_DEVICE
    }

    #[inline]
    pub(super) fn backend(&self) -> SeDeviceId {
        self.backend
    }

    /// Whether the session's ACL maps the LUN read-only. Unlike with `target_lun_is_rdonly()`, one
    /// that has just been unmapped counts as that.
    #[inline(never)]
    pub(super) fn is_read_only(&self) -> bool {
        let _rcu = kernel::sync::rcu::read_lock();
        // SAFETY: By the type invariants, `cmd` keeps `se_sess`, and so `se_node_acl`. `_rcu` keeps
        // `entry`. `core_disable_device_list_for_node()` clears `lun_access_ro` only after it has
        // unlinked the entry, which the second search detects.
        unsafe {
            let (acl, lun) = ((*(*self.cmd).se_sess).se_node_acl, (*self.cmd).orig_fe_lun);
            let entry = raw::target_nacl_find_deve(acl, lun);
            entry.is_null()
                || (*entry).se_lun != (*self.cmd).se_lun
                || (&raw const (*entry).lun_access_ro).read_volatile()
                || raw::target_nacl_find_deve(acl, lun) != entry
        }
    }

    /// Corrects what LIO has made of a command whose initiator has a buffer of `len` bytes. After
    /// success, `data_length` is no more than that.
    #[inline(always)]
    pub(super) fn check(&mut self, len: u32) -> Result<(), SenseReason> {
        match self.backend.passes_through {
            true => self.check_passed_through()?,
            false => self.check_emulated(len)?,
        }
        // `target_cmd_size_check()`, all devices: a command that needs more than its buffer goes
        // on, so a write without one passes for done. `sbc_check_prot()`, protected disks: with
        // RDPROTECT or WRPROTECT, the length that the CDB implies replaces that of the buffer.
        let overflows = self.has(raw::SCF_OVERFLOW_BIT) && (len > 0 || !self.is_only_a_range());
        match overflows || se_cmd!(self.data_length) > len {
            true => Err(raw::TCM_INVALID_CDB_FIELD),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn check_emulated(&mut self, len: u32) -> Result<(), SenseReason> {
        // The driver has checked this, but the LUN may have led elsewhere then.
        let is_data = self.is_plain_io || self.has(raw::SCF_SCSI_DATA_CDB);
        let is_wrong = match (is_data, self.is_data_in()) {
            (true, is_data_in) => cdb::is_read(self.opcode) != is_data_in,
            (false, is_data_in) => is_data_in && cdb::contradicts_a_disk(self.cdb(), Direction::In),
        };
        if is_wrong && len > 0 {
            return Err(raw::TCM_INVALID_FIELD_IN_COMMAND_IU);
        }

        // `target_handle_task_attr()`, emulated disks: after one ORDERED command it runs all others
        // one at a time, it goes on counting those that were aborted, and in Linux 7.2 its lock is
        // not safe from direct completion. It skips HEAD OF QUEUE, so the driver keeps the order.
        se_cmd!(self.sam_task_attr) = raw::TCM_HEAD_TAG as c_int;

        // `fd_execute_sync_cache()`, emulated disks: with IMMED, it goes on reading the command
        // after it has completed it.
        let is_flush = !is_data && cdb::is_flush(self.opcode);
        if is_flush {
            // SAFETY: By the type invariants `cmd` is ours, and `t_task_cdb` is its own copy.
            unsafe { *(*self.cmd).t_task_cdb.add(1) &= !cdb::IMMED };
        }

        // `transport_lookup_cmd_lun()`, LUN 0 while it is not mapped: `tpg_virt_lun0` lets reads
        // and flushes succeed, so an initiator would take an unfilled buffer for its disk's data.
        // SAFETY: By the type invariants `cmd` keeps `se_sess`, and so `se_tpg`.
        let virt_lun0 = unsafe { (*(*(*self.cmd).se_sess).se_tpg).tpg_virt_lun0 };
        if se_cmd!(self.se_lun) == virt_lun0 && (is_data || is_flush) {
            return Err(raw::TCM_NON_EXISTENT_LUN);
        }

        // `sbc_get_size()`, emulated disks: the product of a 32-bit count of blocks can wrap.
        let count = cdb::long_count(self.cdb());
        if count > 0
            && count
                .checked_mul(device!(self.dev_attrib.block_size))
                .is_none()
        {
            return Err(raw::TCM_INVALID_CDB_FIELD);
        }
        match device!(self.dev_attrib.pi_prot_type) {
            raw::TARGET_DIF_TYPE0_PROT => {
                // Spares `transport_free_pages()` a walk over an empty list.
                if se_cmd!(self.prot_op) == raw::TARGET_PROT_NORMAL {
                    se_cmd!(self.se_cmd_flags) |= raw::SCF_PASSTHROUGH_PROT_SG_TO_MEM_NOALLOC;
                }
                Ok(())
            }
            kind => self.check_protected(kind, len),
        }
    }

    /// `sbc_parse_cdb()`, emulated disks: it counts the blocks that these name as their data, but
    /// they never use a buffer.
    fn is_only_a_range(&self) -> bool {
        !self.backend.passes_through && cdb::names_only_a_range(self.opcode)
    }

    /// For an emulated disk with protection information, on a fabric that carries none.
    #[inline(never)]
    fn check_protected(
        &mut self,
        kind: raw::target_prot_type,
        len: u32,
    ) -> Result<(), SenseReason> {
        let (block_size, tuple) = (
            device!(self.dev_attrib.block_size),
            device!(self.prot_length),
        );

        // `sbc_parse_cdb()`: WRITE (6) leaves the old protection in place, which fails later reads.
        if self.opcode == cdb::WRITE_6 {
            se_cmd!(self.prot_op) = raw::TARGET_PROT_DOUT_INSERT;
            se_cmd!(self.prot_type) = kind;
            let blocks = se_cmd!(self.data_length)
                .checked_div(block_size)
                .unwrap_or(0);
            se_cmd!(self.prot_length) = blocks.saturating_mul(tuple as u32);
            se_cmd!(self.reftag_seed) = match kind {
                raw::TARGET_DIF_TYPE3_PROT => u32::MAX,
                _ => se_cmd!(self.t_task_lba) as u32,
            };
        }

        // `sbc_check_prot()`: where the length of the CDB has replaced that of a longer buffer,
        // nobody notices the difference.
        let is_pass = matches!(
            se_cmd!(self.prot_op),
            raw::TARGET_PROT_DIN_PASS | raw::TARGET_PROT_DOUT_PASS
        );
        if is_pass && se_cmd!(self.data_length) < len {
            if !self.is_data_in() {
                return Err(raw::TCM_INVALID_FIELD_IN_COMMAND_IU);
            }
            se_cmd!(self.se_cmd_flags) |= raw::SCF_UNDERFLOW_BIT;
            se_cmd!(self.residual_count) = len - se_cmd!(self.data_length);
        }

        // `sbc_set_prot_op_checks()`: it expects protection from the fabric, and stores zeroes.
        if se_cmd!(self.prot_op) == raw::TARGET_PROT_DOUT_PASS && se_cmd!(self.prot_checks) == 0 {
            se_cmd!(self.prot_op) = raw::TARGET_PROT_DOUT_INSERT;
        }

        // `transport_generic_new_cmd()`: for no blocks it makes an empty list, and then walks it.
        if se_cmd!(self.data_length) == 0 {
            se_cmd!(self.prot_op) = raw::TARGET_PROT_NORMAL;
            se_cmd!(self.prot_type) = raw::TARGET_DIF_TYPE0_PROT;
            se_cmd!(self.prot_length) = 0;
        }
        Ok(())
    }

    #[inline(never)]
    fn check_passed_through(&mut self) -> Result<(), SenseReason> {
        // `pscsi_complete_cmd()`, read-only LUNs: it calls `vmap()` in interrupt context for a mode
        // page buffer of more than one page.
        let is_mode_sense = cdb::write_protect_offset(self.opcode).is_some();
        if is_mode_sense && self.is_data_in() && self.is_read_only() {
            // SAFETY: By the type invariants `cmd` is ours, and this only lowers `data_length`.
            unsafe { raw::target_set_cmd_data_length(self.cmd, PAGE_SIZE as c_int) };
        }
        Ok(())
    }

    /// Refuses what LIO gets wrong for a dynamic ACL, on any device.
    ///
    /// The ACL has only the LUNs that its initiator has used, whether or not they are still mapped,
    /// so EXTENDED COPY cannot go by it. `__core_scsi3_alloc_registration()` passes it over for
    /// ALL_TG_PT, no TransportID can name it, and APTPL would keep it for ever.
    ///
    /// # Safety
    ///
    /// `list` describes the command's buffer.
    #[inline(never)]
    pub(super) unsafe fn check_for_dynamic_acl(&self, list: SgList) -> Result<(), SenseReason> {
        let read_list = || {
            let mut bytes = [0; cdb::PR_LIST_LEN];
            // SAFETY: The caller guarantees that `list` describes the command's buffer.
            unsafe { copy_from_list(list.first, list.entries, 0, &mut bytes) };
            bytes
        };
        match BeyondNexus::of(self.cdb(), read_list) {
            None => Ok(()),
            Some(BeyondNexus::Opcode) => Err(raw::TCM_UNSUPPORTED_SCSI_OPCODE),
            Some(BeyondNexus::Cdb) => Err(raw::TCM_INVALID_CDB_FIELD),
            Some(BeyondNexus::ParameterList) => Err(raw::TCM_INVALID_PARAMETER_LIST),
        }
    }

    /// How many bytes of a buffer of `len` the command's list has to have.
    ///
    /// `spc_emulate_request_sense()` and `target_rcr_operating_parameters()`, emulated disks: they
    /// take an empty list for a lack of memory.
    #[inline]
    pub(super) fn list_len(&self, len: u32) -> u32 {
        let data_length = se_cmd!(self.data_length);
        match data_length {
            0 if !self.is_plain_io && !self.has(raw::SCF_SCSI_DATA_CDB) && self.is_data_in() => {
                len.min(1)
            }
            _ => data_length,
        }
    }

    /// Whether it is longer than a page, and its backend takes entries of many pages. LIO's code for
    /// protection information goes a page at a time.
    #[inline(always)]
    pub(super) fn gains_from_chunks(&self) -> bool {
        se_cmd!(self.data_length) as usize > PAGE_SIZE
            && self.is_plain_io
            && device!(self.dev_attrib.pi_prot_type) == raw::TARGET_DIF_TYPE0_PROT
    }

    /// Whether the backend can work on `list` as it is.
    ///
    /// `pscsi_map_sg()`, `transport_kmap_data_sg()` and `compare_and_write_callback()`, all
    /// devices: they take each entry to lie within a page. Plain reads and writes of an emulated
    /// disk do not, but a disk may want its blocks aligned.
    ///
    /// # Safety
    ///
    /// `list` comes from `Segments::segments`, and is still valid.
    #[inline]
    pub(super) unsafe fn can_use(&self, list: SgList) -> bool {
        match list.layout {
            Layout::Pages => return true,
            Layout::Chunks => return self.is_plain_io,
            Layout::Contiguous => (),
        }
        // SAFETY: The caller guarantees that `list` is valid, and `Layout::Contiguous` has one entry.
        let offset = unsafe { (*list.first).offset };
        self.is_plain_io && offset & device!(self.dev_attrib.hw_block_size).wrapping_sub(1) == 0
    }

    /// Gives LIO `list`, and zeroes what the command may return or read of it without filling it.
    ///
    /// # Safety
    ///
    /// [`Prepared::can_use`] holds for `list`, which has at least `data_length` bytes and stays
    /// valid until the command is released.
    #[inline(always)]
    pub(super) unsafe fn set_list(&mut self, list: SgList) {
        if !self.is_plain_io && list.entries > 0 {
            // SAFETY: The caller's guarantees and this condition are what `zero_pages` requires.
            unsafe { self.zero_pages(list) }
        }
        se_cmd!(self.t_data_sg) = list.first;
        se_cmd!(self.t_data_nents) = list.entries;
        se_cmd!(self.se_cmd_flags) |= raw::SCF_PASSTHROUGH_SG_TO_MEM_NOALLOC;
    }

    /// # Safety
    ///
    /// `list` is as [`Prepared::set_list`] requires and not empty, and `is_plain_io` is false.
    #[cold]
    unsafe fn zero_pages(&mut self, list: SgList) {
        if self.is_data_in() {
            // `__target_submit()`, all devices: emulated commands count on zeroes, but it clears
            // only the first entry. A real device may report bytes that it has not written.
            let len = se_cmd!(self.data_length) as usize;
            // SAFETY: The caller guarantees that `list` is valid, and has `data_length` bytes.
            unsafe { raw::sg_zero_buffer(list.first, list.entries, len, 0) };
        } else if !self.has(raw::SCF_SCSI_DATA_CDB) {
            // `target_emulate_set_target_port_groups()` and `pscsi_complete_cmd()`, all devices:
            // they read past the end of a short parameter list.
            // SAFETY: Without `is_plain_io`, `can_use` means `Layout::Pages`: the page is ours.
            unsafe {
                let last = raw::sg_last(list.first, list.entries);
                let len = (*last).length as usize;
                raw::sg_virt(last)
                    .byte_add(len)
                    .cast::<u8>()
                    .write_bytes(0, PAGE_SIZE - len);
            }
        }
    }

    /// Has LIO call [`defer_execution`] in place of the backend, whose function is returned. Commands
    /// that LIO answers from memory are left alone.
    ///
    /// # Safety
    ///
    /// Before the command is submitted, the caller stores the result in its [`Header::execution`].
    ///
    /// [`Header::execution`]: super::header::Header::execution
    #[inline(always)]
    pub(super) unsafe fn intercept(&mut self) -> Option<Execute> {
        let is_from_memory = !self.is_plain_io
            && !self.has(raw::SCF_SCSI_DATA_CDB)
            && (self.opcode == cdb::REPORT_LUNS
                || cdb::is_query(self.opcode) && !self.backend.passes_through);
        let backend = se_cmd!(self.execute_cmd).filter(|_| !is_from_memory)?;
        se_cmd!(self.execute_cmd) = Some(defer_execution);
        Some(backend)
    }

    /// `compare_and_write_callback()`, emulated disks: for a command that fails, it warns and
    /// releases a semaphore that it may not have. So the callback is taken out.
    #[inline]
    pub(super) fn drop_stage_callback(&mut self) {
        se_cmd!(self.transport_complete_callback) = None;
    }

    /// How the command is executed, and what has to be corrected in its answer.
    #[inline(always)]
    pub(super) fn classify(&self, is_shared_ro: bool) -> (Kind, Fixup) {
        match self.is_plain_io {
            true => (Kind::Plain, Fixup::None),
            false => self.classify_other(is_shared_ro),
        }
    }

    #[inline(never)]
    fn classify_other(&self, is_shared_ro: bool) -> (Kind, Fixup) {
        let emulates_pr =
            u32::from(device!(self.transport_flags)) & raw::TRANSPORT_FLAG_PASSTHROUGH_PGR == 0;
        let is_pscsi = self.backend.passes_through
            // SAFETY: By the type invariants, `cmd` keeps `se_dev`.
            && unsafe { is_backend((*self.cmd).se_dev, c"pscsi") };
        let kind = match cdb::pr_out_action(self.cdb()) {
            Some(cdb::PREEMPT_AND_ABORT) if emulates_pr => Kind::Preempt,
            Some(_) if emulates_pr => Kind::ReserveOut,
            // `target_get_pr_transport_id()`, devices whose reservations LIO emulates: it makes the
            // TransportID out of an ACL's name and knows few spellings, and a fabric has no say.
            _ if cdb::asks_for_full_status(self.cdb()) && emulates_pr => Kind::FullStatus,
            _ if self.has(raw::SCF_COMPARE_AND_WRITE) => Kind::CompareAndWrite,
            _ if is_pscsi && self.is_data_in() => Kind::DeviceRead,
            _ => Kind::Plain,
        };
        let fixup = match cdb::write_protect_offset(self.opcode) {
            Some(offset) if is_shared_ro => Fixup::WriteProtect { offset },
            _ if kind == Kind::DeviceRead => Fixup::DeviceRead,
            _ if cdb::asks_for_block_limits(self.cdb()) && !self.backend.passes_through => {
                let room = se_cmd!(self.data_length);
                Fixup::BlockLimits { room }
            }
            _ => Fixup::None,
        };
        (kind, fixup)
    }
}

/// `core_tmr_lun_reset()`, devices whose reservations LIO emulates: PREEMPT AND ABORT waits for
/// `lun_reset_mutex`, while a LUN RESET that holds it waits for the command. This keeps task
/// management from aborting `cmd`, and returns false if it already has.
///
/// # Safety
///
/// `cmd` is a command that is about to be executed.
#[cold]
pub(super) unsafe fn forbid_abort(cmd: *mut raw::se_cmd) -> bool {
    // SAFETY: The caller keeps `cmd`, and `t_state_lock` protects `transport_state`. The flag makes
    // `__target_check_io_state()` pass over the command, and has no other effect.
    unsafe {
        let _guard = lock_irqsave(&raw mut (*cmd).t_state_lock);
        (*cmd).transport_state |= raw::CMD_T_FABRIC_STOP;
        (*cmd).transport_state & raw::CMD_T_ABORTED == 0
    }
}

/// `target_fabric_make_nodeacl()`, no device: it frees an ACL that the fabric refuses, but not the
/// copy that configfs made of a long name.
///
/// # Safety
///
/// The caller is the `fabric_init_nodeacl` operation for `acl`.
pub(super) unsafe fn free_acl_name(acl: *mut raw::se_node_acl) {
    // SAFETY: `target_fabric_make_nodeacl()` has initialised `acl_group`, which is not linked yet.
    unsafe { raw::config_item_set_name(&raw mut (*acl).acl_group.cg_item, c"-".as_char_ptr()) };
}

/// `core_tpg_del_initiator_node_acl()`, no device: a removal that begins while a session is being
/// set up does not close that session, but waits for it. So a new session has to look.
///
/// # Safety
///
/// `tpg` is registered.
pub(super) unsafe fn acl_is_going(tpg: *mut raw::se_portal_group, acl: &CStr) -> bool {
    // SAFETY: The caller guarantees that `tpg` is registered, and `acl` is a C string.
    !unsafe { raw::target_tpg_has_node_acl(tpg, acl.as_char_ptr()) }
}
