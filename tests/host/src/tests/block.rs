// SPDX-License-Identifier: GPL-2.0

//! Which blocks a command changes.

use std::collections::BTreeMap;

use super::*;
use crate::bindings::scsi::{cdb, Direction};
use crate::model::{block::check, set};
use crate::proto::copy::{Naa, Segment};
use crate::proto::read_only::is_harmless;

#[test]
fn every_opcode_at_every_length() {
    for_all(40, (noise(32), 0..0x12u64), |(mut cdb, action)| {
        for opcode in (0..=u8::MAX).chain([0x7f]) {
            cdb[0] = opcode;
            (0..=cdb.len()).for_each(|len| check(&cdb[..len]));
        }
        set(&mut cdb, 8, 2, action);
        (0..=cdb.len()).for_each(|len| check(&cdb[..len]));
    });
}

/// Noise almost never has two equal keys, or a service action that means something.
#[test]
fn damaged_reservations_and_variable_length_cdbs() {
    let opcodes = pick(&[0x5f, 0x5f, 0x5f, 0x7f, 0x7f, 0x83]);
    let keys = [(); 2].map(|()| pick(&[0, 1, 1 << 63]));
    let fields = (opcodes, any::<u8>(), 0..0x12u64, keys, 0..=8u32);
    let commands = fields.prop_map(|(opcode, action, long_action, keys, flag)| {
        let mut bytes = vec![0; 16 + 24];
        (bytes[0], bytes[1]) = (opcode, action & 0xe7);
        set(&mut bytes, 8, 2, long_action);
        set(&mut bytes, 16, 8, keys[0]);
        set(&mut bytes, 16 + 8, 8, keys[1]);
        set(&mut bytes, 16 + 20, 1, 1 << flag);
        bytes
    });
    let mut reached = BTreeMap::new();
    for_all(10_000, damaged(commands), |bytes| {
        check(&bytes);
        if let (Some(0x5f | 0x7f), Some((cdb, list))) = (bytes.first(), bytes.split_at_checked(16))
        {
            let beyond = cdb::BeyondNexus::of(cdb, || list.try_into().unwrap_or_default());
            let harms = [Direction::In, Direction::Out].map(|it| cdb::contradicts_a_disk(cdb, it));
            let outcome = (cdb::self_preempted_key(cdb, list).is_some(), beyond, harms);
            *reached.entry(format!("{outcome:?}")).or_insert(0) += 1;
        }
    });
    // Nothing, the sender's own key, two kinds of `BeyondNexus`, and two directions.
    assert_eq!(
        reached.values().filter(|&&it| it > 50).count(),
        6,
        "{reached:?}"
    );
}

#[test]
fn damaged_copies() {
    let lists = ([0..1u64 << 60, 0..1 << 60], noise(18)).prop_map(|(disks, blocks)| {
        let mut list = [vec![0; 90], blocks].concat();
        for (offset, len, value) in [(2, 2, 64), (8, 4, 28), (80, 4, 0x0200_0018), (86, 2, 1)] {
            set(&mut list, offset, len, value);
        }
        for (target, disk) in [16, 48].into_iter().zip(disks) {
            set(&mut list, target, 8, 0xe400_0000_0103_0010);
            set(&mut list, target + 8, 8, (6 << 60) | disk);
        }
        assert!(Segment::parse(&list).is_ok());
        list
    });
    for_all(20_000, damaged(lists), |list| check(&list));
}

#[test]
fn designators_are_those_of_inquiry() {
    let naa = Naa::of(0x001405, b"f3b8a9c2-1d4e-4f60-8a7b-0c1d2e3f4a5b");
    assert_eq!(naa.0, 0x6001_405f_3b8a_9c21_d4e4_f608_a7b0_c1d2);
    assert_eq!(Naa::of(0x001405, b"srpt-d1").0, 0x6001405d1 << 92);
}

#[test]
fn no_device_lets_its_medium_be_changed() {
    // ERASE, WRITE FILEMARKS and FORMAT MEDIUM of a tape; BLANK and CLOSE TRACK of a CD; MOVE MEDIUM.
    let changes: [(u32, &[u8]); 4] = [
        (0x01, &[0x19, 0x93, 0x10, 0x80, 0x04, 0x0a]),
        (0x05, &[0xa1, 0x5b, 0x04, 0x2a]),
        (0x08, &[0xa5, 0xa6]),
        (0x1f, &[0x0a, 0x2a, 0x3b, 0xc0]),
    ];
    for (device_type, opcodes) in changes {
        assert!(is_harmless(device_type, &[0x12; 16]));
        for &opcode in opcodes {
            assert!(!is_harmless(device_type, &[opcode; 16]), "{opcode:#x}");
        }
    }
}
