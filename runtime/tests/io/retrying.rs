//! When `Green` calls an operation, and how often.

use std::io::{self, ErrorKind, Read, Seek, Write};

#[cfg(unix)]
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use withy::io::Green;
use withy::with_timeout;
use withy_harness::portable::{PairedStream, std_pair};
use withy_harness::probes::*;
use withy_harness::{alone, everywhere, on_each_runtime};

fn pair() -> (Green<PairedStream>, PairedStream) {
    let (socket, peer) = std_pair();
    (Green::new(socket).unwrap(), peer)
}

/// Reads up to `len` bytes. Gives their count, and the number of tries that it took.
fn read(socket: &Green<PairedStream>, len: usize) -> (usize, usize) {
    let mut tries = 0;
    let count = socket.read_with(len, |mut socket| {
        tries += 1;
        socket.read(&mut vec![0; len])
    });
    (count.unwrap(), tries)
}

#[test]
fn an_interrupted_call_is_made_again_without_a_wait() {
    everywhere(|| {
        let (socket, _peer) = pair();
        let mut results = [Err(ErrorKind::Interrupted.into()), Ok(7)].into_iter();
        assert_eq!(socket.recv_with(|_| results.next().unwrap()).unwrap(), 7);
    });
}

#[test]
#[cfg(unix)] // On Windows a wait would miss a shutdown, so a read tries first.
fn a_read_after_a_short_one_saves_the_try_that_would_find_nothing() {
    on_each_runtime(|| {
        let (socket, mut peer) = pair();
        peer.write_all(b"x").unwrap();
        assert_eq!(read(&socket, 8), (1, 1));
        withy::spawn_local(move || peer.write_all(b"yz"));
        assert_eq!(read(&socket, 8), (2, 1));
    });
}

#[test]
fn a_read_of_no_bytes_after_a_short_one_does_not_wait() {
    everywhere(|| {
        let (socket, mut peer) = pair();
        peer.write_all(b"x").unwrap();
        assert_eq!(read(&socket, 8), (1, 1));
        assert_eq!(socket.read_with(0, |_| Ok(0)).unwrap(), 0);
    });
}

#[test]
#[cfg(unix)] // Windows cannot poll a pipe or a file.
fn a_read_after_a_short_one_finds_the_end_of_a_file() {
    everywhere(|| {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(b"short").unwrap();
        file.rewind().unwrap();
        let file = Green::new(file).unwrap();
        let read = || file.read_with(8, |mut file| file.read(&mut [0; 8])).unwrap();
        assert_eq!([read(), read()], [5, 0]);
    });
}

/// poll(2) takes any descriptor, so that backend refuses none.
#[test]
#[cfg(all(unix, not(polling_test_poll_backend)))]
fn a_descriptor_that_the_poller_refuses_fails_the_call() {
    use rustix::fs::{Mode, OFlags, open};

    on_each_runtime(|| {
        let path = Green::adopt(open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).unwrap());
        let mut results = [Err(ErrorKind::WouldBlock.into()), Ok(())].into_iter();
        let error = path.recv_with(|_| results.next().unwrap()).unwrap_err();
        assert_eq!(error.raw_os_error(), Some(libc::EBADF));
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn a_plain_thread_with_no_descriptor_to_spare_waits_without_spinning() {
    alone(|| {
        let ((socket, _peer), limit) = (pair(), getrlimit(Resource::Nofile));
        let mut tries = 0;
        let never = |_: &_| -> io::Result<()> {
            tries += 1;
            Err(ErrorKind::WouldBlock.into())
        };
        setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..limit }).unwrap();
        let result = with_timeout(10 * SHORT, || socket.recv_with(never));
        setrlimit(Resource::Nofile, limit).unwrap();
        assert_timed_out(result);
        assert!(tries < 50, "{tries} tries");
    });
}
