//! Which worker a task runs on: placing, stealing, and staying.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread::{self, ThreadId};
use std::time::Instant;

use withy::{Handle, JoinHandle, spawn, spawn_local, yield_now};
use withy_harness::probes::*;
use withy_harness::system::{Thread, block_until_asleep, let_wakers_go_on, this_thread};
use withy_harness::{assert_idle, on_workers, wait_until};

fn here() -> ThreadId {
    thread::current().id()
}

/// Gives the caller's worker so many tasks that no new one is placed there.
fn crowd_this_worker() {
    (0..20).for_each(|_| drop(spawn_local(until_cancelled)));
}

/// The same for another worker, whose thread it gives.
fn crowd_another_worker() -> Thread {
    spawn_elsewhere(|| (crowd_this_worker(), this_thread()).1).join().unwrap()
}

/// A task that holds another worker until this is dropped.
fn hog(first: fn()) -> (OnDrop<impl FnOnce()>, JoinHandle<()>) {
    let (holding, release) = (Flag::default(), Flag::default());
    let (holds, released) = (holding.clone(), release.clone());
    let task = spawn_elsewhere(move || {
        first();
        holds.raise();
        released.block();
        yield_now();
    });
    holding.block();
    (on_drop(move || release.raise()), task)
}

/// How many of `count` lasting tasks each of three workers gets, fewest first.
///
/// The system may keep a worker from its core for long enough to be robbed, and such a run shows
/// nothing about placing. So this gives the first run without a theft.
fn shares(count: usize, start: fn(Box<dyn FnOnce() + Send>)) -> Vec<usize> {
    let mut shares = None;
    wait_until("a run has no theft", || {
        shares = on_workers(3, move || {
            let (sender, threads) = mpsc::channel();
            let mut shares = HashMap::from([(here(), 1)]);
            for _ in 0..count {
                let sender = sender.clone();
                start(Box::new(move || {
                    sender.send(here()).unwrap();
                    until_cancelled();
                }));
                let mut thread = None;
                wait_until("the task starts", || {
                    thread = threads.try_recv().ok();
                    thread.is_some()
                });
                *shares.entry(thread.unwrap()).or_default() += 1;
            }
            (metrics().steals == 0).then(|| shares.into_values().collect::<Vec<_>>())
        });
        shares.is_some()
    });
    let mut shares = shares.unwrap();
    shares.sort_unstable();
    shares
}

const BY_THREAD: &str = "it tells workers apart by their threads";

#[test]
fn spawn_evens_out_the_live_tasks() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    assert_eq!(shares(5, |task| drop(spawn(task))), [2, 2, 2]);
}

#[test]
fn a_handle_evens_out_the_live_tasks() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    assert_eq!(shares(5, |task| drop(Handle::current().unwrap().spawn(task))), [2, 2, 2]);
}

#[test]
fn spawn_local_stays_on_a_crowded_worker() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    assert_eq!(shares(5, |task| drop(spawn_local(task))), [6]);
}

#[test]
fn a_worker_with_no_more_tasks_than_the_others_keeps_a_new_one() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let _hog = hog(|| ());
        let steals = metrics().steals;
        assert_eq!(spawn(here).join().unwrap(), here());
        assert_eq!(metrics().steals, steals);
    });
}

#[test]
fn tasks_that_have_not_started_count_in_placing() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let _hog = hog(|| ());
        let journal = Journal::default();
        // The other worker's count stands still now, and may date from before it ran the hog.
        let stale = metrics().tasks_ready;
        let tasks: Vec<_> = (0..4).map(|number| spawn(journal.noting(number))).collect();
        assert_eq!((metrics().tasks_alive, metrics().tasks_ready - stale), (6, 2));
        tasks.into_iter().for_each(|task| task.join().unwrap());
        assert_eq!(journal.events(), ["0", "2", "1", "3"]);
    });
}

#[test]
fn spawn_and_spawn_local_share_one_order_on_a_worker() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let _hog = hog(crowd_this_worker);
        let journal = Journal::default();
        for _ in 0..2 {
            spawn(journal.noting("a"));
            spawn_local(journal.noting("b"));
            spawn(journal.noting("c"));
            spawn(journal.noting("d"));
            spawn_local(journal.noting("e"));
            yield_now();
        }
        assert_eq!(journal.events().concat(), "abcdeabcde");
    });
}

#[test]
fn a_stuck_worker_is_robbed_and_then_passed_over_until_it_gets_on() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let (stuck, hog) = hog(|| ());
        crowd_this_worker();
        let (steals, began) = (metrics().steals, Instant::now());
        assert_eq!(spawn(here).join().unwrap(), here());
        assert!(began.elapsed() >= MS, "stealing at once would undo the placing");
        assert_eq!(metrics().steals, steals + 1);

        (0..5).for_each(|_| assert_eq!(spawn(here).join().unwrap(), here()));
        assert_eq!(metrics().steals, steals + 1);

        drop(stuck);
        hog.join().unwrap();
        let ran_elsewhere = spawn(here).join().unwrap() != here();
        assert!(ran_elsewhere || metrics().steals == steals + 2, "it was not placed there");
    });
}

#[test]
fn a_worker_that_is_never_idle_steals_too() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let _hog = hog(|| ());
        crowd_this_worker();
        let task = spawn(here);
        while !task.is_finished() {
            yield_now();
        }
        assert_eq!(task.join().unwrap(), here());
    });
}

#[test]
fn a_sleeping_worker_is_roused_to_rob_a_spawner_that_goes_on_computing() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let other = [crowd_another_worker()];
        for _ in 0..3 {
            yield_now();
            block_until_asleep(&other);
            let (steals, tasks) = (metrics().steals, [spawn(here), spawn(here)]);
            block_until(|| tasks.iter().all(JoinHandle::is_finished));
            assert!(metrics().steals > steals);
        }
        assert_idle();
    });
}

/// Of three workers, the root holds one, a reader holds another once it is woken, and the third is free.
///
/// The socket and the task race, and the task must run whichever comes first.
fn assert_the_free_worker_steals(
    fill_readers_worker: fn(),
    place_and_wake: fn(&dyn Fn()) -> JoinHandle<()>,
) {
    for _ in 0..10 {
        on_workers(3, move || {
            let ((near, far), filled, done) = (socket_pair(), Flag::default(), Flag::default());
            let (is_filled, is_done, _done) =
                (filled.clone(), done.clone(), on_drop(|| done.raise()));
            let (read, until_it_waits) = watched(move || (&near).read_exact(&mut [0]));
            spawn_elsewhere(move || {
                let_wakers_go_on();
                fill_readers_worker();
                is_filled.block();
                read().map(|()| is_done.block())
            });
            let free_worker = crowd_another_worker();
            filled.raise();
            wait_until("the reader waits", || metrics().recv_wait == 1);
            until_it_waits();
            block_until_asleep(&[free_worker]);
            let task = place_and_wake(&|| far.get_ref().write_all(b"!").unwrap());
            block_until(|| task.is_finished());
        });
    }
}

#[test]
fn a_worker_that_was_to_rob_a_stuck_one_and_gets_busy_passes_that_on() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    assert_the_free_worker_steals(crowd_this_worker, |wake| (spawn(|| ()), wake()).0);
}

#[test]
fn a_new_task_is_stolen_from_behind_a_reader_that_woke_with_it() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    assert_the_free_worker_steals(
        || (),
        |wake| {
            crowd_this_worker();
            wake();
            spawn(|| ())
        },
    );
}

#[test]
fn the_second_of_two_tasks_that_wake_a_worker_is_stolen_from_behind_the_first() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    for _ in 0..10 {
        on_workers(2, || {
            let workers = [this_thread(), crowd_another_worker()];
            let (handle, done) = (Handle::current().unwrap(), Flag::default());
            let (first, second) = withy::unblock(move || {
                block_until_asleep(&workers);
                let is_done = done.clone();
                (handle.spawn(move || is_done.block()), handle.spawn(move || done.raise()))
            });
            first.unwrap().join().and(second.unwrap().join()).unwrap();
        });
    }
}

#[test]
fn a_stolen_task_leaves_no_gap_in_the_order_of_the_rest() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        // A theft before the last spawn would send that task to the thief.
        let (thief, _) = hog(crowd_this_worker);
        let (journal, release) = (Journal::default(), Flag::default());
        let (note, released) = (journal.noting("stolen"), release.clone());
        let _release = on_drop(|| release.raise());
        spawn(move || (note(), released.block()));
        spawn_local(journal.noting("local"));
        spawn(journal.noting("placed"));
        drop(thief);
        block_until(|| !journal.events().is_empty());
        wait_until("all have run", || journal.events().len() == 3);
        assert_eq!(journal.events(), ["stolen", "local", "placed"]);
    });
}

#[test]
fn local_and_started_tasks_wait_for_their_own_worker_while_it_is_robbed() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        crowd_another_worker();
        let started = spawn_local(|| (until_cancelled(), here()).1);
        yield_now();
        started.cancel();
        let (local, free) = (spawn_local(here), spawn(here));
        block_until(|| free.is_finished());
        assert!(!started.is_finished() && !local.is_finished());
        assert_ne!(free.join().unwrap(), here());
        assert_eq!([started.join().unwrap(), local.join().unwrap()], [here(); 2]);
    });
}

#[test]
fn a_started_task_keeps_its_thread_through_every_kind_of_wait() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(3, || {
        let waits: [fn(); 4] = [
            yield_now,
            || withy::sleep(MS).unwrap(),
            || withy::unblock(|| ()),
            || spawn(yield_now).join().unwrap(),
        ];
        let wander = move || {
            let home = here();
            for wait in waits.repeat(3) {
                wait();
                assert_eq!(here(), home);
                assert_eq!(spawn_local(here).join().unwrap(), home);
            }
        };
        let tasks: Vec<_> = (0..12).map(|_| spawn(wander)).collect();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn the_tasks_of_a_scope_run_on_all_workers_at_once() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(3, || {
        let all_running = std::sync::Barrier::new(3);
        let leaders = withy::scope(|scope| {
            let tasks = [(); 3].map(|()| scope.spawn(|| all_running.wait().is_leader()));
            tasks.map(|task| usize::from(task.join().unwrap()))
        });
        assert_eq!(leaders.iter().sum::<usize>(), 1);
    });
}

#[test]
fn a_task_that_was_stolen_by_a_worker_which_then_gets_stuck_is_stolen_again() {
    withy_harness::skip_if!(withy_harness::on_threads(), BY_THREAD);
    on_workers(2, || {
        let (started, placed, journal) = (Flag::default(), Flag::default(), Journal::default());
        let (has_started, is_placed, noted) = (started.clone(), placed.clone(), journal.clone());
        let thief = spawn_elsewhere(move || {
            crowd_this_worker();
            let steals = metrics().steals;
            noted.note("crowded");
            is_placed.block();
            while metrics().steals == steals {
                yield_now();
            }
            noted.note("stolen");
            has_started.block();
        });
        block_until(|| journal.events().len() == 1);
        spawn(move || started.raise());
        placed.raise();
        block_until(|| journal.events().len() == 2);
        thief.join().unwrap();
    });
}
