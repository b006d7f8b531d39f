//! `Server` and `framed` as a library, over real sockets.

mod draining;
mod fixture;
mod framed_server;
mod frames;
mod handlers;
mod limits;
mod memory;
