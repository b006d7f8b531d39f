//! Calls on a cached file.

use bench_kit::cli;
use bench_kit::files::{BLOCK, BLOCKS, prepare};
use bench_kit::timing::time_each;
use std::io::{self, Read, Seek, Write};
use withy::fs::{self, File};

pub fn run() -> io::Result<()> {
    let (call, path) = prepare();
    let mut file = File::options().read(true).write(true).open(&path)?;
    let mut block = [0; BLOCK];
    time_each(BLOCKS, |batches| {
        for _ in 0..batches {
            file.rewind().unwrap();
            for _ in 0..BLOCKS {
                match call.as_str() {
                    "read" => file.read_exact(&mut block).unwrap(),
                    "open" => drop(File::open(&path).unwrap()),
                    "whole" => assert_eq!(fs::read(&path).unwrap().len(), BLOCK),
                    "write" => file.write_all(&block).unwrap(),
                    call => cli::unknown(call),
                }
            }
        }
    });
    Ok(())
}
