//! Turns that a task has *away* from its worker's thread, while the worker goes on with other tasks.
//!
//! | The turn runs on | Because |
//! |---|---|
//! | The thread that the worker has left | It lasted too long: see `hand_off`. |
//! | A spare thread | The task's turns have been long lately: see [`Habit`]. |
//! | The virtual thread's own | It is pinned, or has no TLS block: see `own_thread`. |
//!
//! All three work alike. A task that is away cannot use its worker, so it wakes and spawns by mail, as a
//! plain thread does. It leaves the sockets that it wants armed in its [`Absence`], where the worker also
//! keeps the wakes that come meanwhile. Its request goes back by mail, and the worker then meets it as if the
//! task had just made it.

use std::cell::{Cell, RefCell};
use std::io;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::{Duration, Instant};

use log::Level;

use super::Message;
use super::spares::SpareJob;
use crate::engine::driver::Registration;
use crate::engine::sys::{self, Direction, FloatModes};
use crate::engine::task::{Cause, State};
use crate::engine::worker::{self, Fiber, Key, OutsideWork, Request, Worker, mailbox};

/// A turn on a spare thread that lasts this long would have been worth a hand-off.
const LONG_TURN: Duration = Duration::from_millis(1);
/// Bounds the search for sleepers at each hand-off.
const MOST_PUT_FIRST: usize = 128;

thread_local! {
    static THREAD_ID: u32 = sys::thread_id();
}

/// What a task that is away and its worker leave for each other.
#[derive(Default)]
pub(super) struct Absence {
    // The task's, until it comes back.
    /// The sockets of its coming wait, which borrows them.
    pub(super) to_arm: RefCell<Vec<(NonNull<Registration>, Direction)>>,
    /// Why the poller refused one of those, which fails that wait.
    pub(super) refusal: Cell<Option<io::Error>>,
    /// It has said in this turn that it blocks in the kernel.
    pub(super) has_blocked: Cell<bool>,
    // The worker's, also while the task runs.
    /// `Some` if the task has been nudged meanwhile, and `Some(true)` if it has been woken.
    missed: Cell<Option<bool>>,
    /// What it has come back with.
    request: Cell<Option<Request>>,
    /// Virtual time waits for the task, and it is no deadlock.
    work: Cell<Option<OutsideWork>>,
}

impl Absence {
    pub(super) fn note_wake(&self, is_nudge: bool) {
        self.missed.update(|missed| Some(missed == Some(true) || !is_nudge));
    }
}

/// A virtual thread's record of long turns.
///
/// A hand-off stalls the worker for up to 10 ms, and a turn on a spare thread costs some microseconds. So
/// a virtual thread that has had long turns has its next ones on a spare, until enough in a row are short.
#[derive(Default)]
pub(super) struct Habit {
    spare_turns_left: Cell<u16>,
    /// How many short turns are enough. One stall may be chance, so this starts at none.
    probation: Cell<u16>,
}

impl Habit {
    /// At this many turns, the spares have cost about what one stall does.
    const LONGEST_PROBATION: u16 = 1024;
    /// For a thread that says when it blocks, and so stalls its worker only for the time of two wake-ups.
    const AFTER_BLOCKING: u16 = 8;

    /// For one of many that stall their worker.
    fn rule_out_chance(&self) {
        self.probation.update(|turns| turns.max(4));
    }

    fn note_turn(&self, was_long: bool, has_blocked: bool, was_handed_off: bool) {
        if has_blocked {
            self.spare_turns_left.update(|left| left.max(Self::AFTER_BLOCKING));
        } else if was_long {
            self.spare_turns_left.set(self.probation.get());
            if was_handed_off {
                self.probation.update(|turns| Self::LONGEST_PROBATION.min(4 * turns + 4));
            }
        } else {
            self.spare_turns_left.update(|left| left.saturating_sub(1));
        }
    }
}

/// The right to run one turn of a task, on another thread.
pub(super) struct Loan(NonNull<Fiber>);

// SAFETY: the task is part of a virtual thread, which is not tied to its worker's thread. Until the task
// comes back, the worker keeps its fiber alive, and touches only what `task/status.rs` allows.
unsafe impl Send for Loan {}

impl Loan {
    pub(super) fn task(&self) -> &Fiber {
        // SAFETY: see above.
        unsafe { self.0.as_ref() }
    }

    /// Runs the turn.
    ///
    /// # Safety
    ///
    /// If the task's virtual thread has a kernel thread of its own, it must be the caller's.
    pub(super) unsafe fn run(&self) -> Return {
        let (task, began) = (self.task(), Instant::now());
        task.status.set_thread(THREAD_ID.with(|id| *id));
        if task.as_virtual().thread.thread_pointer != 0 {
            FloatModes::DEFAULT.install();
        }
        // SAFETY: the caller's promise; and the worker made the task the occupant before it lent it.
        let request = unsafe { task.run_virtual() };
        task.come_back(request, began.elapsed() >= LONG_TURN)
    }
}

/// The end of a turn that a task has had away.
#[must_use = "the worker waits for it"]
pub(super) struct Return {
    key: Key,
    request: Request,
    was_long: bool,
}

impl Return {
    /// From here on the task is the worker's, and the caller must not touch it.
    pub(super) fn post(self) {
        let Self { key, request, was_long } = self;
        let message = worker::Message::VirtualThreads(Message::CameBack { key, request, was_long });
        assert!(mailbox(key.address()).post(message).is_ok(), "a worker outlives its tasks");
    }
}

impl Fiber {
    pub(super) fn come_back(&self, request: Request, was_long: bool) -> Return {
        Return { key: self.key.get(), request, was_long }
    }

    pub(crate) fn visit_virtual(&self, visitor: &mut (dyn FnMut() + Send)) {
        let it = self.as_virtual();
        match it.thread.own.get() {
            _ if self.status.state() == State::Away => {}
            Some(own) if it.has_thread_stack && !it.thread.is_occupied() => own.visit(visitor),
            _ => self.call_on_stack(visitor),
        }
    }
}

impl Worker {
    /// Has another thread run `task`'s turn, if one should. Says whether one does.
    #[inline]
    pub(super) fn send_away(&self, task: &Rc<Fiber>) -> bool {
        let thread = &task.as_virtual().thread;
        (thread.own.get().is_some() || thread.habit.spare_turns_left.get() > 0) && self.lend(task)
    }

    #[cold]
    fn lend(&self, task: &Rc<Fiber>) -> bool {
        let (it, threads) = (task.as_virtual(), super::of(&self.shared));
        let loan = Loan(NonNull::from(&**task));
        it.gate_turn.set(None);
        self.shared.log.trace_turn(&task.status, None);
        self.record_start_of_turn(task);
        self.publish_counts();
        if let Some(own) = it.thread.own.get() {
            own.run(loan);
        } else if threads.spares.submit(SpareJob::Run(loan)).is_err() {
            it.thread.habit.spare_turns_left.set(0);
            return false;
        }
        self.note_absence(task);
        if threads.in_order {
            self.run_next_when_ready(task, None);
        }
        true
    }

    /// For the thread that has just taken the worker over from a running task.
    pub(super) fn leave_task_behind(&self, is_one_of_many: bool) {
        let task = self.virtual_threads.running.take().expect("the gate was open for it");
        self.record_end_of_turn(&task, None);
        task.status.set_thread(self.remote.thread.get() as u32);
        self.note_absence(&task);
        if is_one_of_many {
            task.as_virtual().thread.habit.rule_out_chance();
        }
        // The task may have armed a socket already, and this thread may now poll that, and disarm it. So
        // whatever the task waits for next, it checks again.
        task.as_virtual().absence.note_wake(true);
        self.remote.virtual_threads.hand_offs.add(1);
        self.pace.poll_soon();
        self.put_sleepers_first();
        let line = format_args!("{} is left behind by worker {}", task.header(), self.remote.index);
        self.shared.log.log(Level::Debug, line);
    }

    /// Each task in the ready deque may be another long one, so the sleepers whose time has come go ahead. A wait
    /// with a timeout does not, since a task in the deque, or unread mail, may yet end it. Nor does one for a
    /// socket, or a stream of long requests would starve the first of them.
    fn put_sleepers_first(&self) {
        let sleeps = |it: &Fiber| it.status.waiting().cause == Cause::Timer;
        let due = self.timers.due(self.shared.now(), MOST_PUT_FIRST);
        for sleeper in due.into_iter().filter(|it| sleeps(it)) {
            self.timers.remove(&sleeper);
            self.wake(sleeper);
        }
        let has_slept = |it: &Fiber| it.status.state() == State::Woken && sleeps(it);
        let sleepers = self.ready.take_from_back(MOST_PUT_FIRST, has_slept);
        sleepers.into_iter().for_each(|task| self.ready.push_front(task));
    }

    fn note_absence(&self, task: &Fiber) {
        task.status.begin_absence(self.shared.clock.tick());
        task.as_virtual().absence.work.set(Some(self.shared.begin_outside_work()));
        self.remote.counts.away.add(1);
    }

    /// The task stays `Away` until its place in the next round comes.
    pub(super) fn note_return(&self, key: Key, request: Request, was_long: bool) {
        let task = self.tasks.get(key).expect("a task that is away keeps its slot");
        let it = task.as_virtual();
        it.absence.request.set(Some(request));
        let was_handed_off = it.gate_turn.get().is_some();
        it.thread.habit.note_turn(was_long, it.absence.has_blocked.get(), was_handed_off);
        self.remote.counts.away.add(-1);
        self.ready.push_back(task);
    }

    /// Gives the request of a task that has come back, or a yield if its wait is over already.
    #[cold]
    pub(super) fn take_back(&self, task: &Fiber) -> Request {
        let absence = &task.as_virtual().absence;
        let request = absence.request.take().expect("the task has come back");
        // A turn that was lent gets its number now, so that no earlier wait has a later one.
        self.remote.counts.switches.add(task.as_virtual().gate_turn.get().is_none().into());
        drop(absence.work.take());
        let missed = absence.missed.take();
        task.woken.update(|woken| woken || missed == Some(true));
        let mut may_wait = missed.is_none();
        for (registration, direction) in absence.to_arm.borrow_mut().drain(..) {
            // SAFETY: the task is suspended inside the wait that borrows it.
            let armed = self.driver.arm(unsafe { registration.as_ref() }, direction, false);
            may_wait &= armed.map_err(|error| absence.refusal.set(Some(error))) == Ok(true);
        }
        if may_wait || request == Request::End {
            return request;
        }
        Request::Yield
    }
}
