//! The sockets, through the public API.

mod allocation;
mod batching;
mod cancelling;
mod converting;
mod differential;
mod fixtures;
mod futures;
mod hanging_up;
mod leftovers;
mod lifetime;
mod readiness;
mod starving;
mod watching;
