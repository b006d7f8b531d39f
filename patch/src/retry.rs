//! The wait-and-retry loop that turns attempts that never block into one blocking call.

use std::io;
use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use withy_runtime::internal::{self, Backoff, Registration};
use withy_runtime::{shield, time};

use crate::descriptor::{self, Direction, fail, failed_with};
use crate::pause::ON_TRUST;
use crate::set::WaitSet;
use crate::{cancel, pause};

/// One call on one descriptor, with one deadline however often it waits. It asks the kernel nothing
/// until an attempt falls short.
///
/// It is in the runtime's table of descriptors from before its first attempt. So wherever it is
/// suspended, a close ends it with `EBADF`, and it never meets the next file with that number.
pub(crate) struct Call {
    fd: RawFd,
    direction: Direction,
    /// `None` only for a non-blocking write, which is never suspended.
    registration: Option<Registration>,
    /// The other descriptor of a copy, whose close ends the call too.
    partner: Option<Registration>,
    partner_fd: RawFd,
    waiting: Option<Waiting>,
    /// Whether the descriptor polls as ready once an attempt would succeed.
    is_announced: bool,
    /// Whether the descriptor is a socket that may be kept armed, for the next receive.
    may_stay_armed: bool,
    /// When it began to wait *on trust*: without asking for the socket's timeout, or arming it.
    trusted_since: Option<Instant>,
    timed_out: bool,
    /// Asked at a cancel: whether this is one of std's calls that must not fail.
    must_finish: fn(RawFd) -> bool,
    /// It was cancelled, and goes on all the same.
    is_finishing: bool,
}

#[derive(Clone, Copy)]
enum Waiting {
    Never,
    Until(Option<Instant>),
}

impl Call {
    pub(crate) fn new(fd: RawFd, direction: Direction) -> io::Result<Self> {
        // The table must not grow for a number that is not open, nor for what a signal handler may do.
        let never_waits = !internal::has_entry(fd)
            && descriptor::status_flags(fd)? & libc::O_NONBLOCK != 0
            && direction == Direction::Send;
        Ok(Self {
            fd,
            direction,
            registration: if never_waits { None } else { Some(descriptor::register(fd)?) },
            partner: None,
            partner_fd: -1,
            waiting: never_waits.then_some(Waiting::Never),
            is_announced: true,
            may_stay_armed: false,
            trusted_since: None,
            timed_out: false,
            must_finish: |_| false,
            is_finishing: false,
        })
    }

    /// For one end of a copy.
    pub(crate) fn with_partner(fd: RawFd, direction: Direction, other: RawFd) -> io::Result<Self> {
        let partner = Some(descriptor::register(other)?);
        let registration = Some(descriptor::register(fd)?);
        Ok(Self { registration, partner, partner_fd: other, ..Self::new(fd, direction)? })
    }

    /// Makes the call look at intervals, for something that its descriptor does not announce.
    pub(crate) fn unannounced(self) -> Self {
        Self { is_announced: false, ..self }
    }

    /// Makes the call outlast a cancel, if `must_finish` then says so of its descriptor.
    pub(crate) fn finishing_if(self, must_finish: fn(RawFd) -> bool) -> Self {
        Self { must_finish, ..self }
    }

    /// Makes the call a non-blocking one, whatever the descriptor's mode.
    pub(crate) fn never_wait(&mut self) {
        self.waiting = Some(Waiting::Never);
    }

    /// Yields if the task has had its turn, and the descriptor `is_pollable`. A regular file is not: a
    /// logger writes to one under its lock, and no call on it could ever wait.
    pub(crate) fn be_fair(&mut self, is_pollable: impl FnOnce() -> bool) -> io::Result<()> {
        let direction = self.direction;
        let mut blocks = || matches!(self.waiting(), Ok(Waiting::Until(_)));
        let is_over = pause::is_turn_over(|| direction == Direction::Recv && blocks())
            // A signal handler may make a non-blocking write.
            && (direction == Direction::Recv || blocks());
        if is_over && is_pollable() { self.end_turn() } else { Ok(()) }
    }

    pub(crate) fn end_turn(&mut self) -> io::Result<()> {
        self.suspend(|_| pause::end_turn())
    }

    /// Every suspension of the call goes through here, so that no cancel fails it and leaves its streams open.
    fn suspend(&mut self, wait: impl FnOnce(&Self) -> io::Result<()>) -> io::Result<()> {
        if self.is_finishing {
            return shield(|| wait(self));
        }
        let waited = wait(self);
        if cancel::is_cancel(&waited) {
            self.is_finishing = (self.must_finish)(self.fd);
            if self.is_finishing {
                return Ok(());
            }
            self.registration.iter().for_each(|it| cancel::sever(self.fd, it));
            self.partner.iter().for_each(|it| cancel::sever(self.partner_fd, it));
        }
        waited
    }

    /// Repeats `attempt`, waiting in between, for as long as it gives `EAGAIN`. That error comes
    /// out if the descriptor is non-blocking, or once its timeout has passed.
    pub(crate) fn retry<T>(&mut self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let (mut pauses, mut edges, mut has_waited) = (pause::PAUSES, None, false);
        loop {
            let result = self.attempt(&mut attempt);
            if !failed_with(&result, libc::EAGAIN) || self.timed_out {
                return result;
            }
            if self.wait_on_trust()? {
                continue;
            }
            let Waiting::Until(deadline) = self.waiting()? else { return result };
            let is_patient = |now: &Instant| deadline.is_none_or(|it| it > *now + ON_TRUST);
            let began = self.may_stay_armed.then(time::now).filter(is_patient);
            self.suspend(|call| call.wait(has_waited, deadline, &mut pauses, &mut edges))?;
            if let (Some(registration), Some(began)) = (&self.registration, began) {
                // A wait on trust that runs out costs a wake for nothing.
                let is_slow = time::now() >= self.trusted_since.unwrap_or(began) + ON_TRUST;
                internal::keep_armed(registration, is_slow);
            }
            (self.timed_out, has_waited) = (pause::has_passed(deadline), true);
        }
    }

    /// [`retry`](Self::retry), for a receive on a socket. If it `expects_reply`, it waits first, which
    /// saves the attempt that would find nothing.
    pub(crate) fn receive<T>(
        mut self,
        expects_reply: bool,
        attempt: impl FnMut() -> io::Result<T>,
    ) -> io::Result<T> {
        self.may_stay_armed = true;
        if expects_reply {
            self.wait_on_trust()?;
        }
        self.retry(attempt)
    }

    /// Waits, once in a call, where an earlier receive has left the socket in the poller and found no
    /// short timeout. That saves three system calls. It says whether it did.
    fn wait_on_trust(&mut self) -> io::Result<bool> {
        let is_first =
            self.may_stay_armed && self.waiting.is_none() && self.trusted_since.is_none();
        // The mode is asked each time: the caller of a non-blocking receive may hold a thread lock.
        let can_trust = |it: &&Registration| {
            is_first && it.can_resume() && descriptor::blocks(self.fd, Direction::Recv)
        };
        if self.registration.as_ref().filter(can_trust).is_none() {
            return Ok(false);
        }
        let until = *self.trusted_since.insert(time::now()) + ON_TRUST;
        self.suspend(|call| {
            call.registration.iter().try_for_each(|it| pause::wait_on_trust(it, until))
        })?;
        Ok(true)
    }

    /// Repeats `step`, which is given the count so far, until `total()` bytes have moved or a step
    /// moves none.
    ///
    /// Once some have moved, the kernel leaves an error for the next call, and so `step` should look for one
    /// first. If the connection breaks between that look and the step, the step uses the error up. This then
    /// reports it in place of the count, since no later call would.
    pub(crate) fn move_all(
        &mut self,
        total: impl Fn() -> usize,
        mut step: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut done = self.retry(|| step(0))?;
        while done > 0 && done < total() && matches!(self.waiting(), Ok(Waiting::Until(_))) {
            match self.retry(|| step(done)) {
                result if descriptor::has_broken(&result) => return result,
                Ok(0) | Err(_) => break,
                Ok(more) => done += more,
            }
        }
        Ok(done)
    }

    /// Sleeps for the next of `pauses`, or until a close.
    pub(crate) fn back_off(&mut self, pauses: &mut Backoff) -> io::Result<()> {
        self.suspend(|call| {
            pause::wait(None, call.registration.iter().chain(&call.partner), None, pauses)
        })
    }

    fn attempt<T>(&self, attempt: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.direction == Direction::Send {
            internal::note_send(self.fd);
        }
        let result = self.while_open(attempt);
        // `read` and `write` try every descriptor as a socket first. A call on a regular file spends no budget.
        if !failed_with(&result, libc::ENOTSOCK) {
            internal::count_call();
        }
        result
    }

    /// Runs `f`, which must not wait, unless a close has come. It holds off a close meanwhile.
    fn while_open<T>(&self, f: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        fn guard<T>(it: &Option<Registration>, f: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
            match it {
                Some(it) => it.while_open(f).unwrap_or_else(|| fail(libc::EBADF)),
                None => f(),
            }
        }
        guard(&self.registration, || guard(&self.partner, f))
    }

    fn wait(
        &self,
        has_waited: bool,
        deadline: Option<Instant>,
        pauses: &mut Backoff,
        edges: &mut Option<WaitSet>,
    ) -> io::Result<()> {
        let events = descriptor::poll_events(self.direction);
        // An attempt can fall short although the descriptor polls as ready. A wait for that would spin.
        match if has_waited { descriptor::events_now(self.fd, events) } else { 0 } {
            0 if self.is_announced => {
                let ready = self.registration.as_ref().map(|it| (it, self.direction));
                pause::wait(ready, &self.partner, deadline, pauses)
            }
            // A socket whose error queue is not empty always polls as ready, so this waits for an edge.
            libc::POLLERR if self.partner.is_none() => edges
                .get_or_insert_with(|| WaitSet::new([(self.fd, events)]))
                .wait(deadline, pauses),
            // As for a Unix socket that connects to a full backlog, no event will come.
            _ => pause::wait(None, self.registration.iter().chain(&self.partner), deadline, pauses),
        }
    }

    fn waiting(&mut self) -> io::Result<Waiting> {
        let ask = || {
            let flags = descriptor::status_flags(self.fd)?;
            // It has been closed or replaced since the attempt, by a call that has no hook.
            if !descriptor::permits(flags, self.direction) {
                return fail(libc::EBADF);
            }
            let deadline = || {
                let timeout = descriptor::timeout(self.fd, self.direction)?;
                self.trusted_since.unwrap_or_else(time::now).checked_add(timeout)
            };
            Ok(if flags & libc::O_NONBLOCK == 0 {
                Waiting::Until(deadline())
            } else {
                Waiting::Never
            })
        };
        let waiting = self.waiting.map_or_else(|| self.while_open(ask), Ok)?;
        Ok(*self.waiting.insert(waiting))
    }
}

/// Makes an attempt of a call that has no flag against blocking, by polling first.
///
/// Two workers could both see one connection or one byte, and the loser would block. So only one at a time
/// goes from the poll to the end of the call on a `file`, and the others get `EAGAIN`. A real thread may still
/// win, and the call then blocks. So a call never waits for one on another file that has its place in the table.
pub(crate) fn if_ready<T>(
    fd: RawFd,
    file: u64,
    direction: Direction,
    call: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    if_free(file, direction, || {
        if descriptor::is_ready(fd, direction) { call() } else { fail(libc::EAGAIN) }
    })
}

/// Makes `call`, unless another is under way on that file in that direction.
pub(crate) fn if_free<T>(
    file: u64,
    direction: Direction,
    call: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    /// The files that a call is under way on, or zeros.
    static BUSY: [[AtomicU64; 2]; 251] = [const { [const { AtomicU64::new(0) }; 2] }; 251];
    let place = &BUSY[file as usize % BUSY.len()][direction as usize];
    let taken = place.compare_exchange(0, file, Acquire, Relaxed);
    let result = if taken == Err(file) { fail(libc::EAGAIN) } else { call() };
    if taken.is_ok() {
        place.store(0, Release);
    }
    result
}
