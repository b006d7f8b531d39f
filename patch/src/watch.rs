//! Which descriptors patched calls are waiting on, so that `close` and `dup2` can end those waits
//! before the number means another file.
//!
//! Each number has a word in `USERS`, which counts its watches and the closes under way. Both
//! sides change it with one atomic addition, so one of them sees the other:
//!
//! - A close that finds no watch goes ahead, with no lock. No watch can begin until it is done.
//! - A close that finds one takes the entry from `WATCHED`, waits for any attempt that is running,
//!   marks the entry closed, and has `Green::close` take the descriptor out of every poller and
//!   wake the waiters. From then on no watcher passes the number to the kernel.
//!
//! A watch begins and ends under its shard's lock, so a close sees the whole of it or none.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock};
use std::{io, mem, process};

use withy_runtime::CancelToken;
use withy_runtime::io::Green;

use crate::descriptor::{Direction, fail};
use crate::mode;

/// One close under way. The bits below it count watches.
const CLOSING: u32 = 1 << 22;

/// Only the pages of numbers in use take memory. Higher numbers share a word, which costs a lock.
static USERS: [AtomicU32; 1 << 20] = [const { AtomicU32::new(0) }; 1 << 20];

type Shard = BTreeMap<RawFd, Arc<Entry>>;
static WATCHED: [Mutex<Shard>; 64] = [const { Mutex::new(BTreeMap::new()) }; 64];

/// The process that the watches belong to, or 0. A child sees them too, even one of `vfork`, which
/// runs no fork handler, and must not end them.
static OWNER: AtomicU32 = AtomicU32::new(0);

struct Entry {
    green: Green<BorrowedFd<'static>>,
    /// Attempts hold it to read. Only a close takes it to write, so they never wait for it.
    is_open: RwLock<bool>,
    /// Wakes those who wait on many descriptors at once, and so not through `green`.
    alarms: Mutex<Vec<Arc<CancelToken>>>,
}

/// A call's interest in a descriptor. Nothing of it outlasts the call.
pub(crate) struct Watch {
    fd: RawFd,
    /// `None` only during the drop.
    entry: Option<Arc<Entry>>,
    alarm: Option<Arc<CancelToken>>,
}

impl Watch {
    /// Gives `None` while the number is being closed. A later close cancels `alarm`.
    pub(crate) fn new(fd: RawFd, alarm: Option<Arc<CancelToken>>) -> Option<Self> {
        claim();
        let mut shard = shard(fd);
        if users(fd).fetch_add(1, SeqCst) >= CLOSING {
            users(fd).fetch_sub(1, SeqCst);
            return None;
        }
        let entry = shard.entry(fd).or_insert_with(|| {
            // SAFETY: callers pass no negative number, and `closing` ends its use before a close.
            let green = Green::adopt(unsafe { BorrowedFd::borrow_raw(fd) });
            Arc::new(Entry { green, is_open: RwLock::new(true), alarms: Mutex::default() })
        });
        if let Some(alarm) = &alarm {
            lock(&entry.alarms).push(alarm.clone());
        }
        Some(Self { fd, entry: Some(entry.clone()), alarm })
    }

    /// Waits until the descriptor is ready, or closed.
    pub(crate) fn wait(&self, direction: Direction) -> io::Result<()> {
        let mut is_first = true;
        let once = |_: &_| if mem::take(&mut is_first) { fail(libc::EAGAIN) } else { Ok(()) };
        match direction {
            Direction::Recv => self.entry().green.recv_with(once),
            Direction::Send => self.entry().green.send_with(once),
        }
    }

    /// Runs `attempt`, which must not wait, and holds off a close meanwhile.
    pub(crate) fn while_open<T>(&self, attempt: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        match self.entry().is_open.try_read() {
            Ok(is_open) if *is_open => attempt(),
            _ => fail(libc::EBADF),
        }
    }

    pub(crate) fn closed_number(&self) -> Option<RawFd> {
        self.while_open(|| Ok(())).is_err().then_some(self.fd)
    }

    fn entry(&self) -> &Entry {
        self.entry.as_ref().expect("the watch has not been dropped")
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut shard = shard(self.fd);
        if let Some(alarm) = &self.alarm {
            lock(&self.entry().alarms).retain(|other| !Arc::ptr_eq(other, alarm));
        }
        self.entry = None;
        // The last one out drops the `Green`, which leaves the pollers.
        if shard.get(&self.fd).is_some_and(|entry| Arc::strong_count(entry) == 1) {
            shard.remove(&self.fd);
        }
        users(self.fd).fetch_sub(1, SeqCst);
    }
}

/// Ends the waits on `fd`, and then runs `close`. If there are none it takes no lock.
pub(crate) fn closing<T>(fd: RawFd, close: impl FnOnce() -> T) -> T {
    let is_watched = !users(fd).fetch_add(CLOSING, SeqCst).is_multiple_of(CLOSING);
    if is_watched && OWNER.load(SeqCst) == process::id() {
        mode::unpatched(|| end_waits(fd));
    }
    let result = close();
    users(fd).fetch_sub(CLOSING, SeqCst);
    result
}

/// Makes this process the one whose closes end waits.
fn claim() {
    if OWNER.load(SeqCst) == 0 {
        OWNER.store(process::id(), SeqCst);
    }
}

/// For the child of a fork.
pub(crate) fn disown() {
    OWNER.store(0, SeqCst);
}

#[cold]
fn end_waits(fd: RawFd) {
    let Some(entry) = shard(fd).remove(&fd) else { return };
    *entry.is_open.write().unwrap_or_else(PoisonError::into_inner) = false;
    // This keeps the number taken, for the caller's own `close` or `dup2`, which reports any error.
    let _ = entry.green.close();
    let alarms = mem::take(&mut *lock(&entry.alarms));
    for alarm in alarms {
        alarm.cancel();
    }
}

fn users(fd: RawFd) -> &'static AtomicU32 {
    &USERS[fd as usize % USERS.len()]
}

fn shard(fd: RawFd) -> MutexGuard<'static, Shard> {
    lock(&WATCHED[fd as usize % WATCHED.len()])
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
