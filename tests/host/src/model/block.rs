// SPDX-License-Identifier: GPL-2.0

//! CDBs of a disk, and the parameter lists that name its blocks.

use super::get;
use crate::bindings::scsi::{self, cdb, cdb::BeyondNexus, Direction};
use crate::proto::block::{BlockCommand, Extent, Operation};
use crate::proto::{copy::Segment, read_only::is_harmless};

const DISK: u32 = 0;

/// The offsets and sizes of the address and the length, for each WRITE of SBC but the shortest.
fn write_fields(cdb: &[u8]) -> Option<[(usize, usize); 2]> {
    match cdb[0] {
        0x2a | 0x2e => Some([(2, 4), (7, 2)]),
        0xaa | 0xae => Some([(2, 4), (6, 4)]),
        0x8a | 0x8e => Some([(2, 8), (10, 4)]),
        0x89 => Some([(2, 8), (13, 1)]),
        0x7f if matches!(get(cdb, 8, 2), Some(0x0b | 0x0c)) => Some([(12, 8), (28, 4)]),
        _ => None,
    }
}

fn check_cdb(cdb: &[u8]) {
    let command = BlockCommand::parse(cdb);
    let Extent { start, end } = command.extent;
    assert!(start <= end, "{cdb:02x?}");
    if is_harmless(DISK, cdb) {
        let is_read = matches!(command.operation, Operation::ReadOrOther | Operation::Flush);
        assert!(is_read && start == end, "{cdb:02x?}");
    }
    let fields = cdb.first().and_then(|_| write_fields(cdb));
    if let Some([Some(lba), Some(blocks)]) = fields.map(|it| it.map(|(at, n)| get(cdb, at, n))) {
        let expected = (lba, lba.saturating_add(blocks));
        assert_eq!((start, end), expected, "{cdb:02x?}");
        let count = cdb::long_count(cdb).into();
        assert!([0, blocks].contains(&count), "{cdb:02x?}");
    }
}

/// What the workarounds for LIO read of a CDB agrees with what it does to a disk.
fn check_workarounds(bytes: &[u8]) {
    let (cdb, list) = bytes.split_at(bytes.len().min(16));
    let Some(&opcode) = cdb.first() else { return };
    let (operation, is_read) = (BlockCommand::parse(cdb).operation, is_harmless(DISK, cdb));
    let contradicts = [Direction::In, Direction::Out].map(|it| cdb::contradicts_a_disk(cdb, it));
    assert!(contradicts != [true; 2], "{cdb:02x?}");
    let is_other = operation == Operation::ReadOrOther;
    assert!(!contradicts[0] || !is_other, "{cdb:02x?}");
    assert!(!contradicts[1] || is_read, "{cdb:02x?}");
    if opcode == 0x7f {
        // WRITE (32) and WRITE SAME (32), and READ (32).
        let action = get(cdb, 8, 2);
        let expected = [matches!(action, Some(0x0b | 0x0d)), action == Some(0x09)];
        assert_eq!(contradicts, expected, "{cdb:02x?}");
    }
    assert_eq!(cdb::is_flush(opcode), operation == Operation::Flush);
    assert!(!cdb::names_only_a_range(opcode) || is_read, "{cdb:02x?}");

    let action = get(cdb, 1, 1).filter(|_| opcode == 0x5f).map(|it| it % 32);
    let keys = [0, 8].map(|at| get(list, at, 8).unwrap_or(0));
    let own = Some(keys[0]).filter(|&key| matches!(action, Some(4 | 5)) && key == keys[1]);
    assert_eq!(cdb::self_preempted_key(cdb, list), own, "{bytes:02x?}");

    let start = std::array::from_fn(|at| list.get(at).copied().unwrap_or(0));
    let has_flag = [1, 4, 8].iter().any(|bit| start[20] & bit != 0);
    let expected = match action {
        Some(7) => Some(BeyondNexus::Cdb),
        Some(0 | 6) if has_flag => Some(BeyondNexus::ParameterList),
        _ => (opcode == 0x83).then_some(BeyondNexus::Opcode),
    };
    assert_eq!(BeyondNexus::of(cdb, || start), expected, "{bytes:02x?}");

    // A command whose buffer counts has either ended well, or met the medium.
    let has_failed = scsi::is_failure(scsi::CHECK_CONDITION, bytes);
    if let (true, true, &[0x72, key, _, ..]) = (scsi::may_have_data(bytes), has_failed, bytes) {
        assert!(matches!(key % 16, 3 | 4), "{bytes:02x?}");
    }
}

/// The hull has every block that is named, and none beyond the first and the last.
fn check_unmap(list: &[u8]) {
    let named = list.chunks_exact(16).filter_map(|it| {
        let (lba, blocks) = (get(it, 0, 8)?, get(it, 8, 4)?);
        Some((lba, lba.saturating_add(blocks))).filter(|it| it.0 < it.1)
    });
    let expected = named.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
    let hull = Extent::of_unmap(list);
    assert_eq!((hull.start, hull.end), expected.unwrap_or((0, 0)));
}

/// Whatever is accepted says what the list does.
fn check_copy(list: &[u8]) {
    let Ok(segment) = Segment::parse(list) else {
        return;
    };
    let field = |offset, len| get(list, offset, len).expect("the list is long enough");
    let start = 16 + field(2, 2) as usize;
    assert_eq!((field(8, 4), field(start, 1)), (28, 2), "{list:02x?}");
    assert_eq!(segment.blocks, field(start + 10, 2));
    for (place, index, lba) in [(segment.from, 4, 12), (segment.to, 6, 20)] {
        let target = 16 + 32 * field(start + index, 2) as usize;
        let naa = (u128::from(field(target + 8, 8)) << 64) | u128::from(field(target + 16, 8));
        assert!(target < start, "{list:02x?}");
        assert_eq!((place.disk.0, place.lba), (naa, field(start + lba, 8)));
    }
}

pub fn check(bytes: &[u8]) {
    check_cdb(bytes);
    check_workarounds(bytes);
    check_unmap(bytes);
    check_copy(bytes);
}
