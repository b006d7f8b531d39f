//! The four sleeps.

use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, EINVAL, TIMER_ABSTIME};

use crate::stage::*;

const SLEEPS: [fn(Duration) -> Seen; 4] = [
    |time| c!(usleep(time.as_micros() as u32)),
    |time| c!(nanosleep(&timespec(time), null_mut())),
    |time| c!(clock_nanosleep(CLOCK_MONOTONIC, 0, &timespec(time), null_mut())),
    |time| {
        let end = std::time::UNIX_EPOCH.elapsed().unwrap() + time;
        c!(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &timespec(end), null_mut()))
    },
];

pub fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

#[test]
fn a_sleep_takes_its_time_and_gives_zero() {
    both(|| {
        for sleep in SLEEPS {
            let start = Instant::now();
            assert_eq!((sleep(BRIEF), sleep(Duration::ZERO)), (Ok(0), Ok(0)));
            assert!(start.elapsed() >= BRIEF);
        }
        assert_eq!(c!(sleep(0)), Ok(0));
    });
}

#[test]
fn a_bad_time_or_clock_is_refused() {
    both(|| {
        for (tv_sec, tv_nsec) in [(-1, 0), (0, -1), (0, 1_000_000_000)] {
            let time = libc::timespec { tv_sec, tv_nsec };
            assert_eq!(c!(nanosleep(&time, null_mut())), Err(EINVAL));
            assert_eq!(
                c!(clock_nanosleep(CLOCK_MONOTONIC, 0, &time, null_mut())),
                Ok(EINVAL as usize)
            );
        }
        assert_eq!(c!(nanosleep(null(), null_mut())), Err(libc::EFAULT));
        assert_eq!(c!(clock_nanosleep(99, 0, &timespec(BRIEF), null_mut())), Ok(EINVAL as usize));
    });
}

#[test]
fn a_sleep_is_on_the_runtimes_clock_and_outlasts_a_cancel() {
    const HOUR: Duration = Duration::from_secs(3600);
    in_virtual_time(|| {
        for sleep in SLEEPS
            .into_iter()
            .chain([(|time| c!(sleep(time.as_secs() as u32))) as fn(Duration) -> Seen])
        {
            let start = withy::time::now();
            assert_eq!(withy::with_timeout(BRIEF, || patched(|| sleep(HOUR))), Ok(0));
            assert!((withy::time::now() - start).abs_diff(HOUR) < HOUR / 60);
        }
    });
}
