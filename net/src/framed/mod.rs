//! Messages as frames: a length in ASCII decimal, then that many bytes, as in `00005abcde`.
//!
//! [`serve`] makes a server of a function from request to reply. [`Framed`] reads and writes frames
//! on any stream.
//!
//! - A header has a fixed width. Those that are read may have spaces on either side of the number;
//!   those that are written are padded with zeros.
//! - A body is binary, and has from 1 to [`max_len`](Format::max_len) bytes.
//! - CR and LF between frames are skipped, so frames can be typed into `telnet` or `nc`.
//! - Memory follows the bytes that arrived, not the length that a header promised.

mod format;
mod inbox;

mod stream;

mod session;

use std::io;
use std::marker::PhantomData;

pub use format::Format;
pub use stream::Framed;

use self::session::Frames;
use crate::{Listener, Server, internal};

/// Answers each frame with what `logic` makes of it, until the caller is cancelled.
///
/// Connections persist, and replies keep the order of their requests. A bad frame, an error or a
/// panic from `logic`, or a reply that does not fit `format` (an empty one, say) closes that
/// connection, with the cause in the log. The `trace` level shows each connection's steps.
///
/// A connection that has been idle for half a second gives up its task and its buffer until its next request.
///
/// # Cancelling
///
/// As [`Server::serve`]. Idle connections close at once; a request is in flight from its first byte.
/// A client that pipelines gets a reply to each request that has arrived, and then the end of the
/// stream, with no reset. If it never pauses, that end comes after half of the drain timeout.
///
/// # Errors
///
/// As [`Server::serve`], and `InvalidInput` for a header width that is out of range.
///
/// # Panics
///
/// As [`Server::serve`].
///
/// # Examples
///
/// ```
/// use withy::net::framed::{self, Format, Framed};
/// use withy::net::{Server, TcpListener, TcpStream};
///
/// withy::run(|| {
///     let listener = TcpListener::bind("127.0.0.1:0")?;
///     let mut client = Framed::new(TcpStream::connect(listener.local_addr()?)?, Format::new());
///     let shout = |request: Vec<u8>| Ok(request.to_ascii_uppercase());
///     let server = withy::spawn(move || framed::serve(Server::new(listener), Format::new(), shout));
///
///     client.write_frame(b"hello")?;
///     assert_eq!(client.read_frame()?.unwrap(), b"HELLO");
///
///     server.cancel();
///     server.join().unwrap()
/// })?;
/// # std::io::Result::Ok(())
/// ```
#[track_caller]
pub fn serve<L: Listener>(
    server: Server<L>,
    format: Format,
    logic: impl Fn(Vec<u8>) -> io::Result<Vec<u8>> + Sync,
) -> io::Result<()> {
    format.check()?;
    // The other half is for the last replies to reach the clients.
    let (catch_up, io_timeout) = (server.drain_timeout / 2, server.io_timeout);
    let frames = Frames::<L, _> { format, logic, io_timeout, catch_up, listener: PhantomData };
    internal::serve(server, &frames)
}
