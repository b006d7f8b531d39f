//! A fiber: the coroutine that a started task runs on, with what its worker keeps about it.
//!
//! A fiber runs one task after another, each to its end. Between them it is *vacant*.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::time::Instant;

use super::key::Key;
use super::prefetch::Footprint;
use super::run::Worker;
use super::shutdown::Hold;
use super::timers::{Timed, Timer};
use crate::engine::base::{LeanArc, per_thread};
use crate::engine::batch::Offer;
use crate::engine::stack::Stack;
use crate::engine::sys::{self, Direction, Sock};
use crate::engine::task::{Ambient, Header, Runnable, Status, TaskStack, Waiting};
use crate::engine::thread_state::{self, InPanicHook};
use crate::engine::{timeline, virtual_threads};

/// What a task asks of its worker when it gives up the thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    /// Resume me after the others that are ready.
    Yield,
    /// Resume me when this socket has something to receive.
    Recv(Sock),
    /// Resume me when this socket has room to send.
    Send(Sock),
    /// Resume me when any of my `socks` is ready.
    Any,
    /// Resume me when someone wakes me.
    Park,
    /// Make my socket call along with other tasks', and resume me in this round.
    Batch,
    /// My task has ended. Resume me when I have another.
    End,
}

impl Request {
    /// What the log says that the task does.
    #[inline]
    pub(crate) fn verb(self) -> &'static str {
        match self {
            Self::Yield => "yields",
            Self::Recv(_) | Self::Send(_) | Self::Any | Self::Park => "waits",
            Self::Batch => "adds a call to the batch",
            Self::End => "ends",
        }
    }

    pub(crate) fn is_wait(self) -> bool {
        matches!(self, Self::Recv(_) | Self::Send(_) | Self::Any | Self::Park)
    }
}

/// The rest of what a task says about a wait. A wake or a nudge ends any wait.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub(crate) waiting: Waiting,
    pub(crate) deadline: Option<Instant>,
    /// The address of the socket that the task will use next, or 0. It is only prefetched.
    pub(crate) socket: usize,
}

/// A task that has not run yet, with all that it needs to.
pub(crate) struct Unstarted {
    pub(crate) task: Runnable,
    pub(crate) stack: Stack,
    pub(crate) hold: Hold,
    pub(crate) virtual_task: Option<Box<virtual_threads::VirtualTask>>,
}

pub(crate) type Fiber = TaskStack<TaskState, Request>;

/// `task/status.rs` says who may touch it when. What every switch uses comes first.
#[repr(C)]
pub(crate) struct TaskState {
    pub(crate) status: Status,
    pub(crate) key: Cell<Key>,
    /// A waker has been woken since `park` last returned.
    pub(crate) woken: Cell<bool>,
    pub(crate) in_panic_hook: InPanicHook,
    pub(crate) hold: Cell<Hold>,
    /// Its last request, and the number of the turn in which it made that.
    pub(crate) request: Cell<(Request, u64)>,
    pub(crate) virtual_thread: virtual_threads::PerTask,
    pub(super) footprint: Cell<Footprint>,
    pub(crate) batch: Offer,
    /// When its coming or present wait ends.
    pub(super) deadline: Cell<Option<Instant>>,
    pub(super) timer: Timer,
    /// The sockets of its coming or present `Request::Any`.
    pub(super) socks: RefCell<Vec<(Sock, Direction)>>,
    pub(crate) timeline: timeline::PerTask,
}

per_thread! {
    /// The fiber that the caller runs in, or null. The task sets it, and the worker clears it.
    pub(crate) static RUNNING: Cell<*const Fiber> = Cell::new(ptr::null());
}

impl Fiber {
    pub(super) fn vacant(key: Key, stack: Stack) -> Self {
        let state = TaskState {
            status: Status::default(),
            key: Cell::new(key),
            woken: Cell::new(false),
            in_panic_hook: InPanicHook::default(),
            hold: Cell::new(Hold::ByWorker),
            request: Cell::new((Request::End, 0)),
            virtual_thread: Default::default(),
            footprint: Cell::default(),
            batch: Offer::default(),
            deadline: Cell::new(None),
            timer: Timer::default(),
            socks: RefCell::default(),
            timeline: Default::default(),
        };
        Self::new(stack, state, |fiber| fiber.run_task(fiber.stack.clone()))
    }

    /// Runs the task from its start to its end, on the caller's stack, which has these bounds.
    ///
    /// It is never inlined, since the fiber's next task may have other thread-locals.
    #[inline(never)]
    pub(crate) fn run_task(&self, stack: Range<usize>) -> Request {
        RUNNING.set(self);
        let header = self.header();
        Ambient::run_task(header, stack, || {
            self.virtual_thread.begin();
            // SAFETY: `start` took this task's one `Runnable`.
            unsafe { header.body.run(header) };
            thread_state::end_task();
            self.virtual_thread.end();
        });
        if RUNNING.replace(ptr::null()).is_null() {
            // This is the child of a fork, which ends with its only thread. The worker is its parent's.
            sys::exit_now();
        }
        Request::End
    }

    /// The header of its task. It panics if the fiber is vacant.
    #[inline]
    pub(crate) fn header(&self) -> &LeanArc<Header> {
        self.status.header()
    }

    /// Runs the task until it asks for something. It is inlined into the worker's loop, since a frame that
    /// is open across the switch costs a tenth of a yield.
    #[inline(always)]
    pub(crate) fn run(&self) -> Request {
        let request = self.resume();
        RUNNING.set(ptr::null());
        // SAFETY: it is null.
        unsafe { Ambient::set_current(ptr::null()) };
        request
    }

    /// Gives the thread to the worker. This is the only way that a task is suspended.
    ///
    /// # Safety
    ///
    /// It must be the fiber in `RUNNING`.
    #[inline(always)]
    pub(super) unsafe fn switch(&self, request: Request) {
        let ambient = Ambient::current();
        // SAFETY: the caller runs inside this fiber, and `ambient` is its own.
        unsafe {
            if self.has_task_on_stack() {
                self.suspend(request);
            } else {
                self.block_own_thread(request);
            }
            Ambient::set_current(ambient);
        }
        RUNNING.set(self);
    }

    /// Calls `visitor` on the stack of the task, if that is suspended. The task then waits on as before.
    pub(super) fn visit(&self, visitor: &mut (dyn FnMut() + Send)) {
        if self.is_virtual() { self.visit_virtual(visitor) } else { self.call_on_stack(visitor) }
    }
}

impl Worker {
    /// Gives a new task a fiber, on which it is ready for its first turn.
    #[inline(always)]
    pub(super) fn start(&self, new: Unstarted) -> Rc<Fiber> {
        let Unstarted { task, stack, hold, virtual_task } = new;
        let fiber = self.vacant_fiber(stack);
        fiber.key.set(fiber.key.get().for_task(task.header().id));
        fiber.woken.set(false);
        fiber.hold.set(hold);
        fiber.status.set_task(task.into_header());
        if let Some(virtual_task) = virtual_task {
            self.start_virtual(&fiber, virtual_task);
        }
        self.remote.counts.stack_bytes.add(fiber.stack.len() as i64);
        fiber
    }
}

impl Timed for Rc<Fiber> {
    fn timer(&self) -> &Timer {
        &self.timer
    }
}
