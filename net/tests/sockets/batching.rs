//! `Runtime::batch_io`. With `WITHY_TEST_BATCH=1`, the other tests batch their calls too.

use std::cell::Cell;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;

use log::LevelFilter;
use withy::net::unix::UnixStream;
use withy::{CancelToken, Runtime};
use withy_harness::old_kernel::without_io_uring;
use withy_harness::probes::{MS, assert_closed, logs_with, metrics, on_drop, panic_of, unwind};
use withy_harness::system::is_emulated;
use withy_harness::{alone, capture_logs, skip_if, within_limit};

const NO_RING: &str = "this system refuses io_uring";
/// More than one batch holds.
const CROWD: usize = 100;

fn has_io_uring() -> bool {
    let mut parameters = [0_u32; 30];
    // The third word of `io_uring_params` has its flags, and this one is `IORING_SETUP_SUBMIT_ALL`.
    parameters[2] = 1 << 7;
    #[allow(unsafe_code)]
    // SAFETY: the kernel writes one `io_uring_params`, and the descriptor is nobody else's.
    unsafe {
        let ring = libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr());
        ring >= 0 && libc::close(ring as i32) == 0
    }
}

fn batching<T: Send + 'static>(root: impl FnOnce() -> T + Send + 'static) -> T {
    within_limit(|| Runtime::new().batch_io(true).run(root).unwrap())
}

/// Runs `task` in `count` tasks that are ready together, and says how many calls were batched.
fn together(count: usize, task: impl Fn(usize)) -> u64 {
    let (before, task) = (metrics().batched_calls, &task);
    withy::scope(|scope| (0..count).for_each(|index| drop(scope.spawn_local(move || task(index)))));
    metrics().batched_calls - before
}

fn send_to_self(index: usize) {
    let ((mut near, mut far), message) = (UnixStream::pair().unwrap(), index.to_string());
    assert_eq!(near.write(message.as_bytes()).unwrap(), message.len());
    let mut buffer = [0; 16];
    let len = far.read(&mut buffer).unwrap();
    assert_eq!(&buffer[..len], message.as_bytes());
}

#[test]
fn tasks_that_are_ready_together_batch_their_calls_and_each_gets_its_own_bytes() {
    skip_if!(!has_io_uring(), NO_RING);
    assert!(batching(|| together(CROWD, send_to_self)) > CROWD as u64);
}

#[test]
fn calls_are_plain_by_default_and_when_few_tasks_are_ready() {
    assert_eq!(within_limit(|| withy::run(|| together(CROWD, send_to_self))), 0);
    assert_eq!(batching(|| together(2, send_to_self)), 0);
}

#[test]
fn each_call_of_a_batch_gets_its_own_error() {
    skip_if!(!has_io_uring(), NO_RING);
    let task = |index| {
        let (mut near, far) = UnixStream::pair().unwrap();
        near.set_read_timeout(Some(MS)).unwrap();
        if index % 3 != 0 {
            far.shutdown(Shutdown::Both).unwrap();
        }
        match index % 3 {
            0 => assert_eq!(near.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock),
            1 => assert_eq!(near.write(b"x").unwrap_err().kind(), ErrorKind::BrokenPipe),
            _ => assert_eq!(near.read(&mut [0]).unwrap(), 0),
        }
    };
    assert!(batching(move || together(CROWD, task)) > 0);
}

#[test]
fn a_cancel_loses_no_byte_of_a_batch_and_a_close_fails_its_call() {
    batching(|| {
        let (pairs, token) = ([(); 4].map(|()| UnixStream::pair().unwrap()), CancelToken::new());
        pairs.iter().for_each(|(_, far)| (&*far).write_all(b"x").unwrap());
        let read = |index: usize| token.run(|| (&pairs[index].0).read(&mut [0]));
        together(5, |index| match index {
            0..3 => assert_eq!(read(index).unwrap(), 1),
            // It has its byte if the batch went out before the close.
            3 => _ = read(3).map_err(|error| assert_closed(Err::<(), _>(error))),
            _ => {
                token.cancel();
                pairs[3].0.close().unwrap();
            }
        });
    });
}

#[test]
fn tasks_whose_calls_never_wait_let_timers_fire() {
    batching(|| {
        let has_slept = Cell::new(false);
        together(5, |index| {
            if index == 0 {
                return has_slept.set(withy::sleep(MS).is_ok());
            }
            let (mut near, _far) = UnixStream::pair().unwrap();
            while !has_slept.get() {
                assert_eq!(near.write(b"").unwrap(), 0);
            }
        });
    });
}

#[test]
fn a_write_during_a_panic_lets_no_other_task_see_that_panic() {
    batching(|| {
        together(5, |_| {
            assert!(!std::thread::panicking());
            panic_of(|| {
                let _farewell = on_drop(|| send_to_self(0));
                unwind("on purpose");
            });
        });
    });
}

#[test]
fn a_panic_hook_that_has_waited_goes_on_before_the_tasks_of_a_batch() {
    skip_if!(!has_io_uring(), NO_RING);
    alone(|| {
        std::panic::set_hook(Box::new(|_| _ = withy::shield(|| withy::sleep(MS))));
        let panics = batching(|| {
            let count = Cell::new(0);
            together(5, |index| {
                if index < 4 {
                    let (mut near, _far) = UnixStream::pair().unwrap();
                    near.write_all(b"x").unwrap();
                }
                // A panic while another task is in the hook would abort.
                panic_of(|| panic!("on purpose"));
                count.update(|count| count + 1);
            });
            count.get()
        });
        drop(std::panic::take_hook());
        assert_eq!(panics, 5);
    });
}

fn assert_falls_back(run: fn() -> u64) {
    skip_if!(is_emulated(), "an emulator has no seccomp");
    alone(move || {
        capture_logs(LevelFilter::Debug);
        assert_eq!(run(), 0);
        assert_eq!(logs_with("DEBUG cannot use io_uring").len(), 1);
    });
}

#[test]
fn calls_are_plain_where_io_uring_is_refused() {
    assert_falls_back(|| {
        without_io_uring();
        batching(|| together(CROWD, send_to_self))
    });
}

#[test]
fn calls_are_plain_once_a_later_filter_refuses_io_uring() {
    assert_falls_back(|| {
        batching(|| {
            without_io_uring();
            together(CROWD, send_to_self)
        })
    });
}
