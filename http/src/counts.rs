//! A server's counts of requests. It keeps them only for a `Monitor`, since every worker writes to them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

#[derive(Debug, Default)]
pub(crate) struct Counts {
    /// By the first digit of the status, less one.
    pub(crate) responses: [AtomicU64; 9],
    /// Handlers that have failed or panicked.
    pub(crate) failures: AtomicU64,
}

impl Counts {
    pub(crate) fn note_response(&self, status: StatusCode) {
        self.responses[usize::from(status.as_u16() / 100 - 1)].fetch_add(1, Relaxed);
    }

    pub(crate) fn note_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }
}
