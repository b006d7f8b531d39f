//! The operating system. Every system call and every `cfg` for a platform is in this folder, and
//! each platform supplies the names that are listed here.
#![allow(unsafe_code)]
#![cfg_attr(all(test, withy_loom), allow(dead_code, unused_imports))]

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("withy needs a 64-bit Unix: Linux, macOS or FreeBSD. Windows is not supported.");

mod cpu;
#[cfg(not(target_os = "linux"))]
mod futex;
#[cfg(not(target_os = "linux"))]
mod no_ring;
mod readiness;
mod transfer;

mod unix;

#[cfg(all(test, withy_loom))]
pub(crate) mod model;
mod own_poller;
#[cfg(not(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend)))))]
mod polling;

/// What blocks a thread, or belongs to one. In the loom models, `model` stands in for these.
mod threads {
    pub(crate) use super::cpu::{set_thread_pointer, thread_pointer};
    #[cfg(not(target_os = "linux"))]
    pub(crate) use super::futex::{futex_wait, futex_wake};
    #[cfg(not(all(
        target_os = "linux",
        not(any(withy_portable, polling_test_poll_backend))
    )))]
    pub(crate) use super::polling::{Events, Poller};
    pub(crate) use super::unix::descriptor::poll;
    #[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
    pub(crate) use super::unix::epoll::{Events, Poller};
    #[cfg(target_os = "linux")]
    pub(crate) use super::unix::futex::{futex_wait, futex_wake};
    pub(crate) use super::unix::teardown::before_thread_locals_end;
}

pub(crate) use self::cpu::{FloatModes, prefetch};
#[cfg(all(test, withy_loom))]
pub(crate) use self::model::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::no_ring::Ring;
pub(crate) use self::own_poller::OwnPoller;
pub use self::readiness::Direction;
pub(crate) use self::readiness::{Event, Interest, Sock, Timeout};
#[cfg(not(all(test, withy_loom)))]
pub(crate) use self::threads::*;
pub(crate) use self::transfer::Transfer;
pub(crate) use self::unix::descriptor::{
    AsFd, AsRawFd, BorrowedFd, Notifier, OwnedFd, Placeholder, RawFd, has_low_water_mark,
    has_only_an_error, inode, is_always_ready, poll_each, poller_sock, set_nonblocking,
    would_block,
};
pub(crate) use self::unix::fault::{SignalStack, abort_with, handle_faults};
pub(crate) use self::unix::file::{
    FileKind, Opened, is_bad_descriptor, is_stream, open_file, read_file, read_stream,
    transfer_would_wait, write_stream,
};
pub(crate) use self::unix::memory::{Mapping, page_size, release, trim_heap};
pub(crate) use self::unix::page_cache::{
    CachedFile, examine_mount, fifo_has_met_writer, metadata_cached, open_cached, try_read_stream,
    try_write_stream,
};
pub use self::unix::process::pidfd;
pub(crate) use self::unix::process::{
    coarse_clock, count_forks, exit_now, forks, is_counted_process, on_fork,
};
#[cfg(target_os = "linux")]
pub(crate) use self::unix::ring::Ring;
pub(crate) use self::unix::tcp::{acknowledge_now, has_bytes_in_flight};
