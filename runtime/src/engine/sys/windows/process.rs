//! The cheap clock, and the answers about forks for a system that has none.

use std::os::windows::io::OwnedSocket;
use std::sync::LazyLock;
use std::time::Instant;

pub(crate) fn count_forks() {}

pub(crate) fn on_fork(_in_child: fn()) {}

#[inline]
pub(crate) fn forks() -> u32 {
    0
}

pub(crate) fn is_counted_process() -> bool {
    true
}

pub(crate) fn exit_now() -> ! {
    std::process::exit(0)
}

/// The system's own coarse clock ticks only 64 times a second.
#[inline]
pub(crate) fn coarse_clock() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_millis() as u64 / 2 * 2_000_000
}

/// There is none: a process cannot be polled.
pub fn pidfd(_pid: i32) -> Option<OwnedSocket> {
    None
}
