//! Timers for futures that run under [`block_on`](crate::block_on).
//!
//! With the feature `futures-io`, `TcpStream` and `UnixStream` are also `AsyncRead` and `AsyncWrite`. So a
//! protocol crate that asks for those and a timer, and for no particular runtime, works in a task or on
//! a plain thread.
//!
//! These futures leave their waiting to the `block_on` that polls them, so no other executor can. A wait costs
//! in proportion to the sockets that it covers, so give each connection a task and a `block_on` of its own.

mod signal;

pub(crate) mod reactor;

pub(crate) mod block_on;
#[cfg(feature = "tokio")]
pub(crate) mod rivals;
mod sleep;
#[cfg(feature = "tokio")]
pub(crate) mod tokio_context;

pub use self::sleep::{Sleep, sleep, sleep_until};
