// SPDX-License-Identifier: GPL-2.0

//! What a host may observe. The promises are those of Documentation/security.rst.
//!
//! Each rule asks only what a history shows for certain, so that no timing can break it.

use super::record::{Attribute, Command, End, History, Mapping, Op, Time, Value};
use crate::response::Outcome;
use std::{collections::HashMap, fmt};

const WRITE_PROTECTED: End = End::Response(Outcome::WRITE_PROTECTED);
const IO_ERROR: End = End::Response(Outcome::Check(2, 0x08, 0));

/// A few commands that contradict each other.
pub struct Violation {
    pub rule: &'static str,
    what: String,
    commands: Vec<Command>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.what)?;
        self.commands
            .iter()
            .try_for_each(|it| write!(f, "\n  {it}"))
    }
}

fn violation(rule: &'static str, what: impl ToString, commands: &[&Command]) -> Violation {
    Violation {
        rule,
        what: what.to_string(),
        commands: commands.iter().copied().cloned().collect(),
    }
}

/// One block, as somebody saw it between two times.
struct Sighting<'a> {
    block: u64,
    value: Option<Value>,
    during: (Time, Time),
    /// Whether it was the medium itself, without any cache.
    is_medium: bool,
    by: Option<&'a Command>,
}

/// A command, with what follows from the rest of the history.
struct Facts<'a> {
    command: &'a Command,
    /// What its LUN may have led to when the target accepted it.
    accepted: Vec<Option<Mapping>>,
    /// The same for any time until its end.
    lifetime: Vec<Option<Mapping>>,
    /// The disk that it was for, if that is certain.
    disk: Option<usize>,
}

struct Model<'a> {
    history: &'a History,
    facts: Vec<Facts<'a>>,
    /// Indices into `facts`, for each block.
    writes: HashMap<u64, Vec<usize>>,
    /// For each of `facts`, from when on it is a write that is on the medium.
    durable: Vec<Time>,
}

/// All that `lun` of a command's ACL may have led to between two times.
fn mappings(history: &History, of: &Command, lun: u8, until: Time) -> Vec<Option<Mapping>> {
    let key = (of.path.port, of.path.acl, lun);
    let changes = history.changes.iter();
    let mut possible = vec![None];
    for change in changes.filter(|it| (it.port, it.acl, it.lun) == key && it.start <= until) {
        if change.end <= of.start {
            possible.clear();
        }
        possible.push(change.to);
    }
    possible
}

impl<'a> Facts<'a> {
    fn new(history: &'a History, command: &'a Command) -> Self {
        let accepted = mappings(history, command, command.lun, command.arrived);
        let mut disks = accepted.iter().flatten().map(|it| it.disk);
        let first = disks.next();
        Self {
            command,
            lifetime: mappings(history, command, command.lun, command.end),
            disk: match command.op {
                Op::Copy { to } => Some(to),
                _ => first.filter(|&first| disks.all(|disk| disk == first)),
            },
            accepted,
        }
    }

    fn may_reach(&self, disk: usize) -> bool {
        match self.command.op {
            Op::Copy { to } => to == disk,
            _ => self.accepted.iter().flatten().any(|it| it.disk == disk),
        }
    }

    /// Whether its status leaves open that it has changed the disk.
    fn may_have_run(&self) -> bool {
        const NOT_READY: u8 = 2;
        const COPY_ABORTED: u8 = 0x0a;

        match self.command.how {
            End::Response(Outcome::Check(key, ..)) => matches!(key, NOT_READY | COPY_ABORTED),
            End::Response(outcome) => matches!(outcome, Outcome::GOOD | Outcome::TASK_ABORTED),
            End::Aborted | End::Cut | End::Never => true,
        }
    }

    /// Whether it must not land on top of `later`, which was acknowledged.
    fn precedes(&self, later: &Command) -> bool {
        let this = self.command;
        if this.channel != later.channel || this.lun != later.lun {
            return this.end < later.start || this.is_immediate && this.arrived < later.start;
        }
        let is_ordered = [this, later]
            .iter()
            .any(|it| it.attribute == Attribute::Ordered);
        let is_in_line = later.attribute != Attribute::HeadOfQueue && this.id < later.id;
        this.end < later.start || is_in_line && (this.is_immediate || is_ordered)
    }
}

impl<'a> Model<'a> {
    fn new(history: &'a History) -> Self {
        let facts: Vec<_> = (history.commands.iter().map(|it| Facts::new(history, it))).collect();
        let mut writes = HashMap::<_, Vec<_>>::new();
        for (index, command) in history.commands.iter().enumerate() {
            for block in command.blocks.clone().filter(|_| command.is_write()) {
                writes.entry(block).or_default().push(index);
            }
        }
        let flushes: Vec<_> = facts
            .iter()
            .filter(|it| it.command.op == Op::Flush)
            .collect();
        let durable = facts.iter().map(|it| durable_from(history, it, &flushes));
        Self {
            history,
            durable: durable.collect(),
            facts,
            writes,
        }
    }

    fn writes_to(&self, block: u64) -> impl Iterator<Item = (&Facts<'a>, Time)> + Clone {
        let indices = self.writes.get(&block).into_iter().flatten();
        indices.map(|&index| (&self.facts[index], self.durable[index]))
    }

    /// Whether `disk` may have held what was seen.
    fn check_block(&self, disk: usize, seen: &Sighting<'_>) -> Result<(), Violation> {
        let (block, (start, end)) = (seen.block, seen.during);
        let fail = |rule, what: &str, commands: &[&Command]| {
            let place = if seen.is_medium { "the medium of " } else { "" };
            let what = format!("block {block} of {place}disk {disk} {what}");
            Err(violation(
                rule,
                what,
                &[commands, seen.by.as_slice()].concat(),
            ))
        };
        let writes = self.writes_to(block).filter(|it| it.0.command.start <= end);
        let Some(value) = seen.value else {
            let is_busy = writes.clone().any(|it| it.0.command.end >= start);
            return match is_busy && seen.by.is_some() {
                true => Ok(()),
                false => fail("torn block", "is not all of one write", &[]),
            };
        };

        // A cache may lose a block that fails, and then tells at a flush.
        let is_lossy = seen.is_medium || self.history.disks[disk].bad.contains(&block);
        let mut acknowledged = writes.clone().filter(|&(write, durable)| {
            let settled = if is_lossy { durable } else { write.command.end };
            // An UNMAP is only a hint.
            write.disk == Some(disk)
                && write.command.is_good()
                && write.command.op != Op::Unmap
                && settled < start
        });
        let replacement =
            |old: &Facts<'_>| acknowledged.clone().find(|it| old.precedes(it.0.command));

        let mut verdict = None;
        for (write, _) in writes.clone().filter(|it| it.0.command.value == value) {
            let old = write.command;
            verdict = Some(if !write.may_reach(disk) {
                fail(
                    "misplaced write",
                    "holds a write that was for another disk",
                    &[old],
                )
            } else if !write.may_have_run() {
                fail("refused write", "holds a write that was refused", &[old])
            } else if let Some((new, _)) = replacement(write) {
                match old.end < new.command.start {
                    true => fail("lost write", "lacks the second write", &[old, new.command]),
                    false => fail("ghost write", "holds the first write", &[old, new.command]),
                }
            } else {
                return Ok(());
            });
        }
        match (value, acknowledged.next()) {
            (0, None) => Ok(()),
            (0, Some((new, _))) => fail("lost write", "is still empty", &[new.command]),
            _ => verdict.unwrap_or_else(|| fail("foreign data", &format!("holds {value}"), &[])),
        }
    }

    /// What a READ has returned, or a COMPARE AND WRITE has found.
    fn check_read(&self, facts: &Facts<'_>) -> Result<(), Violation> {
        let command = facts.command;
        let values = match command.op {
            _ if !command.is_good() => return Ok(()),
            Op::Read => command.read.clone(),
            Op::CompareAndWrite { expected } => vec![Some(expected)],
            _ => return Ok(()),
        };
        let check = |disk| {
            command
                .blocks
                .clone()
                .zip(&values)
                .try_for_each(|(block, &value)| {
                    let seen = Sighting {
                        block,
                        value,
                        during: (command.start, command.end),
                        is_medium: false,
                        by: Some(command),
                    };
                    self.check_block(disk, &seen)
                })
        };
        let verdicts = facts.accepted.iter().flatten().map(|it| check(it.disk));
        let unmapped = || {
            Err(violation(
                "misplaced read",
                "the LUN was not mapped",
                &[command],
            ))
        };
        verdicts.reduce(Result::or).unwrap_or_else(unmapped)
    }

    fn check_status(&self, facts: &Facts<'_>) -> Result<(), Violation> {
        let command = facts.command;
        let fail = |rule, what| Err(violation(rule, what, &[command]));
        if command.how == End::Never {
            return fail("no answer", "its channel is up, and its disk works");
        }
        if !command.is_write() {
            return Ok(());
        }
        let is_writable = |it: &Option<Mapping>| it.is_some_and(|it| !it.is_read_only);
        let may_write = match command.op {
            Op::Copy { to } => (self.history.changes.iter())
                .flat_map(|it| mappings(self.history, command, it.lun, command.end))
                .any(|it| is_writable(&it) && it.is_some_and(|it| it.disk == to)),
            _ => facts.lifetime.iter().any(is_writable),
        };
        if command.is_good() && !may_write {
            return fail("write protection", "a read-only LUN was written");
        }
        let is_copy = matches!(command.op, Op::Copy { .. });
        if command.how == WRITE_PROTECTED && !is_copy && facts.lifetime.iter().all(is_writable) {
            return fail("write protection", "a writable LUN was refused");
        }
        let is_sound = facts
            .disk
            .map(|it| &self.history.disks[it])
            .is_some_and(|disk| {
                let is_apart = !command
                    .blocks
                    .clone()
                    .any(|block| disk.bad.contains(&block));
                // The sync of an UNMAP is for the whole file.
                is_apart && (disk.bad.is_empty() || !disk.is_write_back && command.op != Op::Unmap)
            });
        if command.how == IO_ERROR && is_sound {
            return fail("neighbour's error", "none of its blocks has failed");
        }
        Ok(())
    }

    /// Nobody else writes from a RESERVE on, until anything begins that could end the reservation.
    fn check_reservation(&self, holder: &Facts<'_>) -> Result<(), Violation> {
        let reserve = holder.command;
        if reserve.op != Op::Reserve || !reserve.is_good() || holder.disk.is_none() {
            return Ok(());
        }
        let commands = self.history.commands.iter();
        let ends = commands
            .filter(|it| matches!(it.op, Op::Release | Op::Clear | Op::PreemptAndAbort { .. }))
            .map(|it| (it.start, it.end))
            .chain(self.history.changes.iter().map(|it| (it.start, it.end)));
        let until = ends.filter(|it| it.1 >= reserve.start).map(|it| it.0).min();
        let intruder = self.facts.iter().find(|it| {
            let write = it.command;
            write.is_write()
                && write.is_good()
                && it.disk == holder.disk
                && write.path != reserve.path
                && write.start > reserve.end
                && write.end < until.unwrap_or(Time::MAX)
        });
        intruder.map_or(Ok(()), |write| {
            let what = "another host has written";
            Err(violation("reservation", what, &[reserve, write.command]))
        })
    }

    fn check_disk(
        &self,
        index: usize,
    ) -> impl Iterator<Item = Result<(), Violation>> + use<'_, 'a> {
        let disk = &self.history.disks[index];
        let views = [(true, &disk.medium), (false, &disk.contents)];
        views.into_iter().flat_map(move |(is_medium, values)| {
            (disk.first..).zip(values).map(move |(block, &value)| {
                let seen = Sighting {
                    block,
                    value,
                    during: (Time::MAX, Time::MAX),
                    is_medium,
                    by: None,
                };
                self.check_block(index, &seen)
            })
        })
    }
}

/// From when on the host may take `write` to be on the medium: at its end, or at that of a flush of
/// that host, unless one has failed in between.
fn durable_from(history: &History, write: &Facts<'_>, flushes: &[&Facts<'_>]) -> Time {
    let command = write.command;
    let (Some(disk), true) = (write.disk, command.is_write() && command.is_good()) else {
        return Time::MAX;
    };
    if command.fua || !history.disks[disk].is_write_back {
        return command.end;
    }
    let own = flushes
        .iter()
        .filter(|it| it.command.path.host == command.path.host);
    let covering = own.clone().filter(|flush| {
        flush.command.is_good() && flush.disk == Some(disk) && flush.command.start > command.end
    });
    let end = covering.map(|it| it.command.end).min().unwrap_or(Time::MAX);
    let was_told = own.filter(|it| it.may_reach(disk)).any(|flush| {
        let is_error = matches!(flush.command.how, End::Response(Outcome::Check(2..=4, ..)));
        is_error && flush.command.end >= command.start && flush.command.start <= end
    });
    if was_told {
        Time::MAX
    } else {
        end
    }
}

pub fn check(history: &History) -> Vec<Violation> {
    let model = Model::new(history);
    let of_commands = model.facts.iter().flat_map(|it| {
        [
            model.check_status(it),
            model.check_read(it),
            model.check_reservation(it),
        ]
    });
    let of_disks = (0..history.disks.len()).flat_map(|index| model.check_disk(index));
    of_commands
        .chain(of_disks)
        .filter_map(Result::err)
        .collect()
}
