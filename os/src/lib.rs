//! Signals, child processes and daemons.
//!
//! - [`termination`] turns SIGINT and SIGTERM into a token that shuts a server down.
//! - [`Signals`] receives any other signal.
//! - [`process`] runs child processes without holding up the worker.
//! - [`Daemon`] puts a program in the background, and finds and stops it later.
//!
//! On Windows there is only [`termination`], for Ctrl-C.
#![cfg_attr(windows, allow(rustdoc::broken_intra_doc_links))]

#[cfg(windows)]
mod console;
#[cfg(unix)]
mod daemon;
#[cfg(unix)]
mod handler;
#[cfg(unix)]
pub mod process;

#[cfg(unix)]
mod signals;

#[cfg(unix)]
mod termination;

#[cfg(windows)]
pub use console::termination;
#[cfg(unix)]
pub use {
    daemon::{Daemon, Running},
    signals::Signals,
    termination::termination,
};
