// SPDX-License-Identifier: GPL-2.0

//! Sums of the memory that channels hold.

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// The sum of its [`MemCharge`]s, in bytes.
#[derive(Clone)]
pub(crate) struct MemCounter(Arc<Atomic<usize>>);

impl MemCounter {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn charge(&self, bytes: usize) -> MemCharge {
        let mut charge = MemCharge {
            counter: self.clone(),
            bytes: 0,
        };
        charge.set(bytes);
        charge
    }
}

/// One holder's part of a [`MemCounter`], until it is dropped.
pub(crate) struct MemCharge {
    counter: MemCounter,
    bytes: usize,
}

impl MemCharge {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn counter(&self) -> &MemCounter {
        &self.counter
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        self.counter.0.add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for MemCharge {
    fn drop(&mut self) {
        self.set(0);
    }
}
