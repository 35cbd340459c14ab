// SPDX-License-Identifier: GPL-2.0

//! `SRP_LOGIN_REQ` and both answers to it.

use zerocopy::IntoBytes;

use super::{check_printable, get, set};
use crate::proto::login::{LoginRequest, Multichannel, PortParams};

pub(crate) const SERVICE_GUID: u64 = 0x0002_c903_00a1_b2c3;
pub(crate) const MAX_IT_IU_LEN: u32 = 8276;

/// The connection manager that carries a login.
#[derive(Clone, Copy, Debug)]
pub enum Carrier {
    IbCm,
    RdmaCm,
}

/// The length of a login request, and the offsets of its fields.
pub(crate) struct Layout {
    pub(crate) len: usize,
    pub(crate) opcode: usize,
    pub(crate) tag: usize,
    pub(crate) it_iu_len: usize,
    /// The driver ignores this field, so only the tests use it.
    #[cfg_attr(not(test), allow(dead_code))]
    pub(crate) formats: usize,
    pub(crate) flags: usize,
    pub(crate) immediate_offset: usize,
    pub(crate) initiator: usize,
    pub(crate) target: usize,
}

impl Carrier {
    pub(crate) fn layout(self) -> Layout {
        let at = |ib_cm, rdma_cm| [ib_cm, rdma_cm][self as usize];
        Layout {
            len: at(64, 56),
            opcode: at(0, 11),
            tag: at(8, 0),
            it_iu_len: at(16, 12),
            formats: at(24, 8),
            flags: at(26, 10),
            immediate_offset: at(28, 48),
            initiator: at(32, 16),
            target: at(48, 32),
        }
    }
}

/// An answer with the fields that both kinds have.
fn answer<const LEN: usize>(opcode: u8, tag: u64) -> [u8; LEN] {
    let mut iu = [0; LEN];
    iu[0] = opcode;
    set(&mut iu, 8, 8, tag);
    set(&mut iu, 24, 2, 0x0006);
    iu
}

/// Checks the private data of one connection request, and returns the answer that it gets.
pub fn check(data: &[u8], carrier: Carrier, enabled: bool) -> Option<Vec<u8>> {
    let at = carrier.layout();
    let request = match carrier {
        Carrier::IbCm => LoginRequest::from_ib_cm(data),
        Carrier::RdmaCm => LoginRequest::from_rdma_cm(data),
    };
    assert_eq!(request.is_some(), data.len() >= at.len);
    let request = request?;
    let field = |offset, len| get(data, offset, len).unwrap();
    let (tag, it_iu_len) = (field(at.tag, 8), field(at.it_iu_len, 4));
    let (flags, offset) = (data[at.flags], field(at.immediate_offset, 2) as u16);

    assert_eq!(request.initiator.to_bytes(), data[at.initiator..][..16]);
    assert_eq!(request.replaces_channels(), flags % 4 == 0);

    let target = [field(at.target, 8), field(at.target + 8, 8)];
    let reasons = [
        (0x1_0000, data[at.opcode] != 0),
        (0x1_0002, it_iu_len < 64 || it_iu_len > MAX_IT_IU_LEN.into()),
        (0x1_0001, !enabled),
        (0x1_0003, target != [SERVICE_GUID; 2]),
    ];
    let outcome = request.negotiate(&PortParams {
        enabled,
        service_guid: SERVICE_GUID,
        max_it_iu_len: MAX_IT_IU_LEN,
    });
    if let Some(&(reason, _)) = reasons.iter().find(|(_, applies)| *applies) {
        let why = outcome.unwrap_err();
        let mut expected = answer::<32>(0xc2, tag);
        set(&mut expected, 4, 4, reason);
        assert_eq!(request.reject(why).as_bytes(), expected);
        check_printable(why);
        return Some(expected.into());
    }

    let params = outcome.unwrap();
    let immediate = flags >= 0x80 && offset >= 48;
    assert_eq!(params.immediate_offset, immediate.then_some(offset));
    let mut expected = answer::<52>(0xc0, tag);
    set(&mut expected, 4, 4, 128);
    set(&mut expected, 16, 4, MAX_IT_IU_LEN.into());
    set(&mut expected, 20, 4, it_iu_len);
    for (code, others) in [
        (2, Multichannel::Maintained),
        (1, Multichannel::Terminated),
        (0, Multichannel::NoneExisted),
    ] {
        expected[26] = code + 0x80 * u8::from(immediate);
        assert_eq!(request.accept(&params, 128, others).as_bytes(), expected);
    }
    Some(expected.into())
}
