//! The two ways to wait for a descriptor: as its owner, which stays in the pollers between waits, and
//! as a guest, which leaves after each.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use smallvec::SmallVec;

use super::caller::{Caller, with_worker};
use super::fiber::{Fiber, Request};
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
    closed: Latch,
    /// Arming and closing both hold this lock, so a closed source is in no poller.
    joined: Mutex<SmallVec<[Address; 4]>>,
}

impl Source {
    pub(crate) fn new(sock: BorrowedFd<'_>) -> Self {
        let (closed, joined) = Default::default();
        Self { sock: sock.as_raw_fd(), owner: new_owner(), closed, joined }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.is_set()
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
    fn join(&self, worker: &Worker, direction: Direction) -> io::Result<bool> {
        let (mut joined, address) = (lock(&self.joined), worker.member.mailbox.address());
        if self.is_closed() {
            return Ok(false);
        }
        if !joined.contains(&address) {
            joined.push(address);
        }
        worker.arm(self.sock, self.owner, direction)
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
        joined.drain(..).for_each(|address| self.leave(address));
    }

    fn leave(&self, address: Address) {
        with_worker(|worker| match worker {
            Some(worker) if worker.member.mailbox.address() == address => worker.forget(self.sock),
            _ => address
                .mailbox()
                .post_after(|registry| registry.delete(self.sock), Letter::Forget(self.sock)),
        });
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        lock(&self.joined).iter().for_each(|&address| self.leave(address));
    }
}

impl Caller<'_> {
    /// Waits until one of `socks` may be ready, or for a nudge or the deadline. None may be repeated.
    pub(crate) fn wait_as_guest(
        self,
        socks: &[(BorrowedFd<'_>, Direction)],
        deadline: Option<Instant>,
    ) -> io::Result<()> {
        let (worker, task) = match self {
            Self::Task(worker, task) => (worker, task),
            Self::Thread(thread) => {
                self.context().spent.set(0);
                return thread.parker.park_on(socks, deadline);
            }
        };
        let (owner, turn) = (new_owner(), worker.turn());
        let socks = || socks.iter().map(|&(sock, direction)| (sock.as_raw_fd(), direction));
        let armed = socks().try_fold(true, |all, (sock, direction)| {
            Ok::<_, io::Error>(worker.arm(sock, owner, direction)? && all)
        });
        match (&armed, socks().next()) {
            (Err(_), _) => {}
            (Ok(false), _) => self.give_way(),
            (Ok(true), Some((sock, direction))) if socks().len() == 1 => {
                worker.wait_for(task, sock, direction, deadline);
            }
            (Ok(true), _) => {
                let waiting = Waiting { cause: Cause::Descriptors, subject: socks().len() as u64 };
                for (sock, direction) in socks() {
                    worker.wait_map(direction).file(sock, turn, worker.fibers.share(task));
                }
                worker.suspend(task, Request::Park, waiting, deadline);
                socks().for_each(|(sock, way)| worker.wait_map(way).withdraw(sock, turn, task));
            }
        }
        socks().for_each(|(sock, _)| worker.forget_unless_waited_for(sock));
        armed.map(drop)
    }
}
