//! What threads synchronise with: the real thing, or loom's when the protocols are model-checked.

#[cfg(not(all(test, withy_loom)))]
pub(crate) use std::{sync::atomic, thread, thread_local};

#[cfg(all(test, withy_loom))]
pub(crate) use loom::{sync::atomic, thread, thread_local};

/// Makes a constructor or a block `const`, which it cannot be over loom's types.
macro_rules! const_unless_loom {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(all(test, withy_loom)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(test, withy_loom))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
    ($value:block) => {{
        #[cfg(not(all(test, withy_loom)))]
        let value = const { $value };
        #[cfg(all(test, withy_loom))]
        let value = $value;
        value
    }};
}

/// A `static`, which loom makes afresh for each interleaving.
macro_rules! shared_static {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(all(test, withy_loom)))]
        $(#[$attribute])* static $name: $type = $value;
        #[cfg(all(test, withy_loom))]
        ::loom::lazy_static! { static ref $name: $type = $value; }
    };
}

/// Thread-locals that are `Cell`s with `const` values. Under loom too, they follow the thread pointer.
macro_rules! per_thread {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {
        #[cfg(not(all(test, withy_loom)))]
        std::thread_local! { $($(#[$attribute])* $visibility static $name: $type = const { $value };)* }
        $(#[cfg(all(test, withy_loom))]
        $visibility static $name: $crate::engine::sys::model::LocalKey<$type> =
            $crate::engine::sys::model::LocalKey(|| $value);)*
    };
}

pub(crate) use {const_unless_loom, per_thread, shared_static};
