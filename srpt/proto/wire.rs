// SPDX-License-Identifier: GPL-2.0

//! The layouts of SRP's information units (IUs).
//!
//! C header: [`include/scsi/srp.h`](srctree/include/scsi/srp.h)

use zerocopy::byteorder::big_endian::{
    U16,
    U32,
    U64, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes,
    KnownLayout, //
};

pub(super) const SRP_LOGIN_REQ: u8 = 0x00;
pub(super) const SRP_TSK_MGMT: u8 = 0x01;
pub(super) const SRP_CMD: u8 = 0x02;
pub(super) const SRP_I_LOGOUT: u8 = 0x03;
pub(super) const SRP_LOGIN_RSP: u8 = 0xc0;
pub(super) const SRP_RSP: u8 = 0xc1;
pub(super) const SRP_LOGIN_REJ: u8 = 0xc2;

/// Direct and indirect descriptors, as a login's buffer format field has them.
pub(super) const BUFFER_FORMATS: u16 = 0x0006;

/// A request's tag, which the target only compares and echoes.
///
/// It is read in the CPU's byte order, so that it prints as a Linux initiator's own number.
pub(crate) type Tag = u64;

/// What every IU starts with.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Header {
    pub(super) opcode: u8,
    _specific: [u8; 7],
    pub(super) tag: [u8; 8],
}

/// `SRP_LOGIN_REQ`, as IB/CM carries it.
#[derive(FromBytes)]
#[repr(C)]
pub(super) struct LoginReq {
    pub(super) header: Header,
    pub(super) it_iu_len: U32,
    _reserved2: [u8; 4],
    _formats: U16,
    pub(super) flags: u8,
    _reserved3: u8,
    pub(super) immediate_offset: U16,
    _reserved4: [u8; 2],
    pub(super) initiator: [u8; 16],
    pub(super) target: [u8; 16],
}

/// `SRP_LOGIN_REQ`, squeezed into the 56 bytes that RDMA/CM leaves.
#[derive(FromBytes)]
#[repr(C)]
pub(super) struct LoginReqRdma {
    pub(super) tag: [u8; 8],
    _formats: U16,
    pub(super) flags: u8,
    pub(super) opcode: u8,
    pub(super) it_iu_len: U32,
    pub(super) initiator: [u8; 16],
    pub(super) target: [u8; 16],
    pub(super) immediate_offset: U16,
    _reserved: [u8; 6],
}

/// `SRP_LOGIN_RSP`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct LoginRsp {
    pub(super) opcode: u8,
    _reserved1: [u8; 3],
    pub(super) credits: U32,
    pub(super) tag: [u8; 8],
    pub(super) max_it_iu_len: U32,
    pub(super) max_ti_iu_len: U32,
    pub(super) formats: U16,
    pub(super) flags: u8,
    _reserved2: [u8; 25],
}

/// `SRP_LOGIN_REJ`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct LoginRej {
    pub(super) opcode: u8,
    _reserved1: [u8; 3],
    pub(super) reason: U32,
    pub(super) tag: [u8; 8],
    _reserved2: [u8; 8],
    pub(super) formats: U16,
    _reserved3: [u8; 6],
}

/// `SRP_TSK_MGMT`.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct TskMgmt {
    _header: Header,
    _reserved2: [u8; 4],
    pub(super) lun: [u8; 8],
    _reserved3: [u8; 2],
    pub(super) function: u8,
    _reserved4: u8,
    pub(super) task_tag: [u8; 8],
    _reserved5: [u8; 8],
}

/// `SRP_CMD` up to its CDB.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct Cmd {
    _opcode: u8,
    _reserved1: [u8; 4],
    /// Data-out format in the high nibble, data-in format in the low one.
    pub(super) formats: u8,
    pub(super) data_out_count: u8,
    pub(super) data_in_count: u8,
    _tag: [u8; 8],
    _reserved2: [u8; 4],
    pub(super) lun: [u8; 8],
    _reserved3: u8,
    pub(super) task_attribute: u8,
    _reserved4: u8,
    /// In bytes, once the two reserved low bits are cleared.
    pub(super) additional_cdb_len: u8,
}

/// A memory descriptor.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct DirectBuf {
    pub(super) address: U64,
    pub(super) key: U32,
    pub(super) len: U32,
}

/// An indirect data buffer descriptor, up to its partial list.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(super) struct IndirectBuf {
    pub(super) table: DirectBuf,
    pub(super) total_len: U32,
}

/// `SRP_RSP` up to its response or sense data.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub(super) struct Rsp {
    pub(super) opcode: u8,
    _reserved1: [u8; 3],
    pub(super) credits: U32,
    pub(super) tag: [u8; 8],
    _reserved2: [u8; 2],
    pub(super) flags: u8,
    pub(super) status: u8,
    pub(super) data_out_residual: U32,
    pub(super) data_in_residual: U32,
    pub(super) sense_len: U32,
    pub(super) response_len: U32,
}

const _: () = {
    assert!(size_of::<LoginReq>() == 64);
    assert!(size_of::<LoginReqRdma>() == 56);
    assert!(size_of::<LoginRsp>() == 52);
    assert!(size_of::<LoginRej>() == 32);
    assert!(size_of::<TskMgmt>() == 48);
    assert!(size_of::<Cmd>() == 32);
    assert!(size_of::<IndirectBuf>() == 20);
    assert!(size_of::<Rsp>() == 36);
};
