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

/// The sum of its [`Share`]s, in bytes.
#[derive(Clone)]
pub(crate) struct Meter(Arc<Atomic<usize>>);

impl Meter {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn share(&self, bytes: usize) -> Share {
        let mut share = Share {
            meter: self.clone(),
            bytes: 0,
        };
        share.set(bytes);
        share
    }
}

/// One holder's part of a [`Meter`], until it is dropped.
pub(crate) struct Share {
    meter: Meter,
    bytes: usize,
}

impl Share {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(crate) fn meter(&self) -> &Meter {
        &self.meter
    }

    pub(crate) fn set(&mut self, bytes: usize) {
        self.meter.0.add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}
