//! Waiting on many descriptors, for any of `poll`'s events.
//!
//! The descriptors go into an epoll instance of the call's own, and the task waits for that one. So
//! urgent data and hang-ups wake it too. The usual call, for one descriptor in one direction, first waits for
//! that as a `read` or a `write` would, which saves six system calls.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;
use std::ffi::c_short;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Instant;

use libc::epoll_event;
use withy_runtime::internal::{self, Backoff, Registration};
use withy_runtime::time;

use crate::descriptor::{self, Direction, check, failed_with};
use crate::pause::ON_TRUST;
use crate::{cancel, pause};

pub(crate) struct WaitSet {
    interests: BTreeMap<RawFd, c_short>,
    /// Those of them that were open.
    registrations: BTreeMap<RawFd, Registration>,
    /// Made at the first wait, and `None` if that fails, as when the process has no descriptor to spare.
    /// Its registration comes first, to be dropped before it closes.
    epoll: OnceCell<Option<(Registration, OwnedFd)>>,
    /// When the wait for a single descriptor began, and whether it has had an exact one.
    began: OnceCell<Instant>,
    has_waited: Cell<bool>,
}

impl WaitSet {
    /// As in `poll`, a number may repeat, and a negative one is skipped.
    pub(crate) fn new(asked: impl IntoIterator<Item = (RawFd, c_short)>) -> Self {
        let mut interests = BTreeMap::new();
        for (fd, events) in asked.into_iter().filter(|&(fd, _)| fd >= 0) {
            *interests.entry(fd).or_default() |= events;
        }
        let register = |&fd| Some((fd, descriptor::register(fd).ok()?));
        let registrations = interests.keys().filter_map(register).collect();
        Self {
            interests,
            registrations,
            epoll: OnceCell::new(),
            began: OnceCell::new(),
            has_waited: Cell::new(false),
        }
    }

    /// Waits until something may have changed, or `deadline`. It fails if the task is cancelled.
    pub(crate) fn wait(&self, deadline: Option<Instant>, pauses: &mut Backoff) -> io::Result<()> {
        // A second such wait could spin, on a hang-up that the caller ignores.
        if let Some(only) = self.only_one().filter(|_| !self.has_waited.get()) {
            return self.wait_for_one(only, deadline, pauses);
        }
        let epoll = self.epoll.get_or_init(|| {
            let epoll = new_epoll(&self.interests).ok()?;
            Some((descriptor::register(epoll.as_raw_fd()).ok()?, epoll))
        });
        let ready = epoll.as_ref().map(|(registration, _)| (registration, Direction::Recv));
        pause::wait(ready, self.registrations.values(), deadline, pauses)?;
        epoll.iter().for_each(|(_, epoll)| drain(epoll));
        Ok(())
    }

    fn only_one(&self) -> Option<(RawFd, &Registration, Direction)> {
        let (fd, events) =
            self.interests.first_key_value().filter(|_| self.interests.len() == 1)?;
        let direction = match events & !(libc::POLLERR | libc::POLLHUP) {
            libc::POLLIN => Direction::Recv,
            libc::POLLOUT => Direction::Send,
            _ => return None,
        };
        Some((*fd, self.registrations.get(fd)?, direction))
    }

    fn wait_for_one(
        &self,
        (fd, it, direction): (RawFd, &Registration, Direction),
        deadline: Option<Instant>,
        pauses: &mut Backoff,
    ) -> io::Result<()> {
        let (is_first, is_input) = (self.began.get().is_none(), direction == Direction::Recv);
        let end_of_trust = *self.began.get_or_init(time::now) + ON_TRUST;
        if is_first && is_input && it.can_resume() {
            return pause::wait_on_trust(
                it,
                deadline.map_or(end_of_trust, |it| it.min(end_of_trust)),
            );
        }
        self.has_waited.set(true);
        pause::wait(Some((it, direction)), [], deadline, pauses)?;
        let can_keep = || descriptor::is_socket(fd) && descriptor::timeout(fd, direction).is_none();
        if is_input && it.while_open(can_keep) == Some(true) {
            internal::keep_armed(it, time::now() >= end_of_trust);
        }
        Ok(())
    }

    /// For a call that a cancel has failed. Beside other descriptors, a socket pair of the process's own is
    /// how an event loop is woken, and carries no reply.
    pub(crate) fn sever(&self) {
        let is_waker = |fd| self.registrations.len() > 1 && descriptor::is_own_pair(fd);
        let streams = self.registrations.iter().filter(|&(&fd, _)| !is_waker(fd));
        streams.for_each(|(&fd, it)| cancel::sever(fd, it));
    }

    /// The numbers that have been closed since the set was made.
    pub(crate) fn closed(&self) -> Vec<RawFd> {
        self.registrations.iter().filter(|(_, it)| it.is_closed()).map(|(&fd, _)| fd).collect()
    }
}

fn new_epoll(interests: &BTreeMap<RawFd, c_short>) -> io::Result<OwnedFd> {
    // SAFETY: no memory is passed, and the result is a new descriptor.
    let epoll =
        unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))? as RawFd) };
    for (&fd, &events) in interests {
        // epoll's bits are poll's. Edges only: a hang-up that `select` ignores must not spin.
        let mut event =
            epoll_event { events: u32::from(events as u16) | libc::EPOLLET as u32, u64: 0 };
        // SAFETY: the call reads one event.
        let added = check(unsafe {
            libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event)
        });
        // epoll refuses regular files, whose readiness never changes.
        if !failed_with(&added, libc::EPERM) {
            added?;
        }
    }
    Ok(epoll)
}

/// Takes some of the edges that have come. Any that are left end the next wait at once.
fn drain(epoll: &OwnedFd) {
    let mut events = [epoll_event { events: 0, u64: 0 }; 32];
    // SAFETY: the call writes no more events than there is room for.
    unsafe { libc::epoll_wait(epoll.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, 0) };
}
