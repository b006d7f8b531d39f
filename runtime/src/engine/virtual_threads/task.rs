//! What a task carries if it is part of a virtual thread, and how it is switched to.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::sync::Arc;
use std::{io, ptr};

use super::Locals;
use super::away::Absence;
use super::own_thread::OwnThread;
use super::thread::{TlsBlock, VirtualThread};
use super::trail::Trail;
use crate::engine::stack;
use crate::engine::sys::{self, FloatModes};
use crate::engine::task::{Ambient, Header};
use crate::engine::worker::{Address, Fiber, Request, Shared, Worker, current};

/// The task uses it during its turns, and the worker between them. `away` has the exception.
pub(crate) struct VirtualTask {
    pub(super) thread: Arc<VirtualThread>,
    /// It runs on the stack of its own kernel thread, and its fiber's stack goes unused.
    pub(super) has_thread_stack: bool,
    pub(super) worker: Cell<*const Worker>,
    /// The number of its present turn, if that began on the worker's thread.
    pub(super) gate_turn: Cell<Option<u64>>,
    float_modes: Cell<FloatModes>,
    /// It is in a call that a hook has taken over.
    pub(super) is_in_hook: Cell<bool>,
    /// A hook has suspended it since its last wait outside one.
    pub(super) was_interrupted: Cell<bool>,
    pub(super) absence: Absence,
    /// The worker that last woke it, and how often in a row that one then had nothing to run.
    pub(super) waker: Cell<(Option<Address>, u8)>,
    /// There once it has moved.
    pub(super) trail: RefCell<Option<Box<Trail>>>,
}

// SAFETY: until the task starts, its pointers are null and its lists are empty.
unsafe impl Send for VirtualTask {}

impl VirtualTask {
    /// The first task of a new virtual thread, if `runtime` has those. It may wait.
    pub(crate) fn new(
        runtime: &Shared,
        task: &Header,
        stack_size: usize,
    ) -> io::Result<Option<Box<Self>>> {
        let Some(threads) = &runtime.virtual_threads else { return Ok(None) };
        Ok(Some(match &threads.locals {
            Locals::TlsBlocks(new_block) => Self::on_block(new_block()?),
            Locals::KernelThreads => {
                let own = OwnThread::start(runtime, task.name.as_deref(), Some(stack_size))?;
                Self::of(VirtualThread::on_kernel_thread(own), true)
            }
        }))
    }

    /// The first task of a new virtual thread that has these thread-locals.
    pub(crate) fn on_block(block: Arc<dyn TlsBlock>) -> Box<Self> {
        Self::of(VirtualThread::on_block(block), false)
    }

    /// Another task of the caller's virtual thread, if it has one.
    pub(crate) fn beside_caller() -> io::Result<Option<Box<Self>>> {
        // SAFETY: it only clones an `Arc`.
        let thread = unsafe { current::with_fiber(|it| Some(it.virtual_task()?.thread.clone())) };
        let thread = thread.flatten();
        // Such a task could borrow a thread-local, wait, and go on after that has been destroyed.
        if thread.as_ref().is_some_and(|thread| thread.is_ending()) {
            return Err(io::Error::other("cannot spawn a local task: its thread is ending"));
        }
        Ok(thread.map(|thread| Self::of(thread, false)))
    }

    fn of(thread: Arc<VirtualThread>, has_thread_stack: bool) -> Box<Self> {
        Box::new(Self {
            thread,
            has_thread_stack,
            worker: Cell::new(ptr::null()),
            gate_turn: Cell::new(None),
            float_modes: Cell::new(FloatModes::DEFAULT),
            is_in_hook: Cell::new(false),
            was_interrupted: Cell::new(false),
            absence: Absence::default(),
            waker: Cell::new((None, 0)),
            trail: RefCell::new(None),
        })
    }

    pub(crate) fn mark_as_root(&self) {
        self.thread.signals.mark_as_roots();
    }

    /// The size of its fiber's stack, if the task is to have one of `size`.
    pub(crate) fn fiber_stack_size(&self, size: usize) -> usize {
        if self.has_thread_stack { stack::round_size(0) } else { size }
    }
}

/// A fiber's place for its task's [`VirtualTask`]. It is empty for a plain task.
#[derive(Default)]
pub(crate) struct PerTask(UnsafeCell<Option<Box<VirtualTask>>>);

impl PerTask {
    #[inline]
    fn get(&self) -> Option<&VirtualTask> {
        // SAFETY: it changes only in `replace`, when nobody borrows it.
        unsafe { &*self.0.get() }.as_deref()
    }

    /// # Safety
    ///
    /// The task must not have started, or must have ended, and nothing may borrow the old value.
    pub(super) unsafe fn replace(&self, new: Option<Box<VirtualTask>>) -> Option<Box<VirtualTask>> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get().replace(new) }
    }

    /// For the task, before its closure.
    #[inline]
    pub(crate) fn begin(&self) {
        self.get().inspect(|it| it.thread.begin_task(Ambient::with(|own| own.stack.clone())));
    }

    /// For the task, after its closure.
    #[inline]
    pub(crate) fn end(&self) {
        self.get().inspect(|it| it.thread.end_task());
    }
}

impl Fiber {
    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        self.virtual_task().is_some()
    }

    #[inline]
    pub(super) fn virtual_task(&self) -> Option<&VirtualTask> {
        self.virtual_thread.get()
    }

    /// The same, for a task that is known to be part of a virtual thread.
    #[inline]
    pub(super) fn as_virtual(&self) -> &VirtualTask {
        self.virtual_task().expect("the task is part of a virtual thread")
    }

    /// Runs a turn of the task on the calling kernel thread.
    ///
    /// # Safety
    ///
    /// The task must occupy its virtual thread. If that has a kernel thread of its own, it must be the
    /// caller's. Otherwise the caller's floating-point modes must be the default ones.
    #[inline]
    pub(super) unsafe fn run_virtual(&self) -> Request {
        let it = self.as_virtual();
        match it.thread.thread_pointer {
            // Only its first turn comes here: after that it blocks its thread between turns.
            0 if it.has_thread_stack => self.run_task(0..0),
            0 => self.run(),
            block => {
                it.thread.signals.begin_turn();
                // SAFETY: `TlsBlock` promises that it can be switched to, and only its occupant runs on it.
                let request = unsafe { self.resume_on(block, &it.float_modes) };
                it.thread.signals.end_turn();
                request
            }
        }
    }

    /// Resumes the task with the thread-locals at `block`, and with floating-point modes of its own.
    ///
    /// It is never inlined, so that no caller's cached address of a thread-local spans the change.
    ///
    /// # Safety
    ///
    /// As for [`sys::set_thread_pointer`].
    #[inline(never)]
    unsafe fn resume_on(&self, block: usize, modes: &Cell<FloatModes>) -> Request {
        let host = sys::thread_pointer();
        if modes.get() != FloatModes::DEFAULT {
            modes.get().install();
        }
        // SAFETY: the caller's promise. The switch itself uses no thread-local.
        unsafe { sys::set_thread_pointer(block) };
        let request = self.resume();
        // SAFETY: this thread's own.
        unsafe { sys::set_thread_pointer(host) };
        modes.set(FloatModes::DEFAULT.install());
        request
    }
}
