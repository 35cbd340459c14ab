// SPDX-License-Identifier: GPL-2.0

//! A queue that allocates only when it is created.

use kernel::prelude::*;

/// A first-in, first-out queue with a fixed capacity.
pub(crate) struct Fifo<T> {
    /// The length is a power of two.
    slots: KVVec<Option<T>>,
    head: usize,
    len: usize,
}

impl<T> Fifo<T> {
    /// Creates a queue for at least `capacity` items.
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
