//! Child processes. Tests that look for zombies run alone, where every child is their own.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{WaitId, WaitIdOptions, waitid};
use withy::os::process::{self, Child};
use withy_harness::{alone, everywhere, on_workers, open_descriptors, threads, wait_until};

const BRIEFLY: Duration = Duration::from_millis(20);

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    command
}

fn spawn_piped(script: &str) -> Child {
    let pipe = Stdio::piped;
    process::spawn(shell(script).stdin(pipe()).stdout(pipe()).stderr(pipe())).unwrap()
}

/// Whether the process has no child at all, alive or zombie. It reaps none.
fn childless() -> bool {
    let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::All, look), Err(Errno::CHILD))
}

#[test]
fn output_gives_both_streams_and_the_status() {
    everywhere(|| {
        let output = process::output(&mut shell("echo out; echo err >&2; exit 3")).unwrap();
        assert_eq!(output.status.code(), Some(3));
        assert_eq!((&*output.stdout, &*output.stderr), (&b"out\n"[..], &b"err\n"[..]));
    });
}

#[test]
fn a_missing_program_is_not_found() {
    let error = process::output(&mut Command::new("/no/such/program")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn a_hundred_children_write_megabytes_to_both_streams_on_one_worker() {
    const SIZE: usize = 2 << 20;
    alone(|| {
        let descriptors = open_descriptors();
        on_workers(1, || {
            // Each waits for the end of its input, so all of them run at once.
            let script =
                format!("read _; head -c {SIZE} /dev/zero >&2; exec head -c {SIZE} /dev/zero");
            let children: Vec<_> = (0..100).map(|_| spawn_piped(&script)).collect();
            withy::scope(|scope| {
                for child in children {
                    scope.spawn(|| {
                        let output = child.wait_with_output().unwrap();
                        assert!(output.status.success());
                        assert_eq!((output.stdout.len(), output.stderr.len()), (SIZE, SIZE));
                    });
                }
            });
        });
        assert!(childless());
        assert_eq!(open_descriptors(), descriptors);
    });
}

#[test]
fn one_task_feeds_a_child_while_another_reads_it() {
    on_workers(1, || {
        let input: Vec<u8> = (0..=250).cycle().take(1 << 20).collect();
        let mut child = spawn_piped("exec cat");
        let (mut stdin, input) = (child.stdin.take().unwrap(), &input);
        withy::scope(|scope| {
            scope.spawn(move || stdin.write_all(input).unwrap());
            assert!(child.wait_with_output().unwrap().stdout == *input);
        });
    });
}

#[test]
fn waiting_for_a_child_leaves_the_worker_free() {
    on_workers(1, || {
        let mut child = spawn_piped("read code; exit $code");
        let mut stdin = child.stdin.take().unwrap();
        withy::spawn(move || stdin.write_all(b"7\n").unwrap());
        assert_eq!(child.wait().unwrap().code(), Some(7));
        assert_eq!(child.wait().unwrap().code(), Some(7));
    });
}

#[test]
fn wait_closes_stdin() {
    everywhere(|| assert!(spawn_piped("exec cat").wait().unwrap().success()));
}

#[test]
fn a_timeout_ends_the_wait_and_leaves_the_child_running() {
    everywhere(|| {
        let mut child = spawn_piped("exec sleep 120");
        let error = withy::with_timeout(BRIEFLY, || child.wait()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        assert_eq!(child.try_wait().unwrap(), None);
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    });
}

#[test]
fn a_timeout_kills_and_reaps_the_child_of_output() {
    alone(|| {
        everywhere(|| {
            for script in ["exec sleep 120", "exec sleep 120 >&- 2>&-", "exec yes"] {
                let output = withy::with_timeout(BRIEFLY, || process::output(&mut shell(script)));
                assert_eq!(output.map(drop).unwrap_err().kind(), ErrorKind::TimedOut);
                wait_until("the child is reaped", childless);
            }
        });
    });
}

#[test]
fn a_dropped_child_runs_on_and_leaves_no_zombie_even_after_the_runtime() {
    alone(|| {
        let threads_before = threads();
        let (stdin, stdout) = on_workers(1, || {
            let mut child = spawn_piped("read word; echo $word");
            (child.stdin.take().unwrap(), child.stdout.take().unwrap())
        });
        (&stdin).write_all(b"alive\n").unwrap();
        assert_eq!(BufReader::new(stdout).lines().next().unwrap().unwrap(), "alive");
        wait_until("the child is reaped", childless);
        wait_until("the reaper ends", || threads() <= threads_before);
    });
}

#[test]
fn one_childs_output_can_be_anothers_input() {
    everywhere(|| {
        let mut first = spawn_piped("echo shout");
        let pipe = first.stdout.take().unwrap().into_inner().unwrap();
        let output = process::output(Command::new("tr").args(["a-z", "A-Z"]).stdin(pipe)).unwrap();
        assert_eq!(output.stdout, b"SHOUT\n");
        assert!(first.wait().unwrap().success());
    });
}
