// SPDX-License-Identifier: GPL-2.0

//! Amounts by key, in a fixed amount of memory.

use core::ops::DerefMut;

/// A key and its amount.
pub(crate) type CountEntry = (u64, usize);

/// Sums for as many keys as `S` has room for. A key takes room only while its sum is not zero.
pub(crate) struct CountMap<S> {
    len: usize,
    sums: S,
}

impl<S: DerefMut<Target = [CountEntry]>> CountMap<S> {
    pub(crate) fn new(room: S) -> Self {
        Self { len: 0, sums: room }
    }

    /// The keys with their sums.
    pub(crate) fn sums(&self) -> &[CountEntry] {
        self.sums.get(..self.len).unwrap_or_default()
    }

    #[inline(always)]
    fn find(&mut self, key: u64) -> Option<&mut CountEntry> {
        match &mut *self.sums {
            // There is seldom more than one.
            sums if self.len > 0 && sums.first().is_some_and(|first| first.0 == key) => {
                sums.first_mut()
            }
            sums => sums
                .get_mut(..self.len)?
                .iter_mut()
                .find(|sum| sum.0 == key),
        }
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn get(&self, key: u64) -> usize {
        self.sums()
            .iter()
            .find(|sum| sum.0 == key)
            .map_or(0, |sum| sum.1)
    }

    /// Adds an `amount` that is not zero. False if there is no room for another key.
    #[inline]
    #[must_use]
    pub(crate) fn add(&mut self, key: u64, amount: usize) -> bool {
        if let Some(sum) = self.find(key) {
            sum.1 = sum.1.saturating_add(amount);
        } else if let Some(free) = self.sums.get_mut(self.len) {
            *free = (key, amount);
            self.len = self.len.wrapping_add(1);
        } else {
            return false;
        }
        true
    }

    #[inline]
    pub(crate) fn subtract(&mut self, key: u64, amount: usize) {
        match self.find(key) {
            Some(sum) if sum.1 > amount => sum.1 = sum.1.wrapping_sub(amount),
            _ => self.remove(key),
        }
    }

    #[inline(never)]
    fn remove(&mut self, key: u64) {
        let last = self.sums().last().copied().unwrap_or_default();
        if let Some(sum) = self.find(key) {
            *sum = last;
            self.len = self.len.wrapping_sub(1);
        }
    }
}
