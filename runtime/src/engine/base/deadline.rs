//! Arithmetic on deadlines, where `None` is never.

use std::time::{Duration, Instant};

#[inline]
pub(crate) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}

/// The time until `deadline`, cut to what every system call takes. Waking early does no harm.
pub(crate) fn time_left(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).min(Duration::from_secs(24 * 60 * 60))
}
