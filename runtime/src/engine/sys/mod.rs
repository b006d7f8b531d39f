//! The operating system. Every system call of the engine's is here, and each platform supplies the names
//! that are listed here. `unix` says what each means. On Windows a descriptor is a socket.
#![allow(unsafe_code)]
#![cfg_attr(all(test, withy_loom), allow(dead_code, unused_imports))]

#[cfg(not(any(all(unix, target_pointer_width = "64"), all(windows, target_arch = "x86_64"))))]
compile_error!("withy needs 64-bit Linux, macOS or FreeBSD, or Windows on x86-64");

mod cpu;
mod frames;
#[cfg(not(target_os = "linux"))]
mod futex;
mod other_threads;
mod readiness;
mod signal_mask;
mod teardown;

mod transfer;

#[cfg(not(target_os = "linux"))]
mod no_ring;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(all(test, withy_loom))]
pub(crate) mod model;
#[cfg(not(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend)))))]
mod polling;

/// What blocks a thread, or belongs to one. In the loom models, `model` stands in for these.
mod threads {
    pub(crate) use super::cpu::{set_thread_pointer, thread_pointer};
    #[cfg(not(target_os = "linux"))]
    pub(crate) use super::futex::{futex_wait, futex_wake};
    pub(crate) use super::os::descriptor::poll;
    #[cfg(not(all(
        target_os = "linux",
        not(any(withy_portable, polling_test_poll_backend))
    )))]
    pub(crate) use super::polling::{Events, Poller};
    pub(crate) use super::teardown::before_thread_locals_end;
    #[cfg(all(target_os = "linux", not(any(withy_portable, polling_test_poll_backend))))]
    pub(crate) use super::unix::epoll::{Events, Poller};
    #[cfg(target_os = "linux")]
    pub(crate) use super::unix::futex::{futex_wait, futex_wake};
}

pub(crate) use self::cpu::{FloatModes, prefetch, stack_pointer};
pub(crate) use self::frames::{Aligned, end_walks_in_unoptimised_switch, keep_frame_pointer};
#[cfg(all(test, withy_loom))]
pub(crate) use self::model::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::no_ring::Ring;
pub(crate) use self::os::descriptor::{
    AsFd, BorrowedFd, CLOSE_REPLACES, EVENTS_LAG, Notifier, OwnedFd, POLLS_SEE_SHUTDOWN,
    Placeholder, RawFd, borrow, has_low_water_mark, has_only_an_error, impl_as_descriptor, inode,
    is_always_ready, poll_each, poller_sock, set_nonblocking, timed_out, would_block,
};
pub(crate) use self::os::fault::{SignalStack, abort_with, handle_faults};
pub(crate) use self::os::memory::{
    Growth, MIN_STACK_SIZE, Mapping, growth_methods, guard_size, page_size, release,
    top_has_memory, trim_heap,
};
pub(crate) use self::os::own_poller::{OwnEvents, OwnPoller};
pub use self::os::process::pidfd;
pub(crate) use self::os::process::{
    coarse_clock, count_forks, exit_now, forks, is_counted_process, on_fork,
};
pub(crate) use self::os::tcp::{acknowledge_now, discard_urgent_byte, has_bytes_in_flight};
pub(crate) use self::other_threads::{cpu_time, thread_id, trace_thread};
pub use self::readiness::Direction;
pub(crate) use self::readiness::{Event, Interest, Sock, Timeout};
pub(crate) use self::signal_mask::SignalMask;
#[cfg(not(all(test, withy_loom)))]
pub(crate) use self::threads::*;
pub(crate) use self::transfer::Transfer;
#[cfg(unix)]
use self::unix as os;
#[cfg(target_os = "linux")]
pub(crate) use self::unix::ring::Ring;
#[cfg(windows)]
use self::windows as os;
