//! A server's counts of connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// The live counts of one server's connections, for any task or thread. See
/// [`Server::metrics`](crate::Server::metrics).
#[derive(Clone, Debug)]
pub struct ServerMetrics(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    open: AtomicUsize,
    accepted: AtomicU64,
    failed: AtomicU64,
}

/// Counts one connection as open until it is dropped.
pub(super) struct Open<'a>(&'a Counts);

impl ServerMetrics {
    pub(super) fn new() -> Self {
        Self(Arc::default())
    }

    /// The connections that have been accepted and whose handlers have not ended.
    pub fn open(&self) -> usize {
        self.0.open.load(Relaxed)
    }

    /// How many connections have been accepted in all.
    pub fn accepted(&self) -> u64 {
        self.0.accepted.load(Relaxed)
    }

    /// How many handlers have ended with a panic or an error. A timeout counts, and a cancel does not.
    pub fn failed(&self) -> u64 {
        self.0.failed.load(Relaxed)
    }

    pub(super) fn note_accept(&self) -> Open<'_> {
        self.0.accepted.fetch_add(1, Relaxed);
        self.0.open.fetch_add(1, Relaxed);
        Open(&self.0)
    }
}

impl Open<'_> {
    pub(super) fn note_failure(&self) {
        self.0.failed.fetch_add(1, Relaxed);
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.open.fetch_sub(1, Relaxed);
    }
}
