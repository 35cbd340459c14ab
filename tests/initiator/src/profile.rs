// SPDX-License-Identifier: GPL-2.0

//! Other initiators than ib_srp, as their source code shows them: login fields, IU sizes,
//! descriptors and tags. RDMA READ depths apply only over RDMA/CM, and timeouts and retry counts are
//! the test initiator's own. Neither sends SRP_I_LOGOUT.
//!
//! - iPXE: `ipxe/ipxe` at 0ab2277c40f1 (`srp.c`, `scsi.c`, `ib_srp.c`, `ib_cmrc.c`, `ib_cm.c`).
//! - WinOF: `lucasz93/WinOFED` at 913bc0ce42fa (`ulp/srp/kernel/`). Its IU length is 4196, or
//!   `srp_max_req_size` if that is less.
//!
//! SCST's target (`SCST-project/scst` at aa5cc2dd70f9, `srpt/src/ib_srpt.c`) was read for what it
//! tolerates. Like it, the driver takes the descriptor count from either field, ignores a partial entry
//! at the end of a table, and uses only the total length of a table that describes more.

use crate::{
    channel::{describe, Channel},
    login::{Login, BOTH_FORMATS},
    rdma::ReadDepths,
    request::{Buffer, Request, BLOCK},
    response::{be, Outcome, Residual, Response},
    target::{lun, Target, CREDITS},
    transfer::Transfer,
};
use anyhow::{bail, ensure, Context, Result};

/// The GUID of the adapter that the profiles pretend to have.
const GUID: u128 = 0x0002_c903_000e_0b71;
const IPXE_TAG: u64 = (u32::from_be_bytes(*b"iPXE") as u64) << 32;
const READ_10: u8 = 0x28;
const WRITE_10: u8 = 0x2a;

pub struct Profile {
    pub name: &'static str,
    login: fn(&Target) -> Login,
    /// The tag of the request with this number, as a big-endian reader sees it.
    tag: fn(u64) -> u64,
    buffer: fn(&Transfer) -> Buffer,
    /// The pieces of memory in each of its transfers.
    layouts: &'static [&'static [usize]],
    /// The commands that it has outstanding at most.
    outstanding: usize,
}

/// One command at a time, each with a direct descriptor and a count of zero.
pub const IPXE: Profile = Profile {
    name: "iPXE",
    login: |target| Login {
        tag: IPXE_TAG | 1,
        iu_len: 80,
        // The bit for direct descriptors, stored in the byte order of a little-endian CPU.
        formats: 0x0200,
        flags: 0,
        immediate_offset: 0,
        initiator: GUID,
        depth: 2,
        read_depths: ReadDepths {
            answers: 1,
            sends: 1,
        },
        ..target.login()
    },
    tag: |number| IPXE_TAG | ((number + 1) & 0xffff),
    buffer: Transfer::direct,
    layouts: &[&[BLOCK], &[127 * BLOCK], &[320 << 10]],
    outstanding: 1,
};

/// The SRP miniport of WinOF. It uses the indirect format even for one descriptor.
pub const WINOF: Profile = Profile {
    name: "WinOF",
    login: |target| Login {
        tag: 0,
        iu_len: 4196.min(target.max_request as u32),
        formats: BOTH_FORMATS,
        flags: 0,
        immediate_offset: 0,
        // The extension is the one in the target's service name.
        initiator: (u128::from(target.service_guid) << 64) | GUID,
        // It offers all that its adapter can answer, and asks for the controller's queue depth.
        read_depths: ReadDepths {
            answers: 16,
            sends: CREDITS as u8,
        },
        ..target.login()
    },
    tag: u64::swap_bytes,
    buffer: |memory| memory.external(memory.pieces.len()),
    // Whole pages are registered as one piece, up to 1 MiB. Other lists are sent as they are.
    layouts: &[&[BLOCK], &[1 << 20], &[1001, 4096, 3095], &[BLOCK; 255]],
    outstanding: CREDITS - 2,
};

/// A channel that keeps to a profile.
pub struct Session<'a> {
    pub channel: Channel,
    target: &'a Target,
    profile: &'a Profile,
    requests: u64,
}

/// A CDB in the layout of READ (10), for `len` bytes.
fn cdb10(opcode: u8, lba: u32, len: usize) -> Vec<u8> {
    let blocks = (len / BLOCK) as u16;
    [
        &[opcode, 0][..],
        &lba.to_be_bytes(),
        &[0],
        &blocks.to_be_bytes(),
        &[0],
    ]
    .concat()
}

pub fn read_10(lun: u8, lba: u32, len: usize, buffer: &Buffer) -> Request {
    Request::command(lun, &cdb10(READ_10, lba, len)).data_in(buffer)
}

pub fn write_10(lun: u8, lba: u32, len: usize, buffer: &Buffer) -> Request {
    Request::command(lun, &cdb10(WRITE_10, lba, len)).data_out(buffer)
}

impl Profile {
    pub fn login(&self, target: &Target) -> Login {
        (self.login)(target)
    }

    /// Runs `body` on a channel whose LUNs are ready, under an ACL for the profile's port ID.
    pub fn with_session(
        &self,
        target: &Target,
        body: impl FnOnce(Session<'_>) -> Result<()>,
    ) -> Result<()> {
        const LUNS: [u8; 2] = [lun::RAM, lun::GATED];
        let login = self.login(target);
        target.with_acl(login.initiator, &LUNS, || {
            let mut session = Session {
                channel: target.connect(&login)?,
                target,
                profile: self,
                requests: 0,
            };
            let grant = session.channel.grant;
            ensure!(
                grant.max_request >= login.iu_len && grant.credits as usize >= self.outstanding,
                "{grant:x?}"
            );
            LUNS.iter().try_for_each(|&lun| session.await_ready(lun))?;
            body(session)
        })
    }

    /// Finds the disk, moves data that another initiator checks, and meets an error.
    pub fn use_a_disk(&self, target: &Target) -> Result<()> {
        let mut checker = target.connect(&target.login())?;
        checker.clear_attention(lun::RAM)?;
        let result = self.with_session(target, |mut session| {
            let blocks = session.identify()?;
            for lengths in self.layouts {
                let result = session.both_ways(&mut checker, lengths);
                result.with_context(|| format!("in {} pieces", lengths.len()))?;
            }
            session.fill_the_queue(&mut checker)?;

            // The channel checks that the sense data is whole, and within the agreed length.
            let memory = target.memory(&[BLOCK])?;
            let past_the_end = read_10(lun::RAM, blocks, BLOCK, &(self.buffer)(&memory));
            session.call(&past_the_end)?.expect(Outcome::OUT_OF_RANGE)?;
            session.channel.expect_idle()
        });
        result.with_context(|| format!("as {}", self.name))
    }
}

impl Session<'_> {
    pub fn send(&mut self, request: &Request) -> Result<u64> {
        let most = self.profile.login(self.target).iu_len as usize;
        ensure!(request.0.len() <= most, "too long: {}", describe(request));
        self.requests += 1;
        let tag = (self.profile.tag)(self.requests);
        self.channel.send_tagged(request, tag)?;
        Ok(tag)
    }

    pub fn call(&mut self, request: &Request) -> Result<Response> {
        let tag = self.send(request)?;
        self.channel.receive(tag)
    }

    /// As patient as iPXE is.
    fn await_ready(&mut self, lun: u8) -> Result<()> {
        for _ in 0..=10 {
            if self.call(&Request::test_unit_ready(lun))?.outcome == Outcome::GOOD {
                return Ok(());
            }
        }
        bail!("LUN {lun} does not get ready")
    }

    /// Sends a command for `len` bytes, and returns those that it got.
    fn ask(&mut self, cdb: &[u8], len: usize) -> Result<Vec<u8>> {
        let memory = self.target.memory(&[len])?;
        let request = Request::command(lun::RAM, cdb).data_in(&(self.profile.buffer)(&memory));
        let response = self.call(&request)?.expect(Outcome::GOOD)?;
        let mut data = memory.data();
        if let Residual::InUnder(count) = response.residual {
            data.truncate(len.saturating_sub(count as usize));
        }
        Ok(data)
    }

    /// Returns the number of blocks.
    fn identify(&mut self) -> Result<u32> {
        const BLOCKS: u64 = (64 << 20) / BLOCK as u64;
        let inquiry = self.ask(&[0x12, 0, 0, 0, 255, 0], 255)?;
        ensure!(inquiry.get(8..15) == Some(b"LIO-ORG"), "{inquiry:02x?}");

        let short = self.ask(&cdb10(0x25, 0, 0), 8)?;
        let long = self.ask(&[0x9e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 32], 32)?;
        for (data, width) in [(short, 4), (long, 8)] {
            let (last, block) = (data.get(..width), data.get(width..width + 4));
            ensure!(
                last.map(be) == Some(BLOCKS - 1) && block.map(be) == Some(BLOCK as u64),
                "a capacity of {data:02x?}"
            );
        }
        Ok(BLOCKS as u32)
    }

    fn both_ways(&mut self, checker: &mut Channel, lengths: &[usize]) -> Result<()> {
        let memory = self.target.memory(lengths)?;
        let (len, buffer) = (memory.len(), (self.profile.buffer)(&memory));
        let data = checker.new_data(len);
        memory.fill(&data);
        self.call(&write_10(lun::RAM, 63, len, &buffer))?
            .expect_good()?;
        checker.expect_stored(lun::RAM, 63, &data)?;
        memory.fill(&[]);
        self.call(&read_10(lun::RAM, 63, len, &buffer))?
            .expect_good()?;
        memory.expect(&data)
    }

    /// Writes one block to as many places as it can have commands outstanding.
    fn fill_the_queue(&mut self, checker: &mut Channel) -> Result<()> {
        let memory = self.target.memory(&[BLOCK])?;
        let (data, buffer) = (checker.new_data(BLOCK), (self.profile.buffer)(&memory));
        memory.fill(&data);
        let tags: Vec<_> = (0..self.profile.outstanding as u32)
            .map(|lba| self.send(&write_10(lun::RAM, lba, BLOCK, &buffer)))
            .collect::<Result<_>>()?;
        self.channel.receive_all(&tags, Outcome::GOOD)?;
        checker.expect_stored(lun::RAM, 0, &data.repeat(tags.len()))
    }
}
