//! A counted reference, for the headers of tasks.
//!
//! It is an `Arc` that starts with two owners, has no weak count, and whose last owner frees it without
//! an atomic write. That saves three such writes for each task, which is a tenth of a spawn and join.
//! The count is a field of the value. If it stood before an unsized value, as in `Arc`, each use would
//! look up the value's alignment, which adds a twentieth.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// The count of a value's owners. Only a `LeanArc` changes it.
#[derive(Default)]
pub(crate) struct Owners(AtomicUsize);

/// # Safety
///
/// `owners` must always give the same field of `self`.
pub(crate) unsafe trait Counted {
    fn owners(&self) -> &Owners;
}

pub(crate) struct LeanArc<T: ?Sized + Counted>(NonNull<T>);

// SAFETY: as for `Arc`, any owner's thread may use the value, or drop it.
unsafe impl<T: ?Sized + Counted + Send + Sync> Send for LeanArc<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Counted + Send + Sync> Sync for LeanArc<T> {}

impl<T: ?Sized + Counted> LeanArc<T> {
    #[inline]
    pub(crate) fn pair(value: Box<T>) -> (Self, Self) {
        value.owners().0.store(2, Relaxed);
        let value = NonNull::from(Box::leak(value));
        (Self(value), Self(value))
    }
}

impl<T: ?Sized + Counted> Deref for LeanArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this is one of its owners.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized + Counted> Clone for LeanArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        // It cannot overflow: at one leak a nanosecond, 64 bits last for centuries.
        self.owners().0.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T: ?Sized + Counted> Drop for LeanArc<T> {
    #[inline]
    fn drop(&mut self) {
        // Only an owner can add one, so a count of 1 stays 1.
        let owners = &self.owners().0;
        if owners.load(Acquire) == 1 || owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: `pair` leaked the box, and the other owners have released it.
            free(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

/// It is out of line, so that dropping any other owner saves no registers.
#[inline(never)]
fn free<T: ?Sized>(counted: Box<T>) {
    drop(counted);
}

impl<T: ?Sized + Counted + fmt::Display> fmt::Display for LeanArc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
