//! futex(2) itself gives a virtual thread the kernel's answers.

use std::ffi::{c_int, c_long};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{ptr, thread};

use libc::{EAGAIN, EFAULT, EINVAL, ETIMEDOUT, FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, timespec};
use libc::{FUTEX_CMP_REQUEUE, FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAKE, FUTEX_WAKE_BITSET};
use withy_harness::probes::{Waiters, watched};
use withy_harness::wait_until;

use crate::stage::*;

const FOREVER: *const timespec = ptr::null();

fn futex(
    word: *const AtomicU32,
    operation: c_int,
    value: u32,
    time: *const timespec,
    bits: u32,
) -> Result<c_long, c_int> {
    static OTHER: AtomicU32 = AtomicU32::new(0);
    // SAFETY: the operations that the tests use only read, from these addresses.
    match unsafe { libc::syscall(libc::SYS_futex, word, operation, value, time, &OTHER, bits) } {
        -1 => Err(errno()),
        result => Ok(result),
    }
}

fn private(operation: c_int) -> c_int {
    operation | FUTEX_PRIVATE_FLAG
}

#[test]
fn a_wait_fails_as_the_kernels_does() {
    both_ways(|| {
        let word = &AtomicU32::new(1);
        let soon = &timespec { tv_sec: 0, tv_nsec: 1_000_000 };
        let invalid = &timespec { tv_sec: 0, tv_nsec: 1_000_000_000 };
        for wait in [FUTEX_WAIT, FUTEX_WAIT_BITSET, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME] {
            for wait in [wait, private(wait)] {
                assert_eq!(futex(word, wait, 0, FOREVER, 1), Err(EAGAIN));
                assert_eq!(futex(word, wait, 1, soon, 1), Err(ETIMEDOUT));
                assert_eq!(futex(word, wait, 1, invalid, 1), Err(EINVAL));
                assert_eq!(futex(ptr::null(), wait, 1, soon, 1), Err(EFAULT));
                assert_eq!(
                    futex(ptr::from_ref(word).wrapping_byte_add(1), wait, 1, soon, 1),
                    Err(EINVAL)
                );
            }
        }
        assert_eq!(futex(word, private(FUTEX_WAIT_BITSET), 1, soon, 0), Err(EINVAL));
        assert_eq!(futex(word, private(FUTEX_WAKE), 1, FOREVER, 0), Ok(0));
    });
}

#[test]
fn a_wake_counts_the_waiters_that_share_its_bits() {
    virtually(|| {
        let word = &AtomicU32::new(0);
        let wake = |limit, bits| futex(word, private(FUTEX_WAKE_BITSET), limit, FOREVER, bits);
        let waiters = &Waiters::default();
        withy::scope(|scope| {
            for bits in [1, 2, 2, 2, 6] {
                let wait = move || futex(word, private(FUTEX_WAIT_BITSET), 0, FOREVER, bits);
                scope.spawn(move || assert_eq!(waiters.call(wait), Ok(0)));
            }
            waiters.wait_for(5);
            let woken = [wake(9, 8), wake(9, 4), wake(2, 2), wake(9, 2), wake(9, !0), wake(9, !0)];
            assert_eq!(woken, [0, 1, 2, 1, 1, 0].map(Ok));
        });
    });
}

#[test]
fn a_requeue_strands_no_waiter() {
    virtually(|| {
        let word = &AtomicU32::new(0);
        let waiters = Waiters::default();
        let wait = || futex(word, private(FUTEX_WAIT), 0, FOREVER, 0);
        withy::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| assert_eq!(waiters.call(wait), Ok(0)));
            }
            waiters.wait_for(3);
            let move_all = ptr::without_provenance(i32::MAX as usize);
            assert_eq!(futex(word, private(FUTEX_CMP_REQUEUE), 1, move_all, 0), Ok(3));
        });
    });
}

#[test]
fn a_waiter_on_a_shared_futex_notices_a_change_whose_wake_it_cannot_hear() {
    virtually(|| {
        let word = &AtomicU32::new(0);
        withy::scope(|scope| {
            let (wait, until_it_waits) = watched(|| futex(word, FUTEX_WAIT, 0, FOREVER, 0));
            scope.spawn(|| assert_eq!(wait(), Ok(0)));
            until_it_waits();
            word.store(1, SeqCst);
        });
    });
}

#[test]
fn a_wake_for_one_goes_to_a_real_thread_first() {
    virtually(|| {
        let word = &AtomicU32::new(0);
        let wait = || futex(word, private(FUTEX_WAIT), 0, FOREVER, 0);
        let wake = || futex(word, private(FUTEX_WAKE), 1, FOREVER, 0);
        let real_id = &AtomicU32::new(0);
        withy::scope(|tasks| {
            let (watched_wait, until_it_waits) = watched(wait);
            let task = tasks.spawn(watched_wait);
            until_it_waits();
            thread::scope(|threads| {
                let real = threads.spawn(|| {
                    // SAFETY: this has no precondition.
                    real_id.store(unsafe { libc::gettid() } as u32, SeqCst);
                    wait()
                });
                wait_until("the real thread sleeps", || {
                    let path = format!("/proc/self/task/{}/stat", real_id.load(SeqCst));
                    std::fs::read_to_string(path).is_ok_and(|status| status.contains(") S "))
                });
                assert_eq!(wake(), Ok(1));
                wait_until("one has woken", || real.is_finished() || task.is_finished());
                let was_first = real.is_finished();
                assert_eq!((wake(), was_first), (Ok(1), true));
            });
        });
    });
}
