//! Data behind a [`RawLock`], with std's poisoning: all that `Mutex` and `RwLock` have in common.
//!
//! An [`Exclusive`] or a [`Shared`] exists only while the raw lock is held for it in that way.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LockResult, PoisonError, TryLockError, TryLockResult};

use super::raw_lock::{Access, RawLock};
use crate::Cancelled;
use crate::engine::HeldLock;
use crate::engine::{const_unless_loom, unwinding};

pub(super) struct LockCell<T: ?Sized> {
    raw: RawLock,
    /// Set under the exclusive lock, which orders it for the next holder.
    poisoned: AtomicBool,
    data: UnsafeCell<T>,
}

// SAFETY: other threads get `&mut T` one at a time, which needs `Send`, or `&T` together, which
// needs `Sync`.
unsafe impl<T: ?Sized + Send + Sync> Sync for LockCell<T> {}

// Poisoning tells of a panic, as with std's locks.
impl<T: ?Sized> UnwindSafe for LockCell<T> {}
impl<T: ?Sized> RefUnwindSafe for LockCell<T> {}

impl<T> LockCell<T> {
    const_unless_loom! {
        pub(super) fn new(data: T) -> Self {
            Self { raw: RawLock::new(), poisoned: AtomicBool::new(false), data: UnsafeCell::new(data) }
        }
    }

    pub(super) fn into_inner(self) -> LockResult<T> {
        lock_result(self.is_poisoned(), self.data.into_inner())
    }
}

impl<T: ?Sized> LockCell<T> {
    #[inline]
    pub(super) fn exclusive(&self) -> Exclusive<'_, T> {
        self.raw.lock(Access::Exclusive);
        Exclusive::new(self)
    }

    pub(super) fn exclusive_cancellable(&self) -> Result<Exclusive<'_, T>, Cancelled> {
        self.raw.lock_cancellable(Access::Exclusive).map(|()| Exclusive::new(self))
    }

    pub(super) fn try_exclusive(&self) -> Option<Exclusive<'_, T>> {
        self.raw.try_lock(Access::Exclusive).then(|| Exclusive::new(self))
    }

    #[inline]
    pub(super) fn shared(&self) -> Shared<'_, T> {
        self.raw.lock(Access::Shared);
        Shared::new(self)
    }

    pub(super) fn shared_cancellable(&self) -> Result<Shared<'_, T>, Cancelled> {
        self.raw.lock_cancellable(Access::Shared).map(|()| Shared::new(self))
    }

    pub(super) fn try_shared(&self) -> Option<Shared<'_, T>> {
        self.raw.try_lock(Access::Shared).then(|| Shared::new(self))
    }

    pub(super) fn get_mut(&mut self) -> LockResult<&mut T> {
        lock_result(self.is_poisoned(), self.data.get_mut())
    }

    pub(super) fn is_poisoned(&self) -> bool {
        self.poisoned.load(Relaxed)
    }

    pub(super) fn clear_poison(&self) {
        self.poisoned.store(false, Relaxed);
    }

    /// The result of a call that waited for `guard`.
    pub(super) fn result<G>(&self, guard: G) -> LockResult<G> {
        lock_result(self.is_poisoned(), guard)
    }

    /// The result of a call that tried for `guard`.
    pub(super) fn try_result<G>(&self, guard: Option<G>) -> TryLockResult<G> {
        Ok(self.result(guard.ok_or(TryLockError::WouldBlock)?)?)
    }

    /// Formats a lock as std does. `data` is `None` if someone else holds it.
    pub(super) fn debug(&self, name: &str, data: Option<&T>, f: &mut fmt::Formatter) -> fmt::Result
    where
        T: fmt::Debug,
    {
        let mut lock = f.debug_struct(name);
        match data {
            Some(data) => lock.field("data", &data),
            None => lock.field("data", &format_args!("<locked>")),
        };
        lock.field("poisoned", &self.is_poisoned()).finish_non_exhaustive()
    }
}

fn lock_result<G>(poisoned: bool, guard: G) -> LockResult<G> {
    if poisoned { Err(PoisonError::new(guard)) } else { Ok(guard) }
}

pub(super) struct Exclusive<'a, T: ?Sized> {
    cell: &'a LockCell<T>,
    held: HeldLock,
    /// A lock that a destructor takes in mid-unwind is not poisoned by that panic.
    was_unwinding: bool,
    /// `was_unwinding` is about this thread, and std's guards are not `Send` either.
    not_send: PhantomData<*const ()>,
}

// SAFETY: a reference to the guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Exclusive<'_, T> {}

impl<'a, T: ?Sized> Exclusive<'a, T> {
    /// The caller has just taken the raw lock in this way. A guard that is returned through memory stalls
    /// the CPU, which would double the cost of a free lock.
    #[inline(always)]
    fn new(cell: &'a LockCell<T>) -> Self {
        let held = HeldLock::note(cell.raw.address());
        Self { cell, held, was_unwinding: unwinding(), not_send: PhantomData }
    }

    pub(super) fn downgrade(self) -> Shared<'a, T> {
        let Self { cell, held, .. } = *ManuallyDrop::new(self);
        held.release(cell.raw.address());
        cell.raw.downgrade();
        Shared::new(cell)
    }
}

impl<T: ?Sized> Deref for Exclusive<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the exclusive lock is held, so every reference to the data borrows this guard.
        unsafe { &*self.cell.data.get() }
    }
}

impl<T: ?Sized> DerefMut for Exclusive<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as in `deref`, and the guard is borrowed mutably.
        unsafe { &mut *self.cell.data.get() }
    }
}

impl<T: ?Sized> Drop for Exclusive<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if !self.was_unwinding && unwinding() {
            self.cell.poisoned.store(true, Relaxed);
        }
        self.held.release(self.cell.raw.address());
        self.cell.raw.unlock(Access::Exclusive);
    }
}

pub(super) struct Shared<'a, T: ?Sized> {
    raw: &'a RawLock,
    held: HeldLock,
    /// Not the cell, so that the guard is covariant as std's is; and not a reference, which would
    /// claim that the data stays unchanged until a function that drops the guard has returned.
    data: NonNull<T>,
}

// SAFETY: a reference to the guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for Shared<'_, T> {}

impl<'a, T: ?Sized> Shared<'a, T> {
    /// The caller has just taken the raw lock in this way.
    #[inline]
    fn new(cell: &'a LockCell<T>) -> Self {
        let data = NonNull::new(cell.data.get()).expect("a field is not null");
        Self { raw: &cell.raw, held: HeldLock::note(cell.raw.address()), data }
    }
}

impl<T: ?Sized> Deref for Shared<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the cell is borrowed for as long as `raw` is, and the shared lock keeps writers out.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> Drop for Shared<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(self.raw.address());
        self.raw.unlock(Access::Shared);
    }
}

/// Makes a public guard stand for its data, through the [`Exclusive`] or [`Shared`] in `held`.
macro_rules! guard_traits {
    (mut $guard:ident) => {
        guard_traits!($guard);

        impl<T: ?Sized> std::ops::DerefMut for $guard<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.held
            }
        }
    };
    ($guard:ident) => {
        impl<T: ?Sized> std::ops::Deref for $guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.held
            }
        }

        impl<T: ?Sized + std::fmt::Debug> std::fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }

        impl<T: ?Sized + std::fmt::Display> std::fmt::Display for $guard<'_, T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}
pub(super) use guard_traits;
