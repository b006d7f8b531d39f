//! Sleeps and every kind of timeout follow virtual time.

use std::time::Duration;

use withy::channel::{self, RecvError, Select};
use withy::sync::mpsc::{self, RecvTimeoutError};
use withy::sync::{Condvar, Mutex, Semaphore};
use withy::time::now;
use withy::{block_on, sleep, with_timeout};
use withy_harness::in_virtual_time;

/// In real time, this would fail at the harness's limit.
#[test]
fn an_hour_of_sleeps_and_timeouts_takes_no_real_time() {
    const MINUTE: Duration = Duration::from_secs(60);
    let minutes: [fn() -> bool; 8] = [
        || sleep(MINUTE).is_ok(),
        || with_timeout(MINUTE, || Semaphore::new(0).acquire().is_err()),
        || with_timeout(MINUTE, || block_on(std::future::pending::<()>()).is_err()),
        || Select::new().deadline(now() + MINUTE, || ()).wait().is_ok(),
        || {
            let (_sender, receiver) = channel::unbounded::<()>();
            matches!(with_timeout(MINUTE, || receiver.recv()), Err(RecvError::Cancelled(_)))
        },
        || {
            let (_sender, receiver) = mpsc::channel::<()>();
            receiver.recv_timeout(MINUTE) == Err(RecvTimeoutError::Timeout)
        },
        || {
            Condvar::new()
                .wait_timeout(Mutex::new(()).lock().unwrap(), MINUTE)
                .unwrap()
                .1
                .timed_out()
        },
        #[allow(deprecated)]
        || !Condvar::new().wait_timeout_ms(Mutex::new(()).lock().unwrap(), 60_000).unwrap().1,
    ];
    in_virtual_time(move || {
        let began = now();
        withy::scope(|scope| {
            for pass_a_minute in minutes {
                scope.spawn(move || {
                    for minute in 1..=60 {
                        assert!(pass_a_minute());
                        assert_eq!(now() - began, MINUTE * minute);
                    }
                });
            }
        });
        assert_eq!(now() - began, MINUTE * 60);
    });
}
