//! The functions that take paths.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::file::File;
use super::read_write::{MOST_ON_WORKER, into_string};
use super::sys;
use crate::engine::file_call;
use crate::engine::spend_budget;

/// Defines twins that run std's function of the same name on the pool.
macro_rules! on_pool {
    ($module:path: $(
        $(#[$attribute:meta])*
        fn $name:ident($($path:ident: $P:ident),+ $(; $($other:ident: $type:ty),+)?) -> $result:ty;
    )*) => {$(
        $(#[$attribute])*
        pub fn $name<$($P: AsRef<Path>),+>($($path: $P),+ $($(, $other: $type)+)?) -> io::Result<$result> {
            use $module as blocking;
            $(let $path = $path.as_ref();)+
            file_call(|| blocking::$name($($path),+ $($(, $other)+)?))
        }
    )*};
}
pub(super) use on_pool;

on_pool! { std::fs:
    /// The absolute form of a path, with no symbolic link in it.
    fn canonicalize(path: P) -> PathBuf;
    /// Copies a file's contents and permissions, and gives its length.
    fn copy(from: P, to: Q) -> u64;
    /// Creates a directory.
    fn create_dir(path: P) -> ();
    /// Creates a directory, and those of its parents that are missing.
    fn create_dir_all(path: P) -> ();
    /// Gives a file another name.
    fn hard_link(original: P, link: Q) -> ();
    /// What a symbolic link points to.
    fn read_link(path: P) -> PathBuf;
    /// Removes an empty directory.
    fn remove_dir(path: P) -> ();
    /// Removes a directory and all that is in it. It follows no symbolic link.
    fn remove_dir_all(path: P) -> ();
    /// Removes a name of a file.
    fn remove_file(path: P) -> ();
    /// Moves a file or a directory, and replaces what is at `to`.
    fn rename(from: P, to: Q) -> ();
    /// Changes the permissions of a file or a directory.
    fn set_permissions(path: P; perm: Permissions) -> ();
    /// Creates a symbolic link.
    #[deprecated(note = "use `unix::symlink`, as with std")]
    #[expect(deprecated, reason = "it is the twin of a deprecated function")]
    fn soft_link(original: P, link: Q) -> ();
}

/// The attributes of a file or a directory. Symbolic links are followed.
pub fn metadata<P: AsRef<Path>>(path: P) -> io::Result<Metadata> {
    look_up(path.as_ref(), true)
}

/// As [`metadata`], but if `path` names a symbolic link, they are the link's.
pub fn symlink_metadata<P: AsRef<Path>>(path: P) -> io::Result<Metadata> {
    look_up(path.as_ref(), false)
}

/// Whether there is something at `path`. It fails if that cannot be told.
pub fn exists<P: AsRef<Path>>(path: P) -> io::Result<bool> {
    match metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        found => found.map(|_| true),
    }
}

fn look_up(path: &Path, follow: bool) -> io::Result<Metadata> {
    spend_budget()?;
    sys::metadata_cached(path, follow).unwrap_or_else(|| {
        file_call(|| {
            let found = if follow { fs::metadata(path) } else { fs::symlink_metadata(path) };
            found.inspect(|_| sys::examine_mount(path))
        })
    })
}

/// Reads a whole file.
pub fn read<P: AsRef<Path>>(path: P) -> io::Result<Vec<u8>> {
    let path = path.as_ref();
    let mut file = match File::options().read(true).open_cached(path) {
        Some(opened) => opened?,
        None => match in_one_trip(path, || fs::read(path).inspect(|_| sys::examine_mount(path)))? {
            Some(bytes) => return Ok(bytes),
            None => File::open(path)?,
        },
    };
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    if bytes.len() < MOST_ON_WORKER && file.closes_at_once {
        // So small a file is quick to free, which spares the question whether it has just been deleted.
        drop(file.into_std());
    }
    Ok(bytes)
}

/// Reads a whole file, which must be UTF-8.
pub fn read_to_string<P: AsRef<Path>>(path: P) -> io::Result<String> {
    into_string(read(path)?)
}

/// Writes a whole file. It is created if it does not exist, and emptied first if it does.
pub fn write<P: AsRef<Path>, C: AsRef<[u8]>>(path: P, contents: C) -> io::Result<()> {
    let (path, contents) = (path.as_ref(), contents.as_ref());
    match in_one_trip(path, || fs::write(path, contents))? {
        Some(()) => Ok(()),
        None => File::create(path)?.write_all(contents),
    }
}

/// Opens, uses and closes a file in one job of the pool, unless it is a stream, which could keep that
/// job for ever.
fn in_one_trip<T: Send>(
    path: &Path,
    call: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<Option<T>> {
    let is_stream = || fs::metadata(path).is_ok_and(|it| sys::is_stream(it.file_type()));
    file_call(|| (!is_stream()).then(call).transpose())
}
