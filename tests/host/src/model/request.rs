// SPDX-License-Identifier: GPL-2.0

//! `SRP_CMD`, `SRP_TSK_MGMT` and what is neither.

use super::{check_printable, get, transfer};
use crate::bindings::scsi::{Direction, TaskAttribute, Tmf};
use crate::proto::request::{Command, Data, Request, Table, TaskManagement};
use crate::proto::{error::ParseError, transfer::Descriptor};

fn tag(iu: &[u8], offset: usize) -> u64 {
    u64::from_ne_bytes(iu[offset..offset + 8].try_into().unwrap())
}

/// Four levels of two bytes, the first in the lowest bits.
fn lun(iu: &[u8]) -> u64 {
    (0..4)
        .map(|level| get(iu, 20 + 2 * level, 2).unwrap() << (16 * level))
        .sum()
}

/// The buffer whose descriptor is at `at`, unless something is wrong with it.
fn remote(iu: &[u8], at: usize, format: u8, direction: Direction) -> Option<Data<'_>> {
    let first = transfer::descriptor(iu, at)?;
    let (len, table) = match format {
        1 => (first.len.into(), Table::Inline(&iu[at..at + 16])),
        2 => {
            let total = get(iu, at + 16, 4)?;
            if total == 0 {
                return Some(Data::None);
            }
            let needed = first.len as usize & !15;
            let listed = 16 * (usize::from(iu[6]) + usize::from(iu[7]));
            let list = iu[at + 20..].get(..needed.min(listed))?;
            if !(1..=4096).contains(&(needed / 16)) {
                return None;
            } else if list.len() < needed {
                let len = needed as u32;
                (total, Table::External(Descriptor { len, ..first }))
            } else if transfer::is_valid(list, total) {
                (total, Table::Inline(list))
            } else {
                return None;
            }
        }
        _ => return None,
    };
    if len == 0 {
        return Some(Data::None);
    }
    (1..=64 << 20).contains(&len).then_some(Data::Remote {
        direction,
        len: len as u32,
        table,
    })
}

fn immediate(iu: &[u8], at: usize, offset: usize) -> Option<Data<'_>> {
    let len = get(iu, at, 4)? as usize;
    if len == 0 {
        return Some(Data::None);
    }
    let bytes = iu.get(offset..offset + len)?;
    (offset >= at + 4).then_some(Data::Immediate { offset, bytes })
}

/// The command in `iu`, unless something is wrong with it.
fn command(iu: &[u8], immediate_offset: Option<u16>) -> Option<Command<'_>> {
    let end = 48 + 4 * usize::from(iu.get(31)? / 4);
    let cdb = iu.get(32..end)?;
    if cdb[0] == 0x7f && 8 + usize::from(cdb[7]) > cdb.len() {
        return None;
    }
    let data = match iu[5] {
        0x00 => Data::None,
        0x01 | 0x02 => remote(iu, end, iu[5], Direction::In)?,
        0x10 | 0x20 => remote(iu, end, iu[5] / 16, Direction::Out)?,
        0x30 => immediate(iu, end, immediate_offset?.into())?,
        _ => return None,
    };
    let attributes = [
        (0, TaskAttribute::Simple),
        (1, TaskAttribute::HeadOfQueue),
        (4, TaskAttribute::Aca),
    ];
    Some(Command {
        lun: lun(iu),
        attribute: look_up(&attributes, iu[29]).unwrap_or(TaskAttribute::Ordered),
        cdb,
        data,
    })
}

fn task_management(iu: &[u8]) -> TaskManagement {
    let functions = [
        (0x01, Tmf::AbortTask(tag(iu, 32))),
        (0x02, Tmf::AbortTaskSet),
        (0x04, Tmf::ClearTaskSet),
        (0x08, Tmf::LunReset),
        (0x40, Tmf::ClearAca),
    ];
    TaskManagement {
        lun: lun(iu),
        function: look_up(&functions, iu[30]),
    }
}

fn look_up<T: Copy>(table: &[(u8, T)], code: u8) -> Option<T> {
    table.iter().find(|row| row.0 == code).map(|row| row.1)
}

/// The length and direction that the driver sizes its buffers by must be those of the table.
fn check_data(data: &Data<'_>) {
    let (len, direction) = match *data {
        Data::None => (0, None),
        Data::Immediate { bytes, .. } => (bytes.len() as u32, Some(Direction::Out)),
        Data::Remote { direction, len, .. } => (len, Some(direction)),
    };
    assert_eq!((data.len(), data.direction()), (len, direction));
    assert_eq!(len == 0, direction.is_none());
    if let Data::Remote { table, .. } = data {
        assert!(!matches!(table, Table::Inline(table) if !transfer::check(table, len)));
    }
}

/// Checks one IU, on a channel whose login agreed on `immediate_offset`.
pub fn check(iu: &[u8], immediate_offset: Option<u16>) {
    let request = Request::parse(iu, immediate_offset);
    if iu.len() < 16 {
        return assert_eq!(request, Request::Runt);
    }

    let tag = tag(iu, 8);
    let expected = match (iu[0], command(iu, immediate_offset), &request) {
        (0x01, ..) if iu.len() < 48 => Request::BadRequest(tag, ParseError::Truncated),
        (0x01, ..) => Request::TaskManagement(tag, task_management(iu)),
        (0x02, Some(command), _) => Request::Command(tag, command),
        // If several `ParseError`s apply, any will do.
        (0x02, None, Request::BadCommand(_, error)) => Request::BadCommand(tag, *error),
        (0x02, None, _) => panic!("{iu:02x?} is malformed, but gave {request:?}"),
        (0x03, ..) => Request::Logout,
        (opcode, ..) => Request::BadRequest(tag, ParseError::UnknownType(opcode)),
    };
    assert_eq!(request, expected, "{iu:02x?}");

    let pieces = immediate_offset.and_then(|offset| iu.split_at_checked(offset.into()));
    let immediate = pieces.and_then(|(head, tail)| Command::parse_immediate(head, tail));
    for (tag, command) in [immediate, Command::parse_direct_in(iu)]
        .into_iter()
        .flatten()
    {
        assert_eq!(Request::Command(tag, command), expected, "{iu:02x?}");
    }

    match request {
        Request::Command(_, command) => check_data(&command.data),
        Request::BadCommand(_, error) | Request::BadRequest(_, error) => check_printable(error),
        _ => {}
    }
}
