//! Who is running this code, a task or a plain thread, and how each of them waits.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;
use std::{ptr, thread};

use super::context::Context;
use super::fiber::{Fiber, Request};
use super::parker::Parker;
use super::status::{State, Waiting};
use super::wake::Sleeper;
use super::worker::Worker;

#[derive(Clone, Copy)]
pub(crate) enum Caller<'a> {
    Task(&'a Worker, &'a Fiber),
    Thread(&'a PlainThread<'a>),
}

pub(crate) struct PlainThread<'a> {
    context: &'a Context,
    pub(crate) parker: &'a Arc<Parker>,
}

thread_local! {
    /// Non-null only during `Worker::enter`.
    static WORKER: Cell<*const Worker> = const { Cell::new(ptr::null()) };
    /// `Fiber::generator`, for a plain thread. The overflow handler reads it, so it is `const`.
    pub(super) static GENERATOR: Cell<usize> = const { Cell::new(0) };
    /// Serves once `THREAD` has gone. It has no destructor, so task-locals made that late are leaked.
    static LATE: ManuallyDrop<Context> = ManuallyDrop::default();
}

crate::primitives::thread_local! {
    static THREAD: (Context, Arc<Parker>) = Default::default();
}

impl Worker {
    pub(super) fn enter(&self, f: impl FnOnce()) {
        assert!(WORKER.replace(self).is_null(), "a thread is one worker at most");
        f();
        WORKER.set(ptr::null());
    }
}

/// Calls `f` with the worker that this thread is. The rule of [`Caller::with`] applies.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn with_worker<R>(f: impl FnOnce(Option<&Worker>) -> R) -> R {
    // SAFETY: `enter` borrows the worker until its loop and all its tasks have ended, and that loop
    // does not unwind.
    f(unsafe { WORKER.get().as_ref() })
}

impl Caller<'_> {
    /// Calls `f` with the caller.
    ///
    /// `f` must not run code that may emit from a generator, which could then be resumed by another
    /// caller after this one has ended. So ask again after running a user's closure.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Caller<'_>) -> R) -> R {
        // Out of line, these closures add nearly 1% to a small request.
        Fiber::with_running(
            #[inline(always)]
            |fiber| {
                with_worker(
                    #[inline(always)]
                    |worker| match (worker, fiber) {
                        (Some(worker), Some(fiber)) => f(Caller::Task(worker, fiber)),
                        _ => Self::with_thread(f),
                    },
                )
            },
        )
    }

    #[inline(never)]
    fn with_thread<R>(f: impl FnOnce(Caller<'_>) -> R) -> R {
        let mut f = Some(f);
        let mut call = |context: &Context, parker: &Arc<Parker>| {
            f.take().expect("runs once")(Caller::Thread(&PlainThread { context, parker }))
        };
        // The destructor of another thread-local may get here after this one's.
        THREAD.try_with(|(context, parker)| call(context, parker)).unwrap_or_else(|_| {
            LATE.with(|context| {
                let result = call(context, &Arc::new(Parker::stand_in()));
                // Nothing else would free it.
                context.regions_mut().shrink_to_fit();
                result
            })
        })
    }
}

impl<'a> Caller<'a> {
    #[inline(always)]
    pub(crate) fn context(self) -> &'a Context {
        match self {
            Self::Task(_, task) => &task.context,
            Self::Thread(thread) => thread.context,
        }
    }

    #[inline]
    pub(crate) fn now(self) -> Instant {
        match self {
            Self::Task(worker, _) => worker.now(),
            Self::Thread(_) => Instant::now(),
        }
    }

    #[inline]
    pub(crate) fn is_unwinding(self) -> bool {
        match self {
            Self::Task(worker, task) => worker.is_unwinding(task),
            Self::Thread(_) => thread::panicking(),
        }
    }

    /// Notes that the caller is no longer unwinding, unless it was before this panic.
    pub(crate) fn caught_panic(self) {
        if let Self::Task(worker, task) = self {
            worker.caught_panic(task);
        }
    }

    /// The guard address of the innermost generator that the caller is running, or 0.
    pub(crate) fn generator(self) -> usize {
        match self {
            Self::Task(_, task) => task.generator.get(),
            Self::Thread(_) => GENERATOR.get(),
        }
    }

    pub(crate) fn set_generator(self, guard: usize) {
        match self {
            Self::Task(_, task) => task.generator.set(guard),
            Self::Thread(_) => GENERATOR.set(guard),
        }
    }

    #[inline]
    pub(crate) fn sleeper(self) -> Sleeper {
        match self {
            Self::Task(_, task) => Sleeper::Task(task.key()),
            Self::Thread(thread) => Sleeper::Thread(thread.parker.clone()),
        }
    }

    #[inline]
    pub(crate) fn waker(self) -> Waker {
        match self {
            Self::Task(_, task) => task.key().into_waker(),
            Self::Thread(thread) => thread.parker.clone().into(),
        }
    }

    /// Says whether a waker of the caller's was woken since this was last asked.
    #[inline]
    pub(crate) fn take_wake(self) -> bool {
        match self {
            Self::Task(_, task) => task.woken.replace(false),
            Self::Thread(thread) => thread.parker.take_wake(),
        }
    }

    /// Lets the other ready tasks run, unless they would then see the caller's panic.
    #[inline(always)]
    pub(crate) fn give_way(self) {
        self.context().spent.set(0);
        match self {
            Self::Task(worker, _) if worker.would_be_tainted() => {}
            Self::Task(_, task) => {
                task.status.set_state(State::Ready);
                task.suspend(Request::Yield);
            }
            Self::Thread(_) => {}
        }
    }

    /// Gives way to sockets and timers too, which the worker may not have looked at for a while.
    #[cold]
    pub(crate) fn give_way_after_long_turn(self) {
        if let Self::Task(worker, _) = self {
            worker.look_soon();
        }
        self.give_way();
    }

    /// Waits for a wake, a nudge or the deadline, whatever regions the caller is in.
    #[inline(always)]
    pub(crate) fn park(self, waiting: Waiting, deadline: Option<Instant>) {
        match self {
            Self::Task(worker, task) => worker.suspend(task, Request::Park, waiting, deadline),
            Self::Thread(thread) => {
                thread.context.spent.set(0);
                thread.parker.park(deadline);
            }
        }
    }
}

impl Worker {
    /// Makes `task`, which is the caller, wait.
    #[inline(always)]
    pub(super) fn suspend(
        &self,
        task: &Fiber,
        request: Request,
        waiting: Waiting,
        deadline: Option<Instant>,
    ) {
        task.context.spent.set(0);
        task.status.begin_wait(waiting, deadline.is_some(), self.team.clock());
        if let Some(deadline) = deadline {
            self.set_timer(task, deadline);
        }
        task.suspend(request);
        if deadline.is_some() {
            task.timer.clear();
        }
    }
}
