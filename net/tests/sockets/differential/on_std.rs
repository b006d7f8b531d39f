//! The scenarios on std's sockets and threads.

#[path = "scenarios/mod.rs"]
pub mod scenarios;

use std::net;
pub use std::net::{TcpStream, UdpSocket};
use std::os::unix::net as unix;
pub use std::os::unix::net::{UnixDatagram, UnixStream};

/// Runs `f` alongside the caller. Calling what this returns joins it.
fn start<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> impl FnOnce() -> T {
    let thread = std::thread::spawn(f);
    || thread.join().unwrap()
}
