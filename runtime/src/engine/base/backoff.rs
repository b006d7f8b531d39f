//! Pauses between looks at something that no descriptor announces.

use std::time::Duration;

/// A series of pauses, each twice as long as the one before, up to a limit.
#[derive(Clone, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    /// What waits use, unless they have a reason for another series.
    pub const USUAL: Self = Self::new(Duration::from_micros(250), Duration::from_millis(32));

    /// A series that starts at `first`, and stays at `longest` once it gets there.
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    /// The length of the next pause.
    #[expect(clippy::should_implement_trait, reason = "the series has no end")]
    pub fn next(&mut self) -> Duration {
        let pause = self.next.min(self.longest);
        self.next = pause.saturating_mul(2);
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_and_then_stay_at_the_longest() {
        let mut backoff = Backoff::new(Duration::from_millis(1), Duration::from_millis(5));
        assert_eq!([(); 5].map(|()| backoff.next().as_millis()), [1, 2, 4, 5, 5]);
    }
}
