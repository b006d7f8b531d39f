//! Tells whether a client is taking a connection's output.
//!
//! The kernel's buffer holds megabytes. While a slow client works through that, no write succeeds and no
//! stream's window opens, and yet the client is not idle.

use std::sync::Arc;
use std::time::Instant;

use withy_runtime::time;

use super::wire::Meter;
use crate::transport::Transport;

/// Less than this in transit is the ordinary traffic of a client that keeps up.
const BACKLOG: usize = 16 << 10;

pub(super) struct Progress {
    pub(super) meter: Arc<Meter>,
    transport: Arc<Transport>,
    /// Since when writes have found no room, and how much had then been written.
    blocked: Option<(Instant, u64)>,
    /// How much had been written at the last look, and how much of that was in transit.
    seen: (u64, usize),
    taken_at: Instant,
}

impl Progress {
    pub(super) fn new(transport: Arc<Transport>) -> Self {
        Self {
            meter: Arc::default(),
            transport,
            blocked: None,
            seen: (0, 0),
            taken_at: time::now(),
        }
    }

    pub(super) fn note_writes(&mut self, now: Instant) {
        let written = self.meter.written();
        let unchanged = self.blocked.filter(|&(_, before)| before == written);
        self.blocked = self.meter.is_blocked().then(|| unchanged.unwrap_or((now, written)));
    }

    pub(super) fn blocked_since(&self) -> Option<Instant> {
        self.blocked.map(|(since, _)| since)
    }

    /// Notes that a stream which was waiting for the client has got further.
    pub(super) fn note_taken(&mut self, now: Instant) {
        self.taken_at = now;
    }

    /// When the client was last found to be behind, and yet further than before.
    pub(super) fn taken_at(&self) -> Instant {
        self.taken_at
    }

    /// Asks the kernel.
    pub(super) fn look(&mut self, now: Instant) {
        let (written, in_transit) = (self.meter.written(), self.transport.socket.unacknowledged());
        let before = std::mem::replace(&mut self.seen, (written, in_transit));
        if in_transit >= BACKLOG && (written > before.0 || in_transit < before.1) {
            self.taken_at = now;
        }
    }
}
