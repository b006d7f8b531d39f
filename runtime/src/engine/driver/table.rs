//! The process's one table of descriptors: who uses each number, and which pollers have it.
//!
//! Whoever may wait for a descriptor holds a [`Registration`]: a `Green`, an `io::wait`, a `Selector`
//! or a patched call. Three things happen to a number's entry, each under its lock:
//!
//! - **Arming** puts the descriptor into a worker's poller, unless the registration is closed. It also gives
//!   the registration an *id*, which the poller's events carry. An event with an old id reaches nobody.
//! - **The last registration's drop** takes the descriptor out of every poller. That comes before it is
//!   closed: epoll would go on reporting it while a duplicate is open, and could not be told to stop.
//! - **A close in spite of waiters** marks the registrations closed, takes the descriptor out of every
//!   poller, and wakes every waiter. So a waiter either finds its registration closed, or is woken.
//!
//! There are three such closes:
//!
//! | Function | For | What becomes of the number |
//! |---|---|---|
//! | `revoke` | `Green::close` | Its owner may still use it, so it is made to refer to a *placeholder*: a useless file, on which every call fails. |
//! | `surrender` | The same on Windows, which has no placeholder | The caller closes it next. |
//! | `closing` | A hook's `close` or `dup2` | The hook closes or replaces it. |
//!
//! Three cases need more:
//!
//! - A patched call can *keep a descriptor armed* after its registration is gone, until a hook closes it or
//!   a `Green` around it is dropped. The next call resumes under the same id, with no `epoll_ctl`. But a close
//!   that no hook sees takes the descriptor out of the poller, and a resumed wait for the number's next
//!   file would then get no event. So such a wait must have a deadline.
//! - `block_on` waits for descriptors that it cannot borrow, since its future may drop them. It holds a
//!   [weak](Registration::downgrade) registration, which is not counted. That is closed when the owner's
//!   registration is dropped, even if others remain, since the owner closes the descriptor next.
//! - The child of a fork shares its parent's pollers, and must leave them alone. So it has a table of its
//!   own, which an inherited registration enters when it is first used there.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;
use std::{io, ptr};

use smallvec::SmallVec;

use super::remote::RemotePoller;
use crate::engine::base::atomic::Ordering::{Relaxed, SeqCst};
use crate::engine::base::atomic::{AtomicBool, AtomicU32, AtomicU64};
use crate::engine::base::{Mutex, MutexGuard, Sparse, Ticket, WaitList, shared_static};
use crate::engine::sys::{self, BorrowedFd, Interest, Placeholder, Sock, futex_wait};

shared_static! {
    /// By the count of forks, and then by the descriptor's number.
    static TABLES: Sparse<Box<Sparse<Entry>>> = Sparse::new();
}

fn entry(sock: Sock) -> &'static Entry {
    TABLES.get(sys::forks()).get(sock.0)
}

/// The entry, unless it would have to be allocated.
fn find_entry(sock: Sock) -> Option<&'static Entry> {
    TABLES.find(sys::forks())?.find(sock.0)
}

pub(crate) fn has_entry(sock: Sock) -> bool {
    find_entry(sock).is_some()
}

const REVOKED: u64 = u64::MAX;

#[derive(Default)]
struct Entry {
    registrations: AtomicU32,
    /// How often the number has been closed in spite of them.
    closes: AtomicU32,
    /// How often an owner's registration has been dropped. Each such drop closes the weak ones.
    owner_drops: AtomicU32,
    /// The calls of [`Registration::while_open`] that are under way.
    attempts: AtomicU32,
    /// 0, unless `Green::close` has revoked the number. Then it is the placeholder's inode, or `REVOKED`.
    revoked: AtomicU64,
    /// It has been locked for arming since the last registration left.
    is_armed: AtomicBool,
    /// The id under which it is kept armed, or 0.
    kept_id: AtomicU32,
    /// Its last wait outlasted a resumed wait's deadline. The next would too, so it is not resumed.
    is_slow: AtomicBool,
    watchers: Mutex<Watchers>,
}

#[derive(Default)]
pub(super) struct Watchers {
    pollers: SmallVec<[Weak<RemotePoller>; 1]>,
    subscribers: WaitList<Waker>,
    /// The id of the last registration to arm it.
    last_id: u32,
}

impl Watchers {
    pub(super) fn of(sock: Sock) -> MutexGuard<'static, Self> {
        entry(sock).watchers.lock()
    }

    pub(super) fn has(&self, poller: &RemotePoller) -> bool {
        self.pollers.iter().any(|it| ptr::eq(it.as_ptr(), poller))
    }

    /// Has `poller` report `sock` under `key`. Gives false if it is ready and no event would say so.
    pub(super) fn arm(
        &mut self,
        poller: &Arc<RemotePoller>,
        sock: Sock,
        key: u64,
        to: Interest,
        edge: bool,
    ) -> io::Result<bool> {
        if self.has(poller) {
            match poller.poller.modify(sock, key, to) {
                // It was closed with no word to this table, and the number is another file's.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                result => return result,
            }
        }
        let result = poller.poller.add(sock, key, to, edge)?;
        self.pollers.retain(|it| it.strong_count() > 0 && !ptr::eq(it.as_ptr(), &**poller));
        self.pollers.push(Arc::downgrade(poller));
        Ok(result)
    }

    /// Says whether `sock` was in `poller`.
    pub(super) fn disarm(&mut self, poller: &RemotePoller, sock: Sock) -> bool {
        let was_there = self.has(poller);
        self.pollers.retain(|it| !ptr::eq(it.as_ptr(), poller));
        was_there && poller.poller.delete(sock).is_ok()
    }

    fn leave_pollers(&mut self, sock: Sock, wake_waiters: bool) {
        for poller in self.pollers.drain(..).filter_map(|poller| poller.upgrade()) {
            // It fails if the descriptor was closed unseen. The worker deals with what that leaves.
            let _ = poller.poller.delete(sock);
            if wake_waiters {
                poller.report_closed(sock);
            }
        }
    }

    fn wake_all(&mut self, sock: Sock) {
        self.leave_pollers(sock, true);
        self.wake_subscribers();
    }

    fn wake_subscribers(&self) {
        self.subscribers.iter().for_each(|(_, waker)| waker.wake_by_ref());
    }
}

/// Someone's use of a descriptor. It must be dropped before the descriptor is closed, except by
/// `revoke`, `surrender` or `closing`.
#[derive(Debug)]
pub struct Registration {
    pub(crate) sock: Sock,
    kind: Kind,
    /// Which process's table counts it: see `TABLES`.
    forks: AtomicU32,
    /// Tells it from the number's other registrations. It is 0 until it is first armed.
    id: AtomicU32,
    /// It is closed and no longer counted, and the number may be another file's.
    is_surrendered: AtomicBool,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// A `Green`'s. A `dup2` does not close it: it goes on with the new file.
    Owner,
    /// One call's. It is closed once the entry's `closes` differs from this.
    Wait(u32),
    /// A `block_on`'s. It is closed once the entry's `owner_drops` differs from this.
    Weak(u32),
}

impl Registration {
    /// For a wait that any close ends.
    pub(crate) fn new(sock: Sock) -> Self {
        let mut this = Self::for_owner(sock);
        this.kind = Kind::Wait(entry(sock).closes.load(SeqCst));
        this
    }

    pub(crate) fn for_owner(sock: Sock) -> Self {
        sys::count_forks();
        let entry = entry(sock);
        entry.registrations.fetch_add(1, SeqCst);
        if entry.is_revoked() {
            entry.forget_old_revocation(sock);
        }
        Self::with(sock, Kind::Owner, 0)
    }

    fn with(sock: Sock, kind: Kind, id: u32) -> Self {
        let (forks, is_surrendered) = (AtomicU32::new(sys::forks()), AtomicBool::new(false));
        Self { sock, kind, forks, id: AtomicU32::new(id), is_surrendered }
    }

    /// A stand-in for this owner, which may outlive the descriptor. The two share their place in a poller.
    #[inline]
    pub(crate) fn downgrade(&self) -> Self {
        let entry = self.entry();
        if self.id() == 0 {
            // This gives it an id, and so has its drop counted in `owner_drops`.
            drop(self.lock());
        }
        let kind = Kind::Weak(entry.owner_drops.load(SeqCst));
        let weak = Self::with(self.sock, kind, self.id());
        weak.is_surrendered.store(self.is_surrendered(), Relaxed);
        weak
    }

    /// Equal for a registration that has been downgraded and its stand-ins, and for no other.
    #[inline]
    pub(crate) fn identity(&self) -> (Sock, u32) {
        (self.sock, self.id())
    }

    fn is_counted(&self) -> bool {
        !matches!(self.kind, Kind::Weak(_)) && !self.is_surrendered()
    }

    #[inline]
    fn is_surrendered(&self) -> bool {
        !sys::CLOSE_REPLACES && self.is_surrendered.load(SeqCst)
    }

    /// Its number's entry. In the child of a fork, this first enters it in the child's table.
    fn entry(&self) -> &'static Entry {
        let forks = sys::forks();
        if self.forks.load(Relaxed) != forks && self.forks.swap(forks, Relaxed) != forks {
            self.id.store(0, Relaxed);
            entry(self.sock).registrations.fetch_add(self.is_counted().into(), SeqCst);
        }
        entry(self.sock)
    }

    #[inline]
    pub(super) fn id(&self) -> u32 {
        self.id.load(Relaxed)
    }

    /// Locks its entry for arming, unless it is closed.
    pub(super) fn lock(&self) -> Option<MutexGuard<'static, Watchers>> {
        let mut watchers = self.entry().watchers.lock();
        self.entry().is_armed.store(true, Relaxed);
        if self.id() == 0 {
            watchers.last_id = watchers.last_id % u32::MAX + 1;
            self.id.store(watchers.last_id, Relaxed);
        }
        (!self.is_closed()).then_some(watchers)
    }

    /// Whether the descriptor has been closed in spite of this registration.
    pub fn is_closed(&self) -> bool {
        let entry = self.entry();
        entry.is_revoked()
            || self.is_surrendered()
            || match self.kind {
                Kind::Owner => false,
                Kind::Wait(seen) => seen != entry.closes.load(SeqCst),
                Kind::Weak(seen) => seen != entry.owner_drops.load(SeqCst),
            }
    }

    /// Calls `attempt`, unless the descriptor is closed, and holds off a close meanwhile. So `attempt`
    /// never meets the next file with this number. It must not wait or unwind.
    pub fn while_open<T>(&self, attempt: impl FnOnce() -> T) -> Option<T> {
        // This counts itself and then looks for a close; a close counts itself and then looks for this.
        let attempts = &self.entry().attempts;
        attempts.fetch_add(1, SeqCst);
        let result = (!self.is_closed()).then(attempt);
        attempts.fetch_sub(1, SeqCst);
        result
    }

    /// Keeps the descriptor in its pollers after this is dropped, if it has been armed.
    pub(crate) fn keep_armed(&self, is_slow: bool) {
        self.entry().is_slow.store(is_slow, Relaxed);
        if self.id() != 0
            && let Some(_watchers) = self.lock()
        {
            self.entry().kept_id.store(self.id(), SeqCst);
        }
    }

    /// Whether the descriptor is kept armed, and its last wait was short.
    #[inline]
    pub fn can_resume(&self) -> bool {
        self.entry().kept_id.load(Relaxed) != 0 && !self.entry().is_slow.load(Relaxed)
    }

    /// Calls `wait` under the id with which the descriptor is kept armed. A later wait arms it anew.
    pub(crate) fn resumed<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.id.store(self.entry().kept_id.load(SeqCst), Relaxed);
        let result = wait();
        self.id.store(0, Relaxed);
        result
    }

    /// Has each close wake `waker`, under the entry's lock. Gives `None` if it is closed already.
    pub fn subscribe(&self, waker: Waker) -> Option<Subscription> {
        let ticket = self.lock()?.subscribers.push(waker);
        Some(Subscription { sock: self.sock, forks: sys::forks(), ticket })
    }

    /// Closes every registration of `descriptor`, which is this one's, and makes its number a
    /// placeholder's. If there is none to be had, the registrations are closed all the same.
    pub(crate) fn revoke(&self, descriptor: BorrowedFd<'_>) -> io::Result<()> {
        let placeholder = Placeholder::new();
        let entry = self.entry();
        entry.revoked.store(REVOKED, SeqCst);
        entry.close(self.sock);
        // Two closes may run at once. Under the lock, `revoked` ends up with the inode of whichever
        // placeholder is put in last.
        let (placeholder, _in_turn) = (placeholder?, entry.watchers.lock());
        entry.revoked.store(REVOKED, SeqCst);
        placeholder.replace(descriptor)?;
        entry.revoked.store(sys::inode(self.sock).unwrap_or(REVOKED), SeqCst);
        Ok(())
    }

    /// Closes this, which is the only counted registration, so that the descriptor may be closed
    /// before this is dropped. It is for systems that have no placeholder.
    pub(crate) fn surrender(&self) {
        assert!(!sys::CLOSE_REPLACES && self.is_counted());
        self.is_surrendered.store(true, SeqCst);
        self.entry().close(self.sock);
        self.leave();
    }

    #[inline]
    fn leave(&self) {
        let entry = entry(self.sock);
        // The descriptor is about to be closed, and so must leave its pollers.
        if matches!(self.kind, Kind::Owner) && entry.kept_id.load(SeqCst) != 0 {
            entry.kept_id.store(0, SeqCst);
        }
        if matches!(self.kind, Kind::Owner) && self.id() != 0 {
            // Under the lock, so that no weak registration is being armed when the descriptor closes.
            let watchers = entry.watchers.lock();
            entry.owner_drops.fetch_add(1, SeqCst);
            // A thread's poll(2) would keep the file open.
            watchers.wake_subscribers();
        }
        if entry.registrations.fetch_sub(1, SeqCst) == 1
            && entry.kept_id.load(SeqCst) == 0
            && (entry.is_armed.load(SeqCst) || entry.is_revoked())
        {
            let mut watchers = entry.watchers.lock();
            // One that has come meanwhile will do this in its turn.
            if entry.registrations.load(SeqCst) == 0 {
                watchers.leave_pollers(self.sock, false);
                entry.is_armed.store(false, SeqCst);
                entry.revoked.store(0, SeqCst);
            }
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.is_counted() && self.forks.load(Relaxed) == sys::forks() {
            self.leave();
        }
    }
}

/// A waker's place among those that a close wakes. Dropping it gives that up.
#[derive(Debug)]
pub struct Subscription {
    sock: Sock,
    forks: u32,
    ticket: Ticket,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if self.forks == sys::forks() {
            let waker = Watchers::of(self.sock).subscribers.remove(self.ticket);
            drop(waker);
        }
    }
}

impl Entry {
    #[inline]
    fn is_revoked(&self) -> bool {
        self.revoked.load(SeqCst) != 0
    }

    /// The last registration's drop ends a revocation. If one was leaked there is no last, and the
    /// number's next file would be taken for closed.
    #[cold]
    fn forget_old_revocation(&self, sock: Sock) {
        let placeholder = self.revoked.load(SeqCst);
        if placeholder != REVOKED && sys::inode(sock) != Some(placeholder) {
            let _ = self.revoked.compare_exchange(placeholder, 0, SeqCst, SeqCst);
        }
    }

    fn close(&self, sock: Sock) {
        self.closes.fetch_add(1, SeqCst);
        while let attempts @ 1.. = self.attempts.load(SeqCst) {
            futex_wait(&self.attempts, attempts, Some(Duration::from_micros(20)));
        }
        let mut watchers = self.watchers.lock();
        self.kept_id.store(0, SeqCst);
        watchers.wake_all(sock);
    }
}

/// Stops keeping `sock` armed. It neither blocks nor allocates, so it serves in a signal handler.
pub(crate) fn stop_keeping_armed(sock: Sock) {
    let is_kept = |entry: &&Entry| entry.kept_id.load(SeqCst) != 0 && sys::is_counted_process();
    let Some(entry) = find_entry(sock).filter(is_kept) else { return };
    entry.kept_id.store(0, SeqCst);
    // A registration leaves the pollers at its drop, and a worker at an event that nobody waits for.
    if let Some(mut watchers) = entry.watchers.try_lock()
        && entry.registrations.load(SeqCst) == 0
    {
        watchers.leave_pollers(sock, false);
    }
}

/// Ends the waits for `sock`, and then calls `close`, which closes or replaces it. With no registration
/// it neither blocks nor allocates, so it serves in a signal handler.
pub(crate) fn closing<T>(sock: Sock, close: impl FnOnce() -> T) -> T {
    let is_used =
        |entry: &&Entry| entry.registrations.load(SeqCst) > 0 && sys::is_counted_process();
    let find = || find_entry(sock).filter(is_used);
    stop_keeping_armed(sock);
    if let Some(entry) = find() {
        entry.close(sock);
        entry.revoked.store(0, SeqCst);
    }
    let result = close();
    // A wait that began during the close may have armed the old file. It must try again.
    if let Some(entry) = find() {
        entry.watchers.lock().wake_all(sock);
    }
    result
}
