//! The core of the runtime, through the public API.
#![cfg_attr(windows, allow(dead_code, unused_imports, reason = "the tests for Unix use them"))]

mod abandonable;
mod budget;
mod callbacks;
mod cancelling;
mod dumps;
mod exiting;
#[cfg(unix)] // Windows has no signals.
mod faults;
mod generators;
mod growth;
mod hooks;
mod joining;
mod locals;
mod metrics;
mod order;
mod overflow;
mod parking;
mod placement;
mod pool;
#[cfg(all(target_os = "linux", target_env = "gnu", target_arch = "x86_64"))]
mod profilers;
mod running;
mod scopes;
#[cfg(unix)] // Windows has neither limit.
mod shortages;
mod shutdown;
mod spans;
mod spawning;
mod stacks;
mod stealing;
mod teardown;
mod timeline;
mod timers;
mod unwinding;
mod virtual_time;
mod warnings;

#[global_allocator]
static ALLOCATOR: withy_harness::heap::Counting = withy_harness::heap::Counting;
