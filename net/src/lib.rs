//! Sockets shaped like std's, whose calls suspend the task and not the thread.
//!
//! Write `use withy::net` for `use std::net`, and `use withy::net::unix` for
//! `use std::os::unix::net`. Each socket has every stable method and trait impl of its std twin,
//! with the same results, and `from_std`, `into_std` and `close` besides. On a plain thread it
//! blocks as the twin does, so tasks and threads can share one.
//!
//! ```
//! use std::io::{self, Read, Write};
//! use withy::net::{TcpListener, TcpStream};
//!
//! withy::run(|| {
//!     let listener = TcpListener::bind("127.0.0.1:0")?;
//!     let addr = listener.local_addr()?;
//!     withy::spawn(move || listener.accept()?.0.write_all(b"hello"));
//!
//!     let mut greeting = String::new();
//!     TcpStream::connect(addr)?.read_to_string(&mut greeting)?;
//!     assert_eq!(greeting, "hello");
//!     io::Result::Ok(())
//! })?;
//! # io::Result::Ok(())
//! ```
//!
//! # Cancelling
//!
//! A call that has to wait fails once its task is cancelled or a
//! [`with_timeout`](withy_runtime::with_timeout) around it runs out.
//! [`Cancelled::from_io`](withy_runtime::Cancelled::from_io) recognises that error. The call has then
//! had no effect, and the socket is still usable: a `write` that has sent a part returns that count
//! instead. A loop of calls, such as `read_exact` or `write_all`, may have done some of its work.

mod addr;
mod sys;
mod trace;

mod socket;
mod twin;

mod tcp;
mod udp;
#[cfg(unix)]
pub mod unix;

#[cfg(feature = "futures-io")]
mod futures;
mod stream;

mod server;

#[doc(hidden)]
pub mod internal;

pub mod framed;

#[doc(no_inline)]
pub use std::net::{
    AddrParseError, IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, SocketAddrV4, SocketAddrV6,
};

pub use addr::ToSocketAddrs;
pub use server::{Listener, Server, ServerMetrics};
pub use tcp::{Incoming, TcpListener, TcpStream};
pub use udp::UdpSocket;
