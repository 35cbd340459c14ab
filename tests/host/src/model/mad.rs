// SPDX-License-Identifier: GPL-2.0

//! Device management datagrams.

use super::{get, set};
use crate::proto::dm::{process_mad, Controller, MadResult};

const CONTROLLER: Controller = Controller {
    service_guid: 0x0002_c903_00a1_b2c3,
    vendor_id: 0x02c9,
    device_id: 0x101b,
    device_version: 0x00a0,
    queue_depth: 4095,
    send_size: 8276,
    rdma_size: 65536,
};

fn profile() -> Vec<u8> {
    let mut data = vec![0; 128];
    for (offset, len, value) in [
        (0, 8, 0x0002_c903_00a1_b2c3),
        (8, 4, 0x02c9),
        (12, 4, 0x101b),
        (16, 2, 0x00a0),
        (20, 4, 0x02c9),
        (28, 8, 0x0100_609e_0108_0001),
        (40, 2, 4095),
        (43, 1, 4),
        (44, 4, 8276),
        (48, 4, 65536),
        (52, 1, 0x2b),
        (54, 1, 1),
    ] {
        set(&mut data, offset, len, value);
    }
    data[64..80].copy_from_slice(b"Linux SRP target");
    data
}

fn padded(start: &[u8], len: usize) -> Vec<u8> {
    let mut data = start.to_vec();
    data.resize(len, 0);
    data
}

/// The bytes that replace the start of the request's data, or else a status.
fn outcome(request: &[u8]) -> Result<Vec<u8>, u64> {
    let slot = |len| get(request, 20, len).unwrap();
    let check_slot = |slot| match slot {
        0 | 17.. => Err(0x001c),
        3.. => Err(0x0100),
        _ => Ok(()),
    };
    match (request[3], get(request, 16, 2).unwrap()) {
        (1, 0x01) => Ok(padded(&[1, 1, 0, 0, 0, 0, 0, 20], 72)),
        (1, 0x10) => Ok(padded(&[0, 1, 16, 0, 0x10], 12)),
        (1, 0x11) => check_slot(slot(4)).map(|()| profile()),
        (1, 0x12) => {
            check_slot(slot(2))?;
            if !matches!(request[22..24], [0, 0] | [1, 0] | [1, 1]) {
                return Err(0x0100);
            }
            let mut data = padded(b"SRP.T10:0002c90300a1b2c3", 192);
            set(&mut data, 40, 8, 0x0002_c903_00a1_b2c3);
            Ok(data)
        }
        (1 | 2, _) => Err(0x000c),
        _ => Err(0x0008),
    }
}

/// Checks every byte of the reply to `request`, and returns its status.
pub fn check(request: &[u8; 256]) -> u64 {
    let controller = |port| (port == 2).then_some(CONTROLLER);
    let mut expected = *request;
    let mut status = 0;
    match outcome(request) {
        Ok(data) => expected[64..][..data.len()].copy_from_slice(&data),
        Err(error) => status = error,
    }
    expected[3] = 0x81;
    set(&mut expected, 4, 2, status);

    // Whatever the buffer held must be gone.
    let mut reply = expected.map(|byte| !byte);
    let result = process_mad(controller, 2, request, &mut reply);
    assert_eq!((result, reply), (MadResult::Reply, expected));

    let result = process_mad(controller, 1, request, &mut reply);
    assert_eq!(result, MadResult::Failure);
    status
}
