// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate, with what an older one lacks.

pub use kernel::*;

/// The prelude.
#[cfg(lacks_socket_errors)]
pub mod prelude {
    pub use kernel::prelude::*;

    macro_rules! errors {
        ($($name:ident),*) => {$(
            /// The C error code of this name.
            // SAFETY: `Error` wraps a negative errno. It has no public `const` constructor.
            pub const $name: Error =
                unsafe { core::mem::transmute::<i32, Error>(-(kernel::bindings::$name as i32)) };
        )*};
    }

    errors!(EAFNOSUPPORT, ECONNREFUSED, ENOBUFS, EOPNOTSUPP);
}

/// Modules.
#[cfg(lacks_this_module)]
pub mod module {
    extern "C" {
        static mut __this_module: u8;
    }

    /// The module that is being built, which outside a kernel tree is always a loadable one.
    #[inline]
    pub fn this_module<M>() -> kernel::ThisModule {
        // SAFETY: modpost defines `__this_module` as the module's `struct module`.
        unsafe { kernel::ThisModule::from_ptr((&raw mut __this_module).cast()) }
    }
}
