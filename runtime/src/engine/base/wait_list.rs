//! A first-in, first-out queue that anyone can leave from the middle.

use std::collections::VecDeque;

/// A queue with room for more than this gives some back when it is three quarters empty.
const MAX_IDLE_CAPACITY: usize = 1024;

/// A place in one [`WaitList`]. It is never given out again, so a stale one finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

/// Most lists hold one waiter, which needs no allocation. `first`, if any, is older than `rest`.
#[derive(Debug)]
pub(crate) struct WaitList<T> {
    first: Option<(Ticket, T)>,
    /// Boxed, since every task has two lists, and few have a `rest`.
    rest: Option<Box<Queue<T>>>,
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
            self.rest.get_or_insert_default().push(ticket, waiter());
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
        self.first.take().map(|(_, waiter)| waiter).or_else(|| self.rest.as_mut()?.take(0))
    }

    #[inline]
    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<T> {
        match self.first.take_if(|(first, _)| *first == ticket) {
            Some((_, waiter)) => Some(waiter),
            None => self.rest.as_mut().and_then(|rest| rest.take(rest.find(ticket)?)),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Ticket, &T)> {
        let first = self.first.iter().map(|(ticket, waiter)| (*ticket, waiter));
        let rest = self.rest.iter().flat_map(|rest| &rest.places);
        first.chain(rest.filter_map(|(ticket, waiter)| Some((*ticket, waiter.as_ref()?))))
    }

    pub(crate) fn contains(&self, ticket: Ticket) -> bool {
        self.first.as_ref().is_some_and(|(first, _)| *first == ticket)
            || self.rest.as_ref().is_some_and(|rest| rest.find(ticket).is_some())
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.rest.as_ref().map_or(0, |rest| rest.waiters)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none() && self.rest.as_ref().is_none_or(|rest| rest.waiters == 0)
    }
}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Waiters in the order of their tickets. One that leaves from the middle leaves a hole. The first place is
/// never a hole, and at most half of the places are.
#[derive(Debug)]
struct Queue<T> {
    places: VecDeque<(Ticket, Option<T>)>,
    waiters: usize,
}

impl<T> Queue<T> {
    fn push(&mut self, ticket: Ticket, waiter: T) {
        self.places.push_back((ticket, Some(waiter)));
        self.waiters += 1;
    }

    fn find(&self, ticket: Ticket) -> Option<usize> {
        // Most who ask have been popped.
        self.places.front().filter(|(oldest, _)| *oldest <= ticket)?;
        let place = self.places.binary_search_by_key(&ticket, |(ticket, _)| *ticket).ok()?;
        self.places[place].1.is_some().then_some(place)
    }

    fn take(&mut self, place: usize) -> Option<T> {
        let waiter = self.places.get_mut(place)?.1.take()?;
        self.waiters -= 1;
        while self.places.pop_front_if(|(_, waiter)| waiter.is_none()).is_some() {}
        if self.places.len() > 2 * self.waiters {
            self.places.retain(|(_, waiter)| waiter.is_some());
        }
        if self.places.capacity() > MAX_IDLE_CAPACITY.max(4 * self.places.len()) {
            self.places.shrink_to(2 * self.places.len());
        }
        Some(waiter)
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self { places: VecDeque::new(), waiters: 0 }
    }
}

#[cfg(all(test, not(withy_loom)))]
mod tests {
    use super::*;

    #[test]
    fn it_does_what_a_plain_list_does_and_keeps_little_room() {
        let (mut list, mut model) = (WaitList::new(), Vec::new());
        let (mut rng, mut tickets) = (fastrand::Rng::with_seed(1), Vec::new());
        for step in 0..12_000 {
            let pushes = if step < 3000 { 9 } else { 2 };
            if rng.u8(..10) < pushes {
                tickets.push(list.push(step));
                model.push((tickets[tickets.len() - 1], step));
            } else if rng.u8(..4) == 0 {
                assert_eq!(list.pop(), (!model.is_empty()).then(|| model.remove(0).1));
            } else if let Some(&ticket) = rng.choice(&tickets) {
                let place = model.binary_search_by_key(&ticket, |it| it.0).ok();
                assert_eq!(list.contains(ticket), place.is_some());
                assert_eq!(list.remove(ticket), place.map(|place| model.remove(place).1));
            }
            assert_eq!((list.len(), list.is_empty()), (model.len(), model.is_empty()));
            if step % 100 == 0 {
                assert!(list.iter().map(|(ticket, it)| (ticket, *it)).eq(model.iter().copied()));
            }
        }
        while list.pop().is_some() {}
        assert!(list.rest.unwrap().places.capacity() <= MAX_IDLE_CAPACITY);
    }
}
