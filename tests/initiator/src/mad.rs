// SPDX-License-Identifier: GPL-2.0

//! Device management: the queries with which srp_daemon discovers a target, and bad ones.

use crate::{
    rdma::{MadPort, MAD_LEN},
    target::{Target, CREDITS},
    transfer::ensure_same,
    wait,
};
use anyhow::{Context, Result};

const CLASS: u8 = 0x06;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const GET_RESPONSE: u8 = 0x81;
const DATA_OFFSET: usize = 64;
/// The core replaces the first half of the transaction ID, to find the sender of a reply.
const AGENT_ID: std::ops::Range<usize> = 8..12;
/// Fills a request, to show which of its bytes the reply keeps.
const FILL: u8 = 0xee;
/// The flags of IOUnitInfo, which the C driver takes from the request. Queries leave them zero.
const UNIT_FLAGS: usize = DATA_OFFSET + 3;

const CLASS_PORT_INFO: u16 = 0x01;
const IO_UNIT_INFO: u16 = 0x10;
const CONTROLLER_PROFILE: u16 = 0x11;
const SERVICE_ENTRIES: u16 = 0x12;

const UNSUPPORTED: u16 = 0x000c;
const INVALID_FIELD: u16 = 0x001c;
const NO_CONTROLLER: u16 = 0x0100;

struct Query {
    method: u8,
    attribute: u16,
    modifier: u32,
    /// The start of the reply's data, or its status.
    answer: Result<Vec<u8>, u16>,
}

fn padded(parts: &[&[u8]], len: usize) -> Vec<u8> {
    let mut data = parts.concat();
    data.resize(len, 0);
    data
}

fn controller_profile(target: &Target) -> Result<Vec<u8>> {
    // What rxe says of itself: its vendor, and neither a part number nor a version.
    let (vendor, device, version) = (0x00ff_ffff_u32.to_be_bytes(), [0; 4], [0; 2]);
    let depth = if target.uses_srq()? {
        target.parameter("srpt_srq_size")?
    } else {
        CREDITS
    };
    let (class, subclass, protocol) = ([0x01, 0x00], [0x60, 0x9e], [0x01, 0x08, 0x00, 0x01]);
    let (read_depth, operations, services) = (4, 0x2b, 1);
    let parts: [&[u8]; 16] = [
        &target.service_guid.to_be_bytes(),
        &vendor,
        &device,
        &padded(&[&version], 4),
        &padded(&[&vendor], 8),
        &class,
        &subclass,
        &protocol,
        &[0; 4],
        &(depth as u16).to_be_bytes(),
        &[0, read_depth],
        &(target.max_request as u32).to_be_bytes(),
        &(target.get("attrib/srp_max_rdma_size")? as u32).to_be_bytes(),
        &[operations, 0, services],
        &[0; 9],
        b"Linux SRP target",
    ];
    Ok(padded(&parts, 128))
}

fn queries(target: &Target) -> Result<Vec<Query>> {
    let get = |attribute, modifier, answer| Query {
        method: GET,
        attribute,
        modifier,
        answer,
    };
    let profile = controller_profile(target)?;
    let name = padded(
        &[format!("SRP.T10:{:016x}", target.service_guid).as_bytes()],
        40,
    );
    let services = padded(&[&name, &target.service_guid.to_be_bytes()], 192);
    let unit = [&[0, 1, 16, 0][..], &padded(&[&[0x10]], 8)].concat();

    let mut queries = vec![
        get(
            CLASS_PORT_INFO,
            0,
            Ok(padded(&[&[1, 1, 0, 0, 0, 0, 0, 20]], 72)),
        ),
        get(IO_UNIT_INFO, 0, Ok(unit)),
    ];
    for slot in [0, 1, 2, 3, 16, 17, 0xffff] {
        let answer = |data: &Vec<u8>| match slot {
            1 | 2 => Ok(data.clone()),
            3..=16 => Err(NO_CONTROLLER),
            _ => Err(INVALID_FIELD),
        };
        queries.push(get(CONTROLLER_PROFILE, slot, answer(&profile)));
        queries.push(get(SERVICE_ENTRIES, slot << 16, answer(&services)));
    }
    queries.push(get(CONTROLLER_PROFILE, 0x1_0001, Err(INVALID_FIELD)));
    for (low, high) in [(0, 1), (1, 1), (1, 0), (0, 2), (255, 255)] {
        let answer = (low <= high && high <= 1)
            .then(|| services.clone())
            .ok_or(NO_CONTROLLER);
        queries.push(get(SERVICE_ENTRIES, (1 << 16) | (high << 8) | low, answer));
    }
    for attribute in [0x00, 0x02, 0x13, 0x20, 0xffff] {
        queries.push(get(attribute, 1, Err(UNSUPPORTED)));
    }
    for attribute in [
        CLASS_PORT_INFO,
        IO_UNIT_INFO,
        CONTROLLER_PROFILE,
        SERVICE_ENTRIES,
    ] {
        queries.push(Query {
            method: SET,
            ..get(attribute, 1, Err(UNSUPPORTED))
        });
    }
    Ok(queries)
}

impl Query {
    fn encode(&self, method: u8, status: u16, id: u32, data: &[u8]) -> [u8; MAD_LEN] {
        let header = [
            &[1, CLASS, 1, method][..],
            &status.to_be_bytes(),
            &[0; 2],
            &u64::from(id).to_be_bytes(),
            &self.attribute.to_be_bytes(),
            &[0; 2],
            &self.modifier.to_be_bytes(),
        ]
        .concat();
        let mut mad = [FILL; MAD_LEN];
        mad[UNIT_FLAGS] = 0;
        mad[..DATA_OFFSET].copy_from_slice(&padded(&[&header], DATA_OFFSET));
        mad[DATA_OFFSET..][..data.len()].copy_from_slice(data);
        mad
    }

    /// Sends the query, and returns its reply if that is right in every byte.
    fn check(&self, port: &MadPort, id: u32) -> Result<[u8; MAD_LEN]> {
        let request = self.encode(self.method, 0, id, &[]);
        let mut reply = port.call(request, wait::patience())?.context("no reply")?;
        reply[AGENT_ID].fill(0);
        let expected = match &self.answer {
            Ok(data) => self.encode(GET_RESPONSE, 0, id, data),
            Err(status) => self.encode(GET_RESPONSE, *status, id, &[]),
        };
        ensure_same(&reply, &expected)?;
        Ok(reply)
    }
}

/// Prints the flags of IOUnitInfo for a request that has them set.
pub fn survey(target: &Target) -> Result<()> {
    let query = Query {
        method: GET,
        attribute: IO_UNIT_INFO,
        modifier: 0,
        answer: Ok(Vec::new()),
    };
    let request = query.encode(GET, 0, 0, &[0xff; 4]);
    let reply = MadPort::open(target.device, CLASS, 0)?.call(request, wait::patience())?;
    println!(
        "IOUnitInfo flags: {:#x}",
        reply.context("no reply")?[UNIT_FLAGS]
    );
    run(target, 0, 0)
}

/// Sends each query at least once and `count` in all, and prints the first reply to each.
pub fn run(target: &Target, gid_index: u8, count: usize) -> Result<()> {
    let port = MadPort::open(target.device, CLASS, gid_index)?;
    let queries = queries(target)?;
    for (id, query) in queries
        .iter()
        .cycle()
        .take(count.max(queries.len()))
        .enumerate()
    {
        let Query {
            method,
            attribute,
            modifier,
            ..
        } = query;
        let name = format!("mad method {method} attribute {attribute:#x} modifier {modifier:#x}");
        let reply = query.check(&port, id as u32).context(name.clone())?;
        if id < queries.len() {
            println!(
                "{name}: {}",
                reply.map(|byte| format!("{byte:02x}")).concat()
            );
        }
    }
    Ok(())
}
