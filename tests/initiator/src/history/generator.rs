// SPDX-License-Identifier: GPL-2.0

//! Histories from seeds. Each round takes its hosts, its disks and what may go wrong from one seed.
//!
//! A round has only some of the features, since each hides the faults of others: nothing is written to
//! a LUN that is reserved. The timing is the machine's, so a seed finds a fault often, but not always.

use super::{
    admin::{Admin, GROUP, LUNS},
    host::Host,
    media::{Kind, Media, DISKS},
    model,
    record::{Clock, Disk, History, Op, Path, Value},
};
use crate::target::Target;
use anyhow::{anyhow, ensure, Context, Result};
use fastrand::Rng;
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

const HOSTS: usize = GROUP + 2;
/// The driver locks blocks by regions, and one of them begins here.
const MIDDLE: u64 = 2048;
/// The first blocks of each disk hold the values from here on, for EXTENDED COPY to copy once each.
const TEMPLATES: Range<Value> = 1 << 40..(1 << 40) + 128;
/// The blocks of a disk, as it grows.
pub const SIZES: Range<u64> = MIDDLE + 128..MIDDLE + 256;
/// A round goes on until it has had this long, and this many commands.
const ROUND_TIME: Duration = Duration::from_secs(3);
const ROUND_COMMANDS: u64 = 300;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Feature {
    /// WRITE SAME, UNMAP and COMPARE AND WRITE.
    Offloads,
    Copies,
    Attributes,
    TaskManagement,
    Reservations,
    BadBlocks,
    /// A disk stops altogether.
    Freezes,
    /// A disk keeps a write, and lets later ones pass.
    LateWrites,
    SlowDisks,
    /// Hosts end their connections under commands, with or without a word.
    Cuts,
    /// The admin does.
    Closes,
    ReplacedLuns,
    RemovedLuns,
    Protection,
    Hotplug,
    /// The admin limits hosts, and joins them with a tag.
    Limits,
    Resizes,
    /// The admin ends all channels of a host.
    Disconnects,
}

use Feature::*;

/// Each with the percentage of the rounds that have it.
const FEATURES: [(Feature, u8); 18] = [
    (Offloads, 50),
    (Copies, 40),
    (Attributes, 40),
    (TaskManagement, 35),
    (Reservations, 25),
    (BadBlocks, 50),
    (Freezes, 45),
    (LateWrites, 45),
    (SlowDisks, 50),
    (Cuts, 50),
    (Closes, 20),
    (ReplacedLuns, 40),
    (RemovedLuns, 20),
    (Protection, 20),
    (Hotplug, 15),
    (Limits, 50),
    (Resizes, 30),
    (Disconnects, 20),
];

pub struct Round<'a> {
    pub ports: &'a [Target],
    pub clock: Clock,
    /// One for each channel.
    pub paths: Vec<Path>,
    /// The LUNs and the blocks that hosts use.
    pub luns: Vec<u8>,
    pub blocks: Range<u64>,
    pub depth: usize,
    pub kinds: [Kind; DISKS],
    bad: Range<u64>,
    features: Vec<Feature>,
    next_id: AtomicU64,
    next_template: AtomicU64,
    is_over: AtomicBool,
}

impl<'a> Round<'a> {
    fn new(ports: &'a [Target], rng: &mut Rng) -> Self {
        // Some rounds are calm, and so get through the most commands.
        let is_calm = rng.u8(..5) == 0;
        let chosen = FEATURES
            .iter()
            .filter(|it| rng.u8(..100) < it.1 && !is_calm);
        let features: Vec<_> = chosen.map(|it| it.0).collect();

        let mut paths: Vec<Path> = Vec::new();
        for _ in 0..rng.usize(2..=5) {
            let (host, port) = (rng.usize(..HOSTS), rng.usize(..ports.len()));
            let (host, port) = match (paths.last(), rng.u8(..4)) {
                (Some(last), 0 | 1) => (last.host, last.port),
                (Some(last), 2) => (last.host, port),
                _ => (host, port),
            };
            let acl = host.min(GROUP);
            paths.push(Path { host, port, acl });
        }
        let mut luns: Vec<_> = (0..rng.usize(1..=2)).map(|_| rng.u8(..LUNS - 1)).collect();
        if rng.u8(..3) == 0 {
            luns = vec![0, LUNS - 1];
        }
        let radius = 4 << rng.u8(..5);
        let kinds = [
            Kind::Block,
            Kind::WriteThroughFile,
            Kind::WriteBackFile,
            Kind::AsyncFile,
        ];
        let bad = rng.u64(MIDDLE - radius..MIDDLE + radius / 2);
        Self {
            ports,
            clock: Clock::start(),
            paths,
            luns,
            blocks: MIDDLE - radius..MIDDLE + radius,
            depth: 2 << rng.u8(..4),
            kinds: [(); DISKS].map(|()| kinds[rng.usize(..7) / 2]),
            bad: bad..bad
                + if features.contains(&BadBlocks) {
                    radius / 2
                } else {
                    0
                },
            features,
            next_id: AtomicU64::new(1),
            next_template: AtomicU64::new(TEMPLATES.start),
            is_over: AtomicBool::new(false),
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features.contains(&feature)
    }

    pub fn is_write_back(&self, disk: usize) -> bool {
        Media(disk).is_write_back(self.kinds[disk])
    }

    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    /// For commands and channels.
    pub fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn next_template(&self) -> Option<Value> {
        Some(self.next_template.fetch_add(1, Relaxed)).filter(|it| TEMPLATES.contains(it))
    }

    pub fn template_block(value: Value) -> u64 {
        value - TEMPLATES.start
    }

    pub fn pause(&self, rng: &mut Rng, most_ms: u64) {
        thread::sleep(Duration::from_millis(rng.u64(most_ms / 4..=most_ms)));
    }

    /// Makes the disks misbehave until it is time to end the round, and then mends them.
    fn disturb_disks(&self, rng: &mut Rng) -> Result<()> {
        let all = || (0..DISKS).map(Media);
        let start = Instant::now();
        let is_due = || {
            let has_enough = self.next_id.load(Relaxed) > ROUND_COMMANDS;
            start.elapsed()
                > if has_enough {
                    ROUND_TIME
                } else {
                    5 * ROUND_TIME
                }
        };
        while !is_due() {
            let (is_frozen, is_late) = (rng.u8(..3) == 0, rng.bool());
            for disk in all() {
                disk.set(
                    "frozen",
                    (self.has(Freezes) && is_frozen && rng.u8(..4) > 0).into(),
                )?;
                disk.set(
                    "hold",
                    if self.has(LateWrites) && is_late {
                        rng.u64(1..4)
                    } else {
                        0
                    },
                )?;
                disk.set(
                    "delay_ms",
                    if self.has(SlowDisks) {
                        rng.u64(..30)
                    } else {
                        0
                    },
                )?;
                disk.set_bad(if rng.u8(..4) > 0 { &self.bad } else { &(0..0) })?;
            }
            self.pause(rng, 900);
        }
        self.is_over.store(true, Relaxed);
        all().try_for_each(Media::mend)
    }

    fn record(&self, rng: &mut Rng) -> Result<History> {
        for disk in (0..DISKS).map(Media) {
            disk.fill(self.blocks.start, self.blocks.clone().map(|_| 0))?;
            disk.set("blocks", SIZES.start)?;
        }
        let mut admin = Admin::new(self).context("setting up")?;
        let mut history = History::default();
        thread::scope(|scope| {
            let seeds = self.paths.iter().map(|&path| (path, rng.u64(..)));
            let start = |(path, seed)| scope.spawn(move || Host::run(self, path, seed));
            let hosts: Vec<_> = seeds.map(start).collect();
            let (admin, mut admin_rng) = (&mut admin, rng.fork());
            let admin = scope.spawn(move || {
                while !self.is_over() {
                    self.pause(&mut admin_rng, 150);
                    admin.act(&mut admin_rng).context("the admin")?;
                }
                admin.clear_limits().map(|()| Vec::new())
            });
            let disturbed = self.disturb_disks(rng);
            self.is_over.store(true, Relaxed);
            for thread in hosts.into_iter().chain([admin]) {
                let commands = thread
                    .join()
                    .map_err(|_| anyhow!("a thread has panicked"))?;
                history.commands.extend(commands?);
            }
            disturbed
        })?;

        // From here on, no write can land.
        self.ports[0].expect_channels(0)?;
        for index in 0..DISKS {
            history.disks.push(Disk {
                is_write_back: self.is_write_back(index),
                bad: self.bad.clone(),
                first: self.blocks.start,
                medium: Media(index).medium(&self.blocks)?,
                contents: Vec::new(),
            });
        }
        admin.clear().context("clearing up")?;
        for (index, disk) in history.disks.iter_mut().enumerate() {
            disk.contents = Media(index).contents(&self.blocks)?;
        }
        history.changes = admin.changes;
        Ok(history)
    }
}

/// Runs rounds from `seed` on: at least `rounds` of them, and for at least `time`.
pub fn run(ports: &[Target], seed: u64, rounds: u64, time: Duration) -> Result<()> {
    for disk in (0..DISKS).map(Media) {
        disk.fill(0, TEMPLATES)?;
    }
    let (start, mut failed, mut writes) = (Instant::now(), Vec::new(), 0);
    for seed in (seed..).take_while(|next| next - seed < rounds || start.elapsed() < time) {
        let rng = &mut Rng::with_seed(seed);
        let round = Round::new(ports, rng);
        let history = round.record(rng);
        let history = history.with_context(|| format!("SEED={seed} with {:?}", round.features))?;

        let good = history.commands.iter().filter(|it| it.is_good());
        let (written, read) = good.fold((0, 0), |(written, read), it| {
            (
                written + u32::from(it.is_write()),
                read + u32::from(it.op == Op::Read),
            )
        });
        writes += written;
        println!(
            "SEED={seed}: {} commands, {written} writes and {read} reads GOOD, with {:?}",
            history.commands.len(),
            round.features
        );
        // One for each rule is enough to go by.
        let violations = model::check(&history).into_iter().rev();
        let violations: BTreeMap<_, _> = violations.map(|it| (it.rule, it)).collect();
        violations.values().for_each(|it| println!("{it}"));
        if !violations.is_empty() {
            println!(
                "  The disks were {:?}; blocks {:?} failed.",
                round.kinds, round.bad
            );
            failed.push(seed);
        }
    }
    ensure!(failed.is_empty(), "the seeds {failed:?} failed");
    ensure!(writes > 0, "nothing was written");
    Ok(())
}
