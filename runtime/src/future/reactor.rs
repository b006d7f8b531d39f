//! What the future of one `block_on` waits for, and the one wait that covers all of it.
//!
//! A socket's future that cannot go on files its descriptor and its waker here, and a `Sleep` its
//! deadline. An entry stays until it *fires*, which wakes the waker and removes the entry, since
//! combinators poll only the futures that were woken. Firing early is harmless: the future tries
//! again, and files a new entry.
//!
//! While a descriptor is filed, polling its future makes no system call.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;
use std::{io, mem};

use smallvec::SmallVec;

use super::signal::{News, Signal};
use crate::engine::descriptor::{Direction, Registration, Watch};
use crate::engine::{Ambient, Cause, admit_or_refuse, earlier, park};
use crate::{Cancelled, time};

/// A future that is woken this often in a row has its descriptors polled all the same. Otherwise a
/// future that is always busy would never learn that one is ready.
const POLL_EVERY: u8 = 32;

pub(crate) struct Reactor {
    pub(super) signal: Arc<Signal>,
    /// The signal, as the future's waker.
    pub(super) waker: Waker,
    /// Whether an entry has fired that was filed with `waker`.
    has_fired_own: Cell<bool>,
    /// Sorted by registration and direction, with one entry for each.
    descriptors: RefCell<SmallVec<[Entry; 1]>>,
    /// The waits in a row that a wake has ended.
    wakes: Cell<u8>,
    /// Why the last wait for descriptors could not begin. The next future to file one gets this.
    failure: Cell<Option<io::Error>>,
}

/// Its registration is a weak one, since the future may drop its socket or give it away. Its waker is
/// `None` for the reactor's own, which is the usual case, and then needs no atomic operation.
type Entry = Watch<Option<Waker>>;

/// Makes the outer reactor current again.
struct Leave<'a> {
    reactor: &'a Reactor,
    outer: Option<NonNull<()>>,
}

impl Drop for Leave<'_> {
    fn drop(&mut self) {
        Ambient::with(|ambient| ambient.reactor.set(self.outer));
        // A future that was only lent to this `block_on` must file its entries again with the next.
        self.reactor.fire_all();
    }
}

impl Reactor {
    /// Calls `f` with a new reactor, which is the current one meanwhile.
    #[inline]
    pub(super) fn enter<T>(f: impl FnOnce(&Self) -> T) -> T {
        let signal = Arc::<Signal>::default();
        let waker = Waker::from(signal.clone());
        let reactor = &Self {
            signal,
            waker,
            has_fired_own: Cell::new(false),
            descriptors: RefCell::default(),
            wakes: Cell::new(0),
            failure: Cell::new(None),
        };
        let outer = Ambient::with(|it| it.reactor.replace(Some(NonNull::from(reactor).cast())));
        let _leave = Leave { reactor, outer };
        f(reactor)
    }

    /// # Panics
    ///
    /// Outside `block_on`.
    #[inline]
    #[allow(unsafe_code)]
    pub(crate) fn with_current<T>(f: impl FnOnce(&Self) -> T) -> T {
        let current = Ambient::with(|ambient| ambient.reactor.get()).expect(
            "cannot poll one of withy's sockets or timers here: only `withy::block_on` can wait for them",
        );
        // SAFETY: an ambient belongs to one stack. So the reactor is in a frame of `enter` on this one,
        // which cannot return before this call has.
        f(unsafe { current.cast().as_ref() })
    }

    #[cfg(feature = "tokio")]
    pub(super) fn has_descriptors(&self) -> bool {
        !self.descriptors.borrow().is_empty()
    }

    fn find(&self, registration: &Registration, direction: Direction) -> Result<usize, usize> {
        let key = |entry: &Entry| (entry.registration.identity(), entry.direction);
        self.descriptors.borrow().binary_search_by_key(&(registration.identity(), direction), key)
    }

    /// If the descriptor is filed already, has it wake `waker`, and gives true.
    pub(crate) fn renew(&self, it: &Registration, direction: Direction, waker: &Waker) -> bool {
        let Ok(index) = self.find(it, direction) else { return false };
        let waker = self.unless_own(waker);
        let _old = mem::replace(&mut self.descriptors.borrow_mut()[index].data, waker);
        true
    }

    #[inline]
    fn unless_own(&self, waker: &Waker) -> Option<Waker> {
        (!waker.will_wake(&self.waker)).then(|| waker.clone())
    }

    /// Has `waker` woken when the descriptor may be ready.
    pub(crate) fn file(
        &self,
        it: &Registration,
        direction: Direction,
        edge_ok: bool,
        waker: &Waker,
    ) -> io::Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let entry = Entry {
            registration: it.downgrade(),
            direction,
            edge_ok,
            data: self.unless_own(waker),
        };
        match self.find(it, direction) {
            Ok(index) => self.descriptors.borrow_mut()[index] = entry,
            Err(index) => self.descriptors.borrow_mut().insert(index, entry),
        }
        Ok(())
    }

    /// Waits until the future has been woken, by an entry that fired or by anything else.
    ///
    /// A wait does not say what ended it, so the entries are checked unless a wake has. A descriptor
    /// that became ready along with a wake ends the next wait at once.
    pub(super) fn wait(&self) -> Result<(), Cancelled> {
        self.failure.set(None);
        loop {
            let mut outcome = Ok(Ok(()));
            let News { is_woken, earliest_timer } = self.signal.wait(|timer| {
                outcome = admit_or_refuse().map(|limit| self.suspend(earlier(limit, timer)));
            });
            if let Err(error) = outcome? {
                self.failure.set(Some(error));
                self.fire_descriptors();
            }
            if is_woken && self.wakes.get() < POLL_EVERY {
                self.wakes.update(|count| count + 1);
            } else {
                self.wakes.set(0);
                self.fire_ready_descriptors();
                if let Some(earliest) = earliest_timer
                    && let now = time::now()
                    && earliest <= now
                {
                    self.signal.fire_timers(|deadline| deadline <= now);
                }
            }
            if self.has_fired_own.take() || is_woken || self.signal.take_wake() {
                return Ok(());
            }
        }
    }

    fn suspend(&self, deadline: Option<Instant>) -> io::Result<()> {
        match &self.descriptors.borrow()[..] {
            [] => {
                park(Cause::Future.into(), deadline, true);
                Ok(())
            }
            all => Watch::wait(all, deadline),
        }
    }

    fn fire_ready_descriptors(&self) {
        // The cheapest way to find out about a single one is to let its future try.
        if self.descriptors.borrow().len() <= 1 {
            return self.fire_descriptors();
        }
        let all = self.descriptors.take();
        // After an error, every future tries for itself.
        let mut are_ready = Vec::from_iter(Watch::poll(&all).into_iter().flatten()).into_iter();
        let (fired, kept): (SmallVec<_>, _) =
            all.into_iter().partition(|_| are_ready.next().unwrap_or(true));
        self.descriptors.replace(kept);
        fired.into_iter().for_each(|entry| self.fire(entry));
    }

    fn fire_descriptors(&self) {
        let pop = || self.descriptors.borrow_mut().pop();
        while let Some(entry) = pop() {
            self.fire(entry);
        }
    }

    #[inline]
    fn fire(&self, entry: Entry) {
        match entry.data {
            Some(waker) => waker.wake(),
            None => self.has_fired_own.set(true),
        }
    }

    /// Lets every future try again.
    pub(super) fn fire_all(&self) {
        self.fire_descriptors();
        self.signal.fire_timers(|_| true);
    }
}
