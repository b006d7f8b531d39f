//! Signals, child processes and daemons.
//!
//! - [`termination`] turns SIGINT and SIGTERM into a token that shuts a server down.
//! - [`Signals`] receives any other signal.
//! - [`process`] runs child processes without holding up the worker.
//! - [`Daemon`] puts a program in the background, and finds and stops it later.

mod daemon;
mod handler;
pub mod process;

mod signals;

mod termination;

pub use daemon::{Daemon, Running};
pub use signals::Signals;
pub use termination::termination;
