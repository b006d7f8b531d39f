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

#[test]
#[ignore = "LEFT OUT: it builds many crates, and needs PostgreSQL and Redis; `.ci/run threads` does that"]
fn published_crates_work_unedited() {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["test", "--locked"]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/ecosystem"));
    assert!(cargo.status().unwrap().success());
}
