//! Calls on a cached file.

use crate::{one_worker, time};
use bench_kit::cli;
use bench_kit::files::{BLOCK, BLOCKS, prepare};
use tokio::fs::{self, File};
use tokio::io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt};

pub fn run() {
    let (call, path) = &*Box::leak(Box::new(prepare()));
    time(one_worker::runtime(), BLOCKS, |batches| async move {
        let mut file = File::options().read(true).write(true).open(path).await.unwrap();
        let mut block = [0; BLOCK];
        for _ in 0..batches {
            file.rewind().await.unwrap();
            for _ in 0..BLOCKS {
                match call.as_str() {
                    "read" => assert_eq!(file.read_exact(&mut block).await.unwrap(), BLOCK),
                    "open" => drop(File::open(path).await.unwrap()),
                    "whole" => assert_eq!(fs::read(path).await.unwrap().len(), BLOCK),
                    "write" => file.write_all(&block).await.unwrap(),
                    call => cli::unknown(call),
                }
            }
            // tokio's write returns before it is done.
            file.flush().await.unwrap();
        }
    });
}
