//! Starting tasks, and what a task is known by.

use std::collections::HashSet;
use std::rc::Rc;
use std::thread;

use log::LevelFilter;
use withy::task::{self, Builder, Task};
use withy::{CancelToken, Handle, JoinHandle, spawn, spawn_local, yield_now};
use withy_harness::heap::assert_heap_stays_flat;
use withy_harness::probes::*;
use withy_harness::{alone, capture_logs, in_child, on_each_runtime, on_workers, within_limit};

#[test]
fn closures_and_results_of_any_size_and_alignment_arrive_whole() {
    #[repr(align(256))]
    struct Wide([u8; 5000]);
    on_each_runtime(|| {
        let wide = Wide([7; 5000]);
        let task = spawn(move || (std::ptr::from_ref(&wide).addr() % 256, wide));
        let (misalignment, wide) = task.join().unwrap();
        assert_eq!((misalignment, wide.0), (0, [7; 5000]));
    });
}

#[test]
fn a_local_task_takes_and_gives_what_is_not_send() {
    on_each_runtime(|| {
        let shared = Rc::new(1);
        let lent = shared.clone();
        assert!(Rc::ptr_eq(&spawn_local(move || lent).join().unwrap(), &shared));
        assert_eq!(Rc::strong_count(&shared), 1);
    });
}

#[test]
fn what_is_meant_for_any_thread_is_send_and_sync() {
    fn shareable<T: Clone + Send + Sync>(value: T) -> T {
        thread::spawn(|| ()).join().map(|()| value.clone()).unwrap()
    }
    on_workers(1, || {
        let task: JoinHandle<_> = spawn(until_cancelled);
        assert_eq!(shareable(Handle::current().unwrap()).metrics().tasks_alive, 2);
        assert!(!shareable(CancelToken::new()).is_cancelled());
        shareable::<Task>(task.task().clone()).cancel();
        assert_eq!(task.join().unwrap(), why::TASK);
    });
}

#[test]
fn spawning_on_a_plain_thread_panics_and_says_why() {
    within_limit(|| {
        let ways: [fn(); 6] = [
            || drop(spawn(|| ())),
            || drop(spawn_local(|| ())),
            || drop(Builder::new().spawn(|| ())),
            || drop(withy::spawn_blocking(|| ())),
            || withy::scope(|scope| drop(scope.spawn(|| ()))),
            || withy::scope(|scope| drop(scope.spawn_local(|| ()))),
        ];
        for way in ways {
            assert_says(panic_of(way), &["not running a withy runtime", "withy::run"]);
        }
    });
}

#[test]
fn a_task_and_its_handle_agree_on_its_id_and_name() {
    on_each_runtime(|| {
        assert_eq!(task::current().unwrap().name(), Some("root"));
        let handle = named("db").spawn(|| task::current().unwrap()).unwrap();
        let (id, shown) = (handle.task().id(), format!("{handle:?}"));
        let task = handle.join().unwrap();
        assert_eq!((task.id(), task.name()), (id, Some("db")));
        assert_eq!(task.to_string(), format!("task {id} \"db\""));
        assert_says(shown, &["JoinHandle", &id.to_string(), "db"]);

        let nameless = spawn(|| ()).task().clone();
        assert_eq!(nameless.name(), None);
        assert_eq!(nameless.to_string(), format!("task {}", nameless.id()));
        let local = named("two\nlines").spawn_local(|| ()).unwrap();
        assert_says(local.task(), &[r#""two\nlines""#]);
    });
}

#[test]
fn ids_are_not_reused_within_or_between_threads() {
    let ids = || (0..1100).map(|_| spawn(|| ()).task().id()).collect::<Vec<_>>();
    let all = [on_workers(1, ids), on_workers(1, ids), on_workers(1, ids)].concat();
    let shown: HashSet<_> = all.iter().map(ToString::to_string).collect();
    assert_eq!(shown.len(), all.len());
}

#[test]
fn a_detached_task_runs_on_and_drops_its_result() {
    on_each_runtime(|| {
        let journal = Journal::default();
        let result = on_drop(journal.noting("dropped"));
        let task = spawn_local(move || (yield_now(), assert!(!withy::is_cancelled()), result));
        drop(task);
        yield_now();
        assert_eq!(journal.events(), [""; 0]);
        yield_now();
        assert_eq!(journal.events(), ["dropped"]);
    });
}

#[test]
fn a_result_goes_with_its_handle_and_not_with_a_task_or_a_waker() {
    on_each_runtime(|| {
        let shared = Rc::new(());
        let result = shared.clone();
        let handle = spawn_local(move || result);
        let task = handle.task().clone();
        handle.wait().unwrap();
        assert_eq!(Rc::strong_count(&shared), 2);
        drop(handle);
        assert_eq!(Rc::strong_count(&shared), 1);
        thread::spawn(move || drop(task)).join().unwrap();
        assert_eq!(Rc::strong_count(&shared), 1);
    });
}

#[test]
fn ended_tasks_leave_nothing_on_the_heap() {
    withy_harness::skip_if!(
        withy_harness::on_threads(),
        "the worker frees what the task counts as its own"
    );
    withy::task_local!(static WORD: String = "word".into());
    on_workers(1, || {
        assert_heap_stays_flat(|| {
            drop(spawn(|| WORD.with(String::len)));
            drop(spawn(|| CancelToken::new().run(yield_now)));
            drop(spawn(yield_now));
            named("brief").spawn(yield_now).unwrap().join().unwrap();
        });
    });
}

#[test]
fn a_panic_is_logged_only_if_nobody_joins_it() {
    alone(|| {
        capture_logs(LevelFilter::Error);
        withy::run(|| {
            named("joined").spawn(|| unwind("seen")).unwrap().join().unwrap_err();
            drop(named("early").spawn(|| unwind("two\nlines")));
            let late = named("late").spawn(|| std::panic::resume_unwind(Box::new(7)));
            late.unwrap().wait().unwrap();
            drop(named("bomb").spawn(|| on_drop(|| unwind("in the result"))));
        });
        let logs = withy_harness::logs();
        assert_eq!(logs.len(), 3, "{logs:#?}");
        assert_says(&logs[0], &["ERROR", "\"early\"", file!(), "never joined", r"two\nlines"]);
        assert_says(&logs[1], &["ERROR", "\"late\"", "panicked: (not a string)"]);
        assert_says(&logs[2], &["ERROR dropping the result of", "\"bomb\"", "in the result"]);
    });
}

#[test]
fn the_report_of_a_panic_names_its_task_and_keeps_the_earlier_hook() {
    let line = line!() + 3;
    let Some(output) = in_child(|| {
        std::panic::set_hook(Box::new(|info| eprintln!(" [{}]", info.payload_as_str().unwrap())));
        let root = || named("db").spawn(|| panic!("in a task")).unwrap().join().is_err();
        assert!(withy::run(root) && withy::run(|| true));
        thread::spawn(|| panic!("on a thread")).join().unwrap_err();
    }) else {
        return;
    };
    assert!(output.status.success(), "{output:?}");
    let report = String::from_utf8_lossy(&output.stderr);
    let place = format!("\"db\", spawned at {}:{line}:", file!());
    assert_says(&report, &["task ", &place, "[in a task]\n [on a thread]"]);
    assert_eq!(report.matches("spawned at").count(), 1);
}
