//! `Handle::dump`.

use std::hint::black_box;
use std::io::{Read, Write};

use withy::io::{Wait, wait_any};
use withy::{CancelToken, Handle, scope, sleep, spawn, spawn_local, with_timeout, yield_now};
use withy_harness::on_workers;
use withy_harness::portable::{AsFd, AsRawFd};
use withy_harness::probes::*;

fn dump() -> String {
    Handle::current().unwrap().dump().to_string()
}

#[track_caller]
fn line_of<'a>(dump: &'a str, name: &str) -> &'a str {
    let line = dump.lines().find(|line| line.contains(&format!("{name:?} on worker")));
    line.unwrap_or_else(|| panic!("no {name} in:\n{dump}"))
}

#[inline(never)]
fn wait_in_the_cellar() -> String {
    black_box(until_cancelled())
}

#[test]
fn a_dump_says_what_each_task_waits_for() {
    on_workers(1, || {
        let ((near, far), idle) = (socket_pair(), spawn(until_cancelled));
        // On Windows a socket that has only just become full finds more room, which wakes its waiters.
        fill(near.get_ref());
        let (fd, id) = (near.as_raw_fd(), idle.task().id());
        let (recv, send) = (format!("Recv(fd {fd})"), format!("Send(fd {fd})"));
        let either = [Wait::Recv(near.as_fd()), Wait::Send(near.as_fd())];
        let (token, task) = (CancelToken::new(), format!("task {id}"));
        let waits: [(&str, &(dyn Fn() + Sync)); 9] = [
            (&recv, &|| drop((&near).read(&mut [0]))),
            (&send, &|| drop((&near).write_all(&vec![0; 16 << 20]))),
            ("any of 2 descriptors", &|| drop(wait_any(&either))),
            (&task, &|| drop(idle.wait())),
            ("a timer", &|| drop(sleep(HOUR))),
            ("a token", &|| drop(token.cancelled())),
            ("a waker or a timer", &|| drop(with_timeout(HOUR, withy::task::park))),
            ("the tasks of a scope", &|| scope(|scope| drop(scope.spawn(until_cancelled)))),
            ("the blocking pool", &|| drop(withy::unblock(|| token.cancelled()))),
        ];
        let text = scope(|scope| {
            waits.iter().for_each(|(what, wait)| drop(named(what).spawn_scoped(scope, wait)));
            // On virtual threads a spawn may have to wait.
            withy_harness::wait_until("the scope's task is there", || metrics().tasks_alive == 12);
            yield_now();
            let text = dump();
            scope.cancel();
            token.cancel();
            text
        });
        drop(far);
        assert!(text.starts_with("task dump: 12 tasks\n"), "{text}");
        for (what, _) in waits {
            assert!(line_of(&text, what).ends_with(&format!("s for {what}")), "{text}");
        }
    });
}

#[test]
fn a_dump_has_the_id_worker_place_time_and_backtrace_and_disturbs_nobody() {
    withy_harness::skip_if!(
        withy_harness::is_sanitized(),
        "backtraces are empty in a sanitized build"
    );
    let began = std::time::Instant::now();
    on_workers(2, move || {
        let start = || (named("mole").spawn_local(wait_in_the_cellar).unwrap(), yield_now()).0;
        let (line, mole) = (line!() - 1, spawn_elsewhere(start).join().unwrap());
        sleep(30 * MS).unwrap();
        // A worker that the system keeps from its core counts as stuck, and gives no backtraces.
        let text = std::iter::repeat_with(dump).find(|text| !text.contains("is stuck")).unwrap();
        let longest = began.elapsed().as_secs_f64();
        let place = format!("1 task spawned at {}:{line}:", file!());
        // A thread cannot hold its worker, so there the task may have started on either.
        let is_on_first = withy_harness::on_threads() && !text.contains("on worker 1 has waited");
        let entry = format!("{} on worker {} has waited ", mole.task(), u8::from(!is_on_first));
        assert_says(&text, &[&place, &entry, "backtrace:", "wait_in_the_cellar"]);
        let waited = text.split(&entry).nth(1).unwrap().split('s').next().unwrap();
        assert!((0.02..longest + 0.01).contains(&waited.parse::<f64>().unwrap()), "{text}");
        assert!(!mole.is_finished());
        mole.cancel();
        assert_eq!(mole.join().unwrap(), why::TASK);
    });
}

#[test]
fn equal_stacks_form_one_group_and_the_odd_one_out_comes_first() {
    withy_harness::skip_if!(
        withy_harness::is_sanitized(),
        "backtraces are empty in a sanitized build"
    );
    on_workers(1, || {
        for number in 0..101 {
            let wait = if number == 50 { wait_in_the_cellar } else { until_cancelled };
            named("one of many").spawn(wait).unwrap();
        }
        yield_now();
        let dump = Handle::current().unwrap().dump();
        let order = ["102 tasks", "wait_in_the_cellar", "100 tasks spawned at", "and 90 more"];
        assert_says(&dump, &order);
        assert_eq!(dump.to_string().matches("one of many").count(), 11);
        assert_eq!(format!("{dump:#}").matches("one of many").count(), 101);
    });
}

#[test]
fn a_dump_answers_while_a_worker_is_stuck() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "joining a thread does not hold the worker"
    );
    on_workers(1, || {
        named("parked").spawn(until_cancelled).unwrap();
        yield_now();
        let handle = Handle::current().unwrap();
        spawn_local(|| ());
        let _placed = handle.spawn(|| ()).unwrap();
        let text = std::thread::spawn(move || handle.dump().to_string()).join().unwrap();
        assert_says(&text, &["3 tasks", "worker 0 is stuck", "also has 1 task yet to start"]);
        assert_says(line_of(&text, "root"), &["is running"]);
        assert_says(line_of(&text, "parked"), &["has waited", "a timer"]);
        assert_says(&text, &["on worker 0 has not started"]);
        assert!(!dump().contains("is stuck"));
    });
}

#[test]
fn a_task_that_renames_itself_is_listed_under_its_latest_name_with_that_escaped() {
    withy::task::rename("no task");
    on_workers(1, || {
        let handler = || {
            ["GET /", "GET /users\n"].into_iter().for_each(withy::task::rename);
            until_cancelled()
        };
        let handler = named("client").spawn(handler).unwrap();
        yield_now();
        assert_says(line_of(&dump(), "GET /users\n"), &["GET /users\\n", "a timer"]);
        assert_eq!(handler.task().name(), Some("client"));
    });
}

#[test]
fn equal_stacks_form_one_group_whatever_their_workers() {
    on_workers(3, || {
        (0..12).for_each(|_| drop(spawn(wait_in_the_cellar)));
        let is_settled = |text: &String| {
            !text.contains("is stuck")
                && !text.contains("not started")
                && text.matches(" is r").count() <= 1
        };
        let text = std::iter::repeat_with(dump).find(is_settled).unwrap();
        assert_says(&text, &["12 tasks spawned at"]);
    });
}

#[test]
fn a_wait_that_times_out_and_begins_again_keeps_its_time() {
    on_workers(1, || {
        let (token, rounds) = (CancelToken::new(), std::sync::atomic::AtomicUsize::new(0));
        let count = |step| rounds.fetch_add(step, std::sync::atomic::Ordering::SeqCst);
        scope(|scope| {
            let wait = || {
                while with_timeout(20 * MS, || token.cancelled()).is_err() {
                    count(1);
                }
            };
            named("patient").spawn_scoped(scope, wait).unwrap();
            withy_harness::wait_until("it has waited for long", || count(0) >= 15);
            let text =
                std::iter::repeat_with(dump).find(|it| line_of(it, "patient").contains("waited"));
            let text = text.unwrap();
            token.cancel();
            let waited =
                line_of(&text, "patient").split("waited ").nth(1).unwrap().split('s').next();
            assert!(waited.unwrap().parse::<f64>().unwrap() >= 0.28, "{text}");
        });
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_task_that_computes_has_a_backtrace() {
    withy_harness::skip_if!(
        withy_harness::is_sanitized(),
        "backtraces are empty in a sanitized build"
    );
    #[inline(never)]
    fn churn_until(is_done: impl Fn() -> bool) {
        while !black_box(is_done()) {}
    }
    withy_harness::skip_if!(
        withy_harness::system::is_emulated(),
        "an emulator hides a thread's state"
    );
    withy_harness::alone(|| {
        on_workers(1, || {
            let (handle, has_begun) = (Handle::current().unwrap(), Flag::default());
            let begun = has_begun.clone();
            let asker = std::thread::spawn(move || {
                block_until(|| begun.is_raised());
                handle.dump().to_string()
            });
            churn_until(|| (has_begun.raise(), asker.is_finished()).1);
            assert_says(
                asker.join().unwrap(),
                &["\"root\"", "is running", "backtrace", "churn_until"],
            );
        });
    });
}
