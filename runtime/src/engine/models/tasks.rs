//! Models of the pool, of handing a result to whoever joins, of scopes, of cancelling and of `block_on`.
//!
//! A pool thread above the minimum leaves whenever it finds no work, so with a minimum of 0 each job
//! races with a thread that leaves.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use super::{Data, check, runtime, spawn, spawn_cancellable};
use crate::engine::base::atomic::{AtomicU8, Ordering::Relaxed};
use crate::engine::spawn;
use crate::{CancelToken, block_on, channel, scope, spawn_blocking, unblock};

fn with_pool(min: usize, max: usize, root: impl FnOnce()) {
    runtime(1).blocking_threads(min, max).run(root).unwrap();
}

#[test]
fn each_job_reaches_a_pool_thread_and_its_effects_reach_the_caller() {
    for min in [0, 1] {
        check(2, move || {
            with_pool(min, 1, || {
                let mut data = Data::new(0);
                for _ in 0..2 {
                    let data = &mut data;
                    unblock(move || data.set(data.get() + 1));
                }
                assert_eq!(data.get(), 2);
            });
        });
    }
}

#[test]
fn the_pool_grows_when_its_only_thread_waits_for_a_later_job() {
    check(1, || {
        with_pool(1, 2, || {
            let token = CancelToken::new();
            let awaited = token.clone();
            let first = spawn_blocking(move || awaited.cancelled());
            spawn_blocking(move || token.cancel());
            assert_eq!(first.join().unwrap(), Ok(()));
        });
    });
}

#[test]
fn a_result_is_dropped_once_whether_it_is_joined_or_its_handle_is_dropped() {
    struct Counted(Arc<AtomicU8>, Data);
    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.fetch_add(self.1.get(), Relaxed);
        }
    }
    for joins in [false, true] {
        check(3, move || {
            let drops = Arc::new(AtomicU8::new(0));
            let counter = Arc::clone(&drops);
            with_pool(0, 1, || {
                let job = spawn_blocking(|| Counted(counter, Data::new(1)));
                if joins {
                    drop(job.join());
                }
            });
            assert_eq!(drops.load(Relaxed), 1);
        });
    }
}

#[test]
fn a_cancel_of_the_joiner_reaches_the_job_and_the_join_still_gets_its_result() {
    check(2, || {
        with_pool(0, 1, || {
            let (_sender, silent) = channel::bounded::<()>(0);
            let job = spawn_blocking(move || silent.recv().is_err());
            let (token, joiner) = spawn_cancellable(|| job.join().unwrap());
            token.cancel();
            assert!(joiner.join().unwrap());
        });
    });
}

#[test]
fn a_scope_ends_after_its_last_task_and_sees_what_each_did() {
    check(1, || {
        let mut data = [Data::new(0), Data::new(0)];
        let root = || {
            scope(|scope| data.iter_mut().for_each(|data| drop(scope.spawn(move || data.set(1)))));
            data[0].get() + data[1].get()
        };
        assert_eq!(runtime(2).run(root).unwrap(), 2);
    });
}

#[test]
fn a_cancel_ends_a_park_whenever_it_comes() {
    check(5, || {
        let (token, parked) = spawn_cancellable(|| (0..3).any(|_| spawn::park().is_err()));
        token.cancel();
        assert!(parked.join().unwrap());
    });
}

#[test]
fn block_on_polls_again_after_the_last_wake_and_sees_what_came_before_it() {
    check(3, || {
        let count = Arc::new(AtomicU8::new(0));
        let mut unstarted = 0..2;
        let future = poll_fn(|context| {
            for _ in &mut unstarted {
                let (count, waker) = (Arc::clone(&count), context.waker().clone());
                spawn(move || {
                    count.fetch_add(1, Relaxed);
                    waker.wake();
                });
            }
            if count.load(Relaxed) == 2 { Poll::Ready(()) } else { Poll::Pending }
        });
        assert_eq!(block_on(future), Ok(()));
    });
}
