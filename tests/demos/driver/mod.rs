//! Builds, starts, watches and talks to the demos. Every wait here fails rather than hangs.

mod binaries;
mod client;
mod process;
mod speech;
mod usage;

pub use binaries::{command, command_under, is_for_windows};
pub use client::Client;
pub use process::{Finished, Process, Server, run};
pub use speech::{ECHO, EXPLICIT_YIELD, FIB, HTTP, REVERSE, Speech};

/// How long a socket call may take. Only a failing test comes near it.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// The servers that have workers, signals and dumps.
pub const SERVICES: [&str; 4] = ["fib", "reverse", "http_hello", "chat"];

pub const FIB_MODES: [&str; 5] = ["sequential", "threads", "pool", "tasks", "offload"];
