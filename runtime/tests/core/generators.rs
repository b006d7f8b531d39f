//! Generators, in tasks and on plain threads.

use std::cell::Cell;
use std::io::{Read, Write};
use std::time::Duration;

use withy::time::now;
use withy::{CancelToken, Generator, is_cancelled, shield, sleep, spawn_local, with_timeout};
use withy_harness::probes::*;
use withy_harness::{alone, everywhere, in_virtual_time, on_each_runtime, within_limit};

fn slow_count() -> Generator<u32> {
    Generator::new(|out| (0..).try_for_each(|number| sleep(MS).and_then(|()| out.emit(number))))
}

#[test]
fn the_body_runs_only_during_next_and_its_end_is_final() {
    everywhere(|| {
        let steps = Cell::new(0);
        Generator::scoped(
            |out| (1..=2).try_for_each(|number| out.emit((steps.set(number), number).1)),
            |numbers| {
                assert_eq!((steps.get(), numbers.next(), steps.get()), (0, Some(1), 1));
                assert_eq!([(); 3].map(|()| numbers.next()), [Some(2), None, None]);
            },
        );
    });
}

#[test]
fn a_body_sleeps_and_reads_while_other_tasks_run() {
    on_each_runtime(|| {
        let (near, far) = socket_pair();
        spawn_local(move || slow_count().take(3).try_for_each(|it| (&far).write_all(&[it as u8])));
        let bytes = Generator::new(move |out| {
            let mut byte = [0];
            while (&near).read(&mut byte).unwrap() == 1 {
                out.emit(byte[0])?;
            }
            Ok(())
        });
        assert_eq!(bytes.collect::<Vec<_>>(), [0, 1, 2]);
    });
}

#[test]
fn generators_nest() {
    everywhere(|| {
        let double = |inner: Generator<u32>| {
            Generator::new(|out| inner.into_iter().try_for_each(|number| out.emit(2 * number)))
        };
        assert_eq!(double(double(slow_count())).take(3).collect::<Vec<_>>(), [0, 4, 8]);
    });
}

#[test]
fn each_next_puts_the_body_in_the_regions_of_its_caller() {
    everywhere(|| {
        let mut causes = Generator::new(|out| (0..2).try_for_each(|_| out.emit(until_cancelled())));
        assert_eq!(with_timeout(MS, || causes.next()).unwrap(), why::DEADLINE);
        let token = CancelToken::new();
        token.cancel();
        assert_eq!(token.run(|| causes.next()).unwrap(), why::TOKEN);
        assert_eq!(token.run(|| slow_count().next()), None);
    });
}

#[test]
fn a_body_keeps_its_own_regions_to_itself_across_emits() {
    in_virtual_time(|| {
        let began = now();
        let mut causes = Generator::new(|out| {
            with_timeout(HOUR, || (0..2).try_for_each(|_| out.emit(until_cancelled())))?;
            shield(|| out.emit(String::new()))
        });
        for _ in 0..2 {
            assert_eq!(causes.next().unwrap(), why::DEADLINE);
            assert_eq!((now() - began, is_cancelled()), (HOUR, false));
        }
        assert!(with_timeout(Duration::ZERO, || (causes.next(), is_cancelled()).1));
    });
}

#[test]
fn a_token_in_the_body_wakes_whichever_task_calls_next() {
    in_virtual_time(|| {
        let token = CancelToken::new();
        let region = token.clone();
        let mut naps = Generator::new(move |out| {
            region.run(|| (0..2).try_for_each(|_| out.emit(sleep(HOUR).is_ok())))
        });
        assert_eq!(naps.next(), Some(true));
        let (began, heir) = (now(), spawn_local(move || naps.next()));
        sleep(SECOND).unwrap();
        token.cancel();
        assert_eq!((heir.join().unwrap(), now() - began), (Some(false), SECOND));
    });
}

#[test]
fn a_body_has_locals_of_its_own() {
    withy::task_local!(static NUMBER: Cell<u32> = Cell::new(0));
    everywhere(|| {
        NUMBER.set(100);
        let mut olds = Generator::new(|out| (1..).try_for_each(|it| out.emit(NUMBER.replace(it))));
        assert_eq!((olds.next(), NUMBER.get(), olds.next()), (Some(0), 100, Some(1)));
    });
}

#[test]
fn a_drop_cancels_a_started_body_and_runs_it_to_its_end() {
    everywhere(|| {
        let journal = Journal::default();
        Generator::<()>::scoped(|_| panic!("it must not start"), |_| ());
        Generator::scoped(
            |out| {
                (0..2).for_each(|_| journal.note(out.emit(()).unwrap_err()));
                journal.note(until_cancelled());
                shield(|| sleep(MS)).map(|()| journal.note("cleaned up"))
            },
            |items| items.next(),
        );
        assert_eq!(journal.events(), [why::DROPPED, why::DROPPED, why::DROPPED, "cleaned up"]);
        assert!(!is_cancelled());
    });
}

#[test]
fn a_drop_cancels_the_tasks_of_a_scope_in_the_body() {
    on_each_runtime(|| {
        let mut cause = String::new();
        Generator::scoped(
            |out| withy::scope(|scope| (scope.spawn(|| cause = until_cancelled()), out.emit(())).1),
            |items| items.next(),
        );
        assert_eq!(cause, why::DROPPED);
    });
}

#[test]
fn the_end_of_the_root_cancels_a_scope_in_a_suspended_body() {
    within_limit(|| {
        let mut causes = Generator::new(|out| {
            let cause = withy::scope(|scope| {
                let task = scope.spawn(until_cancelled);
                out.emit(String::new()).map(|()| task.join().unwrap())
            });
            out.emit(cause?)
        });
        withy::run(|| causes.next());
        assert_eq!(causes.next().unwrap(), why::SHUTDOWN);
    });
}

#[test]
fn a_panic_in_the_body_comes_out_of_next_or_drop_but_never_aborts() {
    everywhere(|| {
        let started = || {
            let mut failing = Generator::new(|out| (out.emit(()), unwind("in the body")).0);
            failing.next().map(|()| failing).unwrap()
        };
        let mut failing = started();
        assert_eq!(panic_of(|| failing.next()), "in the body");
        assert_eq!(failing.next(), None);
        assert_eq!(panic_of(|| drop(started())), "in the body");
        assert_eq!(panic_of(|| (started(), unwind("in the caller"))), "in the caller");
    });
}

#[test]
fn only_the_innermost_coroutine_can_emit() {
    on_each_runtime(|| {
        let mut messages = Generator::new(|out| {
            let emit = || out.emit(String::new());
            let nested = panic_of(|| Generator::<()>::scoped(|_| emit(), |inner| inner.next()));
            out.emit(nested)?;
            out.emit(withy::scope(|scope| panic_in(scope.spawn_local(emit).join())))
        });
        (0..2).for_each(|_| assert_says(messages.next().unwrap(), &["own body can emit"]));
    });
}

#[test]
fn a_generator_outlives_its_runtime_and_goes_on_in_another() {
    within_limit(|| {
        let (first, mut count) = withy::run(|| {
            let mut count = slow_count();
            (count.next(), count)
        });
        assert_eq!([first, count.next(), withy::run(|| count.next())], [0, 1, 2].map(Some));
    });
}

#[test]
fn a_panic_from_dropping_the_body_of_an_unstarted_generator_can_be_caught() {
    alone(|| {
        let bomb = on_drop(|| panic!("from a destructor"));
        let unstarted = Generator::<()>::new(move |_| {
            let _bomb = &bomb;
            unreachable!("the body does not start")
        });
        assert_eq!(panic_of(|| drop(unstarted)), "from a destructor");
    });
}
