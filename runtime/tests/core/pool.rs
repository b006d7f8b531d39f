//! The blocking pool.

use std::thread;

use withy::{JoinHandle, Runtime, spawn, spawn_blocking, unblock, unblock_cancellable};
use withy::{with_timeout, yield_now};
use withy_harness::probes::*;
#[cfg(unix)]
use withy_harness::system::{is_emulated, with_address_space};
use withy_harness::{alone, on, on_each_runtime, on_workers, skip_if, wait_until, within_limit};

fn size() -> (usize, usize) {
    (metrics().pool_threads, metrics().pool_queue)
}

fn job_until(release: &Flag) -> JoinHandle<()> {
    let release = release.clone();
    spawn_blocking(move || release.block())
}

#[test]
fn unblock_borrows_lets_other_tasks_run_and_outwaits_a_cancel() {
    on_each_runtime(|| {
        let (neighbour, mut done) = (withy::spawn_local(|| withy::sleep(2 * MS)), false);
        let job = || (block_until(|| neighbour.is_finished()), done = true);
        with_timeout(MS, || unblock(job));
        assert!(done);
    });
}

#[test]
fn unblock_on_a_plain_thread_just_calls() {
    within_limit(|| assert_eq!(unblock(|| thread::current().id()), thread::current().id()));
}

#[test]
fn the_panic_of_a_job_reaches_its_caller_and_the_thread_goes_on() {
    on(Runtime::new().blocking_threads(1, 1), || {
        let thread = unblock(|| thread::current().id());
        assert_eq!(panic_of(|| unblock(|| unwind("borrowed"))), "borrowed");
        assert_eq!(panic_in(spawn_blocking(|| unwind("spawned")).join()), "spawned");
        assert_eq!(unblock(|| thread::current().id()), thread);
    });
}

#[test]
fn a_spawned_job_can_be_abandoned_and_then_drops_its_result() {
    on_each_runtime(|| {
        let (release, dropped) = (Flag::default(), Flag::default());
        let (released, dropping) = (release.clone(), dropped.clone());
        let job = spawn_blocking(move || (released.block(), on_drop(move || dropping.raise())));
        assert!(with_timeout(MS, || job.wait()).unwrap_err().is_timeout());
        drop(job);
        release.raise();
        dropped.wait();
    });
}

#[test]
fn a_cancel_reaches_a_running_or_queued_job_and_not_the_next() {
    on(Runtime::new().blocking_threads(1, 1), || {
        let [running, queued] = [(); 2].map(|()| spawn_blocking(until_cancelled));
        queued.cancel();
        assert_eq!(with_timeout(2 * MS, || running.join().unwrap()), why::DEADLINE);
        assert_eq!(queued.join().unwrap(), why::TASK);
        assert!(!unblock(withy::is_cancelled));
    });
}

#[test]
fn the_pool_grows_on_demand_to_its_maximum_and_shrinks_to_its_minimum() {
    on(Runtime::new().blocking_threads(2, 4), || {
        assert_eq!(size(), (2, 0));
        let (release, mut jobs) = (Flag::default(), Vec::new());
        for threads in [2, 2, 3, 4, 4, 4] {
            jobs.push(job_until(&release));
            assert_eq!(size().0, threads);
        }
        wait_until("four jobs run", || size() == (4, 2));
        release.raise();
        jobs.into_iter().for_each(|job| job.join().unwrap());
        wait_until("the pool shrinks", || size().0 <= 2);
        withy::sleep(10 * MS).unwrap();
        assert_eq!((size(), unblock(|| 7)), ((2, 0), 7));
    });
}

#[test]
fn a_full_queue_holds_up_the_caller_and_not_the_worker_and_keeps_its_order() {
    on(Runtime::new().blocking_threads(0, 1), || {
        let (release, journal) = (Flag::default(), Journal::default());
        job_until(&release);
        wait_until("the thread is busy", || size() == (1, 0));
        (0..1024).for_each(|number| drop(spawn_blocking(journal.noting(number))));
        let [patient, hasty] = [1024, 1025].map(|number| {
            let note = journal.noting(number);
            spawn(|| spawn_blocking(note))
        });
        (0..3).for_each(|_| yield_now());
        let waited = !patient.is_finished() && !hasty.is_finished();
        hasty.cancel();
        let last = hasty.join().unwrap();
        release.raise();
        patient.join().unwrap();
        last.join().unwrap();
        assert!(waited);
        assert_eq!(journal.events(), (0..1026).map(|it| it.to_string()).collect::<Vec<_>>());
    });
}

#[test]
#[cfg(unix)] // Windows has no such limit.
fn a_refused_thread_makes_jobs_wait_their_turn_or_is_a_clear_error_if_there_is_none() {
    skip_if!(is_emulated(), "an emulator keeps memory limits from its guest");
    alone(|| {
        // Resolving a backtrace needs more memory than is left.
        std::panic::set_hook(Box::new(|info| eprintln!("{info}")));
        withy::run(|| {
            let message = with_address_space(1 << 20, || panic_of(|| unblock(|| ())));
            assert_says(message, &["cannot start a thread for the blocking pool", "ulimit"]);

            let release = Flag::default();
            job_until(&release);
            wait_until("the thread is busy", || size() == (1, 0));
            let second = with_address_space(1 << 20, || spawn_blocking(|| 7));
            let queued = size();
            release.raise();
            assert_eq!((queued, second.join().unwrap()), ((1, 1), 7));
        });
    });
}

#[test]
fn the_pool_shrinks_after_a_burst_though_jobs_trickle_in() {
    on(Runtime::new(), || {
        let all_running = std::sync::Barrier::new(32);
        withy::scope(|scope| {
            (0..32).for_each(|_| drop(scope.spawn(|| unblock(|| all_running.wait()))));
        });
        wait_until("the pool shrinks", || unblock(|| true) && size().0 <= 4);
    });
}

#[test]
fn a_cancellable_job_sees_its_callers_deadline_but_not_through_a_shield() {
    withy_harness::everywhere(|| {
        let (deadline, seen) = (withy::time::now() + HOUR, withy::time::deadline);
        assert_eq!(unblock_cancellable(seen), None);
        withy::with_deadline(deadline, || {
            assert_eq!(withy::with_timeout(2 * HOUR, || unblock_cancellable(seen)), Some(deadline));
            assert_eq!(withy::shield(|| unblock_cancellable(seen)), None);
            assert_eq!(unblock_cancellable(|| withy::shield(seen)), None);
            let mut inner = withy::Generator::new(move |out| {
                out.emit(seen()).and_then(|()| out.emit(withy::shield(seen)))
            });
            assert_eq!([inner.next(), inner.next()], [Some(Some(deadline)), Some(None)]);
            assert_eq!(inner.next(), None);
        });
    });
}

#[test]
fn a_cancellable_job_hears_of_a_cancel_that_comes_before_it_or_while_it_runs() {
    withy_harness::everywhere(|| {
        let token = withy::CancelToken::new();
        let job = || {
            assert!(!withy::is_cancelled());
            token.cancel();
            until_cancelled()
        };
        assert_eq!(token.run(|| unblock_cancellable(job)), why::TOKEN);
        assert!((0..100).all(|_| token.run(|| unblock_cancellable(withy::is_cancelled))));
    });
}

#[test]
fn a_cancellable_job_times_out_on_the_real_clock_even_under_virtual_time() {
    fn check() {
        assert_eq!(withy::with_timeout(MS, || unblock_cancellable(until_cancelled)), why::DEADLINE);
    }
    withy_harness::everywhere(check);
    withy_harness::in_virtual_time(|| withy::sleep(HOUR).map(|()| check())).unwrap();
}

#[test]
fn jobs_that_follow_each_other_share_one_thread() {
    on_workers(1, || {
        (0..2000).for_each(|_| unblock(|| ()));
        assert_eq!(metrics().pool_threads, 1);
    });
}

#[test]
fn a_job_can_start_others_and_wait_for_them_even_when_the_pool_is_full() {
    fn leaves(depth: u32) -> u32 {
        let Some(depth) = depth.checked_sub(1) else { return 1 };
        [(); 2]
            .map(|()| spawn_blocking(move || leaves(depth)))
            .map(|it| it.join().unwrap())
            .iter()
            .sum()
    }
    for max in [1, 3, 256] {
        on(Runtime::new().blocking_threads(0, max), || {
            let jobs = [(); 5].map(|()| spawn_blocking(|| leaves(4)));
            assert_eq!(unblock(|| leaves(3)), 8);
            assert_eq!(jobs.map(|job| job.join().unwrap()), [16; 5]);
        });
    }
}

#[test]
fn a_job_that_starts_many_is_lent_one_thread_which_ends_with_them() {
    on(Runtime::new().blocking_threads(1, 1), || {
        let release = Flag::default();
        let released = release.clone();
        let parent =
            spawn_blocking(move || [(); 10].map(|()| job_until(&released)).map(JoinHandle::join));
        wait_until("one of them runs", || size() == (2, 9));
        release.raise();
        assert!(parent.join().unwrap().iter().all(Result::is_ok));
        wait_until("the helper has ended", || size() == (1, 0));
    });
}

#[test]
fn the_end_of_the_root_cancels_and_awaits_a_job_that_a_job_has_started() {
    let journal = Journal::default();
    let notes = journal.clone();
    on_workers(1, || drop(unblock(|| spawn_blocking(move || notes.note(until_cancelled())))));
    assert_eq!(journal.events(), [why::SHUTDOWN]);
}
