//! `poll`, `ppoll` and `select`.

use std::ffi::c_int;
use std::ptr::{null, null_mut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use libc::{EINVAL, POLLHUP, POLLIN, POLLOUT, POLLPRI, pollfd, timespec, timeval};

use crate::stage::*;

type Poll = fn(&mut [pollfd], Option<Duration>) -> Seen;

pub const POLLS: [Poll; 2] = [
    |fds, time| {
        c!(poll(fds.as_mut_ptr(), fds.len() as _, time.map_or(-1, |time| time.as_millis() as _)))
    },
    |fds, time| {
        let time = time.map(crate::sleeps::timespec);
        c!(ppoll(
            fds.as_mut_ptr(),
            fds.len() as _,
            time.as_ref().map_or(null(), |time| time),
            null()
        ))
    },
];

/// Selects on descriptors to read, to write and with urgent data, and gives those that are left.
pub fn select(asked: [&[c_int]; 3], time: *mut timeval) -> (Seen, [Vec<c_int>; 3]) {
    let mut sets = [[0u64; 16]; 3];
    for (set, fds) in sets.iter_mut().zip(asked) {
        fds.iter().for_each(|&fd| set[fd as usize / 64] |= 1 << (fd % 64));
    }
    let count = asked.concat().into_iter().max().map_or(0, |fd| fd + 1);
    let [read, write, except] = sets.each_mut().map(|set| set.as_mut_ptr().cast());
    let seen = c!(select(count, read, write, except, time));
    (
        seen,
        sets.map(|set| {
            (0..count).filter(|&fd| set[fd as usize / 64] >> (fd % 64) & 1 == 1).collect()
        }),
    )
}

#[test]
fn poll_waits_until_one_descriptor_is_ready() {
    both(|| {
        for poll in POLLS {
            let ((quiet, _far), (reader, writer)) = (tcp_pair(), pipe());
            let skipped = pollfd { fd: -1, events: POLLIN, revents: POLLIN };
            let never = entry(&writer, POLLPRI);
            let mut fds = [
                entry(&quiet, POLLIN),
                skipped,
                entry(&reader, POLLIN),
                entry(&reader, POLLIN),
                never,
            ];
            assert_eq!(meanwhile(|| poll(&mut fds, None), || put(&writer, b"x")).0, Ok(2));
            assert_eq!(fds.map(|entry| entry.revents), [0, 0, POLLIN, POLLIN, 0]);
        }
    });
}

#[test]
fn poll_waits_for_room_for_urgent_data_and_for_a_hang_up() {
    both(|| {
        for poll in POLLS {
            let ((reader, writer), (near, far)) = (pipe(), tcp_pair());
            let wait = |entry| {
                let mut fds = [entry];
                (poll(&mut fds, None), fds[0].revents)
            };
            fill(&writer);
            let drain = || READS[0](fd(&reader), &mut vec![0; PLENTY], 0);
            assert_eq!(meanwhile(|| wait(entry(&writer, POLLOUT)), drain).0, (Ok(1), POLLOUT));
            assert_eq!(meanwhile(|| wait(entry(&reader, 0)), || drop(writer)).0, (Ok(1), POLLHUP));
            let urge = || SENDS[0](fd(&far), b"!", libc::MSG_OOB);
            assert_eq!(meanwhile(|| wait(entry(&near, POLLPRI)), urge).0, (Ok(1), POLLPRI));
        }
    });
}

#[test]
fn poll_gives_zero_once_its_time_has_passed() {
    both(|| {
        for poll in POLLS {
            let ((quiet, _far), file) = (unix_pair(), regular_file(b""));
            assert_eq!(poll(&mut [entry(&quiet, POLLIN)], Some(Duration::ZERO)), Ok(0));
            let start = Instant::now();
            assert_eq!(
                poll(&mut [entry(&quiet, POLLIN), entry(&file, POLLPRI)], Some(BRIEF)),
                Ok(0)
            );
            assert_eq!(poll(&mut [], Some(BRIEF)), Ok(0));
            assert!(start.elapsed() >= 2 * BRIEF);
        }
    });
}

#[test]
fn poll_reports_regular_files_and_bad_arguments_at_once() {
    both(|| {
        for poll in POLLS {
            let file = regular_file(b"");
            let mut fds = [entry(&file, POLLIN), entry(&BAD, POLLIN)];
            assert_eq!(poll(&mut fds, None), Ok(2));
            assert_eq!(fds.map(|entry| entry.revents), [POLLIN, libc::POLLNVAL]);
        }
        assert_eq!(c!(poll(null_mut(), 1, -1)), Err(libc::EFAULT));
        assert_eq!(
            c!(ppoll(null_mut(), 0, &timespec { tv_sec: 0, tv_nsec: -1 }, null())),
            Err(EINVAL)
        );
    });
}

#[test]
fn a_signal_that_ppoll_lets_in_interrupts_it() {
    extern "C" fn ignore(_: c_int) {}
    alone(|| {
        both(|| {
            let (mut blocked, none) = (zeroed(), zeroed());
            c!(signal(libc::SIGUSR2, ignore as *const () as usize)).unwrap();
            c!(sigaddset(&mut blocked, libc::SIGUSR2)).unwrap();
            c!(pthread_sigmask(libc::SIG_BLOCK, &blocked, null_mut())).unwrap();
            let thread = c!(pthread_self()).unwrap();
            let signal = || c!(pthread_kill(thread as _, libc::SIGUSR2));
            assert_eq!(
                meanwhile(|| c!(ppoll(null_mut(), 0, null(), &none)), signal).0,
                Err(libc::EINTR)
            );
        });
    });
}

#[test]
fn poll_works_with_no_descriptor_to_spare() {
    alone(|| {
        in_patched_task(|| {
            let (reader, writer) = pipe();
            let mut limit = zeroed();
            c!(getrlimit(libc::RLIMIT_NOFILE, &mut limit)).unwrap();
            c!(setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: 3, ..limit })).unwrap();
            let seen =
                meanwhile(|| POLLS[0](&mut [entry(&reader, POLLIN)], None), || put(&writer, b"x"))
                    .0;
            c!(setrlimit(libc::RLIMIT_NOFILE, &limit)).unwrap();
            assert_eq!(seen, Ok(1));
        });
    });
}

#[test]
fn select_leaves_the_ready_descriptors_and_the_time_that_is_left() {
    both(|| {
        let ((reader, writer), (near, far)) = (pipe(), tcp_pair());
        let mut time = timeval { tv_sec: 1000, tv_usec: 0 };
        let wait = || select([&[fd(&reader), fd(&near)], &[], &[fd(&near)]], &mut time);
        assert_eq!(
            meanwhile(wait, || put(&writer, b"x")).0,
            (Ok(1), [vec![fd(&reader)], vec![], vec![]])
        );
        assert!((1..1000).contains(&time.tv_sec));

        let urge = || SENDS[0](fd(&far), b"!", libc::MSG_OOB);
        let wait = || select([&[], &[], &[fd(&near)]], null_mut());
        assert_eq!(meanwhile(wait, urge).0, (Ok(1), [vec![], vec![], vec![fd(&near)]]));

        fill(&writer);
        let wait = || select([&[], &[fd(&writer)], &[]], null_mut()).0;
        assert_eq!(meanwhile(wait, || READS[0](fd(&reader), &mut vec![0; PLENTY], 0)).0, Ok(1));
    });
}

#[test]
fn select_empties_its_sets_once_its_time_has_passed() {
    both(|| {
        let (quiet, _far) = unix_pair();
        for tv_usec in [0, BRIEF.as_micros() as _] {
            let mut time = timeval { tv_sec: 0, tv_usec };
            assert_eq!(select([&[fd(&quiet)], &[], &[]], &mut time), (Ok(0), Default::default()));
            assert_eq!((time.tv_sec, time.tv_usec), (0, 0));
        }
    });
}

#[test]
fn select_reports_regular_files_and_bad_arguments_at_once() {
    // No other test may take the closed number.
    alone(|| {
        both(|| {
            let file = regular_file(b"");
            let closed = fd(&file.try_clone().unwrap());
            assert_eq!(select([&[fd(&file)], &[fd(&file)], &[]], null_mut()).0, Ok(2));
            assert_eq!(
                select([&[closed], &[], &[]], null_mut()),
                (Err(libc::EBADF), [vec![closed], vec![], vec![]])
            );
            assert_eq!(select([&[]; 3], &mut timeval { tv_sec: -1, tv_usec: 0 }).0, Err(EINVAL));
            assert_eq!(c!(select(-1, null_mut(), null_mut(), null_mut(), null_mut())), Err(EINVAL));
        });
    });
}

#[test]
fn a_hang_up_that_select_ignores_lets_the_worker_sleep() {
    // Virtual time moves only while the worker has nothing to do.
    in_virtual_time(|| {
        let (hung_up, _) = pipe();
        let mut hour = timeval { tv_sec: 3600, tv_usec: 0 };
        assert_eq!(patched(|| select([&[], &[], &[fd(&hung_up)]], &mut hour).0), Ok(0));
    });
}

#[test]
fn a_storm_of_signals_interrupts_no_poll_and_no_select() {
    static SIGNALS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        SIGNALS.fetch_add(1, Relaxed);
    }
    alone(|| {
        in_patched_task(|| {
            c!(signal(libc::SIGALRM, count as *const () as usize)).unwrap();
            let (mut event, mut timer): (libc::sigevent, _) = (zeroed(), null_mut());
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
            event.sigev_notify_thread_id = c!(gettid()).unwrap() as c_int;
            c!(timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer)).unwrap();
            let tick = timespec { tv_sec: 0, tv_nsec: 200_000 };
            let ticks = libc::itimerspec { it_interval: tick, it_value: tick };
            c!(timer_settime(timer, 0, &ticks, null_mut())).unwrap();

            let (silent, _writer) = pipe();
            while SIGNALS.load(Relaxed) < 1000 {
                for poll in POLLS {
                    assert_eq!(
                        poll(&mut [entry(&silent, POLLIN); 64], Some(Duration::ZERO)),
                        Ok(0)
                    );
                }
                assert_eq!(select([&[fd(&silent)], &[], &[]], &mut zeroed()).0, Ok(0));
            }
            c!(timer_delete(timer)).unwrap();
        });
    });
}
