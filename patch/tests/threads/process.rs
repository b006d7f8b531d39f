//! What concerns the whole process: children, credentials, exiting, overflowing, and being refused.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::{fs, thread};

use withy_harness::probes::assert_says;
use withy_harness::system::is_emulated;
use withy_harness::{alone, in_child, skip_if};
use withy_patch::unpatched;

use crate::identity::at_end;
use crate::stage::*;

#[test]
fn a_command_runs_whether_it_spawns_or_forks() {
    adopting(2, || {
        let mut command = Command::new("echo");
        assert_eq!(command.arg("hi").output().unwrap().stdout, b"hi\n");
        // Setting the user makes std fork, and call `setuid` in the child.
        // SAFETY: this has no precondition.
        assert_eq!(command.uid(unsafe { libc::getuid() }).output().unwrap().stdout, b"hi\n");
    });
}

/// Runs `f` in the child of a fork, and gives its exit code.
fn forked(f: impl FnOnce() -> i32) -> Option<i32> {
    // SAFETY: the child takes no lock that another thread of these tests could have held.
    unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::_exit(f());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        process::ExitStatus::from_raw(status).code()
    }
}

#[test]
fn the_child_of_a_virtual_thread_is_a_real_thread_with_its_thread_locals() {
    skip_if!(is_emulated(), "qemu cannot start a thread in the child of a threaded process");
    adopting_alone(|| {
        let own = thread::current().id();
        let child = || {
            let (sender, receiver) = mpsc::sync_channel(0);
            thread::spawn(move || sender.send(is_task()));
            if receiver.recv() == Ok(false) && thread::current().id() == own { 7 } else { 1 }
        };
        assert_eq!(forked(child), Some(7));
    });
}

#[test]
fn the_child_of_a_virtual_thread_outlives_the_stacks_of_its_parents_threads() {
    skip_if!(is_emulated(), "qemu cannot start a thread in the child of a threaded process");
    adopting_alone(|| {
        // glibc unmaps the oldest stacks that it has cached, once these have made the cache too large.
        let child = || {
            let start = |_| thread::Builder::new().stack_size(16 << 20).spawn(|| ()).unwrap();
            [(); 8].map(start).into_iter().for_each(|thread| thread.join().unwrap());
            (0..10).for_each(|_| thread::sleep(withy_harness::probes::MS));
            7
        };
        assert_eq!(forked(child), Some(7));
    });
}

#[test]
fn the_child_of_a_real_thread_can_run_virtual_threads_of_its_own() {
    alone(|| {
        let before = withy_harness::threads();
        let run = || adopting(1, || thread::spawn(|| 7).join().unwrap());
        run();
        withy_harness::wait_until("its threads have ended", || withy_harness::threads() <= before);
        assert_eq!(forked(run), Some(7));
    });
}

#[test]
fn a_change_of_credentials_reaches_every_thread_while_virtual_ones_come_and_go() {
    skip_if!(is_emulated(), "qemu has a thread of its own, which keeps its group");
    // SAFETY: these calls take only numbers.
    let change_often = || unsafe {
        // Only root has another group to change to.
        let other = if libc::geteuid() == 0 { 4321 } else { libc::getgid() };
        for group in [libc::getgid(), other].repeat(25) {
            assert_eq!((libc::setegid(group), libc::getegid()), (0, group));
        }
        assert_eq!((libc::setuid(u32::MAX), errno()), (-1, libc::EINVAL));
        other
    };
    alone(move || {
        adopting(2, move || {
            let is_done = AtomicBool::new(false);
            let group = thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        let crowd: Vec<_> =
                            (0..100).map(|_| thread::spawn(thread::yield_now)).collect();
                        crowd.into_iter().for_each(|thread| thread.join().unwrap());
                    }
                });
                unpatched(|| scope.spawn(change_often)).join().unwrap();
                let group = change_often();
                is_done.store(true, SeqCst);
                group
            });
            let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
            for status in tasks.flat_map(|task| fs::read_to_string(task.path().join("status"))) {
                let groups = status.lines().find(|line| line.starts_with("Gid:")).unwrap();
                assert_eq!(groups.split('\t').nth(2), Some(&*group.to_string()), "{status}");
            }
        })
    });
}

#[test]
fn exit_runs_the_callers_destructors_which_may_wait_for_another_virtual_thread() {
    let exit = || {
        at_end(|| println!("{}", thread::spawn(|| "from another").join().unwrap()));
        process::exit(9)
    };
    if let Some(output) = in_child(move || adopting(1, exit)) {
        assert_eq!(output.status.code(), Some(9));
        assert_says(String::from_utf8_lossy(&output.stdout), &["from another"]);
    }
}

#[test]
fn exit_resumes_no_task_that_shares_the_thread_locals_which_it_destroys() {
    let exit = || {
        at_end(thread::yield_now);
        withy::spawn_local(process::abort);
        process::exit(9)
    };
    if let Some(output) = in_child(move || virtually(exit)) {
        assert_eq!(output.status.code(), Some(9));
    }
}

#[test]
fn an_overflow_is_reported() {
    fn recurse(depth: usize) -> usize {
        std::hint::black_box(if depth == usize::MAX { 0 } else { recurse(depth + 1) })
    }
    if let Some(output) = in_child(|| adopting(1, || drop(thread::spawn(|| recurse(0)).join()))) {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert_says(String::from_utf8_lossy(&output.stderr), &["has overflowed its stack"]);
    }
}

#[test]
fn after_a_failed_self_test_tasks_get_kernel_threads_and_the_log_says_why() {
    skip_if!(is_emulated(), "qemu has no seccomp");
    alone(|| {
        withy_harness::old_kernel::without_pr_get_tid_address();
        withy_harness::capture_logs(log::LevelFilter::Info);
        assert_eq!(virtually(|| withy::spawn(|| 7).join().unwrap()), 7);
        let lines = withy_harness::probes::logs_with("each task gets a kernel thread");
        assert_says(&lines[0], &["INFO", "cannot run virtual threads", "PR_GET_TID_ADDRESS"]);
    });
}
