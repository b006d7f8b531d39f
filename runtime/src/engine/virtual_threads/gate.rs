//! Who may use a worker while it runs a virtual thread.
//!
//! ```text
//!              open(turn), by whoever has the worker
//!     closed ─────────────────────────────────────────▶ open for that turn
//!            ◀─────────────────────────────────────────
//!              close(turn), by the task's thread or by a spare one: the winner has the worker
//! ```
//!
//! The loop opens the gate just before it resumes a virtual thread. That task closes it for each use of
//! the worker and opens it again, and the loop closes it when the task suspends. So it is open only while
//! nobody is using the worker, and then a spare thread can take it.
//!
//! A turn's number is never used again. So once a task has lost the gate, it loses every time, and is
//! *left behind*: it is `away` for the rest of that turn.
//! Losing never waits or suspends, so the gate has no place in any order of locks.

use crate::engine::base::atomic::AtomicU64;
use crate::engine::base::atomic::Ordering::{Acquire, Relaxed, Release};

/// Turns are numbered from 1.
const CLOSED: u64 = 0;

#[derive(Default)]
#[repr(align(64))]
pub(super) struct Gate(AtomicU64);

impl Gate {
    #[inline]
    pub(super) fn open(&self, turn: u64) {
        self.0.store(turn, Release);
    }

    /// Says whether the caller now has the worker.
    #[inline]
    pub(super) fn close(&self, turn: u64) -> bool {
        self.0.compare_exchange(turn, CLOSED, Acquire, Relaxed).is_ok()
    }

    /// The turn that it is open for.
    pub(super) fn turn(&self) -> Option<u64> {
        Some(self.0.load(Relaxed)).filter(|&turn| turn != CLOSED)
    }
}
