//! The sockets, through the public API.
#![cfg_attr(windows, allow(dead_code, unused_imports, reason = "the tests for Unix use them"))]

mod allocation;
#[cfg(unix)] // Only Linux has io_uring.
mod batching;
mod cancelling;
mod converting;
mod differential;
mod fixtures;
mod futures;
mod hanging_up;
mod leftovers;
mod lifetime;
mod readiness;
mod starving;
mod watching;
