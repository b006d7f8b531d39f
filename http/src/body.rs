//! A response's body, as a handler describes it.

use std::any::Any;
use std::fmt;
use std::io::{self, BufReader, Read, Write};

use bytes::Bytes;

use crate::Result;
use crate::upgraded::Upgraded;

/// A response's body: bytes, a reader, a closure that writes, or an upgrade. The default is empty.
///
/// Bytes come from `into()`, and set `Content-Length`. A reader or a closure runs in the handler's task,
/// once that has returned, and waits while the client is behind. Its bytes go out in chunks, unless the
/// response has a `Content-Length`, which it must then keep to. It does not run where there can be no
/// body: for `HEAD`, 204 and 304.
///
/// If it fails or panics, that is logged, and the response is broken off so that the client can tell. On
/// HTTP/1.0 over a Unix socket, only a `Content-Length` shows that.
///
/// ```
/// use std::time::Duration;
/// use withy_http::{Body, Response};
///
/// let greeting: Response<Body> = Response::new("Hello, world!\n".into());
/// let magic: Response<Body> = Response::new(b"\x89PNG".into());
/// let countdown = Response::new(Body::from_writer(|out| {
///     for number in (1..=3).rev() {
///         writeln!(out, "{number}")?;
///         withy::sleep(Duration::from_millis(1))?;
///     }
///     Ok(())
/// }));
///
/// let mut text = Vec::new();
/// countdown.into_body().write_to(&mut text)?;
/// assert_eq!(text, b"3\n2\n1\n");
/// # withy_http::Result::<()>::Ok(())
/// ```
pub struct Body(pub(crate) Kind);

pub(crate) enum Kind {
    Bytes(Bytes),
    Reader(Box<dyn Reader>),
    Writer(Writer),
    Upgrade(Upgrade),
}

/// It is `Any`, so that a file can be told from other readers.
pub(crate) trait Reader: Read + Any + Send {}

impl<R: Read + Any + Send> Reader for R {}

type Writer = Box<dyn FnOnce(&mut dyn Write) -> Result<()> + Send>;
pub(crate) type Upgrade = Box<dyn FnOnce(Upgraded) -> Result<()> + Send>;

impl Body {
    /// No bytes.
    pub fn empty() -> Self {
        Bytes::new().into()
    }

    /// All that `reader` gives. That may be the request's own body.
    ///
    /// A large [`withy::fs::File`](withy_runtime::fs::File), or a `take` of one, goes out without being copied
    /// on Linux, over HTTP/1 without TLS.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        Self(Kind::Reader(Box::new(reader)))
    }

    /// All that `write` writes.
    ///
    /// Small writes are gathered, and are on their way by the time the closure next waits. So it needs
    /// no `BufWriter`, and a `flush` only before a long computation. A write fails once the client has
    /// left, or has taken nothing for [`idle_timeout`](crate::Server::idle_timeout).
    pub fn from_writer(write: impl FnOnce(&mut dyn Write) -> Result<()> + Send + 'static) -> Self {
        Self(Kind::Writer(Box::new(write)))
    }

    /// Gives the connection to `talk`, once the response's head has been sent.
    ///
    /// It is for HTTP/1.1, with the status 101, or with a success in reply to `CONNECT`. Anywhere else
    /// the client gets a 500. `talk` runs in the connection's task, which counts as open until it
    /// returns. Its error or panic is logged.
    ///
    /// ```
    /// use tungstenite::handshake::server::create_response_with_body;
    /// use tungstenite::{WebSocket, protocol::Role};
    /// use withy_http::{Body, Incoming, Request, Response, Result, Upgraded};
    ///
    /// fn handle(request: Request<Incoming>) -> Result<Response<Body>> {
    ///     Ok(create_response_with_body(&request, || Body::upgrade(greet))?)
    /// }
    ///
    /// fn greet(stream: Upgraded) -> Result<()> {
    ///     Ok(WebSocket::from_raw_socket(stream, Role::Server, None).send("hello".into())?)
    /// }
    /// ```
    pub fn upgrade(talk: impl FnOnce(Upgraded) -> Result<()> + Send + 'static) -> Self {
        Self(Kind::Upgrade(Box::new(talk)))
    }

    /// How many bytes it has, if it was made from bytes.
    pub fn content_length(&self) -> Option<u64> {
        match &self.0 {
            Kind::Bytes(bytes) => Some(bytes.len() as u64),
            _ => None,
        }
    }

    /// Writes the body to `out`: to test a handler, or to wrap one body in another, as compression does.
    ///
    /// It fails for an upgrade.
    pub fn write_to(self, out: &mut dyn Write) -> Result<()> {
        match self.0 {
            Kind::Bytes(bytes) => Ok(out.write_all(&bytes)?),
            Kind::Reader(reader) => {
                Ok(io::copy(&mut BufReader::with_capacity(64 << 10, reader), out).map(drop)?)
            }
            Kind::Writer(write) => write(out),
            Kind::Upgrade(_) => Err("cannot write out a body that is an upgrade".into()),
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Self::empty()
    }
}

macro_rules! from_bytes {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Self {
                Self(Kind::Bytes(bytes.into()))
            }
        }
    )*};
}

from_bytes!(&'static str, &'static [u8], String, Vec<u8>, Bytes);

impl<const N: usize> From<&'static [u8; N]> for Body {
    fn from(bytes: &'static [u8; N]) -> Self {
        bytes.as_slice().into()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::Bytes(bytes) => write!(f, "Body({} bytes)", bytes.len()),
            Kind::Reader(_) | Kind::Writer(_) => f.write_str("Body(streamed)"),
            Kind::Upgrade(_) => f.write_str("Body(upgrade)"),
        }
    }
}
