// SPDX-License-Identifier: GPL-2.0

//! Mutual exclusion between modules.
//!
//! C header: [`include/linux/module.h`](srctree/include/linux/module.h)

use kernel::{
    error::to_result,
    prelude::*, //
};

use crate::bindings::{
    kext::hook::Hook,
    raw, //
};

type Veto = Hook<dyn Fn(&CStr) -> Result + Send + Sync, raw::notifier_block>;

/// Returns whether `/sys/module` has an entry called `name`. Always `false` in built-in code, which
/// starts before any module is loaded.
pub(crate) fn is_loaded(name: &CStr) -> bool {
    // SAFETY: `name` is a C string.
    unsafe { raw::module_is_listed(name.as_char_ptr()) }
}

/// A module notifier that can fail the load of any other module.
///
/// # Invariants
///
/// The `notifier_block` in `self.0` is registered.
pub(crate) struct LoadGuard(Pin<KBox<Veto>>);

impl LoadGuard {
    /// An error from `veto`, which gets the name of a module, fails the load of that module.
    pub(crate) fn new(veto: impl Fn(&CStr) -> Result + Send + Sync + 'static) -> Result<Self> {
        let hook = Veto::new(KBox::new(veto, GFP_KERNEL)?)?;
        // SAFETY: `hook` starts with a zeroed `notifier_block` that nothing else uses yet.
        unsafe { (*hook.as_ptr()).notifier_call = Some(Self::notify) };
        // SAFETY: `hook` is pinned, and `drop` unregisters it before it is freed.
        to_result(unsafe { raw::register_module_notifier(hook.as_ptr()) })?;
        // INVARIANT: `register_module_notifier()` has just succeeded.
        Ok(Self(hook))
    }

    /// # Safety
    ///
    /// Must only be called by the module notifier chain, with the notifier of a [`LoadGuard`].
    unsafe extern "C" fn notify(
        notifier: *mut raw::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        let result = if state == raw::MODULE_STATE_COMING as c_ulong {
            // SAFETY: `notifier` starts a `Veto`, and `unregister_module_notifier()` waits for this
            // call before that is freed.
            let veto = unsafe { Veto::closure(notifier) };
            // SAFETY: The chain passes a live `module`, whose name is a C string.
            veto(unsafe { CStr::from_char_ptr(raw::module_name(module.cast())) })
        } else {
            Ok(())
        };
        // SAFETY: `notifier_from_errno()` only computes a number.
        unsafe { raw::notifier_from_errno(result.err().map_or(0, Error::to_errno)) }
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        // SAFETY: By the type invariants, `self.0` is registered.
        unsafe { raw::unregister_module_notifier(self.0.as_ptr()) };
    }
}
