//! The twin of [`std::fs`], whose calls never hold up a worker.
//!
//! It has std's stable names, signatures and errors, and works on plain threads too. On Linux 5.12 or
//! later, opening for reading, reading and `metadata` are answered at once if the kernel has a local
//! file in its caches. Everything else runs on the pool, as in [`unblock`](crate::unblock).
//!
//! ```
//! # let folder = std::env::temp_dir().join(format!("withy-fs-doc-{}", std::process::id()));
//! use withy::fs;
//!
//! withy::run(|| {
//!     fs::create_dir_all(&folder)?;
//!     fs::write(folder.join("greeting"), "hello")?;
//!     assert_eq!(fs::read_to_string(folder.join("greeting"))?, "hello");
//!     fs::remove_dir_all(&folder)
//! })?;
//! # std::io::Result::Ok(())
//! ```
//!
//! # Cancelling
//!
//! A wait for another process can be cancelled: for a file lock, for a FIFO or a terminal to be ready,
//! and on Linux for the other end of a FIFO to be opened. Windows cannot poll a pipe or a console, so there
//! they count as storage.
//!
//! A call that waits only for storage runs to its end, and counts as one that need not wait. So a
//! cancelled task can still flush and remove its files, but a long loop of calls fails. Either way, a
//! call that fails for a cancel has done nothing: no byte is lost or repeated.

mod dir;
mod retry;
mod sys;

mod file;

mod options;
mod read_write;

mod paths;

#[cfg(unix)]
pub mod unix;
#[cfg(windows)]
pub mod windows;

#[doc(no_inline)]
pub use std::fs::{FileTimes, FileType, Metadata, Permissions, TryLockError};

pub use self::dir::{DirBuilder, DirEntry, ReadDir, read_dir};
pub use self::file::File;
pub use self::options::OpenOptions;
#[expect(deprecated, reason = "std still has it")]
pub use self::paths::soft_link;
pub use self::paths::{
    canonicalize, copy, create_dir, create_dir_all, exists, hard_link, metadata,
};
pub use self::paths::{read, read_link, read_to_string, remove_dir, remove_dir_all, remove_file};
pub use self::paths::{rename, set_permissions, symlink_metadata, write};
