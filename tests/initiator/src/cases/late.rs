// SPDX-License-Identifier: GPL-2.0

//! Writes that the disk carries out late, and the commands around them.

use crate::{
    blockage::{catch_up, leave_time_for_a_fault},
    export::Export,
    gate::wait_for_abort,
    history::{
        media::Kind,
        record::{self, block_of},
    },
    login::{Login, IMMEDIATE},
    request::{cdb16, function, offset, Buffer, Request, BLOCK, WRITE_16},
    response::Outcome,
    target::{Initiator, Target},
};
use anyhow::{ensure, Context, Result};
use std::fs;

cases![
    command_stays_with_its_disk,
    newer_write_of_another_path_stays,
    other_blocks_do_not_wait,
    cached_write_does_not_pass_an_unmap,
    read_only_host_holds_up_nobody,
    withheld_data_holds_up_nobody,
    abort_beside_a_reset,
    ordered_command_holds_up_only_its_channel,
    commands_behind_an_ordered_one_overlap,
];

const ORDERED: u8 = 2;

fn command_stays_with_its_disk(target: &Target) -> Result<()> {
    let old = Export::new(target, 0, Kind::Block)?;
    let mut new = Export::new(target, 1, Kind::Block)?;
    let mut first = old.channel(target, Initiator::Tester)?;
    old.hold(&mut first, &old.write(1, 1))?;
    let mut second = target.connect(&Login {
        flags: IMMEDIATE,
        ..target.login()
    })?;
    let tag = second.send(&old.write(2, 2))?;
    catch_up(&mut second)?;

    let acl = Initiator::Tester.port_id();
    fs::remove_file(target.acl(acl).join(format!("lun_{}/link", old.lun)))?;
    new.map(target, acl, old.lun)?;
    // Takes the unit attention that would stop the write.
    drop(old.channel(target, Initiator::Tester)?);
    old.media.mend()?;
    let is_good = second.receive(tag)?.outcome == Outcome::GOOD;
    new.expect_on_medium(2, 0)?;
    old.expect_on_medium(2, if is_good { 2 } else { 0 })
}

fn newer_write_of_another_path_stays(target: &Target) -> Result<()> {
    let [_, second_port] = Target::both_ports()?;
    let mut source = Export::new(target, 1, Kind::Block)?;
    source.media.fill(9, [1].into_iter())?;
    let mut disk = Export::new(target, 0, Kind::Block)?;
    source.add_port(&second_port)?;
    disk.add_port(&second_port)?;

    let one = |opcode| cdb16(opcode, 5, BLOCK);
    let late_writes = [
        (one(WRITE_16), block_of(1)),
        (one(0x93), block_of(1)),
        (one(0x89), [block_of(0), block_of(1)].concat()),
        Request::unmap_parts(5, 1),
        Request::copy_parts((source.media.naa(), 9), (disk.media.naa(), 5), 1),
    ];
    for (index, (cdb, data)) in late_writes.into_iter().enumerate() {
        disk.media.fill(5, [0].into_iter())?;
        let mut first = disk.channel(target, Initiator::Tester)?;
        let mut second = second_port.connect(&second_port.login())?;
        second.clear_attention(disk.lun)?;
        let late = Request::command(disk.lun, &cdb).data_out(&Buffer::immediate(&data));
        disk.hold(&mut first, &late)?;
        if index % 2 == 0 {
            first.connection.vanish()?;
        } else {
            drop(first);
        }

        let tag = second.send(&disk.write(5, 2))?;
        leave_time_for_a_fault();
        disk.media.mend()?;
        second.receive(tag)?.expect_good()?;
        disk.wait_for_held(0)?;
        leave_time_for_a_fault();
        let verdict = disk.expect_on_medium(5, 2);
        verdict.with_context(|| format!("after opcode {:#x}", cdb[0]))?;
    }
    Ok(())
}

fn other_blocks_do_not_wait(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut first = disk.channel(target, Initiator::Tester)?;
    let mut second = disk.channel(target, Initiator::Neighbour)?;
    disk.hold(&mut first, &disk.write(5, 1))?;
    second.call_all(&[disk.write(4, 2), disk.write(6, 2)], Outcome::GOOD)
}

fn cached_write_does_not_pass_an_unmap(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::WriteBackFile)?;
    let mut channel = disk.channel(target, Initiator::Tester)?;
    let (cdb, list) = Request::unmap_parts(5, 1);
    let unmap = Request::command(disk.lun, &cdb).data_out(&Buffer::immediate(&list));
    for request in [disk.write(5, 1), unmap, disk.flush()] {
        channel.call(&request)?.expect_good()?;
    }
    disk.expect_on_medium(5, 0)
}

fn read_only_host_holds_up_nobody(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let acl = target.acl(Initiator::Neighbour.port_id());
    fs::write(acl.join(format!("lun_{}/write_protect", disk.lun)), "1")?;
    let mut writer = disk.channel(target, Initiator::Tester)?;
    let mut reader = disk.channel(target, Initiator::Neighbour)?;
    disk.hold(&mut writer, &disk.write(5, 1))?;
    let same = Request::command(disk.lun, &cdb16(0x93, 0, 64 * BLOCK));
    reader.send(&same.data_out(&Buffer::immediate(&block_of(2))))?;
    catch_up(&mut reader)?;
    writer.call(&disk.write(6, 1))?.expect_good().map(drop)
}

fn withheld_data_holds_up_nobody(target: &Target) -> Result<()> {
    const BLOCKS: usize = 256;

    let disk = Export::new(target, 0, Kind::Block)?;
    let mut other = disk.channel(target, Initiator::Neighbour)?;
    let mut silent = disk.channel(target, Initiator::Tester)?;
    let memory = target.memory(&[BLOCKS * record::BLOCK])?;
    let cdb = cdb16(WRITE_16, 0, BLOCKS * BLOCK);
    let large = Request::command(disk.lun, &cdb).data_out(&memory.direct());
    silent.send_all(&vec![large; 32])?;
    silent.flush()?;
    silent.connection.vanish()?;

    other.call(&disk.write(5, 2))?.expect_good()?;
    let channels = target.channels()?;
    let is_live = channels.iter().filter(|it| it.contains("state=live"));
    ensure!(is_live.count() == 2, "it waited for a close: {channels:#?}");
    Ok(())
}

fn abort_beside_a_reset(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    for is_reset_first in [true, false] {
        let mut writer = disk.channel(target, Initiator::Tester)?;
        let mut other = disk.channel(target, Initiator::Neighbour)?;
        let write = disk.hold(&mut writer, &disk.write(5, 1))?;
        let abort = Request::task(disk.lun, function::ABORT_TASK, write);
        let reset = Request::task(disk.lun, function::LUN_RESET, 0);
        let mut steps = [(&mut writer, abort), (&mut other, reset)];
        steps.rotate_left(is_reset_first.into());
        let mut tags = Vec::new();
        for (channel, request) in &mut steps {
            tags.push(channel.send(request)?);
            wait_for_abort()?;
            leave_time_for_a_fault();
        }
        disk.media.mend()?;
        for ((channel, _), tag) in steps.iter_mut().zip(tags) {
            channel.receive(tag)?.expect(Outcome::COMPLETE)?;
        }
    }
    Ok(())
}

fn ordered(disk: &Export) -> Request {
    Request::test_unit_ready(disk.lun).patch(offset::ATTRIBUTE, &[ORDERED])
}

fn ordered_command_holds_up_only_its_channel(target: &Target) -> Result<()> {
    let disk = Export::new(target, 0, Kind::Block)?;
    let mut busy = disk.channel(target, Initiator::Tester)?;
    let mut other = disk.channel(target, Initiator::Neighbour)?;
    disk.hold(&mut busy, &disk.write(5, 1))?;
    other.send(&ordered(&disk))?;
    catch_up(&mut other)?;
    busy.call(&disk.write(6, 1))?.expect_good().map(drop)
}

fn commands_behind_an_ordered_one_overlap(target: &Target) -> Result<()> {
    const DEPTH: u64 = 8;

    let disk = Export::new(target, 0, Kind::Block)?;
    let mut channel = disk.channel(target, Initiator::Tester)?;
    disk.media.set("frozen", 1)?;
    let mut requests = vec![disk.write(0, 1), ordered(&disk)];
    requests.extend((1..=DEPTH).map(|index| disk.write(2 * index, 1)));
    let tags = channel.send_all(&requests)?;
    leave_time_for_a_fault();
    disk.media.set("hold", DEPTH)?;
    disk.media.set("frozen", 0)?;
    disk.wait_for_held(DEPTH)?;
    disk.media.mend()?;
    channel.receive_all(&tags, Outcome::GOOD)
}
