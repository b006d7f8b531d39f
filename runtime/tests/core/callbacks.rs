//! A user's code that withy calls may do anything that other code may: emit, wait, or take a lock.

use std::cell::Cell;
use std::io::{Read, Write};
use std::sync::LazyLock;
use std::time::Duration;
use std::{iter, ptr};

use log::LevelFilter;
use withy::io::{Green, Interest, Selector};
use withy::sync::Mutex;
use withy::{Cancelled, Generator, Runtime, Yielder, shield, sleep, with_timeout, yield_now};
use withy_harness::portable::{AsFd, BorrowedFd, PairedStream, std_pair};
use withy_harness::probes::*;
use withy_harness::{alone, capture_logs_with, logs, wait_until};

/// Runs `body` to its end, once for each way of mixing steps on a plain thread with steps in a new
/// runtime. So whatever withy remembers of the caller across an emit is wrong afterwards.
///
/// Gives the fewest emits that a run had.
fn step_in_changing_places(body: fn(&Yielder<()>) -> Result<(), Cancelled>) -> usize {
    let emits = [[true, false], [false, true], [true, true]].map(|in_task| {
        let (mut steps, mut places) = (Generator::new(body), in_task.into_iter().cycle());
        let step = || match places.next().unwrap() {
            true => withy::run(|| steps.next()),
            false => steps.next(),
        };
        iter::from_fn(step).count()
    });
    emits.into_iter().min().unwrap()
}

/// A socket that emits whenever it is asked for its descriptor.
struct Emitting<'a>(PairedStream, &'a Yielder<()>);

impl Emitting<'_> {
    fn lend(&self) -> BorrowedFd<'_> {
        self.1.emit(()).unwrap();
        self.0.as_fd()
    }
}

#[cfg(unix)]
impl AsFd for Emitting<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lend()
    }
}

#[cfg(windows)]
impl std::os::windows::io::AsSocket for Emitting<'_> {
    fn as_socket(&self) -> BorrowedFd<'_> {
        self.lend()
    }
}

#[test]
fn an_as_fd_may_emit_at_any_point_in_the_life_of_a_green() {
    alone(|| {
        let emits = step_in_changing_places(|out| {
            let (near, mut far) = std_pair();
            let green = Green::new(Emitting(near, out)).unwrap();
            // The byte comes after the first try, so the call has to wait.
            let read = green.recv_with(|socket| {
                (&socket.0).read(&mut [0]).inspect_err(|_| far.write_all(b"x").unwrap())
            });
            assert_eq!(read.unwrap(), 1);
            let silence = || green.recv_with(|socket| (&socket.0).read(&mut [0]));
            assert_timed_out(with_timeout(10 * SHORT, silence));
            green.close().unwrap();
            assert_closed(silence());
            Ok(())
        });
        assert!(emits > 0);
    });
}

#[test]
fn an_as_fd_may_emit_at_any_point_in_the_life_of_a_selector() {
    alone(|| {
        let emits = step_in_changing_places(|out| {
            let (near, mut far) = std_pair();
            let mut selector = Selector::new().unwrap();
            let key = selector.register(Emitting(near, out), Interest::READ, ()).unwrap();
            assert_eq!(select(&mut selector, Some(SHORT)), []);
            far.write_all(b"x").unwrap();
            selector.modify(key, Interest::READ | Interest::WRITE).unwrap();
            assert_eq!(select(&mut selector, None), [(key, true, true)]);
            selector.unregister(key).unwrap();
            Ok(())
        });
        assert!(emits > 0);
    });
}

#[test]
fn a_logger_may_emit_from_the_generator_that_it_is_called_in() {
    thread_local!(static OUT: Cell<*const Yielder<()>> = const { Cell::new(ptr::null()) });
    fn emit_if_in_the_generator() {
        let out = OUT.replace(ptr::null());
        #[allow(unsafe_code)]
        // SAFETY: `OUT` is set only while the body that owns the yielder runs.
        if let Some(yielder) = unsafe { out.as_ref() } {
            yielder.emit(()).unwrap();
        }
        OUT.set(out);
    }
    alone(|| {
        capture_logs_with(LevelFilter::Warn, emit_if_in_the_generator);
        step_in_changing_places(|out| {
            OUT.set(out);
            with_timeout(Duration::ZERO, || (0..1002).for_each(|_| assert!(sleep(HOUR).is_err())));
            OUT.set(ptr::null());
            Ok(())
        });
        assert!(!logs_with("ignores being cancelled").is_empty(), "{:#?}", logs());
    });
}

/// What a logger writes to.
static SINK: Mutex<()> = Mutex::new(());

#[test]
fn a_logger_may_take_a_green_lock_that_a_straggler_holds() {
    alone(|| {
        static LOGGING: LazyLock<Flag> = LazyLock::new(Flag::default);
        capture_logs_with(LevelFilter::Warn, || (LOGGING.raise(), drop(SINK.lock())).1);
        let hold_the_lock = || {
            let _writing = SINK.lock();
            LOGGING.wait();
            shield(|| sleep(MS)).unwrap();
        };
        Runtime::new().stall_warning(None).run(|| drop(waiting(hold_the_lock))).unwrap();
        assert!(!logs_with("is still there").is_empty(), "{:#?}", logs());
    });
}

#[test]
fn a_logger_may_take_a_green_lock_at_trace_level_and_has_every_line_when_run_returns() {
    alone(|| {
        capture_logs_with(LevelFilter::Trace, || drop(SINK.lock()));
        for workers in [1, 3] {
            let name = format!("writer on {workers}");
            let write = || {
                let _writing = SINK.lock();
                yield_now();
                sleep(MS).unwrap();
            };
            let root = || {
                let writers = [(); 5].map(|()| named(&name).spawn(write).unwrap());
                wait_until("all have written", || writers.iter().all(|task| task.is_finished()));
            };
            Runtime::new().workers(workers).run(root).unwrap();
            for event in ["is spawned", "yields", "ends"] {
                assert_eq!(logs_with(&format!("\"{name}\" {event}")).len(), 5, "{:#?}", logs());
            }
        }
    });
}
