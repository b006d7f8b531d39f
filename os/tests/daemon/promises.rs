//! What starting, finding and stopping a daemon promise.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use withy_harness::wait_until;

use crate::program::{HELPER, LOG, PIDFILE};
use crate::site::Site;

macro_rules! named {
    ($($test:ident,)*) => { &[$((stringify!($test), $test)),*] };
}

pub const ALL: &[(&str, fn())] = named![
    a_daemon_runs_until_stopped_and_removes_its_relative_pidfile,
    output_reaches_the_starter_until_ready_and_the_log_after,
    a_daemon_is_in_a_new_session_that_it_does_not_lead,
    of_racing_starts_one_wins_and_its_pidfile_is_intact,
    a_failure_after_the_fork_is_printed_by_the_starter,
    a_daemon_that_ends_before_ready_has_failed,
    a_stale_pidfile_blocks_no_start_and_gets_nobody_signalled,
    a_daemon_that_outlasts_the_patience_is_killed,
    a_timeout_ends_the_wait_of_stop,
    children_of_a_crashed_daemon_do_not_keep_its_lock,
    a_daemon_that_reads_its_own_pidfile_keeps_the_lock,
    start_refuses_a_runtime_and_a_second_thread,
    a_file_that_is_no_pidfile_is_left_alone,
    a_log_that_cannot_be_opened_is_named,
    a_daemons_files_are_not_world_writable,
];

fn pid(id: u32) -> Pid {
    Pid::from_raw(id.try_into().unwrap()).unwrap()
}

/// Not rustix's, which panics at session 0: that of a process whose ancestors never made one.
#[allow(unsafe_code)]
fn session_of(id: u32) -> u32 {
    // SAFETY: it takes a number, and gives one.
    unsafe { libc::getsid(pid(id).as_raw_pid()) }.try_into().unwrap()
}

fn a_daemon_runs_until_stopped_and_removes_its_relative_pidfile() {
    let site = Site::new();
    assert_eq!(site.daemon().status().unwrap(), None);
    let id = site.start("plain");
    assert_eq!(site.read(PIDFILE), format!("{id}\n"));

    assert!(site.stop());
    assert!(!site.path(PIDFILE).exists());
    assert_eq!(site.daemon().status().unwrap(), None);
    assert!(!site.stop());
}

fn output_reaches_the_starter_until_ready_and_the_log_after() {
    let site = Site::new();
    for _ in 0..2 {
        assert_eq!(site.try_start("plain").stdout, b"starting, in /");
        assert!(site.stop());
    }
    assert_eq!(site.read(LOG), "serving\nstopped\n".repeat(2));
}

fn a_daemon_is_in_a_new_session_that_it_does_not_lead() {
    let site = Site::new();
    let daemon = site.start("plain");
    assert_ne!(session_of(daemon), session_of(std::process::id()));
    assert_ne!(session_of(daemon), daemon);
}

fn of_racing_starts_one_wins_and_its_pidfile_is_intact() {
    let site = Site::new();
    for _ in 0..3 {
        let starters: Vec<_> = (0..6).map(|_| site.launch("plain")).collect();
        let outputs = starters.into_iter().map(|starter| starter.wait_with_output().unwrap());
        let losers: Vec<_> = outputs.filter(|output| !output.status.success()).collect();
        assert_eq!(losers.len(), 5);

        let id = site.daemon().status().unwrap().unwrap();
        assert_eq!(site.read(PIDFILE), format!("{id}\n"));
        for loser in losers {
            let cause = String::from_utf8(loser.stderr).unwrap();
            assert!(cause.contains(&format!("already running, as process {id}")), "{cause}");
        }
        assert!(site.stop());
    }
}

fn a_failure_after_the_fork_is_printed_by_the_starter() {
    let site = Site::new();
    assert_eq!(site.refusal("fails"), "the port is taken\n");
    assert!(!site.path(PIDFILE).exists());
}

fn a_daemon_that_ends_before_ready_has_failed() {
    let site = Site::new();
    let cause = site.refusal("returns an error");
    assert!(cause.contains("no configuration"), "{cause}");
    assert!(!site.path(PIDFILE).exists());
    assert_eq!(site.refusal("vanishes"), "the daemon ended before it was ready\n");
}

fn a_stale_pidfile_blocks_no_start_and_gets_nobody_signalled() {
    let site = Site::new();
    let mut bystander = Command::new("sleep").arg("120").spawn().unwrap();
    fs::write(site.path(PIDFILE), format!("{:020}\n", bystander.id())).unwrap();
    assert_eq!(site.daemon().status().unwrap(), None);
    assert!(!site.stop());

    let id = site.start("plain");
    assert_eq!(site.read(PIDFILE), format!("{id}\n"));
    assert!(site.stop());

    kill_process(Pid::from_child(&bystander), Signal::USR1).unwrap();
    assert_eq!(bystander.wait().unwrap().signal(), Some(libc::SIGUSR1));
}

fn a_daemon_that_outlasts_the_patience_is_killed() {
    let site = Site::new();
    site.start("is deaf");
    assert!(site.daemon().stop(Duration::from_millis(20)).unwrap());
    assert_eq!(site.daemon().status().unwrap(), None);
    assert!(!site.read(LOG).contains("stopped"));
}

fn a_timeout_ends_the_wait_of_stop() {
    let site = Site::new();
    let id = site.start("is deaf");
    let stop = || site.daemon().stop(Duration::MAX);
    let error = withy::run(|| withy::with_timeout(Duration::from_millis(20), stop)).unwrap_err();
    assert!(withy::Cancelled::from_io(&error).unwrap().is_timeout());
    assert_eq!(site.daemon().status().unwrap(), Some(id));
}

fn children_of_a_crashed_daemon_do_not_keep_its_lock() {
    let site = Site::new();
    kill_process(pid(site.start("has a helper")), Signal::KILL).unwrap();
    wait_until("the lock is free", || site.daemon().status().unwrap().is_none());
    site.start("plain");
    kill_process(pid(site.read(HELPER).parse().unwrap()), Signal::KILL).unwrap();
}

fn a_daemon_that_reads_its_own_pidfile_keeps_the_lock() {
    let site = Site::new();
    site.start("reads its pidfile");
    assert!(site.refusal("plain").contains("already running"));
}

fn start_refuses_a_runtime_and_a_second_thread() {
    let site = Site::new();
    assert!(site.refusal("in a runtime").contains("inside a runtime"));
    assert!(site.refusal("with a thread").contains("second thread"));
    assert!(!site.path(PIDFILE).exists());
}

fn a_file_that_is_no_pidfile_is_left_alone() {
    let site = Site::new();
    let text = "These notes were named as the pidfile by mistake.\n";
    fs::write(site.path(PIDFILE), text).unwrap();
    assert!(site.refusal("plain").contains("not a pidfile"));
    assert_eq!(site.daemon().status().unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(site.read(PIDFILE), text);

    fs::remove_file(site.path(PIDFILE)).unwrap();
    fs::write(site.path("target"), "1234").unwrap();
    symlink("target", site.path(PIDFILE)).unwrap();
    assert!(site.refusal("plain").contains("daemon.pid: it is a symbolic link"));
    assert_eq!(site.read("target"), "1234");
}

fn a_log_that_cannot_be_opened_is_named() {
    let site = Site::new();
    fs::create_dir(site.path(LOG)).unwrap();
    assert!(site.refusal("plain").contains("log file daemon.log"));
    assert!(!site.path(PIDFILE).exists());
}

fn a_daemons_files_are_not_world_writable() {
    let site = Site::new();
    site.start("with no umask");
    let mode = |name| fs::metadata(site.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([PIDFILE, LOG, "data"].map(mode), [0o644, 0o640, 0o644]);
}
