//! What a call leaves in a stream is found by the next, although nothing more arrives.
//!
//! In each test a task is waiting when the input comes, so its worker has had the only event for it.

use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
#[cfg(unix)]
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use socket2::SockRef;
use withy::net::TcpStream;
use withy_harness::portable::{AsFd, LocalStream, stream_pair};
use withy_harness::{on_each_runtime, seeds, wait_until};

use crate::fixtures::*;

#[test]
fn a_read_finds_what_a_peek_waited_for() {
    on_each_runtime(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        peer.write_all(b"short").unwrap();
        assert_eq!(socket.receive(8).unwrap(), b"short");
        let reader = waiting(move || socket.peek(&mut [0; 8]).and_then(|_| socket.receive(8)));
        peer.write_all(b"peeked").unwrap();
        assert_eq!(reader.join().unwrap().unwrap(), b"peeked");
    });
}

#[test]
fn a_read_finds_the_end_that_came_with_a_short_read() {
    on_each_runtime(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        let reader = waiting(move || [8, 8].map(|len| socket.receive(len).unwrap()));
        peer.write_all(b"last").unwrap();
        peer.shutdown(Shutdown::Write).unwrap();
        assert_eq!(reader.join().unwrap(), [&b"last"[..], b""]);
    });
}

#[test]
fn a_read_finds_the_reset_that_came_with_a_short_read() {
    withy_harness::skip_if!(withy_harness::system::is_wine(), "Wine 8 reports a reset as the end");
    on_each_runtime(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        let reader = waiting(move || io::read_to_string(socket));
        peer.write_all(b"last").unwrap();
        SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
        drop(peer);
        assert_eq!(reader.join().unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionReset);
    });
}

#[test]
fn a_read_finds_the_bytes_behind_an_urgent_one() {
    on_each_runtime(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        let reader = waiting(move || [8, 8].map(|len| socket.receive(len).unwrap()));
        peer.set_nodelay(true).unwrap();
        peer.write_all(b"before").unwrap();
        SockRef::from(&peer).send_out_of_band(b"!").unwrap();
        peer.write_all(b"after").unwrap();
        assert_eq!(reader.join().unwrap(), [&b"before"[..], b"after"]);
    });
}

#[test]
#[cfg(unix)] // `WSAPoll` cannot wait for urgent data.
fn a_read_finds_the_bytes_behind_an_urgent_one_that_was_taken() {
    fn check(clone: bool) {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        peer.set_nodelay(true).unwrap();
        let socket = Arc::new(socket);
        let twin = if clone { Arc::new(socket.try_clone().unwrap()) } else { socket.clone() };
        let reader = waiting(move || [8, 8].map(|len| socket.receive(len).unwrap()));
        peer.write_all(b"before").unwrap();
        SockRef::from(&peer).send_out_of_band(b"!").unwrap();
        peer.write_all(b"after").unwrap();
        // The worker must not poll meanwhile, so this blocks it.
        rustix::event::poll(&mut [PollFd::new(&twin, PollFlags::PRI)], None).unwrap();
        SockRef::from(&twin).recv_out_of_band(&mut [MaybeUninit::uninit()]).unwrap();
        assert_eq!(reader.join().unwrap(), [&b"before"[..], b"after"]);
    }
    on_each_runtime(|| [false, true].into_iter().for_each(check));
}

#[test]
#[cfg(unix)] // std has no Unix sockets on Windows.
fn a_read_finds_the_bytes_behind_a_passed_descriptor() {
    on_each_runtime(|| {
        let (socket, mut peer) = stream_pair::<LocalStream>();
        let reader = waiting(move || [8, 8].map(|len| socket.receive(len).unwrap()));
        let (passed, mut room) = ([peer.as_fd()], [MaybeUninit::uninit(); 64]);
        let mut control = SendAncillaryBuffer::new(&mut room);
        assert!(control.push(SendAncillaryMessage::ScmRights(&passed)));
        sendmsg(&peer, &[IoSlice::new(b"with")], &mut control, SendFlags::empty()).unwrap();
        peer.write_all(b"next").unwrap();
        assert_eq!(reader.join().unwrap(), [b"with", b"next"]);
    });
}

#[test]
fn a_second_waiter_finds_what_the_first_left() {
    on_each_runtime(|| {
        let (socket, mut peer) = TcpStream::pair().unwrap();
        let socket = Arc::new(socket);
        let waiters = [taking(&socket), taking(&socket)];
        peer.write_all(b"12").unwrap();
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap().unwrap());
    });
}

/// Without this, the other tests here could pass with no edge-triggered socket among them.
#[test]
#[cfg(not(any(windows, withy_portable, polling_test_poll_backend)))]
fn a_stream_that_one_task_reads_stays_edge_triggered() {
    withy_harness::skip_if!(withy_harness::on_kernel_threads(), "every wait is level-triggered");
    use std::os::fd::AsRawFd;

    /// Whether some epoll of this process watches the descriptor `number` for edges.
    fn is_edge_triggered(number: std::os::fd::RawFd) -> bool {
        let files = std::fs::read_dir("/proc/self/fdinfo").unwrap();
        let text: String = files.flat_map(|file| std::fs::read_to_string(file?.path())).collect();
        text.lines().any(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["tfd:", watched, "events:", mask, ..] if watched == number.to_string() => {
                u32::from_str_radix(mask, 16).unwrap() & libc::EPOLLET.cast_unsigned() != 0
            }
            _ => false,
        })
    }

    on_each_runtime(|| {
        let (socket, peer) = TcpStream::pair().unwrap();
        let (socket, peer) = (Arc::new(socket), Arc::new(peer));
        for (socket, peer) in [(&socket, &peer), (&peer, &socket)] {
            // The first read fills its buffer, and the others are short.
            for len in [1, 8, 8] {
                let socket = socket.clone();
                let reader = waiting(move || socket.receive(len));
                peer.put(b"x").unwrap();
                assert_eq!(reader.join().unwrap().unwrap(), b"x");
            }
        }
        assert!(is_edge_triggered(socket.as_raw_fd()) && is_edge_triggered(peer.as_raw_fd()));
    });
}

/// Takes bytes in every way that there is, until the stream ends.
fn read_at_random(mut socket: &TcpStream, seed: u64, taken: &AtomicUsize) {
    let mut random = fastrand::Rng::with_seed(seed);
    loop {
        let buffer = &mut [0; 8][..random.usize(1..=8)];
        let result = match random.u8(..8) {
            0 => socket.peek(buffer).map(|_| None),
            // This lends the descriptor out, which ends edge-triggering, so few readers do it.
            1 if seed.is_multiple_of(4) => {
                withy::io::wait(withy::io::Wait::Recv(socket.as_fd())).map(|()| None)
            }
            2 => withy::with_timeout(Duration::from_micros(50), || socket.read(buffer)).map(Some),
            3 => {
                withy::yield_now();
                continue;
            }
            _ => socket.read(buffer).map(Some),
        };
        match result {
            Ok(Some(0)) => return,
            Ok(Some(count)) => drop(taken.fetch_add(count, SeqCst)),
            Ok(None) => {}
            Err(_) => assert_timed_out(result),
        }
    }
}

#[test]
fn any_mix_of_readers_takes_each_burst_before_the_next() {
    for seed in seeds(20) {
        on_each_runtime(move || {
            let mut random = fastrand::Rng::with_seed(seed);
            let (socket, mut peer) = TcpStream::pair().unwrap();
            peer.set_nodelay(true).unwrap();
            let (taken, mut sent) = (AtomicUsize::new(0), 0);
            withy::scope(|readers| {
                for _ in 0..random.u8(1..=3) {
                    let (socket, taken, seed) = (&socket, &taken, random.u64(..));
                    readers.spawn(move || read_at_random(socket, seed, taken));
                }
                for _ in 0..20 {
                    sent += peer.write(&[0; 12][..random.usize(1..=12)]).unwrap();
                    wait_until("the burst is read", || taken.load(SeqCst) == sent);
                }
                drop(peer);
            });
        });
    }
}
