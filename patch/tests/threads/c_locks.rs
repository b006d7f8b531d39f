//! C's locks and file locks, whose waits are the kernel's.

use std::ffi::c_int;
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::{mem, process, ptr, thread};

use libc::{pthread_cond_t, pthread_mutex_t, pthread_mutexattr_t};
use withy_harness::probes::MS;
use withy_harness::system::{fork, is_emulated};
use withy_harness::{alone, skip_if, wait_until};

use crate::stage::*;

/// A value of C's, in memory that a fork shares. It is never freed.
struct Shared<T>(*mut T);

// SAFETY: it is only given to C's functions, which are made for several threads.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// It is all zeros, as each of glibc's locks is at first.
    fn new() -> Self {
        let (access, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: this makes a new mapping.
        Self(unsafe { libc::mmap(ptr::null_mut(), size_of::<T>(), access, flags, -1, 0) }.cast())
    }

    fn get(&self) -> *mut T {
        self.0
    }
}

type Setting = (unsafe extern "C" fn(*mut pthread_mutexattr_t, c_int) -> c_int, c_int);

const ROBUST: Setting = (libc::pthread_mutexattr_setrobust, libc::PTHREAD_MUTEX_ROBUST);
const SHARED: Setting = (libc::pthread_mutexattr_setpshared, libc::PTHREAD_PROCESS_SHARED);
const RECURSIVE: Setting = (libc::pthread_mutexattr_settype, libc::PTHREAD_MUTEX_RECURSIVE);
const INHERITS: Setting = (libc::pthread_mutexattr_setprotocol, libc::PTHREAD_PRIO_INHERIT);

fn mutex(settings: &[Setting]) -> Shared<pthread_mutex_t> {
    let mutex = Shared::new();
    // SAFETY: zeros are the default attributes.
    unsafe {
        let mut attributes = mem::zeroed();
        settings.iter().for_each(|(set, value)| assert_eq!(set(&mut attributes, *value), 0));
        assert_eq!(libc::pthread_mutex_init(mutex.get(), &attributes), 0);
    }
    mutex
}

/// Has threads count under a lock, and sleep while they hold it. `lock` gives what unlocks.
fn count_under<U: FnOnce()>(threads: usize, lock: impl Fn() -> U + Sync) {
    let count = AtomicUsize::new(0);
    let add = || {
        let (unlock, before) = (lock(), count.load(SeqCst));
        thread::sleep(MS / 10);
        count.store(before + 1, SeqCst);
        unlock();
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(|| (add(), add())))));
    assert_eq!(count.into_inner(), 2 * threads);
}

#[test]
fn each_kind_of_lock_lets_one_thread_in() {
    // SAFETY: each lock is initialised, and is unlocked by the thread that has it.
    both_ways(|| unsafe {
        let special: &[&[Setting]] = if is_emulated() { &[] } else { &[&[ROBUST], &[INHERITS]] };
        for settings in [&[][..], &[RECURSIVE], &[SHARED]].iter().chain(special) {
            let mutex = mutex(settings);
            count_under(10, || {
                assert_eq!(libc::pthread_mutex_lock(mutex.get()), 0);
                || assert_eq!(libc::pthread_mutex_unlock(mutex.get()), 0)
            });
        }
        let (lock, semaphore) = (Shared::new(), Shared::new());
        count_under(10, || {
            assert_eq!(libc::pthread_rwlock_wrlock(lock.get()), 0);
            || assert_eq!(libc::pthread_rwlock_unlock(lock.get()), 0)
        });
        assert_eq!(libc::sem_init(semaphore.get(), 0, 1), 0);
        count_under(10, || {
            assert_eq!(libc::sem_wait(semaphore.get()), 0);
            || assert_eq!(libc::sem_post(semaphore.get()), 0)
        });
    });
}

#[test]
fn hundreds_of_threads_get_through_a_file_lock_of_either_kind() {
    let threads = if is_emulated() { 20 } else { 300 };
    adopting_alone(move || {
        let path = format!("{}/lock-{}", env!("CARGO_TARGET_TMPDIR"), process::id());
        let open = || File::create(&path).unwrap();
        count_under(threads, || {
            let file = open();
            file.lock().unwrap();
            || drop(file)
        });
        count_under(threads, || {
            let file = open();
            // SAFETY: zeros mean the whole file, and the call reads one record.
            unsafe {
                let range = libc::flock { l_type: libc::F_WRLCK as _, ..mem::zeroed() };
                assert_eq!(libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLKW, &range), 0);
            }
            || drop(file)
        });
        std::fs::remove_file(&path).unwrap();
    });
}

#[test]
fn threads_take_turns_through_a_condition_variable() {
    // SAFETY: both are initialised, and the mutex is held for each wait.
    both_ways(|| unsafe {
        for settings in [&[][..], &[SHARED, RECURSIVE]] {
            let (mutex, changed, turn) =
                (mutex(settings), Shared::<pthread_cond_t>::new(), AtomicUsize::new(0));
            let take_turn = |own| {
                libc::pthread_mutex_lock(mutex.get());
                while turn.load(SeqCst) != own {
                    assert_eq!(libc::pthread_cond_wait(changed.get(), mutex.get()), 0);
                }
                turn.store(own + 1, SeqCst);
                libc::pthread_cond_broadcast(changed.get());
                libc::pthread_mutex_unlock(mutex.get());
                thread::yield_now();
            };
            let play = |first| (first..300).step_by(3).for_each(take_turn);
            thread::scope(|scope| (0..3).for_each(|first| drop(scope.spawn(move || play(first)))));
            assert_eq!(turn.load(SeqCst), 300);
        }
    });
}

#[test]
fn a_robust_mutex_reports_that_its_owner_has_ended() {
    skip_if!(is_emulated(), "qemu has no robust futexes");
    // SAFETY: the mutex is initialised.
    both_ways(|| unsafe {
        let mutex = mutex(&[ROBUST]);
        let lock = || libc::pthread_mutex_lock(mutex.get());
        assert_eq!(thread::scope(|scope| scope.spawn(lock).join().unwrap()), 0);
        assert_eq!(lock(), libc::EOWNERDEAD);
        assert_eq!(libc::pthread_mutex_consistent(mutex.get()), 0);
        assert_eq!([libc::pthread_mutex_unlock(mutex.get()), lock()], [0, 0]);
    });
}

#[test]
fn a_mutex_that_processes_share_tells_their_virtual_threads_apart() {
    skip_if!(is_emulated(), "qemu cannot start a thread in the child of a threaded process");
    alone(|| {
        let (mutex, tries) = (mutex(&[SHARED, RECURSIVE]), Shared::<[AtomicUsize; 2]>::new());
        // SAFETY: zeros are valid counts, and the mutex is initialised.
        let ([made, won], try_lock) =
            unsafe { (&*tries.get(), || libc::pthread_mutex_trylock(mutex.get())) };
        let root = || {
            won.fetch_add((try_lock() == 0).into(), SeqCst);
            made.fetch_add(1, SeqCst);
            wait_until("both have tried", || made.load(SeqCst) == 2);
        };
        let children = [(); 2].map(|()| fork(|| try_run(threads_that_adopt(1), root).unwrap()));
        children.into_iter().for_each(|child| child.join());
        assert_eq!(won.load(SeqCst), 1);
    });
}

#[test]
fn a_real_thread_can_be_cancelled_in_a_wait_that_has_a_hook() {
    unsafe extern "C-unwind" {
        fn sem_wait(semaphore: *mut libc::sem_t) -> c_int;
    }
    extern "C-unwind" fn wait(semaphore: *mut libc::c_void) -> usize {
        // SAFETY: the semaphore is initialised.
        unsafe { sem_wait(semaphore.cast()) as usize }
    }
    // SAFETY: the routine has no destructor to skip, and each pointer is to a local.
    adopting(1, || unsafe {
        type Routine = extern "C" fn(*mut libc::c_void) -> *mut libc::c_void;
        let routine = mem::transmute::<*const (), Routine>(wait as *const ());
        let (semaphore, mut thread, mut result) =
            (Shared::<libc::sem_t>::new(), 0, ptr::null_mut());
        assert_eq!(
            libc::pthread_create(&mut thread, ptr::null(), routine, semaphore.get().cast()),
            0
        );
        assert_eq!([libc::pthread_cancel(thread), libc::pthread_join(thread, &mut result)], [0, 0]);
        assert_eq!(result.addr(), usize::MAX);
    });
}
