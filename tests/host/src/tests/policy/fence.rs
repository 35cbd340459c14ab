// SPDX-License-Identifier: GPL-2.0

//! An initiator that logs in again and again, while its old writes are still in the backends.

use super::*;
use crate::policy::fence::Access;

const DISKS: [u64; 2] = [1, 2];
/// A passed-through device.
const TAPE: u64 = 3;
const DEVICES: [u64; 3] = [1, 2, TAPE];

/// What a command really does.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Effect {
    Query,
    Reads,
    Writes,
    /// It changes a tape, and a disk does not know it.
    Erases,
    /// It writes to a disk that only its parameter list names.
    Copies,
}

/// Operation codes, and whether they come with data-out.
const COMMANDS: [(u8, bool, Effect); 24] = [
    (0x00, false, Effect::Query),  // TEST UNIT READY
    (0x03, false, Effect::Query),  // REQUEST SENSE
    (0x12, false, Effect::Query),  // INQUIRY
    (0x1a, false, Effect::Query),  // MODE SENSE (6)
    (0x25, false, Effect::Query),  // READ CAPACITY (10)
    (0x9e, false, Effect::Query),  // READ CAPACITY (16)
    (0xa0, false, Effect::Query),  // REPORT LUNS
    (0xa3, false, Effect::Query),  // REPORT TARGET PORT GROUPS
    (0xa4, true, Effect::Query),   // SET TARGET PORT GROUPS
    (0x5e, false, Effect::Query),  // PERSISTENT RESERVE IN
    (0x5f, true, Effect::Query),   // PERSISTENT RESERVE OUT
    (0x08, false, Effect::Reads),  // READ (6)
    (0x28, false, Effect::Reads),  // READ (10)
    (0x88, false, Effect::Reads),  // READ (16)
    (0x35, false, Effect::Reads),  // SYNCHRONIZE CACHE
    (0x0a, true, Effect::Writes),  // WRITE (6)
    (0x2a, true, Effect::Writes),  // WRITE (10)
    (0x8a, true, Effect::Writes),  // WRITE (16)
    (0x89, true, Effect::Writes),  // COMPARE AND WRITE
    (0x93, true, Effect::Writes),  // WRITE SAME (16)
    (0x42, true, Effect::Writes),  // UNMAP
    (0x10, false, Effect::Erases), // WRITE FILEMARKS
    (0x19, false, Effect::Erases), // ERASE
    (0x83, true, Effect::Copies),  // EXTENDED COPY
];

#[derive(Clone, Copy, Debug)]
struct Command {
    access: Access,
    effect: Effect,
    device: u64,
    /// The device whose data it uses.
    target: u64,
}

fn commands() -> impl Strategy<Value = Command> {
    let inputs = (pick(&COMMANDS), pick(&DEVICES), pick(&DISKS));
    inputs.prop_map(|((opcode, has_data_out, effect), device, disk)| Command {
        access: Access::of(opcode, has_data_out),
        effect,
        device,
        target: match effect {
            Effect::Copies => disk,
            _ => device,
        },
    })
}

impl Command {
    fn changes_data(&self) -> bool {
        match self.effect {
            Effect::Query | Effect::Reads => false,
            Effect::Erases => self.device == TAPE,
            Effect::Writes | Effect::Copies => true,
        }
    }
}

#[derive(Default)]
struct Channel {
    in_backends: Vec<Command>,
    /// As of the last `Channel::report`, so it lags behind `in_backends`.
    dirty_devices: Option<Vec<u64>>,
}

impl Channel {
    fn report(&mut self) {
        let dirty_device = |it: &Command| it.access.dirty_device(it.device, it.device == TAPE);
        self.dirty_devices = Some(self.in_backends.iter().filter_map(dirty_device).collect());
    }

    fn holds(&self, command: &Command) -> bool {
        let dirty_devices = self.dirty_devices.as_deref();
        command.access.must_wait(command.device, dirty_devices)
    }
}

#[derive(Clone, Debug)]
enum Step {
    LogIn,
    Report,
    /// Ends the oldest command that has the effect and the device of this one.
    End(Command),
    Send(Command),
}

#[test]
fn no_old_write_lands_after_a_new_command_has_used_the_data() {
    let (mut waits, mut old_writes) = (0, 0);
    let step = prop_oneof![
        2 => Just(Step::LogIn),
        14 => Just(Step::Report),
        60 => commands().prop_map(Step::End),
        30 => commands().prop_map(Step::Send),
    ];
    // The `age` of a channel, for `Report` and `End`, is the number of logins after its own.
    for_all(500, vec((step, 0..4usize), 0..1600), |steps| {
        // Oldest first. Only the last is live.
        let mut channels = vec![Channel::default()];
        // The latest channel that has had an answer about the data of each device.
        let mut used_by = [0; DEVICES.len() + 1];
        for (step, age) in steps {
            let live = channels.len() - 1;
            let some = live.saturating_sub(age);
            match step {
                Step::LogIn => channels.push(Channel::default()),
                Step::Report if some < live => channels[some].report(),
                Step::End(like) => {
                    let commands = &mut channels[some].in_backends;
                    let is_like =
                        |it: &Command| (it.effect, it.device) == (like.effect, like.device);
                    let Some(index) = commands.iter().position(is_like) else {
                        continue;
                    };
                    let command = commands.remove(index);
                    let user = &mut used_by[command.target as usize];
                    if command.changes_data() {
                        assert!(*user <= some, "{command:?} of channel {some} is late");
                        old_writes += usize::from(some < live);
                    }
                    if some == live && command.effect != Effect::Query {
                        *user = live;
                    }
                }
                Step::Send(new) if channels[..live].iter().any(|old| old.holds(&new)) => waits += 1,
                Step::Send(new) => channels[live].in_backends.push(new),
                Step::Report => (),
            }
        }
    });
    assert!(waits > 1000 && old_writes > 1000, "{waits}, {old_writes}");
}

#[test]
fn queries_and_other_devices_do_not_wait() {
    for_all(
        10_000,
        (vec(commands(), 0..5), commands()),
        |(held, new)| {
            let mut old = Channel::default();
            old.in_backends.extend(held);
            assert_eq!(old.holds(&new), new.effect != Effect::Query);

            old.report();
            // `Access::of` cannot tell what a tape makes of a command, or where a copy goes.
            let may_conflict = |old: &Command| {
                let may_change =
                    old.changes_data() || old.device == TAPE && old.effect != Effect::Query;
                let may_meet =
                    old.device == new.device || [old.effect, new.effect].contains(&Effect::Copies);
                may_change && may_meet && new.effect != Effect::Query
            };
            let expected = old.in_backends.iter().any(may_conflict);
            assert_eq!(old.holds(&new), expected);
        },
    );
}
