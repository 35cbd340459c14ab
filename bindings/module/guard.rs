// SPDX-License-Identifier: GPL-2.0

//! Mutual exclusion between modules.

use kernel::{
    error::to_result,
    prelude::*, //
};

use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

type Veto = Hook<dyn Fn(&CStr) -> Result + Send + Sync, raw::notifier_block>;

/// Whether `/sys/module` has an entry called `name`. Always false in built-in code, which starts
/// before any module is loaded.
pub(crate) fn is_loaded(name: &CStr) -> bool {
    // SAFETY: `name` is a C string.
    unsafe { raw::module_is_listed(name.as_char_ptr()) }
}

/// Has a say in every module load for as long as it exists.
///
/// # Invariants
///
/// The notifier is registered.
pub(crate) struct LoadGuard(Pin<KBox<Veto>>);

impl LoadGuard {
    /// An error from `veto`, which gets the name of a module, fails the load of that module.
    pub(crate) fn new(veto: impl Fn(&CStr) -> Result + Send + Sync + 'static) -> Result<Self> {
        let hook = Veto::new(KBox::new(veto, GFP_KERNEL)?)?;
        // SAFETY: The notifier is zeroed, and nothing else uses it yet.
        unsafe { (*hook.as_ptr()).notifier_call = Some(Self::notify) };
        // SAFETY: The notifier is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { raw::register_module_notifier(hook.as_ptr()) })?;
        // INVARIANT: It has just been registered.
        Ok(Self(hook))
    }

    /// # Safety
    ///
    /// Only the module notifier chain calls this, with the notifier of a [`LoadGuard`].
    unsafe extern "C" fn notify(
        notifier: *mut raw::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        let result = if state == raw::MODULE_STATE_COMING as c_ulong {
            // SAFETY: Unregistering waits for this call.
            let veto = unsafe { Veto::closure(notifier) };
            // SAFETY: The chain passes a live module, whose name is a C string.
            veto(unsafe { CStr::from_char_ptr(raw::module_name(module.cast())) })
        } else {
            Ok(())
        };
        // SAFETY: It only computes a number.
        unsafe { raw::notifier_from_errno(result.err().map_or(0, Error::to_errno)) }
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { raw::unregister_module_notifier(self.0.as_ptr()) };
    }
}
