//! Linux, macOS and FreeBSD.

pub(super) mod descriptor;
#[cfg(target_os = "linux")]
pub(super) mod futex;
mod limits;
pub(super) mod process;
#[cfg(target_os = "linux")]
pub(super) mod ring;
pub(super) mod tcp;
pub(super) mod teardown;

#[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
pub(super) mod epoll;
pub(super) mod memory;
#[cfg_attr(any(not(target_os = "linux"), withy_portable), path = "no_page_cache.rs")]
pub(super) mod page_cache;

pub(super) mod fault;
pub(super) mod file;
