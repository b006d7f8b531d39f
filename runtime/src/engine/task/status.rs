//! A task's states, and what a waiting task waits for.
//!
//! ```text
//!   spawn ─▶ unstarted ─▶ Running ─▶ ended
//!                         ▲  │  │
//!                 Ready ──┤◀─┘  │      it yields
//!                 Woken ──┘     ▼
//!                   ▲────── Waiting    a wake, a nudge, a socket or a timer ends the wait
//! ```
//!
//! | State | Where the task is | Who may touch what |
//! |---|---|---|
//! | unstarted | A worker's queue, as a `Runnable` | Whoever takes it out owns its closure. |
//! | `Running` | On its worker's thread | The task: its `Ambient`, and its fiber's record of the next wait. |
//! | `Ready`, `Woken` | The ready deque | Its worker: all of the fiber. |
//! | `Waiting` | The timers and the wait maps, or nowhere | The same. A wake takes it out of them. |
//! | ended | Nowhere: its fiber is vacant | Whoever has its `Claim` owns the result. |
//!
//! The options add one state. A task that is `Away` runs on a thread other than its worker's. It may touch
//! what a running one does, and its worker only its `key`, `timer` and `hold`.
//!
//! Only the worker changes the state. At any time, any thread may use the task's [`Header`], post a
//! wake to its worker, and read its [`Status`] under the lock of the worker's table of tasks.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use super::header::Header;
use crate::engine::base::LeanArc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Ready,
    Woken,
    Running,
    Away,
    Waiting,
}

/// The kinds of thing that a task waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Cause {
    Recv,
    Send,
    Descriptors,
    Timer,
    Lock,
    Futex,
    Channel,
    Future,
    Task,
    Scope,
    Token,
    Pool,
    Abandonable,
    Waker,
}

/// What one wait is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Waiting {
    pub(crate) cause: Cause,
    /// The descriptor, how many of them, the task's id or the futex's address.
    pub(crate) subject: u64,
}

impl From<Cause> for Waiting {
    #[inline]
    fn from(cause: Cause) -> Self {
        Self { cause, subject: 0 }
    }
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.cause {
            Cause::Recv => write!(f, "Recv(fd {})", self.subject),
            Cause::Send => write!(f, "Send(fd {})", self.subject),
            Cause::Descriptors => write!(f, "any of {} descriptors", self.subject),
            Cause::Timer => f.write_str("a timer"),
            Cause::Lock => f.write_str("a lock"),
            Cause::Futex => write!(f, "the thread lock or channel at {:#x}", self.subject),
            Cause::Channel => f.write_str("a channel"),
            Cause::Future => f.write_str("a future"),
            Cause::Task => write!(f, "task {}", self.subject),
            Cause::Scope => f.write_str("the tasks of a scope"),
            Cause::Token => f.write_str("a token"),
            Cause::Pool => f.write_str("the blocking pool"),
            Cause::Abandonable => f.write_str("a call in `abandonable`"),
            Cause::Waker => f.write_str("a waker"),
        }
    }
}

/// The fields have one writer, so they cost what plain ones do. A reader on another thread may see
/// parts of two waits, which only mislabels a line of a dump.
#[derive(Default)]
pub(crate) struct Status {
    /// Whether `header` is set. Other threads look at that only after seeing this.
    has_task: AtomicBool,
    state: AtomicU8,
    cause: AtomicU8,
    timed: AtomicBool,
    /// Its last wait ended at its deadline, and it has asked for no different one since.
    has_timed_out: AtomicBool,
    /// While it is away: the kernel's id for the thread that runs it, or 0.
    thread: AtomicU32,
    header: UnsafeCell<Option<LeanArc<Header>>>,
    subject: AtomicU64,
    /// When the wait began, on the runtime's coarse clock.
    since: AtomicU64,
    /// When the absence began. A wait's time can outlast one.
    away_since: AtomicU64,
}

impl Status {
    #[inline]
    pub(crate) fn has_task(&self) -> bool {
        self.has_task.load(Acquire)
    }

    #[inline]
    pub(crate) fn set_task(&self, header: LeanArc<Header>) {
        assert!(!self.has_task());
        // SAFETY: with no task, nobody has a borrow.
        unsafe { self.header.get().write(Some(header)) };
        self.has_timed_out.store(false, Relaxed);
        self.has_task.store(true, Release);
    }

    /// # Safety
    ///
    /// Nobody may hold a borrow from [`header`](Self::header), or be about to take one.
    #[inline]
    pub(crate) unsafe fn take_task(&self) -> Option<LeanArc<Header>> {
        self.has_task.store(false, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { (*self.header.get()).take() }
    }

    #[inline]
    pub(crate) fn header(&self) -> &LeanArc<Header> {
        // SAFETY: it changes only in `take_task`, and while there is none to borrow.
        unsafe { &*self.header.get() }.as_ref().expect("the fiber has a task")
    }

    #[inline]
    pub(crate) fn state(&self) -> State {
        match self.state.load(Relaxed) {
            0 => State::Ready,
            1 => State::Woken,
            2 => State::Running,
            3 => State::Away,
            _ => State::Waiting,
        }
    }

    #[inline]
    pub(crate) fn set_state(&self, state: State) {
        self.state.store(state as u8, Relaxed);
    }

    #[inline]
    pub(crate) fn set_waiting(&self, waiting: Waiting) {
        if self.has_timed_out.load(Relaxed) {
            self.has_timed_out
                .store(waiting.cause != Cause::Timer && waiting == self.waiting(), Relaxed);
        }
        self.cause.store(waiting.cause as u8, Relaxed);
        self.subject.store(waiting.subject, Relaxed);
    }

    /// Code that only checks something at a deadline, and then waits for the same thing again, has not got
    /// what it waits for. So such a wait keeps the time of the one before.
    #[inline]
    pub(crate) fn begin_wait(&self, timed: bool, clock: u64) {
        self.set_state(State::Waiting);
        self.timed.store(timed, Relaxed);
        if self.has_timed_out.load(Relaxed) {
            self.has_timed_out.store(false, Relaxed);
        } else {
            self.since.store(clock, Relaxed);
        }
    }

    pub(crate) fn note_timeout(&self) {
        self.has_timed_out.store(true, Relaxed);
    }

    pub(crate) fn begin_absence(&self, clock: u64) {
        self.set_state(State::Away);
        self.away_since.store(clock, Relaxed);
    }

    pub(crate) fn set_thread(&self, thread: u32) {
        self.thread.store(thread, Relaxed);
    }

    pub(crate) fn waiting(&self) -> Waiting {
        use Cause::*;
        let causes = [
            Recv,
            Send,
            Descriptors,
            Timer,
            Lock,
            Futex,
            Channel,
            Future,
            Task,
            Scope,
            Token,
            Pool,
            Abandonable,
        ];
        let stored = self.cause.load(Relaxed);
        let cause = causes.into_iter().find(|&cause| cause as u8 == stored).unwrap_or(Waker);
        Waiting { cause, subject: self.subject.load(Relaxed) }
    }

    pub(crate) fn activity(&self, clock: u64) -> Activity {
        let state = self.state();
        let since = if state == State::Away { &self.away_since } else { &self.since };
        let time = Duration::from_millis(clock.saturating_sub(since.load(Relaxed)));
        match state {
            State::Ready | State::Woken => Activity::Ready,
            State::Running => Activity::Running,
            State::Away => Activity::Away { time, thread: self.thread.load(Relaxed) },
            State::Waiting => {
                Activity::Waiting { waiting: self.waiting(), timed: self.timed.load(Relaxed), time }
            }
        }
    }
}

/// A task's status at one moment. It displays as what follows the task's name in a sentence.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activity {
    Unstarted,
    Ready,
    Running,
    Away { time: Duration, thread: u32 },
    Waiting { waiting: Waiting, timed: bool, time: Duration },
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unstarted => f.write_str("has not started"),
            Self::Ready => f.write_str("is ready"),
            Self::Running => f.write_str("is running"),
            Self::Away { time, .. } => write!(
                f,
                "is running on a thread of its own, for {:.2}s so far",
                time.as_secs_f64()
            ),
            Self::Waiting { waiting, timed, time } => {
                let limit = if timed && waiting.cause != Cause::Timer { " or a timer" } else { "" };
                write!(f, "has waited {:.2}s for {waiting}{limit}", time.as_secs_f64())
            }
        }
    }
}
