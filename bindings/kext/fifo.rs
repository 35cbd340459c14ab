// SPDX-License-Identifier: GPL-2.0

//! A queue that allocates only when it is created.

use core::mem::MaybeUninit;

use kernel::prelude::*;

/// A first-in, first-out queue with a fixed capacity.
///
/// # Invariants
///
/// `slots` has `mask + 1` elements, a power of two. Those that the counts from `head` up to `tail`
/// give under `mask` are initialised, and there are no more of those than elements.
pub(crate) struct Fifo<T> {
    slots: KVVec<MaybeUninit<T>>,
    mask: usize,
    head: usize,
    tail: usize,
}

impl<T> Fifo<T> {
    /// Creates a queue for at least `capacity` items.
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        let capacity = capacity.checked_next_power_of_two().ok_or(ENOMEM)?;
        let mut slots = KVVec::with_capacity(capacity, GFP_KERNEL)?;
        // SAFETY: `slots` has room for `capacity` elements, which may be uninitialised.
        unsafe { slots.inc_len(capacity) };
        // INVARIANT: `capacity` is a power of two, and there are no items.
        Ok(Self {
            slots,
            mask: capacity - 1,
            head: 0,
            tail: 0,
        })
    }

    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        self.tail.wrapping_sub(self.head)
    }

    #[inline(always)]
    pub(crate) fn is_full(&self) -> bool {
        self.len() > self.mask
    }

    #[inline(always)]
    fn slot(&mut self, count: usize) -> &mut MaybeUninit<T> {
        let index = count & self.mask;
        // SAFETY: By the type invariants, `slots` is longer than `mask`.
        unsafe { self.slots.get_unchecked_mut(index) }
    }

    /// Appends `item`. If the queue is full, drops it and fails with `ENOSPC`.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) -> Result {
        if self.is_full() {
            return Err(ENOSPC);
        }
        self.slot(self.tail).write(item);
        // INVARIANT: The slot of `tail` was free, and is initialised now.
        self.tail = self.tail.wrapping_add(1);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn front(&self) -> Option<&T> {
        // SAFETY: By the type invariants, `slots` is longer than `mask`, and the slot of `head` is
        // initialised unless that is `tail`.
        (self.head != self.tail).then(|| unsafe {
            self.slots
                .get_unchecked(self.head & self.mask)
                .assume_init_ref()
        })
    }

    #[inline(always)]
    pub(crate) fn front_mut(&mut self) -> Option<&mut T> {
        // SAFETY: By the type invariants, the slot of `head` is initialised unless that is `tail`.
        (self.head != self.tail).then(|| unsafe { self.slot(self.head).assume_init_mut() })
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let head = Some(self.head).filter(|&head| head != self.tail)?;
        // INVARIANT: The slot of `head` no longer counts as initialised.
        self.head = head.wrapping_add(1);
        // SAFETY: By the type invariants that slot was initialised, and it is read only here.
        Some(unsafe { self.slot(head).assume_init_read() })
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}

#[cfg(CONFIG_KUNIT = "y")]
#[kunit_tests(kext_fifo)]
mod tests {
    use kernel::sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    };

    use super::*;

    /// Counts its drops.
    struct Item(Arc<Atomic<u32>>);

    impl Drop for Item {
        fn drop(&mut self) {
            self.0.add(1, Relaxed);
        }
    }

    #[test]
    fn holds_its_capacity_rounded_up() -> Result {
        for (asked, held) in [(0, 1), (1, 1), (4, 4), (5, 8)] {
            let mut fifo = Fifo::new(asked)?;
            for item in 0..held {
                assert!(!fifo.is_full());
                fifo.push(item)?;
            }
            assert!(fifo.is_full());
            assert_eq!(fifo.push(held), Err(ENOSPC));
            assert_eq!((fifo.len(), fifo.front()), (held, Some(&0)));
        }
        assert!(Fifo::<u8>::new(usize::MAX).is_err());
        Ok(())
    }

    #[test]
    fn keeps_the_order_as_it_wraps_around() -> Result {
        let mut fifo = Fifo::new(4)?;
        let (mut pushed, mut popped) = (0, 0);
        for _ in 0..10 {
            while !fifo.is_full() {
                fifo.push(pushed)?;
                pushed += 1;
            }
            for _ in 0..3 {
                assert_eq!(fifo.pop(), Some(popped));
                popped += 1;
            }
            assert_eq!(fifo.len(), 1);
        }
        assert_eq!(pushed, 31);
        Ok(())
    }

    #[test]
    fn is_unchanged_by_a_pop_when_empty() -> Result {
        let mut fifo = Fifo::new(2)?;
        for item in 0..3 {
            assert_eq!(fifo.pop(), None);
            assert_eq!((fifo.len(), fifo.front()), (0, None));
            fifo.push(item)?;
            *fifo.front_mut().ok_or(EINVAL)? += 10;
            assert_eq!(fifo.pop(), Some(item + 10));
        }
        Ok(())
    }

    #[test]
    fn drops_what_it_refuses_and_what_is_left() -> Result {
        let drops = Arc::new(Atomic::new(0), GFP_KERNEL)?;
        let mut fifo = Fifo::new(2)?;
        fifo.push(Item(drops.clone()))?;
        fifo.push(Item(drops.clone()))?;
        assert!(fifo.push(Item(drops.clone())).is_err());
        assert_eq!(drops.load(Relaxed), 1);
        drop(fifo);
        assert_eq!(drops.load(Relaxed), 3);
        Ok(())
    }
}
