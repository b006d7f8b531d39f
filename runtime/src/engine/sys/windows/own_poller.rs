//! A `Selector`'s set of sockets, with the methods of `polling::Poller`.
//!
//! A completion port learns of a change only in a later wait, and keeps events that are no longer true.
//! A selector asks what is ready at this moment, which `WSAPoll` answers.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Duration;

use polling::{Event, PollMode};

use super::descriptor::{AsFd, poll_each};
use crate::engine::sys::readiness::{Direction, Sock};

#[derive(Default)]
pub(crate) struct OwnPoller(BTreeMap<Sock, Event>);

pub(crate) type OwnEvents = Vec<Event>;

impl OwnPoller {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self::default())
    }

    pub(crate) fn is_inherited(&self) -> bool {
        false
    }

    /// # Safety
    ///
    /// The socket must be deleted before it is closed.
    pub(crate) unsafe fn watch(&mut self, sock: Sock, request: Event) -> io::Result<bool> {
        if self.0.contains_key(&sock) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.0.insert(sock, request);
        Ok(true)
    }

    pub(crate) fn modify_with_mode(
        &mut self,
        source: impl AsFd,
        request: Event,
        _: PollMode,
    ) -> io::Result<()> {
        self.0.insert(Sock::of(source.as_socket()), request);
        Ok(())
    }

    pub(crate) fn delete(&mut self, source: impl AsFd) -> io::Result<()> {
        self.0.remove(&Sock::of(source.as_socket()));
        Ok(())
    }

    /// Only polls, whatever the timeout.
    pub(crate) fn wait(&self, events: &mut OwnEvents, _: Option<Duration>) -> io::Result<()> {
        let asked = self.0.iter().flat_map(|(&sock, request)| {
            let recv = request.readable.then_some((sock, Direction::Recv));
            recv.into_iter().chain(request.writable.then_some((sock, Direction::Send)))
        });
        let mut ready = poll_each(asked, Some(Duration::ZERO))?;
        let all = self.0.values().map(|request| {
            let readable = request.readable && ready.next() == Some(true);
            Event::new(request.key, readable, request.writable && ready.next() == Some(true))
        });
        events.extend(all.filter(|event| event.readable || event.writable));
        Ok(())
    }
}
