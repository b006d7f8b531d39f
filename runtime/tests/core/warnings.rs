//! The warnings about a stall and a deadlock, and the sleep of the thread that gives them.

use std::io::{Read, Write};
use std::thread;
use std::time::{Duration, Instant};

use withy::{CancelToken, Runtime, sleep, spawn, unblock};
use withy_harness::probes::*;
#[cfg(unix)]
use withy_harness::system::context_switches_of_sleepers;
use withy_harness::{alone, capture_logs, logs, wait_until};

/// Runs `root` in a process of its own, and keeps its warnings.
fn watched(runtime: Runtime, root: fn()) {
    alone(move || {
        capture_logs(log::LevelFilter::Warn);
        runtime.run(root).unwrap();
    });
}

fn warning_after(limit: Duration) -> Runtime {
    Runtime::new().stall_warning(Some(limit))
}

/// Waits for a socket, until every thread has been asleep for a while.
#[cfg(unix)]
fn sleep_until_no_thread_stirs() {
    let (near, far) = socket_pair();
    thread::spawn(move || {
        wait_until("no thread stirs for a while", || {
            let before = context_switches_of_sleepers();
            thread::sleep(60 * MS);
            before.is_some() && context_switches_of_sleepers() == before
        });
        (&far).write_all(b"!").unwrap();
    });
    assert_eq!((&near).read(&mut [0]).unwrap(), 1);
}

#[test]
fn by_default_a_stall_is_reported_while_it_lasts_also_after_an_idle_time() {
    watched(Runtime::new(), || {
        sleep(120 * MS).unwrap();
        let (began, hold) = (Instant::now(), || block_until(|| !logs_with("hog").is_empty()));
        let (line, hog) = (line!(), named("hog").spawn(hold).unwrap());
        let who = format!("WARN {}, spawned at {}:{line}:", hog.task(), file!());
        hog.join().unwrap();
        assert!(began.elapsed() >= 250 * MS);
        assert_says(&logs_with("hog")[0], &[&who, "has held worker 0 for ", "unblock"]);
    });
}

#[test]
fn one_stall_is_reported_three_times_at_most() {
    watched(warning_after(MS).workers(2), || {
        let hold = || {
            block_until(|| logs_with("\"hog\"").len() >= 3);
            thread::sleep(80 * MS);
        };
        spawn_elsewhere(move || named("hog").spawn_local(hold))
            .join()
            .unwrap()
            .unwrap()
            .join()
            .unwrap();
        assert_eq!(logs_with("\"hog\"").len(), 3);
        assert_says(&logs_with("\"hog\"")[0], &["has held worker 1"]);
    });
}

#[test]
fn stalls_from_one_place_are_reported_ever_more_rarely() {
    watched(warning_after(MS), || {
        while logs_with("(stall 8 from that place)").is_empty() {
            spawn(|| thread::sleep(5 * MS)).join().unwrap();
        }
        let reported = (2..=7).filter(|count| !logs_with(&format!("(stall {count} ")).is_empty());
        assert_eq!(reported.collect::<Vec<_>>(), [2, 4]);
    });
}

#[test]
#[cfg(unix)] // It reads /proc.
fn switching_the_warning_off_saves_its_thread() {
    watched(Runtime::new().stall_warning(None), || {
        let names = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let mut names = names.map(|task| std::fs::read_to_string(task.join("comm")).unwrap());
        assert!(names.all(|name| !name.starts_with("withy-")));
        thread::sleep(10 * MS);
        assert_eq!(logs(), [""; 0]);
    });
}

#[test]
#[cfg(unix)] // It reads /proc.
fn an_idle_runtime_stays_asleep() {
    watched(warning_after(8 * MS).workers(3).blocking_threads(1, 2), || {
        (0..3).for_each(|_| drop(spawn(|| sleep(HOUR))));
        sleep_until_no_thread_stirs();
    });
}

#[test]
#[cfg(unix)] // It reads /proc.
fn a_stall_is_reported_after_the_whole_runtime_has_slept() {
    watched(warning_after(4 * MS), || {
        sleep_until_no_thread_stirs();
        let hold = || block_until(|| !logs_with("\"hog\"").is_empty());
        named("hog").spawn(hold).unwrap().join().unwrap();
    });
}

#[test]
fn tasks_that_all_wait_on_each_other_get_one_warning_with_a_dump_and_can_go_on() {
    watched(warning_after(2 * MS).workers(2), || {
        let token = CancelToken::new();
        let awaited = token.clone();
        let task = named("stranded").spawn(move || awaited.cancelled()).unwrap();
        thread::spawn(move || {
            let _rescue = on_drop(|| token.cancel());
            wait_until("the warning comes", || !logs_with("deadlock").is_empty());
            thread::sleep(50 * MS);
        });
        assert_eq!(task.join().unwrap(), Ok(()));
        let [warning] = &logs_with("deadlock")[..] else { panic!("{:#?}", logs()) };
        assert_says(warning, &["WARN possible deadlock", "2 tasks", "\"stranded\"", "a token"]);
    });
}

#[test]
fn a_timer_a_socket_or_a_pool_job_is_no_deadlock() {
    let root = || {
        spawn_elsewhere(|| sleep(30 * MS)).join().unwrap().unwrap();
        withy::with_timeout(30 * MS, until_cancelled);
        unblock(|| thread::sleep(30 * MS));
        let (near, far) = socket_pair();
        thread::spawn(move || (thread::sleep(30 * MS), drop(far)));
        assert_eq!((&near).read(&mut [0]).unwrap(), 0);
    };
    alone(move || {
        capture_logs(log::LevelFilter::Warn);
        warning_after(MS).workers(2).run(root).unwrap();
        // Only now is a warning that was being written sure to be in the log.
        assert_eq!(logs_with("deadlock"), [""; 0]);
    });
}

#[test]
fn short_stalls_that_add_up_are_reported_with_a_task() {
    watched(Runtime::new(), || {
        let stall = || hold_thread(20 * MS);
        wait_until("the sum is reported", || {
            named("hog").spawn(stall).unwrap().join().unwrap();
            !logs_with("the latest is").is_empty()
        });
        let parts = ["worker 0 has spent", "in turns of 10 ms or more", "\"hog\"", file!()];
        assert_says(&logs_with("the latest is")[0], &parts);
    });
}
