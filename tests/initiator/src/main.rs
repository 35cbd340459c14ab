// SPDX-License-Identifier: GPL-2.0

//! An SRP initiator for testing the target on the same machine. It shares no code with the driver.

#![deny(unsafe_code)]

mod blockage;
mod cases;
mod channel;
mod export;
mod gate;
mod history;
mod login;
mod mad;
mod malformed;
mod profile;
mod rdma;
mod request;
mod response;
mod survey;
mod sweep;
mod target;
mod transfer;
mod wait;
mod witness;

use anyhow::{bail, Result};
use std::{env, time::Duration};
use target::Target;

const USAGE: &str = "\
usage: srp-initiator run GROUP[::CASE]...  check the target
       srp-initiator list                  print the groups and their cases
       srp-initiator malformed COUNT SEED  send random malformed requests
       srp-initiator sweep PERCENT SEED ANSWERS ACL [SG...]
                                           send every opcode; see tests/selftests/sweep.sh
       srp-initiator history SEED ROUNDS SECONDS
                                           check random histories; see tests/selftests/history.sh
       srp-initiator history-of BLOCK STOP DISK...
                                           check four blocks of each disk, until the file STOP exists
       srp-initiator survey                print what the target accepts and replies
       srp-initiator target-names DIR GID  print which names the empty fabric DIR accepts
       srp-initiator stranger              print the reply to a port ID that has no ACL
       srp-initiator mad GID-INDEX COUNT   check device management, and print its replies

tests/selftests/lib/protocol.sh builds the target, and describes it in the environment:
  SRP_DRIVER   the module's name
  SRP_DEVICE   the RDMA device of both ends
  SRP_ADDRESS  the RDMA/CM listener, as ADDRESS:PORT; if empty, IB/CM is used
  SRP_TPG      the portal group's directory in configfs
  SRP_GATE     the file system under the LUNs that a case may hold up
A second port has SRP_SECOND_DEVICE, SRP_SECOND_ADDRESS and SRP_SECOND_TPG.";

fn main() -> Result<()> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        ["run", _, ..] => cases::run(&Target::from_environment()?, &arguments[1..]),
        ["list"] => {
            cases::list();
            Ok(())
        }
        ["malformed", count, seed] => {
            malformed::run(&Target::from_environment()?, count.parse()?, seed.parse()?)
        }
        ["sweep", percent, seed, answers, acl, ref nodes @ ..] => {
            let target = Target::from_environment()?;
            sweep::run(&target, [percent, seed, answers, acl], nodes)
        }
        ["history", seed, rounds, seconds] => {
            let time = Duration::from_secs(seconds.parse()?);
            history::generator::run(&Target::both_ports()?, seed.parse()?, rounds.parse()?, time)
        }
        ["history-of", block, stop, ref disks @ ..] => {
            history::disks::run(block.parse()?, stop.as_ref(), disks)
        }
        ["survey"] => survey::run(&Target::from_environment()?),
        ["stranger"] => {
            println!("{}", survey::stranger(&Target::from_environment()?)?);
            Ok(())
        }
        ["target-names", fabric, gid] => {
            survey::target_names(fabric.as_ref(), u128::from_str_radix(gid, 16)?)
        }
        ["mad", gid_index, count] => mad::run(
            &Target::from_environment()?,
            gid_index.parse()?,
            count.parse()?,
        ),
        _ => bail!(USAGE),
    }
}
