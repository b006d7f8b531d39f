//! The option of virtual time: a clock that stands still while anything can happen, and otherwise jumps to
//! the next timer. A runtime that has it has one worker.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::base::Mutex;
use super::sys::{self, Sock};
use super::worker::{Worker, current};

/// The clock waits this long at most for bytes in flight, whose peer may be another machine.
const LONGEST_FLIGHT: Duration = Duration::from_secs(2);

pub(crate) struct VirtualClock {
    now: Mutex<Instant>,
    /// The sockets that tasks have used since nothing was last in flight.
    used: Mutex<BTreeSet<Sock>>,
}

impl VirtualClock {
    pub(crate) fn new() -> Self {
        Self { now: Mutex::new(Instant::now()), used: Mutex::default() }
    }

    pub(crate) fn now(&self) -> Instant {
        *self.now.lock()
    }

    /// Whether the kernel is still carrying bytes from a socket that has been used. It hurries them on.
    fn has_bytes_in_flight(&self) -> bool {
        let mut used = self.used.lock();
        used.iter().for_each(|&sock| sys::acknowledge_now(sock));
        let is_busy = used.iter().any(|&sock| sys::has_bytes_in_flight(sock));
        if !is_busy {
            used.clear();
        }
        is_busy
    }
}

/// Notes that bytes may be in flight from or to `sock`, which the clock must wait for.
#[inline]
pub(crate) fn note_used(sock: Sock) {
    #[cold]
    fn note(clock: &VirtualClock, sock: Sock) {
        clock.used.lock().insert(sock);
    }
    // SAFETY: it only adds to a set.
    unsafe {
        current::with_home(|_, shared| shared.virtual_clock.as_ref().map(|it| note(it, sock)))
    };
}

impl Worker {
    /// For a worker with no task ready.
    #[inline]
    pub(crate) fn skip_virtual_time(&self) {
        if let Some(clock) = &self.shared.virtual_clock {
            self.skip_ahead(clock);
        }
    }

    /// Jumps to the next timer, unless something else can still happen now.
    #[cold]
    fn skip_ahead(&self, clock: &VirtualClock) {
        // A pool job wakes its waiter before it stops counting, so this check comes before the mail.
        if self.shared.outside_work() > 0 {
            self.poll_now();
            return self.fire_timers();
        }
        let began = Instant::now();
        loop {
            let may_arrive = self.driver.has_waiters()
                && self.timers.len() > 0
                && began.elapsed() < LONGEST_FLIGHT;
            // On some systems an event takes a moment to reach the poller.
            let is_in_flight = may_arrive
                && (clock.has_bytes_in_flight()
                    || (sys::EVENTS_LAG && self.driver.has_ready_waiter()));
            while self.poll_now() && self.ready.is_empty() {}
            self.read_mail();
            if !is_in_flight || !self.ready.is_empty() {
                break;
            }
            self.sleep(Some(Instant::now() + Duration::from_millis(1)));
        }
        while self.ready.is_empty()
            && let Some(deadline) = self.timers.earliest_wanted()
        {
            let later = deadline.max(clock.now());
            *clock.now.lock() = later;
            self.fire_timers();
        }
    }
}
