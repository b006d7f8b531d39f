//! The demos, driven as real processes over real sockets.
#![cfg(target_os = "linux")]

mod driver;

mod bad_clients;
mod chat;
mod daemon;
mod fib;
mod fib_parser;
mod http_hello;
mod lessons;
mod overload;
mod perf;
mod reverse;
mod signals;
mod starting;
