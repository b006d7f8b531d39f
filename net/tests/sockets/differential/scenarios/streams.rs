//! Scenarios for both kinds of stream.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;

use rustix::event::PollFlags;

use super::{End, Notes};
use crate::fixtures::{SHORT, more_than_fits, start, start_waiting, wait_for};

pub trait Stream: End + Read + Write {}
impl<S: End + Read + Write> Stream for S {}

fn read_all(mut stream: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).map(|_| bytes)
}

pub fn a_half_closed_stream_carries_the_other_way<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    let (mut a, mut b) = S::pair()?;
    a.write_all(b"question")?;
    notes.result(a.shutdown(Shutdown::Write));
    notes.result(a.write(b"more"));
    notes.result(a.write(b""));
    notes.result(a.write_vectored(&[IoSlice::new(b"more")]));
    #[cfg(unix)] // withy makes no call for buffers that are all empty, and std on Windows does.
    notes.result(a.write_vectored(&[IoSlice::new(b"")]));
    notes.result(a.flush());
    notes.result(read_all(&mut b));
    notes.result(b.receive(8));
    notes.result(b.write(b"answer"));
    drop(b);
    notes.result(read_all(a));
    Ok(())
}

pub fn shutdown_wakes_a_reader<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    for how in [Shutdown::Read, Shutdown::Both] {
        let (a, _b) = S::pair()?;
        let clone = a.try_clone()?;
        let reader = start_waiting(move || clone.receive(8));
        notes.result(a.shutdown(how));
        notes.result(reader());
    }
    Ok(())
}

pub fn a_write_sends_everything<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    let (mut a, b) = S::pair()?;
    let bytes = more_than_fits(&a, &b);
    let reader = start(|| read_all(b));
    notes.result(a.write(bytes));
    drop(a);
    notes.value(reader()? == bytes);
    Ok(())
}

pub fn a_vectored_write_sends_everything<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    let (mut a, b) = S::pair()?;
    let bytes = more_than_fits(&a, &b);
    let reader = start(|| read_all(b));
    let bufs = bytes.chunks(9973).flat_map(|chunk| [IoSlice::new(chunk), IoSlice::new(b"")]);
    notes.result(a.write_vectored(&bufs.collect::<Vec<_>>()));
    drop(a);
    notes.value(reader()? == bytes);
    Ok(())
}

pub fn vectored_calls_take_any_number_of_buffers<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    let (mut a, mut b) = S::pair()?;
    notes.result(a.write_vectored(&[]));
    notes.result(b.read_vectored(&mut []));
    notes.result(b.read_vectored(&mut [IoSliceMut::new(&mut [])]));

    notes.result(a.write_vectored(&[IoSlice::new(b"ab"); 1500]));
    let mut bytes = [0; 1500];
    let mut bufs: Vec<_> = bytes.chunks_mut(1).map(IoSliceMut::new).collect();
    notes.result(b.read_vectored(&mut bufs));
    notes.value(bytes.escape_ascii().to_string());
    Ok(())
}

pub fn a_write_that_times_out_returns_what_it_sent<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    for nonblocking in [false, true] {
        let (mut a, b) = S::pair()?;
        let bytes = more_than_fits(&a, &b);
        a.set_timeouts(None, Some(SHORT))?;
        a.set_nonblocking(nonblocking)?;
        let mut sent = a.write(bytes)?;
        notes.value(0 < sent && sent < bytes.len());
        let error = loop {
            match a.write(&bytes[sent..]) {
                Ok(count) => sent += count,
                Err(error) => break error,
            }
        };
        notes.value(error.kind());
        drop(a);
        notes.value(read_all(b)? == bytes[..sent]);
    }
    Ok(())
}

pub fn a_peer_that_leaves_bytes_unread_resets<S: Stream>(notes: &mut Notes) -> io::Result<()> {
    let (mut a, b) = S::pair()?;
    a.write_all(b"unread")?;
    wait_for(&b, PollFlags::IN);
    drop(b);
    let first = a.receive(8);
    // Wine 8's server races with the read for the error. If it wins, std's read too gives the end.
    if !withy_harness::system::is_wine() {
        notes.result(first);
    }
    wait_for(&a, PollFlags::HUP);
    notes.result(a.receive(8));
    notes.result(a.write(b"x"));
    notes.result(a.take_error());
    notes.result(a.shutdown(Shutdown::Both));
    Ok(())
}
