//! The report of a cycle among locks.

use log::LevelFilter;
use withy::sync::{Barrier, Mutex, RwLock};
use withy::{CancelToken, Generator, scope, with_timeout, yield_now};
use withy_harness::heap::allocations;
use withy_harness::probes::{SHORT, assert_says, logs_with, named, socket_pair};
use withy_harness::{alone, capture_logs, everywhere, on_workers, wait_until};

use crate::from_all_sides;

fn with_logs(f: fn()) {
    alone(move || {
        capture_logs(LevelFilter::Warn);
        f();
    });
}

fn reports() -> Vec<String> {
    logs_with("deadlock among")
}

#[test]
fn a_cycle_is_reported_with_its_tasks_and_threads_while_a_socket_is_waited_for() {
    with_logs(|| {
        let (locks, all_hold, stop) =
            (<[Mutex<()>; 3]>::default(), Barrier::new(3), CancelToken::new());
        let member = |index: usize| {
            let _own = locks[index].lock();
            all_hold.wait();
            drop(stop.run(|| locks[(index + 1) % 3].lock_cancellable()));
        };
        let tasks = || {
            scope(|scope| {
                let (near, far) = socket_pair();
                scope.spawn(move || std::io::Read::read(&mut &near, &mut [0]));
                named("one").spawn_scoped(scope, || member(1)).unwrap();
                named("two").spawn_scoped(scope, || member(2)).unwrap();
                wait_until("the cycle is reported", || !reports().is_empty());
                stop.cancel();
                drop(far);
            });
        };
        std::thread::scope(|threads| {
            let thread = std::thread::Builder::new().name("zero".into());
            thread.spawn_scoped(threads, || member(0)).unwrap();
            withy::Runtime::new().workers(2).run(tasks).unwrap();
        });
        let [report] = &reports()[..] else { panic!("{:?}", reports()) };
        assert_eq!(report.lines().count(), 4, "{report}");
        for (waiter, holder) in [("zero", "one"), ("one", "two"), ("two", "zero")] {
            let holds = format!("{holder:?} holds");
            let line = report.lines().find(|line| line.ends_with(&holds)).expect(report);
            assert_says(line, &[&format!("{waiter:?}"), "waits for the lock", &holds]);
        }
        assert_says(report, &["\"one\", spawned at", "deadlocks.rs"]);
    });
}

#[test]
fn a_second_read_lock_behind_a_writer_is_a_cycle_and_one_with_no_writer_is_not() {
    with_logs(|| {
        on_workers(1, || {
            let lock = RwLock::new(());
            scope(|scope| {
                let _both = (lock.read(), lock.read());
                scope.spawn(|| drop(lock.write()));
                yield_now();
                assert!(with_timeout(SHORT, || lock.read_cancellable()).is_err());
            });
        });
        let [report] = &reports()[..] else { panic!("{:?}", reports()) };
        assert_says(report, &["\"root\", spawned at", "\"root\" holds"]);
    });
}

#[test]
fn a_generator_holds_its_resumers_locks_and_repeated_cycles_are_reported_ever_more_rarely() {
    static LOCK: Mutex<()> = Mutex::new(());
    with_logs(|| {
        everywhere(|| {
            let _held = LOCK.lock();
            let relock = || with_timeout(SHORT / 50, || LOCK.lock_cancellable().is_err());
            let attempts = Generator::new(move |out| (0..11).try_for_each(|_| out.emit(relock())));
            assert_eq!(attempts.filter(|failed| *failed).count(), 11);
        });
        // The first eight, the 16th and the 32nd.
        assert_eq!(reports().len(), 10);
    });
}

#[test]
fn locks_that_are_contended_in_one_order_or_held_by_turns_are_not_reported() {
    with_logs(|| {
        let (outer, inner) = (RwLock::new(()), Mutex::new(()));
        from_all_sides(|me| {
            for round in 0..300 {
                let _outer = match (me + round) % 3 {
                    0 => (outer.read().ok(), None),
                    1 => (None, outer.write().ok()),
                    _ => (None, None),
                };
                let _inner = inner.lock();
                yield_now();
            }
        });
        assert_eq!(reports(), [""; 0]);
    });
}

#[test]
fn a_lock_that_was_released_by_a_generator_or_a_local_task_is_no_longer_its_takers() {
    static LOCK: Mutex<()> = Mutex::new(());
    fn wait_behind_a_neighbour() {
        let neighbour = crate::start(|| drop((LOCK.lock(), yield_now())));
        drop(LOCK.lock());
        neighbour.join().unwrap();
    }
    with_logs(|| {
        on_workers(1, || {
            let guard = LOCK.lock();
            withy::spawn_local(|| drop(guard)).join().unwrap();
            wait_behind_a_neighbour();

            let guard = LOCK.lock();
            Generator::new(|out| out.emit(guard.is_ok()).inspect(|()| drop(guard))).for_each(drop);
            wait_behind_a_neighbour();

            Generator::new(|out| out.emit(LOCK.lock()).map(|()| wait_behind_a_neighbour()))
                .for_each(drop);
            assert_eq!(reports(), [""; 0]);

            let _held = LOCK.lock();
            assert!(with_timeout(SHORT, || LOCK.lock_cancellable()).is_err());
        });
        assert_eq!(reports().len(), 1);
    });
}

/// Has each task hold its own lock and wait for the one before, in that `order`. The first is the caller's.
fn chain(order: Vec<usize>, at_full_length: impl FnOnce(&Mutex<()>)) {
    let locks = Vec::from_iter((0..=order.len()).map(|_| Mutex::new(())));
    let (locks, all_hold) = (&locks, &Barrier::new(order.len() + 1));
    scope(|scope| {
        let _first = locks[0].lock();
        for index in order {
            let link =
                move || drop((locks[index].lock(), all_hold.wait(), locks[index - 1].lock()));
            named("link").stack_size(64 << 10).spawn_scoped(scope, link).unwrap();
        }
        all_hold.wait();
        yield_now();
        at_full_length(locks.last().unwrap());
    });
}

#[test]
fn a_chain_of_waits_takes_work_in_step_with_its_length_from_either_end() {
    withy_harness::skip_if!(withy_harness::on_threads(), "each counts its own allocations");
    for is_reversed in [false, true] {
        // A search allocates as it goes.
        let work = move |len: usize| {
            let order = (1..=len).map(|n| if is_reversed { len + 1 - n } else { n }).collect();
            on_workers(1, || {
                let before = allocations();
                chain(order, |_| ());
                allocations() - before
            })
        };
        let (short, long) = (work(100), work(1000));
        assert!(long < 15 * short, "{short} allocations for 100 tasks, and {long} for 1,000");
    }
}

#[test]
fn a_long_cycle_is_reported_whole() {
    with_logs(|| {
        let close =
            |last: &Mutex<()>| assert!(with_timeout(SHORT, || last.lock_cancellable()).is_err());
        on_workers(1, move || chain((1..=200).collect(), close));
        assert_eq!(Vec::from_iter(reports().iter().map(|it| it.lines().count())), [202]);
    });
}
