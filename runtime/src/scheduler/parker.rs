//! How a plain thread waits: on a condition variable, or in poll(2) beside a bell.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, PoisonError};
use std::task::Wake;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::gather::earlier;
use super::sockets::Direction;
use crate::primitives::{Condvar, Mutex, lock};

/// How often a thread that cannot be signalled looks for itself.
const NAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(crate) struct Parker {
    state: Mutex<State>,
    condvar: Condvar,
    /// It lasts for one call, so wakers from earlier calls do not reach it.
    stand_in: bool,
}

#[derive(Default)]
struct State {
    /// A wake or a nudge has come, so the next wait ends at once.
    signalled: bool,
    woken: bool,
    parked: bool,
    /// There while the thread is in poll(2). A write ends that.
    bell: Option<Arc<OwnedFd>>,
}

impl Parker {
    pub(super) fn stand_in() -> Self {
        Self { stand_in: true, ..Self::default() }
    }

    pub(super) fn signal(&self, is_wake: bool) {
        let mut state = lock(&self.state);
        state.woken |= is_wake;
        state.signalled = true;
        if let Some(bell) = state.bell.take() {
            // It is empty, and its reader is open while the lock is held, so this cannot fail.
            let _ = rustix::io::write(&bell, &1_u64.to_ne_bytes());
        } else if state.parked {
            drop(state);
            self.condvar.notify_one();
        }
    }

    pub(super) fn take_wake(&self) -> bool {
        let mut state = lock(&self.state);
        // The caller returns on true, and looks at its latches before it next waits.
        state.signalled &= !state.woken;
        std::mem::take(&mut state.woken)
    }

    /// When a wait with this deadline must end.
    fn limit(&self, deadline: Option<Instant>) -> Option<Instant> {
        earlier(deadline, self.stand_in.then(|| Instant::now() + NAP))
    }

    pub(super) fn park(&self, deadline: Option<Instant>) {
        let deadline = self.limit(deadline);
        let mut state = lock(&self.state);
        if !state.signalled {
            state.parked = true;
            state = match deadline.map(time_left) {
                None => self.condvar.wait(state).unwrap_or_else(PoisonError::into_inner),
                Some(left) => {
                    self.condvar.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        (state.signalled, state.parked) = (false, false);
    }

    /// Parks until one of `socks` is ready, too.
    pub(super) fn park_on(
        &self,
        socks: &[(BorrowedFd<'_>, Direction)],
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        #[cfg(all(test, withy_loom))]
        let poll = super::models::poll_by_turns;
        // A bell for each wait leaves no descriptor with the thread. With none to be had, it naps.
        let Ok((heard, bell)) = new_bell() else {
            return poll(socks, earlier(deadline, Some(Instant::now() + NAP))).map(drop);
        };
        let mut state = lock(&self.state);
        let mut result = Ok(());
        if !state.signalled {
            state.bell = Some(bell);
            drop(state);
            let all = [socks, &[(heard.as_fd(), Direction::Recv)]].concat();
            result = poll(&all, self.limit(deadline)).map(drop);
            state = lock(&self.state);
        }
        (state.signalled, state.bell) = (false, None);
        result
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.signal(true);
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.signal(true);
    }
}

/// The end to poll and the end to write to.
#[cfg(target_os = "linux")]
fn new_bell() -> io::Result<(Arc<OwnedFd>, Arc<OwnedFd>)> {
    let counter = Arc::new(rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC)?);
    Ok((counter.clone(), counter))
}

#[cfg(not(target_os = "linux"))]
fn new_bell() -> io::Result<(Arc<OwnedFd>, Arc<OwnedFd>)> {
    let (reader, writer) = io::pipe()?;
    Ok((Arc::new(reader.into()), Arc::new(writer.into())))
}

/// Blocks the thread until one of `socks` is ready, and gives the first that is. It may return early.
pub(crate) fn poll(
    socks: &[(BorrowedFd<'_>, Direction)],
    deadline: Option<Instant>,
) -> io::Result<Option<usize>> {
    let flags = |direction| match direction {
        Direction::Recv => PollFlags::IN,
        Direction::Send => PollFlags::OUT,
    };
    let mut fds: Vec<_> =
        socks.iter().map(|&(sock, way)| PollFd::from_borrowed_fd(sock, flags(way))).collect();
    let timeout = deadline.and_then(|deadline| Timespec::try_from(time_left(deadline)).ok());
    match rustix::event::poll(&mut fds, timeout.as_ref()) {
        Ok(_) | Err(Errno::INTR) => Ok(fds.iter().position(|fd| !fd.revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}

/// The time until `deadline`, cut to what every system call takes. Waking early does no harm.
pub(super) fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).min(Duration::from_secs(24 * 60 * 60))
}
