//! A `Green`'s timeouts and non-blocking flag, which its clones share.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::engine::descriptor::Direction;

#[derive(Default)]
pub(super) struct Settings {
    pub(super) nonblocking: AtomicBool,
    /// In nanoseconds, by direction. Zero is none.
    timeouts: [AtomicU64; 2],
}

impl Settings {
    #[inline]
    pub(super) fn timeout(&self, direction: Direction) -> Option<Duration> {
        match self.timeouts[direction as usize].load(Relaxed) {
            0 => None,
            u64::MAX => Some(Duration::MAX),
            nanos => Some(Duration::from_nanos(nanos)),
        }
    }

    pub(super) fn set_timeout(
        &self,
        direction: Direction,
        time: Option<Duration>,
    ) -> io::Result<()> {
        if time == Some(Duration::ZERO) {
            let message = "a timeout cannot be zero; for none, pass `None`";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let nanos = time.map_or(0, |time| time.as_nanos().try_into().unwrap_or(u64::MAX));
        self.timeouts[direction as usize].store(nanos, Relaxed);
        Ok(())
    }
}
