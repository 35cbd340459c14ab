// SPDX-License-Identifier: GPL-2.0

//! Ways for a C callback to find its Rust context.

use core::ptr;

use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full,
            Release, //
        },
        Arc, //
    },
    types::Opaque, //
};

/// A closure at a fixed address, behind a C struct of type `C` if the callback gets a pointer to
/// one in place of a context.
#[repr(C)]
pub(crate) struct Hook<F: ?Sized, C = ()> {
    c: Opaque<C>,
    closure: KBox<F>,
}

// SAFETY: `F` is `Send`, and `c` is only handed out as a raw pointer.
unsafe impl<F: ?Sized + Send, C> Send for Hook<F, C> {}
// SAFETY: `F` is `Sync`, and `c` is only handed out as a raw pointer.
unsafe impl<F: ?Sized + Sync, C> Sync for Hook<F, C> {}

impl<F: ?Sized, C> Hook<F, C> {
    /// Allocates a hook, with its C struct zeroed.
    pub(crate) fn new(closure: KBox<F>) -> Result<Pin<KBox<Self>>> {
        let c = Opaque::zeroed();
        Ok(KBox::pin(Self { c, closure }, GFP_KERNEL)?)
    }

    /// Returns a pointer to the C struct, which [`Hook::closure`] can turn back into the hook.
    pub(crate) fn as_ptr(&self) -> *mut C {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `ptr` must be the address from [`Hook::as_ptr`] of a hook of this type that outlives `'a`.
    pub(crate) unsafe fn closure<'a, T>(ptr: *mut T) -> &'a F
    where
        C: 'a,
    {
        // SAFETY: The caller guarantees that `ptr` is the address of a `Self` that outlives `'a`.
        unsafe { &(*ptr.cast::<Self>()).closure }
    }
}

/// A place in a static for the context of callbacks that get none.
pub(crate) struct Singleton(Atomic<*mut c_void>);

/// Keeps a context in a [`Singleton`].
///
/// # Invariants
///
/// `singleton` points to the `Arc<T>` in `_context`.
pub(crate) struct Installed<T> {
    singleton: &'static Singleton,
    _context: KBox<Arc<T>>,
}

impl Singleton {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Fails with `EBUSY` while another context is installed.
    pub(crate) fn install<T>(&'static self, context: Arc<T>) -> Result<Installed<T>> {
        let context = KBox::new(context, GFP_KERNEL)?;
        let ptr = ptr::from_ref::<Arc<T>>(&context).cast_mut().cast();
        self.0
            .cmpxchg(ptr::null_mut(), ptr, Full)
            .map_err(|_| EBUSY)?;
        // INVARIANT: `cmpxchg` has pointed the singleton to the `Arc<T>` in `context`.
        Ok(Installed {
            singleton: self,
            _context: context,
        })
    }

    /// # Safety
    ///
    /// An `Installed<T>` of this singleton must outlive `'a`.
    pub(crate) unsafe fn get<'a, T>(&self) -> &'a Arc<T> {
        // SAFETY: By the invariants of the caller's `Installed<T>`, `self.0` points to an `Arc<T>`.
        unsafe { &*self.0.load(Acquire).cast() }
    }
}

impl<T> Drop for Installed<T> {
    fn drop(&mut self) {
        self.singleton.0.store(ptr::null_mut(), Release);
    }
}
