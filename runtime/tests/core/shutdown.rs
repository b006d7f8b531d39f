//! What happens to the other tasks when the root ends.

use std::io::{Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use log::LevelFilter;
use withy::{CancelToken, Handle, Runtime, is_cancelled, scope, shield, sleep, spawn, spawn_local};
use withy::{spawn_blocking, unblock};
use withy_harness::probes::*;
use withy_harness::system::{block_until_asleep, block_until_other_threads_sleep, this_thread};
use withy_harness::{alone, capture_logs, logs, on, on_workers, wait_until, within_limit};

/// Runs `root` on one worker and on three, and checks what is in its journal afterwards.
fn assert_leaves(expected: &[&str], root: fn(Journal)) {
    for workers in [1, 3] {
        let journal = Journal::default();
        let lent = journal.clone();
        on_workers(workers, move || root(lent));
        assert_eq!(journal.events(), expected, "on {workers} workers");
    }
}

#[test]
fn every_kind_of_wait_fails_when_the_root_returns() {
    assert_leaves(&[why::SHUTDOWN; 5], |journal| {
        let waits: [fn() -> String; 5] = [
            until_cancelled,
            || std::iter::repeat_with(withy::task::park).find_map(Result::err).unwrap().to_string(),
            || CancelToken::new().cancelled().unwrap_err().to_string(),
            || socket_pair().0.read(&mut [0]).unwrap_err().to_string(),
            || socket_pair().0.write_all(&vec![0; 16 << 20]).unwrap_err().to_string(),
        ];
        for wait in waits {
            let journal = journal.clone();
            spawn(move || journal.note(wait()));
        }
        wait_until("both sockets wait", || (metrics().recv_wait, metrics().send_wait) == (1, 1));
    });
}

#[test]
fn the_destructors_of_parked_and_unstarted_tasks_run_once() {
    assert_leaves(&["dropped"; 20], |journal| {
        let waiters = Waiters::default();
        for count in 0..20 {
            let (held, waiter) = (on_drop(journal.noting("dropped")), waiters.clone());
            spawn(move || (waiter.call(until_cancelled), held));
            if count == 10 {
                waiters.wait_for(11);
            }
        }
    });
}

#[test]
fn a_task_that_is_ready_when_the_root_returns_finds_itself_cancelled() {
    assert_leaves(&["true"], |journal| {
        spawn_local(move || {
            withy::yield_now();
            journal.note(is_cancelled());
        });
        withy::yield_now();
    });
}

#[test]
fn the_panic_of_the_root_goes_on_once_the_other_tasks_have_ended() {
    within_limit(|| {
        for workers in [1, 3] {
            let journal = Journal::default();
            let noted = journal.clone();
            let root = || {
                spawn(move || noted.note(until_cancelled()));
                unwind("the root fails");
            };
            assert_eq!(panic_of(|| Runtime::new().workers(workers).run(root)), "the root fails");
            assert_eq!(journal.events(), [why::SHUTDOWN]);
        }
    });
}

#[test]
fn tasks_that_are_spawned_meanwhile_start_cancelled() {
    fn descend(journal: Journal, generations: u32) {
        journal.note(is_cancelled());
        if generations > 1 {
            spawn(move || descend(journal, generations - 1));
        }
    }
    assert_leaves(&["true"; 8], |journal| {
        spawn(move || {
            until_cancelled();
            descend(journal, 8);
        });
    });
}

#[test]
fn run_waits_for_shielded_clean_up_and_for_its_scopes() {
    assert_leaves(&["true"], |journal| {
        spawn(move || {
            until_cancelled();
            let slept = shield(|| scope(|scope| scope.spawn(|| sleep(2 * MS)).join().unwrap()));
            journal.note(slept.is_ok());
        });
    });
}

#[test]
fn the_end_of_the_root_reaches_the_tasks_of_other_tasks_scopes() {
    assert_leaves(&[why::SHUTDOWN], |journal| {
        let (wait, until_it_waits) = watched(until_cancelled);
        spawn(move || scope(|scope| drop(scope.spawn(|| journal.note(wait())))));
        until_it_waits();
    });
}

#[test]
fn a_root_that_is_a_scope_runs_until_no_task_is_left() {
    assert_leaves(&["true"], |journal| {
        scope(|scope| {
            scope.spawn(|| drop(scope.spawn(|| journal.note(sleep(2 * MS).is_ok()))));
        });
    });
}

#[test]
fn run_waits_for_the_pool_whose_jobs_can_still_spawn() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "it takes a task's thread for its worker's"
    );
    assert_leaves(&[why::SHUTDOWN], |journal| {
        let (handle, last_task) = (Handle::current().unwrap(), spawn(until_cancelled));
        let first_worker = this_thread();
        withy::spawn_blocking(move || {
            shield(|| last_task.join().unwrap());
            block_until_asleep(&[first_worker]);
            journal.note(handle.spawn(until_cancelled).unwrap().join().unwrap());
        });
    });
}

#[test]
fn a_task_on_the_last_worker_can_spawn_after_the_others_are_done() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "it takes a task's thread for its worker's"
    );
    let task = on_workers(3, || {
        let first_worker = this_thread();
        spawn_elsewhere(|| {
            until_cancelled();
            wait_until("the other tasks have ended", || metrics().tasks_alive == 1);
            block_until_asleep(&[first_worker]);
            let tasks = [(); 6].map(|()| spawn(until_cancelled));
            tasks.map(|task| shield(|| task.join().unwrap()))
        })
    });
    assert_eq!(task.join().unwrap(), [why::SHUTDOWN; 6]);
}

#[test]
fn a_spawn_that_races_with_the_end_is_either_run_or_refused() {
    for workers in [1, 3].repeat(5) {
        let outsider = on_workers(workers, || {
            let handle = Handle::current().unwrap();
            let spawning = (0..200).map_while(move |number| handle.spawn(move || number).ok());
            let outsider = thread::spawn(|| spawning.collect::<Vec<_>>());
            wait_until("it has begun", || metrics().switches > 5);
            outsider
        });
        for (number, task) in outsider.join().unwrap().into_iter().enumerate() {
            assert!(task.is_finished());
            assert_eq!(task.join().unwrap(), number);
        }
    }
}

#[test]
fn the_first_tasks_that_outlive_the_root_are_named_and_the_rest_are_counted() {
    alone(|| {
        capture_logs(LevelFilter::Warn);
        let release = CancelToken::new();
        let released = release.clone();
        thread::spawn(move || {
            wait_until("the pool is reported", || !logs_with("jobs left").is_empty());
            release.cancel();
        });
        let root = || {
            for _ in 0..23 {
                let released = released.clone();
                named("limpet").spawn(move || shield(|| released.cancelled())).unwrap();
            }
            named("prompt").spawn(until_cancelled).unwrap();
            withy::spawn_blocking(move || shield(|| released.cancelled()));
        };
        let began = std::time::Instant::now();
        Runtime::new().stall_warning(None).run(root).unwrap();
        let logs = logs();
        for record in &logs[..20] {
            let (place, state) = (file!(), "it has waited");
            assert_says(
                record,
                &["WARN task", "\"limpet\"", place, "is still there", state, "a token"],
            );
        }
        assert_says(&logs[20], &["WARN 3 more tasks are still there", "after the root ended"]);
        assert_says(&logs[21], &["WARN the blocking pool has 1 job"]);
        assert!(began.elapsed() >= SECOND);
        assert!(logs.len() == 22 || began.elapsed() >= 2 * SECOND, "{logs:#?}");
    });
}

#[test]
fn tasks_that_are_spawned_meanwhile_use_every_idle_worker() {
    alone(|| {
        static RUNNING: AtomicUsize = AtomicUsize::new(0);
        let meet = || {
            RUNNING.fetch_add(1, SeqCst);
            block_until(|| RUNNING.load(SeqCst) == 3);
        };
        let clean_up = move || {
            until_cancelled();
            block_until_other_threads_sleep();
            let helpers = [spawn(meet), spawn(meet)];
            meet();
            helpers.into_iter().for_each(|helper| helper.join().unwrap());
        };
        on_workers(3, move || spawn_elsewhere(clean_up)).join().unwrap();
    });
}

/// Has `linger` leave a task or a job behind, which an outside thread then overlaps with a task of its own.
fn assert_outsiders_are_refused_after(
    linger: fn(Box<dyn FnOnce() + Send>) -> withy::JoinHandle<()>,
) {
    for workers in [1, 3] {
        let outsider = on_workers(workers, move || {
            let (handle, witness) = (Handle::current().unwrap(), spawn(until_cancelled));
            let [early_may_end, late_may_end] = [(); 2].map(|()| Flag::default());
            let (early, late) = (early_may_end.clone(), late_may_end.clone());
            let early = linger(Box::new(move || early.wait()));
            thread::spawn(move || {
                let _release = on_drop(|| (early_may_end.raise(), late_may_end.raise()).1);
                assert_eq!(witness.join().unwrap(), why::SHUTDOWN);
                let late =
                    handle.spawn(move || (late.wait(), spawn(|| 7).join().unwrap()).1).unwrap();
                early_may_end.raise();
                early.join().unwrap();
                wait_until("outsiders are refused", || handle.spawn(|| ()).is_err());
                late
            })
        });
        assert_eq!(outsider.join().unwrap().join().unwrap(), 7, "a late task can still spawn");
    }
}

#[test]
fn an_outside_thread_can_spawn_only_while_a_task_from_before_the_end_remains() {
    assert_outsiders_are_refused_after(spawn);
}

#[test]
fn an_outside_thread_can_spawn_only_while_a_job_from_before_the_end_remains() {
    assert_outsiders_are_refused_after(spawn_blocking);
}

#[test]
fn running_queued_and_later_jobs_are_cancelled_when_the_root_returns() {
    let (running, queued, later) = on(Runtime::new().blocking_threads(0, 1), || {
        let (job, until_it_waits) = watched(until_cancelled);
        let running = spawn_blocking(job);
        until_it_waits();
        let later = spawn(|| (until_cancelled(), spawn_blocking(until_cancelled)).1);
        (running, spawn_blocking(until_cancelled), later)
    });
    let jobs = [running, queued, later.join().unwrap()];
    assert_eq!(jobs.map(|job| job.join().unwrap()), [why::SHUTDOWN; 3]);
}

#[test]
fn the_end_of_the_root_reaches_the_unblock_of_a_task_that_it_cancels() {
    assert_leaves(&[why::SHUTDOWN; 2], |journal| {
        let (job, until_it_waits) = watched(until_cancelled);
        spawn(move || {
            journal.note(unblock(job));
            journal.note(unblock(until_cancelled));
        });
        until_it_waits();
    });
}

#[test]
fn the_end_of_the_root_spares_the_unblock_of_a_shielded_caller() {
    assert_leaves(&["Ok(())"; 2], |journal| {
        let witness = spawn(until_cancelled);
        let (job, until_it_waits) = watched(move || witness.wait().and_then(|()| sleep(MS)));
        spawn(move || {
            journal.note(format!("{:?}", shield(|| unblock(job))));
            journal.note(format!("{:?}", shield(|| unblock(|| sleep(MS)))));
        });
        until_it_waits();
    });
}
