//! Waiting for any of several descriptors, and then asking which are ready.
//!
//! A wait does not say what has ended it, and may end early. So only poll(2) decides what is ready.

use std::io;
use std::time::{Duration, Instant};

use super::driver::Registration;
use super::sys::{self, Direction, Sock};
use super::wait;

/// A descriptor that is waited for in one direction, with data of the waiter's.
pub(crate) struct Watch<T> {
    pub(crate) registration: Registration,
    pub(crate) direction: Direction,
    /// Whether the descriptor may be edge-triggered: see `Driver::arm`.
    pub(crate) edge_ok: bool,
    pub(crate) data: T,
}

impl<T> Watch<T> {
    /// The descriptor must stay open for as long as this lives.
    pub(crate) fn new(sock: Sock, direction: Direction, data: T) -> Self {
        Self { registration: Registration::new(sock), direction, edge_ok: false, data }
    }

    /// Waits until one of `all` may be ready, or a nudge, or `deadline`. `all` must not be empty.
    pub(crate) fn wait(all: &[Self], deadline: Option<Instant>) -> io::Result<()> {
        if let [only] = all {
            return wait::wait_for_one(&only.registration, only.direction, only.edge_ok, deadline);
        }
        let any: Vec<_> = all.iter().map(|it| (&it.registration, it.direction)).collect();
        wait::wait_for_any(&any, deadline)
    }

    /// Says of each whether it is ready now. One that has been closed in place is.
    pub(crate) fn poll(all: &[Self]) -> io::Result<impl Iterator<Item = bool>> {
        let socks = all.iter().map(|it| (it.registration.sock, it.direction));
        let are_ready = sys::poll_each(socks, Some(Duration::ZERO))?;
        Ok(are_ready.zip(all).map(|(is_ready, it)| is_ready || it.registration.is_closed()))
    }

    /// The first that is ready now.
    pub(crate) fn first_ready(all: &[Self]) -> io::Result<Option<&Self>> {
        Ok(Self::poll(all)?.position(|is_ready| is_ready).map(|index| &all[index]))
    }
}
