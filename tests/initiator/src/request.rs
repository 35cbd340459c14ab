// SPDX-License-Identifier: GPL-2.0

//! Information units from the initiator, built so that any byte of them can then be spoiled.

pub const BLOCK: usize = 512;
/// The length of an SRP_CMD without descriptors, and of an SRP_TSK_MGMT.
pub const HEADER_LEN: usize = 48;
/// The length of the type and the tag, without which no reply is possible.
pub const TAGGED_LEN: usize = 16;

pub mod kind {
    pub const TASK: u8 = 0x01;
    pub const COMMAND: u8 = 0x02;
    pub const LOGOUT: u8 = 0x03;
}

pub mod function {
    pub const ABORT_TASK: u8 = 0x01;
    pub const ABORT_TASK_SET: u8 = 0x02;
    pub const CLEAR_TASK_SET: u8 = 0x04;
    pub const LUN_RESET: u8 = 0x08;
    pub const CLEAR_ACA: u8 = 0x40;
}

/// Where the fields of an SRP_CMD are.
pub mod offset {
    pub const FORMATS: usize = 5;
    pub const OUT_COUNT: usize = 6;
    pub const IN_COUNT: usize = 7;
    pub const TAG: usize = 8;
    pub const LUN: usize = 20;
    pub const ATTRIBUTE: usize = 29;
    pub const ADDITIONAL_CDB: usize = 31;
    pub const CDB: usize = 32;
}

#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub address: u64,
    pub key: u32,
    pub len: u32,
}

impl Descriptor {
    pub const LEN: usize = 16;

    pub fn encode(&self) -> Vec<u8> {
        [
            &self.address.to_be_bytes()[..],
            &self.key.to_be_bytes(),
            &self.len.to_be_bytes(),
        ]
        .concat()
    }

    pub fn encode_all(list: &[Self]) -> Vec<u8> {
        list.iter().flat_map(Self::encode).collect()
    }
}

/// A data buffer descriptor.
#[derive(Clone, Debug)]
pub enum Buffer {
    Direct(Descriptor),
    Indirect {
        table: Descriptor,
        total: u32,
        cached: Vec<Descriptor>,
    },
    /// `data` goes to `offset` in the request, or right after `len` if that is later.
    Immediate {
        len: u32,
        offset: usize,
        data: Vec<u8>,
    },
}

impl Buffer {
    /// An indirect buffer whose table exists only in the request.
    pub fn list(cached: Vec<Descriptor>, total: u32) -> Self {
        let len = (cached.len() * Descriptor::LEN) as u32;
        let table = Descriptor {
            address: 0,
            key: 0,
            len,
        };
        Self::Indirect {
            table,
            total,
            cached,
        }
    }

    pub fn immediate(data: &[u8]) -> Self {
        Self::Immediate {
            len: data.len() as u32,
            offset: crate::login::IMMEDIATE_OFFSET.into(),
            data: data.to_vec(),
        }
    }
}

/// The bytes of a request. The channel fills in the tag.
#[derive(Clone, Debug)]
pub struct Request(pub Vec<u8>);

impl Request {
    pub fn of_kind(kind: u8, len: usize) -> Self {
        Self(vec![0; len]).patch(0, &[kind])
    }

    pub fn logout() -> Self {
        Self::of_kind(kind::LOGOUT, TAGGED_LEN)
    }

    pub fn task(lun: u8, function: u8, task_tag: u64) -> Self {
        Self::of_kind(kind::TASK, HEADER_LEN)
            .patch(offset::LUN, &[0, lun])
            .patch(30, &[function])
            .patch(32, &task_tag.to_be_bytes())
    }

    /// A command without data. A CDB of more than 16 bytes must be a whole number of words.
    pub fn command(lun: u8, cdb: &[u8]) -> Self {
        let additional = cdb.len().saturating_sub(16);
        Self::of_kind(kind::COMMAND, HEADER_LEN + additional)
            .patch(offset::LUN, &[0, lun])
            .patch(offset::ADDITIONAL_CDB, &[additional as u8])
            .patch(offset::CDB, cdb)
    }

    pub fn test_unit_ready(lun: u8) -> Self {
        Self::command(lun, &[0; 6])
    }

    pub fn read(lun: u8, lba: u64, len: usize, buffer: &Buffer) -> Self {
        Self::command(lun, &cdb16(READ_16, lba, len)).data_in(buffer)
    }

    pub fn write(lun: u8, lba: u64, len: usize, buffer: &Buffer) -> Self {
        Self::command(lun, &cdb16(WRITE_16, lba, len)).data_out(buffer)
    }

    /// The CDB and the parameter list of an UNMAP.
    pub fn unmap_parts(lba: u64, blocks: u32) -> (Vec<u8>, Vec<u8>) {
        let header = [0, 22, 0, 16, 0, 0, 0, 0];
        let list = [
            &header[..],
            &lba.to_be_bytes(),
            &blocks.to_be_bytes(),
            &[0; 4],
        ]
        .concat();
        (vec![0x42, 0, 0, 0, 0, 0, 0, 0, 24, 0], list)
    }

    /// The same for an EXTENDED COPY. Each end is a disk's NAA designator and a block.
    pub fn copy_parts(from: (u128, u64), to: (u128, u64), blocks: u16) -> (Vec<u8>, Vec<u8>) {
        let target = |naa: u128| {
            [
                &[0xe4, 0, 0, 0, 1, 3, 0, 16][..],
                &naa.to_be_bytes(),
                &[0; 8],
            ]
            .concat()
        };
        let list = [
            &[0, 0x18, 0, 64, 0, 0, 0, 0, 0, 0, 0, 28, 0, 0, 0, 0][..],
            &target(from.0),
            &target(to.0),
            &[2, 0, 0, 24, 0, 0, 0, 1, 0, 0],
            &blocks.to_be_bytes(),
            &from.1.to_be_bytes(),
            &to.1.to_be_bytes(),
        ]
        .concat();
        (cdb16(0x83, 0, list.len() * BLOCK), list)
    }

    pub fn data_in(self, buffer: &Buffer) -> Self {
        self.append(buffer, 0, offset::IN_COUNT)
    }

    pub fn data_out(self, buffer: &Buffer) -> Self {
        self.append(buffer, 4, offset::OUT_COUNT)
    }

    fn append(mut self, buffer: &Buffer, shift: u8, count_offset: usize) -> Self {
        let format = match buffer {
            Buffer::Direct(descriptor) => {
                self.0.extend(descriptor.encode());
                1
            }
            Buffer::Indirect {
                table,
                total,
                cached,
            } => {
                self.0[count_offset] = cached.len() as u8;
                self.0.extend(table.encode());
                self.0.extend(total.to_be_bytes());
                self.0.extend(Descriptor::encode_all(cached));
                2
            }
            Buffer::Immediate { len, offset, data } => {
                self.0.extend(len.to_be_bytes());
                self.0.resize(self.0.len().max(*offset), 0);
                self.0.extend(data);
                3
            }
        };
        self.0[offset::FORMATS] |= format << shift;
        self
    }

    pub fn patch(mut self, offset: usize, bytes: &[u8]) -> Self {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    /// Cuts the request short, or pads it with zeros.
    pub fn resize(mut self, len: usize) -> Self {
        self.0.resize(len, 0);
        self
    }
}

pub const READ_16: u8 = 0x88;
pub const WRITE_16: u8 = 0x8a;

/// A CDB in the layout of READ (16), for `len` bytes.
pub fn cdb16(opcode: u8, lba: u64, len: usize) -> Vec<u8> {
    let blocks = (len / BLOCK) as u32;
    [
        &[opcode, 0][..],
        &lba.to_be_bytes(),
        &blocks.to_be_bytes(),
        &[0, 0],
    ]
    .concat()
}

/// The first `sent` bytes of a variable-length CDB that claims `8 + additional` in all.
pub fn variable_cdb(additional: u8, sent: usize) -> Vec<u8> {
    let mut cdb = vec![0; sent];
    (cdb[0], cdb[7]) = (0x7f, additional);
    cdb
}
