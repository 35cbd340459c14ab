// SPDX-License-Identifier: GPL-2.0

//! Relaxed loads and stores without a call.

use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// `READ_ONCE()` and `WRITE_ONCE()`. They are what [`Atomic`]'s relaxed accesses come to, but those
/// go through a C helper.
pub(crate) trait Once<T> {
    fn read_once(&self) -> T;
    fn write_once(&self, value: T);
}

macro_rules! impl_once {
    ($type:ty $(, $parameter:ident)?) => {
        impl<$($parameter)?> Once<$type> for Atomic<$type> {
            #[inline(always)]
            fn read_once(&self) -> $type {
                if size_of::<$type>() > size_of::<usize>() {
                    return self.load(Relaxed);
                }
                // SAFETY: The pointer is valid and aligned. The kernel's memory model takes a
                // volatile access of up to a word for an atomic one.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline(always)]
            fn write_once(&self, value: $type) {
                if size_of::<$type>() > size_of::<usize>() {
                    return self.store(value, Relaxed);
                }
                // SAFETY: As in `read_once`.
                unsafe { self.as_ptr().write_volatile(value) }
            }
        }
    };
}

impl_once!(bool);
impl_once!(u32);
impl_once!(u64);
impl_once!(usize);
impl_once!(*mut T, T);
