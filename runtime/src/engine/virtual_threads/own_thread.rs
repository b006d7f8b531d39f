//! A kernel thread that one virtual thread has to itself, and that ends with it.
//!
//! It runs the turns that the worker lends it, and sleeps in between. It needs nothing of the system
//! but threads.
//!
//! If the virtual thread has no TLS block, its first task runs on this thread's own stack, where a library
//! that asks for the stack's bounds expects it. That task cannot be switched away from. Between its turns it
//! blocks, and runs those of its local children from inside that wait.

use std::ptr::{self, NonNull};
use std::sync::{Arc, mpsc};
use std::{io, mem};

use super::away::Loan;
use super::spares::{SpareJob, Spares};
use crate::engine::base::{Mutex, thread, without_unwinding};
use crate::engine::sys::SignalStack;
use crate::engine::task::{Ambient, unpatched};
use crate::engine::wake::Parker;
use crate::engine::worker::{Fiber, RUNNING, Request, Shared};

/// What a thread's stack needs beside its task's frames, mostly for its thread-locals.
const STACK_MARGIN: usize = 64 << 10;

pub(super) struct OwnThread(Arc<Inbox>);

struct Inbox {
    /// The next is given only once this has been carried out.
    order: Mutex<Option<Order>>,
    /// Not std's, which would use up an `unpark` that is meant for the task.
    parker: Parker,
    handle: Mutex<Option<thread::JoinHandle<()>>>,
    spares: Arc<Spares>,
}

enum Order {
    Run(Loan),
    /// Call this, and then drop the sender.
    Visit(Visitor, mpsc::Sender<()>),
    Exit,
}

struct Visitor(NonNull<dyn FnMut() + Send>);

// SAFETY: it stands for a `&mut` of what is `Send`.
unsafe impl Send for Visitor {}

impl OwnThread {
    /// `stack_size` is given if a task is to run on the thread's stack.
    pub(super) fn start(
        runtime: &Shared,
        name: Option<&str>,
        stack_size: Option<usize>,
    ) -> io::Result<Self> {
        let inbox = Arc::new(Inbox {
            order: Mutex::new(None),
            parker: Parker::default(),
            handle: Mutex::new(None),
            spares: super::of(runtime).spares.clone(),
        });
        let (own, name) = (inbox.clone(), name.unwrap_or("withy-task").replace('\0', ""));
        let main = move || {
            // The thread's own handler reports an overflow of its own stack.
            let signal_stack = stack_size.is_none().then(SignalStack::map).and_then(Result::ok);
            let _signal_stack = signal_stack.map(SignalStack::install);
            without_unwinding(|| own.serve(ptr::null()));
        };
        let stack_size = stack_size.unwrap_or(STACK_MARGIN).saturating_add(STACK_MARGIN);
        let builder = thread::Builder::new().name(name).stack_size(stack_size);
        let handle = unpatched(|| builder.spawn(main)).map_err(|error| {
            let advice = "see `ulimit -u` and `ulimit -v`";
            io::Error::new(error.kind(), format!("cannot start a task's thread: {error}; {advice}"))
        })?;
        *inbox.handle.lock() = Some(handle);
        Ok(Self(inbox))
    }

    pub(super) fn run(&self, task: Loan) {
        self.0.give(Order::Run(task));
    }

    /// Calls `visitor` on the thread, which must be between turns.
    pub(super) fn visit(&self, visitor: &mut (dyn FnMut() + Send)) {
        // SAFETY: the borrow lasts until the thread has dropped the sender.
        let visitor = unsafe {
            mem::transmute::<NonNull<dyn FnMut() + Send + '_>, NonNull<dyn FnMut() + Send>>(
                visitor.into(),
            )
        };
        let (done, is_done) = mpsc::channel();
        self.0.give(Order::Visit(Visitor(visitor), done));
        let _ = is_done.recv();
    }
}

impl Drop for OwnThread {
    /// The handle is still there only if the thread has never had a turn.
    fn drop(&mut self) {
        let handle = self.0.handle.lock().take();
        if let Some(handle) = handle {
            self.0.give(Order::Exit);
            drop(handle.join());
        }
    }
}

impl Inbox {
    fn give(&self, order: Order) {
        *self.order.lock() = Some(order);
        self.parker.nudge();
    }

    /// Carries orders out, until it is the turn of `blocked` or the thread must end.
    fn serve(&self, blocked: *const Fiber) {
        loop {
            let order = self.order.lock().take();
            match order {
                None => self.parker.park(None),
                Some(Order::Exit) => return,
                // SAFETY: `visit` has lent it, and waits.
                Some(Order::Visit(mut visitor, _done)) => unsafe { visitor.0.as_mut()() },
                Some(Order::Run(loan)) if ptr::eq(loan.task(), blocked) => return,
                Some(Order::Run(loan)) => {
                    // SAFETY: this is the task's own thread.
                    let end = unsafe { loan.run() };
                    if !loan.task().as_virtual().thread.has_ended() {
                        end.post();
                        continue;
                    }
                    // The task is over once this thread's thread-locals are gone, which only a join shows.
                    // If the system has no thread for that, it is better to end early than never.
                    let handle = self.handle.lock().take().expect("`start` has stored it");
                    if let Err((SpareJob::Join(_, end), _)) =
                        self.spares.submit(SpareJob::Join(handle, end))
                    {
                        end.post();
                    }
                    return;
                }
            }
        }
    }
}

impl Fiber {
    /// Ends the turn of a task that runs on its own thread's stack, and returns at its next.
    ///
    /// # Safety
    ///
    /// It must be the fiber in `RUNNING`. The caller restores that, and its `Ambient`.
    #[cold]
    pub(crate) unsafe fn block_own_thread(&self, request: Request) {
        let own = self.as_virtual().thread.own.get().expect("the task runs on its stack");
        RUNNING.set(ptr::null());
        // SAFETY: it is null.
        unsafe { Ambient::set_current(ptr::null()) };
        self.come_back(request, false).post();
        own.0.serve(self);
    }
}
