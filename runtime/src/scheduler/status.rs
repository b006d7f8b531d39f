//! What a task is doing. Its worker writes this, and any thread may read it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::time::Duration;

use super::header::Header;
use super::roster::Tenant;

/// Off only in the benchmark that measures what the diagnostics cost.
pub(crate) const DIAGNOSTICS: bool = !cfg!(withy_no_diagnostics);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// In the ready deque, after a yield.
    Ready,
    /// In the ready deque, after a wait.
    Woken,
    Running,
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
    Channel,
    Future,
    Task,
    Scope,
    Token,
    Pool,
    Waker,
}

/// What one wait is for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiting {
    pub(crate) cause: Cause,
    /// The descriptor, how many of them, or the task's id.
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
            Cause::Channel => f.write_str("a channel"),
            Cause::Future => f.write_str("a future"),
            Cause::Task => write!(f, "task {}", self.subject),
            Cause::Scope => f.write_str("the tasks of a scope"),
            Cause::Token => f.write_str("a token"),
            Cause::Pool => f.write_str("the blocking pool"),
            Cause::Waker => f.write_str("a waker"),
        }
    }
}

/// The fields have one writer, so they cost what plain ones do. A reader on another thread may see
/// parts of two waits, which only mislabels a line of a dump.
#[derive(Default)]
pub(crate) struct Status {
    pub(super) tenant: Tenant,
    state: AtomicU8,
    cause: AtomicU8,
    timed: AtomicBool,
    subject: AtomicU64,
    since: AtomicU64,
}

impl Status {
    #[inline(always)]
    pub(crate) fn state(&self) -> State {
        match self.state.load(Relaxed) {
            0 => State::Ready,
            1 => State::Woken,
            2 => State::Running,
            _ => State::Waiting,
        }
    }

    #[inline(always)]
    pub(super) fn set_state(&self, state: State) {
        self.state.store(state as u8, Relaxed);
    }

    /// `clock` is the team's.
    #[inline(always)]
    pub(super) fn begin_wait(&self, waiting: Waiting, timed: bool, clock: u64) {
        self.set_state(State::Waiting);
        if DIAGNOSTICS {
            self.cause.store(waiting.cause as u8, Relaxed);
            self.subject.store(waiting.subject, Relaxed);
            self.timed.store(timed, Relaxed);
            self.since.store(clock, Relaxed);
        }
    }

    pub(super) fn waiting(&self) -> Waiting {
        use Cause::*;
        let causes =
            [Recv, Send, Descriptors, Timer, Lock, Channel, Future, Task, Scope, Token, Pool];
        let stored = self.cause.load(Relaxed);
        let cause = causes.into_iter().find(|&cause| cause as u8 == stored).unwrap_or(Waker);
        Waiting { cause, subject: self.subject.load(Relaxed) }
    }

    pub(crate) fn activity(&self, clock: u64) -> Activity {
        match self.state() {
            State::Ready | State::Woken => Activity::Ready,
            State::Running => Activity::Running,
            State::Waiting => Activity::Waiting {
                waiting: self.waiting(),
                timed: self.timed.load(Relaxed),
                time: Duration::from_millis(clock.saturating_sub(self.since.load(Relaxed))),
            },
        }
    }

    #[inline(always)]
    pub(crate) fn header(&self) -> &Arc<Header> {
        self.tenant.header()
    }
}

/// A task's status at one moment. It displays as what follows the task's name in a sentence.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Activity {
    Unstarted,
    Ready,
    Running,
    Waiting { waiting: Waiting, timed: bool, time: Duration },
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Unstarted => f.write_str("has not started"),
            Self::Ready => f.write_str("is ready"),
            Self::Running => f.write_str("is running"),
            Self::Waiting { waiting, timed, time } => {
                let limit = if timed && waiting.cause != Cause::Timer { " or a timer" } else { "" };
                write!(f, "has waited {:.2}s for {waiting}{limit}", time.as_secs_f64())
            }
        }
    }
}
