//! The hooks, one libc call at a time. Most tests run twice, on libc's own functions and patched,
//! and expect the same of both. Run them with `--profile optimised` and `--profile lto` too.
#![allow(unsafe_code)]

#[macro_use]
mod stage;

mod c_library;
mod cancelling;
mod children;
mod closing;
mod connections;
mod copies;
mod exchanges;
mod files;
mod lookups;
mod modes;
mod polls;
mod severing;
mod sleeps;
mod sockets;
