//! Virtual threads, with std and libc alone. `patch/ecosystem` has the tests with published crates.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#![allow(unsafe_code)]

mod adopted;
mod c_library;
mod c_locks;
mod epoll;
mod fib_std;
mod files;
mod futexes;
mod hand_off;
mod identity;
mod limits;
mod locks;
mod moving;
mod pinning;
mod pool;
mod process;
mod signals;
mod stage;
mod stress;
mod tasks;
mod twins;
