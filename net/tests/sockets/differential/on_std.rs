//! The scenarios on std's sockets and threads.

#[path = "scenarios/mod.rs"]
pub mod scenarios;

use std::net;
pub use std::net::{TcpStream, UdpSocket};
#[cfg(unix)]
use std::os::unix::net as unix;
#[cfg(unix)]
pub use std::os::unix::net::{UnixDatagram, UnixStream};
