//! `Signals`. Handlers belong to the whole process, so each test runs alone.

use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use libc::{SIGHUP, SIGUSR1, SIGUSR2};
use signal_hook::low_level::raise;
use withy::os::Signals;
use withy_harness::{
    alone, assert_idle, everywhere, in_child, on_workers, open_descriptors, threads,
};

fn assert_none_pending(signals: &mut Signals) {
    let error = withy::with_timeout(Duration::from_millis(5), || signals.recv()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[test]
fn a_signal_wakes_a_task_that_waits_idly() {
    alone(|| {
        on_workers(1, || {
            let mut signals = Signals::new(&[SIGUSR1]).unwrap();
            raise(SIGUSR1).unwrap();
            let waiter = withy::spawn(move || [(); 2].map(|()| signals.recv().unwrap()));
            assert_idle();
            assert!(!waiter.is_finished());
            raise(SIGUSR1).unwrap();
            assert_eq!(waiter.join().unwrap(), [SIGUSR1; 2]);
        });
    });
}

#[test]
fn signals_are_kept_across_a_timeout_and_repeats_count_once() {
    alone(|| {
        everywhere(|| {
            let mut signals = Signals::new(&[SIGUSR1, SIGUSR2]).unwrap();
            assert_none_pending(&mut signals);
            for signal in [SIGUSR2, SIGUSR1].repeat(1000) {
                raise(signal).unwrap();
            }
            assert_eq!([(); 2].map(|()| signals.recv().unwrap()), [SIGUSR1, SIGUSR2]);
            assert_none_pending(&mut signals);
        });
    });
}

#[test]
fn a_flood_of_one_signal_hides_no_other() {
    alone(|| {
        let mut signals = Signals::new(&[SIGHUP, SIGUSR2]).unwrap();
        raise(SIGUSR2).unwrap();
        let received = [(); 2].map(|()| raise(SIGHUP).and_then(|()| signals.recv()).unwrap());
        assert_eq!(received, [SIGHUP, SIGUSR2]);
    });
}

#[test]
fn every_receiver_gets_the_signal() {
    alone(|| {
        let mut both = [(); 2].map(|()| Signals::new(&[SIGHUP]).unwrap());
        raise(SIGHUP).unwrap();
        assert_eq!(both.each_mut().map(|signals| signals.recv().unwrap()), [SIGHUP; 2]);
    });
}

#[test]
fn a_receiver_keeps_two_descriptors_until_dropped_and_no_thread() {
    alone(|| {
        let (descriptors, threads_before) = (open_descriptors(), threads());
        let signals = Signals::new(&[SIGHUP, SIGUSR1, SIGUSR2]).unwrap();
        assert_eq!((open_descriptors(), threads()), (descriptors + 2, threads_before));
        drop(signals);
        assert_eq!(open_descriptors(), descriptors);
    });
}

#[test]
fn a_signal_that_cannot_be_caught_is_an_error() {
    for bad in [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, 0, -1, 100, 128, i32::MAX] {
        let error = Signals::new(&[bad]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&bad.to_string()), "{error}");
    }
}

#[test]
fn a_signal_has_its_default_action_again_after_its_last_receiver() {
    let child = in_child(|| {
        for _ in 0..2 {
            let [first, mut last] = [(); 2].map(|()| Signals::new(&[SIGUSR1, SIGUSR2]).unwrap());
            drop(first);
            raise(SIGUSR2).unwrap();
            assert_eq!(last.recv().unwrap(), SIGUSR2);
        }
        raise(SIGUSR1).unwrap();
    });
    child.inspect(|child| assert_eq!(child.status.signal(), Some(SIGUSR1), "{child:?}"));
}

#[test]
fn a_signal_that_was_ignored_is_ignored_again_after_its_last_receiver() {
    alone(|| {
        // Rust programs start with it ignored.
        drop(Signals::new(&[libc::SIGPIPE]).unwrap());
        raise(libc::SIGPIPE).unwrap();
        assert_none_pending(&mut Signals::new(&[libc::SIGPIPE]).unwrap());
    });
}

#[test]
fn a_handler_from_before_or_after_a_receiver_runs_beside_it_and_outlasts_it() {
    alone(|| {
        let flags = <[Arc<AtomicBool>; 2]>::default();
        let both_run = || {
            raise(SIGUSR1).and(raise(SIGUSR2)).unwrap();
            assert_eq!(flags.each_ref().map(|flag| flag.swap(false, SeqCst)), [true; 2]);
        };
        signal_hook::flag::register(SIGUSR1, flags[0].clone()).unwrap();
        let mut signals = Signals::new(&[SIGUSR1, SIGUSR2]).unwrap();
        signal_hook::flag::register(SIGUSR2, flags[1].clone()).unwrap();
        for _ in 0..2 {
            both_run();
            assert_eq!([(); 2].map(|()| signals.recv().unwrap()), [SIGUSR1, SIGUSR2]);
            drop(signals);
            both_run();
            signals = Signals::new(&[SIGUSR1, SIGUSR2]).unwrap();
        }
    });
}
