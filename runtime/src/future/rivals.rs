//! Whether a future may make a blocking call while it is polled.

use std::ptr::NonNull;
use std::task::Waker;

use super::reactor::Reactor;
use crate::engine::Ambient;

/// Whether withy's sockets and timers can be polled here.
pub fn is_in_block_on() -> bool {
    Ambient::with(|ambient| ambient.reactor.get()).is_some()
}

/// Whether `waker` is that of the innermost `block_on`, and nothing else waits to wake it or has woken it.
///
/// If its whole future has just been pending, no other part of that can then make progress, such as a timeout. So
/// a poll that blocks holds up nothing.
pub fn has_no_rival(waker: &Waker) -> bool {
    is_in_block_on()
        && Reactor::with_current(|reactor| {
            waker.will_wake(&reactor.waker)
                && !reactor.signal.has_had_other_wakers()
                && !reactor.has_descriptors()
        })
}

/// Calls `f` as if no `block_on` were under way. That one is not waiting meanwhile, so an executor which `f` runs
/// must not leave its sockets to it.
pub fn outside_block_on<T>(f: impl FnOnce() -> T) -> T {
    struct Restore(Option<NonNull<()>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            Ambient::with(|ambient| ambient.reactor.set(self.0));
        }
    }
    let _restore = Restore(Ambient::with(|ambient| ambient.reactor.take()));
    f()
}
