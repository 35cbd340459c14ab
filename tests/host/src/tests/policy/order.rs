// SPDX-License-Identifier: GPL-2.0

//! A channel whose requests wait for memory, for their data and for each other.

use fastrand::Rng;

use super::{GIB, KIB, MIB};
use crate::{
    policy::{
        memory::{Grant, SizeClass, Usage, CHANNEL_BYTES, LUN_BYTES},
        order::{Class, CmdState, Place},
    },
    tests::{for_all, pick},
};

const PAGE: usize = 4 * KIB;
const CREDITS: usize = 32;
const LUNS: u64 = 4;
/// The LUN of a passed-through device.
const TAPE: u64 = 3;

#[derive(Clone, Copy, Debug)]
struct Request {
    /// Counts arrivals.
    id: usize,
    place: Place,
    capacity: usize,
    needs_fetch: bool,
}

impl Request {
    /// A single page counts against no LUN.
    fn is_counted(&self) -> bool {
        self.capacity > PAGE
    }

    fn is_before(&self, other: &Self) -> bool {
        self.place.lun == other.place.lun && self.id < other.id
    }
}

/// Moves requests as the driver's worker does, and looks at held ones only when it would.
#[derive(Default)]
struct Channel {
    machine: usize,
    /// The buffers of other channels. No change of them wakes this one.
    foreign: usize,
    arrivals: usize,
    pending: Vec<Request>,
    in_lio: Vec<Request>,
    /// All that LIO has been given, in that order.
    submitted: Vec<Request>,
    refused: usize,
    withdrawn: usize,
    needs_review: bool,
    /// LIO completes no command of these LUNs.
    stuck: Vec<u64>,
}

impl Channel {
    fn bytes(&self, select: impl Fn(&Request) -> bool) -> usize {
        let all = self.pending.iter().chain(&self.in_lio);
        all.filter(|request| request.place.state != CmdState::NeedBuffer && select(request))
            .map(|request| request.capacity)
            .sum()
    }

    fn has_credit(&self) -> bool {
        self.pending.len() + self.in_lio.len() < CREDITS
    }

    fn arrive(&mut self, lun: u64, class: Class, len: usize, needs_fetch: bool) -> usize {
        let (id, state) = (self.arrivals, CmdState::NeedBuffer);
        self.arrivals += 1;
        self.pending.push(Request {
            id,
            place: Place { lun, class, state },
            capacity: SizeClass::of(len, PAGE).capacity * usize::from(len > 0),
            needs_fetch: needs_fetch && len > 0,
        });
        self.advance(self.pending.len() - 1);
        self.review();
        id
    }

    fn earlier(&self, index: usize) -> impl Iterator<Item = Place> + '_ {
        self.pending[..index].iter().map(|request| request.place)
    }

    fn grant(&self, index: usize) -> Grant {
        let request = self.pending[index];
        if request.capacity == 0 {
            return Grant::Allocate;
        }
        if request.is_counted() && !request.place.may_take_memory(self.earlier(index)) {
            return Grant::Wait;
        }
        let channel = self.bytes(|_| true);
        let usage = Usage {
            lun: self.bytes(|other| {
                request.is_counted() && other.is_counted() && other.place.lun == request.place.lun
            }),
            channel,
            driver: channel + self.foreign,
            machine: self.machine,
        };
        let available = self.machine.saturating_sub(usage.driver);
        match usage.grant(request.capacity, || available) {
            Grant::Allocate if available < request.capacity => usage.without_memory(),
            grant => grant,
        }
    }

    fn advance(&mut self, index: usize) {
        if self.pending[index].place.state == CmdState::NeedBuffer {
            self.pending[index].place.state = match self.grant(index) {
                Grant::Allocate if self.pending[index].needs_fetch => CmdState::NeedData,
                Grant::Allocate => CmdState::NeedTurn,
                Grant::Wait => return,
                Grant::Refuse => {
                    self.pending.remove(index);
                    self.refused += 1;
                    self.needs_review = true;
                    return;
                }
            };
        }
        let place = self.pending[index].place;
        if place.state == CmdState::NeedTurn && place.may_submit(self.earlier(index)) {
            let request = self.pending.remove(index);
            if place.class == Class::Management {
                self.manage(&request);
            }
            self.in_lio.push(request);
            self.submitted.push(request);
        }
    }

    /// Ends all earlier commands of the LUN as a reset does, or only some.
    fn manage(&mut self, request: &Request) {
        let before = self.pending.len();
        self.pending.retain(|other| {
            let is_earlier = other.is_before(request);
            assert!(
                !is_earlier || other.place.state != CmdState::NeedData,
                "task management while {other:?} reads the initiator's memory"
            );
            !is_earlier || other.id % 4 < request.id % 4
        });
        self.withdrawn += before - self.pending.len();
        self.needs_review |= self.pending.len() < before;
    }

    fn review(&mut self) {
        while std::mem::take(&mut self.needs_review) {
            let mut index = 0;
            while index < self.pending.len() {
                let later = self.pending.len() - index - 1;
                self.advance(index);
                index = self.pending.len() - later;
            }
        }
    }

    /// Completes some fetch, and returns whether there was one.
    fn end_a_fetch(&mut self, rng: &mut Rng) -> bool {
        let is_fetching = |request: &Request| request.place.state == CmdState::NeedData;
        let Some(index) = choose(rng, &self.pending, is_fetching) else {
            return false;
        };
        self.pending[index].place.state = CmdState::NeedTurn;
        self.needs_review = true;
        self.advance(index);
        self.review();
        true
    }

    /// Has LIO finish something that is not stuck, and returns whether it could.
    fn end_a_request(&mut self, rng: &mut Rng) -> bool {
        let can_end = |request: &Request| !self.stuck.contains(&request.place.lun);
        let index = choose(rng, &self.in_lio, can_end);
        index.map(|index| self.end(index)).is_some()
    }

    fn end(&mut self, index: usize) {
        self.needs_review |= self.in_lio.remove(index).capacity > 0;
        self.review();
    }

    fn settle(&mut self, rng: &mut Rng) {
        while self.end_a_fetch(rng) || self.end_a_request(rng) {}
    }
}

fn choose(rng: &mut Rng, requests: &[Request], select: impl Fn(&Request) -> bool) -> Option<usize> {
    let chosen: Vec<_> = (0..requests.len())
        .filter(|&index| select(&requests[index]))
        .collect();
    rng.choice(chosen)
}

/// Gives a channel random traffic of up to `longest` bytes, and calls `check` after each event.
fn simulate(
    rng: &mut Rng,
    machine: usize,
    longest: usize,
    mut check: impl FnMut(&Channel),
) -> Channel {
    let mut channel = Channel {
        machine,
        stuck: (0..LUNS).filter(|_| rng.u8(..4) == 0).collect(),
        ..Channel::default()
    };
    let (luns, rarity) = (rng.u64(..LUNS)..LUNS, pick(rng, &[5, 12, 60]));
    for _ in 0..300 {
        match rng.u8(..40) {
            0 => channel.foreign = pick(rng, &[0, machine / 2, machine / 4 * 3]),
            1..10 => _ = channel.end_a_fetch(rng),
            10..20 => _ = channel.end_a_request(rng),
            _ if channel.has_credit() => {
                let lun = rng.u64(luns.clone());
                let class = match rng.u8(..rarity) {
                    0 => Class::Management,
                    _ if lun == TAPE => Class::InTurn,
                    1 => Class::Ordered,
                    2 => Class::HeadOfQueue,
                    _ => Class::Simple,
                };
                let any = rng.usize(1..=longest);
                let len = match class {
                    Class::Management => 0,
                    _ => pick(rng, &[0, PAGE, any / 64, any, longest]),
                };
                channel.arrive(lun, class, len, rng.bool());
            }
            _ => (),
        }
        check(&channel);
    }
    channel
}

/// The same on a machine that may run out of memory.
fn simulate_any(rng: &mut Rng, check: impl FnMut(&Channel)) -> Channel {
    let machine = pick(rng, &[128 * MIB, GIB, 64 * GIB]);
    let longest = pick(rng, &[MIB, 16 * MIB, 64 * MIB]);
    simulate(rng, machine, longest, check)
}

#[test]
fn requests_pass_each_other_only_where_that_is_harmless() {
    let mut passes = 0;
    for_all(200, |rng| {
        let mut channel = simulate_any(rng, |_| ());
        channel.stuck.clear();
        channel.settle(rng);
        for (index, first) in channel.submitted.iter().enumerate() {
            let later = channel.submitted[index..].iter();
            for passed in later.filter(|other| other.is_before(first)) {
                let is_harmless = match (first.place.class, passed.place.class) {
                    (_, Class::Management) => false,
                    (Class::Management | Class::HeadOfQueue, _) => true,
                    pair => pair == (Class::Simple, Class::Simple),
                };
                assert!(is_harmless, "{first:?} has passed {passed:?}");
                passes += 1;
            }
        }
    });
    assert!(passes > 1000, "only {passes} requests passed another");
}

#[test]
fn every_request_ends_once() {
    let (mut refused, mut withdrawn) = (0, 0);
    for_all(200, |rng| {
        let mut channel = simulate_any(rng, |_| ());
        channel.stuck.clear();
        channel.settle(rng);
        assert!(channel.pending.is_empty(), "{:#?}", channel.pending);
        let ended = channel.submitted.len() + channel.refused + channel.withdrawn;
        assert_eq!(ended, channel.arrivals);
        refused += channel.refused;
        withdrawn += channel.withdrawn;
    });
    assert!(refused > 0 && withdrawn > 0);
}

#[test]
fn a_stuck_lun_holds_up_no_other() {
    let mut blocked = 0;
    for_all(200, |rng| {
        let mut channel = simulate(rng, 64 * GIB, 64 * MIB, |channel| {
            // Whatever waits has something of its own LUN to wait for.
            for request in &channel.pending {
                let fetches = channel.pending.iter();
                let fetches = fetches.filter(|other| other.place.state == CmdState::NeedData);
                let mut moving = fetches.chain(&channel.in_lio);
                assert!(moving.any(|other| other.place.lun == request.place.lun));
            }
        });
        channel.settle(rng);
        for request in &channel.pending {
            assert!(channel.stuck.contains(&request.place.lun), "{request:?}");
        }
        assert_eq!(channel.refused, 0);
        blocked += channel.pending.len();
    });
    assert!(blocked > 0);
}

#[test]
fn a_request_waits_only_for_what_its_class_demands() {
    let mut waits = [0; 3];
    for_all(200, |rng| {
        simulate_any(rng, |channel| {
            for request in &channel.pending {
                let follows = |select: fn(Place) -> bool| {
                    let mut others = channel.pending.iter();
                    others.any(|other| other.is_before(request) && select(other.place))
                };
                let (kind, has_cause) = match (request.place.class, request.place.state) {
                    (Class::Management, _) => (0, follows(|it| it.state == CmdState::NeedData)),
                    (Class::HeadOfQueue, CmdState::NeedTurn) => {
                        (1, follows(|it| it.class == Class::Management))
                    }
                    (Class::Simple, CmdState::NeedTurn) => {
                        (2, follows(|it| it.class != Class::Simple))
                    }
                    _ => continue,
                };
                assert!(has_cause, "{request:?} waits in {:#?}", channel.pending);
                waits[kind] += 1;
            }
        });
    });
    assert!(!waits.contains(&0), "{waits:?}");
}

#[test]
fn memory_stays_within_the_limit_and_one_buffer_for_each_lun() {
    let mut has_exceeded = false;
    for_all(200, |rng| {
        let machine = pick(rng, &[16 * MIB, 128 * MIB, 64 * GIB]);
        let longest = pick(rng, &[MIB, 16 * MIB, 64 * MIB]);
        let limit = CHANNEL_BYTES.min(machine / 2);
        simulate(rng, machine, longest, |channel| {
            let has_memory = |&lun: &u64| channel.bytes(|request| request.place.lun == lun) > 0;
            let luns = (0..LUNS).filter(has_memory).count();
            let bytes = channel.bytes(|_| true);
            assert!(bytes <= limit + luns * (LUN_BYTES + longest) + CREDITS * PAGE);
            assert!(bytes <= machine - machine / 32);
            has_exceeded |= bytes > limit;
        });
    });
    assert!(has_exceeded);
}

/// Another LUN is stuck with most of the channel's memory, and the rest suits only short commands.
fn crowded_channel() -> Channel {
    let mut channel = Channel {
        machine: 64 * GIB,
        stuck: vec![0],
        ..Channel::default()
    };
    for _ in 0..3 {
        channel.arrive(0, Class::Simple, 40 * MIB, false);
    }
    for _ in 0..4 {
        channel.arrive(1, Class::Simple, MIB, false);
    }
    channel
}

#[test]
fn short_commands_do_not_starve_a_long_one() {
    for_all(50, |rng| {
        let mut channel = crowded_channel();
        let long = channel.arrive(1, Class::Simple, 64 * MIB, false);
        for _ in 0..4 {
            assert_eq!(channel.pending[0].id, long);
            for _ in 0..rng.u8(1..4) {
                channel.arrive(1, Class::Simple, MIB, false);
            }
            assert!(channel.end_a_request(rng));
        }
        assert!(channel.in_lio.iter().any(|request| request.id == long));
    });
}

#[test]
fn head_of_queue_does_not_queue_for_memory() {
    let mut channel = crowded_channel();
    let long = channel.arrive(1, Class::Ordered, 64 * MIB, false);
    channel.arrive(1, Class::HeadOfQueue, MIB, false);
    assert!(channel.pending.iter().map(|request| request.id).eq([long]));
}
