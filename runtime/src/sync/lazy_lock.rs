//! The twin of std's `LazyLock`.

use std::fmt;
use std::ops::{Deref, DerefMut};

use super::once_lock::OnceLock;
use crate::engine::{InnerMutex, const_unless_loom};

/// A value that is made at its first use: [`std::sync::LazyLock`], but the initialiser may wait, and
/// those who wait for it suspend only their tasks. They wait even if they are cancelled.
///
/// The initialiser runs in the regions of the first user. If a cancel of that user must not spoil
/// the value for all, put its waits in a [`shield`](crate::shield).
///
/// # Examples
///
/// ```
/// use withy::sync::LazyLock;
///
/// static TABLE: LazyLock<Vec<u32>> = LazyLock::new(|| withy::unblock(|| (0..100).collect()));
/// assert_eq!(withy::run(|| TABLE.len()), 100);
/// ```
pub struct LazyLock<T, F = fn() -> T> {
    value: OnceLock<T>,
    /// Taken by the first user. With no value and nobody running it, that means poisoned.
    init: InnerMutex<Option<F>>,
}

impl<T, F: FnOnce() -> T> LazyLock<T, F> {
    const_unless_loom! {
        /// Makes a value that `f` will initialise.
        pub fn new(f: F) -> Self {
            Self { value: OnceLock::new(), init: InnerMutex::new(Some(f)) }
        }
    }

    /// The value, which is made now if need be. Dereferencing does the same.
    ///
    /// # Panics
    ///
    /// If the initialiser does, now or earlier.
    #[inline]
    pub fn force(this: &Self) -> &T {
        this.value.get_or_init(|| {
            let init = this.init.lock().take();
            init.expect("LazyLock instance has previously been poisoned")()
        })
    }

    /// As [`force`](Self::force), for changing the value.
    pub fn force_mut(this: &mut Self) -> &mut T {
        Self::force(this);
        this.value.get_mut().expect("`force` has set the value")
    }
}

impl<T, F> LazyLock<T, F> {
    /// The value, if it has been made. It never waits.
    pub fn get(this: &Self) -> Option<&T> {
        this.value.get()
    }

    /// As [`get`](Self::get), for changing the value.
    pub fn get_mut(this: &mut Self) -> Option<&mut T> {
        this.value.get_mut()
    }
}

impl<T, F: FnOnce() -> T> Deref for LazyLock<T, F> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        Self::force(self)
    }
}

impl<T, F: FnOnce() -> T> DerefMut for LazyLock<T, F> {
    fn deref_mut(&mut self) -> &mut T {
        Self::force_mut(self)
    }
}

impl<T: Default> Default for LazyLock<T> {
    fn default() -> Self {
        Self::new(T::default)
    }
}

impl<T: fmt::Debug, F> fmt::Debug for LazyLock<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("LazyLock");
        match self.value.get() {
            Some(value) => tuple.field(value),
            None => tuple.field(&format_args!("<uninit>")),
        };
        tuple.finish()
    }
}
