//! The coroutine that a started task runs on, and the switch into and out of it.
//!
//! A fiber runs one task after another, each to its end. Between them it is *vacant*.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::Arc;

use corosensei::{Coroutine, CoroutineResult, Yielder};

use super::context::Context;
use super::header::{Header, Runnable};
use super::mailbox::Address;
use super::prefetch::Footprint;
use super::status::{State, Status};
use super::timers::Timer;
use super::wake::Key;
use crate::stack::Stack;

/// What a task asks of its worker when it gives up the thread.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Request {
    /// Resume me after the others that are ready.
    Yield,
    /// Resume me when this socket has something to receive.
    Recv(RawFd),
    /// Resume me when this socket has room to send.
    Send(RawFd),
    /// Resume me when someone wakes me.
    Park,
    /// My task has ended. Resume me when I have another.
    End,
}

/// Why a task is resumed: to go on, or only to call this function and suspend again.
type Visit = Option<fn()>;

thread_local! {
    /// The fiber that this thread is inside of. Non-null only during `Fiber::switch_in`.
    static RUNNING: Cell<*const Fiber> = const { Cell::new(ptr::null()) };
}

/// The part of a task that stays on its worker. Other threads may read `status`, and nothing else.
///
/// With many tasks, each cache line that a switch touches is a miss. So its fields come first.
#[repr(C)]
pub(crate) struct Fiber {
    pub(crate) status: Status,
    coroutine: RefCell<Coroutine<Visit, Request, Infallible, Stack>>,
    yielder: Cell<*const Yielder<Visit, Request>>,
    key: Cell<Key>,
    /// A waker has been woken since `park` last returned.
    pub(super) woken: Cell<bool>,
    /// It is among the watchers of its own `Header::cancelled`.
    pub(crate) watches_cancel: Cell<bool>,
    pub(super) footprint: Footprint,
    pub(crate) context: Context,
    pub(super) timer: Timer,
    pub(super) stack_size: usize,
    /// The addresses of its guard page, and of that of the innermost generator that it runs, or 0.
    pub(super) guard: usize,
    pub(super) generator: Cell<usize>,
}

impl Fiber {
    /// Makes a vacant fiber, for this slot in the roster of the worker at `home`.
    pub(super) fn new(home: Address, slot: usize, stack: Stack) -> Self {
        Self {
            status: Status::default(),
            key: Cell::new(Key::new(home, slot)),
            stack_size: stack.size(),
            guard: stack.guard(),
            coroutine: RefCell::new(Coroutine::with_stack(stack, Self::main)),
            yielder: Cell::new(ptr::null()),
            footprint: Footprint::default(),
            context: Context::default(),
            woken: Cell::new(false),
            watches_cancel: Cell::new(false),
            timer: Timer::default(),
            generator: Cell::new(0),
        }
    }

    /// Gives a vacant fiber its next task.
    #[inline(always)]
    pub(super) fn take_on(&self, task: Runnable) {
        self.key.set(self.key().for_task(task.header().id));
        self.woken.set(false);
        self.watches_cancel.set(false);
        self.context.reset();
        self.status.tenant.move_in(task.into_header());
    }

    fn main(yielder: &Yielder<Visit, Request>, _: Visit) -> Infallible {
        Self::with_running(|fiber| {
            let fiber = fiber.expect("only `switch_in` resumes the coroutine");
            fiber.yielder.set(yielder);
            loop {
                // SAFETY: `take_on` took this task's one `Runnable`. After `End`, the worker resumes
                // the fiber only once it has taken on another.
                unsafe { fiber.header().body.run(fiber.header()) };
                fiber.suspend(Request::End);
            }
        })
    }

    /// The header of its task. It panics if the fiber is vacant.
    #[inline(always)]
    pub(crate) fn header(&self) -> &Arc<Header> {
        self.status.header()
    }

    #[inline(always)]
    pub(super) fn key(&self) -> Key {
        self.key.get()
    }

    /// Calls `f` with the fiber that the caller runs in.
    ///
    /// `f` must not run code that may emit from a generator, since that could be resumed in another
    /// task, after this one has ended.
    #[inline(always)]
    pub(crate) fn with_running<R>(f: impl FnOnce(Option<&Fiber>) -> R) -> R {
        // SAFETY: the caller's frame is inside this fiber, so it runs only while `switch_in` borrows it.
        f(unsafe { RUNNING.get().as_ref() })
    }

    /// Runs the task until it asks for something. For the worker's loop.
    #[inline(always)]
    pub(super) fn resume(&self) -> Request {
        self.status.set_state(State::Running);
        self.switch_in(None)
    }

    /// Calls `f` on the stack of this suspended task, which then waits on as before.
    pub(crate) fn visit(&self, f: fn()) {
        assert!(!self.yielder.get().is_null(), "a task runs as soon as it is taken on");
        self.switch_in(Some(f));
    }

    #[inline(always)]
    fn switch_in(&self, visit: Visit) -> Request {
        let mut coroutine = self.coroutine.borrow_mut();
        RUNNING.set(self);
        let result = coroutine.resume(visit);
        RUNNING.set(ptr::null());
        let CoroutineResult::Yield(request) = result;
        request
    }

    /// Switches to the worker, and returns when it resumes the task. For the task itself.
    ///
    /// Inside a generator this suspends the generator's stack and the task's together. corosensei
    /// does not promise that, and the generator tests pin it.
    #[inline(always)]
    pub(super) fn suspend(&self, request: Request) {
        debug_assert!(ptr::eq(RUNNING.get(), self));
        // SAFETY: `Caller` passes only the running fiber, whose `main` has set the yielder and has not
        // returned.
        let yielder = unsafe { &*self.yielder.get() };
        while let Some(visitor) = yielder.suspend(request) {
            visitor();
        }
    }
}

impl Drop for Fiber {
    /// Dropping a suspended coroutine would unwind it by force.
    fn drop(&mut self) {
        assert!(!self.status.tenant.is_there(), "a task runs to its end");
        // SAFETY: a vacant fiber's stack holds only the frames of `main`, which own nothing.
        unsafe { self.coroutine.get_mut().force_reset() };
    }
}
