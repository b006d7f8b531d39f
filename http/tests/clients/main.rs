//! The examples as real processes, under real clients: curl, h2load, wrk and plain sockets.
#![cfg(target_os = "linux")]

#[allow(dead_code, unused_imports, reason = "the other demos' tests use the rest")]
#[path = "../../../tests/demos/driver/mod.rs"]
mod driver;
#[cfg(feature = "tls")]
#[allow(dead_code, reason = "the server's tests use the rest")]
#[path = "../server/identity.rs"]
mod identity;
mod tools;

mod hello;
#[cfg(feature = "tls")]
mod others;
mod service;
#[cfg(all(target_env = "gnu", target_arch = "x86_64"))]
mod virtual_threads;
