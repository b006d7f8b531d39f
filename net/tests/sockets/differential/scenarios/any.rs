//! Scenarios for streams and datagram sockets alike.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use withy_harness::portable::OwnedFd;

use super::{End, Notes};
use crate::fixtures::SHORT;

const MINUTE: Option<Duration> = Some(Duration::from_secs(60));
const HOUR: Option<Duration> = Some(Duration::from_secs(3600));

pub fn reads_time_out<S: End>(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = S::pair()?;
    notes.result(a.timeouts());
    notes.result(a.set_timeouts(Some(Duration::ZERO), None));
    notes.result(a.set_timeouts(None, Some(Duration::ZERO)));
    a.set_timeouts(Some(Duration::from_nanos(1)), None)?;
    notes.result(a.receive(8));

    // The kernel counts in ticks of up to 10 ms, and may end the first one early.
    a.set_timeouts(Some(Duration::from_millis(20)), None)?;
    let start = Instant::now();
    notes.result(a.receive(8));
    notes.value(start.elapsed() >= Duration::from_millis(10));

    notes.result(a.set_timeouts(Some(Duration::MAX), Some(Duration::MAX)));
    b.put(b"late")?;
    notes.result(a.receive(8));
    Ok(())
}

pub fn clones_share_timeouts_and_the_flag<S: End>(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = S::pair()?;
    let clone = a.try_clone()?;
    #[cfg(unix)]
    notes.value(rustix::io::fcntl_getfd(&a)?);
    #[cfg(unix)]
    notes.value(rustix::io::fcntl_getfd(&b)?);
    #[cfg(unix)]
    notes.value(rustix::io::fcntl_getfd(&clone)?);
    a.set_timeouts(HOUR, MINUTE)?;
    notes.result(clone.timeouts());
    #[cfg(unix)]
    notes.value(rustix::fs::fcntl_getfl(&a)?);
    clone.set_nonblocking(true)?;
    #[cfg(unix)]
    notes.value(rustix::fs::fcntl_getfl(&a)?);
    notes.result(a.receive(8));
    a.set_nonblocking(false)?;
    drop(a);
    b.put(b"still open")?;
    notes.result(clone.receive(16));
    Ok(())
}

pub fn settings_go_with_the_descriptor<S: End>(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = S::pair()?;
    a.set_timeouts(HOUR, MINUTE)?;
    a.set_nonblocking(true)?;
    let a = S::from(a.into());
    notes.result(a.timeouts());
    notes.result(a.receive(8));

    a.set_timeouts(None, None)?;
    a.set_nonblocking(false)?;
    let a = S::from(a.into());
    notes.result(a.timeouts());
    b.put(b"moved")?;
    notes.result(a.receive(8));
    Ok(())
}

pub fn empty_buffers_are_passed_on<S: End>(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = S::pair()?;
    a.set_timeouts(Some(SHORT), None)?;
    notes.result(a.receive(0));
    a.set_timeouts(None, None)?;
    notes.result(b.put(b""));
    notes.result(b.put(b"x"));
    notes.result(a.receive(0));
    notes.result(a.receive(8));
    Ok(())
}

#[cfg(unix)]
pub fn what_is_no_socket_fails_when_used<S: End>(notes: &mut Notes) -> io::Result<()> {
    let file = S::from(File::open("/dev/null")?.into());
    notes.result(file.take_error());
    notes.value(file.put(b"x").is_err());
    let fd: OwnedFd = file.into();
    notes.result(io::read_to_string(File::from(fd)));
    Ok(())
}

pub fn datagrams_are_truncated_and_never_merged<S: End>(notes: &mut Notes) -> io::Result<()> {
    let (a, b) = S::pair()?;
    for datagram in ["too long", "one", "two"] {
        notes.result(a.put(datagram.as_bytes()));
    }
    for len in [3, 64, 64] {
        notes.result(b.receive(len));
    }
    notes.value(a.put(&vec![0; 8 << 20]).map_err(|error| error.raw_os_error()));
    Ok(())
}
