//! An arm of any type, with no allocation unless it is large.
//!
//! A `Select` is built anew for each wait, so a box for each arm would be most of its cost.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::mem::{MaybeUninit, needs_drop};

use super::arm::Arm;

/// Room for a receiver, a message of two words and a closure that borrows one thing.
type Place = MaybeUninit<[usize; 5]>;

/// As `Box<dyn Arm<T> + 'a>`.
pub(super) struct InlineArm<'a, T> {
    /// The arm, or its `Box` if it does not fit. The two functions are those for what it holds.
    place: Place,
    as_arm: unsafe fn(*mut Place) -> *mut (dyn Arm<T> + 'a),
    drop: Option<unsafe fn(*mut Place)>,
    owns: PhantomData<Box<dyn Arm<T> + 'a>>,
}

impl<'a, T> InlineArm<'a, T> {
    #[inline]
    pub(super) fn new<A: Arm<T> + 'a>(arm: A) -> Self {
        if fits::<A>() {
            Self::holding(arm, |place| place.cast::<A>())
        } else {
            // SAFETY: `get` passes the place that holds this box.
            Self::holding(Box::new(arm), |place| unsafe { &raw mut **place.cast::<Box<A>>() })
        }
    }

    #[inline]
    fn holding<V>(value: V, as_arm: unsafe fn(*mut Place) -> *mut (dyn Arm<T> + 'a)) -> Self {
        assert!(fits::<V>());
        let mut place = Place::uninit();
        // SAFETY: it fits.
        unsafe { place.as_mut_ptr().cast::<V>().write(value) };
        // SAFETY: `drop` passes the place that holds the value, once.
        let drop: unsafe fn(*mut Place) = |place| unsafe { place.cast::<V>().drop_in_place() };
        Self { place, as_arm, drop: needs_drop::<V>().then_some(drop), owns: PhantomData }
    }

    #[inline]
    pub(super) fn get(&mut self) -> &mut (dyn Arm<T> + 'a) {
        // SAFETY: the function is the one for what the place holds, which this borrows mutably.
        unsafe { &mut *(self.as_arm)(&mut self.place) }
    }
}

const fn fits<V>() -> bool {
    size_of::<V>() <= size_of::<Place>() && align_of::<V>() <= align_of::<Place>()
}

impl<T> Drop for InlineArm<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(drop) = self.drop {
            // SAFETY: as in `get`, and this is its last use.
            unsafe { drop(&mut self.place) };
        }
    }
}
