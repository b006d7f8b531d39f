//! `block_on`.

use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::thread;

use withy::{Generator, block_on, channel, sleep, spawn_local, with_timeout, yield_now};
use withy_harness::{everywhere, in_virtual_time, on_each_runtime, on_workers};

use crate::{SECOND, cancelled, start};

/// Gives its waker to `pending` when it is first polled, and is ready the next time.
fn pending_once(pending: impl FnOnce(Waker)) -> impl Future<Output = ()> {
    let mut pending = Some(pending);
    poll_fn(move |context| {
        let Some(pending) = pending.take() else { return Poll::Ready(()) };
        pending(context.waker().clone());
        Poll::Pending
    })
}

#[test]
fn a_future_is_woken_from_another_thread() {
    everywhere(|| {
        let future = pending_once(|waker| drop(thread::spawn(|| waker.wake())));
        assert_eq!(block_on(future), Ok(()));
    });
}

#[test]
fn a_green_wait_inside_a_poll_does_not_use_up_the_futures_wake() {
    in_virtual_time(|| {
        let future = pending_once(|waker| {
            waker.wake();
            withy::task::waker().wake();
            withy::task::park().unwrap();
            block_on(pending_once(Waker::wake)).unwrap();
            with_timeout(SECOND, || block_on(pending::<()>())).unwrap_err();
        });
        let began = withy::time::now();
        assert_eq!(with_timeout(9 * SECOND, || block_on(future)), Ok(()));
        assert_eq!(withy::time::now() - began, SECOND);
    });
}

#[test]
fn a_future_is_not_polled_for_a_wake_that_is_not_its_own() {
    in_virtual_time(|| {
        let (wakers, waker) = channel::unbounded();
        let own = withy::task::waker();
        let waking = spawn_local(move || {
            own.wake();
            sleep(SECOND).unwrap();
            waker.recv().map(Waker::wake)
        });
        block_on(pending_once(|waker| wakers.send(waker).unwrap())).unwrap();
        assert!(waking.is_finished());
    });
}

#[test]
fn a_cancel_drops_a_pending_future_and_spares_a_ready_one() {
    everywhere(|| {
        let owner = Rc::new(());
        let held = Rc::clone(&owner);
        let future = async move {
            let _held = held;
            pending::<()>().await;
        };
        assert!(cancelled(|| block_on(future)).is_err());
        assert_eq!(Rc::strong_count(&owner), 1);
        assert_eq!(cancelled(|| block_on(async { 1 })), Ok(1));
    });
}

#[test]
fn a_future_that_is_handed_its_output_and_cancelled_before_it_runs_returns_it() {
    on_each_runtime(|| {
        let (wakers, waker) = channel::unbounded();
        let task = start(move || block_on(pending_once(|waker| wakers.send(waker).unwrap())));
        task.cancel();
        waker.recv().unwrap().wake();
        assert_eq!(task.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_future_that_always_wakes_itself_starves_nobody_and_can_be_cancelled() {
    on_workers(1, || {
        let busy = spawn_local(|| {
            block_on(poll_fn(|context| {
                context.waker().wake_by_ref();
                Poll::<()>::Pending
            }))
        });
        yield_now();
        busy.cancel();
        assert!(busy.join().unwrap().is_err());
    });
}

#[test]
fn a_future_inside_a_generator_wakes_whichever_task_has_resumed_that() {
    in_virtual_time(|| {
        let mut items = Generator::new(|out| {
            block_on(async {
                out.emit(1)?;
                pending_once(|waker| drop(spawn_local(|| waker.wake()))).await;
                out.emit(2)
            })?
        });
        assert_eq!(items.next(), Some(1));
        let began = withy::time::now();
        let heir = spawn_local(move || with_timeout(SECOND, || items.next()));
        assert_eq!(heir.join().unwrap(), Some(2));
        assert_eq!(withy::time::now(), began);
    });
}
