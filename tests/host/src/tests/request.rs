// SPDX-License-Identifier: GPL-2.0

use std::{collections::HashSet, mem::discriminant};

use super::*;
use crate::bindings::scsi::{Direction, TaskAttribute, Tmf};
use crate::model::{request::check, set};
use crate::proto::request::{Command, Data, Request, Table, TaskManagement};
use crate::proto::{error::ParseError, transfer::Descriptor};

const TAG: u64 = u64::from_ne_bytes([1, 2, 3, 4, 5, 6, 7, 8]);
const INQUIRY: u64 = 0x12;
/// Operation codes, or 0x7f and a service action.
const READS: [u64; 3] = [0x08, 0x88, 0x7f_0009];
const WRITES: [u64; 4] = [0x0a, 0x8a, 0x41, 0x7f_000b];
const MAX: u32 = 64 << 20;

/// The 48 bytes that commands and task management start with, for LUN 5.
fn header(opcode: u8) -> Vec<u8> {
    let mut iu = vec![0; 48];
    iu[0] = opcode;
    iu[8..16].copy_from_slice(&TAG.to_ne_bytes());
    iu[21] = 5;
    iu
}

/// A command up to its descriptors. `operation` is as in [`READS`].
fn command(operation: u64, formats: u8) -> Vec<u8> {
    let mut iu = header(2);
    iu[5] = formats;
    iu[32] = operation as u8;
    if operation > 0xff {
        iu.resize(64, 0);
        (iu[31], iu[32], iu[39]) = (16, 0x7f, 24);
        set(&mut iu, 40, 2, operation);
    }
    iu
}

fn descriptor(len: u32) -> Vec<u8> {
    let address_and_key = b"\x11\x22\x33\x44\x55\x66\x77\x88\xaa\xbb\xcc\xdd";
    [&address_and_key[..], &len.to_be_bytes()].concat()
}

fn direct(operation: u64, formats: u8, len: u32) -> Vec<u8> {
    [command(operation, formats), descriptor(len)].concat()
}

/// A READ (10) whose table has `table_len` bytes, of which the request holds `lens`.
fn indirect(table_len: u32, total: u32, lens: &[u32]) -> Vec<u8> {
    let mut iu = direct(0x28, 0x02, table_len);
    iu[7] = lens.len() as u8;
    iu.extend(total.to_be_bytes());
    iu.extend(lens.iter().flat_map(|&len| descriptor(len)));
    iu
}

/// A WRITE (10) that claims `len` bytes and has `sent`, at offset 68 as `ib_srp` does.
fn immediate(len: u32, sent: usize) -> Vec<u8> {
    let mut iu = command(0x2a, 0x30);
    iu.extend(len.to_be_bytes());
    iu.resize(68, 0);
    iu.resize(68 + sent, 0x5a);
    iu
}

fn parse(iu: &[u8], offset: Option<u16>) -> Result<Command<'_>, ParseError> {
    check(iu, offset);
    match Request::parse(iu, offset) {
        Request::Command(_, command) => Ok(command),
        Request::BadCommand(_, error) => Err(error),
        other => panic!("{other:?} is no command"),
    }
}

fn error(iu: &[u8]) -> Option<ParseError> {
    parse(iu, Some(68)).err()
}

#[test]
fn direct_read() {
    let iu = direct(0x28, 0x01, 4096);
    let expected = Command {
        lun: 5,
        attribute: TaskAttribute::Simple,
        cdb: &[0x28, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        data: Data::Remote {
            direction: Direction::In,
            len: 4096,
            table: Table::Inline(&iu[48..]),
        },
    };
    assert_eq!(Request::parse(&iu, None), Request::Command(TAG, expected));
}

#[test]
fn usual_commands_take_the_short_parsers() {
    assert!(Command::parse_direct_in(&direct(0x28, 0x01, 4096)).is_some());
    let iu = immediate(512, 512);
    assert!(Command::parse_immediate(&iu[..68], &iu[68..]).is_some());
}

#[test]
fn table_outside_the_request_is_left_to_fetch() {
    let expected = Data::Remote {
        direction: Direction::In,
        len: 8192,
        table: Table::External(Descriptor {
            address: 0x1122_3344_5566_7788,
            key: 0xaabb_ccdd,
            len: 48,
        }),
    };
    for listed in [&[][..], &[512], &[512, 512]] {
        for table_len in [48, 63] {
            let iu = indirect(table_len, 8192, listed);
            assert_eq!(parse(&iu, None).unwrap().data, expected);
        }
    }
}

#[test]
fn buffer_of_no_bytes_is_no_buffer() {
    for iu in [
        direct(INQUIRY, 0x01, 0),
        direct(INQUIRY, 0x10, 0),
        indirect(0, 0, &[]),
        indirect(16, 0, &[0]),
        indirect(16, 0, &[512]),
        indirect(256 * 16, 0, &[]),
        immediate(0, 0),
        immediate(0, 512),
    ] {
        assert_eq!(parse(&iu, Some(68)).unwrap().data, Data::None);
    }
}

#[test]
fn table_may_describe_more_than_the_total() {
    for iu in [
        indirect(48, 512, &[0, 512, 0]),
        indirect(31, 512, &[512]),
        indirect(32, 512, &[500, 500]),
        indirect(32, 512, &[u32::MAX, 2]),
    ] {
        assert_eq!(parse(&iu, None).unwrap().data.len(), 512);
    }
}

#[test]
fn immediate_data_needs_agreement_and_room() {
    let iu = immediate(512, 600);
    let expected = Data::Immediate {
        offset: 68,
        bytes: &[0x5a; 512],
    };
    assert_eq!(parse(&iu, Some(68)).unwrap().data, expected);
    assert!(parse(&iu, Some(52)).is_ok());
    assert_eq!(parse(&iu, Some(51)), Err(ParseError::ImmediateOverlaps));
    assert_eq!(parse(&iu, Some(u16::MAX)), Err(ParseError::Truncated));
    assert_eq!(parse(&iu, None), Err(ParseError::ImmediateNotAgreed));
    let iu = immediate(u32::MAX, 512);
    assert_eq!(error(&iu), Some(ParseError::Truncated));
}

#[test]
fn limits_are_exact_and_named() {
    assert_eq!(error(&direct(0x28, 0x01, MAX)), None);
    assert_eq!(error(&indirect(32, MAX, &[MAX - 1, 1])), None);
    assert_eq!(error(&indirect(4096 * 16, MAX, &[])), None);
    let too_long = ParseError::TooLong(MAX + 1);
    let too_many = ParseError::TooManyDescriptors(4097);
    for (iu, expected, words) in [
        (direct(0x28, 1, MAX + 1), too_long, "64 MiB"),
        (indirect(32, MAX + 1, &[]), too_long, "64 MiB"),
        (indirect(4097 * 16, MAX, &[]), too_many, "limit of 4096"),
    ] {
        assert_eq!(error(&iu), Some(expected));
        assert!(expected.to_string().contains(words), "{expected}");
    }
}

#[test]
fn each_parse_error_is_told_apart() {
    for (iu, expected) in [
        (direct(INQUIRY, 0x11, 512), ParseError::Bidirectional),
        (direct(INQUIRY, 0x03, 512), ParseError::UnknownFormat(3)),
        (direct(INQUIRY, 0xf0, 512), ParseError::UnknownFormat(15)),
        (indirect(0, 512, &[512]), ParseError::WrongTotal),
        (indirect(16, 512, &[0]), ParseError::WrongTotal),
        (indirect(31, 1024, &[512, 512]), ParseError::WrongTotal),
        (indirect(32, 1025, &[512, 512]), ParseError::WrongTotal),
    ] {
        assert_eq!(error(&iu), Some(expected));
    }
}

/// What an operation code means depends on the device, which the parser does not know.
#[test]
fn direction_comes_from_the_buffer_and_not_from_the_cdb() {
    for operation in (0..=0xff).chain(READS).chain(WRITES) {
        for (formats, direction) in [(0x01, Direction::In), (0x10, Direction::Out)] {
            let iu = direct(operation, formats, 512);
            let command = parse(&iu, None).unwrap();
            assert_eq!(command.data.direction(), Some(direction));
            assert_eq!(command.opcode(), iu[32]);
        }
    }
}

#[test]
fn variable_length_cdb_must_have_arrived() {
    let mut iu = direct(0x7f_0009, 0x01, 512);
    assert_eq!(parse(&iu, None).unwrap().cdb, &iu[32..64]);
    iu[39] += 1;
    assert_eq!(error(&iu), Some(ParseError::Truncated));
}

#[test]
fn abort_names_its_task() {
    let mut iu = header(1);
    iu[30] = 1;
    iu[32..40].copy_from_slice(b"the task");
    let expected = TaskManagement {
        lun: 5,
        function: Some(Tmf::AbortTask(u64::from_ne_bytes(*b"the task"))),
    };
    let request = Request::parse(&iu, None);
    assert_eq!(request, Request::TaskManagement(TAG, expected));
}

#[test]
fn every_truncation_is_noticed_and_every_changed_byte_agrees_with_the_model() {
    for sample in [
        command(0, 0),
        direct(0x7f_000b, 0x10, 512),
        indirect(32, 1024, &[512, 512]),
        indirect(48, 1024, &[512]),
        immediate(8, 8),
        header(1),
    ] {
        for at in 0..sample.len() {
            match Request::parse(&sample[..at], Some(68)) {
                Request::Runt => assert!(at < 16),
                Request::BadCommand(_, ParseError::Truncated)
                | Request::BadRequest(_, ParseError::Truncated) => assert!(at >= 16),
                other => panic!("{at} of {} bytes gave {other:?}", sample.len()),
            }
            let mut iu = sample.clone();
            for value in 0..=255 {
                iu[at] = value;
                check(&iu, Some(68));
            }
        }
    }
}

/// Commands without a `ParseError`, with noise in every field that may hold any value.
fn sound_commands() -> impl Strategy<Value = Vec<u8>> {
    let lens = pick(&[1, 2, 3, 12, 255]).prop_flat_map(|n| vec(1..=MAX / n, n as usize));
    let operations = (pick(&READS), pick(&WRITES));
    let fields = (noise(27), 0..4u8, any::<bool>());
    (0..5, operations, lens, 0..256usize, fields).prop_map(|input| {
        let (kind, (read, write), lens, listed, (noise, reserved, swaps_counts)) = input;
        let (count, listed) = (lens.len() as u32, listed % (lens.len() + 1));
        let mut iu = match kind {
            0 => direct(read, 0x01, lens[0]),
            1 => direct(write, 0x10, lens[0]),
            2 => indirect(16 * count, lens.iter().sum(), &lens),
            3 => indirect(16 * count, lens.iter().sum(), &lens[..listed]),
            _ => immediate(count, lens.len() + listed),
        };
        iu[1..5].copy_from_slice(&noise[..4]);
        iu[8..31].copy_from_slice(&noise[4..]);
        iu[31] |= reserved;
        if swaps_counts {
            iu.swap(6, 7);
        }
        iu
    })
}

#[test]
fn sound_commands_are_accepted() {
    for_all(5_000, sound_commands(), |iu| assert_eq!(error(&iu), None));
}

#[test]
fn damaged_commands_agree_with_the_model() {
    let mut errors = HashSet::new();
    let offsets = pick(&[None, Some(48), Some(68), Some(68), Some(69)]);
    let inputs = (damaged(sound_commands()), offsets);
    for_all(50_000, inputs, |(iu, offset)| {
        check(&iu, offset);
        let request = Request::parse(&iu, offset);
        if let Request::BadCommand(_, error) | Request::BadRequest(_, error) = request {
            errors.insert(discriminant(&error));
        }
    });
    assert!(errors.len() >= 8, "only {errors:?}");
}
