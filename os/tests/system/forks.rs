//! Signals in a forked child. Each test runs alone.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use libc::{SIGINT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Signal, kill_process};
use signal_hook::low_level::{exit, raise};
use withy::os::{Signals, termination};
use withy_harness::system::fork;
use withy_harness::{alone, skip_if, threads, wait_until};

/// Runs `f` in a forked child, which exits with 0 if that returns, and waits for the child.
fn in_fork(f: impl FnOnce()) -> ExitStatus {
    fork(f).status()
}

/// How many bytes are waiting in this process's sockets.
fn queued_bytes() -> u64 {
    let entries = std::fs::read_dir("/proc/self/fd").unwrap().map(Result::unwrap);
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: nothing closes a descriptor meanwhile.
    let all = numbers.map(|number| unsafe { std::os::fd::BorrowedFd::borrow_raw(number) });
    let sockets = all.filter(|fd| rustix::net::sockopt::socket_type(fd.as_fd()).is_ok());
    sockets.map(|socket| rustix::io::ioctl_fionread(socket).unwrap_or(0)).sum()
}

#[test]
fn a_signal_ends_a_child_that_has_no_token_and_leaves_its_parent_running() {
    alone(|| {
        let token = termination().unwrap();
        for signal in [SIGINT, SIGTERM] {
            assert_eq!(in_fork(|| raise(signal).unwrap()).signal(), Some(signal));
        }
        assert!(withy::with_timeout(Duration::from_millis(20), || token.cancelled()).is_err());
        raise(SIGTERM).unwrap();
        token.cancelled().unwrap();
    });
}

#[test]
fn a_child_gets_a_token_of_its_own_even_from_a_parent_that_is_shutting_down() {
    alone(|| {
        let (before, parents) = (threads(), termination().unwrap());
        raise(SIGTERM).unwrap();
        wait_until("the parent's thread has ended", || threads() == before);
        let status = in_fork(|| {
            let own = termination().unwrap();
            assert!(parents.is_cancelled() && !own.is_cancelled());
            raise(SIGTERM).unwrap();
            own.cancelled().unwrap();
            raise(SIGINT).unwrap();
        });
        assert_eq!(status.signal(), Some(SIGINT));
    });
}

#[test]
fn a_child_can_receive_sigterm_although_its_parent_has_a_token() {
    alone(|| {
        termination().unwrap();
        let status = in_fork(|| {
            let mut signals = Signals::new(&[SIGTERM]).unwrap();
            raise(SIGTERM).unwrap();
            assert_eq!(signals.recv().unwrap(), SIGTERM);
        });
        assert!(status.success(), "{status}");
    });
}

#[test]
fn a_child_receives_only_its_own_signals_and_leaves_its_parent_the_wake_up() {
    alone(|| {
        let mut signals = Signals::new(&[SIGUSR1, SIGUSR2]).unwrap();
        raise(SIGUSR1).unwrap();
        let wake_ups = queued_bytes();
        let status = in_fork(|| {
            for _ in 0..2 {
                raise(SIGUSR2).unwrap();
                assert_eq!(signals.recv().unwrap(), SIGUSR2);
            }
        });
        assert!(status.success(), "{status}");
        assert!(wake_ups > 0 && queued_bytes() == wake_ups);
        assert_eq!(signals.recv().unwrap(), SIGUSR1);
    });
}

#[test]
fn a_second_signal_makes_process_1_exit_with_the_status_that_a_shell_would_give() {
    // SAFETY: no memory is passed.
    let unshare = |flags| unsafe { libc::unshare(libc::CLONE_NEWPID | flags) } == 0;
    let enter_namespace = move || unshare(0) || unshare(libc::CLONE_NEWUSER);
    let allowed = in_fork(|| exit((!enter_namespace()).into())).success();
    skip_if!(!allowed, "this system allows no PID namespace");
    alone(move || {
        let status = in_fork(|| {
            assert!(enter_namespace());
            let status = in_fork(|| {
                assert_eq!(std::process::id(), 1);
                termination().unwrap();
                (0..2).for_each(|_| raise(SIGTERM).unwrap());
            });
            assert_eq!(status.code(), Some(128 + SIGTERM), "{status}");
        });
        assert!(status.success(), "{status}");
    });
}

/// timeout(1) signals its command and then its whole group. Here the first has been handled by then.
#[test]
fn a_signal_that_the_groups_leader_sends_twice_within_250_ms_counts_once() {
    alone(|| {
        rustix::process::setpgid(None, None).unwrap();
        let (mut acknowledgements, mut writer) = io::pipe().unwrap();
        let child = fork(move || {
            let token = termination().unwrap();
            let mut signals = Signals::new(&[SIGTERM]).unwrap();
            for _ in 0..2 {
                writer.write_all(b"!").and_then(|()| signals.recv()).unwrap();
            }
            token.cancelled().unwrap();
        });
        let mut first_sent = None;
        for _ in 0..2 {
            acknowledgements.read_exact(&mut [0]).unwrap();
            first_sent.get_or_insert_with(Instant::now);
            kill_process(child.id(), Signal::TERM).unwrap();
        }
        let status = child.status();
        let may_have_been_late = first_sent.unwrap().elapsed() >= Duration::from_millis(249);
        assert!(status.success() || may_have_been_late, "{status}");
    });
}
