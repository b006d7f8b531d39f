//! A worker's sockets: which are armed in its poller, and which tasks wait for them.
//!
//! A socket joins the poller at its first wait. It stays armed until an event finds no waiter, so a
//! busy connection costs no `epoll_ctl`. It is level-triggered, except as `trigger` allows: an event
//! wakes the first waiter in each direction, and if the socket is still ready, the next poll wakes the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::ptr;
use std::rc::Rc;

use super::fiber::Fiber;
use super::poller::{Event, Interest, Registry};
use super::trigger::Trigger;
use super::worker::Worker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Direction {
    Recv,
    Send,
}

/// The tasks that wait for one direction, by socket and then in the order of their coming.
#[derive(Default)]
pub(super) struct WaitMap {
    first: RefCell<Vec<Option<Rc<Fiber>>>>,
    /// Those behind the first, by the turn at which they came.
    rest: RefCell<BTreeMap<(RawFd, u64), Rc<Fiber>>>,
    len: Cell<usize>,
}

impl WaitMap {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline(always)]
    pub(super) fn file(&self, sock: RawFd, turn: u64, task: Rc<Fiber>) {
        self.len.set(self.len() + 1);
        match entry(&mut self.first.borrow_mut(), sock) {
            first @ None => *first = Some(task),
            Some(_) => drop(self.rest.borrow_mut().insert((sock, turn), task)),
        }
    }

    #[inline]
    fn has(&self, sock: RawFd) -> bool {
        matches!(self.first.borrow().get(sock as usize), Some(Some(_)))
    }

    #[inline(always)]
    fn pop(&self, sock: RawFd) -> Option<Rc<Fiber>> {
        let (mut first, mut rest) = (self.first.borrow_mut(), self.rest.borrow_mut());
        let first = first.get_mut(sock as usize)?;
        let task = first.take()?;
        self.len.set(self.len() - 1);
        if !rest.is_empty()
            && let Some((&next, _)) = rest.range((sock, 0)..=(sock, u64::MAX)).next()
        {
            *first = rest.remove(&next);
        }
        Some(task)
    }

    /// Takes out a task that something else has woken. One that its socket woke is gone already.
    #[inline(always)]
    pub(super) fn withdraw(&self, sock: RawFd, turn: u64, task: &Fiber) {
        if self.has(sock) {
            self.remove(sock, turn, task);
        }
    }

    #[inline(never)]
    fn remove(&self, sock: RawFd, turn: u64, task: &Fiber) {
        let first = self.first.borrow()[sock as usize].as_ref().map(Rc::as_ptr);
        if first == Some(ptr::from_ref(task)) {
            self.pop(sock);
        } else if self.rest.borrow_mut().remove(&(sock, turn)).is_some() {
            self.len.set(self.len() - 1);
        }
    }
}

/// What the poller was last told about one descriptor number.
#[derive(Clone, Copy, Default)]
pub(super) struct Armed {
    /// Who told it. Numbers are reused and owners are not, so this also tells a stale event.
    owner: u64,
    interest: Interest,
    trigger: Trigger,
}

impl Armed {
    fn key(self, sock: RawFd) -> usize {
        (self.owner << 32) as usize | sock as usize
    }
}

#[inline(always)]
fn entry<T: Default>(table: &mut Vec<T>, sock: RawFd) -> &mut T {
    #[cold]
    fn grow<T: Default>(table: &mut Vec<T>, len: usize) {
        table.resize_with(len, T::default);
    }
    if table.len() <= sock as usize {
        grow(table, sock as usize + 1);
    }
    &mut table[sock as usize]
}

impl Worker {
    #[inline]
    pub(super) fn wait_map(&self, direction: Direction) -> &WaitMap {
        match direction {
            Direction::Recv => &self.recv_wait,
            Direction::Send => &self.send_wait,
        }
    }

    fn waited_for(&self, sock: RawFd) -> Interest {
        Interest { recv: self.recv_wait.has(sock), send: self.send_wait.has(sock) }
    }

    /// Whether a task can wait for `sock` with the poller as it is.
    #[inline]
    pub(super) fn is_armed(&self, sock: RawFd, owner: u64, direction: Direction) -> bool {
        self.armed.borrow().get(sock as usize).is_some_and(|armed| {
            let Interest { recv, send } = armed.interest;
            armed.owner == owner
                && if direction == Direction::Recv { recv } else { send }
                && armed.trigger.admits_waiter(|| self.recv_wait.has(sock))
        })
    }

    /// Has the poller watch `sock`. Gives false for a descriptor that is always ready.
    ///
    /// `edge_ok` says that the owner will call [`note_empty`](Self::note_empty).
    pub(super) fn arm(
        &self,
        sock: RawFd,
        owner: u64,
        direction: Direction,
        edge_ok: bool,
    ) -> io::Result<bool> {
        let (mut table, poller) = (self.armed.borrow_mut(), self.poller.borrow());
        let armed = entry(&mut table, sock);
        let mut interest =
            if armed.owner == owner { armed.interest } else { self.waited_for(sock) };
        let edge = edge_ok && direction == Direction::Recv && !interest.any();
        interest.recv |= direction == Direction::Recv;
        interest.send |= direction == Direction::Send;
        let wanted =
            Armed { owner, interest, trigger: if edge { Trigger::Edge } else { Trigger::Level } };

        // Another thread may have deleted the entry, with its letter still on the way.
        let add = || poller.registry().add(sock, wanted.key(sock), interest, edge);
        let modify = || poller.registry().modify(sock, wanted.key(sock), interest);
        let result = match if armed.interest.any() { modify() } else { add() } {
            Err(error) if error.kind() == ErrorKind::NotFound => add(),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => modify(),
            result => result,
        };
        match result {
            Ok(()) => *armed = wanted,
            // epoll's answer for regular files and /dev/null.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Notes that a read has just left nothing in `sock`.
    #[inline]
    pub(super) fn note_empty(&self, sock: RawFd) {
        if let Some(armed) = self.armed.borrow_mut().get_mut(sock as usize) {
            armed.trigger.note_empty();
        }
    }

    #[inline]
    pub(super) fn dispatch(&self, registry: &Registry, event: Event) {
        let sock = event.key as u32 as RawFd;
        let mut table = self.armed.borrow_mut();
        let Some(armed) = table.get_mut(sock as usize) else { return };
        if armed.key(sock) != event.key {
            return;
        }
        armed.trigger.note_event(event.only_data);
        let wake_first = |map: &WaitMap| map.pop(sock).map(|task| self.wake(task)).is_some();
        let interest = Interest {
            recv: armed.interest.recv && (!event.ready.recv || wake_first(&self.recv_wait)),
            send: armed.interest.send && (!event.ready.send || wake_first(&self.send_wait)),
        };
        if interest == armed.interest {
            return;
        }
        armed.interest = interest;
        if interest.any() {
            // It fails only if the socket has left, and then a letter follows.
            let _ = registry.modify(sock, event.key, interest);
        } else {
            // A hang-up is reported whatever the interest, so the entry itself must go.
            registry.delete(sock);
        }
    }

    /// Takes `sock` out of the poller, and wakes all its waiters to try again.
    pub(super) fn forget(&self, sock: RawFd) {
        let armed = self.armed.borrow_mut().get_mut(sock as usize).map(std::mem::take);
        if armed.is_some_and(|armed| armed.interest.any()) {
            self.poller.borrow().registry().delete(sock);
        }
        while let Some(task) = self.recv_wait.pop(sock).or_else(|| self.send_wait.pop(sock)) {
            self.wake(task);
        }
    }

    pub(super) fn forget_unless_waited_for(&self, sock: RawFd) {
        if !self.waited_for(sock).any() {
            self.forget(sock);
        }
    }
}
