//! `abandonable`.

use std::sync::mpsc;
use std::thread;

use withy::{CancelToken, Runtime, abandonable, is_cancelled, time, with_timeout};
use withy_harness::probes::*;
use withy_harness::{everywhere, in_virtual_time, on, on_workers, within_limit};

#[test]
fn it_gives_the_result_or_the_panic_of_a_call_on_another_thread() {
    everywhere(|| {
        assert_ne!(abandonable(|| thread::current().id()).unwrap(), thread::current().id());
        assert_eq!(panic_of(|| abandonable(|| unwind("inside"))), "inside");
    });
}

#[test]
fn a_cancel_ends_the_wait_and_the_call_finishes_uncancelled_and_drops_its_result() {
    everywhere(|| {
        let (token, dropped, (release, released)) =
            (CancelToken::new(), Flag::default(), mpsc::channel());
        let (stop, dropping) = (token.clone(), dropped.clone());
        let call = move || {
            stop.cancel();
            let () = released.recv().unwrap();
            (!is_cancelled()).then(|| on_drop(move || dropping.raise()))
        };
        assert_eq!(token.run(|| abandonable(call)).err().unwrap().to_string(), why::TOKEN);
        release.send(()).unwrap();
        dropped.wait();
    });
}

#[test]
fn a_caller_that_is_cancelled_already_starts_nothing() {
    everywhere(|| {
        let (sender, receiver) = mpsc::channel();
        assert!(cancelled(|| abandonable(move || sender.send(()))).is_err());
        assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    });
}

#[test]
fn run_returns_before_an_abandoned_call_which_then_goes_on() {
    let ((ask, asked), (reply, replied)) = (mpsc::channel(), mpsc::channel());
    on_workers(2, move || {
        let token = CancelToken::new();
        let stop = token.clone();
        let call = move || (stop.cancel(), reply.send(asked.recv().unwrap()));
        token.run(|| abandonable(call)).unwrap_err();
    });
    ask.send(7).unwrap();
    assert_eq!(within_limit(move || replied.recv()), Ok(7));
}

#[test]
fn abandoned_calls_take_nothing_from_the_pool() {
    on(Runtime::new().blocking_threads(0, 1), || {
        let (_silent, replies) = mpsc::channel::<()>();
        assert!(with_timeout(MS, || abandonable(move || replies.recv())).unwrap_err().is_timeout());
        assert_eq!((abandonable(|| 1), withy::unblock(|| 2)), (Ok(1), 2));
    });
}

#[test]
fn virtual_time_waits_for_a_call_and_still_bounds_one() {
    in_virtual_time(|| {
        let start = time::now();
        assert_eq!(with_timeout(HOUR, || abandonable(|| thread::sleep(5 * MS))), Ok(()));
        assert!(time::now() - start < HOUR);
        let (_silent, replies) = mpsc::channel::<()>();
        assert!(with_timeout(MS, || abandonable(move || replies.recv())).unwrap_err().is_timeout());
    });
}
