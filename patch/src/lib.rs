//! Makes unmodified blocking libraries yield to withy's scheduler.
//!
//! A library that opens its own `std::net` sockets blocks the worker that it runs on. This crate
//! defines libc's blocking calls (`recv`, `connect`, `poll`, `nanosleep` and the rest) in your
//! executable, where they take the place of libc's for std, for every crate and for shared C
//! libraries. Inside [`patched`] they suspend only the task. Anywhere else they are libc's own.
//!
//! ```
//! use std::io::{Read, Write};
//! use std::os::unix::net::UnixStream; // std's, not withy's
//!
//! let (mut ours, mut theirs) = UnixStream::pair()?;
//! let reply = withy::run(|| {
//!     // This task shares the thread, so it runs only once the read below has yielded.
//!     withy::spawn(move || theirs.write_all(b"hello"));
//!     let mut reply = String::new();
//!     // SAFETY: the read holds no thread lock and no thread-local.
//!     unsafe { withy_patch::patched(|| ours.read_to_string(&mut reply)) }.map(|_| reply)
//! })?;
//! assert_eq!(reply, "hello");
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Thread locks, regular files and code that bypasses libc still block the worker. The manual's page
//! on the patch, `docs/patch.md`, lists what is patched and the way round the rest.
//!
//! [`VirtualThreads`] goes further. It gives each task thread-locals of its own, so that thread locks
//! and libraries with an event loop inside yield too.
//!
//! The hooks need 64-bit Linux, a dynamically linked glibc and no sanitizer. Elsewhere there is no [`patched`] or
//! [`patch_all`], and `VirtualThreads` gives each task a kernel thread.
#![cfg_attr(not(withy_hooks), allow(rustdoc::broken_intra_doc_links))]

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
#[cfg_attr(not(withy_blocks), expect(dead_code))]
mod loader;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod descriptor;
#[cfg(withy_hooks)]
mod mode;
#[cfg(withy_hooks)]
mod regular;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod cancel;
#[cfg(withy_blocks)]
#[allow(unsafe_code)]
mod capture;
#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod command;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod interpose;
#[cfg(withy_hooks)]
mod pause;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod set;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod handlers;
#[cfg(withy_hooks)]
mod retry;
#[cfg(withy_blocks)]
#[allow(unsafe_code)]
mod threads;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod calls;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod hooks;

#[cfg(withy_hooks)]
mod install;

#[cfg(withy_hooks)]
#[allow(unsafe_code)]
mod patching;
mod virtual_threads;

#[allow(unsafe_code)]
mod deaf;

#[cfg(unix)]
mod dumps;

#[doc(hidden)]
pub mod entry;

#[cfg(withy_hooks)]
pub use patching::{patch_all, patched};
pub use virtual_threads::VirtualThreads;

/// Runs `f` with libc's own calls, which block the worker, even inside [`patched`] or after
/// [`patch_all`].
///
/// Use it for a short call during which no other task may run, such as one made under a thread lock.
/// Tasks that `f` spawns and the bodies of generators do not inherit it.
///
/// ```
/// use std::{io::Write, net::TcpStream, sync::Mutex};
///
/// fn audit(log: &Mutex<TcpStream>, line: &str) -> std::io::Result<()> {
///     withy_patch::unpatched(|| writeln!(log.lock().unwrap(), "{line}"))
/// }
/// ```
pub fn unpatched<T>(f: impl FnOnce() -> T) -> T {
    withy_runtime::internal::unpatched(f)
}

#[cfg(doctest)]
#[doc = include_str!("../../docs/patch.md")]
mod manual {}

#[cfg(doctest)]
#[doc = include_str!("../../docs/virtual-threads.md")]
mod manual_on_virtual_threads {}
