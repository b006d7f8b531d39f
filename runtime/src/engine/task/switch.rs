//! The switch between a worker's stack and a task's.
//!
//! ```text
//!   worker                          coroutine
//!   resume ───────────────────────▶ main(self) runs a task
//!          ◀──── a request ──────── suspend, any number of times
//!          ◀──── a request ──────── main returns. The next resume calls it again.
//! ```
//!
//! The CPU predicts returns from a stack of its own, which a switch does not change. So each frame that
//! is open across a switch costs a mispredicted return. That is why the functions from a wait down to
//! `suspend` are `inline(always)`: without it a yield takes four times as long.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::ops::{Deref, Range};
use std::ptr;

use super::coroutine::{Coroutine, CoroutineResult, Yielder};
use crate::engine::stack::Stack;

/// The address of the [`TaskStack`], which is to go on; or else that of a `&mut dyn FnMut()`, which it is
/// only to call. An enum would not fit a register, and would slow each switch.
type Resume = *mut ();

/// A stack that runs one task after another. It asks for `R`s, and derefs to the scheduler's `S`.
#[repr(C)]
pub(crate) struct TaskStack<S, R> {
    inner: RefCell<Coroutine<Resume, R, Infallible>>,
    /// Non-null while a task is under way.
    yielder: Cell<*const Yielder<Resume, R>>,
    state: S,
    pub(crate) stack: Range<usize>,
}

impl<S: 'static, R: Copy + 'static> TaskStack<S, R> {
    /// It must not move once it has been resumed.
    pub(crate) fn new(stack: Stack, state: S, main: fn(&Self) -> R) -> Self {
        let run_tasks = move |yielder: &Yielder<Resume, R>, mut resume: Resume| loop {
            // SAFETY: this code runs only while `resume` borrows the coroutine at that address.
            // `call_on_stack` leaves a coroutine with no task alone.
            let this = unsafe { &*resume.cast::<Self>() };
            this.yielder.set(yielder);
            let request = main(this);
            this.yielder.set(ptr::null());
            resume = yielder.suspend(request);
        };
        let bounds = stack.bounds();
        // SAFETY: it borrows nothing.
        let inner = RefCell::new(unsafe { Coroutine::new(stack, run_tasks) });
        Self { inner, yielder: Cell::new(ptr::null()), state, stack: bounds }
    }

    #[inline]
    pub(crate) fn resume(&self) -> R {
        self.switch_in(ptr::from_ref(self).cast_mut().cast())
    }

    /// Whether a task has begun on this stack, and has not ended.
    #[inline(always)]
    pub(crate) fn has_task_on_stack(&self) -> bool {
        !self.yielder.get().is_null()
    }

    /// Calls `visitor` on the stack of the suspended task, which then waits on as before. It does nothing
    /// if there is none.
    pub(crate) fn call_on_stack(&self, mut visitor: &mut dyn FnMut()) {
        if self.has_task_on_stack() {
            self.switch_in((&raw mut visitor).cast());
        }
    }

    #[inline]
    fn switch_in(&self, resume: Resume) -> R {
        let CoroutineResult::Yield(request) = self.inner.borrow_mut().resume(resume);
        request
    }

    /// Switches to the worker, and returns when that resumes the task.
    ///
    /// Inside a generator this suspends the generator's stack and the task's together. corosensei
    /// does not promise that, and the generator tests pin it.
    ///
    /// # Safety
    ///
    /// The caller must be running inside this coroutine.
    #[inline(always)]
    pub(crate) unsafe fn suspend(&self, request: R) {
        loop {
            // SAFETY: `run_tasks` has set the yielder, which lives on this stack.
            let resume = unsafe { &*self.yielder.get() }.suspend(request);
            if ptr::addr_eq(resume, self) {
                return;
            }
            // SAFETY: `call_on_stack` has lent this, and is waiting for the call.
            unsafe { (*resume.cast::<&mut dyn FnMut()>())() };
        }
    }
}

impl<S, R> Deref for TaskStack<S, R> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.state
    }
}

impl<S, R> Drop for TaskStack<S, R> {
    /// Dropping a suspended coroutine would unwind it by force.
    fn drop(&mut self) {
        assert!(self.yielder.get().is_null(), "a task runs to its end");
        // SAFETY: between tasks the stack holds only the frame of `run_tasks`, which owns nothing.
        unsafe { self.inner.get_mut().force_reset() };
    }
}
