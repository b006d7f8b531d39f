//! The wait-and-retry loop that turns attempts that never block into one blocking call.

use std::io;
use std::os::fd::RawFd;
use std::sync::{Mutex, TryLockError};
use std::time::Instant;

use crate::descriptor::{self, Direction, fail, failed_with};
use crate::pause;
use crate::watch::Watch;

/// One call on one descriptor, with one deadline however often it waits. It allocates nothing and
/// asks the kernel nothing until an attempt falls short.
pub(crate) struct Call {
    fd: RawFd,
    direction: Direction,
    patience: Option<Patience>,
    watch: Option<Watch>,
    timed_out: bool,
}

#[derive(Clone, Copy)]
enum Patience {
    NonBlocking,
    Until(Option<Instant>),
}

impl Call {
    pub(crate) fn new(fd: RawFd, direction: Direction) -> Self {
        Self { fd, direction, patience: None, watch: None, timed_out: false }
    }

    /// Repeats `attempt`, waiting in between, for as long as it gives `EAGAIN`. That error comes
    /// out if the descriptor is non-blocking, or once its timeout has passed.
    pub(crate) fn retry<T>(&mut self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        let mut pauses = pause::PAUSES;
        let mut has_waited = false;
        loop {
            let result = self.while_open(&mut attempt);
            if !failed_with(&result, libc::EAGAIN) || self.timed_out {
                return result;
            }
            let Patience::Until(deadline) = self.patience()? else { return result };
            // Some sockets poll as ready while the call would still block, such as a Unix one
            // that connects to a full backlog. Waiting for readiness would spin.
            let is_misleading = has_waited && descriptor::is_ready(self.fd, self.direction);
            let direction = self.direction;
            let watch = self.watch().filter(|_| !is_misleading);
            self.timed_out = !pause::until(deadline, || {
                if watch.is_none_or(|watch| watch.wait(direction).is_err()) {
                    pause::back_off(&mut pauses);
                }
            })?;
            has_waited = true;
        }
    }

    /// Repeats `step`, which is given the count so far, until `total()` bytes have moved or a step
    /// moves none. As in the kernel, an error is reported only if nothing has moved.
    pub(crate) fn move_all(
        &mut self,
        total: impl Fn() -> usize,
        mut step: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut done = self.retry(|| step(0))?;
        while done > 0 && done < total() && matches!(self.patience(), Ok(Patience::Until(_))) {
            self.watch();
            match self.retry(|| step(done)) {
                Ok(0) | Err(_) => break,
                Ok(more) => done += more,
            }
        }
        Ok(done)
    }

    /// Runs `attempt`, unless the descriptor was closed since it has been watched.
    pub(crate) fn while_open<T>(&self, attempt: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match &self.watch {
            Some(watch) => watch.while_open(attempt),
            None => attempt(),
        }
    }

    /// Has a `close` end this call, from now on.
    pub(crate) fn watch(&mut self) -> Option<&Watch> {
        if self.watch.is_none() {
            self.watch = Watch::new(self.fd, None);
        }
        self.watch.as_ref()
    }

    fn patience(&mut self) -> io::Result<Patience> {
        if let Some(patience) = self.patience {
            return Ok(patience);
        }
        let flags = descriptor::status_flags(self.fd)?;
        // Another thread has closed or replaced it since the attempt.
        if !descriptor::permits(flags, self.direction) {
            return fail(libc::EBADF);
        }
        let deadline = || pause::deadline_after(descriptor::timeout(self.fd, self.direction));
        let blocks = flags & libc::O_NONBLOCK == 0;
        Ok(*self.patience.insert(if blocks {
            Patience::Until(deadline())
        } else {
            Patience::NonBlocking
        }))
    }
}

/// Makes an attempt of a call that has no flag against blocking, by polling first.
///
/// Two workers could both see one connection or one byte, and the loser would block. So only one
/// at a time goes from the poll to the end of the call on a file; the others get `EAGAIN`.
pub(crate) fn if_ready<T>(
    fd: RawFd,
    inode: u64,
    direction: Direction,
    call: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    static TURNS: [[Mutex<()>; 2]; 251] = [const { [const { Mutex::new(()) }; 2] }; 251];
    let turn = TURNS[inode as usize % TURNS.len()][direction as usize].try_lock();
    if matches!(turn, Err(TryLockError::WouldBlock)) || !descriptor::is_ready(fd, direction) {
        return fail(libc::EAGAIN);
    }
    call()
}
