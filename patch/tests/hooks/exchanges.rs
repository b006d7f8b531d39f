//! Requests and replies on one socket, which stays in the poller from one receive to the next.

use std::fs::{self, File};
use std::future::poll_fn;
use std::io::Read;
use std::os::fd::IntoRawFd;
use std::task::Context;

use withy::io::Green;
use withy_harness::assert_idle;
use withy_harness::probes::switches_in;
use withy_runtime::internal::poll_read;

use crate::stage::*;

/// Sends on `near`, and waits for a reply from `far`.
fn exchange(near: &File, far: &File) {
    let ask = || SENDS[0](fd(near), b"?", 0).and(RECVS[0](fd(near), &mut [0], 0));
    assert_eq!(meanwhile(ask, || put(far, b"!")).0, Ok(1));
}

/// Whether some epoll instance of this process watches the number.
fn is_in_a_poller(number: i32) -> bool {
    let entries = fs::read_dir("/proc/self/fdinfo").unwrap();
    let mut infos = entries.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok());
    infos.any(|info| info.contains(&format!("tfd: {number:8} ")))
}

#[test]
fn a_socket_stays_in_the_poller_until_it_is_closed_even_with_a_duplicate_open() {
    alone(|| {
        in_patched_task(|| {
            let (near, far) = unix_pair();
            let (_duplicate, number) = (near.try_clone().unwrap(), fd(&near));
            (0..3).for_each(|_| exchange(&near, &far));
            assert!(is_in_a_poller(number));
            drop(near);
            assert!(!is_in_a_poller(number));
        });
    });
}

#[test]
fn a_future_that_drops_a_socket_which_stayed_in_the_poller_fails_no_other_sockets_read() {
    let poll = |socket: &Green<File>, context: &mut Context<'_>| {
        poll_read(socket, context, 1, |mut file| file.read(&mut [0]))
    };
    alone(move || {
        in_patched_task(move || {
            let ((old, old_far), (other, other_far)) = (unix_pair(), unix_pair());
            exchange(&old, &old_far);
            let (mut old, other) = (Some(Green::new(old).unwrap()), Green::new(other).unwrap());
            let read = poll_fn(|context| {
                old.take().inspect(|old| assert!(poll(old, context).is_pending()));
                poll(&other, context)
            });
            let (read, ()) = meanwhile(|| withy::block_on(read), || put(&other_far, b"!"));
            assert_eq!(read.unwrap().unwrap(), 1);
        });
    });
}

#[test]
fn a_close_with_no_hook_strands_no_receive_on_the_next_file() {
    alone(|| {
        in_patched_task(|| {
            let ((old, old_far), (next, next_far)) = (unix_pair(), unix_pair());
            exchange(&old, &old_far);
            let (_duplicate, number) = (old.try_clone().unwrap(), old.into_raw_fd());
            let next = own(c!(syscall(libc::SYS_dup3, fd(&next), number, 0)));
            exchange(&next, &next_far);
            put(&old_far, b"only the duplicate can read this");
            exchange(&next, &next_far);
            assert_idle();
        });
    });
}

#[test]
fn a_close_with_no_hook_makes_only_one_receive_late() {
    alone(|| {
        in_patched_task(|| {
            let ((old, old_far), (next, next_far)) = (unix_pair(), unix_pair());
            exchange(&old, &old_far);
            let next = own(c!(syscall(libc::SYS_dup3, fd(&next), old.into_raw_fd(), 0)));
            (0..3).for_each(|_| exchange(&next, &next_far));
            assert!(is_in_a_poller(fd(&next)));
        });
    });
}

#[test]
fn a_receive_heeds_a_mode_that_has_changed_since_the_last_one() {
    in_patched_task(|| {
        let (near, far) = unix_pair();
        exchange(&near, &far);
        set_nonblocking(&near, true);
        put(&near, b"?");
        let receive = || assert_eq!(RECVS[0](fd(&near), &mut [0], 0), Err(libc::EAGAIN));
        assert_eq!(switches_in(receive), 0);
    });
}

#[test]
fn a_receive_heeds_a_timeout_that_was_set_since_the_last_one() {
    in_patched_task(|| {
        let (near, far) = unix_pair();
        exchange(&near, &far);
        set_option(&near, libc::SO_RCVTIMEO, libc::timeval { tv_sec: 0, tv_usec: 1 });
        let late_reply = || withy::sleep(BRIEF * 3 / 2).map(|()| put(&far, b"!"));
        let (seen, _) = meanwhile(|| RECVS[0](fd(&near), &mut [0], 0), late_reply);
        assert_eq!(seen, Err(libc::EAGAIN));

        // Through a duplicate, the change reaches no hook of this number's.
        let (near, far) = unix_pair();
        exchange(&near, &far);
        time_out_briefly(&near.try_clone().unwrap(), libc::SO_RCVTIMEO);
        assert_eq!(RECVS[0](fd(&near), &mut [0], 0), Err(libc::EAGAIN));
    });
}

#[test]
fn a_close_or_a_cancel_ends_a_receive_that_waits_for_a_reply() {
    in_patched_task(|| {
        let ((near, far), (next, next_far)) = (unix_pair(), unix_pair());
        let ask = || SENDS[0](fd(&near), b"?", 0).and(RECVS[0](fd(&near), &mut [0], 0));
        exchange(&near, &far);
        let token = withy::CancelToken::new();
        assert_eq!(meanwhile(|| token.run(ask), || token.cancel()).0, Err(libc::ECANCELED));

        let (near, far) = unix_pair();
        let ask = || SENDS[0](fd(&near), b"?", 0).and(RECVS[0](fd(&near), &mut [0], 0));
        exchange(&near, &far);
        put(&next_far, b"x");
        assert_eq!(meanwhile(ask, || c!(dup2(fd(&next), fd(&near)))).0, Err(libc::EBADF));
    });
}
