//! A fiber: the coroutine that a started task runs on, with what its worker keeps about it.
//!
//! A fiber runs one task after another, each to its end. Between them it is *vacant*.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::key::{Address, Key};
use super::shutdown::Hold;
use super::trail::Trail;
use crate::engine::base::{LeanArc, per_thread};
use crate::engine::stack::Stack;
use crate::engine::sys::{self, Direction, FloatModes, Sock, Transfer};
use crate::engine::task::{Ambient, Coroutine, Header, Runnable, SharedBlock, Status, Waiting};
use crate::engine::thread_state::{Spans, unwinding};
use crate::engine::worker::timers::{Timed, Timer};

/// What a task asks of its worker when it gives up the thread.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Request {
    /// Resume me after the others that are ready.
    Yield,
    /// Run the local task that I have just spawned, and resume me next.
    YieldToChild,
    /// Resume me when this socket has something to receive.
    Recv(Sock),
    /// Resume me when this socket has room to send.
    Send(Sock),
    /// Resume me when any of my `socks` is ready.
    Any,
    /// Make my `transfer` along with other tasks', and resume me in this round.
    Transfer,
    /// Resume me when someone wakes me.
    Park,
    /// My task has ended. Resume me when I have another.
    End,
}

/// The rest of what a task says about a wait. A wake or a nudge ends any wait.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub(crate) waiting: Waiting,
    pub(crate) deadline: Option<Instant>,
    /// The address of the socket that the task will use next, or 0. It is only prefetched.
    pub(crate) socket: usize,
}

/// The addresses that a task will touch first after a wait for a socket. A yield sets only `stack`.
#[derive(Clone, Copy, Default)]
pub(super) struct Footprint {
    pub(super) stack: usize,
    pub(super) socket: usize,
    pub(super) ambient: usize,
    pub(super) regions: usize,
}

pub(super) type Fiber = Coroutine<TaskState, Request>;

/// `fiber/status.rs` says who may touch it when. What every switch uses comes first.
#[repr(C)]
pub(super) struct TaskState {
    pub(super) status: Status,
    pub(super) key: Cell<Key>,
    /// A waker has been woken since `park` last returned.
    pub(super) woken: Cell<bool>,
    /// It is suspended where no other task may run, until it goes on or `exclusive_for` has passed.
    pub(super) is_exclusive: Cell<bool>,
    pub(super) hold: Cell<Hold>,
    /// It is in a call that a hook has taken over.
    pub(super) is_in_hook: Cell<bool>,
    /// A hook has suspended it since its last wait outside one.
    was_interrupted: Cell<bool>,
    /// The worker that last woke it, and how often in a row that one then had nothing to run.
    pub(super) waker: Cell<(Address, u8)>,
    /// Its last request, and the worker's count of switches then.
    pub(super) request: Cell<(Request, u64)>,
    /// The thread pointer of `block`, or 0.
    pub(super) thread_pointer: Cell<usize>,
    pub(super) footprint: Cell<Footprint>,
    /// The call of its coming `Request::Transfer`, which is on its stack.
    pub(super) transfer: Cell<Option<NonNull<Transfer<'static>>>>,
    /// When its coming or present wait ends.
    pub(super) deadline: Cell<Option<Instant>>,
    pub(super) timer: Timer,
    pub(super) socks: RefCell<Vec<(Sock, Direction)>>,
    pub(super) exclusive_for: Cell<Duration>,
    /// A virtual thread's thread-locals, and its floating-point modes.
    pub(super) block: RefCell<Option<Arc<SharedBlock>>>,
    float_modes: Cell<FloatModes>,
    /// The address of its `Worker`.
    pub(super) worker: Cell<*const ()>,
    /// A virtual thread's present turn, which its worker's gate is open for.
    pub(super) turn: Cell<u64>,
    /// There once it has moved.
    pub(super) trail: RefCell<Option<Box<Trail>>>,
}

/// A suspended virtual thread, in the mail.
pub(crate) struct Parcel(Rc<Fiber>);

// SAFETY: see `new`.
unsafe impl Send for Parcel {}

impl Parcel {
    /// # Safety
    ///
    /// The task must be a virtual thread. If any other `Rc` of it exists, or another task shares its block,
    /// only the worker that has those may open the parcel.
    pub(super) unsafe fn new(task: Rc<Fiber>) -> Self {
        Self(task)
    }

    pub(super) fn open(self) -> Rc<Fiber> {
        self.0
    }
}

per_thread! {
    /// The fiber that the caller runs in, or null. The task sets it, and the worker clears it.
    pub(super) static RUNNING: Cell<*const Fiber> = Cell::new(ptr::null());
}

impl Fiber {
    pub(super) fn vacant(key: Key, stack: Stack) -> Self {
        let (status, woken, is_exclusive, thread_pointer, footprint) = Default::default();
        let (deadline, timer, socks, exclusive_for, block, turn, trail) = Default::default();
        let (is_in_hook, was_interrupted) = Default::default();
        let (waker, transfer) = ((key.address(), 0).into(), None.into());
        let (key, hold, request) = (key.into(), Hold::ByWorker.into(), (Request::End, 0).into());
        let (float_modes, worker) = (FloatModes::DEFAULT.into(), ptr::null::<()>().into());
        #[rustfmt::skip]
        let state = TaskState {
            status, key, woken, is_exclusive, hold, request, thread_pointer, footprint, deadline,
            timer, socks, exclusive_for, block, float_modes, worker, waker, turn, trail, transfer,
            is_in_hook, was_interrupted,
        };
        Self::new(stack, state, Self::main)
    }

    /// Gives a vacant fiber its next task.
    #[inline]
    pub(super) fn assign(&self, task: Runnable, hold: Hold, block: Option<Arc<SharedBlock>>) {
        self.key.set(self.key.get().for_task(task.header().id));
        self.woken.set(false);
        self.hold.set(hold);
        self.status.set_task(task.into_header());
        if let Some(block) = block {
            self.thread_pointer.set(block.thread_pointer);
            self.float_modes.set(FloatModes::DEFAULT);
            self.was_interrupted.set(false);
            self.block.replace(Some(block));
        }
    }

    /// Runs one task. It is never inlined, since the next may have other thread-locals.
    #[inline(never)]
    fn main(&self) -> Request {
        RUNNING.set(self);
        let (header, block) = (self.header(), self.block.borrow());
        Ambient::run_task(header, self.stack.clone(), || {
            block.as_ref().inspect(|block| block.begin_task(self.stack.clone()));
            // SAFETY: `assign` took this task's one `Runnable`.
            unsafe { header.body.run(header) };
            if Spans::are_possible() {
                drop(Spans::exit_to(None));
            }
            if unwinding::is_in_play() {
                unwinding::note_switch(None, false);
            }
            block.as_ref().inspect(|block| block.end_task());
        });
        // A block outlives its tasks, and the hooks still ask about whoever cleans it up.
        if RUNNING.replace(ptr::null()).is_null() {
            // This is the child of a fork, which ends with its only thread. The worker is its parent's.
            sys::exit_now();
        }
        Request::End
    }

    /// The header of its task. It panics if the fiber is vacant.
    #[inline]
    pub(super) fn header(&self) -> &LeanArc<Header> {
        self.status.header()
    }

    #[inline]
    pub(super) fn is_virtual(&self) -> bool {
        self.thread_pointer.get() != 0
    }

    /// Whether it is a virtual thread that shares its thread-locals with no other task.
    #[inline]
    pub(super) fn has_own_block(&self) -> bool {
        self.is_virtual() && self.block.borrow().as_ref().is_some_and(|it| !it.has_several_tasks())
    }

    /// Runs the task until it asks for something. For the worker's loop, which must have no frame open
    /// across the switch either: that costs a tenth of a yield.
    #[inline(always)]
    pub(super) fn run(self: &Rc<Self>) -> Request {
        if self.is_virtual() {
            // SAFETY: `Block` promises that it can be switched to. Its tasks share this worker, which
            // runs one at a time.
            let request = unsafe { self.resume_on(self.thread_pointer.get(), &self.float_modes) };
            return self.make_up_for_hooks(request);
        }
        let request = self.resume();
        RUNNING.set(ptr::null());
        // SAFETY: it is null.
        unsafe { Ambient::set_current(ptr::null()) };
        request
    }

    /// A wait of withy's may allocate after it has left its waker or armed its socket, and a hook may
    /// suspend it there. What was meant to end the wait may then have come and gone, so it looks again.
    #[inline]
    fn make_up_for_hooks(&self, request: Request) -> Request {
        use Request::{Any, Park, Recv, Send};
        if self.is_in_hook.get() {
            self.was_interrupted.set(true);
        } else if matches!(request, Park | Recv(_) | Send(_) | Any) && self.was_interrupted.take() {
            self.is_exclusive.set(false);
            self.woken.set(true);
            return Request::Yield;
        }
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
            self.suspend(request);
            Ambient::set_current(ambient);
        }
        RUNNING.set(self);
    }
}

impl Timed for Rc<Fiber> {
    fn timer(&self) -> &Timer {
        &self.timer
    }
}
