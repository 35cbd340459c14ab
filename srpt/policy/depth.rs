// SPDX-License-Identifier: GPL-2.0

//! Whether a host with a limit on its depth may start another command. Times are in nanoseconds.

/// A device that has ended none of a host's commands for this long counts as stuck.
pub(crate) const STUCK: u64 = 1_000_000_000;

/// A host's commands at one device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DeviceDepth {
    pub(crate) device: usize,
    pub(crate) commands: u64,
    /// When the last one ended, or the first began.
    pub(crate) progress: u64,
}

/// Commands at a stuck device count only for that device, so that it cannot stall the host's others.
pub(crate) fn has_room(all: &[DeviceDepth], device: usize, depth: u64, now: u64) -> bool {
    let counts = |it: &&DeviceDepth| it.device == device || now.saturating_sub(it.progress) < STUCK;
    let commands = all.iter().filter(counts).map(|it| it.commands);
    commands.fold(0, u64::saturating_add) < depth
}
