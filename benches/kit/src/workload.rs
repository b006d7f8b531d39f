//! The sizes of the jobs, and the computation in those that compute. `go/workload.go` has the same for Go's jobs.

use std::hint::black_box;
use std::time::Duration;

/// Yields by each task in one batch: enough to dwarf the cost of spawning it.
pub const YIELDS: usize = 100;
/// Tasks in the job `equal`, each of which computes once.
pub const EQUAL_TASKS: usize = 1000;
/// Tasks in the job `uneven`.
pub const BUSY_TASKS: usize = 8;
/// How often each of those computes, with a yield after each time.
pub const BUSY_TURNS: usize = 125;
/// The capacity of the channel in the job `stream`.
pub const CAPACITY: usize = 128;
/// Tasks that share the lock in the job `mutex`.
pub const LOCKERS: usize = 8;
/// Locks by each of those in one batch.
pub const LOCKS: usize = 1000;
/// Tasks in the job `burst`.
pub const BURST: usize = 2000;
/// Tasks in the job `timers`.
pub const SLEEPERS: usize = 100_000;
/// Channels in the job `select`, each with a sender of its own.
pub const ARMS: usize = 16;
/// Receivers in the jobs `broadcast` and `watch`.
pub const LISTENERS: usize = 1000;
/// Messages in one round of the job `broadcast`.
pub const NEWS: usize = 16;

/// How long the sleeper with this number sleeps. All have started before the first wakes.
pub fn nap(number: usize) -> Duration {
    Duration::from_millis(1000) + Duration::from_micros(number as u64 * 7919 % 200_000)
}

/// Computes for about a tenth of a millisecond. Each step needs the last, so no compiler gains.
#[inline(never)]
pub fn compute() {
    let mut bits: u64 = black_box(1);
    for _ in 0..50_000 {
        bits ^= bits << 13;
        bits ^= bits >> 7;
        bits ^= bits << 17;
    }
    black_box(bits);
}
