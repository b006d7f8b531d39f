//! When a connection has no more requests, and how to end it so that no reply is lost.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::net::{RecvFlags, recv};
use withy::net::TcpStream;
use withy::{CancelToken, Cancelled};

use super::system::DONT_WAIT;

/// How long a request in flight gets once the server stops.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Skips line ends up to the first byte of a request, which `reader` takes from `stream`. False: the
/// client left, or the server stops.
pub fn wait_for_request(
    reader: &mut BufReader<impl Read>,
    stream: &TcpStream,
    stopping: &CancelToken,
) -> io::Result<bool> {
    loop {
        if stopping.is_cancelled() && reader.buffer().is_empty() && !has_late_input(stream) {
            return Ok(false);
        }
        match stopping.run(|| reader.fill_buf().map(|input| input.first().copied())) {
            Ok(Some(b'\r' | b'\n')) => reader.consume(1),
            Ok(first) => return Ok(first.is_some()),
            Err(error) if is_stop(&error, stopping) => {}
            Err(error) => return Err(error),
        }
    }
}

/// Whether a read failed because the server stops. It may have left input behind.
pub fn is_stop(error: &io::Error, stopping: &CancelToken) -> bool {
    stopping.is_cancelled() && Cancelled::from_io(error).is_some()
}

/// For a server that stops: whether more input has arrived, and there is time to answer it.
///
/// A client that never pauses is served for half of the drain. The rest is for its replies to arrive.
#[cold]
pub fn has_late_input(stream: &TcpStream) -> bool {
    static STOPPED: OnceLock<Instant> = OnceLock::new();
    let peek = || recv(stream, &mut [0], RecvFlags::PEEK | DONT_WAIT);
    STOPPED.get_or_init(Instant::now).elapsed() < DRAIN_TIMEOUT / 2 && matches!(peek(), Ok((1, _)))
}

/// Ends a connection because the server stops. Its drain timeout bounds this.
pub fn hang_up_at_stop(stream: &TcpStream) {
    let _ = stream.hang_up(Duration::from_millis(100));
}

/// Ends a connection whose client may still be sending, and gives it a second to take its replies.
pub fn hang_up(stream: &TcpStream) {
    let time = Duration::from_secs(1);
    let _ = withy::with_timeout(time, || stream.hang_up(time));
}
