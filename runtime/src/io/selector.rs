//! `Selector`: waits on a changing set of descriptors, for code that is written as an event loop.

use std::collections::{BTreeSet, HashMap};
use std::ops::BitOr;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;
use std::{fmt, io, mem};

use polling::PollMode;

use crate::engine::descriptor::{
    self, AsFd, Direction, OwnEvents, OwnPoller, Registration, Sock, Subscription,
};
use crate::engine::{InnerMutex, admit_or_refuse, nudger};
use crate::{Cancelled, checkpoint, is_cancelled, with_timeout};

/// Owns a set of sources, each with data of the caller's, and reports those that are ready.
///
/// It is level-triggered: a source is reported for as long as it is ready. A hang-up or an error
/// counts as ready for all of its interests, and a regular file is always ready. A report is only a
/// hint, so make the sources non-blocking. One that is closed in place, with
/// [`Green::close`](super::Green::close) or a socket's `close`, is ready from then on.
///
/// On Windows the sources are sockets, and each `select` polls all of them.
///
/// ```
/// # #[cfg(unix)] {
/// use std::io::Write;
/// use std::os::unix::net::UnixStream;
/// use withy::io::{Interest, Selector};
///
/// let (mut writer, reader) = UnixStream::pair()?;
/// reader.set_nonblocking(true)?;
/// let mut selector = Selector::new()?;
/// selector.register(reader, Interest::READ, "reader")?;
///
/// writer.write_all(b"hello")?;
/// let events = selector.select(None)?;
/// let (_reader, name) = selector.entry(events[0].key).unwrap();
/// assert_eq!(*name, "reader");
/// # }
/// # std::io::Result::Ok(())
/// ```
pub struct Selector<S, D> {
    /// Comes before `entries`, so that it is closed before the sources that it watches.
    poller: OwnPoller,
    events: OwnEvents,
    entries: HashMap<Key, Entry<S, D>>,
    /// The entries that are always ready: those that the poller refused, and closed ones.
    always_ready: BTreeSet<Key>,
    closes: Arc<InnerMutex<Closes>>,
    next_key: usize,
}

struct Entry<S, D> {
    /// These come before `source`, so that they are dropped before it is closed.
    _subscription: Option<Subscription>,
    registration: Registration,
    source: S,
    data: D,
    interest: Interest,
}

/// The sources that may have been closed since the last `ready`, and whoever waits in `select`.
type Closes = (Vec<Key>, Option<Waker>);

/// Woken when the source with this key is closed.
struct OnClose(Key, Arc<InnerMutex<Closes>>);

impl Wake for OnClose {
    fn wake(self: Arc<Self>) {
        let (keys, waiter) = &mut *self.1.lock();
        keys.push(self.0);
        if let Some(waiter) = waiter.take() {
            waiter.wake();
        }
    }
}

/// Names a source in the [`Selector`] that gave it out. It never comes to name another one there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(usize);

/// What a [`Selector`] watches a source for. `Interest::READ | Interest::WRITE` is both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    read: bool,
    write: bool,
}

impl Interest {
    /// There is something to read or accept.
    pub const READ: Self = Self { read: true, write: false };
    /// There is room to write.
    pub const WRITE: Self = Self { read: false, write: true };
}

impl BitOr for Interest {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { read: self.read || other.read, write: self.write || other.write }
    }
}

/// A source that is ready, for at least one of its interests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// Which source it is.
    pub key: Key,
    /// Whether it is ready to read.
    pub readable: bool,
    /// Whether it is ready to write.
    pub writable: bool,
}

impl<S: AsFd, D> Selector<S, D> {
    /// Makes a selector with no sources. It needs no runtime.
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            poller: OwnPoller::new()?,
            events: OwnEvents::new(),
            entries: HashMap::new(),
            always_ready: BTreeSet::new(),
            closes: Arc::default(),
            next_key: 0,
        })
    }

    /// Adds a source, and leaves its mode as it is. If that fails, the source and `data` are dropped.
    pub fn register(&mut self, source: S, interest: Interest, data: D) -> io::Result<Key> {
        self.leave_parent()?;
        let key = Key(self.next_key);
        self.next_key += 1;
        let registration = Registration::for_owner(Sock::of(descriptor::borrow(&source)));
        let _subscription =
            registration.subscribe(Arc::new(OnClose(key, self.closes.clone())).into());
        self.entries.insert(key, Entry { _subscription, registration, source, data, interest });
        self.watch(key).inspect_err(|_| drop(self.entries.remove(&key)))?;
        Ok(key)
    }

    /// Changes what a source is watched for. A key that names none gives `NotFound`.
    pub fn modify(&mut self, key: Key, interest: Interest) -> io::Result<()> {
        self.leave_parent()?;
        let entry = self.entries.get_mut(&key).ok_or_else(unknown_key)?;
        if entry.interest != interest && !self.always_ready.contains(&key) {
            self.poller.modify_with_mode(&entry.source, request(key, interest), PollMode::Level)?;
        }
        entry.interest = interest;
        Ok(())
    }

    /// Removes a source, and gives it back with its data. A key that names none gives `NotFound`.
    pub fn unregister(&mut self, key: Key) -> io::Result<(S, D)> {
        let Entry { source, data, .. } = self.entries.remove(&key).ok_or_else(unknown_key)?;
        let is_polled = !self.always_ready.remove(&key) || !descriptor::CLOSE_REPLACES;
        if is_polled && !self.poller.is_inherited() {
            // This fails for a source that was closed in place. `ready` deals with what that leaves.
            let _ = self.poller.delete(&source);
        }
        Ok((source, data))
    }

    /// A source and its data, unless it has been unregistered.
    pub fn entry(&mut self, key: Key) -> Option<(&S, &mut D)> {
        self.entries.get_mut(&key).map(|entry| (&entry.source, &mut entry.data))
    }

    /// Waits until some sources are ready, and returns an event for each. Once `timeout` has passed
    /// it returns none; a timeout of zero only polls. When very many are ready, they take turns.
    ///
    /// In a task it suspends only that task. It fails if the caller is cancelled, ready or not, and
    /// the next call reports what was ready.
    pub fn select(&mut self, timeout: Option<Duration>) -> io::Result<Vec<Event>> {
        checkpoint()?;
        let events = self.ready()?;
        if !events.is_empty() || timeout == Some(Duration::ZERO) {
            return Ok(events);
        }
        match with_timeout(timeout.unwrap_or(Duration::MAX), || self.wait_for_events()) {
            Err(error) if Cancelled::from_io(&error).is_some() && !is_cancelled() => self.ready(),
            result => result,
        }
    }

    fn wait_for_events(&mut self) -> io::Result<Vec<Event>> {
        loop {
            self.wait()?;
            let events = self.ready()?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// The events of this moment.
    fn ready(&mut self) -> io::Result<Vec<Event>> {
        self.leave_parent()?;
        let closes = mem::take(&mut self.closes.lock().0);
        let is_closed =
            |key: &Key| self.entries.get(key).is_some_and(|it| it.registration.is_closed());
        self.always_ready.extend(closes.into_iter().filter(is_closed));
        self.events.clear();
        self.poller.wait(&mut self.events, Some(Duration::ZERO))?;
        if self.events.iter().any(|event| !self.entries.contains_key(&Key(event.key))) {
            // epoll reports a closed descriptor while a duplicate lives, and cannot be told to stop.
            self.replace_poller()?;
            return self.ready();
        }
        let polled = self.events.iter().filter(|it| !self.always_ready.contains(&Key(it.key))).map(
            |event| {
                // A hang-up or an error may come with neither direction set.
                let alone = !event.readable && !event.writable;
                (Key(event.key), event.readable || alone, event.writable || alone)
            },
        );
        let rest = self.always_ready.iter().map(|&key| (key, true, true));
        let events = polled.chain(rest).filter_map(|(key, readable, writable)| {
            let interest = self.entries[&key].interest;
            let (readable, writable) = (readable && interest.read, writable && interest.write);
            (readable || writable).then_some(Event { key, readable, writable })
        });
        Ok(events.collect())
    }

    /// Waits until there may be an event.
    fn wait(&self) -> io::Result<()> {
        let deadline = admit_or_refuse()?;
        let mut closes = self.closes.lock();
        if !closes.0.is_empty() {
            return Ok(());
        }
        closes.1 = Some(nudger());
        drop(closes);
        // The poller's own descriptor stands for the set. Failing that, each source is waited for: the
        // poll(2) backend has no descriptor, and Linux lets a source be in only 500 nested epoll sets.
        if let Some(set) = descriptor::poller_sock(&self.poller).map(Registration::new)
            && descriptor::wait_for_one(&set, Direction::Recv, false, deadline).is_ok()
        {
            return Ok(());
        }
        let each = self.entries.values().flat_map(|Entry { registration, interest, .. }| {
            [
                interest.read.then_some((registration, Direction::Recv)),
                interest.write.then_some((registration, Direction::Send)),
            ]
        });
        descriptor::wait_for_any(&each.flatten().collect::<Vec<_>>(), deadline)
    }

    #[allow(unsafe_code)]
    fn watch(&mut self, key: Key) -> io::Result<()> {
        let entry = &self.entries[&key];
        let (sock, request) = (entry.registration.sock, request(key, entry.interest));
        // SAFETY: `entries` owns the source, and gives it up only in `unregister`, which takes it out of
        // the poller, and in the drop, after the poller.
        if entry.registration.is_closed() || !unsafe { self.poller.watch(sock, request) }? {
            self.always_ready.insert(key);
        }
        Ok(())
    }

    /// In the child of a fork, takes a poller that the parent does not share.
    fn leave_parent(&mut self) -> io::Result<()> {
        if self.poller.is_inherited() { self.replace_poller() } else { Ok(()) }
    }

    fn replace_poller(&mut self) -> io::Result<()> {
        self.poller = OwnPoller::new()?;
        self.always_ready.clear();
        let keys: Vec<Key> = self.entries.keys().copied().collect();
        keys.into_iter().try_for_each(|key| self.watch(key))
    }
}

impl<S, D> fmt::Debug for Selector<S, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").field("sources", &self.entries.len()).finish_non_exhaustive()
    }
}

fn unknown_key() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "no source in this selector has that key")
}

fn request(key: Key, interest: Interest) -> polling::Event {
    polling::Event::new(key.0, interest.read, interest.write)
}
