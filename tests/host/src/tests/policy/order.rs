// SPDX-License-Identifier: GPL-2.0

//! A channel whose requests wait for memory, for their data and for each other.

use super::*;
use crate::policy::memory::{Grant, SizeClass, Usage, CHANNEL_BYTES, LUN_BYTES};
use crate::policy::order::{Class, CmdState, Place};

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

/// Moves requests as `Queue::advance` does, and retries the wait list only when the driver would.
#[derive(Default)]
struct Channel {
    machine: usize,
    /// The buffers of other channels. No change of them wakes this one.
    foreign: usize,
    arrivals: usize,
    wait_list: Vec<Request>,
    in_lio: Vec<Request>,
    /// All that LIO has been given, in that order.
    submitted: Vec<Request>,
    refused: usize,
    withdrawn: usize,
    retry_waiting: bool,
    /// LIO completes no command of these LUNs.
    stuck: Vec<u64>,
}

impl Channel {
    fn new(machine: usize, stuck: Vec<u64>) -> Self {
        Self {
            machine,
            stuck,
            ..Self::default()
        }
    }

    fn bytes(&self, select: impl Fn(&Request) -> bool) -> usize {
        let all = self.wait_list.iter().chain(&self.in_lio);
        all.filter(|request| request.place.state != CmdState::NeedBuffer && select(request))
            .map(|request| request.capacity)
            .sum()
    }

    fn arrive(&mut self, lun: u64, class: Class, len: usize, needs_fetch: bool) -> usize {
        let (id, state) = (self.arrivals, CmdState::NeedBuffer);
        self.arrivals += 1;
        self.wait_list.push(Request {
            id,
            place: Place { lun, class, state },
            capacity: SizeClass::of(len, PAGE).capacity * usize::from(len > 0),
            needs_fetch: needs_fetch && len > 0,
        });
        self.advance(self.wait_list.len() - 1);
        self.retry();
        id
    }

    fn earlier(&self, index: usize) -> impl Iterator<Item = Place> + '_ {
        self.wait_list[..index].iter().map(|request| request.place)
    }

    fn grant(&self, index: usize) -> Grant {
        let request = self.wait_list[index];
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
            host: channel,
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
        if self.wait_list[index].place.state == CmdState::NeedBuffer {
            self.wait_list[index].place.state = match self.grant(index) {
                Grant::Allocate if self.wait_list[index].needs_fetch => CmdState::NeedData,
                Grant::Allocate => CmdState::NeedTurn,
                Grant::Wait => return,
                Grant::Refuse => {
                    self.wait_list.remove(index);
                    self.refused += 1;
                    self.retry_waiting = true;
                    return;
                }
            };
        }
        let place = self.wait_list[index].place;
        if place.state == CmdState::NeedTurn && place.may_submit(self.earlier(index)) {
            let request = self.wait_list.remove(index);
            if place.class == Class::Management {
                self.manage(&request);
            }
            self.in_lio.push(request);
            self.submitted.push(request);
        }
    }

    /// Ends all earlier commands of the LUN as a reset does, or only some.
    fn manage(&mut self, request: &Request) {
        let before = self.wait_list.len();
        self.wait_list.retain(|other| {
            let is_earlier = other.is_before(request);
            assert!(
                !is_earlier || other.place.state != CmdState::NeedData,
                "task management while {other:?} reads the initiator's memory"
            );
            !is_earlier || other.id % 4 < request.id % 4
        });
        self.withdrawn += before - self.wait_list.len();
        self.retry_waiting |= self.wait_list.len() < before;
    }

    fn retry(&mut self) {
        while std::mem::take(&mut self.retry_waiting) {
            let mut index = 0;
            while index < self.wait_list.len() {
                let later = self.wait_list.len() - index - 1;
                self.advance(index);
                index = self.wait_list.len() - later;
            }
        }
    }

    /// Completes one of the fetches, and returns whether there was any.
    fn end_a_fetch(&mut self, choice: usize) -> bool {
        let is_fetching = |request: &Request| request.place.state == CmdState::NeedData;
        let Some(index) = choose(choice, &self.wait_list, is_fetching) else {
            return false;
        };
        self.wait_list[index].place.state = CmdState::NeedTurn;
        self.retry_waiting = true;
        self.advance(index);
        self.retry();
        true
    }

    /// Has LIO finish a request that is not stuck, and returns whether there was any.
    fn end_a_request(&mut self, choice: usize) -> bool {
        let can_end = |request: &Request| !self.stuck.contains(&request.place.lun);
        let Some(index) = choose(choice, &self.in_lio, can_end) else {
            return false;
        };
        self.retry_waiting |= self.in_lio.remove(index).capacity > 0;
        self.retry();
        true
    }

    /// A request waits only for its own LUN, and for what its class demands. Counts each such cause.
    fn check_waits(&self, counts: &mut [usize; 3]) {
        for request in &self.wait_list {
            let fetches = self.wait_list.iter();
            let fetches = fetches.filter(|it| it.place.state == CmdState::NeedData);
            let mut moving = fetches.chain(&self.in_lio);
            assert!(moving.any(|other| other.place.lun == request.place.lun));

            let earlier = self.wait_list.iter().filter(|it| it.is_before(request));
            let (kind, is_cause): (_, fn(Place) -> _) = match request.place.class {
                Class::Management => (0, |it| it.state == CmdState::NeedData),
                _ if request.place.state != CmdState::NeedTurn => continue,
                Class::HeadOfQueue => (1, |it| it.class == Class::Management),
                Class::Simple => (2, |it| it.class != Class::Simple),
                _ => continue,
            };
            assert!(earlier.map(|it| it.place).any(is_cause), "{request:?}");
            counts[kind] += 1;
        }
    }

    /// Memory stays within the limit and one buffer for each LUN. Returns whether it is over the limit.
    fn check_memory(&self, longest: usize) -> bool {
        let has_memory = |&lun: &u64| self.bytes(|request| request.place.lun == lun) > 0;
        let luns = (0..LUNS).filter(has_memory).count();
        let (bytes, limit) = (self.bytes(|_| true), CHANNEL_BYTES.min(self.machine / 2));
        assert!(bytes <= limit + luns * (LUN_BYTES + longest) + CREDITS * PAGE);
        assert!(bytes <= self.machine - self.machine / 32);
        bytes > limit
    }

    /// Requests pass each other only where that is harmless. Returns how often they did.
    fn check_order(&self) -> usize {
        let mut passes = 0;
        for (index, first) in self.submitted.iter().enumerate() {
            let later = self.submitted[index..].iter();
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
        passes
    }
}

fn choose(choice: usize, requests: &[Request], select: impl Fn(&Request) -> bool) -> Option<usize> {
    let chosen = Vec::from_iter((0..requests.len()).filter(|&index| select(&requests[index])));
    Some(chosen[choice.checked_rem(chosen.len())?])
}

#[derive(Clone, Debug)]
enum Step {
    /// With the arguments of `Channel::arrive`.
    Arrive(u64, Class, usize, bool),
    EndFetch(usize),
    EndRequest(usize),
    /// Other channels now hold so many quarters of the machine.
    Foreign(usize),
}

/// Steps for the LUNs from `first_lun`. One request in `rarity` is of each class but `Simple`.
fn steps(first_lun: u64, rarity: u8, longest: usize) -> impl Strategy<Value = Vec<Step>> {
    let lens = (0..5usize, 1..=longest);
    let lens = lens.prop_map(move |(kind, any)| [0, PAGE, any / 64, any, longest][kind]);
    let request = (first_lun..LUNS, 0..rarity, lens, any::<bool>());
    let arrivals = request.prop_map(|(lun, class, len, needs_fetch)| match class {
        0 => Step::Arrive(lun, Class::Management, 0, false),
        _ if lun == TAPE => Step::Arrive(lun, Class::InTurn, len, needs_fetch),
        1 => Step::Arrive(lun, Class::Ordered, len, needs_fetch),
        2 => Step::Arrive(lun, Class::HeadOfQueue, len, needs_fetch),
        _ => Step::Arrive(lun, Class::Simple, len, needs_fetch),
    });
    let step = prop_oneof![
        20 => arrivals,
        9 => CHOICE.prop_map(Step::EndFetch),
        10 => CHOICE.prop_map(Step::EndRequest),
        1 => pick(&[0, 2, 3]).prop_map(Step::Foreign),
    ];
    vec(step, 0..600)
}

#[test]
fn every_request_ends_once_in_a_safe_order_and_a_stuck_lun_holds_up_no_other() {
    let traffic = (
        0..LUNS,
        pick(&[5, 12, 60]),
        pick(&[64 * MIB, 16 * MIB, MIB]),
    );
    let traffic = traffic.prop_ind_flat_map(|it| steps(it.0, it.1, it.2));
    let machines = pick(&[64 * GIB, GIB, 128 * MIB, 16 * MIB]);
    let inputs = (traffic, machines, vec(0..LUNS, 0..3), CHOICE);
    let (mut waits, mut passes, mut was_over_the_limit) = ([0; 3], 0, false);
    let (mut blocked, mut refused, mut withdrawn) = (0, 0, 0);
    for_all(600, inputs, |(steps, machine, stuck, last)| {
        let (mut channel, mut longest) = (Channel::new(machine, stuck), 0);
        for step in steps {
            let outstanding = channel.wait_list.len() + channel.in_lio.len();
            match step {
                Step::Arrive(..) if outstanding == CREDITS => (),
                Step::Arrive(lun, class, len, needs_fetch) => {
                    longest = longest.max(SizeClass::of(len, PAGE).capacity);
                    channel.arrive(lun, class, len, needs_fetch);
                }
                Step::EndFetch(choice) => _ = channel.end_a_fetch(choice),
                Step::EndRequest(choice) => _ = channel.end_a_request(choice),
                Step::Foreign(quarters) => channel.foreign = machine / 4 * quarters,
            }
            channel.check_waits(&mut waits);
            was_over_the_limit |= channel.check_memory(longest);
        }
        while channel.end_a_fetch(last) || channel.end_a_request(last) {}
        let stuck = std::mem::take(&mut channel.stuck);
        assert!((channel.wait_list.iter()).all(|it| stuck.contains(&it.place.lun)));
        blocked += channel.wait_list.len();

        while channel.end_a_fetch(last) || channel.end_a_request(last) {}
        assert!(channel.wait_list.is_empty(), "{:?}", channel.wait_list);
        assert!(channel.refused == 0 || machine < 64 * GIB);
        let ended = channel.submitted.len() + channel.refused + channel.withdrawn;
        assert_eq!(ended, channel.arrivals);
        passes += channel.check_order();
        (refused, withdrawn) = (refused + channel.refused, withdrawn + channel.withdrawn);
    });
    assert!(passes > 1000 && !waits.contains(&0), "{passes}, {waits:?}");
    assert!(was_over_the_limit && blocked > 0 && refused > 0 && withdrawn > 0);
}

/// Another LUN is stuck with most of the channel's memory, and the rest suits only short commands.
fn crowded_channel() -> Channel {
    let mut channel = Channel::new(64 * GIB, vec![0]);
    (0..3).for_each(|_| _ = channel.arrive(0, Class::Simple, 40 * MIB, false));
    (0..4).for_each(|_| _ = channel.arrive(1, Class::Simple, MIB, false));
    channel
}

#[test]
fn short_commands_do_not_starve_a_long_one() {
    for_all(50, vec((1..4, CHOICE), 4), |steps| {
        let mut channel = crowded_channel();
        let long = channel.arrive(1, Class::Simple, 64 * MIB, false);
        for (arrivals, choice) in steps {
            assert_eq!(channel.wait_list[0].id, long);
            for _ in 0..arrivals {
                channel.arrive(1, Class::Simple, MIB, false);
            }
            assert!(channel.end_a_request(choice));
        }
        assert!(channel.in_lio.iter().any(|request| request.id == long));
    });
}

#[test]
fn head_of_queue_does_not_queue_for_memory() {
    let mut channel = crowded_channel();
    let long = channel.arrive(1, Class::Ordered, 64 * MIB, false);
    channel.arrive(1, Class::HeadOfQueue, MIB, false);
    assert!(channel
        .wait_list
        .iter()
        .map(|request| request.id)
        .eq([long]));
}
