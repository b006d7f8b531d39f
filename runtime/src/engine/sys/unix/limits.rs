//! The limits that stacks run into. Stacks stop short of each, since the heap and threads share it,
//! and Rust aborts when an allocation fails.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io};

use rustix::process::{Resource, getrlimit};

/// Each limit with its name, its flag for `ulimit`, and the field of /proc/self/statm that counts to it.
const LIMITS: [(Resource, &str, char, usize); 2] =
    [(Resource::As, "RLIMIT_AS", 'v', 0), (Resource::Data, "RLIMIT_DATA", 'd', 5)];

/// The guard pages that have split a mapping, and so count twice in `vm.max_map_count`.
pub(super) static SPLITS: AtomicUsize = AtomicUsize::new(0);

/// Whether `len` more bytes of address space fit, as far as the system says.
pub(super) fn has_address_space(len: usize, page_size: usize) -> bool {
    LIMITS.into_iter().all(|(resource, .., field)| {
        getrlimit(resource).current.is_none_or(|limit| {
            let pages = number_in("/proc/self/statm", field).unwrap_or(0);
            (pages * page_size).saturating_add(len) <= limit as usize
        })
    })
}

/// Whether one more guard page leaves a sixteenth of `vm.max_map_count` free.
pub(super) fn has_mappings() -> bool {
    /// Counting the process's mappings takes milliseconds, so it is done once in this many guards.
    const RECOUNT: usize = 4096;
    static MOST_SPLITS: AtomicUsize = AtomicUsize::new(usize::MAX);
    let splits = SPLITS.load(Relaxed);
    if splits % RECOUNT == RECOUNT - 1
        && let (Some(limit), Ok(maps)) = (max_map_count(), fs::File::open("/proc/self/maps"))
    {
        let count =
            io::BufRead::split(io::BufReader::new(maps), b'\n').map_while(Result::ok).count();
        MOST_SPLITS.store(splits + (limit - limit / 16).saturating_sub(count) / 2, Relaxed);
    }
    splits < MOST_SPLITS.load(Relaxed)
}

pub(super) fn no_address_space(len: usize) -> io::Error {
    let set = LIMITS.into_iter().find_map(|(resource, name, flag, _)| {
        let kib = getrlimit(resource).current? >> 10;
        Some(format!("{name} (ulimit -{flag} {kib}) is used up; raise it, or use smaller stacks"))
    });
    let message = set.unwrap_or_else(|| {
        let limits = format!("the address space, vm.overcommit_memory and {}", map_count_limit());
        format!("{len} more bytes do not fit in {limits}; raise the limit, or use smaller stacks")
    });
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}

pub(super) fn no_mappings() -> io::Error {
    let message = format!("{} is used up; raise it, or use Linux 6.13 or later", map_count_limit());
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}

fn map_count_limit() -> String {
    let count = max_map_count().map(|count| format!(" ({count})"));
    format!("vm.max_map_count{}", count.unwrap_or_default())
}

fn max_map_count() -> Option<usize> {
    number_in("/proc/sys/vm/max_map_count", 0)
}

fn number_in(path: &str, field: usize) -> Option<usize> {
    fs::read_to_string(path).ok()?.split_whitespace().nth(field)?.parse().ok()
}
