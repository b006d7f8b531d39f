//! `Server` and `framed` as a library, over real sockets.
#![cfg_attr(windows, allow(dead_code, unused_imports, reason = "the tests for Unix use them"))]

mod draining;
mod fixture;
mod framed_server;
mod frames;
mod handlers;
mod idle;
mod limits;
mod memory;
mod stuck;
