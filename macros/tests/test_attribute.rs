//! `#[withy::test]`. The tests here run at once, each on a runtime of its own.
#![forbid(unsafe_code)]

use std::cell::Cell;
use std::error::Error;
use std::process::Command;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, thread};

use withy::{Handle, Runtime, VirtualThreads, time};

fn workers() -> usize {
    Handle::current().unwrap().metrics().workers
}

#[withy::test]
fn it_has_one_worker() {
    assert_eq!(workers(), 1);
}

#[withy::test(workers = 1 + 2,)]
fn it_has_the_workers_that_it_asks_for() {
    #![allow(clippy::assertions_on_constants)]
    assert_eq!(workers(), 3);
}

#[withy::test(virtual_time)]
fn an_hour_passes_at_once_and_the_error_need_not_be_send() -> Result<(), Box<dyn Error>> {
    let (hour, start, real_start) = (Duration::from_secs(3600), time::now(), Instant::now());
    withy::spawn(move || withy::sleep(hour)).join().unwrap()?;
    assert!(time::now() - start == hour && real_start.elapsed() < hour);
    Ok(())
}

#[withy::test]
#[should_panic(expected = "on purpose")]
fn a_panic_is_the_tests() {
    panic!("on purpose");
}

#[withy::test]
fn a_lock_of_stds_and_a_thread_local_can_be_held_across_a_wait() {
    thread_local!(static OWN: Cell<u32> = const { Cell::new(0) });
    let total = Mutex::new(0);
    let add = |number| {
        OWN.set(number);
        let mut total = total.lock().unwrap();
        withy::sleep(Duration::from_micros(100)).map(|()| *total += OWN.get())
    };
    withy::try_map(1..=20, 20, add).unwrap();
    assert_eq!(total.into_inner().unwrap(), 210);
}

#[withy::test]
fn a_task_and_a_thread_can_talk_through_a_channel_of_stds() {
    let ((ask, asked), (reply, replied)) = (mpsc::channel(), mpsc::channel());
    withy::spawn(move || reply.send(asked.recv().unwrap()));
    thread::spawn(move || ask.send(7));
    assert_eq!(replied.recv(), Ok(7));
}

const SPEAKERS: [&str; 7] = ["root", "task", "nested", "scoped", "thread", "job", "abandonable"];

fn speak(test: &'static str) {
    let say = move |who: usize| {
        move || {
            (println!("<{test} {}>", SPEAKERS[who]), eprint!("<{test} {} error>", SPEAKERS[who]))
        }
    };
    say(0)();
    withy::spawn(say(1)).join().unwrap();
    withy::spawn(move || withy::spawn(say(2)).join().unwrap()).join().unwrap();
    withy::scope(|scope| drop(scope.spawn(say(3))));
    thread::spawn(say(4)).join().unwrap();
    withy::unblock(say(5));
    withy::abandonable(say(6)).unwrap();
}

#[withy::test]
#[ignore = "another test runs it"]
fn sample_that_passes() {
    speak("passes");
}

#[test]
#[ignore = "another test runs it"]
fn sample_that_passes_without_the_attribute() {
    let threads = VirtualThreads::new(Runtime::new()).adopt_threads(true);
    threads.run(|| speak("passes")).unwrap();
}

#[withy::test]
#[ignore = "another test runs it"]
fn sample_that_fails() -> Result<(), &'static str> {
    speak("fails");
    Err("<the error>")
}

#[withy::test]
#[ignore = "another test runs it"]
fn sample_that_panics() {
    withy::spawn(|| panic!("<the panic>")).join().unwrap();
}

#[test]
fn output_is_captured_for_each_test_and_shown_only_for_those_that_fail() {
    for on_kernel_threads in ["0", "1"] {
        let mut samples: Command = withy_harness::command(env::current_exe().unwrap());
        samples
            .args(["sample_", "--ignored", "--test-threads=3"])
            .env_remove("RUST_TEST_NOCAPTURE");
        let output = samples.env("WITHY_KERNEL_THREADS", on_kernel_threads).output().unwrap();
        let [report, leaked] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let of = |test| {
            report.split("---- sample_that_").find(|it| it.starts_with(test)).expect(&report)
        };

        assert!(report.contains("2 passed; 2 failed") && !report.contains("<passes"), "{report}");
        assert!(!leaked.contains('<'), "{leaked}");
        for who in SPEAKERS {
            assert!(of("fails").contains(&format!("<fails {who}>")), "{report}");
            assert!(of("fails").contains(&format!("<fails {who} error>")), "{report}");
        }
        assert!(
            of("fails").contains("<the error>") && of("panics").contains("<the panic>"),
            "{report}"
        );
    }
}

#[withy::test]
fn tasks_that_inherit_the_capture_need_no_kernel_threads() {
    let is_virtual = withy::spawn(withy_runtime::internal::is_virtual).join().unwrap();
    withy_harness::skip_if!(!is_virtual, "each task has a kernel thread here");
    assert!(!withy_runtime::internal::is_pinned());
    assert!(!withy::spawn(withy_runtime::internal::is_pinned).join().unwrap());
}
