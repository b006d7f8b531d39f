//! Waiting on many descriptors, for any of `poll`'s events.
//!
//! The descriptors go into an epoll instance of the call's own, and the task waits for that one. So
//! urgent data and hang-ups wake it too, and a close has nothing to take out of the worker's poller.

use std::collections::BTreeMap;
use std::ffi::c_short;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use libc::epoll_event;
use withy_runtime::CancelToken;
use withy_runtime::internal::Backoff;
use withy_runtime::io::Wait;

use crate::descriptor::{check, failed_with};
use crate::pause;
use crate::watch::Watch;

pub(crate) struct WaitSet {
    /// `None` if the descriptors cannot all be watched, as when the process has none to spare.
    epoll: Option<OwnedFd>,
    watches: Vec<Watch>,
    /// Cancelled when one of them is closed.
    alarm: Arc<CancelToken>,
}

impl WaitSet {
    /// As in `poll`, a number may repeat, and a negative one is skipped.
    pub(crate) fn new(interests: Vec<(RawFd, c_short)>) -> Self {
        let mut merged = BTreeMap::new();
        for (fd, events) in interests.into_iter().filter(|&(fd, _)| fd >= 0) {
            *merged.entry(fd).or_default() |= events;
        }
        let alarm = Arc::new(CancelToken::new());
        let watches: Vec<_> =
            merged.keys().filter_map(|&fd| Watch::new(fd, Some(alarm.clone()))).collect();
        let epoll = (watches.len() == merged.len()).then(|| register(merged).ok()).flatten();
        Self { epoll, watches, alarm }
    }

    /// Waits until something may have changed. A cancel cuts it short.
    pub(crate) fn wait(&self, pauses: &mut Backoff) {
        self.alarm.run(|| match &self.epoll {
            Some(epoll) if withy_runtime::io::wait(Wait::Recv(epoll.as_fd())).is_ok() => {
                drain(epoll)
            }
            _ => pause::back_off(pauses),
        });
    }

    pub(crate) fn closed(&self) -> Vec<RawFd> {
        self.watches.iter().filter_map(Watch::closed_number).collect()
    }
}

fn register(interests: BTreeMap<RawFd, c_short>) -> io::Result<OwnedFd> {
    // SAFETY: no memory is passed, and the result is a new descriptor.
    let epoll =
        unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))? as RawFd) };
    for (fd, events) in interests {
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
