//! Signals and child processes, through the public API.
#![cfg(unix)]

mod budget;
#[cfg(target_os = "linux")]
mod forks;
mod process;
mod signals;
mod termination;
