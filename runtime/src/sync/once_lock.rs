//! The twin of std's `OnceLock`.

use std::fmt;

use super::once::Once;
use crate::engine::const_unless_loom;

/// A cell that is written once: [`std::sync::OnceLock`], but the initialiser may wait, and those
/// who wait for it suspend only their tasks. They wait even if they are cancelled.
///
/// # Examples
///
/// ```
/// static ANSWER: withy::sync::OnceLock<u8> = withy::sync::OnceLock::new();
///
/// withy::run(|| {
///     withy::spawn(|| ANSWER.get_or_init(|| withy::unblock(|| 6 * 7)));
///     assert_eq!(*ANSWER.wait(), 42);
/// });
/// ```
pub struct OnceLock<T> {
    /// Set only inside `once`, or before the cell is shared, so setting it never blocks.
    value: std::sync::OnceLock<T>,
    once: Once,
}

impl<T> OnceLock<T> {
    const_unless_loom! {
        /// Makes an empty cell.
        #[must_use]
        pub fn new() -> Self {
            Self { value: std::sync::OnceLock::new(), once: Once::new() }
        }
    }

    /// The value, if there is one yet. It never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// As [`get`](Self::get), for changing the value.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Waits until there is a value.
    pub fn wait(&self) -> &T {
        self.get_after(Once::wait_force)
    }

    /// Fills the cell. If an initialiser is running, this waits for it.
    ///
    /// # Errors
    ///
    /// If the cell is full. The error is `value`.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().expect("the initialiser runs once"));
        value.map_or(Ok(()), Err)
    }

    /// The value, which `f` makes if there is none. A call from inside `f` waits for ever.
    ///
    /// # Panics
    ///
    /// If `f` does. The cell then stays empty.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.get_after(|once| once.call_once_force(|_| drop(self.value.set(f()))))
    }

    /// Takes the value out.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    /// Takes the value out, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        std::mem::take(self).into_inner()
    }

    #[inline]
    fn get_after(&self, complete: impl FnOnce(&Once)) -> &T {
        self.get().unwrap_or_else(|| {
            complete(&self.once);
            self.get().expect("the initialiser has set the value")
        })
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> Self {
        Self { value: value.into(), once: Once::new() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), once: Once::new() }
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
