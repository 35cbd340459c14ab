// SPDX-License-Identifier: GPL-2.0

//! Only the commands that lack memory wait for it.

use super::limits::MAX_TRANSFER;
use crate::{
    blockage::{catch_up, leave_time_for_a_fault, with_each, Blockage, Obstacle::*},
    channel::Channel,
    request::{function::LUN_RESET, Buffer, Descriptor, Request},
    response::Outcome,
    target::{self, field, lun, Initiator, Target},
    transfer::Transfer,
    wait,
};
use anyhow::{ensure, Context, Result};

cases![
    other_lun_of_a_full_channel,
    longest_transfer_on_a_full_channel,
    other_channel_of_a_full_driver,
    shared_queue_is_not_drained,
    closing_channel_frees_idle_buffers,
    full_channel_frees_what_returns,
    one_buffer_serves_its_class,
    failed_allocation_frees_idle_buffers,
    errors_count_once_on_a_full_send_queue,
];

/// What the buffers of one channel may take.
const CHANNEL_MEMORY: usize = 128 << 20;
/// A little more than a power of two, which is the worst for a pool of such sizes.
const LEN: usize = 2052 << 10;
/// So many commands of that length are more than a channel has memory for.
const TOO_MANY: usize = CHANNEL_MEMORY / LEN + 3;
/// A length that is its own capacity, and that divides [`CHANNEL_MEMORY`].
const LONG: usize = 16 << 20;

fn buffer_bytes() -> Result<usize> {
    let line = target::read("/sys/kernel/debug/ib_srpt_rs/memory")?;
    Ok(field(&line, "buffer_bytes")?.parse()?)
}

/// Waits until the driver has taken all the memory that it is going to.
fn wait_for_buffers() -> Result<()> {
    wait::until("the buffers stop growing", || {
        let before = buffer_bytes()?;
        leave_time_for_a_fault();
        Ok(before >= CHANNEL_MEMORY / 4 && buffer_bytes()? <= before)
    })
}

/// Sends `count` reads of the suspended LUN, all into `memory`.
fn send_reads(channel: &mut Channel, memory: &Transfer, count: usize) -> Result<Vec<u64>> {
    let read = Request::read(Suspended.lun(), 0, memory.len(), &memory.direct());
    let tags = channel.send_all(&vec![read; count])?;
    channel.flush().context("the target takes no requests")?;
    Ok(tags)
}

/// Reads `len` bytes of the null LUN into `memory`.
fn read_null(channel: &mut Channel, memory: &Transfer, len: usize) -> Result<()> {
    let buffer = Buffer::Direct(Descriptor {
        len: len as u32,
        ..memory.pieces[0]
    });
    channel.call_all(&[Request::read(lun::NULL, 0, len, &buffer)], Outcome::GOOD)
}

/// Longer than what may be left over below a limit.
fn long_round_trip(channel: &mut Channel) -> Result<()> {
    let data = channel.new_data(8 << 20);
    channel.write(lun::RAM, 0, &data)?;
    channel.expect_stored(lun::RAM, 0, &data)
}

fn other_lun_of_a_full_channel(target: &Target) -> Result<()> {
    with_each(target, &[Suspended, Frozen], |obstacle| {
        let (_mapping, mut channel) = obstacle.channel(target)?;
        let memory = target.memory(&[LEN])?;
        let blockage = Blockage::new(target, obstacle)?;
        let tags = if obstacle == Suspended {
            send_reads(&mut channel, &memory, TOO_MANY)?
        } else {
            let write = Request::write(obstacle.lun(), 0, LEN, &memory.direct());
            channel.send_all(&vec![write; TOO_MANY])?
        };
        long_round_trip(&mut channel).context("the other LUN")?;
        let reset = Request::task(lun::RAM, LUN_RESET, 0);
        channel.call_all(&[reset], Outcome::COMPLETE)?;
        ensure!(channel.responses_kept() == 0, "a command did not wait");
        drop(blockage);
        channel.receive_all(&tags, Outcome::GOOD)?;
        channel.expect_idle()
    })
}

fn longest_transfer_on_a_full_channel(target: &Target) -> Result<()> {
    let (_mapping, mut channel) = Suspended.channel(target)?;
    let (memory, longest) = (target.memory(&[LEN])?, target.memory(&[MAX_TRANSFER])?);
    let _blockage = Blockage::new(target, Suspended)?;
    send_reads(&mut channel, &memory, TOO_MANY)?;
    let read = Request::read(lun::NULL, 0, MAX_TRANSFER, &longest.direct());
    channel.call(&read)?.expect_good()?;
    // Before the backend lets go, so that the other reads need not be sent.
    drop(channel);
    Ok(())
}

/// All channels together may take half of the machine's memory, and these ask for more.
fn other_channel_of_a_full_driver(target: &Target) -> Result<()> {
    let meminfo = target::read("/proc/meminfo")?;
    let kib = meminfo.split_whitespace().nth(1).context("no MemTotal")?;
    let count = (kib.parse::<usize>()? << 10) / 2 / CHANNEL_MEMORY + 1;

    let (_mapping, first) = Suspended.channel(target)?;
    let mut third = target.channel_of(Initiator::Neighbour)?;
    let memory = target.memory(&[LEN])?;
    let _blockage = Blockage::new(target, Suspended)?;
    let mut hoarders = vec![first];
    for _ in 1..count {
        hoarders.push(target.channel()?);
    }
    for channel in &mut hoarders {
        send_reads(channel, &memory, TOO_MANY)?;
    }
    wait_for_buffers()?;
    long_round_trip(&mut third).context("another channel")?;
    for channel in &mut hoarders {
        long_round_trip(channel).context("another LUN")?;
        ensure!(channel.responses_kept() == 0, "a command did not wait");
    }
    Ok(())
}

/// With a shared queue, more requests wait for memory than it has buffers.
fn shared_queue_is_not_drained(target: &Target) -> Result<()> {
    const READS: usize = 90;
    let count = target.parameter("srpt_srq_size")? / (READS - CHANNEL_MEMORY / LONG) + 1;
    let _mapping = Suspended.channel(target)?.0;
    let other = target.channel_of(Initiator::Neighbour)?;
    let memory = target.memory(&[LONG])?;
    let _blockage = Blockage::new(target, Suspended)?;
    let mut hoarders = Vec::new();
    for _ in 0..count {
        let mut channel = target.channel()?;
        send_reads(&mut channel, &memory, READS)?;
        hoarders.push(channel);
    }
    other.finish(lun::RAM)
}

fn closing_channel_frees_idle_buffers(target: &Target) -> Result<()> {
    with_each(target, &[Suspended, Frozen], |obstacle| {
        let (_mapping, mut channel) = obstacle.channel(target)?;
        let memory = target.memory(&[LEN])?;
        let blockage = Blockage::new(target, obstacle)?;
        let read = Request::read(lun::NULL, 0, LEN, &memory.direct());
        channel.call_all(&vec![read; 2], Outcome::GOOD)?;
        blockage.hold_writes(&mut channel, 1)?;
        target.close_channels()?;
        wait::until("the idle buffers are freed", || Ok(buffer_bytes()? < LEN))
            .with_context(|| format!("{:?} bytes are left", buffer_bytes().ok()))
    })
}

/// An idle buffer makes way for one of another size, and a stuck LUN does not get the buffer that
/// another LUN had beyond the limit.
fn full_channel_frees_what_returns(target: &Target) -> Result<()> {
    let (_mapping, mut channel) = Suspended.channel(target)?;
    let memory = target.memory(&[LONG])?;
    let _blockage = Blockage::new(target, Suspended)?;
    send_reads(&mut channel, &memory, CHANNEL_MEMORY / LONG - 1)?;
    read_null(&mut channel, &memory, LONG)?;
    read_null(&mut channel, &memory, LONG / 2)?;
    let bytes = buffer_bytes()?;
    ensure!(bytes < CHANNEL_MEMORY, "{bytes} bytes, with an idle buffer");

    send_reads(&mut channel, &memory, 2)?;
    read_null(&mut channel, &memory, LONG)?;
    wait::until("the channel is back at its limit", || {
        Ok(buffer_bytes()? / LONG == CHANNEL_MEMORY / LONG)
    })?;
    // Before the backend lets go, so that the other reads need not be sent.
    drop(channel);
    Ok(())
}

/// Of the buffers that a burst leaves idle, one stays in use and the others are freed.
fn one_buffer_serves_its_class(target: &Target) -> Result<()> {
    const CAPACITY: usize = 640 << 10;
    let (_mapping, mut channel) = Suspended.channel(target)?;
    let memory = target.memory(&[CAPACITY])?;
    let blockage = Blockage::new(target, Suspended)?;
    let tags = send_reads(&mut channel, &memory, 4)?;
    catch_up(&mut channel)?;
    ensure!(buffer_bytes()? >= 4 * CAPACITY, "the reads have no buffers");
    drop(blockage);
    channel.receive_all(&tags, Outcome::GOOD)?;
    wait::until("just one buffer is left", || {
        for kib in [516, 600, 640] {
            read_null(&mut channel, &memory, kib << 10)?;
            catch_up(&mut channel)?;
        }
        Ok(buffer_bytes()? / CAPACITY == 1)
    })
}

/// blocking.sh runs this while every allocation of pages that may not sleep fails.
fn failed_allocation_frees_idle_buffers(target: &Target) -> Result<()> {
    let (mut channel, memory) = (target.channel()?, target.memory(&[LEN])?);
    read_null(&mut channel, &memory, LEN)?;
    read_null(&mut channel, &memory, 64 << 10)?;
    let bytes = buffer_bytes()?;
    ensure!(bytes < LEN, "{bytes} bytes, with an idle buffer");
    channel.finish(lun::RAM)
}

/// Most of these responses find the send queue full at first, since the initiator takes none.
fn errors_count_once_on_a_full_send_queue(target: &Target) -> Result<()> {
    const COUNT: usize = 32;
    target.with("attrib/srp_sq_size", 4, || {
        let mut channel = target.granted(&target.login())?;
        channel.connection.establish()?;
        let tags = channel.send_all(&vec![Request::command(lun::RAM, &[0xc9]); COUNT])?;
        let counter =
            |name| anyhow::Ok(field(&target.channels()?.concat(), name)?.parse::<usize>()?);
        wait::until("the send queue is full", || Ok(counter("stalls")? > 0))?;
        channel.connection.post_receives()?;
        channel.receive_all(&tags, Outcome::INVALID_OPCODE)?;
        let errors = counter("errors")?;
        ensure!(errors == COUNT, "{errors} errors for {COUNT} commands");
        channel.finish(lun::RAM)
    })
}
