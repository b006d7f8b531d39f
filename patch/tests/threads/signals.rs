//! Each virtual thread has a signal mask of its own, and the runtime's threads follow the root's.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::os::unix::thread::JoinHandleExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::{io, mem, ptr, thread};

use libc::{SIG_BLOCK, SIG_UNBLOCK, SIGPIPE, SIGTERM, SIGUSR1};
use withy_harness::probes::{MS, hold_thread};
use withy_harness::system::{fork, is_emulated};
use withy_harness::{alone, skip_if, wait_until};
use withy_runtime::internal::is_pinned;

use crate::stage::*;

fn only(signal: c_int) -> libc::sigset_t {
    // SAFETY: zeros are an empty set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

fn change(how: c_int, signal: c_int) {
    // SAFETY: the call reads one set.
    assert_eq!(unsafe { libc::pthread_sigmask(how, &only(signal), ptr::null_mut()) }, 0);
}

fn is_blocked(signal: c_int) -> bool {
    // SAFETY: the first call fills in the set.
    unsafe {
        let mut mask = mem::zeroed();
        libc::pthread_sigmask(SIG_BLOCK, ptr::null(), &mut mask);
        libc::sigismember(&mask, signal) == 1
    }
}

fn wait_for(signal: c_int) -> c_int {
    let mut taken = 0;
    // SAFETY: the call reads one set, and writes one number.
    assert_eq!(unsafe { libc::sigwait(&only(signal), &mut taken) }, 0);
    taken
}

fn signal_process(signal: c_int) {
    // SAFETY: no memory is passed.
    assert_eq!(unsafe { libc::kill(libc::getpid(), signal) }, 0);
}

/// Runs `f` as the root in a process that has no other thread of the test's.
fn as_whole_program(workers: usize, f: fn()) {
    fork(|| try_run(threads_that_adopt(workers), f).unwrap()).join();
}

#[test]
fn a_mask_stays_with_its_thread_and_passes_to_the_threads_that_it_starts() {
    both_ways(|| {
        let all_set = Barrier::new(6);
        let check = |blocks: bool| {
            if blocks {
                change(SIG_BLOCK, SIGUSR1);
            }
            all_set.wait();
            for pause in [thread::yield_now, || hold_thread(15 * MS), || thread::sleep(MS)] {
                pause();
                assert_eq!(is_blocked(SIGUSR1), blocks);
            }
            assert_eq!(thread::spawn(|| is_blocked(SIGUSR1)).join().unwrap(), blocks);
            change(SIG_UNBLOCK, SIGUSR1);
            assert!(!is_pinned());
        };
        thread::scope(|scope| (0..6).for_each(|it| drop(scope.spawn(move || check(it % 2 == 0)))));
        assert!(!is_blocked(SIGUSR1));
    });
}

#[test]
fn a_child_does_not_inherit_the_mask_of_a_thread_that_waits() {
    adopting(1, || {
        let (blocked, is_set) = mpsc::channel();
        let deaf =
            thread::spawn(move || (change(SIG_BLOCK, SIGTERM), blocked.send(()), thread::park()));
        is_set.recv().unwrap();
        let mut child = Command::new("sleep").arg("100").spawn().unwrap();
        // SAFETY: no memory is passed.
        unsafe { libc::kill(child.id() as _, SIGTERM) };
        assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
        deaf.thread().unpark();
    });
}

#[test]
fn a_signal_that_the_root_has_blocked_stays_pending_whatever_threads_the_runtime_has() {
    skip_if!(is_emulated(), "qemu cannot start a thread in the child of a threaded process");
    alone(|| {
        for workers in [1, 4] {
            as_whole_program(workers, || {
                // These leave an idle thread of the pool, and a spare one.
                withy::unblock(|| ());
                hold_thread(30 * MS);
                thread::sleep(10 * MS);
                change(SIG_BLOCK, SIGTERM);
                signal_process(SIGTERM);
                assert!(withy::unblock(|| is_blocked(SIGTERM)));
                assert_eq!(thread::spawn(|| wait_for(SIGTERM)).join().unwrap(), SIGTERM);
            });
        }
    });
}

static IS_HANDLED: AtomicBool = AtomicBool::new(false);

fn handle(signal: c_int) {
    extern "C" fn note(_: c_int) {
        // SAFETY: the record is invalid, so nothing changes. Outside a handler, the call would pin.
        unsafe {
            libc::sigaltstack(&libc::stack_t { ss_flags: -1, ..mem::zeroed() }, ptr::null_mut())
        };
        IS_HANDLED.store(true, SeqCst);
    }
    // SAFETY: the handler makes one system call, and writes a word.
    unsafe { libc::signal(signal, note as *const () as usize) };
}

#[test]
fn the_one_thread_that_unblocks_a_signal_handles_it_while_it_waits() {
    skip_if!(is_emulated(), "qemu cannot start a thread in the child of a threaded process");
    alone(|| {
        as_whole_program(2, || {
            handle(SIGUSR1);
            change(SIG_BLOCK, SIGUSR1);
            let (unblocked, is_set) = mpsc::channel();
            thread::spawn(move || {
                (change(SIG_UNBLOCK, SIGUSR1), unblocked.send(()), thread::park())
            });
            is_set.recv().unwrap();
            thread::sleep(5 * MS);
            signal_process(SIGUSR1);
            wait_until("it is handled", || IS_HANDLED.load(SeqCst));
        });
    });
}

#[test]
fn a_blocked_signal_that_a_thread_sends_itself_waits_for_that_thread() {
    adopting_alone(|| {
        let sender = thread::spawn(|| {
            change(SIG_BLOCK, SIGUSR1);
            // SAFETY: no memory is passed.
            assert_eq!(unsafe { libc::raise(SIGUSR1) }, 0);
            thread::sleep(MS);
            wait_for(SIGUSR1)
        });
        assert_eq!(sender.join().unwrap(), SIGUSR1);
    });
}

/// libpq writes like this, where it cannot ask the kernel for no signal.
#[test]
fn a_thread_can_take_the_sigpipe_of_its_own_write() {
    both_ways(|| {
        let writer = thread::spawn(|| {
            let (_, mut writer) = io::pipe().unwrap();
            change(SIG_BLOCK, SIGPIPE);
            wait_until("no child has the pipe", || io::Write::write(&mut writer, b"!").is_err());
            wait_for(SIGPIPE)
        });
        assert_eq!(writer.join().unwrap(), SIGPIPE);
    });
}

#[test]
fn a_signal_reaches_the_pinned_thread_that_it_is_sent_to() {
    both_ways(|| {
        let (ready, is_ready) = mpsc::channel();
        let waiter = thread::spawn(move || {
            change(SIG_BLOCK, SIGUSR1);
            // SAFETY: this has no precondition.
            ready.send(unsafe { libc::gettid() }).unwrap();
            wait_for(SIGUSR1)
        });
        is_ready.recv().unwrap();
        // SAFETY: the thread is alive.
        assert_eq!(unsafe { libc::pthread_kill(waiter.as_pthread_t(), SIGUSR1) }, 0);
        assert_eq!(waiter.join().unwrap(), SIGUSR1);
    });
}

#[test]
fn a_handler_never_moves_the_thread_that_it_interrupts() {
    adopting_alone(|| {
        handle(SIGUSR1);
        // SAFETY: no memory is passed.
        unsafe { libc::raise(SIGUSR1) };
        assert_eq!((IS_HANDLED.load(SeqCst), is_pinned()), (true, false));
    });
}

#[test]
fn a_handler_that_runs_with_the_threads_own_mask_does_not_move_it_either() {
    adopting_alone(|| {
        handle(SIGUSR1);
        change(SIG_BLOCK, SIGUSR1);
        // SAFETY: zeros are an empty set. The signal is sent past the hooks, so that it pins nothing.
        unsafe {
            libc::tgkill(libc::getpid(), rustix::thread::gettid().as_raw_nonzero().get(), SIGUSR1);
            let (empty, time) = (mem::zeroed(), libc::timespec { tv_sec: 9, tv_nsec: 0 });
            withy_patch::unpatched(|| libc::ppoll(ptr::null_mut(), 0, &time, &empty));
        }
        assert_eq!(
            (IS_HANDLED.load(SeqCst), is_pinned(), is_blocked(SIGUSR1)),
            (true, false, true)
        );
    });
}
