// SPDX-License-Identifier: GPL-2.0

//! A port of an adapter: its addresses, its settings, and who is connected to it.

use core::mem;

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

use super::reject_log::RejectLog;
use crate::{
    bindings::{
        lio::Tpg,
        rdma::PortAddress, //
    },
    srpt::{
        channel::Channel,
        nexus::CloseReason,
        proto::name::{
            PortId,
            TargetKind,
            TargetName, //
        },
        stats::AclStatsMap, //
    }, //
};

const DEFAULT_MAX_RDMA_SIZE: u32 = 65536;
const DEFAULT_MAX_RSP_SIZE: u32 = 256;
const DEFAULT_SQ_SIZE: u32 = 4096;

/// One port. All its TPGs share these settings, which outlive them.
#[pin_data]
pub(crate) struct SrptPort {
    /// Counted from one.
    pub(crate) number: u32,
    /// Only advertised.
    pub(crate) srp_max_rdma_size: Atomic<u32>,
    /// Only stored. A response always has room for all sense data.
    pub(crate) srp_max_rsp_size: Atomic<u32>,
    pub(crate) srp_sq_size: Atomic<u32>,
    /// Changes under `state`.
    use_srq: Atomic<bool>,
    #[pin]
    state: Mutex<PortState>,
}

/// A login holds this locked from its first check until its channel is listed.
pub(crate) struct PortState {
    pub(crate) enabled: bool,
    pub(crate) lid: u32,
    pub(crate) sm_lid: u32,
    /// The first GID, from which both of the port's names follow.
    pub(crate) gid: PortId,
    /// The names of the port's target directories, which they keep if the GID changes.
    targets: [Option<TargetName>; 2],
    /// Oldest first.
    pub(crate) tpgs: KVec<(TargetKind, Arc<Tpg>)>,
    /// Oldest first. A channel stays here until it has been released.
    pub(crate) channels: KVVec<Arc<Channel>>,
    pub(crate) acl_stats: AclStatsMap,
    pub(crate) refusals: RejectLog,
}

impl SrptPort {
    /// `index` counts from zero.
    pub(crate) fn new(index: usize, address: &PortAddress) -> impl PinInit<Self, Error> + '_ {
        try_pin_init!(Self {
            number: (index + 1).try_into()?,
            srp_max_rdma_size: Atomic::new(DEFAULT_MAX_RDMA_SIZE),
            srp_max_rsp_size: Atomic::new(DEFAULT_MAX_RSP_SIZE),
            srp_sq_size: Atomic::new(DEFAULT_SQ_SIZE),
            use_srq: Atomic::new(false),
            state <- new_mutex!(PortState::new(address)),
        })
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, PortState> {
        self.state.lock()
    }

    pub(crate) fn uses_srq(&self) -> bool {
        self.use_srq.load(Relaxed)
    }

    /// Returns whether that is a change. `_state` is this port's.
    pub(super) fn switch_srq(&self, _state: &mut PortState, use_srq: bool) -> bool {
        self.use_srq.xchg(use_srq, Relaxed) != use_srq
    }

    /// Whether the targets of `waiting` are named after this port, and it has room for them.
    pub(super) fn can_take_targets(&self, waiting: &Self) -> bool {
        let mut names = waiting.lock().targets();
        let state = self.lock();
        names.all(|name| {
            name.names(state.gid) && state.targets().all(|own| own.kind() != name.kind())
        })
    }

    /// Takes over the targets of `waiting`, and its settings but `use_srq`. Nothing else may change
    /// the targets of either port meanwhile.
    pub(super) fn take_targets(&self, waiting: &Self) -> Result {
        let count = waiting.lock().tpgs.len();
        self.lock().tpgs.reserve(count, GFP_KERNEL)?;
        for (to, from, default) in [
            (
                &self.srp_max_rdma_size,
                &waiting.srp_max_rdma_size,
                DEFAULT_MAX_RDMA_SIZE,
            ),
            (
                &self.srp_max_rsp_size,
                &waiting.srp_max_rsp_size,
                DEFAULT_MAX_RSP_SIZE,
            ),
            (&self.srp_sq_size, &waiting.srp_sq_size, DEFAULT_SQ_SIZE),
        ] {
            // The port's other name may have waited apart, with settings of its own.
            if from.load(Relaxed) != default {
                to.store(from.load(Relaxed), Relaxed);
            }
        }

        let mut old = waiting.lock();
        let (names, tpgs) = (mem::take(&mut old.targets), mem::take(&mut old.tpgs));
        let enabled = old.enabled;
        drop(old);

        let mut state = self.lock();
        for name in names.into_iter().flatten() {
            let _ = state.add_target(name);
        }
        for tpg in tpgs {
            let _ = state.tpgs.push_within_capacity(tpg);
        }
        state.enabled |= enabled;
        Ok(())
    }
}

impl PortState {
    fn new(address: &PortAddress) -> Self {
        Self {
            enabled: false,
            lid: address.lid,
            sm_lid: address.sm_lid,
            gid: PortId::from_bytes(address.gid),
            targets: [None; 2],
            tpgs: KVec::new(),
            channels: KVVec::new(),
            acl_stats: AclStatsMap::default(),
            refusals: RejectLog::default(),
        }
    }

    pub(crate) fn set_address(&mut self, address: &PortAddress) {
        (self.lid, self.sm_lid) = (address.lid, address.sm_lid);
        self.gid = PortId::from_bytes(address.gid);
    }

    pub(crate) fn went_down(&mut self) {
        (self.lid, self.sm_lid) = (0, 0);
    }

    /// Notes a target directory, unless the port has one of that kind. Then returns its name.
    pub(crate) fn add_target(&mut self, name: TargetName) -> Result<(), TargetName> {
        if let Some(other) = self.targets().find(|other| other.kind() == name.kind()) {
            return Err(other);
        }
        if let Some(free) = self.targets.iter_mut().find(|slot| slot.is_none()) {
            *free = Some(name);
        }
        Ok(())
    }

    pub(crate) fn remove_target(&mut self, kind: TargetKind) {
        self.targets = self
            .targets
            .map(|slot| slot.filter(|other| other.kind() != kind));
    }

    pub(crate) fn targets(&self) -> impl Iterator<Item = TargetName> {
        self.targets.into_iter().flatten()
    }

    pub(crate) fn has_targets(&self) -> bool {
        self.targets.iter().any(Option::is_some)
    }

    /// Starts closing every channel.
    pub(crate) fn close_channels(&self, reason: CloseReason) {
        for channel in &self.channels {
            channel.as_arc_borrow().close(reason);
        }
    }
}
