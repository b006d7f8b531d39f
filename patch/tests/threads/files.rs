//! `read`, `write` and `poll`, where a virtual thread takes a shorter way or shares a descriptor.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::thread;

use withy_harness::probes::MS;

use crate::stage::*;

#[test]
fn a_pipe_that_has_a_closed_files_number_is_waited_for_as_a_pipe() {
    // SAFETY: the stream takes over the descriptor.
    let through_stream = |file: File| unsafe {
        libc::fclose(libc::fdopen(file.into_raw_fd(), c"r".as_ptr()));
    };
    adopting_alone(move || {
        for close in [drop, through_stream] {
            let mut file = File::open(std::env::current_exe().unwrap()).unwrap();
            let number = file.as_raw_fd();
            file.read_exact(&mut [0; 4]).unwrap();
            close(file);
            let (mut reader, _writer) = io::pipe().unwrap();
            assert_eq!(reader.as_raw_fd(), number);
            let error = withy::with_timeout(MS, || reader.read(&mut [0])).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::TimedOut);
        }
    });
}

#[test]
fn a_read_that_blocks_after_all_holds_up_no_read_of_another_file() {
    // SAFETY: each call gives a new descriptor.
    let counter = || unsafe { File::from_raw_fd(libc::eventfd(0, libc::EFD_CLOEXEC)) };
    let add = |mut counter: &File| counter.write_all(&1_u64.to_ne_bytes()).unwrap();
    let steal = |counter: &File| {
        let mut count = [0_u8; 8];
        let buffer = libc::iovec { iov_base: count.as_mut_ptr().cast(), iov_len: 8 };
        // SAFETY: there is one buffer, of that length.
        unsafe { libc::preadv2(counter.as_raw_fd(), &buffer, 1, -1, libc::RWF_NOWAIT) };
    };
    withy_harness::alone(move || {
        let [contested, other] = [(); 2].map(|()| &*Box::leak(Box::new(counter())));
        let (was_read, reads) = mpsc::channel();
        adopting(1, move || {
            thread::spawn(move || io::copy(&mut { contested }, &mut io::sink()));
            thread::spawn(move || {
                while { other }.read(&mut [0; 8]).is_ok() && was_read.send(()).is_ok() {}
            });
        });
        for round in 0..3000 {
            add(contested);
            (0..round % 600).for_each(|_| std::hint::spin_loop());
            steal(contested);
            add(other);
            reads.recv().unwrap();
        }
    });
}

#[test]
fn a_cancelled_poll_leaves_the_pair_that_wakes_an_event_loop_alone() {
    virtually(|| {
        let ((mut woken, mut waker), (pipe, _writer)) =
            (UnixStream::pair().unwrap(), io::pipe().unwrap());
        let mut entries = [woken.as_raw_fd(), pipe.as_raw_fd()].map(|fd| libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        });
        // SAFETY: there are two entries.
        let poll = || unsafe { libc::poll(entries.as_mut_ptr(), 2, -1) };
        assert_eq!(withy::with_timeout(MS, poll), -1);
        waker.write_all(b"!").unwrap();
        assert_eq!(woken.read(&mut [0]).unwrap(), 1);
    });
}
