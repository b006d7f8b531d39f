//! What the Rust contenders share, so that they differ only in their runtime.
//!
//! Each contender is run as `PROGRAM JOB ARGUMENT...`. It does that one job, and prints its
//! figures as a JSON object, or `listening on ADDR` if the job is to serve.

pub mod blocking;
pub mod cli;
pub mod files;
pub mod memory;
pub mod protocol;
pub mod readiness;
pub mod steps;
pub mod timing;
pub mod workload;
