//! One worker's poller: which sockets are armed in it, and who waits for them.
//!
//! A socket is armed at its first wait. It stays so until an event finds no waiter, so a busy
//! connection costs no `epoll_ctl`. It is level-triggered, except as `trigger` allows: an event wakes
//! the first waiter in each direction, and if the socket is still ready, the next poll wakes the next.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::remote::RemotePoller;
use super::table::{Registration, Watchers};
use super::trigger::Trigger;
use super::wait_map::{WaitMap, entry};
use crate::engine::sys::{self, Direction, Event, Events, Interest, Sock, Timeout};

/// `T` is a waiter. The methods that wake some give each to a callback.
pub(crate) struct Driver<T> {
    pub(crate) recv_wait: WaitMap<T>,
    pub(crate) send_wait: WaitMap<T>,
    /// By socket. It spares a wait the table's lock.
    armed: RefCell<Vec<Armed>>,
    remote: Arc<RemotePoller>,
    events: RefCell<Events>,
    /// The keys of the last poll's events that found neither a waiter nor anything to disarm.
    orphans: RefCell<Vec<u64>>,
}

/// What the poller was last told about one number.
#[derive(Clone, Copy, Default)]
struct Armed {
    /// The id of the registration that told it.
    id: u32,
    interest: Interest,
    trigger: Trigger,
}

impl Armed {
    fn key(self, sock: Sock) -> u64 {
        u64::from(self.id) << 32 | u64::from(sock.0)
    }
}

impl<T> Driver<T> {
    pub(crate) fn new(remote: Arc<RemotePoller>) -> Self {
        Self {
            recv_wait: WaitMap::new(),
            send_wait: WaitMap::new(),
            armed: RefCell::default(),
            remote,
            events: RefCell::new(Events::new()),
            orphans: RefCell::default(),
        }
    }

    pub(crate) fn wait_map(&self, direction: Direction) -> &WaitMap<T> {
        match direction {
            Direction::Recv => &self.recv_wait,
            Direction::Send => &self.send_wait,
        }
    }

    pub(crate) fn has_waiters(&self) -> bool {
        self.recv_wait.len() + self.send_wait.len() > 0
    }

    /// Makes sure that an event will come. Gives false if the caller should try again without one.
    ///
    /// `edge_ok` says that the caller will tell [`note_empty`](Self::note_empty).
    #[inline(always)]
    pub(crate) fn arm(
        &self,
        it: &Registration,
        direction: Direction,
        edge_ok: bool,
    ) -> io::Result<bool> {
        // After a close this may be out of date, until `wake_closed`, which then wakes the caller.
        let is_armed = self.armed.borrow().get(it.sock.index()).is_some_and(|armed| {
            let Interest { recv, send } = armed.interest;
            armed.id == it.id()
                && if direction == Direction::Recv { recv } else { send }
                && armed.trigger.admits_waiter(|| self.recv_wait.first(it.sock).is_some())
        });
        if is_armed { Ok(true) } else { self.tell_poller(it, direction, edge_ok) }
    }

    #[cold]
    fn tell_poller(
        &self,
        it: &Registration,
        direction: Direction,
        edge_ok: bool,
    ) -> io::Result<bool> {
        let (sock, mut all) = (it.sock, self.armed.borrow_mut());
        let Some(mut watchers) = it.lock() else { return Ok(false) };
        let (armed, is_new) = (entry(&mut all, sock), !watchers.has(&self.remote));
        let kept = if is_new { Interest::default() } else { armed.interest };
        let wants =
            |way, kept| kept || direction == way || self.wait_map(way).first(sock).is_some();
        let interest = Interest {
            recv: wants(Direction::Recv, kept.recv),
            send: wants(Direction::Send, kept.send),
        };
        let edge = edge_ok && is_new && !interest.send && self.recv_wait.first(sock).is_none();
        let wanted = Armed {
            id: it.id(),
            interest,
            trigger: if edge { Trigger::Edge } else { Trigger::Level },
        };
        match watchers.arm(&self.remote, sock, wanted.key(sock), interest, edge) {
            Err(error) if sys::is_always_ready(&error) => Ok(false),
            result => result.inspect(|_| *armed = wanted),
        }
    }

    /// Notes that a read has just left nothing in `sock`.
    pub(crate) fn note_empty(&self, sock: Sock) {
        if let Some(armed) = self.armed.borrow_mut().get_mut(sock.index()) {
            armed.trigger.note_empty();
        }
    }

    /// Waits for `most` events or fewer, and keeps them for [`dispatch`](Self::dispatch).
    #[inline(always)]
    pub(crate) fn poll(&self, timeout: Timeout, most: usize) {
        let mut events = self.events.borrow_mut();
        events.limit(most);
        events.wait(&self.remote.poller, timeout).expect("the poller and its timeout are valid");
    }

    /// Acts on the events of the last poll, and says whether there were any.
    #[inline(always)]
    pub(crate) fn dispatch(&self, wake: impl Fn(T)) -> bool {
        let (events, mut orphans) = (self.events.borrow(), Vec::new());
        for event in events.iter() {
            if !self.deliver(event, &wake) {
                orphans.push(event.key);
            }
        }
        if !orphans.is_empty() || !self.orphans.borrow().is_empty() {
            self.clear_if_repeated(orphans, &wake);
        }
        events.iter().next().is_some()
    }

    /// Says whether the event had any effect.
    #[inline(always)]
    fn deliver(&self, event: Event, wake: &impl Fn(T)) -> bool {
        let (sock, mut all) = (Sock(event.key as u32), self.armed.borrow_mut());
        let Some(armed) = all.get_mut(sock.index()).filter(|armed| armed.key(sock) == event.key)
        else {
            return false;
        };
        armed.trigger.note_event(event.only_data);
        if event.repeats_for_urgent_byte {
            self.discard_urgent_byte(sock);
        }
        let woke = Interest {
            recv: event.ready.recv && self.recv_wait.wake_first(sock, wake),
            send: event.ready.send && self.send_wait.wake_first(sock, wake),
        };
        let kept = Interest {
            recv: armed.interest.recv && (woke.recv || !event.ready.recv),
            send: armed.interest.send && (woke.send || !event.ready.send),
        };
        if mem::replace(&mut armed.interest, kept) == kept && woke.any() {
            return true;
        }
        self.narrow(sock, event.key, kept) || woke.any()
    }

    /// Keeps a peer's urgent byte from waking a reader over and over. The lock keeps `sock` open.
    #[cold]
    fn discard_urgent_byte(&self, sock: Sock) {
        let watchers = Watchers::of(sock);
        if watchers.has(&self.remote) {
            sys::discard_urgent_byte(sock);
        }
    }

    /// Stops the events that nobody waits for, and says whether the poller had `sock`.
    fn narrow(&self, sock: Sock, key: u64, to: Interest) -> bool {
        let mut watchers = Watchers::of(sock);
        if to.any() {
            watchers.has(&self.remote) && self.remote.poller.modify(sock, key, to).is_ok()
        } else {
            // A hang-up is reported whatever the interest, so the socket itself must go.
            watchers.disarm(&self.remote, sock)
        }
    }

    /// One orphan is an event that raced with a close. The same one again is from a descriptor that was
    /// closed with no word to the table, and only clearing the poller ends it.
    #[cold]
    fn clear_if_repeated(&self, mut orphans: Vec<u64>, wake: &impl Fn(T)) {
        orphans.sort_unstable();
        let is_repeated =
            self.orphans.borrow().iter().any(|key| orphans.binary_search(key).is_ok());
        self.orphans.replace(orphans);
        if is_repeated && self.remote.poller.clear().is_ok() {
            let count = self.armed.borrow().len() as u32;
            (0..count).for_each(|number| self.wake_all(Sock(number), wake));
        }
    }

    /// Wakes the waiters of the descriptors that have been closed, to find that out.
    pub(crate) fn wake_closed(&self, wake: impl Fn(T)) {
        self.remote.take_closed().into_iter().for_each(|sock| self.wake_all(sock, &wake));
    }

    fn wake_all(&self, sock: Sock, wake: &impl Fn(T)) {
        entry(&mut self.armed.borrow_mut(), sock).interest = Interest::default();
        while let Some(waiter) = self.recv_wait.pop(sock).or_else(|| self.send_wait.pop(sock)) {
            wake(waiter);
        }
    }

    /// Whether a socket that somebody waits for is ready, although the poller may not say so yet.
    pub(crate) fn has_ready_waiter(&self) -> bool {
        let socks = (0..self.armed.borrow().len() as u32).map(Sock);
        [Direction::Recv, Direction::Send].into_iter().any(|way| {
            let awaited = socks.clone().filter(|&sock| self.wait_map(way).first(sock).is_some());
            matches!(sys::poll(awaited.map(|sock| (sock, way)), Some(Duration::ZERO)), Ok(Some(_)))
        })
    }
}
