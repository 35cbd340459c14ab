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

// SAFETY: The closure can move between threads. `c` is only handed out as a raw pointer.
unsafe impl<F: ?Sized + Send, C> Send for Hook<F, C> {}
// SAFETY: The closure can be shared. `c` is only handed out as a raw pointer.
unsafe impl<F: ?Sized + Sync, C> Sync for Hook<F, C> {}

impl<F: ?Sized, C> Hook<F, C> {
    /// The C struct starts out zeroed.
    pub(crate) fn new(closure: KBox<F>) -> Result<Pin<KBox<Self>>> {
        let c = Opaque::zeroed();
        Ok(KBox::pin(Self { c, closure }, GFP_KERNEL)?)
    }

    /// The C struct, with a pointer that [`Hook::closure`] can turn back into the hook.
    pub(crate) fn as_ptr(&self) -> *mut C {
        ptr::from_ref(self).cast_mut().cast()
    }

    /// # Safety
    ///
    /// `ptr` has the address that [`Hook::as_ptr`] gave for a hook of this type, which outlives
    /// `'a`.
    pub(crate) unsafe fn closure<'a, T>(ptr: *mut T) -> &'a F
    where
        C: 'a,
    {
        // SAFETY: By the function's requirements, and `c` is the first field.
        unsafe { &(*ptr.cast::<Self>()).closure }
    }
}

/// A place in a static for the context of callbacks that get none.
pub(crate) struct Singleton(Atomic<*mut c_void>);

/// Keeps a context in a [`Singleton`].
///
/// # Invariants
///
/// The singleton points to `context`.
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
        // INVARIANT: The singleton has just been pointed to the content of the box.
        Ok(Installed {
            singleton: self,
            _context: context,
        })
    }

    /// # Safety
    ///
    /// An `Installed<T>` of this singleton outlives `'a`.
    pub(crate) unsafe fn get<'a, T>(&self) -> &'a Arc<T> {
        // SAFETY: By the invariant of that `Installed<T>`.
        unsafe { &*self.0.load(Acquire).cast() }
    }
}

impl<T> Drop for Installed<T> {
    fn drop(&mut self) {
        self.singleton.0.store(ptr::null_mut(), Release);
    }
}
