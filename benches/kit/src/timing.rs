//! Times an operation that is too short to time once.

use nix::time::ClockId;
use std::time::{Duration, Instant};

/// The least that a measured run lasts, in seconds. Runs are short so that the contenders of one
/// round meet the same machine.
const WINDOW: f64 = 0.04;

/// Reports the nanoseconds that one operation takes, by the clock and in CPU time, where `run(n)` does
/// `n * batch` of them.
///
/// Runs that end too soon are the warm-up, and so is the first, however long it takes.
pub fn time_each(batch: usize, mut run: impl FnMut(usize)) {
    run(1);
    let mut batches = 1;
    loop {
        let (start, cpu_before) = (Instant::now(), cpu_seconds());
        run(batches);
        let seconds = start.elapsed().as_secs_f64();
        if seconds >= WINDOW {
            let each = |seconds: f64| seconds * 1e9 / (batches * batch) as f64;
            let cpu = cpu_seconds() - cpu_before;
            return crate::cli::report(&[("ns", each(seconds)), ("cpu_ns", each(cpu))]);
        }
        let growth = (1.25 * WINDOW / seconds).min(30.0);
        batches = (batches as f64 * growth).ceil() as usize;
    }
}

/// Reports the 99th percentile.
pub fn report_lateness(mut lateness: Vec<Duration>) {
    lateness.sort_unstable();
    crate::cli::report(&[("ns", lateness[lateness.len() * 99 / 100].as_nanos() as f64)]);
}

/// The CPU time of all of this process's threads.
pub fn cpu_seconds() -> f64 {
    Duration::from(ClockId::CLOCK_PROCESS_CPUTIME_ID.now().unwrap()).as_secs_f64()
}
