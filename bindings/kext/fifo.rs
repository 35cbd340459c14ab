// SPDX-License-Identifier: GPL-2.0

//! A queue that allocates only when it is created.

use kernel::prelude::*;

/// First in, first out, with a fixed capacity.
pub(crate) struct Fifo<T> {
    /// A power of two of them.
    slots: KVVec<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Fifo<T> {
    /// A queue for at least `capacity` items.
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let capacity = capacity.checked_next_power_of_two().ok_or(ENOMEM)?;
        let mut slots = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        for _ in 0..capacity {
            slots.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            head: 0,
            len: 0,
        })
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len == self.slots.len()
    }

    #[inline]
    fn wrap(&self, index: usize) -> usize {
        index & self.slots.len().wrapping_sub(1)
    }

    /// Appends `item`. If the queue is full, drops it and fails with `ENOSPC`.
    #[inline]
    pub(crate) fn push(&mut self, item: T) -> Result {
        let tail = self.wrap(self.head.wrapping_add(self.len));
        match self.slots.get_mut(tail) {
            Some(slot @ None) => *slot = Some(item),
            _ => return Err(ENOSPC),
        }
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    #[inline]
    pub(crate) fn front(&self) -> Option<&T> {
        self.slots.get(self.head)?.as_ref()
    }

    #[inline]
    pub(crate) fn front_mut(&mut self) -> Option<&mut T> {
        self.slots.get_mut(self.head)?.as_mut()
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.slots.get_mut(self.head)?.take()?;
        self.head = self.wrap(self.head.wrapping_add(1));
        self.len = self.len.wrapping_sub(1);
        Some(item)
    }
}
