// SPDX-License-Identifier: GPL-2.0

//! The requests that arrive on a channel.

use zerocopy::{
    byteorder::big_endian::U32,
    FromBytes,
    Immutable,
    KnownLayout, //
};

use super::{
    error::ParseError,
    limits::{
        MAX_DESCRIPTORS,
        MAX_TRANSFER, //
    },
    transfer::{
        check_table,
        Descriptor,
        DESCRIPTOR_LEN, //
    },
    wire::{
        self,
        Tag, //
    }, //
};
use crate::bindings::scsi::{
    self,
    cdb,
    Direction,
    TaskAttribute,
    Tmf, //
};

const FIXED_CDB_LEN: usize = 16;

const FORMAT_DIRECT: u8 = 1;
const FORMAT_INDIRECT: u8 = 2;
const FORMAT_IMMEDIATE: u8 = 3;

/// An IU from the initiator.
#[allow(clippy::enum_variant_names)]
#[derive(Debug, Eq, PartialEq)]
#[repr(u8)]
pub(crate) enum Request<'a> {
    Command(Tag, Command<'a>),
    TaskManagement(Tag, TaskManagement),
    Logout,
    /// An `SRP_CMD` that cannot be executed. It gets a SCSI error.
    BadCommand(Tag, ParseError),
    /// Anything else that has a tag. It gets an SRP error.
    BadRequest(Tag, ParseError),
    /// Too short for a tag, so no answer is possible.
    Runt,
}

/// An `SRP_CMD` whose every field has been checked against the bytes that arrived.
#[derive(Debug, Eq, PartialEq)]
pub(crate) struct Command<'a> {
    pub(crate) lun: u64,
    pub(crate) attribute: TaskAttribute,
    pub(crate) cdb: &'a [u8],
    pub(crate) data: Data<'a>,
}

/// Where a command's data is. A buffer of no bytes is [`Data::None`].
#[derive(Debug, Eq, PartialEq)]
#[repr(u8)]
pub(crate) enum Data<'a> {
    None,
    /// Data-out, in the request itself at `offset`.
    Immediate {
        offset: usize,
        bytes: &'a [u8],
    },
    /// In the initiator's memory.
    Remote {
        direction: Direction,
        len: u32,
        table: Table<'a>,
    },
}

/// Where a command's descriptors are.
#[derive(Debug, Eq, PartialEq)]
#[repr(u8)]
pub(crate) enum Table<'a> {
    /// In the request. They have passed [`check_table`].
    Inline(&'a [u8]),
    /// In the initiator's memory. They have yet to pass it.
    External(Descriptor),
}

/// An `SRP_TSK_MGMT`.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) struct TaskManagement {
    pub(crate) lun: u64,
    /// `None` if SRP does not define it.
    pub(crate) function: Option<Tmf>,
}

impl<'a> Request<'a> {
    /// Reads the bytes of one IU. `immediate_offset` is what the login agreed on.
    #[inline(always)]
    pub(crate) fn parse(iu: &'a [u8], immediate_offset: Option<u16>) -> Self {
        let Ok((header, _)) = wire::Header::ref_from_prefix(iu) else {
            return Self::Runt;
        };
        let tag = Tag::from_ne_bytes(header.tag);

        match header.opcode {
            wire::SRP_CMD => match Command::parse(iu, immediate_offset) {
                Ok(command) => Self::Command(tag, command),
                Err(error) => Self::BadCommand(tag, error),
            },
            wire::SRP_TSK_MGMT => match TaskManagement::parse(iu) {
                Ok(request) => Self::TaskManagement(tag, request),
                Err(error) => Self::BadRequest(tag, error),
            },
            wire::SRP_I_LOGOUT => Self::Logout,
            opcode => Self::BadRequest(tag, ParseError::UnknownType(opcode)),
        }
    }
}

/// Splits a `T` off the front of `bytes`.
#[inline]
fn take<T: FromBytes + Immutable + KnownLayout>(bytes: &[u8]) -> Result<(&T, &[u8]), ParseError> {
    T::ref_from_prefix(bytes).map_err(|_| ParseError::Truncated)
}

impl TaskManagement {
    fn parse(iu: &[u8]) -> Result<Self, ParseError> {
        let (request, _) = take::<wire::TskMgmt>(iu)?;
        Ok(Self {
            lun: scsi::unpack_lun(request.lun),
            function: match request.function {
                0x01 => Some(Tmf::AbortTask(Tag::from_ne_bytes(request.task_tag))),
                0x02 => Some(Tmf::AbortTaskSet),
                0x04 => Some(Tmf::ClearTaskSet),
                0x08 => Some(Tmf::LunReset),
                0x40 => Some(Tmf::ClearAca),
                _ => None,
            },
        })
    }
}

impl<'a> Command<'a> {
    #[inline]
    pub(crate) fn opcode(&self) -> u8 {
        self.cdb.first().copied().unwrap_or(0)
    }

    #[inline(always)]
    fn parse(iu: &'a [u8], immediate_offset: Option<u16>) -> Result<Self, ParseError> {
        let (cmd, rest) = take::<wire::Cmd>(iu)?;
        let cdb_len = FIXED_CDB_LEN.saturating_add(usize::from(cmd.additional_cdb_len & !3));
        let (cdb, rest) = rest
            .split_at_checked(cdb_len)
            .ok_or(ParseError::Truncated)?;
        if !cdb::is_whole(cdb) {
            return Err(ParseError::Truncated);
        }

        // Some initiators put the count into the field of the other direction.
        let listed = u32::from(cmd.data_out_count).saturating_add(cmd.data_in_count.into());
        let data = match (cmd.formats >> 4, cmd.formats & 0xf) {
            (0, 0) => Data::None,
            (FORMAT_IMMEDIATE, 0) => Data::immediate(iu, rest, immediate_offset)?,
            (format, 0) => Data::remote(Direction::Out, format, rest, listed)?,
            (0, format) => Data::remote(Direction::In, format, rest, listed)?,
            _ => return Err(ParseError::Bidirectional),
        };

        Ok(Self::new(cmd, cdb, data))
    }

    /// [`Request::parse`] for an IU that has arrived in two pieces, which meet at the agreed offset.
    /// `None` unless it is a good command with immediate data and no additional CDB.
    #[inline(always)]
    pub(crate) fn parse_immediate(head: &'a [u8], tail: &'a [u8]) -> Option<(Tag, Self)> {
        let (tag, cmd, cdb, len) = Self::split_short(head, FORMAT_IMMEDIATE << 4)?;
        let (offset, len) = (head.len(), u32::from_be_bytes(*len));
        let bytes = tail.get(..len as usize).filter(|it| !it.is_empty())?;
        Some((tag, Self::new(cmd, cdb, Data::Immediate { offset, bytes })))
    }

    /// [`Request::parse`] for the usual read. `None` unless it is a good command with one descriptor,
    /// for data-in, and no additional CDB.
    #[inline(always)]
    pub(crate) fn parse_direct_in(iu: &'a [u8]) -> Option<(Tag, Self)> {
        let (tag, cmd, cdb, table) = Self::split_short::<DESCRIPTOR_LEN>(iu, FORMAT_DIRECT)?;
        match Data::remote(Direction::In, FORMAT_DIRECT, table, 0) {
            Ok(data @ Data::Remote { .. }) => Some((tag, Self::new(cmd, cdb, data))),
            _ => None,
        }
    }

    /// The parts of an `SRP_CMD` that has `formats` and no additional CDB, and the `N` bytes that follow.
    #[inline(always)]
    fn split_short<const N: usize>(
        iu: &'a [u8],
        formats: u8,
    ) -> Option<(Tag, &'a wire::Cmd, &'a [u8], &'a [u8; N])> {
        let iu = iu.get(
            ..size_of::<wire::Cmd>()
                .checked_add(FIXED_CDB_LEN)?
                .checked_add(N)?,
        )?;
        let (header, _) = take::<wire::Header>(iu).ok()?;
        let (cmd, rest) = take::<wire::Cmd>(iu).ok()?;
        let (cdb, rest) = rest.split_at_checked(FIXED_CDB_LEN)?;
        let is_good = header.opcode == wire::SRP_CMD
            && cmd.formats == formats
            && cmd.additional_cdb_len == 0
            && cdb::is_whole(cdb);
        is_good.then_some((
            Tag::from_ne_bytes(header.tag),
            cmd,
            cdb,
            rest.first_chunk()?,
        ))
    }

    #[inline(always)]
    fn new(cmd: &wire::Cmd, cdb: &'a [u8], data: Data<'a>) -> Self {
        Self {
            lun: scsi::unpack_lun(cmd.lun),
            attribute: match cmd.task_attribute {
                0 => TaskAttribute::Simple,
                1 => TaskAttribute::HeadOfQueue,
                4 => TaskAttribute::Aca,
                _ => TaskAttribute::Ordered,
            },
            cdb,
            data,
        }
    }
}

impl<'a> Data<'a> {
    pub(crate) fn direction(&self) -> Option<Direction> {
        match self {
            Self::None => None,
            Self::Immediate { .. } => Some(Direction::Out),
            Self::Remote { direction, .. } => Some(*direction),
        }
    }

    /// The length of the initiator's buffer.
    pub(crate) fn len(&self) -> u32 {
        match self {
            Self::None => 0,
            // It was cut to the length in a 32-bit field.
            Self::Immediate { bytes, .. } => bytes.len() as u32,
            Self::Remote { len, .. } => *len,
        }
    }

    /// `rest` is what follows the CDB in `iu`.
    #[inline(always)]
    fn immediate(iu: &'a [u8], rest: &[u8], offset: Option<u16>) -> Result<Self, ParseError> {
        let offset = usize::from(offset.ok_or(ParseError::ImmediateNotAgreed)?);
        let (len, rest) = take::<U32>(rest)?;
        if len.get() == 0 {
            return Ok(Self::None);
        }
        let tail = iu.get(offset..).ok_or(ParseError::Truncated)?;
        if tail.len() > rest.len() {
            return Err(ParseError::ImmediateOverlaps);
        }
        let bytes = tail
            .get(..len.get() as usize)
            .ok_or(ParseError::Truncated)?;
        Ok(Self::Immediate { offset, bytes })
    }

    /// `listed` is how many descriptors the request says it holds.
    #[inline(always)]
    fn remote(
        direction: Direction,
        format: u8,
        rest: &'a [u8],
        listed: u32,
    ) -> Result<Self, ParseError> {
        let (len, table) = match format {
            FORMAT_DIRECT => {
                let (buf, _) = take::<wire::DirectBuf>(rest)?;
                let table = rest.get(..DESCRIPTOR_LEN).ok_or(ParseError::Truncated)?;
                (buf.len.get(), Table::Inline(table))
            }
            FORMAT_INDIRECT => {
                let (buf, list) = take::<wire::IndirectBuf>(rest)?;
                match buf.total_len.get() {
                    0 => return Ok(Self::None),
                    len => (len, Table::parse(buf, list, listed)?),
                }
            }
            _ => return Err(ParseError::UnknownFormat(format)),
        };
        match len {
            0 => Ok(Self::None),
            1..=MAX_TRANSFER => Ok(Self::Remote {
                direction,
                len,
                table,
            }),
            _ => Err(ParseError::TooLong(len)),
        }
    }
}

impl<'a> Table<'a> {
    fn parse(buf: &wire::IndirectBuf, list: &'a [u8], listed: u32) -> Result<Self, ParseError> {
        const ENTRY: u32 = DESCRIPTOR_LEN as u32;

        let table = Descriptor::from_wire(&buf.table);
        let count = table.len / ENTRY;
        if count > MAX_DESCRIPTORS {
            return Err(ParseError::TooManyDescriptors(count));
        }

        let present = count.min(listed).saturating_mul(ENTRY);
        let list = list.get(..present as usize).ok_or(ParseError::Truncated)?;
        if count > listed {
            // A partial entry at the end describes nothing.
            let len = count.saturating_mul(ENTRY);
            return Ok(Self::External(Descriptor { len, ..table }));
        }
        check_table(Descriptor::list(list), buf.total_len.get())?;
        Ok(Self::Inline(list))
    }
}
