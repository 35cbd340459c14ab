// SPDX-License-Identifier: GPL-2.0

//! GOOD means that it is on the medium, and an error goes to the commands that it concerns.

use crate::{
    export::Export,
    history::{
        media::{Kind, DISKS},
        record::block_of,
    },
    request::{offset, Request},
    response::Outcome,
    target::{Initiator, Target},
};
use anyhow::{ensure, Context, Result};

cases![
    each_write_gets_its_own_status,
    fua_reaches_the_medium,
    fua_write_to_a_bad_block_fails,
    every_host_hears_of_a_lost_write,
    long_write_same_keeps_its_length,
];

const KINDS: [Kind; 4] = [
    Kind::Block,
    Kind::WriteThroughFile,
    Kind::WriteBackFile,
    Kind::AsyncFile,
];
const FLUSH_FAILED: Outcome = Outcome::Check(4, 0x0c, 0);

fn with_fua(write: Request) -> Request {
    write.patch(offset::CDB + 1, &[0x08])
}

fn each_write_gets_its_own_status(target: &Target) -> Result<()> {
    const DEPTH: u64 = 32;

    let disk = Export::new(target, 0, Kind::WriteThroughFile)?;
    let bad = 0..DEPTH / 4;
    disk.media.set_bad(&bad)?;
    disk.media.set("delay_ms", 8)?;
    let mut channel = disk.channel(target, Initiator::Tester)?;
    for value in 1..=24 {
        let blocks = (0..DEPTH).map(|index| index * 5 % DEPTH);
        let writes: Vec<_> = blocks.clone().map(|it| disk.write(it, value)).collect();
        for (tag, block) in channel.send_all(&writes)?.into_iter().zip(blocks) {
            let outcome = channel.receive(tag)?.outcome;
            ensure!(
                (outcome == Outcome::GOOD) != bad.contains(&block),
                "blocks {bad:?} fail, and the write to block {block} got {outcome:x?}"
            );
            disk.expect_on_medium(block, if bad.contains(&block) { 0 } else { value })?;
        }
    }
    Ok(())
}

/// Calls `case` for each kind of backstore on each kind of disk.
fn with_each(target: &Target, case: impl Fn(&Export, Kind) -> Result<()>) -> Result<()> {
    // The first two disks are alike.
    for (disk, kind) in (1..DISKS).flat_map(|disk| KINDS.map(|kind| (disk, kind))) {
        let result = case(&Export::new(target, disk, kind)?, kind);
        result.with_context(|| format!("{kind:?} on disk {disk}"))?;
    }
    Ok(())
}

/// Without a write cache, every write is like one with FUA.
fn durable_write(disk: &Export, kind: Kind) -> Request {
    match disk.media.is_write_back(kind) {
        true => with_fua(disk.write(7, 1)),
        false => disk.write(7, 1),
    }
}

fn fua_reaches_the_medium(target: &Target) -> Result<()> {
    with_each(target, |disk, kind| {
        let mut channel = disk.channel(target, Initiator::Tester)?;
        channel.call(&durable_write(disk, kind))?.expect_good()?;
        disk.expect_on_medium(7, 1)
    })
}

fn fua_write_to_a_bad_block_fails(target: &Target) -> Result<()> {
    with_each(target, |disk, kind| {
        disk.media.set_bad(&(7..8))?;
        let mut channel = disk.channel(target, Initiator::Tester)?;
        let outcome = channel.call(&durable_write(disk, kind))?.outcome;
        ensure!(outcome != Outcome::GOOD, "it got GOOD");
        Ok(())
    })
}

fn every_host_hears_of_a_lost_write(target: &Target) -> Result<()> {
    for (disk, kind) in [(0, Kind::WriteBackFile), (2, Kind::Block)] {
        let disk = Export::new(target, disk, kind)?;
        let mut writer = disk.channel(target, Initiator::Tester)?;
        let mut other = disk.channel(target, Initiator::Neighbour)?;
        disk.media.set_bad(&(7..8))?;
        writer.call(&disk.write(7, 1))?.expect_good()?;
        let first = other.call(&disk.flush())?.outcome;
        ensure!(first != Outcome::GOOD, "{kind:?}: the first flush got GOOD");

        disk.media.mend()?;
        // The first report may not have arrived.
        let mut again = disk.channel(target, Initiator::Neighbour)?;
        again.call(&disk.flush())?.expect(FLUSH_FAILED)?;
        let told = writer.call(&disk.flush())?.expect(FLUSH_FAILED);
        told.with_context(|| format!("{kind:?}: the flush of the writer"))?;
        writer.call(&disk.write(7, 2))?.expect_good()?;
        writer.call(&disk.flush())?.expect_good()?;
        disk.expect_on_medium(7, 2)?;
    }
    Ok(())
}

/// LIO keeps a CDB of more than 32 bytes in another place than a shorter one.
fn long_write_same_keeps_its_length(target: &Target) -> Result<()> {
    with_each(target, |disk, _| {
        let mut cdb = [0; 36];
        (cdb[0], cdb[7], cdb[9], cdb[19], cdb[31]) = (0x7f, 28, 0x0d, 7, 1);
        let block = block_of(1);
        let memory = target.memory(&[block.len()])?;
        memory.fill(&block);
        let same = Request::command(disk.lun, &cdb).data_out(&memory.direct());
        let mut channel = disk.channel(target, Initiator::Tester)?;
        channel.call(&same)?.expect_good()?;
        channel.call(&disk.flush())?.expect_good()?;
        disk.expect_on_medium(7, 1)?;
        disk.expect_on_medium(8, 0)
    })
}
