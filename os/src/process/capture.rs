//! Reads a child's two output pipes side by side, since a child that fills one stops writing both.

use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;

use withy_runtime::checkpoint;
use withy_runtime::io::{Green, Wait, wait_any};

/// The most that one pipe gives before the other pipe, and other tasks, get their turn.
const TURN: usize = 64 * 1024;

pub(super) fn read_both(mut pipes: [Option<Green<PipeReader>>; 2]) -> io::Result<[Vec<u8>; 2]> {
    let mut outputs = [Vec::new(), Vec::new()];
    loop {
        for (pipe, output) in pipes.iter_mut().zip(&mut outputs) {
            let Some(open) = pipe else { continue };
            // The pipe itself is non-blocking, and `read_to_end` keeps what it read before an error.
            match open.get_ref().take(TURN as u64).read_to_end(output) {
                Ok(TURN) => {}
                Ok(_) => *pipe = None,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
        }
        let open: Vec<_> = pipes.iter().flatten().map(|pipe| Wait::Recv(pipe.as_fd())).collect();
        if open.is_empty() {
            return Ok(outputs);
        }
        // A child that never stops writing never makes the wait below fail.
        checkpoint()?;
        wait_any(&open)?;
    }
}
