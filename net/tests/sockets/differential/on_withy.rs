//! The scenarios on withy's sockets.

#[allow(clippy::duplicate_mod, reason = "the same source must compile against both")]
#[path = "scenarios/mod.rs"]
pub mod scenarios;

pub use withy::net::unix::{UnixDatagram, UnixStream};
use withy::net::{self, unix};
pub use withy::net::{TcpStream, UdpSocket};
