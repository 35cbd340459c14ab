// SPDX-License-Identifier: GPL-2.0

//! How many threads may be inside backends.

/// Threads of the pool for one device.
pub(crate) const PER_DEVICE: u32 = 32;
/// Threads of the pool for all devices. Beyond that, each device still gets one.
pub(crate) const IN_ALL: u32 = 512;
/// Channel workers on one CPU that may be inside a backend themselves.
pub(crate) const INLINE_PER_CPU: u32 = 8;

/// The threads that are at work now.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load {
    /// For this device.
    pub(crate) device: u32,
    pub(crate) all: u32,
    /// How many devices have any.
    pub(crate) devices: u32,
    /// Whether this device has to see its commands in order.
    pub(crate) is_serial: bool,
}

impl Load {
    /// Whether a device with a waiting command gets another thread.
    pub(crate) fn may_add(self) -> bool {
        self.device == 0 || !self.is_serial && self.device < PER_DEVICE && self.all < IN_ALL
    }

    /// Whether a thread that has come back from the device may take its next command. When threads
    /// are scarce, those beyond an equal share leave, so that other devices can have them.
    pub(crate) fn may_stay(self) -> bool {
        let share = IN_ALL.checked_div(self.devices).unwrap_or(IN_ALL).max(1);
        self.all < IN_ALL || self.device <= share
    }
}
