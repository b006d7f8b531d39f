//! Sends a body that is a file straight from the page cache.

use std::any::Any;
use std::io::{self, ErrorKind, Read, Seek, Take};
use std::os::fd::AsFd;

use withy_runtime::fs::File;

use super::outbox::Output;
use crate::body::Reader;

/// To copy less than this is cheaper.
const SMALLEST: u64 = 128 << 10;
/// The most that one system call is asked for.
const MOST_AT_ONCE: u64 = 1 << 30;

/// If `reader` is a large file, or a `Take` of one, sends up to `most` bytes of it, and gives how many.
/// Whatever is left can still be read.
pub(super) fn send(
    output: &mut Output<'_, '_>,
    reader: &mut dyn Reader,
    most: u64,
    is_chunked: bool,
) -> io::Result<u64> {
    let reader: &mut dyn Any = reader;
    if let Some(file) = reader.downcast_mut::<File>() {
        return send_part(output, file, most, is_chunked);
    }
    let Some(part) = reader.downcast_mut::<Take<File>>() else { return Ok(0) };
    let limit = part.limit();
    let sent = send_part(output, part.get_mut(), most.min(limit), is_chunked)?;
    part.set_limit(limit - sent);
    Ok(sent)
}

fn send_part(
    output: &mut Output<'_, '_>,
    file: &mut File,
    most: u64,
    is_chunked: bool,
) -> io::Result<u64> {
    if most < SMALLEST {
        return Ok(0);
    }
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() < SMALLEST {
        return Ok(0);
    }
    let size = metadata.len().saturating_sub(file.stream_position()?);
    // A file that is longer than its stated length fails in its last part, which is therefore copied.
    let size = if size > most { most - SMALLEST / 4 } else { size };
    if size == 0 {
        return Ok(0);
    }
    output.add(|held, transport| {
        if is_chunked {
            held.begin_chunk(size);
        }
        held.flush(transport)?;
        let mut left = size;
        while left > 0 {
            let sent =
                match transport.socket.send_file(file.as_fd(), left.min(MOST_AT_ONCE) as usize) {
                    Ok(Some(sent)) => sent,
                    // The chunk's size has been sent, so the chunk must be finished here.
                    Ok(None) => {
                        let copied = file.take(left.min(SMALLEST)).read_to_end(&mut held.bytes)?;
                        held.flush(transport).map(|()| copied)?
                    }
                    Err(error) if is_the_clients(&error) => return Err(held.note_failure(error)),
                    Err(error) => return Err(error),
                };
            if sent == 0 {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "the file has shrunk"));
            }
            left -= sent as u64;
            held.sent += sent as u64;
        }
        if is_chunked {
            held.bytes.extend_from_slice(b"\r\n");
        }
        Ok(size)
    })
}

/// One call reads the file and writes the socket, and may fail for either.
fn is_the_clients(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), BrokenPipe | ConnectionReset | TimedOut | WouldBlock)
}
