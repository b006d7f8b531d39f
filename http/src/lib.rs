//! An HTTP server for withy, whose handlers are plain functions that may block.
//!
//! It speaks HTTP/1.0, HTTP/1.1 and HTTP/2, with or without TLS, in the types of the [`http`] crate. The
//! protocols are hyper's and rustls's, run on withy's sockets and clock. Each request gets a task.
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
//! | Read a request's body | [`Incoming`] |
//! | Send bytes, or stream them | [`Body`] |
//! | Switch to websockets or another protocol | [`Body::upgrade`], [`Upgraded`] |
//! | Learn the client's address, or that the server is stopping | [`Connection`] |
//! | Serve HTTPS | `Tls`, with the feature `tls`, which is on by default |

// From the bottom up: a module imports only from the groups before its own.
mod limits;
mod socket;

mod leftovers;

mod activity;
mod connection;
mod incoming;
mod upgraded;

mod body;
mod wire;

mod exchange;
#[cfg(feature = "tls")]
mod tls;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

mod outgoing;
mod responder;
mod supervisor;

mod handler;
mod tower;

mod dispatch;

mod session;

mod server;

pub use http;
#[doc(no_inline)]
pub use http::{Method, Request, Response, StatusCode, header};

pub use body::Body;
pub use connection::Connection;
pub use incoming::Incoming;
pub use server::Server;
pub use socket::Listener;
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

    #[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
    mod with_virtual_threads {
        #[doc = include_str!("../../README.md")]
        mod readme {}
        #[doc = include_str!("../../docs/production.md")]
        mod production {}
    }
}
