// SPDX-License-Identifier: GPL-2.0

//! Appending to a vector without a call.

use kernel::{
    alloc::{
        AllocError,
        Allocator,
        Flags, //
    },
    prelude::*, //
};

pub(crate) trait QuickPush<T> {
    /// The same as [`Vec::push`], which is not inlined.
    fn quick_push(&mut self, value: T, flags: Flags) -> Result<(), AllocError>;
}

impl<T, A: Allocator> QuickPush<T> for Vec<T, A> {
    #[inline(always)]
    fn quick_push(&mut self, value: T, flags: Flags) -> Result<(), AllocError> {
        let Some(slot) = self.spare_capacity_mut().first_mut() else {
            return self.push(value, flags);
        };
        slot.write(value);
        // SAFETY: The first spare slot has just been initialised.
        unsafe { self.inc_len(1) };
        Ok(())
    }
}
