//! The system calls on files that std does not offer. `unix` and `page_cache` say what each does.

#[cfg_attr(any(not(target_os = "linux"), withy_portable), path = "no_page_cache.rs")]
mod page_cache;

mod kind;

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(super) use self::kind::{FileKind, Opened};
pub(super) use self::page_cache::{
    CachedFile, examine_mount, fifo_has_met_writer, metadata_cached, open_cached,
};
#[cfg(unix)]
pub(super) use self::unix::{is_stream, open_file, read_file};
#[cfg(windows)]
pub(super) use self::windows::{is_stream, open_file, read_file};
