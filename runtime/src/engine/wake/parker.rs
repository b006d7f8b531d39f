//! How a plain thread waits: on a futex, or in poll(2) beside a notifier.
//!
//! The thread sets a bit that says how it is about to sleep, and a signaller sets `SIGNALLED`. Both
//! change one word, so either the thread sees the signal, or the signaller sees that it must end a sleep.

use std::io;
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

use crate::engine::base::atomic::AtomicU32;
use crate::engine::base::atomic::Ordering::{AcqRel, Acquire};
use crate::engine::base::{Mutex, earlier, time_left};
use crate::engine::sys::{self, Direction, Notifier, Sock, futex_wait, futex_wake};

/// A wake or a nudge has come, so the next wait ends at once.
const SIGNALLED: u32 = 1;
/// A wake has come since the last `take_wake`.
const WOKEN: u32 = 2;
const ON_FUTEX: u32 = 4;
const IN_POLL: u32 = 8;

/// How often a thread that cannot be signalled looks for itself.
const RECHECK: Duration = Duration::from_millis(5);

/// Only its own thread parks on it. As a waker, it gives wakes.
#[derive(Default)]
pub(crate) struct Parker {
    state: AtomicU32,
    /// There while the thread is in poll(2).
    notifier: Mutex<Option<Notifier>>,
    /// It lasts for one call, so wakers from earlier calls do not reach it.
    is_temporary: bool,
}

impl Parker {
    pub(crate) fn temporary() -> Self {
        Self { is_temporary: true, ..Self::default() }
    }

    pub(crate) fn nudge(&self) {
        self.signal(SIGNALLED);
    }

    fn signal(&self, bits: u32) {
        match self.state.fetch_or(bits, AcqRel) & !WOKEN {
            ON_FUTEX => futex_wake(&self.state),
            IN_POLL => self.notifier.lock().iter().for_each(Notifier::notify),
            _ => {}
        }
    }

    /// Whether `park` would return at once.
    pub(crate) fn is_signalled(&self) -> bool {
        self.state.load(Acquire) & SIGNALLED != 0
    }

    /// This also uses up a nudge, so after `true` the caller must look again before it waits.
    pub(crate) fn take_wake(&self) -> bool {
        self.state.load(Acquire) & WOKEN != 0 && self.state.swap(0, AcqRel) != 0
    }

    /// The longest that a wait with this deadline may take.
    fn limit(&self, deadline: Option<Instant>) -> Option<Duration> {
        earlier(deadline, self.is_temporary.then(|| Instant::now() + RECHECK)).map(time_left)
    }

    pub(crate) fn park(&self, deadline: Option<Instant>) {
        let before = self.state.fetch_or(ON_FUTEX, AcqRel);
        if before & SIGNALLED == 0 {
            futex_wait(&self.state, before | ON_FUTEX, self.limit(deadline));
        }
        self.state.fetch_and(WOKEN, AcqRel);
    }

    /// Parks until one of `socks` is ready, too.
    pub(crate) fn park_on(
        &self,
        socks: impl Iterator<Item = (Sock, Direction)>,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        // A notifier for each wait leaves no descriptor with the thread.
        let Ok(notifier) = Notifier::new() else {
            return sys::poll(
                socks,
                earlier(deadline, Some(Instant::now() + RECHECK)).map(time_left),
            )
            .map(drop);
        };
        let all = socks.chain([(notifier.sock(), Direction::Recv)]);
        *self.notifier.lock() = Some(notifier);
        let is_signalled = self.state.fetch_or(IN_POLL, AcqRel) & SIGNALLED != 0;
        let result = if is_signalled { Ok(None) } else { sys::poll(all, self.limit(deadline)) };
        self.state.fetch_and(WOKEN, AcqRel);
        *self.notifier.lock() = None;
        result.map(drop)
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.signal(SIGNALLED | WOKEN);
    }
}

/// A parker as a waker that gives nudges.
#[derive(Default)]
pub(crate) struct Nudger(pub(crate) Arc<Parker>);

impl Wake for Nudger {
    fn wake(self: Arc<Self>) {
        self.0.nudge();
    }
}
