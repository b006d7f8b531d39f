//! Waiting on descriptors, through the public API.
#![cfg_attr(windows, allow(dead_code, unused_imports, reason = "the tests for Unix use them"))]

#[cfg(target_os = "linux")] // Only Linux has io_uring.
mod batching;
mod closing;
mod descriptors;
mod files;
#[cfg(unix)] // Windows has no fork.
mod forks;
mod inference;
#[cfg(unix)] // Windows has neither low-water marks nor error queues.
mod quirks;
mod retrying;
mod selector;
