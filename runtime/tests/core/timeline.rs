//! `Handle::record`.

use std::io::{Read, Write};
use std::time::Duration;

use serde_json::Value;
use withy::{Handle, Timeline, scope, with_timeout, yield_now};
use withy_harness::portable::AsRawFd;
use withy_harness::probes::*;
use withy_harness::{in_virtual_time, on_kernel_threads, on_threads, on_workers, skip_if};

/// Records `work`. On virtual time, the recording ends only once that has nothing left to do.
fn record(work: impl FnOnce() + Send) -> Timeline {
    scope(|scope| {
        scope.spawn(|| (withy::sleep(MS).unwrap(), work()));
        Handle::current().unwrap().record(HOUR).unwrap()
    })
}

fn events(timeline: &Timeline) -> Vec<Value> {
    let mut json = Vec::new();
    timeline.write_json(&mut json).unwrap();
    serde_json::from_slice::<Value>(&json).unwrap()["traceEvents"].as_array().unwrap().clone()
}

fn turns_of<'a>(events: &'a [Value], name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["ph"] == "X" && event["name"] == name).collect()
}

#[test]
fn each_turn_has_its_tasks_name_what_it_then_did_and_how_long_it_was_ready() {
    in_virtual_time(|| {
        let ((near, far), name) = (socket_pair(), "GET /\"a\\\n\u{1}é");
        let events = events(&record(|| {
            scope(|scope| {
                let read = || (yield_now(), (&near).read(&mut [0]).unwrap());
                named(name).spawn_scoped(scope, read).unwrap();
                withy::sleep(MS).unwrap();
                (&far).write_all(b"x").unwrap();
            })
        }));
        let turns = turns_of(&events, name);
        let then = Vec::from_iter(turns.iter().map(|turn| turn["args"]["then"].as_str().unwrap()));
        assert_eq!(then, ["yields", &format!("waits for Recv(fd {})", near.as_raw_fd()), "ends"]);
        let number = |value: &Value| value.as_f64().unwrap();
        for pair in turns.windows(2) {
            let gap = number(&pair[1]["ts"]) - number(&pair[0]["ts"]) - number(&pair[0]["dur"]);
            assert!((0.0..gap + 0.01).contains(&number(&pair[1]["args"]["ready_us"])), "{pair:?}");
        }
        assert!(events.iter().any(|event| event["args"]["name"] == "worker 0"));
    });
}

#[test]
fn a_timeline_is_bounded_and_says_how_many_turns_it_has_dropped() {
    skip_if!(on_threads(), "so many turns take long there");
    skip_if!(withy_harness::system::is_emulated(), "so many turns take long there");
    in_virtual_time(|| {
        let timeline = record(|| (0..501_000).for_each(|_| yield_now()));
        assert!((1000..1010).contains(&timeline.dropped()), "{timeline:?}");
        let mut json = Vec::new();
        timeline.write_json(&mut json).unwrap();
        let end = String::from_utf8_lossy(&json[json.len() - 200..]).into_owned();
        assert_says(&end, &[&format!("{} turns dropped", timeline.dropped())]);
    });
}

#[test]
fn a_timeline_shows_the_task_that_holds_its_worker_throughout() {
    on_workers(1, || {
        // A kernel thread begins its turn before the worker has noted that.
        block_until(|| !on_kernel_threads() || metrics().tasks_left_behind == 1);
        let handle = Handle::current().unwrap();
        let recorder = std::thread::spawn(move || handle.record(20 * MS).unwrap());
        while !recorder.is_finished() {}
        let events = events(&recorder.join().unwrap());
        assert_eq!(turns_of(&events, "root").last().unwrap()["args"]["then"], "is still running");
    });
}

#[test]
fn a_cancel_ends_a_recording() {
    on_workers(1, || {
        let record = || Handle::current().unwrap().record(Duration::MAX);
        assert!(with_timeout(MS, record).unwrap_err().is_timeout());
    });
}
