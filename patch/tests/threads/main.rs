//! Virtual threads, with std and libc alone. `patch/ecosystem` has the tests with published crates.
#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

mod adopted;
mod c_library;
mod epoll;
mod fib_std;
mod futexes;
mod hand_off;
mod identity;
mod locks;
mod moving;
mod pool;
mod process;
mod stage;
mod stress;
mod tasks;
