//! Linux, macOS and FreeBSD.

pub(super) mod descriptor;
#[cfg(target_os = "linux")]
pub(super) mod futex;
mod limits;
pub(super) mod process;
#[cfg(target_os = "linux")]
pub(super) mod ring;
pub(super) mod tcp;

#[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
pub(super) mod epoll;
pub(super) mod memory;
pub(super) mod own_poller;

pub(super) mod fault;
