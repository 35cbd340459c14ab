// SPDX-License-Identifier: GPL-2.0

//! The unit attentions that a channel has to report for LUNs whose capacity has changed.

use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    sync::Arc, //
};

use crate::{
    bindings::{
        kext::memory::reserves_first,
        scsi::cdb, //
    },
    srpt::{
        backstore::Backstore,
        cmd::{
            Ioctx,
            Session, //
        },
        nexus::ChannelInfo, //
    }, //
};

pub(super) struct Attentions {
    /// In the order of their LUNs.
    pending: KVVec<(u64, Arc<Backstore>)>,
    /// The backstores of which it has made a report.
    reported: KVec<Arc<Backstore>>,
    info: Arc<ChannelInfo>,
}

impl Attentions {
    pub(super) fn new(info: &Arc<ChannelInfo>) -> Self {
        Self {
            pending: KVVec::new(),
            reported: KVec::new(),
            info: info.clone(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Finds the LUNs of `session` whose capacity is news to its host.
    pub(super) fn rescan(&mut self, session: &Session) -> Result {
        let mut count = 0;
        session.for_each_disk(|_, _| count += 1);
        let mut disks = KVVec::with_capacity(count, GFP_KERNEL | __GFP_NOWARN)?;
        // A LUN that has been mapped meanwhile can push out another.
        let mut result = Ok(());
        session.for_each_disk(|lun, disk| {
            result = result.and(
                disks
                    .push_within_capacity((lun, disk.backend(), disk.blocks()))
                    .map_err(|_| EAGAIN),
            );
        });

        self.pending.clear();
        let (path, _) = self.info.path();
        for (lun, backend, blocks) in disks {
            let backstore = self.info.shared.backstores.find(backend);
            if let Some(it) = backstore.filter(|it| it.capacity.is_news(blocks, path, lun)) {
                let index = self.pending.partition_point(|entry| entry.0 < lun);
                self.pending.reserve(1, reserves_first())?;
                self.pending.insert_within_capacity(index, (lun, it))?;
            }
        }
        result
    }

    /// Whether a new command has to be answered with CAPACITY DATA HAS CHANGED.
    pub(super) fn take(&mut self, session: &Session, ioctx: &Ioctx) -> bool {
        let lun = ioctx.task.lun;
        let index = self.pending.binary_search_by_key(&lun, |entry| entry.0);
        let index = index
            .ok()
            .filter(|_| cdb::reports_unit_attention(ioctx.opcode()));
        let Some((_, backstore)) = index.and_then(|index| self.pending.remove(index).ok()) else {
            return false;
        };
        let is_same = session
            .lun_info(lun)
            .is_some_and(|it| backstore.is(it.backend));
        if !is_same || !backstore.capacity.claim_report(self.info.path(), lun) {
            return false;
        }
        self.reported
            .retain(|other| !Arc::ptr_eq(other, &backstore));
        let _ = self.reported.push(backstore, reserves_first());
        true
    }

    /// Once the channel is closing, has the reports repeated that may not have arrived.
    pub(super) fn retract_reports(&mut self) {
        for backstore in self.reported.drain_all() {
            backstore.capacity.retract_reports(self.info.id);
        }
    }
}
