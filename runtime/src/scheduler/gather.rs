//! What a worker does between rounds: it gathers wake-ups from other threads, sockets and timers.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::mailbox::Letter;
use super::poller::Patience;
use super::worker::Worker;

/// The most switches between two looks at the poller and the timers.
const MAX_STRIDE: usize = 128;
/// Looks that are further apart than this mean that tasks compute, so every round gets one.
const SLOW: Duration = Duration::from_micros(200);

/// How often a worker that is never idle looks up from its deque. A look costs a system call, and a
/// switch a few nanoseconds, so it counts switches and fits the count to the time that they take.
#[derive(Default)]
pub(super) struct Pace {
    stride: Cell<usize>,
    switches_left: Cell<usize>,
    last_look: Cell<Option<Instant>>,
    /// The team's coarse clock then. It ends a long stride of tasks that have turned slow.
    last_tick: Cell<u64>,
}

impl Worker {
    #[inline]
    pub(super) fn read_mail(&self) {
        if self.member.mailbox.take_ring() {
            self.answer_ring();
        }
    }

    #[inline(never)]
    fn answer_ring(&self) {
        self.announce_placed();
        for letter in self.member.mailbox.take_letters() {
            match letter {
                Letter::Wake(key) => self.wake_key(key, true),
                Letter::Nudge(key) => self.wake_key(key, false),
                Letter::Forget(sock) => self.forget(sock),
            }
        }
        if self.team.is_closing() {
            self.begin_closing();
        }
        for errand in self.member.take_errands() {
            errand(self);
        }
    }

    /// After a round of `switches`, with more tasks ready: looks around if that is due.
    #[inline]
    pub(super) fn glance(&self, switches: usize) {
        match self.pace.switches_left.get().checked_sub(switches) {
            Some(left) if self.pace.last_tick.get() == self.team.clock() => {
                self.pace.switches_left.set(left);
            }
            _ => self.look(),
        }
    }

    /// Makes the end of this round look around, for a task that has used its whole turn.
    pub(super) fn look_soon(&self) {
        self.pace.switches_left.set(0);
    }

    #[inline(never)]
    fn look(&self) {
        let (now, pace) = (Instant::now(), &self.pace);
        let slow = pace.last_look.replace(Some(now)).is_some_and(|last| now > last + SLOW);
        pace.stride.set(if slow { 0 } else { (pace.stride.get() * 2 + 1).min(MAX_STRIDE) });
        self.poll_if_waited_for();
        self.fire_timers();
        self.steal();
        self.do_chores();
        self.publish();
        self.begin_stride();
    }

    fn begin_stride(&self) {
        self.team.keep_time();
        self.pace.switches_left.set(self.pace.stride.get());
        self.pace.last_tick.set(self.team.clock());
    }

    /// With no task ready: sleeps until there may be one.
    ///
    /// It is inline down to the system call, since each return after a sleep is mispredicted.
    #[inline(always)]
    pub(super) fn sleep(&self) {
        let next_theft = self.doze();
        let next_chore = self.do_chores();
        let next_timer = match &self.virtual_now {
            None => self.timers.earliest(),
            Some(now) => {
                self.skip_ahead(now);
                // That reads the mail, and may have taken the ring of the pool's last job.
                if self.try_retire() {
                    return;
                }
                None
            }
        };
        self.publish();
        if self.ready.borrow().is_empty() && self.member.mailbox.try_sleep() {
            let until = earlier(earlier(next_timer, next_chore), next_theft);
            self.poll(until.map_or(Patience::Endless, Patience::Until));
        } else if self.virtual_now.is_none() {
            // A thief may get here again and again, and never have a round that leaves tasks ready.
            self.poll_if_waited_for();
        }
        self.read_mail();
        self.fire_timers();
        self.end_doze();
        self.pace.last_look.set(None);
        self.begin_stride();
    }

    #[inline(never)]
    fn poll_if_waited_for(&self) {
        if self.recv_wait.len() + self.send_wait.len() > 0 {
            self.poll(Patience::None);
        }
    }

    #[inline(always)]
    pub(super) fn poll(&self, patience: Patience) {
        let mut poller = self.poller.borrow_mut();
        poller.wait(patience).expect("the poller and its timeout are valid");
        if !matches!(patience, Patience::None) {
            self.member.mailbox.end_sleep();
            self.team.rouse_watchdog();
        }
        self.member.polls.add(1);
        poller.events().for_each(|event| self.dispatch(poller.registry(), event));
    }

    /// Jumps virtual time to the next timer, unless something else can still happen now.
    #[cold]
    fn skip_ahead(&self, now: &Cell<Instant>) {
        // A job wakes its waiter before it stops counting, so this comes before the mail.
        if self.team.pool_jobs() > 0 {
            return self.fire_timers();
        }
        self.poll(Patience::None);
        self.read_mail();
        while self.ready.borrow().is_empty()
            && let Some(deadline) = self.timers.earliest_wanted()
        {
            now.set(now.get().max(deadline));
            self.fire_timers();
        }
    }

    #[inline(always)]
    fn fire_timers(&self) {
        if self.timers.len() > 0 {
            self.timers.expire(self.now(), |task| self.wake(task));
        }
    }
}

/// The earlier of two deadlines, where `None` is never.
#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
