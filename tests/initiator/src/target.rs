// SPDX-License-Identifier: GPL-2.0

//! The target under test: logging in to it, and its configfs and debugfs files.

use crate::{
    channel::Channel,
    login::{self, Login},
    rdma::{Device, ReadDepths, Route},
    transfer::Transfer,
    wait,
};
use anyhow::{anyhow, ensure, Context, Result};
use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

const DEBUGFS: &str = "/sys/kernel/debug/ib_srpt_rs";
/// What every channel is granted.
pub const CREDITS: usize = 128;

/// The LUNs of the portal group.
pub mod lun {
    /// A RAM disk of 64 MiB.
    pub const RAM: u8 = 0;
    /// A block device on the file system of the [`Gate`](crate::gate::Gate).
    pub const GATED: u8 = 1;
    /// A file on the same file system. A write to it sleeps in the thread that submits it.
    pub const FILE: u8 = 2;
    /// A null_blk disk, which reports success without touching the buffer.
    pub const NULL: u8 = 3;
    /// A RAM disk that only the witness can reach.
    pub const WITNESS: u8 = 4;
    pub const ABSENT: u8 = 9;
}

/// The initiator ports, each with an ACL of its own.
#[derive(Clone, Copy, Debug)]
pub enum Initiator {
    Tester = 1,
    Neighbour,
    Witness,
    /// Sends commands with random bytes, so it reaches no LUN that holds data.
    Noise,
    /// Has no ACL.
    Stranger,
}

impl Initiator {
    pub fn port_id(self) -> u128 {
        0x0123_4567_89ab_cdef_fedc_ba98_7654_3200 | self as u128
    }

    pub fn name(self) -> String {
        format!("{:#034x}", self.port_id())
    }

    fn luns(self) -> &'static [u8] {
        match self {
            Self::Tester | Self::Neighbour => &[lun::RAM, lun::GATED, lun::FILE, lun::NULL],
            Self::Witness => &[lun::WITNESS],
            Self::Noise => &[lun::NULL],
            Self::Stranger => &[],
        }
    }
}

pub struct Target {
    pub device: &'static Device,
    pub route: Route,
    pub service_guid: u64,
    /// The module parameter `srp_max_req_size`.
    pub max_request: usize,
    driver: String,
    pub tpg: PathBuf,
    logins: AtomicU64,
}

pub fn variable(name: &str) -> Result<String> {
    env::var(name).context(name.to_owned())
}

pub fn read(path: impl AsRef<Path>) -> Result<String> {
    let text = fs::read_to_string(&path).with_context(|| path.as_ref().display().to_string())?;
    Ok(text.trim().to_owned())
}

pub fn write(path: impl AsRef<Path>, value: &str) -> Result<()> {
    fs::write(&path, value).with_context(|| format!("{value} > {}", path.as_ref().display()))
}

fn parameter(driver: &str, name: &str) -> Result<String> {
    read(format!("/sys/module/{driver}/parameters/{name}"))
}

/// Finds `name=VALUE` in a line of the driver's debugfs.
pub fn field<'a>(line: &'a str, name: &str) -> Result<&'a str> {
    line.split_whitespace()
        .find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        .with_context(|| format!("no {name} in '{line}'"))
}

impl Target {
    /// Finds the target, and creates the ACLs that it lacks.
    pub fn from_environment() -> Result<Self> {
        use Initiator::*;
        let target = Self::port("SRP")?;
        for initiator in [Tester, Neighbour, Witness, Noise] {
            target.add_acl(initiator)?;
        }
        Ok(target)
    }

    pub fn both_ports() -> Result<[Self; 2]> {
        Ok([Self::port("SRP")?, Self::port("SRP_SECOND")?])
    }

    /// The port that the variables with this `prefix` describe.
    fn port(prefix: &str) -> Result<Self> {
        let own = |name| variable(&format!("{prefix}_{name}"));
        let driver = variable("SRP_DRIVER")?;
        let guid = parameter(&driver, "srpt_service_guid")?;
        let service_guid = u64::from_str_radix(guid.trim_start_matches("0x"), 16)?;
        Ok(Self {
            device: Device::open(&own("DEVICE")?)?,
            route: match own("ADDRESS")?.as_str() {
                "" => Route::IbCm {
                    service_id: service_guid,
                },
                address => Route::RdmaCm(address.parse()?),
            },
            service_guid,
            max_request: parameter(&driver, "srp_max_req_size")?.parse()?,
            driver,
            tpg: own("TPG")?.into(),
            // Data derives from the login tags, and must differ from that of an earlier run.
            logins: AtomicU64::new(u64::from(std::process::id()) << 16),
        })
    }

    /// A good login, like that of ib_srp, which leaves the initiator's other channels alone.
    pub fn login_as(&self, initiator: Initiator) -> Login {
        Login {
            opcode: 0,
            tag: 0xf1e2_0000_0000_0000 | self.logins.fetch_add(1, Ordering::Relaxed),
            iu_len: self.max_request as u32,
            formats: login::BOTH_FORMATS,
            flags: login::MULTICHANNEL | login::IMMEDIATE,
            immediate_offset: login::IMMEDIATE_OFFSET,
            initiator: initiator.port_id(),
            target: (u128::from(self.service_guid) << 64) | u128::from(self.service_guid),
            reserved: 0,
            depth: CREDITS + 8,
            ack_timeout: 20,
            read_depths: ReadDepths::default(),
        }
    }

    pub fn login(&self) -> Login {
        self.login_as(Initiator::Tester)
    }

    pub fn request(&self, login: &Login) -> Result<Channel> {
        Channel::request(self.device, self.route, login)
    }

    /// Logs in as far as the grant.
    pub fn granted(&self, login: &Login) -> Result<Channel> {
        let mut channel = self.request(login)?;
        channel
            .reply()?
            .map_err(|reason| anyhow!("refused with {reason:#x}: {login:x?}"))?;
        Ok(channel)
    }

    pub fn connect(&self, login: &Login) -> Result<Channel> {
        let mut channel = self.granted(login)?;
        channel.establish()?;
        Ok(channel)
    }

    /// A channel whose LUNs are ready for commands.
    pub fn channel_of(&self, initiator: Initiator) -> Result<Channel> {
        let mut channel = self.connect(&self.login_as(initiator))?;
        initiator
            .luns()
            .iter()
            .try_for_each(|&lun| channel.clear_attention(lun))?;
        Ok(channel)
    }

    pub fn channel(&self) -> Result<Channel> {
        self.channel_of(Initiator::Tester)
    }

    /// Expects `login` to be refused with `reason`, and to be counted under `counter`.
    pub fn expect_refusal(&self, login: &Login, reason: u32, counter: &str) -> Result<()> {
        let before = self.refusals(counter)?;
        let reply = self.request(login)?.reply()?;
        ensure!(
            reply == Err(reason),
            "{reply:x?}, not a refusal with {reason:#x}: {login:x?}"
        );
        let counted = || Ok(self.refusals(counter)? == before + 1);
        wait::until(&format!("the refusal counts as {counter}"), counted)
    }

    pub fn memory(&self, lengths: &[usize]) -> Result<Transfer> {
        Transfer::new(self.device, lengths)
    }

    pub fn parameter(&self, name: &str) -> Result<usize> {
        Ok(parameter(&self.driver, name)?.parse()?)
    }

    /// Reads a number from a file of the portal group.
    pub fn get(&self, file: &str) -> Result<usize> {
        Ok(read(self.tpg.join(file))?.parse()?)
    }

    pub fn set(&self, file: &str, value: usize) -> Result<()> {
        write(self.tpg.join(file), &value.to_string())
    }

    /// Runs `body` while a file of the portal group holds `value`.
    pub fn with(&self, file: &str, value: usize, body: impl FnOnce() -> Result<()>) -> Result<()> {
        let before = self.get(file)?;
        self.set(file, value)?;
        let result = body().with_context(|| format!("with {file} = {value}"));
        self.set(file, before)?;
        result
    }

    pub fn uses_srq(&self) -> Result<bool> {
        Ok(self.get("attrib/use_srq")? == 1)
    }

    pub fn add_acl(&self, initiator: Initiator) -> Result<()> {
        self.admit(initiator.port_id(), initiator.luns())
    }

    pub fn acl(&self, port_id: u128) -> PathBuf {
        self.tpg.join(format!("acls/{port_id:#034x}"))
    }

    fn admit(&self, port_id: u128, luns: &[u8]) -> Result<()> {
        let acl = self.acl(port_id);
        for lun in luns {
            let name = format!("lun_{lun}");
            if !acl.join(&name).exists() {
                fs::create_dir_all(acl.join(&name))?;
                symlink(
                    self.tpg.join("lun").join(&name),
                    acl.join(&name).join("lun"),
                )?;
            }
        }
        Ok(())
    }

    /// Removes the ACL and its mappings. Each step waits for the commands that use it.
    pub fn remove_acl(&self, initiator: Initiator) -> Result<()> {
        self.expel(initiator.port_id(), initiator.luns())
    }

    /// Runs `body` while `port_id` has an ACL with `luns`.
    pub fn with_acl(
        &self,
        port_id: u128,
        luns: &[u8],
        body: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.admit(port_id, luns)?;
        let result = body();
        self.expel(port_id, luns)?;
        result
    }

    fn expel(&self, port_id: u128, luns: &[u8]) -> Result<()> {
        let acl = self.acl(port_id);
        for lun in luns {
            fs::remove_file(acl.join(format!("lun_{lun}/lun")))?;
            fs::remove_dir(acl.join(format!("lun_{lun}")))?;
        }
        Ok(fs::remove_dir(acl)?)
    }

    /// The numbers in a sysfs file of the block device behind `lun`.
    pub fn disk_counters(&self, lun: u8, file: &str) -> Result<Vec<usize>> {
        let info = read(self.tpg.join(format!("lun/lun_{lun}/backstore/info")))?;
        let mut words = info
            .split_whitespace()
            .skip_while(|&word| word != "device:");
        let disk = words.nth(1).context("not an iblock backstore")?;
        let counters = read(format!("/sys/block/{disk}/{file}"))?;
        counters
            .split_whitespace()
            .map(|word| Ok(word.parse()?))
            .collect()
    }

    /// The driver's lines about all channels but that of the witness.
    pub fn channels(&self) -> Result<Vec<String>> {
        let witness = Initiator::Witness.name();
        let all = read(format!("{DEBUGFS}/channels"))?;
        Ok(all
            .lines()
            .filter(|line| !line.contains(&witness))
            .map(String::from)
            .collect())
    }

    /// Waits until the driver has released all channels but `count` and that of the witness.
    pub fn expect_channels(&self, count: usize) -> Result<()> {
        wait::until(&format!("{count} channels are left"), || {
            Ok(self.channels()?.len() == count)
        })
        .with_context(|| format!("{:#?}", self.channels()))
    }

    /// Has the driver close all channels but that of the witness.
    pub fn close_channels(&self) -> Result<()> {
        let close = |line: &String| self.close_channel(field(line, "id")?);
        self.channels()?.iter().try_for_each(close)
    }

    pub fn close_channel(&self, id: &str) -> Result<()> {
        write(format!("{DEBUGFS}/close"), id)
    }

    /// Writes to a file in the fabric's `discovery_auth`.
    pub fn control(&self, file: &str, value: &str) -> Result<()> {
        let fabric = self.tpg.ancestors().nth(2).context("not a portal group")?;
        write(fabric.join("discovery_auth").join(file), value)
    }

    /// An empty `limit` clears that of the ACL.
    pub fn set_limit(&self, acl: u128, limit: &str) -> Result<()> {
        self.control("set_limit", &format!("acl={acl:#034x} {limit}"))
    }

    pub fn refusals(&self, counter: &str) -> Result<usize> {
        Ok(field(&read(format!("{DEBUGFS}/refusals"))?, counter)?.parse()?)
    }
}
