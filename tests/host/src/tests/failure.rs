// SPDX-License-Identifier: GPL-2.0

//! Which ends of a command count as failures.

use crate::bindings::scsi::{is_failure, BUSY, CHECK_CONDITION, GOOD, TASK_ABORTED};

#[test]
fn statuses() {
    let failures = [GOOD, 0x18, BUSY, TASK_ABORTED].map(|status| is_failure(status, &[]));
    assert_eq!(failures, [false, false, true, true]);
    assert!(is_failure(CHECK_CONDITION, &[0x70]));
}

#[test]
fn sense_in_either_format() {
    for (what, key, code, failed) in [
        ("a filemark", 0x80, 0x00, false),
        ("an unknown opcode", 0x05, 0x20, false),
        ("an unknown page", 0x05, 0x24, false),
        ("a reset", 0x06, 0x29, false),
        ("standby", 0x02, 0x04, false),
        ("a lock that is taken", 0x0e, 0x1d, false),
        ("LIO's word for an I/O error", 0x02, 0x08, true),
        ("a bad block", 0x03, 0x11, true),
        ("beyond the end", 0x05, 0x21, true),
        ("write protection", 0x07, 0x27, true),
    ] {
        let mut fixed = [0; 18];
        (fixed[0], fixed[2], fixed[12]) = (0x70, key, code);
        assert_eq!(is_failure(CHECK_CONDITION, &fixed), failed, "{what}");
        let descriptor = [0x72, key, code, 0, 0, 0, 0, 0];
        assert_eq!(is_failure(CHECK_CONDITION, &descriptor), failed, "{what}");
    }
}
