//! An HTTP server for withy, whose handlers are plain functions that may block.
//!
//! It speaks HTTP/1.0, HTTP/1.1 and HTTP/2, with or without TLS, in the types of the [`http`] crate. HTTP/1
//! is one blocking loop on `httparse`, HTTP/2 is the crate `h2`, and TLS is rustls.
//!
//! ```no_run
//! use withy::net::TcpListener;
//! use withy_http::{Body, Response, Server};
//!
//! withy::Runtime::new().workers(0).run(|| {
//!     let server = Server::new(TcpListener::bind("127.0.0.1:8080")?);
//!     withy::os::termination()?.run(|| {
//!         server.serve(|request, _| match request.uri().path() {
//!             "/echo" => Ok(Response::new(Body::from_reader(request.into_body()))),
//!             _ => Ok(Response::new("Hello, world!\n".into())),
//!         })
//!     })
//! })??;
//! # std::io::Result::Ok(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Serve a function, or a tower service such as axum's `Router` | [`Server::serve`], [`Server::serve_tower`] |
//! | Give axum a plain function, or a route its own limit | `blocking`, `BodyLimit`, with the feature `axum` |
//! | Serve a dump, a timeline and metrics | `Monitor`, with the feature `monitor` |
//! | Read a request's body | [`Incoming`] |
//! | Send bytes, or stream them | [`Body`] |
//! | Switch to websockets or another protocol | [`Body::upgrade`], [`Upgraded`] |
//! | Learn the client's address, that it has left, or that the server is stopping | [`Connection`] |
//! | Serve HTTPS | `Tls`, with the feature `tls`, which is on by default |

// From the bottom up: a module imports only from the groups before its own.
mod connection;
mod counts;
mod date;
#[cfg(feature = "tokio")]
mod ferry;
mod limits;
mod listener;
mod transport;

mod incoming;
mod linger;
#[cfg(feature = "tls")]
mod tls;
mod upgraded;

mod body;

mod responder;

mod handler;

#[cfg(feature = "axum")]
mod for_axum;

#[cfg(feature = "monitor")]
mod monitor;
mod tower;

mod http1;
mod http2;

mod session;

mod server;

pub use http;
#[doc(no_inline)]
pub use http::{Method, Request, Response, StatusCode, header};

pub use body::Body;
pub use connection::Connection;
#[cfg(feature = "axum")]
pub use for_axum::{BodyLimit, blocking};
pub use incoming::Incoming;
pub use listener::Listener;
#[cfg(feature = "monitor")]
pub use monitor::Monitor;
pub use server::Server;
#[cfg(feature = "tls")]
pub use tls::Tls;
pub use upgraded::Upgraded;

/// Any error, so that `?` works on every library's in a handler.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// What a handler returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes a test of every Rust block in the pages that use this crate.
#[cfg(all(doctest, feature = "tls"))]
mod manual {
    #[doc = include_str!("../../docs/http.md")]
    mod http {}

    #[doc = include_str!("../../docs/production.md")]
    mod production {}
    #[doc = include_str!("../../README.md")]
    mod readme {}
}
