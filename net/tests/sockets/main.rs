//! The sockets, and waiting on other descriptors, through the public API.

mod allocation;
mod cancelling;
mod converting;
mod descriptors;
mod differential;
mod fixtures;
mod leftovers;
mod lifetime;
mod readiness;
mod retrying;
mod selector;
mod starving;
