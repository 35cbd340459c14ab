// SPDX-License-Identifier: GPL-2.0

//! The transmitter, on a send queue that keeps a record.

use kernel::prelude::*;

use super::send::{
    Errand,
    SendList,
    Wire, //
};
use crate::{
    bindings::{
        rdma::Op,
        scsi, //
    },
    srpt::proto::{
        response::{
            self,
            Response, //
        },
        transfer::Descriptor,
        wire::Tag, //
    }, //
};

const CREDITS: u32 = 4;
/// The longest response that the initiator takes.
const RESPONSE_LEN: u32 = 64;
/// The most that one work request moves.
const REQUEST_BYTES: u32 = 64;

/// The initiator's buffer, for every job.
const TABLE: [Descriptor; 3] = [range(0x1000, 1, 100), range(0, 2, 0), range(0x9000, 3, 100)];

const fn range(address: u64, key: u32, len: u32) -> Descriptor {
    Descriptor { address, key, len }
}

#[derive(Clone, Copy, PartialEq)]
enum WrContext {
    Written(Tag),
    Fetched(Tag),
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    /// With the buffer, which is known by its job's tag, and the length.
    Begin(Op, Tag, u32),
    /// The address, the key and the length.
    Rdma(u64, u32, u32),
    End(WrContext),
    /// The tag and the credits.
    Send(Tag, u32),
}

struct Queue {
    /// For work requests.
    room: u32,
    /// For buffers.
    slots: u32,
    is_open: bool,
    is_broken: bool,
    events: KVec<Event>,
    last_response_len: usize,
}

impl Queue {
    fn record(&mut self, event: Event) -> Result {
        Ok(self.events.push(event, GFP_KERNEL)?)
    }

    fn take_room(&mut self) -> Result<bool> {
        if self.is_broken {
            return Err(EIO);
        }
        let had_room = self.room > 0;
        self.room = self.room.saturating_sub(1);
        Ok(had_room)
    }
}

fn field<const N: usize>(iu: &[u8], offset: usize) -> Result<[u8; N]> {
    let bytes = iu.get(offset..).and_then(<[u8]>::first_chunk);
    bytes.copied().ok_or(EINVAL)
}

impl Wire for Queue {
    type Buffer = Tag;
    type WrContext = WrContext;

    fn can_begin(&self) -> bool {
        !self.is_open && self.slots > 0
    }

    fn begin(&mut self, op: Op, buffer: Tag, len: u32) -> Result {
        if !self.can_begin() {
            return Err(EINVAL);
        }
        self.is_open = true;
        self.slots -= 1;
        self.record(Event::Begin(op, buffer, len))
    }

    fn transfer(&mut self, address: u64, key: u32, len: u32) -> Result<u32> {
        if len == 0 || !self.take_room()? {
            return Ok(0);
        }
        let len = len.min(REQUEST_BYTES);
        self.record(Event::Rdma(address, key, len))?;
        Ok(len)
    }

    fn end(&mut self, context: WrContext) -> Result {
        self.is_open = false;
        self.record(Event::End(context))
    }

    fn send(
        &mut self,
        compose: impl FnOnce(&mut [u8; response::MAX_LEN]) -> usize,
    ) -> Result<bool> {
        if !self.take_room()? {
            return Ok(false);
        }
        let mut iu = [0; response::MAX_LEN];
        self.last_response_len = compose(&mut iu);
        let (credits, tag) = (field(&iu, 4)?, field(&iu, 8)?);
        let event = Event::Send(Tag::from_ne_bytes(tag), u32::from_be_bytes(credits));
        self.record(event).map(|()| true)
    }
}

struct Job {
    tag: Tag,
    transfer: Option<(Op, u32)>,
    response: Option<Response<'static>>,
}

impl Errand<Queue> for Job {
    fn take_transfer(&mut self) -> Option<(Op, Tag, u32)> {
        self.transfer.take().map(|(op, len)| (op, self.tag, len))
    }

    fn descriptors(&self) -> &[Descriptor] {
        &TABLE
    }

    fn write_context(&self) -> WrContext {
        WrContext::Written(self.tag)
    }

    fn into_read_context(self) -> Option<WrContext> {
        Some(WrContext::Fetched(self.tag))
    }

    fn response(&self) -> Option<(Tag, Response<'_>)> {
        self.response.map(|response| (self.tag, response))
    }
}

struct Channel {
    send_list: SendList<Job>,
    queue: Queue,
    retired: KVec<Tag>,
}

impl Channel {
    /// One whose initiator has spent all its credits.
    fn new() -> Result<Self> {
        let mut send_list = SendList::new(0, CREDITS, RESPONSE_LEN)?;
        if !send_list.responder.credits.spend(CREDITS) {
            return Err(EINVAL);
        }
        Ok(Self {
            send_list,
            queue: Queue {
                room: 0,
                slots: CREDITS,
                is_open: false,
                is_broken: false,
                events: KVec::new(),
                last_response_len: 0,
            },
            retired: KVec::new(),
        })
    }

    fn fetch(&mut self, tag: Tag, len: u32) -> Result {
        self.send_list.queue(Job {
            tag,
            transfer: Some((Op::Read, len)),
            response: None,
        })
    }

    fn deliver(&mut self, tag: Tag, len: u32) -> Result {
        self.send_list.queue(Job {
            tag,
            transfer: Some((Op::Write, len)),
            response: Some(Response::bare(scsi::GOOD)),
        })
    }

    fn answer(&mut self, tag: Tag, response: Response<'static>) -> Result {
        self.send_list.queue(Job {
            tag,
            transfer: None,
            response: Some(response),
        })
    }

    /// Runs with `room` for so many work requests, and returns whether all jobs are done.
    fn run(&mut self, room: u32) -> Result<bool> {
        self.queue.room = room;
        self.send_list.run(&mut self.queue, |job| {
            let _ = self.retired.push(job.tag, GFP_KERNEL);
        })
    }

    /// Whether exactly this has happened since the last call.
    fn has_posted(&mut self, events: &[Event]) -> bool {
        core::mem::take(&mut self.queue.events).as_slice() == events
    }

    fn credits(&self) -> u32 {
        self.send_list.responder.credits.held()
    }
}

#[kunit_tests(srpt_transmitter)]
mod suite {
    use super::{
        Event::*,
        WrContext::*,
        *, //
    };

    #[test]
    fn keeps_the_order_on_a_queue_of_any_depth() -> Result {
        const EVENTS: &[Event] = &[
            Begin(Op::Write, 1, 130),
            Rdma(0x1000, 1, 64),
            Rdma(0x1040, 1, 36),
            Rdma(0x9000, 3, 30),
            End(Written(1)),
            Send(1, 1),
            Begin(Op::Read, 2, 200),
            Rdma(0x1000, 1, 64),
            Rdma(0x1040, 1, 36),
            Rdma(0x9000, 3, 64),
            Rdma(0x9040, 3, 36),
            End(Fetched(2)),
            Send(3, 1),
            Begin(Op::Write, 4, 1),
            Rdma(0x1000, 1, 1),
            End(Written(4)),
            Send(4, 1),
        ];
        const REQUESTS: u32 = 11;

        for depth in 1..=REQUESTS {
            let mut channel = Channel::new()?;
            channel.deliver(1, 130)?;
            channel.fetch(2, 200)?;
            channel.answer(3, Response::bare(scsi::GOOD))?;
            channel.deliver(4, 1)?;
            for _ in 1..REQUESTS.div_ceil(depth) {
                assert!(!channel.run(depth)?);
            }
            assert!(channel.run(depth)?);
            assert!(channel.has_posted(EVENTS));
            assert_eq!(channel.retired.as_slice(), [1, 3, 4]);
        }
        Ok(())
    }

    #[test]
    fn resumes_a_transfer_and_returns_its_credit_with_the_response() -> Result {
        let mut channel = Channel::new()?;
        channel.deliver(7, 100)?;
        assert!(!channel.run(1)?);
        assert!(channel.has_posted(&[Begin(Op::Write, 7, 100), Rdma(0x1000, 1, 64)]));
        assert!(!channel.run(0)?);
        assert!(channel.has_posted(&[]));

        assert!(!channel.run(1)?);
        assert!(!channel.run(0)?);
        assert!(channel.has_posted(&[Rdma(0x1040, 1, 36), End(Written(7))]));
        assert_eq!((channel.credits(), channel.retired.len()), (0, 0));

        assert!(channel.run(1)?);
        assert!(channel.has_posted(&[Send(7, 1)]));
        assert_eq!((channel.credits(), channel.retired.len()), (1, 1));
        Ok(())
    }

    #[test]
    fn gives_a_fetch_to_the_queue_without_a_credit() -> Result {
        let mut channel = Channel::new()?;
        channel.fetch(7, 8)?;
        assert!(channel.run(9)?);
        assert!(channel.has_posted(&[Begin(Op::Read, 7, 8), Rdma(0x1000, 1, 8), End(Fetched(7))]));
        assert_eq!((channel.credits(), channel.retired.len()), (0, 0));
        Ok(())
    }

    #[test]
    fn keeps_a_buffer_until_the_queue_can_take_it() -> Result {
        let mut channel = Channel::new()?;
        channel.queue.slots = 0;
        channel.fetch(7, 8)?;
        assert!(!channel.run(9)?);
        assert!(channel.has_posted(&[]));

        channel.queue.slots = 1;
        assert!(channel.run(9)?);
        assert!(channel.has_posted(&[Begin(Op::Read, 7, 8), Rdma(0x1000, 1, 8), End(Fetched(7))]));
        Ok(())
    }

    #[test]
    fn sends_deferred_credits_once_with_the_next_response() -> Result {
        let mut channel = Channel::new()?;
        channel.send_list.responder.credits.defer();
        channel.answer(1, Response::bare(scsi::GOOD))?;
        channel.answer(2, Response::bare(scsi::GOOD))?;
        assert!(!channel.run(0)?);
        channel.send_list.responder.credits.defer();
        assert_eq!(channel.credits(), 0);

        assert!(channel.run(2)?);
        assert!(channel.has_posted(&[Send(1, 3), Send(2, 1)]));
        assert_eq!(channel.credits(), CREDITS);
        Ok(())
    }

    #[test]
    fn counts_each_error_once_and_cuts_its_sense_data() -> Result {
        let mut channel = Channel::new()?;
        let failure = Response::Status {
            status: scsi::CHECK_CONDITION,
            sense: &[0x70; 96],
            residual: None,
        };
        channel.answer(1, Response::bare(scsi::GOOD))?;
        channel.answer(2, failure)?;
        assert!(!channel.run(1)?);
        assert_eq!(channel.send_list.responder.errors, 0);
        assert!(channel.run(1)?);
        assert_eq!(channel.send_list.responder.errors, 1);
        assert_eq!(channel.queue.last_response_len, RESPONSE_LEN as usize);
        Ok(())
    }

    #[test]
    fn reports_no_success_for_data_that_was_not_posted() -> Result {
        let mut channel = Channel::new()?;
        channel.deliver(7, 100)?;
        assert!(!channel.run(1)?);
        channel.queue.is_broken = true;
        assert_eq!(channel.run(9), Err(EIO));
        assert!(channel.has_posted(&[Begin(Op::Write, 7, 100), Rdma(0x1000, 1, 64)]));
        assert_eq!((channel.credits(), channel.retired.len()), (0, 0));
        Ok(())
    }
}
