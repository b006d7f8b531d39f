//! The file that the `file` jobs work on. They are run as `PROGRAM file CALL PATH`.

use std::path::PathBuf;

/// The size of each read and write, and of the small file.
pub const BLOCK: usize = 4096;

/// How many blocks are read or written between two seeks to the start.
pub const BLOCKS: usize = 256;

/// Writes the file, which leaves it in the page cache. Gives the call to time, and the path.
pub fn prepare() -> (String, PathBuf) {
    let call: String = crate::cli::argument(2, "a call");
    let path: PathBuf = crate::cli::argument(3, "a path");
    let blocks = if call == "whole" { 1 } else { BLOCKS };
    std::fs::write(&path, vec![7; blocks * BLOCK]).unwrap();
    (call, path)
}
