//! A library's own event loop suspends only its virtual thread.

use std::ffi::c_int;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use libc::{epoll_event, timespec};

use crate::stage::*;

/// A variant, as a function of the descriptor, the place for one event, and the milliseconds.
type Way = fn(c_int, &mut epoll_event, c_int) -> c_int;

// SAFETY: each call has room for its one event, and zeros are an empty signal set.
const WAYS: [Way; 3] = unsafe {
    [
        |fd, event, millis| libc::epoll_wait(fd, event, 1, millis),
        |fd, event, millis| libc::epoll_pwait(fd, event, 1, millis, ptr::null()),
        |fd, event, millis| {
            let time = timespec { tv_sec: 0, tv_nsec: i64::from(millis) * 1_000_000 };
            libc::epoll_pwait2(
                fd,
                event,
                1,
                if millis < 0 { ptr::null() } else { &time },
                ptr::null(),
            )
        },
    ]
};

/// glibc 2.34 and qemu lack `epoll_pwait2`.
fn ways() -> impl Iterator<Item = Way> {
    WAYS.into_iter().filter(|way| way(-1, &mut no_event(), 0) == -1 && errno() != libc::ENOSYS)
}

fn watching(source: &impl AsRawFd) -> OwnedFd {
    let mut event = epoll_event { events: libc::EPOLLIN as u32, u64: 42 };
    // SAFETY: the first call gives a new descriptor, and the second reads one event.
    unsafe {
        let epoll = OwnedFd::from_raw_fd(libc::epoll_create1(libc::EPOLL_CLOEXEC));
        let added =
            libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, source.as_raw_fd(), &mut event);
        assert_eq!(added, 0);
        epoll
    }
}

fn no_event() -> epoll_event {
    epoll_event { events: 0, u64: 0 }
}

#[test]
fn a_crowd_waits_each_in_its_own_event_loop() {
    adopting_alone(|| {
        for way in ways() {
            let (reader, mut writer) = io::pipe().unwrap();
            let wait = || {
                let (epoll, mut event) = (watching(&reader), no_event());
                assert_eq!((way(epoll.as_raw_fd(), &mut event, -1), { event.u64 }), (1, 42));
            };
            crowd_waits(wait, || writer.write_all(b"!").unwrap());
        }
    });
}

#[test]
fn timeouts_and_errors_are_the_kernels() {
    both_ways(|| {
        let (reader, _writer) = io::pipe().unwrap();
        let epoll = watching(&reader);
        for way in ways() {
            let start = Instant::now();
            assert_eq!(
                [0, 5].map(|millis| way(epoll.as_raw_fd(), &mut no_event(), millis)),
                [0, 0]
            );
            assert!(start.elapsed() >= Duration::from_millis(5));
            assert_eq!((way(-1, &mut no_event(), 5), errno()), (-1, libc::EBADF));
            assert_eq!((way(reader.as_raw_fd(), &mut no_event(), 5), errno()), (-1, libc::EINVAL));
        }
        // SAFETY: there is room for one event, and zeros are an empty signal set.
        let masked =
            unsafe { libc::epoll_pwait(epoll.as_raw_fd(), &mut no_event(), 1, 5, &mem::zeroed()) };
        assert_eq!(masked, 0);
    });
}

#[test]
fn a_cancel_does_not_end_the_wait() {
    virtually(|| {
        let (reader, mut writer) = io::pipe().unwrap();
        let epoll = watching(&reader);
        let wait = move || WAYS[0](epoll.as_raw_fd(), &mut no_event(), -1);
        let (wait, until_it_waits) = withy_harness::probes::watched(wait);
        let task = withy::spawn(wait);
        until_it_waits();
        task.cancel();
        withy_harness::assert_idle();
        writer.write_all(b"!").unwrap();
        assert_eq!(task.join().unwrap(), 1);
    });
}
