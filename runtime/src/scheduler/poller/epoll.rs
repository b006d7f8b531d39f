//! Waiting with `epoll_wait` on `polling`'s descriptor: one system call for each wait.
//!
//! `polling`'s `notify` and timeouts work only with its own `wait`, so there is an eventfd and a
//! timerfd here. Both are edge-triggered, and so never need reading.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, Timespec, eventfd};
use rustix::io::Errno;
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::{Event, Interest, Patience};
use crate::scheduler::mailbox::Bell;
use crate::scheduler::parker::time_left;

/// The keys from here up are no socket's. `polling` has the last.
const ALARM: u64 = u64::MAX - 2;
const BELL: u64 = u64::MAX - 1;

/// What a read may stop short of, apart from the hang-ups and errors that are always reported.
const STOPS: EventFlags = EventFlags::RDHUP.union(EventFlags::PRI);

/// The side of a poller that any thread may use.
pub(crate) struct Registry {
    pub(super) poller: polling::Poller,
    bell: OwnedFd,
}

impl Registry {
    pub(super) fn insert(
        &self,
        sock: BorrowedFd<'_>,
        key: usize,
        to: Interest,
        edge: bool,
    ) -> io::Result<()> {
        let flags = if edge { flags(to) | EventFlags::ET | STOPS } else { flags(to) };
        Ok(epoll::add(&self.poller, sock, EventData::new_u64(key as u64), flags)?)
    }

    pub(super) fn update(&self, sock: BorrowedFd<'_>, key: usize, to: Interest) -> io::Result<()> {
        Ok(epoll::modify(&self.poller, sock, EventData::new_u64(key as u64), flags(to))?)
    }
}

/// `polling` would add `EPOLLPRI`. A peer's urgent byte sets that until the next read, and would make
/// a task that only peeks or waits spin on a level-triggered socket.
fn flags(interest: Interest) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, interest.recv);
    flags.set(EventFlags::OUT, interest.send);
    flags
}

impl Bell for Registry {
    fn sound(&self) {
        // It fails only once the count reaches 2^64.
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

pub(crate) struct Poller {
    registry: Arc<Registry>,
    events: Vec<epoll::Event>,
    alarm: OwnedFd,
    /// A timeout on `epoll_wait` starts a kernel timer each time. This moves only to an earlier time.
    alarm_at: Option<Instant>,
}

#[allow(unsafe_code)]
// SAFETY: an event's data is a union with a pointer, and is only ever used as a number.
unsafe impl Send for Poller {}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let poller = polling::Poller::new()?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let alarm = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        for (source, key) in [(&bell, BELL), (&alarm, ALARM)] {
            epoll::add(&poller, source, EventData::new_u64(key), EventFlags::IN | EventFlags::ET)?;
        }
        let registry = Arc::new(Registry { poller, bell });
        Ok(Self { registry, events: Vec::with_capacity(1024), alarm, alarm_at: None })
    }

    #[inline]
    pub(in crate::scheduler) fn registry(&self) -> &Arc<Registry> {
        &self.registry
    }

    #[inline(always)]
    pub(in crate::scheduler) fn wait(&mut self, patience: Patience) -> io::Result<()> {
        if let Patience::Until(deadline) = patience
            && self.alarm_at.is_none_or(|alarm_at| deadline < alarm_at)
        {
            self.set_alarm(deadline)?;
        }
        let timeout = matches!(patience, Patience::None).then(Timespec::default);
        self.events.clear();
        match epoll::wait(&self.registry.poller, spare_capacity(&mut self.events), timeout.as_ref())
        {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if self.alarm_at.is_some() && self.events.iter().any(|event| event.data.u64() == ALARM) {
            self.alarm_at = None;
        }
        Ok(())
    }

    #[cold]
    fn set_alarm(&mut self, deadline: Instant) -> io::Result<()> {
        // Zero would switch it off.
        let left = time_left(deadline).max(Duration::from_nanos(1));
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&self.alarm, TimerfdTimerFlags::empty(), &once)?;
        self.alarm_at = Some(deadline);
        Ok(())
    }

    #[inline]
    pub(in crate::scheduler) fn events(&self) -> impl Iterator<Item = Event> {
        self.events.iter().filter(|event| event.data.u64() < ALARM).map(|event| {
            let (flags, trouble) = (event.flags, EventFlags::HUP | EventFlags::ERR);
            let recv = flags.intersects(EventFlags::IN | STOPS | trouble);
            let send = flags.intersects(EventFlags::OUT | trouble);
            let only_data = !flags.intersects(STOPS | trouble);
            Event { key: event.data.u64() as usize, ready: Interest { recv, send }, only_data }
        })
    }
}
