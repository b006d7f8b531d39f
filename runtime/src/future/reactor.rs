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
use std::time::{Duration, Instant};
use std::{io, mem};

use smallvec::SmallVec;

use super::signal::{News, Signal};
use crate::engine::base::earlier;
use crate::engine::driver::Registration;
use crate::engine::sys::{self, Direction};
use crate::engine::task::{Ambient, Cause};
use crate::engine::wait::{self, Cancelled};
use crate::time;

/// A future that is woken this often in a row has its entries looked at all the same. Otherwise one that
/// is always busy would never hear of them.
const LOOK_EVERY: u8 = 32;

pub(crate) struct Reactor {
    pub(super) signal: Arc<Signal>,
    /// The signal, as the future's waker.
    pub(super) waker: Waker,
    /// An entry has fired whose waker is that one.
    has_fired_own: Cell<bool>,
    /// See `internal::let_polls_batch`.
    pub(crate) may_batch: Cell<bool>,
    /// Sorted by registration and direction, with one entry for each.
    descriptors: RefCell<SmallVec<[Entry; 1]>>,
    /// The waits in a row that a wake has ended.
    wakes: Cell<u8>,
    /// Why the last wait for descriptors could not begin. The next future to file one gets this.
    failure: Cell<Option<io::Error>>,
}

struct Entry {
    /// A weak one: the future may drop its socket, or give it away, while this is filed.
    registration: Registration,
    direction: Direction,
    /// See `Driver::arm`.
    edge_ok: bool,
    /// `None` for the reactor's own, which is the usual case, and needs no atomic operation.
    waker: Option<Waker>,
}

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
        let (has_fired_own, may_batch, descriptors, wakes, failure) = Default::default();
        let reactor =
            &Self { signal, waker, has_fired_own, may_batch, descriptors, wakes, failure };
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

    fn find(&self, registration: &Registration, direction: Direction) -> Result<usize, usize> {
        let key = |entry: &Entry| (entry.registration.identity(), entry.direction);
        self.descriptors.borrow().binary_search_by_key(&(registration.identity(), direction), key)
    }

    /// If the descriptor is filed already, has it wake `waker`, and gives true.
    pub(crate) fn renew(&self, it: &Registration, direction: Direction, waker: &Waker) -> bool {
        let Ok(index) = self.find(it, direction) else { return false };
        let waker = self.unless_own(waker);
        let _old = mem::replace(&mut self.descriptors.borrow_mut()[index].waker, waker);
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
            waker: self.unless_own(waker),
        };
        match self.find(it, direction) {
            Ok(index) => self.descriptors.borrow_mut()[index] = entry,
            Err(index) => self.descriptors.borrow_mut().insert(index, entry),
        }
        Ok(())
    }

    /// Waits until the future has been woken, by an entry that fired or by anything else.
    ///
    /// A wait does not say what ended it, so the entries are looked at if no wake did. If a wake hides
    /// that one is ready, that one ends the next wait at once.
    pub(super) fn wait(&self) -> Result<(), Cancelled> {
        self.failure.set(None);
        loop {
            let mut outcome = Ok(Ok(()));
            let News { is_woken, earliest_timer } = self.signal.wait(|timer| {
                outcome = wait::admit_or_refuse().map(|limit| self.suspend(earlier(limit, timer)));
            });
            if let Err(error) = outcome? {
                self.failure.set(Some(error));
                self.fire_descriptors();
            }
            if is_woken && self.wakes.get() < LOOK_EVERY {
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
                wait::park(Cause::Future.into(), deadline, true);
                Ok(())
            }
            [only] => {
                wait::wait_for_one(&only.registration, only.direction, only.edge_ok, deadline)
            }
            all => {
                let any: Vec<_> = all.iter().map(|it| (&it.registration, it.direction)).collect();
                wait::wait_for_any(&any, deadline)
            }
        }
    }

    fn fire_ready_descriptors(&self) {
        // The cheapest way to find out about a single one is to let its future try.
        if self.descriptors.borrow().len() <= 1 {
            return self.fire_descriptors();
        }
        let all = self.descriptors.take();
        let socks: Vec<_> = all.iter().map(|it| (it.registration.sock, it.direction)).collect();
        let mut are_ready = sys::poll_each(socks, Some(Duration::ZERO)).into_iter().flatten();
        let is_ready =
            |entry: &Entry| are_ready.next().unwrap_or(true) || entry.registration.is_closed();
        let (fired, kept): (SmallVec<_>, _) = all.into_iter().partition(is_ready);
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
        match entry.waker {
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
