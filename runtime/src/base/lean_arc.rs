//! A counted reference, for the headers of tasks.
//!
//! It is an `Arc` that starts with two owners, has no weak count, and whose last owner frees it without
//! an atomic write. That saves three such writes for each task, which is a tenth of a spawn and join.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

/// A value with the count of its owners.
pub(crate) struct Counted<T: ?Sized> {
    owners: AtomicUsize,
    value: T,
}

impl<T> Counted<T> {
    /// `make` runs after the allocation, so that the value can be built in place.
    #[inline(always)]
    pub(crate) fn for_two(make: impl FnOnce() -> T) -> Box<Self> {
        Box::write(Box::new_uninit(), Self { owners: AtomicUsize::new(2), value: make() })
    }
}

pub(crate) struct LeanArc<T: ?Sized>(NonNull<Counted<T>>);

// SAFETY: as for `Arc`, any owner's thread may use the value, or drop it.
unsafe impl<T: ?Sized + Send + Sync> Send for LeanArc<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for LeanArc<T> {}

impl<T: ?Sized> LeanArc<T> {
    #[inline]
    pub(crate) fn pair(counted: Box<Counted<T>>) -> (Self, Self) {
        let counted = NonNull::from(Box::leak(counted));
        (Self(counted), Self(counted))
    }

    #[inline]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: this is one of its owners.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> Deref for LeanArc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T: ?Sized> Clone for LeanArc<T> {
    #[inline]
    fn clone(&self) -> Self {
        // It cannot overflow: at one leak a nanosecond, 64 bits last for centuries.
        self.counted().owners.fetch_add(1, Relaxed);
        Self(self.0)
    }
}

impl<T: ?Sized> Drop for LeanArc<T> {
    #[inline]
    fn drop(&mut self) {
        // Only an owner can add one, so a count of 1 stays 1.
        let owners = &self.counted().owners;
        if owners.load(Acquire) == 1 || owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: `pair` leaked the box, and the other owners have released it.
            drop(unsafe { Box::from_raw(self.0.as_ptr()) });
        }
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for LeanArc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
