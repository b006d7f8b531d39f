//! What threads synchronise with: the real thing, or loom's when the protocols are model-checked.

#[cfg(not(all(test, withy_loom)))]
pub(crate) use std::{sync::atomic, thread, thread_local};

#[cfg(all(test, withy_loom))]
pub(crate) use {
    self::model::{futex_wait, futex_wake},
    loom::{sync::atomic, thread, thread_local},
};

#[cfg(not(all(test, withy_loom)))]
pub(crate) use crate::sys::{futex_wait, futex_wake};

/// Makes a constructor `const`, which it cannot be over loom's types.
macro_rules! const_unless_loom {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(all(test, withy_loom)))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(all(test, withy_loom))]
        $(#[$attribute])* $visibility fn $($rest)*
    };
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

/// Thread-locals with `const` values, a form that loom's macro lacks.
macro_rules! per_thread {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $value:expr;)*) => {
        #[cfg(not(all(test, withy_loom)))]
        std::thread_local! { $($(#[$attribute])* $visibility static $name: $type = const { $value };)* }
        #[cfg(all(test, withy_loom))]
        ::loom::thread_local! { $($visibility static $name: $type = $value;)* }
    };
}

pub(crate) use {const_unless_loom, per_thread, shared_static};

#[cfg(all(test, withy_loom))]
mod model {
    use std::time::Duration;

    use loom::sync::atomic::{AtomicU32, Ordering::Relaxed};
    use loom::sync::{Condvar, Mutex};

    shared_static! {
        static KERNEL: (Mutex<()>, Condvar) = Default::default();
    }

    /// loom has no clock, so a wait with a time limit ends at once.
    pub(crate) fn futex_wait(word: &AtomicU32, expected: u32, time: Option<Duration>) {
        let mut guard = KERNEL.0.lock().unwrap();
        while time.is_none() && word.load(Relaxed) == expected {
            guard = KERNEL.1.wait(guard).unwrap();
        }
    }

    pub(crate) fn futex_wake(_word: &AtomicU32) {
        drop(KERNEL.0.lock());
        KERNEL.1.notify_all();
    }
}
