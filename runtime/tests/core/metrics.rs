//! `Handle::metrics`. Steals are counted in `placement`, and the pool in `pool`.

use std::io::{Read, Write};

use withy::{Handle, Runtime, scope, sleep, spawn, yield_now};
use withy_harness::probes::*;
use withy_harness::{on, on_each_runtime, on_workers, wait_until};

fn counts(handle: &Handle) -> [usize; 5] {
    let now = handle.metrics();
    [now.tasks_alive, now.tasks_ready, now.recv_wait, now.send_wait, now.timers]
}

#[test]
fn tasks_are_counted_by_what_they_wait_for_as_any_thread_sees() {
    on_each_runtime(|| {
        let (handle, (near, _far)) = (Handle::current().unwrap(), socket_pair());
        scope(|scope| {
            (0..2).for_each(|_| drop(scope.spawn(|| (&near).read(&mut [0]))));
            scope.spawn(|| (&near).write_all(&vec![0; 16 << 20]));
            (0..3).for_each(|_| drop(scope.spawn(|| sleep(HOUR))));
            withy::unblock(|| wait_until("all wait", || counts(&handle) == [7, 0, 2, 1, 3]));
            scope.cancel();
        });
        wait_until("only the root is left", || counts(&handle) == [1, 0, 0, 0, 0]);
    });
}

#[test]
fn a_waiter_that_leaves_the_middle_of_a_sockets_queue_is_counted_no_more() {
    on_workers(1, || {
        let (near, _far) = socket_pair();
        scope(|scope| {
            let [_, middle, _] = [(); 3].map(|()| scope.spawn(|| (&near).read(&mut [0])));
            yield_now();
            middle.cancel();
            middle.join().unwrap().unwrap_err();
            assert_eq!(metrics().recv_wait, 2);
            scope.cancel();
        });
        assert_eq!(metrics().recv_wait, 0);
    });
}

#[test]
fn each_resume_is_a_switch_and_each_sleep_of_the_worker_is_a_poll() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "the worker polls while its tasks run"
    );
    on_workers(1, || {
        (0..3).for_each(|_| drop(spawn(|| ())));
        assert_eq!(counts(&Handle::current().unwrap()), [4, 3, 0, 0, 0]);
        assert_eq!(switches_in(yield_now), 4);
        let before = metrics().polls;
        wait_until("the worker has slept", || metrics().polls > before);
        assert_eq!(metrics().steals, 0);
    });
}

#[test]
fn stack_bytes_are_those_of_the_tasks_that_have_started() {
    withy_harness::skip_if!(
        withy_harness::on_kernel_threads(),
        "a task runs on its thread's stack"
    );
    on(Runtime::new().stack_size(128 << 10), || {
        assert_eq!(metrics().stack_bytes, 8 << 20);
        let tiny = named("tiny").stack_size(1).spawn(yield_now).unwrap();
        spawn(yield_now);
        yield_now();
        let least = if cfg!(windows) { 64 << 10 } else { 32 << 10 };
        assert_eq!(metrics().stack_bytes, (8 << 20) + (128 << 10) + least);
        assert!(metrics().mapped_stack_bytes > metrics().stack_bytes);
        tiny.join().unwrap();
        assert_eq!(metrics().stack_bytes, 8 << 20);
    });
}

#[test]
fn a_worker_is_busy_while_it_runs_tasks_and_not_while_it_sleeps() {
    on(Runtime::new().stall_warning(None), || {
        let (handle, busy) = (Handle::current().unwrap(), || metrics().by_worker[0].busy);
        let before = busy();
        hold_thread(50 * MS);
        assert!(busy() - before >= 30 * MS);
        withy::unblock(|| {
            wait_until("its busy time stands still", || {
                let before = handle.metrics().by_worker[0].busy;
                hold_thread(5 * MS);
                handle.metrics().by_worker[0].busy == before
            })
        });
        assert!(busy() - before >= 30 * MS);
    });
}

#[test]
fn a_long_turn_shows_on_its_worker_with_the_delay_that_it_causes() {
    withy_harness::skip_if!(withy_harness::on_threads(), "a thread's long turn leaves its worker");
    on_workers(2, || {
        assert_eq!(metrics().by_worker.len(), 2);
        let hold = || block_until(|| metrics().by_worker[1].longest_turn >= 120 * MS);
        spawn_elsewhere(hold).join().unwrap();
        let worker = &metrics().by_worker[1];
        assert!(worker.busy >= 100 * MS && worker.longest_delay >= 100 * MS, "{worker:?}");
        // A tenth of a second in twenty, for a tenth of a second each.
        assert!(worker.mean_delay >= MS / 2, "{worker:?}");
        assert!(worker.mean_delay <= worker.longest_delay, "{worker:?}");
    });
}
