// SPDX-License-Identifier: GPL-2.0

//! The commands that a read-only LUN passes through to its device.
//!
//! An opcode means something else to each type of device, and many that change the medium have no
//! data-out. So only those pass that are known to be harmless.

use crate::bindings::scsi::cdb::be;

const DISK: u32 = 0x00;
const TAPE: u32 = 0x01;
const WORM: u32 = 0x04;
const ROM: u32 = 0x05;
const MOD: u32 = 0x07;
const CHANGER: u32 = 0x08;
const RBC: u32 = 0x0e;
const ZBC: u32 = 0x14;

/// Whether `cdb` leaves the medium of a device of this peripheral type as it is.
pub(crate) fn is_harmless(device_type: u32, cdb: &[u8]) -> bool {
    let opcode = be::<1>(cdb, 0);
    let for_all_types = matches!(
        opcode,
        // TEST UNIT READY, REQUEST SENSE, INQUIRY, MODE SENSE, LOG SENSE and REPORT LUNS.
        0x00 | 0x03 | 0x12 | 0x1a | 0x5a | 0x4d | 0xa0
        // RECEIVE DIAGNOSTIC RESULTS, PREVENT ALLOW MEDIUM REMOVAL and READ BUFFER.
        | 0x1c | 0x1e | 0x3c | 0x9b
        // RESERVE, RELEASE and PERSISTENT RESERVE IN.
        | 0x16 | 0x17 | 0x56 | 0x57 | 0x5e
    );
    // RECEIVE COPY RESULTS, READ ATTRIBUTE, SECURITY PROTOCOL IN, MAINTENANCE IN and SERVICE ACTION
    // IN (12). MMC has other uses for some of these.
    let for_all_but_mmc = matches!(opcode, 0x84 | 0x8c | 0xa2 | 0xa3 | 0xab) && device_type != ROM;

    let for_this_type = match device_type {
        // READ (32) and VERIFY (32).
        DISK | ZBC if opcode == 0x7f => matches!(be::<2>(cdb, 8), 0x09 | 0x0a),
        // READ CAPACITY (16), READ LONG (16), GET LBA STATUS, REPORT REFERRALS, GET STREAM STATUS
        // and GET PHYSICAL ELEMENT STATUS. Beside them, REMOVE ELEMENT AND TRUNCATE erases the disk.
        DISK | WORM | MOD | RBC | ZBC if opcode == 0x9e => {
            matches!(be::<1>(cdb, 1) & 0x1f, 0x10..=0x13 | 0x16 | 0x17)
        }
        DISK | WORM | MOD | RBC | ZBC => matches!(
            opcode,
            // READ, READ LONG, READ CAPACITY, READ DEFECT DATA and REPORT ZONES.
            0x08 | 0x28 | 0xa8 | 0x88 | 0x3e | 0x25 | 0x37 | 0xb7 | 0x95
            // VERIFY, PRE-FETCH and SYNCHRONIZE CACHE.
            | 0x2f | 0xaf | 0x8f | 0x34 | 0x90 | 0x35 | 0x91
            // REZERO UNIT, SEEK and START STOP UNIT.
            | 0x01 | 0x0b | 0x2b | 0x1b
        ),
        TAPE => matches!(
            opcode,
            // READ, READ REVERSE and VERIFY.
            0x08 | 0x88 | 0x0f | 0x81 | 0x13 | 0x8f
            // READ BLOCK LIMITS, READ POSITION and REPORT DENSITY SUPPORT.
            | 0x05 | 0x34 | 0x44
            // REWIND, SPACE, LOCATE and LOAD UNLOAD.
            | 0x01 | 0x11 | 0x91 | 0x2b | 0x92 | 0x1b
        ),
        ROM => matches!(
            opcode,
            // READ, READ CD, READ CD MSF, VERIFY, SEEK, START STOP UNIT and SET CD SPEED.
            0x08 | 0x28 | 0xa8 | 0xbe | 0xb9 | 0x2f | 0x2b | 0x1b | 0xbb
            // READ CAPACITY, FORMAT CAPACITIES, SUB-CHANNEL, TOC, HEADER and BUFFER CAPACITY.
            | 0x25 | 0x23 | 0x42 | 0x43 | 0x44 | 0x5c
            // READ DISC INFORMATION, TRACK INFORMATION and DISC STRUCTURE, and REPORT KEY.
            | 0x51 | 0x52 | 0xad | 0xa4
            // GET CONFIGURATION, EVENT STATUS NOTIFICATION and PERFORMANCE, and MECHANISM STATUS.
            | 0x46 | 0x4a | 0xac | 0xbd
            // PLAY AUDIO, PAUSE/RESUME and STOP PLAY.
            | 0x45 | 0x47 | 0xa5 | 0x4b | 0x4e
        ),
        // INITIALIZE ELEMENT STATUS, READ ELEMENT STATUS and REQUEST VOLUME ELEMENT ADDRESS.
        CHANGER => matches!(opcode, 0x07 | 0x37 | 0xb8 | 0xb5),
        _ => false,
    };
    for_all_types || for_all_but_mmc || for_this_type
}
