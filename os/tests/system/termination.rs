//! `termination`. It installs handlers for good, so each test runs alone.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use libc::{SIGINT, SIGTERM};
use signal_hook::low_level::raise;
use withy::os::termination;
use withy_harness::{alone, in_child, on_workers, open_descriptors, threads, wait_until};

#[test]
fn a_token_from_before_the_runtime_cancels_its_tasks() {
    alone(|| {
        let token = termination().unwrap();
        on_workers(2, move || {
            assert!(!token.is_cancelled());
            withy::spawn(|| raise(SIGINT).unwrap());
            assert!(!token.run(|| withy::sleep(Duration::MAX)).unwrap_err().is_timeout());
        });
    });
}

#[test]
fn a_token_from_inside_a_runtime_outlives_it() {
    alone(|| {
        let token = on_workers(1, || termination().unwrap());
        assert!(!token.is_cancelled());
        raise(SIGTERM).unwrap();
        wait_until("the token is cancelled", || token.is_cancelled());
    });
}

#[test]
fn later_calls_share_the_first_ones_token_thread_and_descriptors() {
    alone(|| {
        let (descriptors, threads_before) = (open_descriptors(), threads());
        let tokens = [(); 3].map(|()| termination().unwrap());
        assert_eq!((open_descriptors(), threads()), (descriptors + 2, threads_before + 1));

        raise(SIGTERM).unwrap();
        wait_until("the thread ends", || threads() == threads_before);
        assert!(tokens.iter().all(|token| token.is_cancelled()));
        assert!(termination().unwrap().is_cancelled());
    });
}

#[test]
fn a_second_signal_ends_the_process_even_with_a_stuck_worker() {
    let Some(output) = in_child(|| {
        on_workers(1, || {
            termination().unwrap();
            raise(SIGTERM).unwrap();
            std::io::Write::write_all(&mut std::io::stderr(), b"outlived the first").unwrap();
            raise(SIGINT).unwrap();
        });
    }) else {
        return;
    };
    assert!(String::from_utf8_lossy(&output.stderr).contains("outlived the first"), "{output:?}");
    assert_eq!(output.status.signal(), Some(SIGINT));
}
