// SPDX-License-Identifier: GPL-2.0

//! Workarounds for LIO, between its parsing of a command and the submission. Each names the function
//! at fault, and the devices that it applies to.
//!
//! An opcode means what it means to a disk only on a device that LIO emulates. A command for a
//! device that passes commands through is never changed.

use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

use super::{
    backend::DeviceId,
    disk::is_backend,
    fixup::Fixup,
    header::Kind,
    lock::lock_irqsave,
    task::Direction, //
};
use crate::bindings::{
    kext::sg::{
        copy_from_list,
        Layout,
        SgList, //
    },
    raw, //
};

/// The reason for which LIO is to fail a command.
pub(super) type SenseReason = raw::sense_reason_t;

/// A command between `target_submit_prep()` and `target_submit()`.
///
/// # Invariants
///
/// The former has succeeded for `cmd`, the latter has not been called, and nothing else uses it.
/// So it holds on to its session and its device, which is `backend`.
pub(super) struct Prepared {
    cmd: *mut raw::se_cmd,
    backend: DeviceId,
    opcode: u32,
}

/// Reads a field of a prepared command's device.
macro_rules! device {
    ($this:ident . $($field:ident).+) => {
        // SAFETY: By the invariants. An admin may change the field meanwhile, and any value does.
        unsafe { (&raw const (*(*$this.cmd).se_dev).$($field).+).read_volatile() }
    };
}

impl Prepared {
    /// # Safety
    ///
    /// The invariants hold for `cmd` while the result exists.
    #[inline]
    pub(super) unsafe fn new(cmd: *mut raw::se_cmd) -> Self {
        // SAFETY: A prepared command has a device and a CDB.
        let (backend, opcode) = unsafe { (DeviceId::of((*cmd).se_dev), *(*cmd).t_task_cdb) };
        // INVARIANT: By the function's requirements.
        Self {
            cmd,
            backend,
            opcode: opcode.into(),
        }
    }

    #[inline]
    pub(super) fn raw(&mut self) -> &mut raw::se_cmd {
        // SAFETY: By the invariants.
        unsafe { &mut *self.cmd }
    }

    #[inline]
    fn cdb(&mut self) -> &mut [u8; 16] {
        // SAFETY: By the invariants. LIO's copy has at least 32 initialised bytes.
        unsafe { &mut *(*self.cmd).t_task_cdb.cast() }
    }

    #[inline]
    fn has(&mut self, flag: u32) -> bool {
        self.raw().se_cmd_flags & flag != 0
    }

    #[inline]
    fn is_data_in(&mut self) -> bool {
        self.raw().data_direction == raw::DMA_FROM_DEVICE
    }

    #[inline]
    pub(super) fn backend(&self) -> DeviceId {
        self.backend
    }

    /// Whether the session's ACL maps the LUN read-only. Unlike with `target_lun_is_rdonly()`, one
    /// that has just been unmapped counts as that.
    #[inline(never)]
    pub(super) fn is_read_only(&self) -> bool {
        let _rcu = kernel::sync::rcu::read_lock();
        // SAFETY: By the type invariants the command keeps its session, and that its ACL. The entry
        // is freed after a grace period. `core_disable_device_list_for_node()` clears the flag only
        // after it has unlinked the entry, so the second search tells.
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
        match overflows || self.raw().data_length > len {
            true => Err(raw::TCM_INVALID_CDB_FIELD),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn check_emulated(&mut self, len: u32) -> Result<(), SenseReason> {
        // The owner has checked this, but the LUN may have led elsewhere then.
        let is_data = self.has(raw::SCF_SCSI_DATA_CDB);
        let is_wrong = match (is_data, self.is_data_in()) {
            // Of LIO's data commands, just the READs end in these bits.
            (true, is_data_in) => (self.opcode & 0x1f == raw::READ_6) != is_data_in,
            (false, is_data_in) => is_data_in && contradicts_a_disk(self.cdb(), Direction::In),
        };
        if is_wrong && len > 0 {
            return Err(raw::TCM_INVALID_FIELD_IN_COMMAND_IU);
        }

        // `target_handle_task_attr()`, emulated disks: after one ORDERED command it runs all others one
        // at a time, it goes on counting those that were aborted, and in Linux 7.2 its lock is not safe
        // from direct completion. It leaves HEAD OF QUEUE alone, so the session's owner keeps the order.
        self.raw().sam_task_attr = raw::TCM_HEAD_TAG as c_int;

        // `fd_execute_sync_cache()`, emulated disks: with IMMED, it goes on reading the command
        // after it has completed it.
        let is_flush = !is_data && self.is_flush();
        if is_flush {
            const IMMED: u8 = 0x02;
            self.cdb()[1] &= !IMMED;
        }

        // `transport_lookup_cmd_lun()`, LUN 0 while it is not mapped: its stand-in reports success
        // for reads and flushes, so an initiator would take an unfilled buffer for its disk's data.
        // SAFETY: A session keeps its group, whose virtual LUN never changes.
        let virt_lun0 = unsafe { (*(*(*self.cmd).se_sess).se_tpg).tpg_virt_lun0 };
        if self.raw().se_lun == virt_lun0 && (is_data || is_flush) {
            return Err(raw::TCM_NON_EXISTENT_LUN);
        }

        // `sbc_get_size()`, emulated disks: the product of a 32-bit count of blocks can wrap.
        if self.opcode >= raw::READ_16
            && self
                .long_count()
                .checked_mul(device!(self.dev_attrib.block_size))
                .is_none()
        {
            return Err(raw::TCM_INVALID_CDB_FIELD);
        }
        match device!(self.dev_attrib.pi_prot_type) {
            raw::TARGET_DIF_TYPE0_PROT => Ok(()),
            kind => self.check_protected(kind, len),
        }
    }

    /// The number of blocks that a read or a write of 12 or 16 bytes names, or else zero.
    #[inline]
    fn long_count(&mut self) -> u32 {
        let count = match (self.opcode, &*self.cdb()) {
            (raw::READ_12 | raw::WRITE_12, &[.., a, b, c, d, _, _, _, _, _, _])
            | (
                raw::READ_16 | raw::WRITE_16 | raw::WRITE_VERIFY_16 | raw::WRITE_ATOMIC_16,
                &[.., a, b, c, d, _, _],
            ) => [a, b, c, d],
            _ => [0; 4],
        };
        u32::from_be_bytes(count)
    }

    #[inline]
    fn is_flush(&self) -> bool {
        matches!(
            self.opcode,
            raw::SYNCHRONIZE_CACHE | raw::SYNCHRONIZE_CACHE_16
        )
    }

    /// `sbc_parse_cdb()`, emulated disks: it counts the blocks that these name as their data, but
    /// they never use a buffer.
    fn is_only_a_range(&self) -> bool {
        !self.backend.passes_through
            && (self.is_flush() || matches!(self.opcode, raw::VERIFY | raw::VERIFY_16))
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
        let (opcode, is_data_in) = (self.opcode, self.is_data_in());
        let cmd = self.raw();

        // `sbc_parse_cdb()`: WRITE (6) leaves the old protection in place, which fails later reads.
        if opcode == raw::WRITE_6 {
            (cmd.prot_op, cmd.prot_type) = (raw::TARGET_PROT_DOUT_INSERT, kind);
            let blocks = cmd.data_length.checked_div(block_size).unwrap_or(0);
            cmd.prot_length = blocks.saturating_mul(tuple as u32);
            cmd.reftag_seed = match kind {
                raw::TARGET_DIF_TYPE3_PROT => u32::MAX,
                _ => cmd.t_task_lba as u32,
            };
        }

        // `sbc_check_prot()`: where the length of the CDB has replaced that of a longer buffer,
        // nobody notices the difference.
        let is_pass = matches!(
            cmd.prot_op,
            raw::TARGET_PROT_DIN_PASS | raw::TARGET_PROT_DOUT_PASS
        );
        if is_pass && cmd.data_length < len {
            if !is_data_in {
                return Err(raw::TCM_INVALID_FIELD_IN_COMMAND_IU);
            }
            cmd.se_cmd_flags |= raw::SCF_UNDERFLOW_BIT;
            cmd.residual_count = len - cmd.data_length;
        }

        // `sbc_set_prot_op_checks()`: it expects protection from the fabric, and stores zeroes.
        if cmd.prot_op == raw::TARGET_PROT_DOUT_PASS && cmd.prot_checks == 0 {
            cmd.prot_op = raw::TARGET_PROT_DOUT_INSERT;
        }

        // `transport_generic_new_cmd()`: for no blocks it makes an empty list, and then walks it.
        if cmd.data_length == 0 {
            (cmd.prot_op, cmd.prot_type) = (raw::TARGET_PROT_NORMAL, raw::TARGET_DIF_TYPE0_PROT);
            cmd.prot_length = 0;
        }
        Ok(())
    }

    #[inline(never)]
    fn check_passed_through(&mut self) -> Result<(), SenseReason> {
        // `pscsi_complete_cmd()`, read-only LUNs: it calls `vmap()` in interrupt context for a mode
        // page buffer of more than one page.
        let is_mode_sense = matches!(self.opcode, raw::MODE_SENSE | raw::MODE_SENSE_10);
        if is_mode_sense && self.is_data_in() && self.is_read_only() {
            // SAFETY: By the invariants. It only ever shortens the command.
            unsafe { raw::target_set_cmd_data_length(self.cmd, PAGE_SIZE as c_int) };
        }
        Ok(())
    }

    /// Refuses what LIO gets wrong for a dynamic ACL, on any device.
    ///
    /// The ACL has only the LUNs that the member has used, whether or not they are still mapped, so
    /// EXTENDED COPY cannot go by it. `__core_scsi3_alloc_registration()` passes it over for
    /// ALL_TG_PT, no TransportID can name it, and APTPL would keep it for ever.
    ///
    /// # Safety
    ///
    /// `list` is the command's.
    #[inline(never)]
    pub(super) unsafe fn check_for_member(&mut self, list: SgList) -> Result<(), SenseReason> {
        const REGISTER: u8 = 0x00;
        const REGISTER_AND_IGNORE: u8 = 0x06;
        const REGISTER_AND_MOVE: u8 = 0x07;
        /// SPEC_I_PT, ALL_TG_PT and APTPL, and their place in the parameter list.
        const FLAGS: (u8, usize) = (0x0d, 20);

        match (self.opcode, self.cdb()[1] & 0x1f) {
            (raw::EXTENDED_COPY, _) => Err(raw::TCM_UNSUPPORTED_SCSI_OPCODE),
            (raw::PERSISTENT_RESERVE_OUT, REGISTER_AND_MOVE) => Err(raw::TCM_INVALID_CDB_FIELD),
            (raw::PERSISTENT_RESERVE_OUT, REGISTER | REGISTER_AND_IGNORE) => {
                let mut flags = [0];
                // SAFETY: By the function's requirements, `list` is that of the command's buffer.
                unsafe { copy_from_list(list.first, list.entries, FLAGS.1, &mut flags) };
                match flags[0] & FLAGS.0 {
                    0 => Ok(()),
                    _ => Err(raw::TCM_INVALID_PARAMETER_LIST),
                }
            }
            _ => Ok(()),
        }
    }

    /// How many bytes of a buffer of `len` the command's list has to have.
    ///
    /// `spc_emulate_request_sense()` and `target_rcr_operating_parameters()`, emulated disks: they
    /// take an empty list for a lack of memory.
    #[inline]
    pub(super) fn list_len(&mut self, len: u32) -> u32 {
        let data_length = self.raw().data_length;
        match data_length {
            0 if !self.has(raw::SCF_SCSI_DATA_CDB) && self.is_data_in() => len.min(1),
            _ => data_length,
        }
    }

    /// Whether the backend can work on `list` as it is.
    ///
    /// `pscsi_map_sg()`, `transport_kmap_data_sg()` and `compare_and_write_callback()`, all
    /// devices: they take each entry to lie within a page. Plain reads and writes of an emulated
    /// disk do not, but a disk may want its blocks aligned.
    #[inline]
    pub(super) fn can_use(&mut self, list: SgList) -> bool {
        if list.layout == Layout::Pages {
            return true;
        }
        // SAFETY: A contiguous list has one entry.
        let offset = unsafe { (*list.first).offset };
        self.is_plain_io() && offset & device!(self.dev_attrib.hw_block_size).wrapping_sub(1) == 0
    }

    #[inline]
    fn is_plain_io(&mut self) -> bool {
        let kind = self.raw().se_cmd_flags & (raw::SCF_SCSI_DATA_CDB | raw::SCF_COMPARE_AND_WRITE);
        kind == raw::SCF_SCSI_DATA_CDB && !self.backend.passes_through
    }

    /// Clears what the command may show or use of `list` without having filled it.
    ///
    /// # Safety
    ///
    /// `list` is the command's, for at least `data_length` bytes, and [`Prepared::can_use`] it.
    #[inline(always)]
    pub(super) unsafe fn zero_unfilled(&mut self, list: SgList) {
        if !self.is_plain_io() && list.entries > 0 {
            // SAFETY: By the function's requirements.
            unsafe { self.zero_pages(list) }
        }
    }

    /// # Safety
    ///
    /// As for [`Prepared::zero_unfilled`]. The command is not plain I/O, and the list not empty.
    #[cold]
    unsafe fn zero_pages(&mut self, list: SgList) {
        if self.is_data_in() {
            // `__target_submit()`, all devices: emulated commands count on zeroes, but it clears
            // only the first entry. A real device may report bytes that it has not written.
            let len = self.raw().data_length as usize;
            // SAFETY: By the function's requirements.
            unsafe { raw::sg_zero_buffer(list.first, list.entries, len, 0) };
        } else if !self.has(raw::SCF_SCSI_DATA_CDB) {
            // `target_emulate_set_target_port_groups()` and `pscsi_complete_cmd()`, all devices:
            // they read past the end of a short parameter list.
            // SAFETY: The list is of whole pages, since the command is not plain I/O.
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

    /// Whether LIO answers the command from memory, without the backend.
    #[inline]
    pub(super) fn is_answered_from_memory(&mut self) -> bool {
        if self.has(raw::SCF_SCSI_DATA_CDB) {
            return false;
        }
        match self.opcode {
            raw::REPORT_LUNS => true,
            raw::TEST_UNIT_READY
            | raw::REQUEST_SENSE
            | raw::INQUIRY
            | raw::MODE_SENSE
            | raw::MODE_SENSE_10
            | raw::READ_CAPACITY
            | raw::SERVICE_ACTION_IN_16
            | raw::MAINTENANCE_IN => !self.backend.passes_through,
            _ => false,
        }
    }

    /// `compare_and_write_callback()`, emulated disks: for a command that fails, it warns and releases
    /// a semaphore that it may not have. So the callback is taken out.
    #[inline]
    pub(super) fn drop_stage_callback(&mut self) {
        self.raw().transport_complete_callback = None;
    }

    /// How the command is executed, and what has to be corrected in its answer.
    #[inline(always)]
    pub(super) fn classify(&mut self, is_read_only_member: bool) -> (Kind, Fixup) {
        match self.is_plain_io() {
            true => (Kind::Plain, Fixup::None),
            false => self.classify_other(is_read_only_member),
        }
    }

    #[inline(never)]
    fn classify_other(&mut self, is_read_only_member: bool) -> (Kind, Fixup) {
        const READ_FULL_STATUS: u8 = 0x03;
        const PREEMPT_AND_ABORT: u8 = 0x05;
        const EVPD: u8 = 0x01;
        const BLOCK_LIMITS: u8 = 0xb0;

        let [_, flags, page, ..] = *self.cdb();
        let emulates_pr =
            u32::from(device!(self.transport_flags)) & raw::TRANSPORT_FLAG_PASSTHROUGH_PGR == 0;
        let is_pscsi = self.backend.passes_through
            // SAFETY: By the type invariants, the command keeps its device.
            && unsafe { is_backend((*self.cmd).se_dev, c"pscsi") };
        let opcode = self.opcode;
        let kind = match opcode {
            // `target_get_pr_transport_id()`, devices whose reservations LIO emulates: it makes the
            // TransportID out of an ACL's name and knows few spellings, and a fabric has no say.
            raw::PERSISTENT_RESERVE_IN if flags & 0x1f == READ_FULL_STATUS && emulates_pr => {
                Kind::FullStatus
            }
            raw::PERSISTENT_RESERVE_OUT if flags & 0x1f == PREEMPT_AND_ABORT && emulates_pr => {
                Kind::Preempt
            }
            raw::PERSISTENT_RESERVE_OUT if emulates_pr => Kind::ReserveOut,
            _ if self.has(raw::SCF_COMPARE_AND_WRITE) => Kind::CompareAndWrite,
            _ if is_pscsi && self.is_data_in() => Kind::DeviceRead,
            _ => Kind::Plain,
        };
        let fixup = match opcode {
            raw::MODE_SENSE if is_read_only_member => Fixup::WriteProtect { offset: 2 },
            raw::MODE_SENSE_10 if is_read_only_member => Fixup::WriteProtect { offset: 3 },
            _ if kind == Kind::DeviceRead => Fixup::DeviceRead,
            raw::INQUIRY
                if flags & EVPD != 0 && page == BLOCK_LIMITS && !self.backend.passes_through =>
            {
                let room = self.raw().data_length;
                Fixup::BlockLimits { room }
            }
            _ => Fixup::None,
        };
        (kind, fixup)
    }
}

/// Whether a buffer in `direction` would make `cdb` do harm to a disk.
///
/// `sbc_execute_rw()` and `transport_lookup_cmd_lun()`, emulated disks: they take the fabric's word
/// for the direction. So a READ with a data-out buffer writes, and a WRITE SAME with a data-in
/// buffer gets past the write protection of a LUN.
#[inline]
pub(super) fn contradicts_a_disk(cdb: &[u8], direction: Direction) -> bool {
    let opcode = match *cdb {
        [opcode, _, _, _, _, _, _, _, high, low, ..]
            if u32::from(opcode) == raw::VARIABLE_LENGTH_CMD =>
        {
            return match u16::from_be_bytes([high, low]).into() {
                raw::READ_32 => direction == Direction::Out,
                raw::WRITE_32 | raw::WRITE_SAME_32 => direction == Direction::In,
                _ => false,
            }
        }
        [opcode, ..] => opcode.into(),
        [] => return false,
    };
    match opcode {
        raw::READ_6 | raw::READ_10 | raw::READ_12 | raw::READ_16 => direction == Direction::Out,
        raw::WRITE_6
        | raw::WRITE_10
        | raw::WRITE_12
        | raw::WRITE_16
        | raw::WRITE_ATOMIC_16
        | raw::WRITE_VERIFY
        | raw::WRITE_VERIFY_16
        | raw::COMPARE_AND_WRITE
        | raw::WRITE_SAME
        | raw::WRITE_SAME_16
        | raw::UNMAP
        | raw::EXTENDED_COPY => direction == Direction::In,
        _ => false,
    }
}

/// `core_tmr_lun_reset()`, devices whose reservations LIO emulates: PREEMPT AND ABORT waits for
/// `lun_reset_mutex`, while a LUN RESET that holds it waits for the command. This keeps task management
/// from aborting `cmd`, and returns false if it already has.
///
/// # Safety
///
/// `cmd` is a command that is about to be executed.
#[cold]
pub(super) unsafe fn forbid_abort(cmd: *mut raw::se_cmd) -> bool {
    // SAFETY: `t_state_lock` protects `transport_state`. The flag makes `__target_check_io_state()` pass
    // over the command, and means nothing else without `transport_wait_for_tasks()`.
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
    // SAFETY: The item is initialised, and nobody else can see it yet.
    unsafe { raw::config_item_set_name(&raw mut (*acl).acl_group.cg_item, c"-".as_char_ptr()) };
}

/// `core_tpg_del_initiator_node_acl()`, no device: a removal that begins while a session is being
/// set up does not close that session, but waits for it. So a new session has to look.
///
/// # Safety
///
/// `tpg` is registered.
pub(super) unsafe fn acl_is_going(tpg: *mut raw::se_portal_group, acl: &CStr) -> bool {
    // SAFETY: By the function's requirements.
    !unsafe { raw::target_tpg_has_node_acl(tpg, acl.as_char_ptr()) }
}
