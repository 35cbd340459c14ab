// SPDX-License-Identifier: GPL-2.0

//! In which order a channel's requests go to LIO.
//!
//! A request can be held up before LIO sees it: by a lack of memory, or while its data is fetched.
//! Others pass it where that makes no difference, and those for other LUNs always do. LIO is not
//! asked to order commands: `ChannelSession::must_wait` keeps one behind those that LIO has.

/// What a request has to follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Simple,
    HeadOfQueue,
    Ordered,
    /// A command for a passed-through device, whatever its attribute.
    InTurn,
    Management,
}

/// Where a command is, like `enum srpt_command_state`. The first five are those of the wait list.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CmdState {
    /// It waits for its host's limit on IOPS or bandwidth.
    NeedRate = 1,
    NeedBuffer,
    /// RDMA READs of its data or its descriptors are under way.
    NeedData,
    /// It has all that LIO needs, and waits for earlier commands or for writes of other channels.
    NeedTurn,
    /// The same, but it waits for its host's limit on depth.
    NeedDepth,
    /// LIO is checking it, or answers it itself.
    Submitted,
    /// It waits for a thread of the backend pool.
    NeedThread,
    /// Its backend has it.
    Executing,
    /// It waits for room in the send queue.
    Responding,
}

impl CmdState {
    /// Their names in debugfs and the log, by their values.
    pub(crate) const NAMES: [&str; 10] = [
        "none", "limit", "memory", "fetch", "order", "limit", "lio", "thread", "backend",
        "response",
    ];
}

/// A request that LIO has not seen.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub(crate) lun: u64,
    pub(crate) class: Class,
    pub(crate) state: CmdState,
}

impl Place {
    /// Whether this may take memory that counts against its LUN, with `earlier` still waiting.
    ///
    /// A LUN's memory goes out in the order of arrival. So a long command does not starve, and none
    /// holds memory while it waits for one that lacks it.
    pub(crate) fn may_take_memory(self, mut earlier: impl Iterator<Item = Self>) -> bool {
        let lacks_memory = |state| matches!(state, CmdState::NeedRate | CmdState::NeedBuffer);
        self.class == Class::HeadOfQueue
            || !earlier.any(|other| other.lun == self.lun && lacks_memory(other.state))
    }

    /// Whether this may go to LIO, with `earlier` still waiting.
    pub(crate) fn may_submit(self, mut earlier: impl Iterator<Item = Self>) -> bool {
        !earlier.any(|other| other.lun == self.lun && self.follows(other))
    }

    fn follows(self, earlier: Self) -> bool {
        match (self.class, earlier.class) {
            (_, Class::Management) => true,
            // Task management ends the commands of the wait list, which may be stuck. But once it is
            // answered, the initiator may take back the memory that an RDMA READ is reading.
            (Class::Management, _) => earlier.state == CmdState::NeedData,
            (Class::Ordered | Class::InTurn, _) => true,
            (Class::Simple, class) => matches!(class, Class::Ordered | Class::HeadOfQueue),
            (Class::HeadOfQueue, _) => false,
        }
    }
}
