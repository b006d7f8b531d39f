//! corosensei's coroutine, wrapped so that a profiler can walk the stack at any instruction of a switch.
//!
//! A switch is inline assembly that moves the stack pointer and leaves no unwind information. That is sound
//! for a walk only in a function that has a frame pointer. A function gets one if it has a local that is
//! aligned more strictly than the stack. So the values that cross a switch are [`Aligned`]: corosensei then
//! keeps them in such a local, in just the function that its assembly ends up in.
#![allow(unsafe_code)]

use std::ptr;

pub(crate) use corosensei::CoroutineResult;

use crate::engine::stack::Stack;
use crate::engine::sys::{self, Aligned};

/// It is resumed with an `I`, and gives `Y`s and then an `R`.
pub(crate) struct Coroutine<I, Y, R>(corosensei::Coroutine<Aligned<I>, Aligned<Y>, R, Stack>);

#[repr(transparent)]
pub(crate) struct Yielder<I, Y>(corosensei::Yielder<Aligned<I>, Aligned<Y>>);

/// A coroutine's closure, which lies at the top of its new stack. At one instruction of the first switch, a
/// walk takes the word there for a return address. Zero ends the walk.
#[repr(C)]
struct Start<F>(usize, F);

impl<I, Y, R> Coroutine<I, Y, R> {
    /// # Safety
    ///
    /// The coroutine must have ended, been reset or been leaked when the borrows of `main` end.
    pub(crate) unsafe fn new(stack: Stack, main: impl FnOnce(&Yielder<I, Y>, I) -> R) -> Self {
        let start = Start(0, main);
        let main = move |yielder: &corosensei::Yielder<_, _>, Aligned(input, _)| {
            // SAFETY: `Yielder` is transparent.
            let result = { start }.1(unsafe { &*ptr::from_ref(yielder).cast() }, input);
            // The last switch is in this closure's caller, which it is inlined into.
            sys::keep_frame_pointer();
            result
        };
        // SAFETY: the caller's promise.
        Self(unsafe { corosensei::Coroutine::with_stack_unchecked(stack, main) })
    }

    #[inline(always)]
    pub(crate) fn resume(&mut self, input: I) -> CoroutineResult<Y, R> {
        sys::end_walks_in_unoptimised_switch();
        match self.0.resume(Aligned::new(input)) {
            CoroutineResult::Yield(Aligned(value, _)) => CoroutineResult::Yield(value),
            CoroutineResult::Return(result) => CoroutineResult::Return(result),
        }
    }

    /// The stack of one that has ended.
    pub(crate) fn into_stack(self) -> Stack {
        self.0.into_stack()
    }

    /// Marks it as ended, without unwinding it.
    ///
    /// # Safety
    ///
    /// Nothing on its stack may need to be dropped.
    pub(crate) unsafe fn force_reset(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.0.force_reset() };
    }
}

impl<I, Y> Yielder<I, Y> {
    #[inline(always)]
    pub(crate) fn suspend(&self, value: Y) -> I {
        self.0.suspend(Aligned::new(value)).0
    }
}
