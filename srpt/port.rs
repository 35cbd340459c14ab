// SPDX-License-Identifier: GPL-2.0

//! A port of an adapter: its addresses, its settings, and who is connected to it.

use core::fmt;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex,
        MutexGuard, //
    }, //
};

use super::{
    channel::{
        Channel,
        CloseReason, //
    },
    device::{
        DeviceName,
        SrptDevice, //
    },
    proto::name::{
        PortId,
        TargetKind, //
    },
    refusals::Refusals,
    Driver, //
};
use crate::bindings::{
    kext::flex::Element,
    rdma::{
        Device,
        PortAddress, //
    },
    target::Tpg, //
};

/// A port, and through it its device.
pub(super) type PortRef = Element<SrptDevice, SrptPort>;

/// One port. All its TPGs share these settings, which outlive them.
#[pin_data]
pub(super) struct SrptPort {
    /// Counted from one.
    pub(super) number: u32,
    /// Only advertised.
    pub(super) srp_max_rdma_size: Atomic<u32>,
    /// Only stored. A response always has room for all sense data.
    pub(super) srp_max_rsp_size: Atomic<u32>,
    pub(super) srp_sq_size: Atomic<u32>,
    /// Changes under `state`.
    use_srq: Atomic<bool>,
    #[pin]
    state: Mutex<PortState>,
}

/// A login holds this locked from its first check until its channel is listed.
pub(super) struct PortState {
    pub(super) enabled: bool,
    pub(super) lid: u32,
    pub(super) sm_lid: u32,
    /// The first GID, from which both of the port's names follow.
    pub(super) gid: PortId,
    has_guid_target: bool,
    has_gid_target: bool,
    /// Oldest first.
    pub(super) tpgs: KVec<(TargetKind, Arc<Tpg>)>,
    /// Oldest first. A channel stays here until it has been released.
    pub(super) channels: KVec<Arc<Channel>>,
    pub(super) refusals: Refusals,
    pub(super) warned_of_target_address: bool,
}

impl SrptPort {
    /// `index` counts from zero.
    pub(super) fn new(index: usize, address: &PortAddress) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            number: (index + 1).try_into()?,
            srp_max_rdma_size: Atomic::new(65536),
            srp_max_rsp_size: Atomic::new(256),
            srp_sq_size: Atomic::new(4096),
            use_srq: Atomic::new(false),
            state <- new_mutex!(PortState::new(address)),
        })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, PortState> {
        self.state.lock()
    }

    /// Reads the port's addresses again. If the adapter does not answer, the old ones stay.
    pub(super) fn refresh(&self, device: &Device) {
        if let Ok(address) = device.port_address(self.number) {
            self.lock().set_address(&address);
        }
    }

    pub(super) fn uses_srq(&self) -> bool {
        self.use_srq.load(Relaxed)
    }

    /// A change closes the port's channels, so that they come back with the new kind of queue.
    pub(super) fn set_use_srq(this: &PortRef, driver: &Driver, use_srq: bool) -> Result {
        let state = this.lock();
        let device = this.owner();
        if use_srq {
            device.srq(driver)?;
        } else {
            device.hca()?;
        }
        if this.uses_srq() != use_srq {
            this.use_srq.store(use_srq, Relaxed);
            state.close_channels(CloseReason::SrqChanged);
            SrptDevice::release_srq(device);
        }
        Ok(())
    }
}

/// A port's name in messages, such as `mlx5_0/1`.
pub(super) struct PortName(DeviceName, u32);

impl PortName {
    pub(super) fn of(port: &PortRef) -> Self {
        Self(port.owner().name(), port.number)
    }
}

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

impl PortState {
    fn new(address: &PortAddress) -> Self {
        Self {
            enabled: false,
            lid: address.lid,
            sm_lid: address.sm_lid,
            gid: PortId::from_bytes(address.gid),
            has_guid_target: false,
            has_gid_target: false,
            tpgs: KVec::new(),
            channels: KVec::new(),
            refusals: Refusals::default(),
            warned_of_target_address: false,
        }
    }

    pub(super) fn set_address(&mut self, address: &PortAddress) {
        (self.lid, self.sm_lid) = (address.lid, address.sm_lid);
        self.gid = PortId::from_bytes(address.gid);
    }

    pub(super) fn went_down(&mut self) {
        (self.lid, self.sm_lid) = (0, 0);
    }

    /// Whether the port has a target directory under its name of that kind.
    pub(super) fn has_target(&mut self, kind: TargetKind) -> &mut bool {
        match kind {
            TargetKind::Guid => &mut self.has_guid_target,
            TargetKind::Gid => &mut self.has_gid_target,
        }
    }

    pub(super) fn has_targets(&self) -> bool {
        self.has_guid_target || self.has_gid_target
    }

    /// Starts closing every channel.
    pub(super) fn close_channels(&self, reason: CloseReason) {
        for channel in &self.channels {
            channel.as_arc_borrow().close(reason);
        }
    }
}
