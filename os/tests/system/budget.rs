//! A loop of calls that never have to wait lets other tasks run.

use std::process::Command;
use std::time::Duration;

use signal_hook::low_level::raise;
use withy::os::{Daemon, Signals, process};
use withy_harness::{alone, on_workers};

#[track_caller]
fn assert_yields(mut call: impl FnMut()) {
    let other = withy::spawn_local(|| ());
    (0..300).for_each(|_| call());
    assert!(other.is_finished(), "the other task has not run");
}

#[test]
fn a_loop_on_signals_that_are_always_there_yields() {
    alone(|| {
        on_workers(1, || {
            let mut signals = Signals::new(&[libc::SIGHUP]).unwrap();
            assert_yields(|| assert!(raise(libc::SIGHUP).and_then(|()| signals.recv()).is_ok()));
        });
    });
}

#[test]
fn a_loop_on_a_child_or_a_daemon_that_has_ended_yields() {
    on_workers(1, || {
        let mut child = process::spawn(&mut Command::new("true")).unwrap();
        child.wait().unwrap();
        assert_yields(|| assert!(child.wait().unwrap().success()));
        assert_yields(|| assert!(child.try_wait().unwrap().is_some()));
        assert_yields(|| assert!(process::spawn(&mut Command::new("no\0name")).is_err()));

        let folder = tempfile::tempdir().unwrap();
        let daemon = Daemon::new(folder.path().join("none.pid"));
        assert_yields(|| assert_eq!(daemon.status().unwrap(), None));
        assert_yields(|| assert!(!daemon.stop(Duration::ZERO).unwrap()));
    });
}
