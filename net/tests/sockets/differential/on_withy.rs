//! The scenarios on withy's sockets.

#[allow(clippy::duplicate_mod, reason = "the same source must compile against both")]
#[path = "scenarios/mod.rs"]
pub mod scenarios;

use withy::net;
#[cfg(unix)]
use withy::net::unix;
#[cfg(unix)]
pub use withy::net::unix::{UnixDatagram, UnixStream};
pub use withy::net::{TcpStream, UdpSocket};
