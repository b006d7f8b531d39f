//! Signals and child processes, through the public API.

mod process;
mod signals;
mod termination;
