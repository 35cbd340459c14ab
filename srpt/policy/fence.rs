// SPDX-License-Identifier: GPL-2.0

//! Which commands of a new login wait for the writes of the initiator's old channels.

/// Stands for every device, where others are named by numbers that are not zero.
const ALL_DEVICES: u64 = 0;

/// What a command does with a LUN's data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    None,
    /// It uses no data, but changes who may. A cluster fences old writes with such commands.
    Reserve,
    /// It has no data-out. To a passed-through device it may still be a change, such as ERASE.
    Read,
    Write,
    /// EXTENDED COPY, which can name any device.
    Copy,
}

impl Access {
    #[inline]
    pub(crate) fn of(opcode: u8, has_data_out: bool) -> Self {
        match opcode {
            // TEST UNIT READY, REQUEST SENSE, INQUIRY, MODE SENSE, LOG SENSE and REPORT LUNS.
            0x00 | 0x03 | 0x12 | 0x1a | 0x5a | 0x4d | 0xa0
            // READ CAPACITY, SERVICE ACTION IN (16), and MAINTENANCE IN and OUT for ALUA.
            | 0x25 | 0x9e | 0xa3 | 0xa4
            // PERSISTENT RESERVE IN.
            | 0x5e => Self::None,
            // RESERVE, RELEASE and PERSISTENT RESERVE OUT.
            0x16 | 0x17 | 0x56 | 0x57 | 0x5f => Self::Reserve,
            0x83 => Self::Copy,
            _ if has_data_out => Self::Write,
            _ => Self::Read,
        }
    }

    /// What such a command for `device` may change, once it has reached the backend.
    #[inline]
    pub(crate) fn dirty_device(self, device: u64, passes_through: bool) -> Option<u64> {
        match self {
            Self::Copy => Some(ALL_DEVICES),
            Self::Write => Some(device),
            Self::Read if passes_through => Some(device),
            Self::Read | Self::Reserve | Self::None => None,
        }
    }

    /// Whether such a command for `device` has to wait for an old channel. `dirty_devices` are those
    /// of that channel's commands, if they are known yet.
    pub(crate) fn must_wait(self, device: u64, dirty_devices: Option<&[u64]>) -> bool {
        match (self, dirty_devices) {
            (Self::None | Self::Reserve, _) => false,
            (_, None) => true,
            (Self::Copy, Some(dirty_devices)) => !dirty_devices.is_empty(),
            (_, Some(dirty_devices)) => dirty_devices
                .iter()
                .any(|&old| old == device || old == ALL_DEVICES),
        }
    }
}
