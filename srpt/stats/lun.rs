// SPDX-License-Identifier: GPL-2.0

//! What the initiators of an ACL have asked of each LUN, and how that went.
//!
//! Each channel has [`IoStats`] of its own, so that CPUs share no cache line. A reader adds them up.

use core::{
    iter,
    net::Ipv6Addr, //
};

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        new_mutex,
        Arc,
        Mutex, //
    }, //
};

use crate::bindings::{
    kext::memory::reserves_first,
    lio::Tpg, //
};

/// Bucket `n` is for commands that took less than 16 × 2ⁿ microseconds. The last is for all others.
const BUCKETS: usize = 22;

/// A number that has one writer at a time.
pub(crate) struct Count(Atomic<u64>);

impl Count {
    #[inline(always)]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub(crate) fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }
}

impl Default for Count {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

/// The data of commands that have succeeded.
#[derive(Default)]
pub(crate) struct ByteCounts {
    pub(crate) read: Count,
    pub(crate) written: Count,
}

impl ByteCounts {
    #[inline(always)]
    pub(crate) fn add(&self, read: u64, written: u64) {
        if read > 0 {
            self.read.add(read);
        }
        if written > 0 {
            self.written.add(written);
        }
    }
}

/// The figures of commands that have ended.
#[derive(Default)]
pub(crate) struct IoStats {
    pub(crate) bytes: ByteCounts,
    pub(crate) failures: Count,
    pub(crate) micros: Count,
    /// The part of `micros` for which a limit has held them.
    pub(crate) held_micros: Count,
    pub(crate) buckets: [Count; BUCKETS],
}

impl IoStats {
    /// Counts `commands` that each took `micros`.
    #[inline(always)]
    pub(crate) fn time(&self, micros: u64, commands: u64) {
        let [.., last] = &self.buckets;
        let bucket = ((micros | 8).ilog2() as usize).wrapping_sub(3);
        self.buckets.get(bucket).unwrap_or(last).add(commands);
        self.micros.add(micros.wrapping_mul(commands));
    }

    /// `buckets` for commands that took less than 16 × 4ⁿ microseconds, and for all others.
    pub(crate) fn coarse_buckets(&self) -> impl Iterator<Item = u64> + '_ {
        let [first, rest @ ..] = &self.buckets;
        let sum = |pair: &[Count]| pair.iter().map(Count::get).fold(0, u64::wrapping_add);
        Iterator::chain(iter::once(first.get()), rest.chunks(2).map(sum))
    }

    fn counts(&self) -> impl Iterator<Item = &Count> {
        let sums = [
            &self.bytes.read,
            &self.bytes.written,
            &self.failures,
            &self.micros,
            &self.held_micros,
        ];
        Iterator::chain(sums.into_iter(), &self.buckets)
    }

    fn add(&self, other: &Self) {
        for (sum, count) in self.counts().zip(other.counts()) {
            sum.add(count.get());
        }
    }
}

/// What an [`AclStats`] has a sum for.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum StatsKey {
    Lun(u64),
    /// The address of a group's member. Its sum lasts only while it has a channel.
    Member(Ipv6Addr),
}

/// The statistics of one LUN or one member.
struct Sum {
    key: StatsKey,
    /// The sum of the channels that are gone.
    closed: IoStats,
    open: KVVec<Arc<IoStats>>,
}

/// The statistics of one ACL.
#[pin_data]
pub(crate) struct AclStats {
    /// In the order of their keys. `io_work` takes this lock, so nothing waits for I/O under it.
    #[pin]
    sums: Mutex<KVVec<Sum>>,
}

impl AclStats {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let init = pin_init!(Self { sums <- new_mutex!(KVVec::new()), });
        Arc::pin_init(init, GFP_KERNEL)
    }

    /// Calls `visit` with each LUN or member that `select` chooses and that has had a command, and the
    /// sum over its channels.
    pub(crate) fn read<E>(
        &self,
        select: fn(StatsKey) -> bool,
        mut visit: impl FnMut(StatsKey, &IoStats) -> Result<(), E>,
    ) -> Result<(), E> {
        self.sums
            .lock()
            .iter()
            .filter(|it| select(it.key))
            .try_for_each(|entry| {
                let sum = IoStats::default();
                sum.add(&entry.closed);
                entry.open.iter().for_each(|stats| sum.add(stats));
                visit(entry.key, &sum)
            })
    }

    fn open(&self, key: StatsKey, stats: &Arc<IoStats>) -> Result {
        let mut sums = self.sums.lock();
        let index = sums.partition_point(|entry| entry.key < key);
        if let Some(entry) = sums.get_mut(index).filter(|entry| entry.key == key) {
            return Ok(entry.open.push(stats.clone(), reserves_first())?);
        }
        let mut entry = Sum {
            key,
            closed: IoStats::default(),
            open: KVVec::new(),
        };
        entry.open.push(stats.clone(), reserves_first())?;
        sums.reserve(1, reserves_first())?;
        Ok(sums.insert_within_capacity(index, entry)?)
    }

    fn close(&self, key: StatsKey, stats: &Arc<IoStats>) {
        let mut sums = self.sums.lock();
        let index = sums.partition_point(|entry| entry.key < key);
        if let Some(entry) = sums.get_mut(index).filter(|entry| entry.key == key) {
            entry.closed.add(stats);
            entry.open.retain(|other| !Arc::ptr_eq(other, stats));
            if entry.open.is_empty() && matches!(key, StatsKey::Member(_)) {
                let _ = sums.remove(index);
            }
        }
    }
}

/// One channel's part of an [`AclStats`].
pub(crate) struct ChannelStats {
    acl_stats: Arc<AclStats>,
    member: Option<StatsKey>,
    /// In the order of their LUNs.
    luns: KVVec<(u64, Arc<IoStats>)>,
    /// The index that was used last.
    last: usize,
}

impl ChannelStats {
    /// `member` is the channel's address, if the ACL is a group's.
    pub(crate) fn new(acl_stats: &Arc<AclStats>, member: Option<Ipv6Addr>) -> Self {
        Self {
            acl_stats: acl_stats.clone(),
            member: member.map(StatsKey::Member),
            luns: KVVec::new(),
            last: 0,
        }
    }

    /// Whether [`ChannelStats::of`] would find `lun` without making counters for it.
    pub(crate) fn has(&self, lun: u64) -> bool {
        self.luns.binary_search_by_key(&lun, |it| it.0).is_ok()
    }

    /// The counters of `lun`. Only a LUN that `is_mapped` gets any, and only if memory allows.
    #[inline(always)]
    pub(crate) fn of(&mut self, lun: u64, is_mapped: impl FnOnce() -> bool) -> Option<&IoStats> {
        if self.luns.get(self.last).is_none_or(|last| last.0 != lun) {
            self.select(lun, is_mapped)?;
        }
        self.luns.get(self.last).map(|last| &*last.1)
    }

    #[inline(never)]
    fn select(&mut self, lun: u64, is_mapped: impl FnOnce() -> bool) -> Option<()> {
        self.last = self.luns.partition_point(|stats| stats.0 < lun);
        if self.luns.get(self.last).is_some_and(|next| next.0 == lun) {
            return Some(());
        }
        is_mapped().then(|| self.luns.reserve(1, reserves_first()).ok())??;
        let stats = Arc::new(IoStats::default(), reserves_first()).ok()?;
        self.acl_stats.open(StatsKey::Lun(lun), &stats).ok()?;
        if let Some(member) = self.member {
            let _ = self.acl_stats.open(member, &stats);
        }
        self.luns
            .insert_within_capacity(self.last, (lun, stats))
            .ok()
    }
}

impl Drop for ChannelStats {
    fn drop(&mut self) {
        for (lun, stats) in &self.luns {
            for key in Iterator::chain(iter::once(StatsKey::Lun(*lun)), self.member) {
                self.acl_stats.close(key, stats);
            }
        }
    }
}

/// The statistics of each of a port's ACLs that has had a login, by `NodeAcl::serial`.
#[derive(Default)]
pub(crate) struct AclStatsMap(KVVec<(u32, Arc<AclStats>)>);

impl AclStatsMap {
    pub(crate) fn get(&self, serial: u32) -> Option<&Arc<AclStats>> {
        self.0.iter().find(|it| it.0 == serial).map(|it| &it.1)
    }

    /// The statistics of an ACL of one of the port's `tpgs`. LIO does not tell when an ACL is removed,
    /// so adding an entry also drops those of ACLs that are gone.
    pub(crate) fn open<'a>(
        &mut self,
        serial: u32,
        tpgs: impl Iterator<Item = &'a Arc<Tpg>>,
    ) -> Result<Arc<AclStats>> {
        if let Some(acl_stats) = self.get(serial) {
            return Ok(acl_stats.clone());
        }
        let acl_stats = AclStats::new()?;
        let mut kept = KVVec::with_capacity(self.0.len() + 1, GFP_KERNEL)?;
        kept.push_within_capacity((serial, acl_stats.clone()))?;
        for tpg in tpgs {
            tpg.for_each_acl(|acl| {
                if let Some(acl_stats) = self.get(acl.serial) {
                    let _ = kept.push_within_capacity((acl.serial, acl_stats.clone()));
                }
            });
        }
        self.0 = kept;
        Ok(acl_stats)
    }
}
