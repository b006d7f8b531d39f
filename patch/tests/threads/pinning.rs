//! A virtual thread that touches what the kernel keeps for each thread gets a kernel thread of its own.

use std::collections::HashSet;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::{Barrier, mpsc};
use std::{mem, ptr, thread};

use withy_harness::probes::{MS, unwind};
use withy_harness::system::{is_emulated, this_thread};
use withy_harness::{alone, old_kernel, skip_if, wait_until};
use withy_runtime::internal::is_pinned;

use crate::stage::*;

fn priority() -> i32 {
    // SAFETY: no memory is passed.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

fn lower_priority() {
    // SAFETY: no memory is passed.
    unsafe { libc::nice(1) };
}

fn processors() -> libc::cpu_set_t {
    // SAFETY: zeros are an empty set, and the call is given its size.
    unsafe {
        let mut set = mem::zeroed();
        assert_eq!(libc::pthread_getaffinity_np(own_id(), size_of_val(&set), &mut set), 0);
        set
    }
}

#[test]
fn each_call_that_cannot_be_faked_pins_its_caller_and_no_other_does() {
    // SAFETY: each pointer is to a value of the type that the call takes. Those that fail change nothing.
    let pinning: [fn(); 14] = unsafe {
        [
            lower_priority,
            || _ = libc::gettid(),
            || _ = libc::syscall(libc::SYS_gettid),
            || _ = libc::setpriority(libc::PRIO_PROCESS, 0, priority()),
            || _ = libc::sched_setaffinity(0, size_of::<libc::cpu_set_t>(), &processors()),
            || {
                _ = libc::pthread_setaffinity_np(
                    own_id(),
                    size_of::<libc::cpu_set_t>(),
                    &processors(),
                )
            },
            || _ = libc::pthread_setschedparam(own_id(), libc::SCHED_BATCH, &mem::zeroed()),
            || _ = libc::unshare(libc::CLONE_FS),
            || _ = libc::setns(-1, 0),
            || _ = libc::setfsuid(libc::geteuid()),
            || _ = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize),
            || _ = libc::syscall(libc::SYS_landlock_restrict_self, -1, 0),
            || _ = libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut mem::zeroed()),
            || _ = libc::pthread_getcpuclockid(own_id(), &mut 0),
        ]
    };
    // SAFETY: as above.
    let harmless: [fn(); 6] = unsafe {
        [
            || (),
            || _ = (priority(), processors()),
            || _ = libc::sigaltstack(ptr::null(), &mut mem::zeroed()),
            || _ = libc::prctl(libc::PR_GET_DUMPABLE),
            || _ = std::time::Instant::now(),
            || _ = std::panic::catch_unwind(|| unwind("on purpose")),
        ]
    };
    adopting(2, move || {
        let pins = |call: fn()| thread::spawn(move || (call(), is_pinned()).1).join().unwrap();
        assert_eq!(pinning.map(pins), [true; 14]);
        assert_eq!(harmless.map(pins), [false; 6]);
    });
}

#[test]
fn a_setting_stays_with_its_thread_across_waits_and_ends_with_it() {
    both_ways(|| {
        let before = priority();
        let lowered = thread::spawn(move || {
            lower_priority();
            let kernel_thread = this_thread();
            for _ in 0..5 {
                thread::sleep(MS);
                assert_eq!((priority(), &this_thread()), (before + 1, &kernel_thread));
            }
            kernel_thread
        });
        let kernel_thread = lowered.join().unwrap();
        assert_eq!((priority(), thread::spawn(priority).join().unwrap()), (before, before));
        wait_until("its kernel thread has ended", || !kernel_thread.exists());
    });
}

#[test]
fn a_thread_of_stds_inherits_a_setting_and_the_runtimes_threads_do_not() {
    adopting(1, || {
        let before = priority();
        lower_priority();
        assert_eq!(thread::spawn(priority).join().unwrap(), before + 1);
        assert_eq!(withy::unblock(priority), before);
    });
}

#[test]
fn a_thread_that_is_pinned_for_its_own_sake_still_adopts() {
    // SAFETY: this has no precondition.
    assert!(adopting(1, || (unsafe { libc::gettid() }, thread::spawn(is_task).join().unwrap()).1));
}

#[test]
fn a_seccomp_filter_holds_for_its_thread_alone() {
    skip_if!(is_emulated(), "qemu has no seccomp");
    let is_refused = || {
        // SAFETY: the buffer is empty.
        unsafe { libc::madvise(ptr::null_mut(), 0, 102) == -1 && errno() == libc::EINVAL }
    };
    skip_if!(is_refused(), "the kernel refuses the call by itself");
    adopting(1, move || {
        let confined = thread::spawn(move || {
            old_kernel::without_guard_markers();
            withy_harness::probes::hold_thread(30 * MS);
            thread::sleep(MS);
            is_refused()
        });
        assert_eq!((confined.join().unwrap(), is_refused()), (true, false));
    });
}

#[test]
fn no_two_threads_have_one_id_and_each_keeps_its_own() {
    both_ways(|| {
        // SAFETY: this has no precondition.
        let (id, all_there) = (|| unsafe { libc::gettid() }, Barrier::new(8));
        let look = || {
            let first = id();
            all_there.wait();
            assert_eq!(id(), first);
            first
        };
        let ids: HashSet<_> =
            thread::scope(|scope| [(); 8].map(|()| scope.spawn(look)).map(|it| it.join().unwrap()))
                .into();
        assert_eq!(ids.len(), 8);
    });
}

#[test]
fn a_signal_stack_is_its_threads_alone() {
    fn signal_stack() -> usize {
        // SAFETY: the call fills in the record.
        unsafe {
            let mut stack: libc::stack_t = mem::zeroed();
            assert_eq!(libc::sigaltstack(ptr::null(), &mut stack), 0);
            stack.ss_sp.addr()
        }
    }
    both_ways(|| {
        let mut memory = vec![0_u8; 256 << 10];
        let address = memory.as_mut_ptr().expose_provenance();
        let owner = thread::spawn(move || {
            let ss_sp = ptr::with_exposed_provenance_mut(address);
            let stack = libc::stack_t { ss_sp, ss_flags: 0, ss_size: 256 << 10 };
            // SAFETY: the memory outlives the thread.
            assert_eq!(unsafe { libc::sigaltstack(&stack, ptr::null_mut()) }, 0);
            assert_ne!(thread::spawn(signal_stack).join().unwrap(), address);
            signal_stack()
        });
        assert_eq!(owner.join().unwrap(), address);
        assert_ne!(signal_stack(), address);
    });
}

#[test]
fn another_thread_can_change_the_settings_of_one_that_is_pinned() {
    both_ways(|| {
        let ((ready, is_ready), (go, may_go)) = (mpsc::channel(), mpsc::channel());
        // SAFETY: no memory is passed but zeros, which are valid parameters, and the thread is alive.
        unsafe {
            let pinned = thread::spawn(move || {
                ready.send(libc::gettid()).unwrap();
                may_go.recv().map(|()| libc::sched_getscheduler(0))
            });
            is_ready.recv().unwrap();
            let id = pinned.as_pthread_t();
            assert_eq!(libc::pthread_setschedparam(id, libc::SCHED_BATCH, &mem::zeroed()), 0);
            go.send(()).unwrap();
            assert_eq!(pinned.join().unwrap(), Ok(libc::SCHED_BATCH));
        }
    });
}

#[test]
fn a_child_that_is_to_die_with_its_parent_does_so_when_that_thread_ends_and_no_sooner() {
    alone(|| {
        both_ways(|| {
            let parent = thread::spawn(|| {
                let mut command = Command::new("sleep");
                // SAFETY: the call is allowed after a fork.
                let mut child = unsafe {
                    let die_with_parent =
                        || Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL));
                    command.arg("100").pre_exec(die_with_parent).spawn().unwrap()
                };
                thread::spawn(lower_priority).join().unwrap();
                assert_eq!(child.try_wait().unwrap(), None);
                child
            });
            assert_eq!(parent.join().unwrap().wait().unwrap().signal(), Some(libc::SIGKILL));
        });
    });
}
