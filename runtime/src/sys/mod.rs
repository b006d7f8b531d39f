//! The operating system. Every system call and every `cfg` for a platform is in this folder, and
//! each platform supplies the names that are listed here.
#![allow(unsafe_code)]

#[cfg(not(all(unix, target_pointer_width = "64")))]
compile_error!("withy needs a 64-bit Unix: Linux, macOS or FreeBSD. Windows is not supported.");

mod readiness;

mod transfer;

mod cpu;
#[cfg(not(target_os = "linux"))]
mod futex;
#[cfg(not(target_os = "linux"))]
mod no_ring;
mod unix;

mod own_poller;
#[cfg(not(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend)))))]
mod polling;

pub(crate) use self::cpu::{FloatModes, prefetch, set_thread_pointer, thread_pointer};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::futex::{futex_wait, futex_wake};
#[cfg(not(target_os = "linux"))]
pub(crate) use self::no_ring::Ring;
pub(crate) use self::own_poller::OwnPoller;
#[cfg(not(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend)))))]
pub(crate) use self::polling::{Events, Poller};
pub use self::readiness::Direction;
pub(crate) use self::readiness::{Event, Interest, Sock, Timeout};
pub(crate) use self::transfer::Transfer;
pub(crate) use self::unix::descriptor::{
    AsFd, AsRawFd, BorrowedFd, Notifier, OwnedFd, Placeholder, RawFd, has_low_water_mark,
    has_only_an_error, is_always_ready, poll, poller_sock, set_nonblocking, would_block,
};
#[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
pub(crate) use self::unix::epoll::{Events, Poller};
pub(crate) use self::unix::fault::{SignalStack, abort_with, handle_faults};
pub(crate) use self::unix::file::{
    FileKind, Opened, is_bad_descriptor, is_stream, open_file, read_file, read_stream,
    transfer_would_wait, write_stream,
};
#[cfg(target_os = "linux")]
pub(crate) use self::unix::futex::{futex_wait, futex_wake};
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
pub(crate) use self::unix::teardown::before_thread_locals_end;
