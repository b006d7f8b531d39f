//! The examples as real processes, under real clients: curl, h2load, wrk and plain sockets.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports, reason = "the other demos' tests use the rest")]
#[path = "../../../tests/demos/driver/mod.rs"]
mod driver;
mod tools;

mod hello;
