// SPDX-License-Identifier: GPL-2.0

//! Commands that the driver gives to a backend itself, on behalf of an initiator's.
//!
//! LIO answers a command as soon as its backend has, and hides the result of one that was aborted.
//! An internal command is in no task set, and its result goes to the driver, which can then repeat
//! it or follow it with another before it completes the initiator's.
//!
//! C header: [`include/target/target_core_backend.h`](srctree/include/target/target_core_backend.h)

use core::{
    marker::PhantomData,
    ptr, //
};

use kernel::prelude::*;

use super::{
    disk::Disk,
    header::{
        Execute,
        Header, //
    },
    task::Failure, //
};
use crate::bindings::{
    kext::memory::reserves_first,
    raw, //
};

/// Pages from `target_alloc_sgl()`, for the data of internal commands.
///
/// # Invariants
///
/// `list` is ours, and has `entries` entries of one zeroed or written page each, for `len` bytes.
pub(crate) struct Blocks {
    list: *mut raw::scatterlist,
    entries: u32,
    len: u32,
}

/// The memory of each entry of a list.
///
/// # Safety
///
/// `list` has `entries` entries from `target_alloc_sgl()`, initialised and the caller's for `'a`.
unsafe fn pages<'a>(
    list: *mut raw::scatterlist,
    entries: u32,
) -> impl Iterator<Item = &'a mut [u8]> {
    // SAFETY: `sgl_alloc_order()` makes an array without links, of pages in the direct map.
    (0..entries as usize).map(move |index| unsafe {
        let entry = list.add(index);
        core::slice::from_raw_parts_mut(raw::sg_virt(entry).cast(), (*entry).length as usize)
    })
}

impl Blocks {
    pub(crate) fn new(len: u32) -> Result<Self, Failure> {
        let (mut list, mut entries) = (ptr::null_mut(), 0);
        if len == 0 {
            return Err(Failure::BUSY);
        }
        // SAFETY: `target_alloc_sgl()` only writes to `list` and `entries`.
        if unsafe { raw::target_alloc_sgl(&mut list, &mut entries, len, true, false) } < 0 {
            return Err(Failure::BUSY);
        }
        // INVARIANT: `target_alloc_sgl()` has made `list`, with zeroed pages for `len` bytes.
        Ok(Self { list, entries, len })
    }

    pub(crate) fn pages(&mut self) -> impl Iterator<Item = &mut [u8]> {
        // SAFETY: By the type invariants, `self.list` is ours, and `self` is borrowed mutably.
        unsafe { pages(self.list, self.entries) }
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.list` is ours and has `self.entries` entries.
        unsafe { raw::target_free_sgl(self.list, self.entries as c_int) }
    }
}

#[repr(C)]
struct Scratch {
    header: Header,
    released: raw::completion,
}

/// Runs internal commands, one at a time, and waits for each.
///
/// # Invariants
///
/// - For `'a`, `parent` is an executable command, and `execute` is `None` or its backend.
/// - LIO does not have `scratch` between two calls.
///
/// # Examples
///
/// ```
/// use crate::bindings::lio::{ExecutableCmd, Failure};
///
/// fn write_and_flush<T, B>(cmd: &ExecutableCmd<T, B>, lba: u64) -> Result<(), Failure> {
///     let mut internal = cmd.internal()?;
///     internal.execute_parent()?;
///     internal.flush(&cmd.disk(), lba, 1)
/// }
/// ```
pub(crate) struct InternalCmd<'a> {
    parent: *mut raw::se_cmd,
    execute: Option<Execute>,
    scratch: KBox<core::mem::MaybeUninit<Scratch>>,
    _parent: PhantomData<&'a ()>,
}

/// A CDB in the layout of READ (16).
fn cdb16(opcode: u32, lba: u64, blocks: u32) -> [u8; 16] {
    let mut cdb = [0; 16];
    cdb[0] = opcode as u8;
    cdb[2..10].copy_from_slice(&lba.to_be_bytes());
    cdb[10..14].copy_from_slice(&blocks.to_be_bytes());
    cdb
}

impl InternalCmd<'_> {
    /// # Safety
    ///
    /// The type invariants hold for `parent` and `execute`. The latter is `None` unless it needs no
    /// more of the command than [`InternalCmd::execute_parent`] copies.
    pub(super) unsafe fn new(
        parent: *mut raw::se_cmd,
        execute: Option<Execute>,
    ) -> Result<Self, Failure> {
        // INVARIANT: The caller guarantees them for `parent` and `execute`, and `scratch` is new.
        Ok(Self {
            parent,
            execute,
            scratch: KBox::new_uninit(reserves_first()).map_err(|_| Failure::BUSY)?,
            _parent: PhantomData,
        })
    }

    /// Runs a command on `device`. `start` finishes setting it up, and calls the backend.
    ///
    /// # Safety
    ///
    /// `device` is configured during the call. `start` leaves the command to the backend, or
    /// returns a reason to fail it.
    unsafe fn run(
        &mut self,
        device: *mut raw::se_device,
        (direction, len): (raw::dma_data_direction, u32),
        start: impl FnOnce(*mut raw::se_cmd) -> raw::sense_reason_t,
    ) -> Result<(), Failure> {
        let (scratch, parent) = (self.scratch.as_mut_ptr(), self.parent);
        let cmd = scratch.cast::<raw::se_cmd>();
        // SAFETY: By the type invariants `scratch` is ours, and `parent` keeps `se_sess`. LIO runs
        // the internal commands of EXTENDED COPY on `xcopy_lun` too, which has no statistics.
        // `target_release_cmd_kref()` completes `free_compl` after its last use of the command.
        unsafe {
            Header::init(&raw mut (*scratch).header);
            raw::init_completion(&raw mut (*scratch).released);
            raw::__target_init_cmd(
                cmd,
                (*parent).se_tfo,
                (*parent).se_sess,
                len,
                direction as c_int,
                raw::TCM_HEAD_TAG as c_int,
                (&raw mut (*scratch).header.sense).cast(),
                (*parent).orig_fe_lun,
                ptr::null_mut(),
            );
            (*cmd).se_dev = device;
            (*cmd).se_lun = &raw mut (*device).xcopy_lun;
            (*cmd).se_cmd_flags |= raw::SCF_SE_LUN_CMD | raw::SCF_PASSTHROUGH_SG_TO_MEM_NOALLOC;
            (*cmd).free_compl = &raw mut (*scratch).released;
        }

        let reason_to_fail = start(cmd);
        // SAFETY: The caller guarantees that `cmd` is ours to fail if `start` returns a reason.
        // Either way LIO releases it, and it is ours again once `released` is complete.
        let (status, reason, pi_error) = unsafe {
            if reason_to_fail != raw::TCM_NO_SENSE {
                raw::transport_generic_request_failure(cmd, reason_to_fail);
            }
            raw::wait_for_completion_idle(&raw mut (*scratch).released);
            ((*cmd).scsi_status, (*cmd).sense_reason, (*cmd).pi_err)
        };
        match raw::sam_status::from(status) {
            raw::SAM_STAT_GOOD => Ok(()),
            raw::SAM_STAT_RESERVATION_CONFLICT => Err(Failure::CONFLICT),
            _ => Err([reason_to_fail, pi_error, reason]
                .into_iter()
                .find(|&it| it != raw::TCM_NO_SENSE)
                .map_or(Failure::IO, Failure::reason)),
        }
    }

    /// Does the work of the initiator's command, without its FUA. That has to be a WRITE, a WRITE
    /// SAME, an UNMAP or a SYNCHRONIZE CACHE, for an emulated disk.
    pub(crate) fn execute_parent(&mut self) -> Result<(), Failure> {
        const INHERITED: u32 = raw::SCF_SCSI_DATA_CDB | raw::SCF_ATOMIC;

        let (parent, execute) = (self.parent, self.execute.ok_or(Failure::IO)?);
        // SAFETY: By the type invariants, `parent` keeps its device, CDB and lists during the call,
        // and `t_task_cdb` has at least 32 bytes. The `NOALLOC` flags keep `transport_free_pages()`
        // from freeing the lists. `InternalCmd::new` requires that `execute` needs no more.
        unsafe {
            let data = ((*parent).data_direction, (*parent).data_length);
            self.run((*parent).se_dev, data, |cmd| {
                macro_rules! inherit {
                    ($($field:ident),*) => { $((*cmd).$field = (*parent).$field;)* };
                }
                // A CDB of more than 32 bytes is not in `__t_task_cdb`. Backends read 32.
                (*cmd).__t_task_cdb = (*parent).t_task_cdb.cast::<[u8; 32]>().read();
                inherit!(t_task_lba, t_task_nolb, protocol_data);
                inherit!(t_data_sg, t_data_nents, t_prot_sg, t_prot_nents);
                inherit!(prot_op, prot_type, prot_checks, prot_length, reftag_seed);
                (*cmd).se_cmd_flags |= ((*parent).se_cmd_flags & INHERITED)
                    | raw::SCF_PASSTHROUGH_PROT_SG_TO_MEM_NOALLOC;
                execute(cmd)
            })
        }
    }

    /// Has LIO parse `cdb`, and runs it.
    fn issue(
        &mut self,
        disk: &Disk,
        mut cdb: [u8; 16],
        data: (raw::dma_data_direction, u32),
        blocks: Option<&mut Blocks>,
    ) -> Result<(), Failure> {
        let block_size = disk.block_size();
        // SAFETY: `run` passes an initialised `cmd`, and `blocks` is borrowed until it has ended.
        // Its `data_length` is that of `blocks` unless `target_cmd_size_check()` has set a flag.
        let start = |cmd: *mut raw::se_cmd| unsafe {
            let mut reason_to_fail =
                raw::target_cmd_init_cdb(cmd, cdb.as_mut_ptr(), kernel::bindings::GFP_KERNEL);
            if reason_to_fail == raw::TCM_NO_SENSE {
                reason_to_fail = raw::target_cmd_parse_cdb(cmd);
            }
            if let (raw::TCM_NO_SENSE, Some(blocks)) = (reason_to_fail, blocks) {
                ((*cmd).t_data_sg, (*cmd).t_data_nents) = (blocks.list, blocks.entries);
                reason_to_fail =
                    match (*cmd).se_cmd_flags & (raw::SCF_UNDERFLOW_BIT | raw::SCF_OVERFLOW_BIT) {
                        0 => protect(cmd, blocks, block_size as usize),
                        _ => raw::TCM_INVALID_CDB_FIELD,
                    };
            }
            match (reason_to_fail, (*cmd).execute_cmd) {
                (raw::TCM_NO_SENSE, Some(execute)) => execute(cmd),
                (raw::TCM_NO_SENSE, None) => raw::TCM_UNSUPPORTED_SCSI_OPCODE,
                _ => reason_to_fail,
            }
        };
        // SAFETY: `disk` keeps its device, and `start` calls the backend or returns a refusal.
        unsafe { self.run(disk.device(), data, start) }
    }

    fn transfer(
        &mut self,
        (opcode, direction): (u32, raw::dma_data_direction),
        disk: &Disk,
        lba: u64,
        blocks: &mut Blocks,
    ) -> Result<(), Failure> {
        let count = blocks.len.checked_div(disk.block_size()).unwrap_or(0);
        let data = (direction, blocks.len);
        self.issue(disk, cdb16(opcode, lba, count), data, Some(blocks))
    }

    pub(crate) fn read(&mut self, disk: &Disk, lba: u64, to: &mut Blocks) -> Result<(), Failure> {
        self.transfer((raw::READ_16, raw::DMA_FROM_DEVICE), disk, lba, to)
    }

    pub(crate) fn write(
        &mut self,
        disk: &Disk,
        lba: u64,
        from: &mut Blocks,
    ) -> Result<(), Failure> {
        self.transfer((raw::WRITE_16, raw::DMA_TO_DEVICE), disk, lba, from)
    }

    /// Flushes at least `blocks` blocks from `lba` on.
    pub(crate) fn flush(&mut self, disk: &Disk, lba: u64, blocks: u64) -> Result<(), Failure> {
        let len = u32::try_from(blocks.saturating_mul(disk.block_size().into()));
        // `fd_execute_sync_cache()` takes the range from `data_length`. Zero means all.
        let (lba, blocks, len) = len.map_or((0, 0, 0), |len| (lba, blocks as u32, len));
        let cdb = cdb16(raw::SYNCHRONIZE_CACHE_16, lba, blocks);
        self.issue(disk, cdb, (raw::DMA_NONE, len), None)
    }
}

/// Gives a command room for protection information, if its disk has that, and generates it for a
/// write. `sbc_dif_generate()` is not exported.
///
/// # Safety
///
/// `cmd` has been parsed, is for all of `blocks`, and is the caller's.
unsafe fn protect(
    cmd: *mut raw::se_cmd,
    blocks: &mut Blocks,
    block_size: usize,
) -> raw::sense_reason_t {
    const TUPLE_LEN: usize = 8;

    // SAFETY: The caller guarantees that `cmd` is valid, and that nothing else uses it.
    let (operation, kind, len, mut lba, list, entries) = unsafe {
        (
            (*cmd).prot_op,
            (*cmd).prot_type,
            (*cmd).prot_length,
            (*cmd).t_task_lba as u32,
            &mut (*cmd).t_prot_sg,
            &mut (*cmd).t_prot_nents,
        )
    };
    if operation == raw::TARGET_PROT_NORMAL {
        return raw::TCM_NO_SENSE;
    }
    if !(1..=kernel::page::PAGE_SIZE).contains(&block_size)
        // SAFETY: `target_alloc_sgl()` only writes to `list` and `entries`, which
        // `transport_free_pages()` frees.
        || unsafe { raw::target_alloc_sgl(list, entries, len, true, false) } < 0
    {
        return raw::TCM_LOGICAL_UNIT_COMMUNICATION_FAILURE;
    }
    if operation == raw::TARGET_PROT_DOUT_INSERT {
        // SAFETY: `target_alloc_sgl()` has just made `list`, with zeroed pages.
        let room = unsafe { pages(*list, *entries) };
        let tuples = room.flat_map(|page| page.chunks_exact_mut(TUPLE_LEN));
        let data = blocks.pages().flat_map(|page| page.chunks(block_size));
        for (tuple, block) in tuples.zip(data) {
            // SAFETY: `crc_t10dif_update()` only reads `block`.
            let guard = unsafe { raw::crc_t10dif_update(0, block.as_ptr(), block.len()) };
            tuple[..2].copy_from_slice(&guard.to_be_bytes());
            if kind == raw::TARGET_DIF_TYPE1_PROT {
                tuple[4..].copy_from_slice(&lba.to_be_bytes());
            }
            lba = lba.wrapping_add(1);
        }
    }
    raw::TCM_NO_SENSE
}
