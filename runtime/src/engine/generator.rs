//! Generators: iterators written as plain loops, on stacks of their own.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::iter::FusedIterator;
use std::rc::Rc;
use std::{fmt, mem, thread};

use crate::engine::spawn::{self, catch, drop_locals, log_panic, resume_panic};
use crate::engine::stack;
use crate::engine::task::{self, Ambient, Coroutine, CoroutineResult};
use crate::engine::thread_state::{self, Spans, destroyed_locals, unwinding};
use crate::engine::wait::{self, Cancelled};
use crate::engine::wake::Reason;
use crate::engine::worker::current;

/// An iterator whose items come from a function that [`emit`](Yielder::emit)s them.
///
/// The body runs only during `next`, in whichever task or thread calls that, and may sleep and do I/O.
/// It has task-locals and regions of its own, and each `next` puts those inside the caller's. A body
/// that returns, with or without an error, ends the iteration; one that panics makes `next` panic.
///
/// Dropping a generator that has started cancels its body, and runs that to its end. Leaking one instead is
/// unsound if its body has lent a thread-local to another thread, since the loan then outlives the value.
///
/// One that is suspended when its thread starts to destroy its thread-locals, at its end or in
/// `process::exit`, may borrow one of them. So it is never resumed: `next` gives `None`, and a drop leaks it.
///
/// ```
/// let countdown = withy::Generator::new(|out| (1..=3).rev().try_for_each(|n| out.emit(n)));
/// assert_eq!(countdown.collect::<Vec<_>>(), [3, 2, 1]);
/// ```
///
/// It cannot change thread, since its stack may hold anything:
///
/// ```compile_fail,E0277
/// let ones = withy::Generator::new(|out| out.emit(1));
/// std::thread::spawn(move || ones.count());
/// ```
pub struct Generator<Y> {
    /// `None` once the body has ended. Resuming it with `true` says that the generator is dropped.
    coroutine: Option<Coroutine<bool, Y, thread::Result<()>>>,
    /// An `Rc`, since the body borrows it while this moves.
    ambient: Rc<Ambient>,
    /// `destroyed_locals` as it was when the body was last suspended.
    suspended_at: Option<u32>,
    /// The spans that the suspended body has entered, if there is a subscriber.
    spans: Option<Box<Spans>>,
}

/// What a generator's body emits through.
pub struct Yielder<Y> {
    inner: *const task::Yielder<bool, Y>,
    ambient: *const Ambient,
    dropped: Cell<bool>,
    /// Whether the thread was panicking when the body was last resumed.
    was_panicking: Cell<bool>,
    /// What the body has emitted while it was unwinding.
    backlog: RefCell<Vec<Y>>,
}

impl<Y> Unpin for Yielder<Y> {}

impl<Y> Generator<Y> {
    /// Makes a generator. Its body starts at the first `next`.
    ///
    /// # Panics
    ///
    /// If no stack can be mapped.
    #[track_caller]
    pub fn new(body: impl FnOnce(&Yielder<Y>) -> Result<(), Cancelled> + 'static) -> Self
    where
        Y: 'static,
    {
        // SAFETY: it borrows nothing.
        unsafe { Self::new_unchecked(body) }
    }

    /// Makes a generator that may borrow, and lends it to `consume`. It panics as [`new`](Self::new) does.
    ///
    /// ```
    /// let text = String::from("a b c");
    /// let count = withy::Generator::scoped(
    ///     |out| text.split(' ').try_for_each(|word| out.emit(word)),
    ///     |words| words.count(),
    /// );
    /// assert_eq!(count, 3);
    /// ```
    #[track_caller]
    pub fn scoped<T>(
        body: impl FnOnce(&Yielder<Y>) -> Result<(), Cancelled>,
        consume: impl FnOnce(&mut dyn Iterator<Item = Y>) -> T,
    ) -> T {
        // SAFETY: it is dropped here, as `consume` cannot move what is behind a `&mut dyn`.
        consume(&mut unsafe { Self::new_unchecked(body) })
    }

    /// # Safety
    ///
    /// The generator must be dropped while the borrows of `body` and `Y` last.
    #[track_caller]
    unsafe fn new_unchecked(body: impl FnOnce(&Yielder<Y>) -> Result<(), Cancelled>) -> Self {
        spawn::report_overflows();
        let stack = match spawn::take_stack(
            None,
            current::stack_size().unwrap_or(stack::DEFAULT_SIZE),
            false,
        ) {
            Ok(stack) => stack,
            Err(error) => panic!("cannot map a stack for a generator: {error}"),
        };
        // corosensei takes a closure of 1,024 bytes at most.
        let (ambient, body) = (Rc::new(Ambient::of_generator(stack.bounds())), Box::new(body));
        let main = move |inner: &task::Yielder<bool, Y>, unwanted: bool| {
            let yielder = Yielder {
                inner,
                ambient: Ambient::current(),
                dropped: Cell::new(false),
                was_panicking: Cell::new(thread::panicking()),
                backlog: RefCell::default(),
            };
            let mut result = catch(|| if unwanted { drop(body) } else { drop(body(&yielder)) });
            if !yielder.backlog.borrow().is_empty() {
                result = result.and(catch(|| yielder.deliver_backlog()));
            }
            drop_locals(&"a generator");
            result
        };
        // SAFETY: the caller's promise; and `drop` runs the coroutine to its end, or leaks it.
        let coroutine = Some(unsafe { Coroutine::new(stack, main) });
        Self { coroutine, ambient, suspended_at: None, spans: None }
    }

    /// Runs the body, as part of the caller, until it emits or ends.
    #[inline]
    fn resume(&mut self, dropped: bool) -> Option<thread::Result<Y>> {
        if self.suspended_at.is_some_and(|seen| seen != destroyed_locals()) {
            mem::forget((self.coroutine.take(), self.ambient.clone()));
            (self.suspended_at, self.spans) = (None, None);
        }
        let outer_span = if Spans::are_possible() { Spans::innermost() } else { None };
        if let Some(spans) = self.spans.take() {
            spans.enter();
        }
        let coroutine = self.coroutine.as_mut()?;
        // SAFETY: `main` catches every panic, and the ambient lasts as long as the coroutine.
        match unsafe { self.ambient.resume(|| coroutine.resume(dropped)) } {
            CoroutineResult::Yield(item) => {
                self.ambient.regions.unwatch_all();
                thread_state::guard_thread_locals();
                self.suspended_at = Some(destroyed_locals());
                if Spans::are_possible() {
                    self.spans = Some(Box::new(Spans::exit_to(outer_span)));
                }
                Some(Ok(item))
            }
            CoroutineResult::Return(result) => {
                self.suspended_at = None;
                current::recycle_stack(self.coroutine.take()?.into_stack());
                result.err().map(Err)
            }
        }
    }
}

impl<Y> Iterator for Generator<Y> {
    type Item = Y;

    #[inline]
    fn next(&mut self) -> Option<Y> {
        Some(self.resume(false)?.unwrap_or_else(|payload| resume_panic(payload)))
    }
}

impl<Y> FusedIterator for Generator<Y> {}

impl<Y> Drop for Generator<Y> {
    fn drop(&mut self) {
        // One that has not started is resumed too, only to drop its body: if corosensei did that, a
        // panic in it would abort.
        self.ambient.is_dropped.set(true);
        match self.resume(true) {
            // A second panic out of a destructor would abort.
            Some(Err(payload)) if thread::panicking() => {
                log_panic(format_args!("a generator that was being dropped"), payload);
            }
            Some(Err(payload)) => resume_panic(payload),
            _ => {}
        }
    }
}

impl<Y> Yielder<Y> {
    /// Makes `next` return `value`, and goes on at the following `next`.
    ///
    /// It fails only once the generator has been dropped. In a destructor that runs for the body's own panic
    /// it does not pause, since the consumer would seem to be panicking too. `next` then gives the value once
    /// the body has emitted again or ended, and before it passes the panic on.
    ///
    /// # Panics
    ///
    /// Unless it is called by the generator's own body, and not by a task or a generator inside that.
    #[inline]
    #[track_caller]
    pub fn emit(&self, value: Y) -> Result<(), Cancelled> {
        assert!(
            Ambient::current() == self.ambient,
            "only a generator's own body can emit, not a task or another generator inside it"
        );
        let cancelled = Cancelled(Reason::GeneratorDropped);
        if self.dropped.get() {
            return Err(wait::refuse(cancelled));
        }
        if thread::panicking()
            && !self.was_panicking.get()
            && current::task_id().is_none_or(unwinding::is_certain)
        {
            self.backlog.borrow_mut().push(value);
            return Ok(());
        }
        if !self.backlog.borrow().is_empty() {
            self.deliver_backlog();
        }
        self.deliver(value);
        if self.dropped.get() { Err(cancelled) } else { Ok(()) }
    }

    /// Only the body may call this.
    #[inline]
    fn deliver(&self, value: Y) {
        if !self.dropped.get() {
            // SAFETY: `self` is lent to the body, which runs inside the closure that was lent `inner`.
            self.dropped.set(unsafe { &*self.inner }.suspend(value));
            self.was_panicking.set(thread::panicking());
        }
    }

    #[cold]
    fn deliver_backlog(&self) {
        self.backlog.take().into_iter().for_each(|value| self.deliver(value));
    }
}

impl<Y> fmt::Debug for Generator<Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator").field("ended", &self.coroutine.is_none()).finish()
    }
}

impl<Y> fmt::Debug for Yielder<Y> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Yielder").finish_non_exhaustive()
    }
}
