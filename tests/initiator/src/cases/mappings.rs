// SPDX-License-Identifier: GPL-2.0

//! A host gets its LUNs as they are mapped, whatever others do meanwhile.

use crate::{
    export::{self, Export, EVERYONE},
    gate::wait_for_sleeper,
    history::media::Kind,
    request::{Buffer, Request},
    response::Outcome,
    target::{write, Initiator, Target},
};
use anyhow::{anyhow, ensure, Result};
use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

cases![
    member_has_one_disk_twice,
    copy_to_a_read_only_lun,
    member_logs_in_during_a_removal,
];

fn member_has_one_disk_twice(target: &Target) -> Result<()> {
    let mut disk = Export::new(target, 0, Kind::Block)?;
    disk.map(target, EVERYONE, 0)?;
    write(disk.map(target, EVERYONE, 1)?.join("write_protect"), "1")?;
    let start = Instant::now();
    let writer = |lun, outcome| {
        let mut channel = target.connect(&target.login_as(Initiator::Stranger))?;
        channel.clear_attention(lun)?;
        let writes: Vec<_> = (0..128).map(|block| export::write(lun, block, 1)).collect();
        while start.elapsed() < Duration::from_secs(6) {
            channel.call_all(&writes, outcome)?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        let refused = scope.spawn(|| writer(1, Outcome::WRITE_PROTECTED));
        let accepted = writer(0, Outcome::GOOD);
        refused
            .join()
            .map_err(|_| anyhow!("a panic"))?
            .and(accepted)
    })
}

fn copy_to_a_read_only_lun(target: &Target) -> Result<()> {
    let from = Export::new(target, 0, Kind::Block)?;
    let to = Export::new(target, 1, Kind::Block)?;
    let acl = target.acl(Initiator::Tester.port_id());
    write(acl.join(format!("lun_{}/write_protect", to.lun)), "1")?;
    from.media.fill(3, [1].into_iter())?;
    let (cdb, list) = Request::copy_parts((from.media.naa(), 3), (to.media.naa(), 3), 1);
    let copy = Request::command(from.lun, &cdb).data_out(&Buffer::immediate(&list));
    let response = from.channel(target, Initiator::Tester)?.call(&copy)?;
    to.expect_on_medium(3, 0)?;
    response.expect(Outcome::WRITE_PROTECTED).map(drop)
}

fn member_logs_in_during_a_removal(target: &Target) -> Result<()> {
    let stuck = Export::new(target, 0, Kind::Block)?;
    let mut sound = Export::new(target, 1, Kind::Block)?;
    sound.map(target, EVERYONE, sound.lun)?;
    let mut channel = stuck.channel(target, Initiator::Tester)?;
    stuck.hold(&mut channel, &stuck.write(5, 1))?;
    let link = stuck.directory(target).join("link");
    let mut removal = Command::new("rm").arg(link).spawn()?;
    let result = wait_for_sleeper("core_tpg_remove_lun")
        .and_then(|()| sound.channel(target, Initiator::Stranger))
        .and_then(|mut member| member.call(&sound.write(5, 1))?.expect_good());
    stuck.media.mend()?;
    ensure!(removal.wait()?.success(), "the LUN was not removed");
    result.map(drop)
}
