//! Who waits for one direction, by socket and then in the order of their coming.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::engine::sys::Sock;

/// Each waiter comes with a sequence number, which grows from one wait to the next.
pub(crate) struct WaitMap<T> {
    first: RefCell<Vec<Option<(u64, T)>>>,
    rest: RefCell<BTreeMap<(Sock, u64), T>>,
    len: Cell<usize>,
}

impl<T> WaitMap<T> {
    pub(super) fn new() -> Self {
        Self { first: RefCell::default(), rest: RefCell::default(), len: Cell::new(0) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len.get()
    }

    #[inline(always)]
    pub(crate) fn push(&self, sock: Sock, sequence: u64, waiter: T) {
        self.len.set(self.len() + 1);
        match entry(&mut self.first.borrow_mut(), sock) {
            first @ None => *first = Some((sequence, waiter)),
            Some(_) => drop(self.rest.borrow_mut().insert((sock, sequence), waiter)),
        }
    }

    /// The sequence number of the socket's first waiter.
    pub(super) fn first(&self, sock: Sock) -> Option<u64> {
        Some(self.first.borrow().get(sock.index())?.as_ref()?.0)
    }

    #[inline(always)]
    pub(super) fn pop(&self, sock: Sock) -> Option<T> {
        let (mut first, mut rest) = (self.first.borrow_mut(), self.rest.borrow_mut());
        let first = first.get_mut(sock.index())?;
        let (_, waiter) = first.take()?;
        self.len.set(self.len() - 1);
        if !rest.is_empty() {
            *first = Self::take_next(&mut rest, sock);
        }
        Some(waiter)
    }

    /// Gives the socket's first waiter to `wake`, and says whether there was one.
    #[inline(always)]
    pub(super) fn wake_first(&self, sock: Sock, wake: &impl Fn(T)) -> bool {
        let Some(waiter) = self.pop(sock) else { return false };
        (*wake)(waiter);
        true
    }

    #[cold]
    fn take_next(rest: &mut BTreeMap<(Sock, u64), T>, sock: Sock) -> Option<(u64, T)> {
        let (&next, _) = rest.range((sock, 0)..=(sock, u64::MAX)).next()?;
        Some((next.1, rest.remove(&next)?))
    }

    /// Takes out a waiter, unless it is gone already.
    #[inline(always)]
    pub(crate) fn remove(&self, sock: Sock, sequence: u64) {
        match self.first(sock) {
            None => {}
            Some(first) if first == sequence => drop(self.pop(sock)),
            Some(_) => {
                let was_there = self.rest.borrow_mut().remove(&(sock, sequence)).is_some();
                self.len.set(self.len() - usize::from(was_there));
            }
        }
    }
}

/// The socket's item in `table`, which grows to have one.
pub(super) fn entry<T: Default>(table: &mut Vec<T>, sock: Sock) -> &mut T {
    if table.len() <= sock.index() {
        table.resize_with(sock.index() + 1, T::default);
    }
    &mut table[sock.index()]
}
