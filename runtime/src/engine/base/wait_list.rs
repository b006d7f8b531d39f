//! A first-in, first-out queue that anyone can leave from the middle.

use std::collections::BTreeMap;

/// A place in one [`WaitList`]. It is never given out again, so a stale one finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// Most lists hold one waiter, which needs no allocation. `first`, if any, is older than `rest`.
#[derive(Debug)]
pub(crate) struct WaitList<T> {
    first: Option<(Ticket, T)>,
    #[expect(clippy::box_collection, reason = "every task has two lists, and few have a `rest`")]
    rest: Option<Box<BTreeMap<Ticket, T>>>,
    issued: u64,
}

impl<T> WaitList<T> {
    pub(crate) const fn new() -> Self {
        Self { first: None, rest: None, issued: 0 }
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, waiter: T) -> Ticket {
        self.push_with(|| waiter)
    }

    /// Builds the waiter in its place. A copy of a large one would stall on the stores just made.
    #[inline(always)]
    pub(crate) fn push_with(&mut self, waiter: impl FnOnce() -> T) -> Ticket {
        self.issued += 1;
        let ticket = Ticket(self.issued);
        if self.is_empty() {
            self.first = Some((ticket, waiter()));
        } else {
            self.rest.get_or_insert_default().insert(ticket, waiter());
        }
        ticket
    }

    /// Pops a waiter that came to an empty list, if it is `wanted`. Unlike `pop` it keeps the waiter in
    /// registers, which takes a fifth off a channel's round trip.
    #[inline(always)]
    pub(crate) fn pop_inline_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        self.first.take_if(|(_, waiter)| wanted(waiter)).map(|(_, waiter)| waiter)
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.first.take().or_else(|| self.rest.as_mut()?.pop_first()).map(|(_, waiter)| waiter)
    }

    #[inline]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        match self.first.take_if(|(first, _)| *first == ticket) {
            Some((_, waiter)) => Some(waiter),
            None => self.rest.as_mut()?.remove(&ticket),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let first = self.first.iter().map(|(ticket, waiter)| (*ticket, waiter));
        let rest = self.rest.iter().flat_map(|rest| rest.iter());
        first.chain(rest.map(|(ticket, waiter)| (*ticket, waiter)))
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.first.as_ref().is_some_and(|(first, _)| *first == ticket)
            || self.rest.as_ref().is_some_and(|rest| rest.contains_key(&ticket))
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.len())
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.as_ref().is_none_or(|rest| rest.is_empty())
    }
}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        Self::new()
    }
}
