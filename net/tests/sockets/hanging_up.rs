//! `hang_up`.

use std::io::{self, Read, Write};
use std::time::Duration;

use withy::net::TcpStream;
use withy_harness::portable::{LocalStream, stream_pair};
use withy_harness::probes::{HOUR, MS, SHORT, assert_timed_out};
use withy_harness::{everywhere, on_each_runtime};

use crate::fixtures::End;

#[test]
fn it_returns_when_the_peer_closes_or_has_been_quiet() {
    everywhere(|| {
        let (ours, mut theirs) = stream_pair::<LocalStream>();
        theirs.write_all(b"unread").unwrap();
        assert_timed_out(withy::with_timeout(SHORT, || ours.hang_up(HOUR)));
        assert_eq!(theirs.read(&mut [0]).unwrap(), 0);
        ours.hang_up(Duration::ZERO).unwrap();
        drop(theirs);
        ours.hang_up(Duration::MAX).unwrap();
    });
}

#[test]
#[cfg(unix)] // Windows does not tell what is unacknowledged.
fn it_outlasts_a_quiet_peer_that_has_yet_to_take_its_bytes() {
    on_each_runtime(|| {
        let (ours, mut theirs) = TcpStream::pair().unwrap();
        let sent = fill(&ours);
        assert_timed_out(withy::with_timeout(20 * MS, || ours.hang_up(MS)));
        let closer = withy::spawn(move || ours.hang_up(MS));
        theirs.write_all(b"late").unwrap();
        assert_eq!(io::copy(&mut theirs, &mut io::sink()).unwrap(), sent);
        closer.join().unwrap().unwrap();
    });
}

/// Writes until there is no room, and gives the count.
fn fill(mut stream: &TcpStream) -> u64 {
    stream.set_nonblocking(true).unwrap();
    let sent = std::iter::from_fn(|| stream.write(&[0; 4096]).ok()).sum::<usize>();
    stream.set_nonblocking(false).unwrap();
    sent as u64
}
