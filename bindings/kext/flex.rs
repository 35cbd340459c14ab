// SPDX-License-Identifier: GPL-2.0

//! A reference-counted struct with a flexible array member.

use core::{
    alloc::Layout,
    marker::PhantomData,
    ops::Deref,
    ptr::{
        self,
        NonNull, //
    }, //
};

use kernel::{
    alloc::{
        allocator::KVmalloc,
        Allocator,
        NumaNode, //
    },
    prelude::*,
    sync::Refcount, //
};

#[repr(C)]
struct Inner<H, E> {
    refcount: Refcount,
    len: usize,
    header: H,
    elements: [E; 0],
}

/// A counted reference to one allocation, which holds a pinned `H` and then pinned `E`s.
///
/// # Invariants
///
/// `ptr` comes from [`KVmalloc`] with the layout for `len` elements. The header and that many
/// elements are initialised, and this value owns one count of `refcount`.
///
/// # Examples
///
/// ```
/// use crate::bindings::kext::flex::Flex;
///
/// let flex = Flex::<u8, u32>::new(Ok(7), &[1, 2, 3], |_, seed| Ok(seed * 10))?;
/// let last = flex.reference(2).ok_or(EINVAL)?;
/// drop(flex);
/// assert_eq!((**last.owner(), *last), (7, 30));
/// ```
pub(crate) struct Flex<H, E> {
    ptr: NonNull<Inner<H, E>>,
    _owns: PhantomData<(H, E)>,
}

// SAFETY: Like an `Arc`, a `Flex` shares `H` and `E` among threads, any of which may drop them.
unsafe impl<H: Send + Sync, E: Send + Sync> Send for Flex<H, E> {}
// SAFETY: `&Flex` can be cloned into a `Flex`, so `Sync` needs the same bounds as `Send`.
unsafe impl<H: Send + Sync, E: Send + Sync> Sync for Flex<H, E> {}

impl<H, E> Flex<H, E> {
    fn layout(len: usize) -> Result<Layout> {
        let layout =
            Layout::array::<E>(len).and_then(|tail| Layout::new::<Inner<H, E>>().extend(tail));
        layout.map(|(layout, _)| layout).map_err(|_| ENOMEM)
    }

    /// Allocates `header` and an element for each seed, made by `element` from index and seed.
    pub(crate) fn new<'a, S, I: PinInit<E, Error>>(
        header: impl PinInit<H, Error>,
        seeds: &'a [S],
        element: impl Fn(usize, &'a S) -> I,
    ) -> Result<Self> {
        let len = seeds.len();
        let layout = Self::layout(len)?;
        let ptr = KVmalloc::alloc(layout, GFP_KERNEL, NumaNode::NO_NODE)?.cast::<Inner<H, E>>();
        let inner = ptr.as_ptr();

        // SAFETY: `inner` is a new allocation, and `layout` starts with room for an `Inner`.
        unsafe {
            (&raw mut (*inner).refcount).write(Refcount::new(1));
            (&raw mut (*inner).len).write(len);
        }
        // SAFETY: `header` is uninitialised memory in the new allocation, which never moves.
        let result = unsafe { pin_init::raw_try_init(&raw mut (*inner).header, header) };
        if let Err(error) = result {
            // SAFETY: `ptr` was allocated with `layout`, and nothing in it needs dropping.
            unsafe { KVmalloc::free(ptr.cast(), layout) };
            return Err(error);
        }

        for (index, seed) in seeds.iter().enumerate() {
            // SAFETY: `layout` has room for `len` elements, and element `index` is uninitialised.
            let result = unsafe {
                pin_init::raw_try_init(Self::first(ptr).add(index), element(index, seed))
            };
            if let Err(error) = result {
                // SAFETY: `len`, `header` and `index` elements are initialised. Only we have `ptr`.
                unsafe { Self::destroy(ptr, index) };
                return Err(error);
            }
        }

        // INVARIANT: `header` and `len` elements are initialised, and we own the one count.
        Ok(Self {
            ptr,
            _owns: PhantomData,
        })
    }

    fn first(ptr: NonNull<Inner<H, E>>) -> *mut E {
        ptr.as_ptr()
            .wrapping_byte_add(core::mem::offset_of!(Inner<H, E>, elements))
            .cast()
    }

    /// # Safety
    ///
    /// `ptr` must come from [`Flex::new`] and not be used again. Its `len`, its `header` and its
    /// first `initialised` elements must be initialised.
    unsafe fn destroy(ptr: NonNull<Inner<H, E>>, initialised: usize) {
        // SAFETY: The caller guarantees that `len` is initialised.
        let layout = Self::layout(unsafe { (*ptr.as_ptr()).len });
        // SAFETY: The caller gives up `header` and `initialised` elements, all of them initialised.
        unsafe {
            ptr::slice_from_raw_parts_mut(Self::first(ptr), initialised).drop_in_place();
            (&raw mut (*ptr.as_ptr()).header).drop_in_place();
        }
        if let Ok(layout) = layout {
            // SAFETY: `Flex::new` allocated `ptr` with the `layout` for the same `len`.
            unsafe { KVmalloc::free(ptr.cast(), layout) };
        }
    }

    fn inner(&self) -> &Inner<H, E> {
        // SAFETY: By the type invariants, `self.ptr` is initialised, and our count keeps it alive.
        unsafe { self.ptr.as_ref() }
    }

    pub(crate) fn elements(&self) -> &[E] {
        // SAFETY: By the type invariants, `len` initialised elements follow the header.
        unsafe { core::slice::from_raw_parts(Self::first(self.ptr), self.inner().len) }
    }

    /// Returns a counted reference to one element.
    pub(crate) fn reference(&self, index: usize) -> Option<Element<H, E>> {
        // INVARIANT: `element` is one of `self.elements()`.
        self.elements().get(index).map(|element| Element {
            owner: self.clone(),
            element: element.into(),
        })
    }

    /// Returns a counted reference to each element.
    pub(crate) fn references(&self) -> impl Iterator<Item = Element<H, E>> + '_ {
        (0..).map_while(|index| self.reference(index))
    }
}

impl<H, E> Deref for Flex<H, E> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.inner().header
    }
}

impl<H, E> Clone for Flex<H, E> {
    fn clone(&self) -> Self {
        self.inner().refcount.inc();
        // INVARIANT: The new value owns the count that `inc` took.
        Self {
            ptr: self.ptr,
            _owns: PhantomData,
        }
    }
}

impl<H, E> Drop for Flex<H, E> {
    fn drop(&mut self) {
        let len = self.inner().len;
        if self.inner().refcount.dec_and_test() {
            // SAFETY: That was the last count. By the type invariants, `header` and `len` elements
            // are initialised.
            unsafe { Self::destroy(self.ptr, len) };
        }
    }
}

/// One element of a [`Flex`], which keeps the whole allocation alive.
///
/// # Invariants
///
/// `element` points to one of the elements of `owner`.
pub(crate) struct Element<H, E> {
    owner: Flex<H, E>,
    element: NonNull<E>,
}

// SAFETY: `element` gives no more access than `owner` does, which is `Send` with these bounds.
unsafe impl<H: Send + Sync, E: Send + Sync> Send for Element<H, E> {}
// SAFETY: `element` gives no more access than `owner` does, which is `Sync` with these bounds.
unsafe impl<H: Send + Sync, E: Send + Sync> Sync for Element<H, E> {}

impl<H, E> Element<H, E> {
    pub(crate) fn owner(&self) -> &Flex<H, E> {
        &self.owner
    }
}

impl<H, E> Deref for Element<H, E> {
    type Target = E;

    #[inline]
    fn deref(&self) -> &E {
        // SAFETY: By the type invariants, `element` is in `owner`, which keeps it alive.
        unsafe { self.element.as_ref() }
    }
}

impl<H, E> Clone for Element<H, E> {
    fn clone(&self) -> Self {
        // INVARIANT: The clone of `owner` has the same elements.
        Self {
            owner: self.owner.clone(),
            element: self.element,
        }
    }
}
