//! The two ways to wait for a descriptor: as its owner, which stays in the pollers between waits, and
//! as a guest, which leaves after each.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use smallvec::SmallVec;

use super::caller::{Caller, with_worker};
use super::fiber::{Fiber, Request};
use super::guests::{self, Guest};
use super::latch::{Latch, Reason, Watcher};
use super::mailbox::{Address, Letter};
use super::sockets::Direction;
use super::status::{Cause, Waiting};
use super::worker::Worker;
use crate::primitives::{Mutex, lock};

fn new_owner() -> u64 {
    static OWNERS: AtomicU64 = AtomicU64::new(1);
    OWNERS.fetch_add(1, Relaxed)
}

fn waiting_for(sock: RawFd, direction: Direction) -> Waiting {
    let cause = if direction == Direction::Recv { Cause::Recv } else { Cause::Send };
    Waiting { cause, subject: sock as u64 }
}

impl Worker {
    /// Makes `task`, which is the caller, wait for an armed socket.
    #[inline(always)]
    fn wait_for(&self, task: &Fiber, sock: RawFd, direction: Direction, deadline: Option<Instant>) {
        let request = match direction {
            Direction::Recv => Request::Recv(sock),
            Direction::Send => Request::Send(sock),
        };
        let turn = self.turn();
        self.suspend(task, request, waiting_for(sock, direction), deadline);
        self.wait_map(direction).withdraw(sock, turn, task);
    }
}

/// A descriptor's membership of pollers, in any runtime. Drop it before the descriptor closes: with a
/// duplicate open, epoll would go on reporting it.
pub(crate) struct Source {
    sock: RawFd,
    owner: u64,
    /// Its reads can tell that it is empty, so it may be edge-triggered.
    trusted: AtomicBool,
    closed: Latch,
    /// Arming and closing both hold this lock, so a closed source is in no poller.
    joined: Mutex<SmallVec<[Address; 4]>>,
}

impl Source {
    pub(crate) fn new(sock: BorrowedFd<'_>) -> Self {
        let (trusted, closed, joined) = Default::default();
        Self { sock: sock.as_raw_fd(), owner: new_owner(), trusted, closed, joined }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_set()
    }

    /// A task that is waiting needs no telling: it had found the socket empty while it was trusted.
    #[inline]
    pub(crate) fn set_trusted(&self, trusted: bool) {
        self.trusted.store(trusted, Relaxed);
    }

    /// Notes that a read was short or would have blocked, with no switch since.
    #[inline(always)]
    pub(crate) fn note_empty(&self) {
        if self.trusted.load(Relaxed) {
            with_worker(|worker| worker.map(|worker| worker.note_empty(self.sock)));
        }
    }

    /// Waits until the descriptor, `sock`, is ready or closed, or for a nudge or the deadline.
    #[inline(always)]
    pub(crate) fn wait(
        &self,
        caller: Caller<'_>,
        sock: BorrowedFd<'_>,
        direction: Direction,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let Caller::Task(worker, task) = caller else {
            return self.wait_on_thread(caller, sock, direction, deadline);
        };
        // If another thread closes it now, the worker reads that letter after this task has suspended.
        if worker.is_armed(self.sock, self.owner, direction) || self.join(worker, direction)? {
            worker.wait_for(task, self.sock, direction, deadline);
        } else {
            caller.give_way();
        }
        Ok(())
    }

    #[inline(never)]
    pub(super) fn join(&self, worker: &Worker, direction: Direction) -> io::Result<bool> {
        let (mut joined, address) = (lock(&self.joined), worker.member.mailbox.address());
        if self.is_closed() {
            return Ok(false);
        }
        if !joined.contains(&address) {
            joined.push(address);
        }
        worker.arm(self.sock, self.owner, direction, self.trusted.load(Relaxed))
    }

    #[inline(never)]
    fn wait_on_thread(
        &self,
        caller: Caller<'_>,
        sock: BorrowedFd<'_>,
        direction: Direction,
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let Ok(watch) = self.closed.watch(Watcher::Sleeper(caller.sleeper())) else {
            return Ok(());
        };
        let result = caller.wait_as_guest(&[(sock, direction)], deadline);
        self.closed.unwatch(watch);
        result
    }

    /// Leaves every poller for good, and wakes every waiter.
    pub(crate) fn close(&self) {
        let mut joined = lock(&self.joined);
        self.closed.set(Reason::Done);
        joined.drain(..).for_each(|address| address.forget(self.sock));
    }
}

impl Address {
    /// Takes `sock` out of this worker's poller at once, from any thread, and has its waiters woken.
    pub(super) fn forget(self, sock: RawFd) {
        with_worker(|worker| match worker {
            Some(worker) if worker.member.mailbox.address() == self => worker.forget(sock),
            _ => self.mailbox().post_after(|registry| registry.delete(sock), Letter::Forget(sock)),
        });
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        lock(&self.joined).iter().for_each(|address| address.forget(self.sock));
    }
}

impl Caller<'_> {
    /// Waits until one of `socks` may be ready, or for a nudge or the deadline. None may be repeated.
    pub(crate) fn wait_as_guest(
        self,
        socks: &[(BorrowedFd<'_>, Direction)],
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let (owner, numbers) = (new_owner(), || socks.iter().map(|(sock, _)| sock.as_raw_fd()));
        let result = match self {
            Self::Task(worker, task) => worker.wait_as_guest(task, owner, socks, deadline),
            Self::Thread(thread) => {
                self.context().spent.set(0);
                for sock in numbers() {
                    guests::sign_in(sock, owner, Guest::Thread(thread.parker.clone()), || ());
                }
                thread.parker.park_on(socks, deadline)
            }
        };
        numbers().for_each(|sock| guests::sign_out(sock, owner));
        result
    }
}

impl Worker {
    fn wait_as_guest(
        &self,
        task: &Fiber,
        owner: u64,
        socks: &[(BorrowedFd<'_>, Direction)],
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let (address, turn) = (self.member.mailbox.address(), self.turn());
        let socks = || socks.iter().map(|&(sock, direction)| (sock.as_raw_fd(), direction));
        let armed = socks().try_fold(true, |all, (sock, direction)| {
            let arm = || self.arm(sock, owner, direction, false);
            Ok::<_, io::Error>(guests::sign_in(sock, owner, Guest::Worker(address), arm)? && all)
        });
        match (&armed, socks().next()) {
            (Err(_), _) => {}
            (Ok(false), _) => Caller::Task(self, task).give_way(),
            (Ok(true), Some((sock, direction))) if socks().len() == 1 => {
                self.wait_for(task, sock, direction, deadline);
            }
            (Ok(true), _) => {
                let waiting = Waiting { cause: Cause::Descriptors, subject: socks().len() as u64 };
                for (sock, direction) in socks() {
                    self.wait_map(direction).file(sock, turn, self.fibers.share(task));
                }
                self.suspend(task, Request::Park, waiting, deadline);
                socks().for_each(|(sock, way)| self.wait_map(way).withdraw(sock, turn, task));
            }
        }
        socks().for_each(|(sock, _)| self.forget_unless_waited_for(sock));
        armed.map(drop)
    }
}
