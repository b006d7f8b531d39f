//! `withy::fs` and the standard streams.

#[cfg(unix)] // `on_windows` has the like.
mod differential;
#[cfg(windows)]
mod on_windows;
#[cfg(unix)] // `on_windows` has the like.
mod stdio;
mod waiting;

use std::path::{Path, PathBuf};

/// An empty directory, which is removed with all that is in it.
struct Scratch(tempfile::TempDir);

impl Scratch {
    fn new() -> Self {
        Self::under(Path::new(env!("CARGO_TARGET_TMPDIR")))
    }

    fn under(parent: &Path) -> Self {
        Self(tempfile::tempdir_in(parent).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

/// Bytes in which no stretch of a page or so is like another.
fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|n| (n % 251 + n / 4096) as u8).collect()
}

/// Asks the kernel to forget the cached data of a file from `offset` on.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn evict(path: &Path, offset: u64) {
    let file = std::fs::File::options().read(true).write(cfg!(windows)).open(path).unwrap();
    file.sync_data().unwrap();
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(&file, offset, None, rustix::fs::Advice::DontNeed).unwrap();
}
