// SPDX-License-Identifier: GPL-2.0

use zerocopy::IntoBytes;

use super::*;
use crate::bindings::scsi::{self, Direction, Residual};
use crate::model::set;
use crate::proto::response::{Response, ResponseCode, MAX_LEN};
use crate::proto::{name::PortId, reservation::FullStatus};

const TAG: [u8; 8] = *b"some tag";

/// Encodes over two different backgrounds, so that a byte that was not written shows.
fn encode(response: Response<'_>, credits: u32, max_len: u32) -> Vec<u8> {
    let [first, second] = [0x00, 0xff].map(|stale| {
        let mut out = [stale; MAX_LEN];
        let len = response.encode(u64::from_ne_bytes(TAG), credits, max_len, &mut out);
        out[..len].to_vec()
    });
    assert_eq!(first, second);
    first
}

fn header(credits: u32, flags: u8, status: u8) -> Vec<u8> {
    let mut iu = vec![0; 36];
    (iu[0], iu[18], iu[19]) = (0xc1, flags, status);
    set(&mut iu, 4, 4, credits.into());
    iu[8..16].copy_from_slice(&TAG);
    iu
}

#[test]
fn bare_statuses() {
    for (status, code) in [(scsi::GOOD, 0), (scsi::BUSY, 8), (scsi::TASK_ABORTED, 0x40)] {
        assert_eq!(encode(Response::bare(status), 1, 64), header(1, 0, code));
    }
}

#[test]
fn response_codes() {
    for (code, byte) in [
        (ResponseCode::Complete, 0),
        (ResponseCode::InvalidFields, 2),
        (ResponseCode::NotSupported, 4),
        (ResponseCode::Failed, 5),
    ] {
        let mut expected = header(3, 0x01, 0);
        expected[35] = 4;
        expected.extend([0, 0, 0, byte]);
        assert_eq!(encode(Response::Code(code), 3, 64), expected);
        assert_eq!(Response::Code(code).result(), byte);
    }
}

#[test]
fn bad_command_has_whole_sense_data_at_the_smallest_iu_length() {
    let mut expected = header(1, 0x02, 0x02);
    expected[31] = 18;
    expected.extend(b"\x70\0\x05\0\0\0\0\x0a\0\0\0\0\x0e\x03\0\0\0\0");
    assert_eq!(encode(Response::BAD_COMMAND, 1, 64), expected);
}

#[test]
fn sense_and_residuals_fit_any_iu_length() {
    let senses = pick(&[0, 1, 18, 28, 29, 95, 96, 97, 252]).prop_flat_map(noise);
    let max_lens = pick(&[64, 65, 131, 132, 133, 8260, u32::MAX]);
    let inputs = (
        any::<(u32, u8)>(),
        0..5usize,
        1..=u32::MAX,
        senses,
        max_lens,
    );
    for_all(10_000, inputs, |input| {
        let ((credits, status), kind, count, ref sense, max_len) = input;
        let (residual, flag, offset) = [
            (None, 0, 0),
            (Some((Direction::Out, Residual::Overflow(count))), 0x04, 20),
            (Some((Direction::Out, Residual::Underflow(count))), 0x08, 20),
            (Some((Direction::In, Residual::Overflow(count))), 0x10, 24),
            (Some((Direction::In, Residual::Underflow(count))), 0x20, 24),
        ][kind];
        let sent = sense.len().min(96).min(max_len as usize - 36);
        let mut expected = header(credits, flag + 2 * u8::from(sent > 0), status);
        if residual.is_some() {
            set(&mut expected, offset, 4, count.into());
        }
        set(&mut expected, 28, 4, sent as u64);
        expected.extend(&sense[..sent]);

        let response = Response::Status {
            status,
            sense,
            residual,
        };
        assert_eq!(encode(response, credits, max_len), expected);
        assert_eq!(response.result(), status);
    });
}

#[test]
fn full_status_descriptors() {
    let initiator = *b"initiator portID";
    for (held, target_port, flags) in [
        (None, Some(0x0102), 0x00),
        (Some(0x05), Some(1), 0x01),
        (None, None, 0x02),
        (Some(0x08), None, 0x03),
    ] {
        let mut expected = [0; 48];
        set(&mut expected, 0, 8, 0x1122_3344_5566_7788);
        (expected[12], expected[13]) = (flags, held.unwrap_or(0));
        set(&mut expected, 18, 2, target_port.map_or(0, u64::from));
        (expected[23], expected[24]) = (24, 4);
        expected[32..].copy_from_slice(&initiator);

        let id = PortId::from_bytes(initiator);
        let status = FullStatus::new(0x1122_3344_5566_7788, held, target_port, id);
        assert_eq!(status.as_bytes(), expected);
    }
}
