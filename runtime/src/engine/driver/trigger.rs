//! When a socket may be edge-triggered without losing a wake-up.
//!
//! epoll looks at a level-triggered socket again in the poll after each event. That is 3 to 9% of a small
//! request on an EPYC, and under 1% on a Xeon. An edge-triggered one is spared it, but is reported only
//! once for each arrival. So a task may wait for an edge only if it is the one waiter, and the socket has
//! been found empty since its last event. Any other wait first makes the socket level-triggered, which
//! has epoll look at it afresh.

/// How one socket is watched by one worker. The poller may in fact be level-triggered where this says
/// otherwise, which is harmless, but never the reverse.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Trigger {
    #[default]
    Level,
    /// Edge-triggered, and whatever it holds has yet to be reported.
    Edge,
    /// Edge-triggered, and it may hold input that has been reported.
    Reported,
    /// Edge-triggered, with a hang-up, an error or urgent data. A short read may stop before those.
    Unreliable,
}

impl Trigger {
    /// Whether one more task can wait, and be sure of an event.
    #[inline]
    pub(super) fn admits_waiter(self, has_waiter: impl FnOnce() -> bool) -> bool {
        self == Self::Level || (self == Self::Edge && !has_waiter())
    }

    #[inline]
    pub(super) fn note_event(&mut self, only_data: bool) {
        if matches!(self, Self::Edge | Self::Reported) {
            *self = if only_data { Self::Reported } else { Self::Unreliable };
        }
    }

    #[inline]
    pub(super) fn note_empty(&mut self) {
        if *self == Self::Reported {
            *self = Self::Edge;
        }
    }
}
