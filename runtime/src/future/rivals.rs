//! Whether a future may make a blocking call while it is polled.

use std::sync::Arc;
use std::task::Waker;

use super::reactor::Reactor;
use crate::engine::Ambient;

/// Whether withy's sockets and timers can be polled here.
pub fn is_in_block_on() -> bool {
    Ambient::with(|ambient| ambient.reactor.get()).is_some()
}

/// Whether `waker` is that of the innermost `block_on`, and nothing waits to wake it.
///
/// If its whole future has just been pending, no other part of that can then make progress, such as a timeout. So
/// a poll that blocks holds up nothing.
pub fn has_no_rival(waker: &Waker) -> bool {
    is_in_block_on()
        && Reactor::with_current(|reactor| {
            // The reactor itself holds its signal twice.
            waker.will_wake(&reactor.waker)
                && Arc::strong_count(&reactor.signal) == 2
                && !reactor.has_descriptors()
        })
}
