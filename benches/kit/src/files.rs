//! The `file` jobs, and the file that they work on. They are run as `PROGRAM file CALL PATH`.

use crate::cli;
use crate::timing::time_each;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// The size of each read and write, and of the small file.
pub const BLOCK: usize = 4096;

/// How many blocks are read or written between two seeks to the start.
pub const BLOCKS: usize = 256;

/// Writes the file, which leaves it in the page cache. Gives the call to time, and the path.
pub fn prepare() -> (String, PathBuf) {
    let call: String = cli::argument(2, "a call");
    let path: PathBuf = cli::argument(3, "a path");
    let blocks = if call == "whole" { 1 } else { BLOCKS };
    fs::write(&path, vec![7; blocks * BLOCK]).unwrap();
    (call, path)
}

/// Does the job with `std::fs`.
pub fn time_std() -> io::Result<()> {
    time(
        |path| File::options().read(true).write(true).open(path),
        |path| File::open(path),
        |path| fs::read(path),
    )
}

/// Does the job with a blocking API, which these three calls stand for.
pub fn time<F: Read + Write + Seek>(
    open_to_write: impl Fn(&Path) -> io::Result<F>,
    open: impl Fn(&Path) -> io::Result<F>,
    read_whole: impl Fn(&Path) -> io::Result<Vec<u8>>,
) -> io::Result<()> {
    let (call, path) = prepare();
    let mut file = open_to_write(&path)?;
    let mut block = [0; BLOCK];
    time_each(BLOCKS, |batches| {
        for _ in 0..batches {
            file.rewind().unwrap();
            for _ in 0..BLOCKS {
                match call.as_str() {
                    "read" => file.read_exact(&mut block).unwrap(),
                    "open" => drop(open(&path).unwrap()),
                    "whole" => assert_eq!(read_whole(&path).unwrap().len(), BLOCK),
                    "write" => file.write_all(&block).unwrap(),
                    call => cli::unknown(call),
                }
            }
        }
    });
    Ok(())
}
