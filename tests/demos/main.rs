//! The demos, driven as real processes over real sockets.
#![cfg(target_os = "linux")]

/// Ends the calling test if the demos are those for Windows.
macro_rules! skip_on_windows {
    ($reason:expr) => {
        withy_harness::skip_if!(crate::driver::is_for_windows(), $reason)
    };
}

mod driver;

mod bad_clients;
mod chat;
mod daemon;
mod fib;
mod fib_parser;
mod http_hello;
mod lessons;
mod overload;
mod perf;
mod reverse;
mod signals;
mod starting;
