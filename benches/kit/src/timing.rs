//! Times an operation that is too short to time once.

use std::time::Instant;

/// The least that a measured run lasts, in seconds. Runs are short so that the contenders of one
/// round meet the same machine.
const WINDOW: f64 = 0.04;

/// Reports the nanoseconds that one operation takes, where `run(n)` does `n * batch` of them.
///
/// Runs that end too soon are the warm-up, and so is the first, however long it takes.
pub fn time_each(batch: usize, mut run: impl FnMut(usize)) {
    run(1);
    let mut batches = 1;
    loop {
        let start = Instant::now();
        run(batches);
        let seconds = start.elapsed().as_secs_f64();
        if seconds >= WINDOW {
            return crate::cli::report(&[("ns", seconds * 1e9 / (batches * batch) as f64)]);
        }
        let growth = (1.25 * WINDOW / seconds).min(30.0);
        batches = (batches as f64 * growth).ceil() as usize;
    }
}
