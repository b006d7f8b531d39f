//! Green threads for Rust: plain blocking code at an event loop's scale.
//!
//! A task is a function with a stack of its own. When a call in it would block, the thread goes on with
//! another task, so thousands of connections need only a thread for each core.
//!
//! ```
//! use std::io::{Read, Write};
//! use withy::net::{TcpListener, TcpStream};
//!
//! withy::run(|| {
//!     let listener = TcpListener::bind("127.0.0.1:0")?;
//!     let address = listener.local_addr()?;
//!     withy::spawn(move || listener.accept()?.0.write_all(b"hello"));
//!
//!     let mut greeting = String::new();
//!     TcpStream::connect(address)?.read_to_string(&mut greeting)?;
//!     assert_eq!(greeting, "hello");
//!     std::io::Result::Ok(())
//! })?;
//! # std::io::Result::Ok(())
//! ```
//!
//! # Two ways to run
//!
//! - **`#[withy::main]`** is for programs that use libraries. Every task is a thread to them, so any blocking code is
//!   right. It needs the feature `threads`.
//! - **A plain [`Runtime`],** as above, is for the most speed, when withy's own types do all the waiting.
//!
//! | Feature | Gives |
//! |---|---|
//! | `threads` | `#[withy::main]`, `#[withy::test]` and `VirtualThreads` |
//! | `http` | `withy::http`: HTTP/1.1, HTTP/2 and TLS |
//! | `tokio` | A context of tokio's under [`block_on`] and `serve_tower`, for libraries such as sqlx |
//! | `axum` | `http` and `tokio`, with `withy::http::blocking`: plain functions as axum's handlers |
//! | `monitor` | `http`, with `withy::http::Monitor`: a dump, a timeline and metrics for Prometheus |
//! | `futures-io` | `AsyncRead` and `AsyncWrite` for the streams, under [`block_on`] |
//! | `tracing`, the only default | Spans that stay with their task |
//!
//! # A map of the crate
//!
//! | To | Use |
//! |---|---|
//! | Start a runtime, or reach one from outside | [`run`], [`Runtime`], [`Handle`] |
//! | Start tasks | [`spawn`], [`spawn_local`], [`scope`], [`try_map`], [`task::Builder`] |
//! | Wait, or let others run | [`JoinHandle`], [`sleep`], [`time`], [`yield_now`], [`checkpoint`] |
//! | Bound or stop a wait | [`with_timeout`], [`CancelToken`], [`shield`], [`abandonable`], [`Cancelled`] |
//! | Use sockets | [`net`], a twin of `std::net` |
//! | Write a server | [`net::Server`], [`net::framed`]; for HTTP, `withy::http` |
//! | Use files and the standard streams | [`fs`], a twin of `std::fs`; [`io::stdin`], [`io::stdout`] |
//! | Wait for any other descriptor | [`io::Green`], [`io::wait`], [`io::Selector`] |
//! | Share data | [`sync`], a twin of `std::sync`; [`task_local!`] |
//! | Pass messages | [`channel`], [`channel::broadcast`], [`channel::watch`] |
//! | Wait for the first of several things | [`channel::Select`] |
//! | Compute, or call what blocks | [`unblock`], [`unblock_cancellable`], [`spawn_blocking`] |
//! | Wait for a future, or write an iterator as a loop | [`block_on`], [`future`], [`Generator`] |
//! | Handle signals, run children, become a daemon | [`os`] |
//! | Build a primitive of your own | [`task::park`], [`task::waker`] |
//! | Find what is stuck | [`Runtime::stall_warning`], [`Handle::dump`], [`Handle::metrics`] |
//!
//! # Rules to know
//!
//! - **Plain tasks are scheduled cooperatively.** A long computation, a call of `std::fs` or [`std::thread::sleep`] holds up
//!   every task on that worker. Put it in [`unblock`].
//! - **A started plain task never changes thread,** and shares that thread's thread-locals with the other
//!   tasks there. So hold no thread's lock and no thread-local across a wait: some deadlock, and some are
//!   unsound. The manual's `docs/porting.md` has the list. Under `#[withy::main]` it applies only to
//!   `spawn_local` and generators.
//! - **Cancelling is an error, never an unwind.** Waits in a cancelled region fail with [`Cancelled`].
//! - **Everything but spawning also works on a plain thread,** where it blocks as std's twin does.
//! - withy reports through the `log` crate. With no logger, only `#[withy::main]` shows its warnings.
#![forbid(unsafe_code)]

#[cfg(feature = "http")]
#[doc(inline)]
pub use withy_http as http;
#[cfg(feature = "threads")]
pub use withy_macros::{main, test};
#[doc(inline)]
pub use withy_net as net;
#[doc(inline)]
pub use withy_os as os;
#[cfg(feature = "threads")]
#[doc(hidden)]
pub use withy_patch::entry as __entry;
#[cfg(feature = "threads")]
pub use withy_patch::{VirtualThreads, unpatched};
#[cfg(not(feature = "tokio"))]
pub use withy_runtime::block_on;
pub use withy_runtime::{CancelToken, Cancelled, Dump, Generator, Handle, JoinHandle, Metrics};
pub use withy_runtime::{Runtime, Scope, ScopedJoinHandle, Timeline, WorkerMetrics, Yielder};
pub use withy_runtime::{abandonable, spawn_blocking, unblock, unblock_cancellable};
pub use withy_runtime::{channel, fs, future, io, sync, task, task_local, time};
pub use withy_runtime::{checkpoint, is_cancelled, shield, with_deadline, with_timeout};
pub use withy_runtime::{run, sleep, yield_now};
pub use withy_runtime::{scope, spawn, spawn_local, try_map};

/// Polls a future until it is ready, and lets other tasks run in between. On a plain thread, it blocks the thread.
///
/// The future may use tokio's timers, sockets, files and `spawn`, as well as withy's own in [`future`]. It may make green
/// waits while it is polled.
///
/// Unless the caller is in a context of tokio's, its thread enters one and stays there. That is of one runtime for the
/// process, which starts at the first call, with a thread for each core or `TOKIO_WORKER_THREADS`. Nothing waits for it at
/// the exit. Its timers go by real time, and the child of a fork cannot use it.
///
/// # Errors
///
/// Fails if the caller is cancelled while the future is pending. The future is then dropped.
///
/// # Panics
///
/// If tokio's runtime cannot start.
#[cfg(feature = "tokio")]
pub fn block_on<F: IntoFuture>(future: F) -> Result<F::Output, Cancelled> {
    withy_runtime::internal::enter_tokio().unwrap_or_else(|error| panic!("{error}"));
    withy_runtime::block_on(future)
}

/// Makes a test of every Rust block in these pages. `withy-patch` and `withy-http` do so for those that
/// need them.
macro_rules! test_pages {
    ($($name:ident: $path:literal),* $(,)?) => {$(
        #[cfg(doctest)]
        #[doc = include_str!($path)]
        mod $name {}
    )*};
}

test_pages! {
    cancelling: "../docs/cancelling.md",
    design: "../docs/design.md",
    pools: "../docs/pools.md",
    troubleshooting: "../docs/troubleshooting.md",
}

#[cfg(feature = "threads")]
test_pages! {
    porting: "../docs/porting.md",
    tutorial: "../docs/tutorial.md",
}
