//! The poller on Linux: `polling`'s epoll instance, used through epoll's own calls.
//!
//! `polling`'s `wait` makes two to four more system calls, and its `add` cannot ask for `EPOLLRDHUP` or
//! leave out `EPOLLPRI`, with which a peer's urgent byte would make a waiter spin. So it never hears of
//! these sockets: they are added, changed and deleted here alone. Its `notify` and timeouts work only
//! with its `wait`, so there is an eventfd and a timerfd too. Both are edge-triggered, and never read.

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{DupFlags, Errno};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::descriptor::Notifier;
use crate::engine::sys::readiness::{Event, Interest, Sock, Timeout};

/// No socket has one of these keys. `polling` keeps `u64::MAX` for itself.
const TIMER: u64 = u64::MAX - 2;
const NOTIFIER: u64 = u64::MAX - 1;

/// A peer's shutdown and urgent data, at which a read may stop although the socket is still ready.
const STOPS: EventFlags = EventFlags::RDHUP.union(EventFlags::PRI);

/// A set of sockets, which any thread may change.
pub(crate) struct Poller {
    epoll: polling::Poller,
    notifier: Notifier,
    timer: OwnedFd,
}

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        let timer = time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let this = Self { epoll: polling::Poller::new()?, notifier: Notifier::new()?, timer };
        this.add_own_to(&this.epoll).map(|()| this)
    }

    fn add_own_to(&self, epoll: impl AsFd) -> io::Result<()> {
        for (source, key) in [(self.notifier.sock().as_fd(), NOTIFIER), (self.timer.as_fd(), TIMER)]
        {
            epoll::add(&epoll, source, EventData::new_u64(key), EventFlags::IN | EventFlags::ET)?;
        }
        Ok(())
    }

    /// Watches `sock`, edge-triggered if `edge`. Gives false if it is ready and no event would say so.
    pub(crate) fn add(&self, sock: Sock, key: u64, to: Interest, edge: bool) -> io::Result<bool> {
        let flags = if edge { flags(to) | EventFlags::ET | STOPS } else { flags(to) };
        epoll::add(&self.epoll, sock.as_fd(), EventData::new_u64(key), flags)?;
        Ok(true)
    }

    /// As `add`, for a socket that is watched already. It becomes level-triggered.
    pub(crate) fn modify(&self, sock: Sock, key: u64, to: Interest) -> io::Result<bool> {
        epoll::modify(&self.epoll, sock.as_fd(), EventData::new_u64(key), flags(to))?;
        Ok(true)
    }

    pub(crate) fn delete(&self, sock: Sock) -> io::Result<()> {
        Ok(epoll::delete(&self.epoll, sock.as_fd())?)
    }

    /// Stops watching every socket. It is the only way to delete one that was closed first, which
    /// epoll goes on reporting while a duplicate is open.
    pub(crate) fn clear(&self) -> io::Result<()> {
        let empty = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        self.add_own_to(&empty)?;
        // SAFETY: the number is open, stays so, and is never closed through this.
        let mut number = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(self.epoll.as_raw_fd()) });
        Ok(rustix::io::dup3(empty, &mut number, DupFlags::CLOEXEC)?)
    }

    /// Ends the present wait, or else the next.
    pub(crate) fn notify(&self) {
        self.notifier.notify();
    }
}

fn flags(interest: Interest) -> EventFlags {
    let mut flags = EventFlags::empty();
    flags.set(EventFlags::IN, interest.recv);
    flags.set(EventFlags::OUT, interest.send);
    flags
}

/// What the one thread that waits on a [`Poller`] keeps.
pub(crate) struct Events {
    list: Vec<epoll::Event>,
    /// A timeout on `epoll_wait` starts a kernel timer each time. The timerfd moves only to an earlier time.
    timer_at: Option<Instant>,
}

impl Events {
    pub(crate) fn new() -> Self {
        Self { list: Vec::new(), timer_at: None }
    }

    /// Makes the next wait give `most` events at most. The rest come first in the wait after it.
    #[inline]
    pub(crate) fn limit(&mut self, most: usize) {
        if self.list.capacity() != most {
            self.list = Vec::with_capacity(most);
        }
    }

    #[inline(always)]
    pub(crate) fn wait(&mut self, poller: &Poller, timeout: Timeout) -> io::Result<()> {
        if let Timeout::At(deadline) = timeout
            && self.timer_at.is_none_or(|timer_at| deadline < timer_at)
        {
            self.set_timer(poller, deadline)?;
        }
        let zero = (timeout == Timeout::Zero).then(Timespec::default);
        self.list.clear();
        match epoll::wait(&poller.epoll, spare_capacity(&mut self.list), zero.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if self.timer_at.is_some() && self.list.iter().any(|event| event.data.u64() == TIMER) {
            self.timer_at = None;
        }
        Ok(())
    }

    #[cold]
    fn set_timer(&mut self, poller: &Poller, deadline: Instant) -> io::Result<()> {
        // Zero would switch it off, and the kernel has a limit. Waking early does no harm.
        let left = deadline.saturating_duration_since(Instant::now());
        let left = left.clamp(Duration::from_nanos(1), Duration::from_secs(u32::MAX.into()));
        let it_value = Timespec::try_from(left).map_err(io::Error::other)?;
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        time::timerfd_settime(&poller.timer, TimerfdTimerFlags::empty(), &once)?;
        self.timer_at = Some(deadline);
        Ok(())
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Event> {
        self.list.iter().filter(|event| event.data.u64() < TIMER).map(|event| {
            let (flags, trouble) = (event.flags, EventFlags::HUP | EventFlags::ERR);
            let recv = flags.intersects(EventFlags::IN | STOPS | trouble);
            let send = flags.intersects(EventFlags::OUT | trouble);
            let only_data = !flags.intersects(STOPS | trouble);
            let (key, ready) = (event.data.u64(), Interest { recv, send });
            Event { key, ready, only_data, repeats_for_urgent_byte: false }
        })
    }
}

// SAFETY: an event's data is a union with a pointer, and is only ever used as a number.
unsafe impl Send for Events {}
