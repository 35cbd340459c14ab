// SPDX-License-Identifier: GPL-2.0

//! How large data buffers are, and who may have another.

/// Bytes of data buffers that one channel may hold. Further commands wait.
pub(crate) const CHANNEL_BYTES: usize = 128 << 20;
/// A LUN that holds less than this on a channel may have one more buffer, whatever others hold.
///
/// It is not zero because the end of a short transfer is noticed only with a later one.
pub(crate) const LUN_BYTES: usize = 1 << 20;

/// A host leaves at least this part of what it holds to other hosts.
const HEADROOM_PARTS: usize = 8;

/// Up to here capacities are powers of two. Beyond it there are four to each doubling.
const FINE_FROM: usize = 512 << 10;
const STEPS: usize = 4;

/// One size of buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SizeClass {
    /// Counts from zero, without gaps.
    pub(crate) index: usize,
    pub(crate) capacity: usize,
}

impl SizeClass {
    /// The smallest that holds `len` bytes, which is at most 1 GiB. `page_size` is a power of two,
    /// and at most 128 KiB.
    // None of this can overflow for such arguments.
    #[allow(clippy::arithmetic_side_effects)]
    #[inline(always)]
    pub(crate) const fn of(len: usize, page_size: usize) -> Self {
        if len <= page_size {
            return Self {
                index: 0,
                capacity: page_size,
            };
        }
        let below = (len - 1).ilog2();
        if len <= FINE_FROM {
            let index = (below + 1 - page_size.trailing_zeros()) as usize;
            return Self {
                index,
                capacity: 2 << below,
            };
        }
        let step = below - STEPS.trailing_zeros();
        let steps = ((len - 1) >> step) + 1;
        let coarse = (FINE_FROM.trailing_zeros() - page_size.trailing_zeros()) as usize;
        let doublings = (below - FINE_FROM.trailing_zeros()) as usize;
        Self {
            index: coarse + doublings * STEPS + steps - STEPS,
            capacity: steps << step,
        }
    }
}

/// How many idle buffers of one [`SizeClass`] no command has needed since the last trim.
pub(crate) struct UnusedCount(usize);

impl UnusedCount {
    pub(crate) const NONE: Self = Self(0);
    /// Makes the next [`UnusedCount::trim`] keep nothing.
    pub(crate) const ALL: Self = Self(usize::MAX);

    /// Notes that a command has taken a buffer, and has left so many `idle`.
    #[inline(always)]
    pub(crate) fn limit_to(&mut self, idle: usize) {
        self.0 = self.0.min(idle);
    }

    /// Returns how many of the `idle` buffers to keep, and counts those as unused from now on.
    pub(crate) fn trim(&mut self, idle: usize) -> usize {
        self.0 = idle.saturating_sub(self.0);
        self.0
    }
}

/// Bytes of data buffers that are held now, and the bytes of the machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// By the commands of this LUN on this channel.
    pub(crate) lun: usize,
    /// By this channel, with its idle buffers.
    pub(crate) channel: usize,
    /// By all channels of its host.
    pub(crate) host: usize,
    /// By all channels.
    pub(crate) driver: usize,
    pub(crate) machine: usize,
}

/// What becomes of a command that needs a new buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Grant {
    Allocate,
    /// Until a command of its own LUN ends.
    Wait,
    /// The machine is out of memory, and there is nothing to wait for.
    Refuse,
}

impl Usage {
    /// [`Usage::lun`] for a command whose LUN has `charged` bytes, or that is charged to no LUN.
    ///
    /// A LUN that is not known to be mapped counts as having used its allowance of [`LUN_BYTES`].
    /// Otherwise a peer could get another allowance with each LUN that it makes up.
    pub(crate) fn lun_bytes(charged: Option<usize>, is_mapped: bool) -> usize {
        match charged {
            Some(bytes) if is_mapped => bytes,
            Some(_) => LUN_BYTES,
            None => 0,
        }
    }

    /// Whether `more` bytes keep the channel within its limit, and all channels within half of the
    /// machine.
    ///
    /// The more a host holds, the more of that half it has to leave free. So the last buffers go to
    /// those with the fewest, and busy hosts end up with equal shares. No other host can be waiting
    /// while they hold less than [`LUN_BYTES`] together.
    #[inline]
    pub(crate) fn has_room_for(&self, more: usize) -> bool {
        let channel = self.channel.saturating_add(more);
        let headroom = match self.driver.saturating_sub(self.host) < LUN_BYTES {
            true => 0,
            false => self.host / HEADROOM_PARTS,
        };
        let driver = self.driver.wrapping_add(headroom).saturating_add(more);
        channel <= LUN_BYTES || channel <= CHANNEL_BYTES && driver <= self.machine / 2
    }

    /// Decides on a buffer of `capacity`. `available` is what the machine can spare.
    pub(crate) fn grant(&self, capacity: usize, available: impl FnOnce() -> usize) -> Grant {
        if self.has_room_for(capacity)
            || self.lun < LUN_BYTES && available() >= capacity.saturating_add(self.machine / 32)
        {
            Grant::Allocate
        } else {
            self.without_memory()
        }
    }

    /// Decides on a command for which there is no memory.
    pub(crate) fn without_memory(&self) -> Grant {
        match self.lun < LUN_BYTES {
            true => Grant::Refuse,
            false => Grant::Wait,
        }
    }

    /// Whether a buffer of `capacity` may come from the kernel's reserves. It has to be small, and
    /// for a command that [`Usage::without_memory`] would refuse.
    pub(crate) fn may_use_reserves(&self, capacity: usize) -> bool {
        self.without_memory() == Grant::Refuse && capacity <= LUN_BYTES
    }
}
