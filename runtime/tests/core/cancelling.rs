//! Regions: timeouts, tokens and shields, and the error that they give.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::time::Duration;
use std::{fmt, thread};

use log::LevelFilter;
use withy::time::now;
use withy::{CancelToken, Cancelled, Runtime, checkpoint, is_cancelled, shield, sleep, spawn};
use withy::{spawn_local, task, with_deadline, with_timeout, yield_now};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
use withy_harness::{
    alone, capture_logs, everywhere, in_virtual_time, on_each_runtime, on_workers,
};

fn cancelled_token() -> CancelToken {
    let token = CancelToken::new();
    token.cancel();
    token
}

/// Each kind of wait, for something that never comes.
const WAITS: [fn() -> io::Result<()>; 6] = [
    || Ok(sleep(Duration::MAX)?),
    || Ok(sleep(HOUR)?),
    || Ok(sleep(Duration::ZERO)?),
    || Ok(task::park()?),
    || Ok(CancelToken::new().cancelled()?),
    || socket_pair().0.read_exact(&mut [0]),
];

#[test]
fn a_deadline_becomes_timed_out_and_the_rest_become_other() {
    let timeout = with_timeout(Duration::ZERO, checkpoint).unwrap_err();
    let token = cancelled_token().run(checkpoint).unwrap_err();
    for (cancelled, is_timeout, kind, message) in [
        (timeout, true, ErrorKind::TimedOut, why::DEADLINE),
        (token, false, ErrorKind::Other, why::TOKEN),
    ] {
        let error = io::Error::from(cancelled.clone());
        assert_eq!((cancelled.is_timeout(), error.kind()), (is_timeout, kind));
        assert_eq!(error.to_string(), message);
        assert_eq!(Cancelled::from_io(&error), Some(cancelled));
    }
}

#[test]
fn from_io_finds_a_wrapped_cancel_and_invents_none() {
    #[derive(Debug)]
    struct Wrapper(io::Error);
    impl fmt::Display for Wrapper {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("the request failed")
        }
    }
    impl Error for Wrapper {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.0)
        }
    }
    let wrap = |inner| io::Error::other(io::Error::other(Wrapper(inner)));
    let cancelled = cancelled_token().run(checkpoint).unwrap_err();
    assert_eq!(Cancelled::from_io(&wrap(cancelled.clone().into())), Some(cancelled));
    assert_eq!(Cancelled::from_io(&wrap(ErrorKind::TimedOut.into())), None);
    assert_eq!(Cancelled::from_io(&io::Error::other(why::TOKEN)), None);
}

#[test]
fn a_cancel_is_sticky_until_the_region_is_left() {
    everywhere(|| {
        let all_fail = |cause| {
            for wait in WAITS.repeat(2) {
                assert_eq!(wait().unwrap_err().to_string(), cause);
                assert!(is_cancelled() && checkpoint().is_err());
            }
        };
        cancelled_token().run(|| all_fail(why::TOKEN));
        with_timeout(MS, || (until_cancelled(), all_fail(why::DEADLINE)));
        assert!(!is_cancelled());
        assert_eq!((checkpoint(), sleep(MS)), (Ok(()), Ok(())));
    });
}

#[test]
fn a_wait_that_fails_still_gives_up_the_worker_and_is_cancelled_never_does() {
    on_workers(1, || {
        task::current().unwrap().cancel();
        for wait in WAITS {
            assert_eq!(switches_in(|| assert_eq!(wait().unwrap_err().to_string(), why::TASK)), 1);
        }
        assert_eq!(switches_in(|| assert!(checkpoint().is_err())), 1);
        assert_eq!(switches_in(|| (0..1000).for_each(|_| assert!(is_cancelled()))), 0);
    });
}

#[test]
fn a_call_that_need_not_wait_goes_through() {
    everywhere(|| {
        let ((near, far), mut byte) = (socket_pair(), [0]);
        cancelled_token().run(|| {
            (&far).write_all(b"!").unwrap();
            (&near).read_exact(&mut byte).unwrap();
            assert_eq!(cancelled_token().cancelled(), Ok(()));
        });
        assert_eq!(&byte, b"!");
    });
}

#[test]
fn a_reader_that_is_cancelled_as_its_byte_arrives_takes_it() {
    on_each_runtime(|| {
        let (near, far) = socket_pair();
        let reader = spawn_local(move || (&near).read(&mut [0; 4]).unwrap());
        yield_now();
        reader.cancel();
        (&far).write_all(b"!").unwrap();
        assert_eq!(reader.join().unwrap(), 1);
    });
}

#[test]
fn the_nearest_deadline_wins_whether_it_is_inside_or_outside() {
    in_virtual_time(|| {
        let began = now();
        with_timeout(SECOND, || with_timeout(HOUR, until_cancelled));
        assert_eq!(now() - began, SECOND);
        with_deadline(began + HOUR, || {
            with_timeout(SECOND, until_cancelled);
            assert_eq!((now() - began, is_cancelled()), (2 * SECOND, false));
            with_timeout(Duration::MAX, until_cancelled);
        });
        assert_eq!(now() - began, HOUR);
    });
}

#[test]
fn a_timeout_covers_all_the_waits_inside_it() {
    in_virtual_time(|| {
        let naps = || (0..).take_while(|_| sleep(2 * SECOND).is_ok()).count();
        assert_eq!(with_timeout(7 * SECOND, naps), 3);
    });
}

#[test]
fn a_cancel_is_reported_before_a_deadline() {
    everywhere(|| {
        let token = cancelled_token();
        assert_eq!(with_timeout(Duration::ZERO, || token.run(until_cancelled)), why::TOKEN);
        assert_eq!(token.run(|| with_timeout(Duration::ZERO, until_cancelled)), why::TOKEN);
    });
}

#[test]
fn a_shield_hides_the_regions_around_it_and_not_those_inside() {
    everywhere(|| {
        task::current().iter().for_each(task::Task::cancel);
        let clean_up = || {
            assert!(!is_cancelled());
            assert_eq!((checkpoint(), sleep(MS)), (Ok(()), Ok(())));
            assert_eq!(with_timeout(MS, until_cancelled), why::DEADLINE);
            cancelled_token().run(|| {
                assert_eq!(until_cancelled(), why::TOKEN);
                assert!(!shield(is_cancelled));
            });
        };
        with_timeout(Duration::ZERO, || {
            cancelled_token().run(|| shield(clean_up));
            assert!(is_cancelled());
        });
    });
}

#[test]
fn a_cancel_that_comes_during_a_shield_is_felt_after_it() {
    in_virtual_time(|| {
        let (began, token) = (now(), CancelToken::new());
        let region = token.clone();
        let body = || (shield(|| sleep(HOUR)), until_cancelled());
        let tasks = [spawn(body), spawn(move || region.run(body))];
        sleep(SECOND).unwrap();
        tasks[0].cancel();
        token.cancel();
        let expected = [why::TASK, why::TOKEN].map(|cause| (Ok(()), cause.to_owned()));
        assert_eq!(tasks.map(|task| task.join().unwrap()), expected);
        assert_eq!(now() - began, HOUR);
    });
}

#[test]
fn a_cancel_wakes_a_task_whose_first_wait_was_shielded() {
    in_virtual_time(|| {
        let token = CancelToken::new();
        let region = token.clone();
        let body = || (shield(|| sleep(SECOND)), until_cancelled()).1;
        let tasks = [spawn(body), spawn(move || region.run(body))];
        sleep(HOUR).unwrap();
        tasks[0].cancel();
        token.cancel();
        assert_eq!(tasks.map(|task| task.join().unwrap()), [why::TASK, why::TOKEN]);
    });
}

#[test]
fn one_token_stops_many_tasks_and_threads_in_any_of_their_regions() {
    on_each_runtime(|| {
        let token = CancelToken::new();
        let waiters = Waiters::default();
        let inside = || {
            sleep(MS).unwrap();
            let wait = || with_timeout(HOUR, || waiters.call(until_cancelled));
            token.run(|| CancelToken::new().run(wait))
        };
        withy::scope(|scope| {
            let tasks = [(); 4].map(|()| scope.spawn(inside));
            let thread = scope.spawn(|| withy::unblock(inside));
            let watcher = scope.spawn(|| withy::unblock(|| waiters.call(|| token.cancelled())));
            waiters.wait_for(6);
            assert_eq!(format!("{token:?}"), "CancelToken { is_cancelled: false }");
            thread::scope(|threads| drop(threads.spawn(|| token.clone().cancel())));
            assert!(token.is_cancelled());
            assert_eq!(tasks.map(|task| task.join().unwrap()), [why::TOKEN; 4]);
            assert_eq!(thread.join().unwrap(), why::TOKEN);
            assert_eq!(watcher.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn a_token_reaches_a_task_that_has_waited_both_outside_it_and_inside() {
    for naps_inside in [0, 2] {
        in_virtual_time(move || {
            let token = CancelToken::new();
            let theirs = token.clone();
            let task = spawn(move || {
                sleep(MS).unwrap();
                theirs.run(|| {
                    (0..naps_inside).for_each(|_| sleep(MS).unwrap());
                    [(); 2].map(|()| sleep(HOUR).unwrap_err().to_string())
                })
            });
            sleep(SECOND).unwrap();
            token.cancel();
            sleep(SECOND).unwrap();
            assert!(task.is_finished());
            assert_eq!(task.join().unwrap(), [why::TOKEN; 2]);
        });
    }
}

#[test]
fn waiting_for_a_token_inside_its_own_region_succeeds() {
    everywhere(|| {
        let token = CancelToken::new();
        assert_eq!(woken_by_thread(|| token.cancel(), || token.run(|| token.cancelled())), Ok(()));
    });
}

#[test]
fn a_token_does_not_disturb_a_task_that_has_left_its_region() {
    in_virtual_time(|| {
        let token = CancelToken::new();
        let region = token.clone();
        spawn(move || (region.run(|| sleep(SECOND)), until_cancelled()));
        sleep(HOUR).unwrap();
        token.cancel();
        assert_eq!(metrics().tasks_ready, 0);
    });
}

#[test]
fn a_panic_leaves_the_regions_that_it_passes() {
    everywhere(|| {
        panic_of(|| with_timeout(Duration::ZERO, || cancelled_token().run(|| unwind("out"))));
        assert!(!is_cancelled());
        cancelled_token().run(|| {
            panic_of(|| shield(|| unwind("out")));
            assert!(is_cancelled());
        });
    });
}

#[test]
fn a_spawned_task_inherits_no_region() {
    on_each_runtime(|| {
        task::current().unwrap().cancel();
        let start = || [spawn(is_cancelled), spawn_local(is_cancelled)];
        let tasks = with_timeout(Duration::ZERO, || cancelled_token().run(start));
        assert_eq!(shield(|| tasks.map(|task| task.join().unwrap())), [false; 2]);
    });
}

#[test]
fn waits_in_a_lasting_token_leave_nothing_behind() {
    in_virtual_time(|| {
        let token = CancelToken::new();
        assert_heap_stays_flat(|| token.run(|| sleep(SECOND)).unwrap());
        token.run(|| assert_heap_stays_flat(|| sleep(SECOND).unwrap()));
    });
}

#[test]
fn explicit_waits_that_time_out_leave_nothing_behind() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "the worker frees what the task counts as its own"
    );
    alone(|| {
        in_virtual_time(|| {
            let (near, _far) = socket_pair();
            let wait = || {
                withy::io::wait(withy::io::Wait::Recv(withy_harness::portable::AsFd::as_fd(&near)))
            };
            assert_heap_stays_flat(|| drop(with_timeout(SECOND, wait).unwrap_err()));
        });
    });
}

#[test]
fn a_task_that_keeps_ignoring_a_cancel_is_named_once() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        let ignore = |times| (0..times).for_each(|_| drop(sleep(HOUR)));
        let root = || {
            // A fresh timeout each time is a loop that works, and no sign of stubbornness.
            (0..1100).for_each(|_| with_timeout(Duration::ZERO, || ignore(1)));
            cancelled_token().run(|| {
                // Leaving an inner region does not end the cancel, so the count goes on.
                (0..999).for_each(|_| with_timeout(HOUR, || ignore(1)));
                assert_eq!(withy_harness::logs(), [""; 0]);
                ignore(1);
                assert_eq!(withy_harness::logs().len(), 1);
                ignore(2000);
            });
        };
        Runtime::new().stall_warning(None).run(root).unwrap();
        let [warning] = &withy_harness::logs()[..] else { panic!("not one warning") };
        let parts =
            ["WARN task", "\"root\"", file!(), "ignores being cancelled", why::TOKEN, "shield"];
        assert_says(warning, &parts);
    });
}

#[test]
fn each_wait_fails_straight_after_a_cancel_from_another_thread() {
    everywhere(|| {
        for wait in WAITS {
            let token = CancelToken::new();
            token.run(|| {
                sleep(Duration::from_millis(1)).unwrap();
                // This holds up the worker, which so has not yet heard of the cancel. On a virtual
                // thread a join would not, and could leave a wake behind for `park`.
                let theirs = token.clone();
                let canceller = thread::spawn(move || theirs.cancel());
                while !canceller.is_finished() {
                    std::hint::spin_loop();
                }
                assert_eq!(wait().unwrap_err().to_string(), why::TOKEN);
            });
        }
    });
}

fn run_root<T: Send>(root: impl FnOnce() -> T + Send) -> T {
    withy_harness::run(Runtime::new().workers(2), root).unwrap()
}

#[test]
fn a_timeout_or_a_token_around_run_reaches_the_root_and_its_scopes() {
    withy_harness::within_limit(|| {
        assert_eq!(with_timeout(MS, || run_root(until_cancelled)), why::DEADLINE);
        assert_eq!(cancelled_token().run(|| run_root(until_cancelled)), why::TOKEN);
        let token = CancelToken::new();
        let root = || {
            withy::scope(|scope| {
                let task = scope.spawn(until_cancelled);
                assert!(!spawn(is_cancelled).join().unwrap());
                token.cancel();
                task.join().unwrap()
            })
        };
        assert_eq!(token.run(|| run_root(root)), why::TOKEN);
        assert!(!token.run(|| shield(|| run_root(is_cancelled))));
    });
}

#[test]
fn a_root_is_cancelled_with_the_job_or_the_generator_that_runs_it() {
    on_workers(1, || {
        let job = withy::spawn_blocking(|| run_root(until_cancelled));
        job.cancel();
        assert_eq!(job.join().unwrap(), why::TASK);
    });
    withy_harness::within_limit(|| {
        let mut generator = withy::Generator::new(|out| out.emit(run_root(until_cancelled)));
        assert_eq!(cancelled_token().run(|| generator.next()).unwrap(), why::TOKEN);
    });
}
