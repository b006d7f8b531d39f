//! The job that `fib` and `explicit_yield` share: Fibonacci numbers, asked for over a socket.

pub mod protocol;

/// The largest `n` that takes only microseconds, which is about what a trip to the pool costs.
pub const QUICK: u8 = 20;

/// The largest `n` that a server takes by default. It needs seconds.
pub const DEFAULT_MAX_N: u8 = 45;

/// The naive recursion, on purpose: it is here to be a CPU load.
pub fn fib(n: u8) -> u64 {
    if n <= 2 { 1 } else { fib(n - 1) + fib(n - 2) }
}
