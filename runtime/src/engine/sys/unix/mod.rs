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
#[cfg(all(target_os = "linux", not(withy_portable)))]
pub(super) mod page_cache;
#[cfg(any(not(target_os = "linux"), withy_portable))]
pub(super) use super::no_page_cache as page_cache;

pub(super) mod fault;
pub(super) mod file;
